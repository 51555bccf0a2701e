"""Plain PyMC models of a low-rank matrix, and the parts that they are made of."""

from pymc_lowrank.models import priors
from pymc_lowrank.models.builders import (
    BUILDERS,
    adaptive_spectral,
    bpmf,
    mixture,
    pmf,
    relaxed_spectral,
)
from pymc_lowrank.models.cells import Cells
from pymc_lowrank.models.fields import Autoregression, GraphField
from pymc_lowrank.models.unit_ball import UnitBall

__all__ = [
    "BUILDERS",
    "Autoregression",
    "Cells",
    "GraphField",
    "UnitBall",
    "adaptive_spectral",
    "bpmf",
    "mixture",
    "pmf",
    "priors",
    "relaxed_spectral",
]
