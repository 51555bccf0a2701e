"""One method on one fold. This is what a worker runs."""

import copy
import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm

from pymc_lowrank import diagnostics
from pymc_lowrank._threads import single_threaded_blas, using_cores
from pymc_lowrank.comparison.folds import Folds
from pymc_lowrank.completion import complete
from pymc_lowrank.data.column_types import is_text
from pymc_lowrank.data.limits import SIDES, by_observation, read_limit
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.models.defaults import choices_of
from pymc_lowrank.results.fit import Fit
from pymc_lowrank.runs import model_choice

SCORES = ["rmse", "nmae", "log_density", "coverage"]
# Those that only some tables have.
MIXED_SCORES = ["scaled_rmse", "error_rate"]
# What `complete` accepts with a model that the user wrote: not the options of the builders.
_RUN_OPTIONS = {*model_choice.RUN_OPTIONS, "cores", "scratch"} - {"max_rank"}
_COMPARED = "scheme", "hyperparameters", "chains", "tune", "draws", "sweeps"


def read_method(name: Hashable, method: Any, shared: dict[str, Any]) -> Any:
    """Return a point estimator as it is, and anything else as the arguments of `complete`."""
    if hasattr(method, "fit") and hasattr(method, "predict"):
        if isinstance(method, type):
            raise TypeError(f"{name!r} is a class. Pass an instance: {method.__name__}().")
        return method
    own = dict(method) if isinstance(method, Mapping) else {"model": method}
    options = shared | own
    if isinstance(options.get("model"), pm.Model):
        raise TypeError(
            f"{name!r} is a pm.Model, which has seen the test cells already. Pass a function that "
            "builds it from the training Observations."
        )
    if "checkpoint" in options:
        raise TypeError("The fits of a comparison cannot share a checkpoint.")
    if "model" in options and model_choice.name_of(options["model"]) is None:
        return {key: value for key, value in shared.items() if key in _RUN_OPTIONS} | own
    return options


@dataclass
class Trial:
    """A method, as `read_method` returns it, and the fold to try it on."""

    method: Any
    fold: int
    seed: int
    prob: float
    cores: int | None

    def __reduce__(self) -> tuple[Any, ...]:
        # Priors and models are often lambdas, which the standard process pool cannot send.
        return _unpack, (cloudpickle.dumps(vars(self)),)


def _unpack(fields: bytes) -> Trial:
    return Trial(**cloudpickle.loads(fields))


def run(trial: Trial, folds: Folds) -> dict[str, Any]:
    """Fit and score."""
    train, test = folds.split(trial.fold)
    whole = folds.observations
    texts = [j for j, kind in whole.types.items() if is_text(kind)]
    numbers = whole.values[~np.isin(whole.cols, texts)] if texts else whole.values
    span = float(np.ptp(numbers)) or None if len(numbers) else None
    # With BLAS on one thread, sums come out the same on every worker.
    with single_threaded_blas(), using_cores(trial.cores):
        if isinstance(trial.method, dict):
            seen, limits = _divide_limits(trial.method, folds, trial.fold)
            fit, facts = _sample(trial.method | seen, train, trial.seed)
        else:
            limits, (fit, facts) = {}, _optimise(trial.method, train, trial.seed)
        scores = diagnostics.score(fit, test, prob=trial.prob, value_range=span, **limits)
    if not np.isfinite(scores["rmse"]) and "error_rate" not in scores:
        raise ArithmeticError("Some predictions are not finite.")
    return scores.filter([*SCORES, *MIXED_SCORES]).to_dict() | facts


def _divide_limits(options: dict[str, Any], folds: Folds, fold: int) -> list[dict[str, Any]]:
    """Divide any censoring limits that vary by cell between the training and the test cells."""
    given = (side for side in SIDES if options.get(side) is not None)
    limits = {side: read_limit(folds.observations, side, options[side]) for side in given}
    by_cell = {side: limit.values for side, limit in limits.items() if limit.dims == ("cell",)}
    masks = folds.shown(fold), folds.held(fold)
    return [{s: by_observation(v[part]) for s, v in by_cell.items()} for part in masks]


def _sample(options: dict[str, Any], train: Observations, seed: int) -> tuple[Any, dict[str, Any]]:
    options = {"random_seed": seed, "progressbar": False} | options
    options["random_seed"] = copy.deepcopy(options["random_seed"])
    start = time.perf_counter()
    fit = complete(train, **options)
    facts = {"seconds": time.perf_counter() - start, "rank": fit.rank}
    if fit.idata["posterior"].attrs["interrupted"]:
        raise KeyboardInterrupt  # `complete` took the Ctrl-C, and returned too few draws.
    used = _options_used(fit, options.get("model"))
    return fit, facts | {"converged": bool(fit.summary().converged), "options": used}


def _options_used(fit: Fit, model: Any) -> dict[str, str]:
    """Describe how a fit was made, alike for a model's name and for a function that builds it."""
    used = {"model": getattr(model, "__name__", "")}
    used |= {name: fit.options[name] for name in _COMPARED}
    if fit.options["max_rank"] or not fit.options["model"]:
        used["max_rank"] = str(fit.posterior.truncation)
    if choices := choices_of(fit.model):
        used |= choices.options | choices.given
    return {name: str(value) for name, value in used.items() if value is not None}


def _optimise(estimator: Any, train: Observations, seed: int) -> tuple[Any, dict[str, Any]]:
    fit = copy.deepcopy(estimator)
    if getattr(fit, "random_seed", seed) is None:
        fit.random_seed = seed
    start = time.perf_counter()
    fit.fit(train)
    facts = {"rank": getattr(fit, "rank_", np.nan), "seconds": time.perf_counter() - start}
    return fit, facts | {"converged": bool(getattr(fit, "converged_", True))}
