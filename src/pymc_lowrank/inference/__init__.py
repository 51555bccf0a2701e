"""The Gibbs/MCEM step, its conditionals and kernels, and prediction from draws."""

from pymc_lowrank.inference.gibbs.step import LowRankGibbs

__all__ = ["LowRankGibbs"]
