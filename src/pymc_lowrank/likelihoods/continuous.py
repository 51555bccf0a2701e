"""Real-valued cells: normal or Student-t noise, a monotone link, censoring."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from pymc_lowrank._jit import cached_njit
from pymc_lowrank.likelihoods.base import Predictive, by_cell
from pymc_lowrank.likelihoods.noise import Noise


@cached_njit(nogil=True, error_model="numpy")
def _interpolate(z: np.ndarray, knots: np.ndarray, heights: np.ndarray, out: np.ndarray) -> None:
    last = knots.shape[1] - 1
    for cell in range(z.shape[0]):
        for s in range(z.shape[1]):
            value, k = z[cell, s], 0
            for inner in range(1, last):
                k += knots[s, inner] <= value
            share = min(max((value - knots[s, k]) / (knots[s, k + 1] - knots[s, k]), 0.0), 1.0)
            out[cell, s] = heights[s, k] + share * (heights[s, k + 1] - heights[s, k])


@dataclass(frozen=True, eq=False)
class Link:
    """A piecewise linear function for each draw, flat beyond its knots. Both are draws x knots."""

    knots: np.ndarray
    heights: np.ndarray

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """Apply each draw's function to its own column of `z`."""
        if z.shape[1] != len(self.knots):
            raise ValueError(f"Expected values for {len(self.knots)} draws, not {z.shape[1]}.")
        out = np.empty(z.shape)
        arrays = (np.require(a, np.float64, ["C", "W"]) for a in (z, self.knots, self.heights))
        _interpolate(*arrays, out)
        return out


@dataclass(frozen=True, eq=False)
class Continuous(Predictive):
    """``x = loc + scale * (link(z) + sd * noise)``, with `loc` and `scale` as columns.

    `lower` and `upper`, columns in the data's units, censor what is recorded. They bear on
    `logpdf`, `cdf`, `below` and `sample`; means and summaries are always of the true value.
    """

    loc: np.ndarray
    scale: np.ndarray
    noise: Noise
    link: Link | None = None
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None

    def censor(self, lower: ArrayLike, upper: ArrayLike) -> Self:
        """Return the distribution of the value as recorded within these limits."""
        return replace(self, lower=by_cell(lower), upper=by_cell(upper))

    def centre(self) -> np.ndarray:
        """Return the expected value on the working scale."""
        return self.z if self.link is None else self.link(self.z)

    def mean(self) -> np.ndarray:
        """Return the expected value."""
        return self.loc + self.scale * self.centre()

    def average(self) -> np.ndarray:
        """Return each cell's mean over all draws."""
        return (self.loc + self.scale * self.centre().mean(axis=1, keepdims=True))[:, 0]

    def _standardise(self, x: np.ndarray) -> np.ndarray:
        return ((x - self.loc) / self.scale - self.centre()) / self.sd

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        """Return the log density, or the log mass at a censoring limit."""
        x = by_cell(x)
        if self.lower is not None:
            x = np.clip(x, self.lower, self.upper)
        t = self._standardise(x)
        density = self.noise.logpdf(t) - np.log(self.sd) - np.log(self.scale)
        if self.lower is None:
            return density
        side = np.broadcast_to((x == self.lower) * 1.0 - (x == self.upper), t.shape)
        cells = side.any(axis=1)
        mass = self.noise.logcdf(side[cells] * t[cells])
        density[cells] = np.where(side[cells], mass, density[cells])
        return density

    def cdf(self, x: ArrayLike) -> np.ndarray:
        """Return P(X <= x)."""
        x = by_cell(x)
        p = self.noise.cdf(self._standardise(x))
        return p if self.lower is None else np.where(x >= self.upper, 1, p * (x >= self.lower))

    def below(self, x: ArrayLike) -> np.ndarray:
        """Return P(X < x)."""
        x = by_cell(x)
        p = self.noise.cdf(self._standardise(x))
        return p if self.lower is None else np.where(x > self.upper, 1, p * (x > self.lower))

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Draw a new observation."""
        working = self.centre() + self.sd * self.noise.sample(rng, self.z.shape)
        x = self.loc + self.scale * working
        return x if self.lower is None else np.clip(x, self.lower, self.upper)

    def _summary(self, quantiles: list[float]) -> list[np.ndarray]:
        centre, sd = self.centre(), np.atleast_2d(self.sd)
        loc, scale = self.loc.reshape(-1), self.scale.reshape(-1)
        mean = centre.mean(axis=1)
        spread = centre - mean[:, None]
        variance = np.vecdot(spread, spread) / centre.shape[1]
        variance += (sd * sd * self.noise.variance()).mean(axis=1)
        limits = [loc + scale * self.noise.mixture_quantile(centre, sd, q) for q in quantiles]
        return [loc + scale * mean, scale * np.sqrt(variance), *limits]
