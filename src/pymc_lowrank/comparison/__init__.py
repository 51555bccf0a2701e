"""Models, priors and baselines, scored on the same folds."""

from pymc_lowrank.comparison.cross_validation import compare
from pymc_lowrank.comparison.plots import plot
from pymc_lowrank.comparison.table import FailedFitWarning

__all__ = ["FailedFitWarning", "compare", "plot"]
