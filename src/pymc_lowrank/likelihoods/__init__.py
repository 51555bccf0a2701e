"""The predictive distributions of cells, one per posterior draw, and their mixtures over draws."""

from pymc_lowrank.likelihoods.base import Predictive
from pymc_lowrank.likelihoods.continuous import Continuous, Link
from pymc_lowrank.likelihoods.noise import Noise
from pymc_lowrank.likelihoods.ordinal import Ordinal

__all__ = ["Continuous", "Link", "Noise", "Ordinal", "Predictive"]
