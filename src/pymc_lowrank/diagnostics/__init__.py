"""Whether to believe a fit: its rank, convergence, factors and calibration.

Every function takes the result of `complete` or the `DataTree` of `pm.sample`. None samples.
"""

from pymc_lowrank.diagnostics.invariant import invariants
from pymc_lowrank.diagnostics.likelihood import log_likelihood, loo
from pymc_lowrank.diagnostics.ranks import Rank, rank
from pymc_lowrank.diagnostics.scores import score, score_cells
from pymc_lowrank.diagnostics.spectrum import singular_values
from pymc_lowrank.diagnostics.verdict import Summary, summary

__all__ = [
    "Rank",
    "Summary",
    "invariants",
    "log_likelihood",
    "loo",
    "rank",
    "score",
    "score_cells",
    "singular_values",
    "summary",
]
