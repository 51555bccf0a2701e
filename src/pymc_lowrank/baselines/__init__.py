"""Point estimates to compare the Bayesian models with."""

from pymc_lowrank.baselines.isotonic import lpav

__all__ = ["lpav"]
