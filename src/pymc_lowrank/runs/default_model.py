"""The model that `complete` fits when it is not told. `benchmarks/defaults.py` is the evidence."""

from typing import Any

import numpy as np

from pymc_lowrank.inference import LowRankGibbs
from pymc_lowrank.inference.graph import Formula, start_point
from pymc_lowrank.observations import Observations
from pymc_lowrank.runs import model_choice

# Counts that vary this much, beyond chance, show that someone chose which cells to fill.
_UNEVEN = 0.3
_FEWEST_LINES = 50
# Below this share of the data's spread, noise is too small to hide BPMF's spare components.
_QUIET = 0.3
_PILOT_RANK, _PILOT_SWEEPS, _PILOT_CELLS = 16, 30, 2_000_000


def choose(
    observations: Observations,
    model: str,
    given: dict[str, Any],
    as_in_paper: bool,
    cores: int | None = None,
) -> tuple[str, dict[str, Any]]:
    """Name the model and its options: those `given`, and defaults for the rest.

    Priors, or the GASR paper's scheme or estimation (`as_in_paper`), imply the adaptive model.
    """
    m, n = observations.shape
    like_ratings = is_like_ratings(observations)
    chosen: dict[str, Any] = {}
    if given.get("likelihood", "normal") == "normal":
        # A full table's long side has too few values a line to gain by a noise level each.
        chosen["noise"] = "both" if like_ratings else "col" if n <= m else "row"
    if model == model_choice.AUTO:
        model = "adaptive"
        if (
            like_ratings
            and not as_in_paper
            and "priors" not in given
            and _is_noisy(observations, cores)
        ):
            model, chosen["mask_features"] = "bpmf", True
    return model, chosen | given


def is_like_ratings(observations: Observations) -> bool:
    """Tell a sparse table in which some rows or columns have far more values than others."""
    m, n = observations.shape
    if min(m, n) < _FEWEST_LINES or 2 * len(observations) > m * n:
        return False
    # Not `observations.counts`, which would allocate for a vast shape before it can be refused.
    counts = (np.bincount(positions) for positions in (observations.rows, observations.cols))
    seen = [count[count > 0] for count in counts]
    return any(count.var() - count.mean() > (_UNEVEN * count.mean()) ** 2 for count in seen)


def _is_noisy(data: Observations, cores: int | None) -> bool:
    """Look at the noise that a few sweeps at a small rank leave unexplained."""
    if (every := len(data) // _PILOT_CELLS + 1) > 1:
        data = data.subset(data.rows % every == data.rows[0] % every)
    model = model_choice.build(data, {"model": "bpmf", "chains": 1}, _PILOT_RANK)
    step = LowRankGibbs(model=model, sweeps=_PILOT_SWEEPS, threads=cores, rng=0)
    point, _ = step.step(start_point(model))
    return Formula(model.replace_rvs_by_values([model["sigma"]])).one(point) > _QUIET
