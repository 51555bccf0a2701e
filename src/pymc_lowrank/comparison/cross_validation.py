"""`compare`."""

import warnings
from collections.abc import Hashable, Iterable, Mapping
from contextlib import closing, suppress
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from pymc_lowrank._checks import check_share
from pymc_lowrank._warnings import ConvergenceWarning
from pymc_lowrank.comparison.execution import outcomes
from pymc_lowrank.comparison.folds import Folds
from pymc_lowrank.comparison.table import BLANK, report, summarise
from pymc_lowrank.comparison.trial import Trial, read_method
from pymc_lowrank.data.notices import STAY_MISSING
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.runs.console import progress_bar


def compare(
    methods: Mapping[Any, Any],
    data: Any,
    folds: int | Iterable[Any] = 5,
    *,
    blocks: int | str | None = None,
    reference: Hashable | None = None,
    prob: float = 0.9,
    executor: Any = None,
    random_seed: Any = None,
    progressbar: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Cross-validate models, priors and baselines on the same folds.

    A fit that fails costs only its own result, and Ctrl-C returns the results so far.

    Parameters
    ----------
    methods : dict
        Maps a name to a model's name, a dict of arguments for `complete`, a function that builds
        a `pm.Model` from the training `Observations`, or a baseline (which is copied, not fitted).
    data : Observations, or anything that `Observations.from_matrix` takes
    folds : int or list of arrays
        The number of random folds, or the test sets: masks or positions of the observations.
    blocks : int or str, optional
        Deal whole stretches of each series into the folds: so many steps, or a period of the dates
        such as "D". With "last" the folds divide the last fifth of the times, and each is forecast
        from what came before it. They run along any `time` among the options.
    reference : name, optional
        The method that differences are taken from. By default, the best on each score.
    prob : float
        The probability of the intervals whose coverage is measured.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Runs the fits, each sampler on one core unless `cores` is given. The scores do not depend
        on it.
    random_seed : int or Generator, optional
        Decides the folds, and seeds each fit that has no seed of its own.
    progressbar : bool
    **options
        Arguments of `complete` for every Bayesian model, such as `max_rank` or `draws`.

    Returns
    -------
    DataFrame
        A line for each method, in the order given. rmse, nmae, log_density, coverage, rank and
        seconds are means over folds. The first three also have `_diff`, the mean difference from
        the reference on the same fold, and `_diff_se`, its standard error. `folds` and `converged`
        count fits, `options` lists those in which the Bayesian models differ, and `error` is the
        first failure. ``attrs["fits"]`` lists every fit. A table of variables adds scaled_rmse, and
        one with classes error_rate, each with its differences; see `diagnostics.score`.

    Warns
    -----
    FailedFitWarning, ConvergenceWarning

    Examples
    --------
    >>> from pymc_lowrank import baselines, synthetic
    >>> table = synthetic.low_rank(60, 40, rank=3, noise=0.3, random_seed=1).matrix
    >>> ranks = {rank: baselines.SoftImpute(1.0, max_rank=rank) for rank in (1, 3, 9)}
    >>> int(compare(ranks, table, folds=3, random_seed=1, progressbar=False)["rmse"].idxmin())
    3
    """
    if not isinstance(methods, Mapping) or not methods:
        raise TypeError('methods must be a dict such as {"name": "adaptive"}, and not empty.')
    if reference is not None and reference not in methods:
        raise ValueError(f"The reference {reference!r} is not among {list(methods)}.")
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(f"executor must be an Executor or a Dask Client, not {executor!r}.")
    check_share("prob", prob)
    shared = options if executor is None else {"cores": 1} | options
    entries = [read_method(name, method, shared) for name, method in methods.items()]
    rng = np.random.default_rng(random_seed)
    division = Folds.of(Observations.coerce(data), folds, rng, blocks, options.get("time", "auto"))
    seeds = list(enumerate(rng.integers(2**63, size=len(division)).tolist()))
    trials = [
        Trial(entry, fold, seed, prob, shared.get("cores"))
        for entry, (fold, seed) in product(entries, seeds)
    ]
    fits = [{"method": name, "fold": fold} | BLANK for name, (fold, _) in product(methods, seeds)]

    with (
        # One warning at the end replaces those of the fits. Set here, the filter covers threads
        # too.
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        progress_bar(progressbar) as bar,
        closing(outcomes(trials, division, executor)) as results,
        suppress(KeyboardInterrupt),
    ):
        warnings.filterwarnings("ignore", STAY_MISSING)  # Those holes are only the test cells.
        for position, outcome in bar.track(results, len(trials), description="Comparing"):
            fits[position] |= {"error": ""} | outcome
    table = summarise(list(methods), fits, reference)
    report(table, len(division))
    return table
