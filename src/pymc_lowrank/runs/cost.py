"""What a sweep will cost, by a formula and not the clock, so that a seed gives one run anywhere."""

import pymc as pm

from pymc_lowrank.data.observations import Observations
from pymc_lowrank.graphs.queries import Dependencies
from pymc_lowrank.inference.gibbs.collapse import collapse_seconds
from pymc_lowrank.models import markov
from pymc_lowrank.models.formulas import AXES
from pymc_lowrank.models.structure import likelihood_of


def field_lengths(model: pm.Model) -> dict[str, int]:
    """Give the length of each side whose factors are a Markov field."""
    graph = Dependencies(model)
    return {dim: len(model.coords[dim]) for dim, name in AXES if markov.match(model[name], graph)}


def sweep_seconds(
    model: pm.Model, matrix: Observations, rank: int, has_mask_features: bool
) -> float:
    """Predict the time of one sweep of two chains on the two cores of docs/timings.md."""
    family, fields, block = likelihood_of(model)[0], field_lengths(model), min(rank, 64)
    per_cell = 5e-9 + 22e-12 * rank * block + family.seconds(rank)
    per_line = 100e-9 * rank + 4e-12 * rank * block**2
    total = 6e-3 if has_mask_features else 3e-3
    total += 1e-3 * len(getattr(family, "members", [family] * bool(family.table_names)))
    residuals = sum(f"{axis.dim}_residual" in model.named_vars for axis in AXES)
    if fields or residuals:
        total += sum(3e-3 + 9e-6 * min(n, 1000) + 100e-9 * rank * n for n in fields.values())
        total += residuals * (3e-3 + 70e-9 * matrix.shape[0] * matrix.shape[1])
    else:
        total += collapse_seconds(matrix.shape, len(matrix), rank, family)
    total += per_cell * len(matrix) + per_line * sum(matrix.shape)
    # Seasons bring many colours, and each takes its own calls however few the series are.
    lags = (len(model.coords.get(f"{dim}_lag", ())) * min(n / 1000, 1) for dim, n in fields.items())
    return max(total, 3.7e-3 * sum(lags))
