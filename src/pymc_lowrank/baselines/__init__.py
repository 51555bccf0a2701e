"""Point estimates to compare the Bayesian models with."""

from pymc_lowrank.baselines.base import Baseline
from pymc_lowrank.baselines.isotonic import lpav
from pymc_lowrank.baselines.iteration import DivergenceError
from pymc_lowrank.baselines.m3f import M3F
from pymc_lowrank.baselines.mmc import MMC
from pymc_lowrank.baselines.relaxed import RelaxedMAP
from pymc_lowrank.baselines.spectral import HASI, SoftImpute

__all__ = [
    "HASI",
    "M3F",
    "MMC",
    "Baseline",
    "DivergenceError",
    "RelaxedMAP",
    "SoftImpute",
    "lpav",
]
