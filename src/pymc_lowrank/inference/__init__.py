"""Sampling: the Gibbs/MCEM step, its conditionals, and the running of chains."""

from pymc_lowrank.inference.gibbs.step import LowRankGibbs

__all__ = ["LowRankGibbs"]
