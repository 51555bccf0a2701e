"""The predictive distributions of cells, one per posterior draw, and their mixtures over draws."""

from .base import Predictive
from .continuous import Continuous, Link
from .noise import Noise
from .ordinal import Ordinal

__all__ = ["Continuous", "Link", "Noise", "Ordinal", "Predictive"]
