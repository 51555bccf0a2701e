"""`complete`, the short way from a table to a fit, and `load`, the way back from a file."""

import os
from typing import Any, Literal

import numpy as np
import xarray as xr

from pymc_lowrank import _plain_data, storage
from pymc_lowrank._checks import check_count, check_counts
from pymc_lowrank.fit import Fit
from pymc_lowrank.inference.store import Folder
from pymc_lowrank.observations import Observations
from pymc_lowrank.runs import default_model, defaults, model_choice
from pymc_lowrank.runs.console import Console, log
from pymc_lowrank.runs.model_choice import ModelChoice
from pymc_lowrank.runs.run import Resources, Run, saved_state


def complete(
    data: Any,
    model: ModelChoice = model_choice.AUTO,
    max_rank: int | None = None,
    *,
    draws: int | None = None,
    tune: int | None = None,
    sweeps: int | None = None,
    chains: int = 2,
    cores: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    scheme: Literal["blocked", "elementwise"] = "blocked",
    hyperparameters: Literal["sample", "mcem"] = "sample",
    checkpoint: storage.FilePath | None = None,
    checkpoint_every: float = 300.0,
    scratch: Folder = None,
    **model_options: Any,
) -> Fit:
    """Fit a Bayesian low-rank model to the observed cells of a matrix.

    Ctrl-C stops the run and returns the draws so far.

    Parameters
    ----------
    data : Observations, or anything that `Observations.from_matrix` takes
    model : "auto", "adaptive", "relaxed", "bpmf", "pmf", pymc.Model or function
        A built-in model, your own model of `data`, or a function that builds one from it. "auto"
        is "adaptive", except on sparse, noisy data such as ratings: there it is "bpmf" with mask
        features.
    max_rank : int, optional
        The number of components. By default 32, doubled while the data fills them, up to 128. A
        small table starts at 8. PMF, which always fills them, stays at 32.
    draws : int, optional
        Draws to keep from each chain. By default 100 to 400, fewer for larger matrices.
    tune : int, optional
        Sweeps to discard first. By default 100 to 300.
    sweeps : int, optional
        Sweeps for each draw; odd numbers mix best. If neither this nor `draws` is given, it is
        raised until the chains converge or a fixed amount of work is spent.
    chains : int
    cores : int, optional
        All of them by default. The draws do not depend on it.
    random_seed : int or Generator, optional
    progressbar : bool
    scheme, hyperparameters : str
        See `inference.LowRankGibbs`.
    checkpoint : path, optional
        Save the run here as it goes. If the file exists, the same call goes on from it.
    checkpoint_every : float
        Seconds between checkpoints.
    scratch : path, optional
        Keep the draws on disk under this folder. By default they go to the system's temporary
        folder, and only if they would not fit in memory.
    **model_options
        For the builder in `models`: `noise`, `likelihood`, `priors`, `row_features` and the rest.

    Returns
    -------
    Fit

    Warns
    -----
    ConvergenceWarning
        If ``fit.summary()`` finds that the chains have not converged.
    TruncationWarning
        If `max_rank` is left to grow, and the data fills the components that it ends with.

    Examples
    --------
    >>> from pymc_lowrank import synthetic
    >>> table = synthetic.low_rank(60, 40, rank=2, noise=0.3, random_seed=1).matrix
    >>> complete(table, random_seed=1, progressbar=False).rank
    2
    """
    check_count("chains", chains)
    check_counts(max_rank=max_rank, draws=draws, sweeps=sweeps)
    check_counts(0, tune=tune)
    resources = Resources(cores, checkpoint, checkpoint_every, scratch)
    observations, name = Observations.coerce(data), model_choice.name_of(model)
    if name:
        as_in_paper = (scheme, hyperparameters) != ("blocked", "sample")
        with Console(progressbar=False) as pilot:
            name, model_options = default_model.choose(
                observations, name, model_options, as_in_paper, cores
            )
        if pilot.interrupted:
            raise KeyboardInterrupt("Stopped before the first draw.")
    elif given := [*model_options, *["max_rank"] * (max_rank is not None)]:
        raise TypeError(f"{', '.join(given)} cannot be applied to a model that is already written.")
    seed = _integer_seed(random_seed)
    options = {"model": name, "max_rank": max_rank, **model_options}
    options |= {"scheme": scheme, "hyperparameters": hyperparameters, "chains": chains}
    options |= {"draws": draws, "tune": tune, "sweeps": sweeps}
    options["random_seed"] = None if random_seed is None else seed

    truncations = defaults.truncations(observations, name, max_rank)
    earlier = _read_checkpoint(resources.checkpoint, observations, options)
    if earlier is not None:
        state = saved_state(earlier)
        seed = state["seed"]
        truncations = [state["truncation"], *(r for r in truncations if r > state["truncation"])]

    def tuned_run(truncation: int, earlier: xr.DataTree | None, console: Console) -> Run:
        built = (
            model_choice.build(observations, options, truncation)
            if name
            else model_choice.own(model, observations)
        )
        run = Run(observations, built, options, resources, console)
        if earlier is None:
            run.start(seed)
        else:
            run.resume(earlier)
        run.tune()
        return run

    with Console(progressbar) as console:
        while True:
            truncation, *truncations = truncations
            run, earlier = tuned_run(truncation, earlier, console), None
            can_grow = bool(name and truncations) and not console.interrupted
            if len(run) or not (can_grow and defaults.needs_more(run.present_rank())):
                summary = run.draw_until_converged(can_grow)
                is_full = can_grow and summary and summary.rank.fills_truncation
                if console.interrupted or not is_full:
                    return Fit(run.finish(summary), observations, run.model, options)
            log.info(
                "%d components are too few. Starting again with %d.", truncation, truncations[0]
            )
            del run  # frees its memory for the next


def _integer_seed(random_seed: Any) -> int:
    if isinstance(random_seed, int | np.integer) and 0 <= random_seed < 2**63:
        return int(random_seed)
    try:
        return int(np.random.default_rng(random_seed).integers(2**63))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"random_seed must be a non-negative integer or a Generator, not {random_seed!r}."
        ) from error


def _read_checkpoint(
    path: storage.FilePath | None, observations: Observations, options: dict[str, Any]
) -> xr.DataTree | None:
    """Return the trace in a checkpoint of this very call. Any other file is left untouched."""
    if path is None:
        return None
    asked = storage.plain_options(options)
    _plain_data.pack([observations.row_labels, observations.col_labels])  # Fail now, not hours in.
    if not os.path.exists(path):
        return None
    saved = storage.read(path)
    ours = asked | {"data": storage.describe(observations)}
    theirs = saved.options | {"data": storage.describe(saved.observations)}
    if differ := [k for k in ours | theirs if not _plain_data.same(ours.get(k), theirs.get(k))]:
        raise ValueError(
            f"{path} is from a run that differs from this one in: {', '.join(differ)}. Delete it, "
            "or name another checkpoint."
        )
    log.info("Going on from %s.", path)
    return saved.idata


def load(path: storage.FilePath) -> Fit:
    """Read a fit written by `Fit.save`, or a checkpoint.

    No code in the file is run. The fit predicts as it did when saved, and its `model` is None.
    """
    idata, observations, options = storage.read(path)
    if "posterior" not in idata.children:
        raise ValueError(
            f"{path} is a checkpoint from before the first draw. To go on from it, repeat the call "
            "to `complete` that wrote it."
        )
    return Fit(idata, observations, None, options)
