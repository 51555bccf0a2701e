"""Binary and ordinal cells: a probit with cut points."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, ndtr

from pymc_lowrank.likelihoods.base import Predictive, by_cell
from pymc_lowrank.likelihoods.noise import Noise

_NORMAL = Noise()


@dataclass(frozen=True, eq=False)
class Ordinal(Predictive):
    """``x = levels[number of cutpoints below z + sd * noise]``. `cutpoints` is draws x cuts."""

    cutpoints: np.ndarray
    levels: np.ndarray

    def _edge(self, classes_below: np.ndarray) -> np.ndarray:
        """Return the latent value that has this many classes below it."""
        edges = np.pad(self.cutpoints, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
        return edges[np.arange(len(edges)), classes_below]

    def bounds(self, x: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the range of latent values that give `x`. It is empty if `x` is not a level."""
        x = by_cell(x)
        lower, upper = (self.levels.searchsorted(x, "left"), self.levels.searchsorted(x, "right"))
        return self._edge(lower), self._edge(upper)

    def mean(self) -> np.ndarray:
        """Return the expected level."""
        mean = np.full(self.z.shape, self.levels[0], np.float64)
        for cut, rise in zip(self.cutpoints.T, np.diff(self.levels), strict=True):
            mean += rise * ndtr((self.z - cut) / self.sd)
        return mean

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        """Return the log probability of the class."""
        lower, upper = ((bound - self.z) / self.sd for bound in self.bounds(x))
        # Mirror classes in the upper tail, where a difference of CDFs would cancel.
        near, far = log_ndtr(np.minimum(upper, -lower)), log_ndtr(np.minimum(lower, -upper))
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(lower < upper, near + np.log(-np.expm1(far - near)), -np.inf)

    def cdf(self, x: ArrayLike) -> np.ndarray:
        """Return P(X <= x)."""
        return ndtr((self.bounds(x)[1] - self.z) / self.sd)

    def below(self, x: ArrayLike) -> np.ndarray:
        """Return P(X < x)."""
        return ndtr((self.bounds(x)[0] - self.z) / self.sd)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Draw a new observation."""
        latent = self.z + self.sd * rng.standard_normal(self.z.shape)
        return self.levels[(latent[..., None] > self.cutpoints).sum(axis=-1)]

    def probabilities(self) -> np.ndarray:
        """Return each class's probability averaged over draws, as cells x levels."""
        cumulative = [_NORMAL.mixture_cdf(self.z, self.sd, cut) for cut in self.cutpoints.T]
        return np.diff(np.column_stack(cumulative), axis=1, prepend=0, append=1).clip(0)

    def average(self) -> np.ndarray:
        """Return each cell's mean over all draws."""
        return self.probabilities() @ self.levels

    def _summary(self, quantiles: list[float]) -> list[np.ndarray]:
        probabilities = self.probabilities()
        mean = probabilities @ self.levels
        variance = np.vecdot(probabilities, (self.levels - mean[:, None]) ** 2)
        cumulative = probabilities[:, :-1].cumsum(axis=1)
        limits = [self.levels[(cumulative < q).sum(axis=1)] for q in quantiles]
        return [mean, np.sqrt(variance), *limits]
