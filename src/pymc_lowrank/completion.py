"""`complete`, the short way from a table to a fit, and `load`, the way back from a file."""

import os
from typing import Any, Literal

import numpy as np
import pymc as pm
import xarray as xr

from pymc_lowrank import likelihoods
from pymc_lowrank._checks import check_count, check_counts
from pymc_lowrank.data.frames import as_pandas
from pymc_lowrank.data.notices import left_out, warn_of_contradictions
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.data.treatment import Treatment
from pymc_lowrank.likelihoods.choice import names_of
from pymc_lowrank.models.defaults import choose
from pymc_lowrank.results import storage
from pymc_lowrank.results.draw_store import Folder
from pymc_lowrank.results.fit import Fit
from pymc_lowrank.results.storage import plain_data
from pymc_lowrank.runs import default_model, defaults, model_choice
from pymc_lowrank.runs.console import Console, log
from pymc_lowrank.runs.growth import grow
from pymc_lowrank.runs.model_choice import RUN_OPTIONS, ModelChoice
from pymc_lowrank.runs.run import LARGER_GROUP, Resources, Run, saved_state, warn_of_faults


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
    """Fit a Bayesian low-rank model to the observed cells of a table.

    Ctrl-C stops the run and returns the draws so far.

    Parameters
    ----------
    data : Observations, or anything that `Observations.from_matrix` takes
    model : "auto", "adaptive", "relaxed", "bpmf", "pmf", "mixture", pymc.Model or function
        A built-in model, your own model of `data`, or a function that builds one from it. "auto"
        is "mixture" for most tables of variables, "bpmf" with mask features on sparse, noisy data
        such as ratings, and otherwise "adaptive".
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
        All of them by default. The limit also holds for the fit's predictions and diagnostics.
        The draws do not depend on it.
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
        For the builder in `models`: `likelihood`, `columns`, `noise`, `priors` and the rest.

    Returns
    -------
    Fit

    Warns
    -----
    ConvergenceWarning
        If ``fit.summary()`` finds that the chains have not converged.
    DataWarning
        If the table or its labels look wrong.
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
    if not name and (given := [*model_options, *["max_rank"] * (max_rank is not None)]):
        raise TypeError(f"{', '.join(given)} cannot be applied to a model that is already written.")
    seed = _integer_seed(random_seed)
    options = {"model": name, "max_rank": max_rank}
    options |= {key: as_pandas(value) for key, value in model_options.items()}
    if options.get("time") == model_choice.AUTO:  # so that the options record what was chosen
        del options["time"]
    if options.get("likelihood") is not None:
        options["likelihood"] = names_of(model_options["likelihood"])
    options |= {"scheme": scheme, "hyperparameters": hyperparameters, "chains": chains}
    options |= {"draws": draws, "tune": tune, "sweeps": sweeps}
    options["random_seed"] = None if random_seed is None else seed
    time = model_options.get("time", model_choice.AUTO)
    treatment = Treatment.plain(likelihoods.PLAIN)
    if name:
        chosen, treatment = choose(observations, options)
        time = chosen.time if time == model_choice.AUTO else time
    truncations = defaults.truncations(
        treatment.matrix(treatment.fitted(observations)), name, max_rank
    )

    with Console(progressbar, cores) as console:
        if name == model_choice.AUTO:
            options = default_model.choose(observations, treatment, options, truncations[0], time)
        if names := left_out(treatment, observations):
            log.info("These columns are not modelled, and are returned as they are: %s.", names)
        if console.interrupted:
            raise KeyboardInterrupt("Stopped before the first draw.")
        earlier = _read_checkpoint(resources.checkpoint, observations, options)
        recorded: tuple[Any, Any] = None, None
        if earlier is not None:
            recorded = saved_state(earlier)["defaults"], earlier["constant_data"].to_dataset()

        def build(truncation: int) -> pm.Model:
            own = None if name else model
            return model_choice.rebuild(own, observations, options, truncation, *recorded)

        def new_run(built: pm.Model) -> Run:
            return Run(observations, built, options, resources, console)

        built, trace, summary = grow(build, new_run, truncations, seed, earlier, console)
        fit = Fit(trace, observations, built, model_choice.resolved(options, built), cores)
        warn_of_contradictions(observations, fit.posterior.contradictory_rows())
        warn_of_faults(summary or fit.summary(), options)
    return fit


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
    plain_data.pack([observations.row_labels, observations.col_labels])  # Fail now, not hours in.
    if not os.path.exists(path):
        return None
    saved = storage.read(path)
    # What the call leaves out means what it meant when the run began.
    began = {"mask_features": False, "defaults": "auto"}
    began |= (saved_state(saved.idata)["defaults"] or {}) if options["model"] else saved.options

    def call(own: dict[str, Any], data: Observations) -> dict[str, Any]:
        given = {k: value for k, value in own.items() if value is not None or k in RUN_OPTIONS}
        return began | given | {"data": storage.describe(data) | {"layout": None}}

    ours, theirs = call(asked, observations), call(saved.options, saved.observations)
    if differ := [k for k in ours | theirs if not plain_data.same(ours.get(k), theirs.get(k))]:
        raise ValueError(
            f"{path} is from a run that differs from this one in: {', '.join(differ)}. Delete it, "
            "or name another checkpoint."
        )
    log.info("Going on from %s.", path)
    return saved.idata


def load(path: storage.FilePath, *, cores: int | None = None) -> Fit:
    """Read a fit written by `Fit.save`, or a checkpoint.

    No code in the file is run. The fit predicts as it did when saved, and its `model` is None.

    Parameters
    ----------
    path : path
    cores : int, optional
        The most threads that the fit may use. By default, all cores.

    Raises
    ------
    ValueError
        If the file is damaged, is not a saved fit, or is from a later version.
    """
    idata, observations, options = storage.read(path)
    if "posterior" not in idata.children:
        raise ValueError(
            f"{path} is a checkpoint from before the first draw. To go on from it, repeat the call "
            "to `complete` that wrote it."
        )
    return Fit(idata.drop_nodes(LARGER_GROUP, errors="ignore"), observations, None, options, cores)
