"""Going on from a finished or interrupted run."""

from typing import Any

import xarray as xr

from pymc_lowrank._checks import check_counts
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.runs import defaults, model_choice
from pymc_lowrank.runs.console import Console
from pymc_lowrank.runs.run import Resources, Run, saved_state


def _restore_options(
    saved: dict[str, Any], given: dict[str, Any], has_model: bool
) -> dict[str, Any]:
    """Put back the options that a file could not hold, which are needed unless `has_model`."""
    options = dict(saved)
    lacking = options.pop("unsaved", [])
    if stray := [name for name in given if name not in lacking]:
        raise TypeError(
            f"extend() cannot change {', '.join(stray)}. Call `complete` for a new fit."
        )
    if not (has_model or options.get("model")):
        raise ValueError("A file does not hold a model's code. Pass it again: `model=...`.")
    if missing := [name for name in lacking if name not in given]:
        if not has_model:
            raise ValueError(f"A file does not hold code. Pass it again: `{missing[0]}=...`.")
        options["unsaved"] = missing
    return options | given


def extend(
    idata: xr.DataTree,
    observations: Observations,
    options: dict[str, Any],
    model: model_choice.ModelChoice | None,
    draws: int | None,
    unsaved: dict[str, Any],
    resources: Resources,
    progressbar: bool,
) -> tuple[Run, xr.DataTree]:
    """Do the work of `Fit.extend`. Return the run, which has the model, and the longer trace."""
    check_counts(draws=draws)
    state, have = saved_state(idata), idata["posterior"].sizes["draw"]
    options = _restore_options(options, unsaved, model is not None)
    more = draws or state["plan"]["draws"] or have
    with Console(progressbar, resources.cores) as console:
        recorded = state["defaults"], idata["constant_data"].to_dataset()
        built = model_choice.rebuild(model, observations, options, state["truncation"], *recorded)
        run = Run(observations, built, options, resources, console)
        run.resume(idata, defaults.Plan(0, more, state["plan"]["sweeps"], have + more))
        run.draw()
        return run, run.finish()
