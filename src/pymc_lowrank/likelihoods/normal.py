"""Normal noise, and the base of the families that change its tails or its centre."""

from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike
from scipy import special

from pymc_lowrank.data.scaling import column_scaling
from pymc_lowrank.kernels import truncated_normal
from pymc_lowrank.kernels.mixtures import grid, mixture_quantile
from pymc_lowrank.likelihoods.family import Family, Targets, by_cell


@cache
def normal_table() -> np.ndarray:
    """Tabulate the normal CDF for `kernels.mixtures`."""
    return special.ndtr(grid())[None]


class Normal(Family):
    """``x = loc + scale * (centre + sd * t)``, where the centre is z and t is standard normal."""

    name = "normal"
    noise = "additive"
    targets = "data"
    is_scaled = is_linear = True
    is_discrete = False
    can_censor: ClassVar[bool] = True
    scaling: ClassVar[Callable[..., Any]] = staticmethod(column_scaling)

    @classmethod
    def seconds(cls, rank: int) -> float:
        return 0.0

    def distribution(self) -> Any:
        return pm.Normal.dist(self.loc + self.scale * self.z, self.scale * self.sd)

    def augment(self, x: np.ndarray, rng: np.random.Generator) -> Targets:
        return Targets((x - self.loc) / self.scale)

    def centre(self) -> np.ndarray:
        """Return the expected value on the working scale."""
        return self.z

    def standardise(self, x: ArrayLike) -> np.ndarray:
        """Return the t that gives x."""
        return ((by_cell(x) - self.loc) / self.scale - self.centre()) / self.sd

    def mean(self) -> np.ndarray:
        return self.loc + self.scale * self.centre()

    def average(self) -> np.ndarray:
        return (self.loc + self.scale * self.centre().mean(axis=1, keepdims=True))[:, 0]

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        return self.t_logpdf(self.standardise(x)) - np.log(self.sd) - np.log(self.scale)

    def cdf(self, x: ArrayLike) -> np.ndarray:
        return self.t_cdf(self.standardise(x))

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return self.loc + self.scale * (self.centre() + self.sd * self.t_sample(rng))

    def _summary(self, quantiles: list[float]) -> list[np.ndarray]:
        centre, loc, scale = self.centre(), self.loc.reshape(-1), self.scale.reshape(-1)
        mean = centre.mean(axis=1)
        spread = centre - mean[:, None]
        variance = np.vecdot(spread, spread) / centre.shape[1]
        variance += (self.sd * self.sd * self.t_variance()).mean(axis=1)
        limits = (mixture_quantile(centre, self.sd, self.t_table(), q) for q in quantiles)
        return [loc + scale * mean, scale * np.sqrt(variance), *(loc + scale * z for z in limits)]

    # The distribution of t, with draws on the last axis.

    def t_logpdf(self, t: np.ndarray) -> np.ndarray:
        return -0.5 * (t * t + np.log(2 * np.pi))

    def t_cdf(self, t: np.ndarray) -> np.ndarray:
        return special.ndtr(t)

    def t_logcdf(self, t: np.ndarray) -> np.ndarray:
        return special.log_ndtr(t)

    def t_variance(self) -> Any:
        return 1.0

    def t_table(self) -> np.ndarray:
        return normal_table()

    def t_sample(self, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal(self.z.shape)

    def t_above(self, least: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return truncated_normal(rng, 0, 1, least, np.inf)
