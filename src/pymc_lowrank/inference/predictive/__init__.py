"""The predictive distributions of cells, one per posterior draw, and their mixtures over draws."""

from pymc_lowrank.inference.predictive.base import Predictive
from pymc_lowrank.inference.predictive.continuous import Continuous, Link
from pymc_lowrank.inference.predictive.noise import Noise
from pymc_lowrank.inference.predictive.ordinal import Ordinal

__all__ = ["Continuous", "Link", "Noise", "Ordinal", "Predictive"]
