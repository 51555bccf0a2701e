"""Bayesian matrix completion on PyMC."""

from pymc_lowrank import _read_only  # noqa: F401  # isort: skip
from pymc_lowrank import (
    baselines,
    comparison,
    diagnostics,
    inference,
    likelihoods,
    models,
    synthetic,
)
from pymc_lowrank._warnings import ConvergenceWarning, DataWarning, TruncationWarning
from pymc_lowrank.comparison import compare
from pymc_lowrank.completion import complete, load
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.pooling import pool
from pymc_lowrank.results.fit import Fit
from pymc_lowrank.results.predictor import Predictor

__all__ = [
    "ConvergenceWarning",
    "DataWarning",
    "Fit",
    "Observations",
    "Predictor",
    "TruncationWarning",
    "baselines",
    "compare",
    "comparison",
    "complete",
    "diagnostics",
    "inference",
    "likelihoods",
    "load",
    "models",
    "pool",
    "synthetic",
]
