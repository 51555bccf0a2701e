"""The model that ``model="auto"`` stands for. See `defaults.py` and `tables.py` in `benchmarks`."""

import warnings
from typing import Any

import numpy as np

from pymc_lowrank._warnings import DataWarning
from pymc_lowrank.data.kinds import SHARED, VARIABLES
from pymc_lowrank.data.links import blocks
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.data.treatment import Treatment
from pymc_lowrank.graphs.evaluation import Formula, start_point
from pymc_lowrank.inference import LowRankGibbs
from pymc_lowrank.inference.gibbs.collapse import MOST_COLUMNS
from pymc_lowrank.likelihoods import PLAIN
from pymc_lowrank.likelihoods.choice import family_of
from pymc_lowrank.models.defaults import is_like_ratings
from pymc_lowrank.runs import model_choice
from pymc_lowrank.runs.console import log

# Below this share of the data's spread, noise is too small to hide BPMF's spare components.
_QUIET = 0.3
_PILOT_RANK, _PILOT_SWEEPS, _PILOT_CELLS = 16, 30, 2_000_000
_MIXTURE_ROWS = 100
# With fewer cells for each row and column, BPMF's spare components do more harm than good.
_CELLS_A_LINE = 3
_ADAPTIVE_PRIORS = {"d", "a", "b"}


def choose(
    observations: Observations,
    treatment: Treatment,
    options: dict[str, Any],
    truncation: int,
    time: str | None,
) -> dict[str, Any]:
    """Put a model's name in place of "auto", with the mask features that go with it on ratings."""
    is_paper, fitted = options.get("defaults") == "paper", treatment.fitted(observations)
    if treatment.kind == VARIABLES and not is_paper:
        is_mixture = time is None and _suits_a_mixture(treatment, fitted, options)
        return options | {"model": "mixture" if is_mixture else "adaptive"}
    if (
        is_paper
        or time
        or not (is_like_ratings(fitted) and _has_enough(fitted) and _is_noisy(fitted))
    ):
        return options | {"model": "adaptive"}
    chosen = {"mask_features": True} | options | {"model": "bpmf"}
    if names := sorted(_ADAPTIVE_PRIORS.intersection(options.get("priors") or ())):
        chosen["model"] = "adaptive"
        log.info(
            'BPMF, which model="auto" picks for this data, has no variable %r. Fitting the '
            "adaptive model instead, with the other choices unchanged.",
            names[0],
        )
        if "mask_features" not in options and not _is_blocked(observations, chosen, truncation):
            chosen["mask_features"] = False
            log.info("The mask features are left out, as the element-wise scheme cannot use them.")
    return chosen


def _has_enough(data: Observations) -> bool:
    return len(data) >= _CELLS_A_LINE * sum(map(np.count_nonzero, data.counts))


def _suits_a_mixture(treatment: Treatment, fitted: Observations, options: dict[str, Any]) -> bool:
    """Tell a table whose rows can form classes, and options that a mixture can take."""
    matrix = treatment.matrix(fitted)
    has_features = options.get("row_features") is not None or options.get("mask_features")
    return (
        matrix.shape[0] >= _MIXTURE_ROWS
        and matrix.shape[1] <= MOST_COLUMNS
        and options["scheme"] == "blocked"
        and family_of(treatment).targets != "linked"
        and not (has_features or {"d", "U", "V"} & {*(options.get("priors") or ())})
        and all(options.get(f"{dim}_graph") is None for dim in ("row", "col"))
        # Between blocks that share no row, classes would invent a relation.
        and blocks(matrix.rows, matrix.cols, matrix.shape) is None
    )


def _is_blocked(observations: Observations, options: dict[str, Any], truncation: int) -> bool:
    """Tell whether the adaptive model gets the blocked scheme, which needs a density for d."""
    if options["scheme"] != "blocked":
        return False
    model = model_choice.build(observations, options | {"mask_features": False}, truncation)
    return model["d"] in model.free_RVs


def _is_noisy(data: Observations) -> bool:
    """Look at the noise that a few sweeps at a small rank leave unexplained."""
    if (every := len(data) // _PILOT_CELLS + 1) > 1:
        data = data.subset(data.rows % every == data.rows[0] % every)
    if data.is_constant:
        return False
    plain = {
        "model": "bpmf",
        "chains": 1,
        "noise": "shared",
        "likelihood": PLAIN,
        "columns": SHARED,
        "time": None,
    }
    # The pilot sees numbers alone, and the warnings about them are left to the real model.
    data = Observations(data.rows, data.cols, data.values, data.row_labels, data.col_labels)
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        model = model_choice.build(data, plain | {"outliers": "keep"}, _PILOT_RANK)
    point, _ = LowRankGibbs(model=model, sweeps=_PILOT_SWEEPS, rng=0).step(start_point(model))
    return Formula(model.replace_rvs_by_values([model["sigma"]])).one(point) > _QUIET
