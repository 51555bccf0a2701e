"""Whether to believe a fit: its rank, convergence, factors and calibration.

Every function takes the result of `complete` or the `DataTree` of `pm.sample`. None samples.
"""

from pymc_lowrank.diagnostics.alignment import aligned_factors
from pymc_lowrank.diagnostics.geometry import gram, subspace_angles
from pymc_lowrank.diagnostics.heat_maps import plot_completion, plot_gram
from pymc_lowrank.diagnostics.invariant import invariants
from pymc_lowrank.diagnostics.likelihood import log_likelihood, loo
from pymc_lowrank.diagnostics.plots import plot_calibration, plot_mcem, plot_rank, plot_spectrum
from pymc_lowrank.diagnostics.ranks import Rank, rank
from pymc_lowrank.diagnostics.reading import loadings, plot_biplot, variance_explained
from pymc_lowrank.diagnostics.scores import score, score_blocks, score_cells
from pymc_lowrank.diagnostics.spectrum import singular_values
from pymc_lowrank.diagnostics.verdict import Summary, summary

__all__ = [
    "Rank",
    "Summary",
    "aligned_factors",
    "gram",
    "invariants",
    "loadings",
    "log_likelihood",
    "loo",
    "plot_biplot",
    "plot_calibration",
    "plot_completion",
    "plot_gram",
    "plot_mcem",
    "plot_rank",
    "plot_spectrum",
    "rank",
    "score",
    "score_blocks",
    "score_cells",
    "singular_values",
    "subspace_angles",
    "summary",
    "variance_explained",
]
