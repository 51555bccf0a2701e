"""Predictions by label, in the user's own kind of table."""

from pymc_lowrank.prediction.predictor import Predictor

__all__ = ["Predictor"]
