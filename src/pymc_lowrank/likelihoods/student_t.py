"""Student-t noise: a normal whose precision has a Gamma weight in each cell."""

from functools import lru_cache
from typing import Any

import numpy as np
import pymc as pm
from scipy import special, stats

from pymc_lowrank.kernels.mixtures import grid
from pymc_lowrank.likelihoods.family import Sampler, Targets
from pymc_lowrank.likelihoods.normal import Normal


@lru_cache(2)
def _table(nu: bytes) -> np.ndarray:
    return special.stdtr(np.frombuffer(nu)[:, None], grid())


class StudentT(Normal):
    """Heavy-tailed noise. Its degrees of freedom are sampled with the weights integrated out."""

    name = "student_t"
    parameters = ("nu",)
    targets = "weighted"

    @classmethod
    def declare(cls, cells: Any) -> None:
        cells.hyperprior("nu")

    @classmethod
    def seconds(cls, rank: int) -> float:
        return 80e-9

    @property
    def nu(self) -> Any:
        """The degrees of freedom."""
        return self.given["nu"]

    def distribution(self) -> Any:
        mean = self.loc + self.scale * self.z
        return pm.StudentT.dist(nu=self.nu, mu=mean, sigma=self.scale * self.sd)

    def augment(self, x: np.ndarray, rng: np.random.Generator) -> Targets:
        values = super().augment(x, rng).values
        rates = (values - self.z) ** 2 * (0.5 / self.sd**2) + self.nu / 2
        return Targets(
            values, rng.standard_gamma(np.squeeze(self.nu + 1) / 2, self.z.shape) / rates
        )

    def update(self, x: np.ndarray, sampler: Sampler, rng: np.random.Generator) -> Targets:
        t = self.standardise(x)
        return sampler.metropolis(self, lambda cells: cells.t_logpdf(t)).augment(x, rng)

    def t_logpdf(self, t: np.ndarray) -> np.ndarray:
        peak = -special.betaln(self.nu / 2, 0.5) - np.log(self.nu) / 2
        return peak - (self.nu + 1) / 2 * np.log1p(t * t / self.nu)

    def t_cdf(self, t: np.ndarray) -> np.ndarray:
        return special.stdtr(self.nu, t)

    def t_logcdf(self, t: np.ndarray) -> np.ndarray:
        return stats.t.logcdf(t, self.nu)

    def t_variance(self) -> Any:
        return np.divide(self.nu, self.nu - 2, np.full(self.nu.shape, np.inf), where=self.nu > 2)

    def t_table(self) -> np.ndarray:
        return _table(self.nu.tobytes())

    def t_sample(self, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_t(self.nu, self.z.shape)

    def t_above(self, least: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        tail = (1 - rng.random(least.shape)) * self.t_cdf(-least)
        return np.fmax(-special.stdtrit(self.nu, np.maximum(tail, 1e-300)), least)
