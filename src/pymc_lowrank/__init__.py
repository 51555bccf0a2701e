"""Bayesian matrix completion on PyMC."""

from pymc_lowrank import baselines as baselines
from pymc_lowrank import synthetic as synthetic
from pymc_lowrank.observations import Observations as Observations
