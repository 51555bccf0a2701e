"""Overdispersed counts, by Pólya-Gamma augmentation (Polson, Scott and Windle, 2013)."""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from scipy import stats

from pymc_lowrank._jit import cached_njit
from pymc_lowrank._threads import run_spans
from pymc_lowrank.likelihoods.family import Family, Targets, by_cell
from pymc_lowrank.likelihoods.poisson import Poisson

_SPAN = 1 << 16


class NegativeBinomial(Poisson):
    """Counts with mean μ and variance ``μ + (sd * μ)²``, so that PyMC's alpha is ``1 / sd²``."""

    name = "negative_binomial"
    noise = "dispersion"

    def distribution(self) -> Any:
        return pm.NegativeBinomial.dist(mu=pt.exp(self.loc + self.z), alpha=self.sd**-2)

    @property
    def _log_odds(self) -> np.ndarray:
        return self.loc + 2 * np.log(self.sd) + self.z

    def augment(self, x: np.ndarray, rng: np.random.Generator) -> Targets:
        if self._would_crawl(x):
            return super().augment(x, rng)
        alpha, odds = 1 / self.sd**2, self._log_odds
        weights = polya_gamma(rng, x + alpha, odds)
        return Targets(self.z - odds + (x - alpha) / (2 * weights), weights)

    def _would_crawl(self, x: np.ndarray) -> bool:
        """Tell whether the corrected proposal, which is as valid, would take far longer steps.

        Pólya-Gamma weights grow with the counts and with alpha, and the information does not. To
        keep the sampler exact the choice must not depend on z, so each count stands for its mean.
        """
        some = np.arange(0, len(x), 1 + len(x) // 1000)
        x, cells = x[some], self.take(some)
        alpha = 1 / cells.sd**2
        tilt = np.abs(np.log((x + 0.5) / alpha)) + 1e-6
        weights = (x + alpha) * np.tanh(tilt / 2) / (2 * tilt)
        return bool(x.size and np.mean(weights / (3 + 1.5 * cells.information(x))) > 1)

    def information(self, x: np.ndarray) -> Any:
        return x / (1 + self.sd**2 * x)

    expansion = Family.expansion

    def log_kernel(self, x: np.ndarray) -> np.ndarray:
        odds = self._log_odds
        return x * odds - (x + 1 / self.sd**2) * np.log1p(np.exp(odds))

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        x, alpha = np.broadcast_arrays(by_cell(x), 1 / self.sd**2)
        return _log_ways(*_flat(x, alpha)).reshape(x.shape) + self.log_kernel(x)

    def variance(self) -> np.ndarray:
        mean = self.mean()
        return mean + (self.sd * mean) ** 2

    def law(self) -> Any:
        # Beyond this alpha the law is Poisson to 8 digits, and SciPy's p would round to one.
        mean = self.mean()
        alpha = np.minimum(1 / self.sd**2, 1e8 * mean + 1e-300)
        return stats.nbinom(alpha, alpha / (alpha + mean))


def polya_gamma(rng: np.random.Generator, shape: np.ndarray, tilt: np.ndarray) -> np.ndarray:
    """Draw PG(shape, tilt), with its exact mean and variance, and its skewness within 0.2%."""
    (shapes, tilts), out = _flat(shape, tilt), np.empty(tilt.size)
    if not np.isfinite(shapes.sum() + tilts.sum()):  # A Gamma draw of shape NaN would never end.
        raise FloatingPointError("The negative binomial's mean or dispersion is not finite.")
    seeds = rng.integers(2**63, size=-(-out.size // _SPAN))

    def work(start: int, stop: int) -> None:
        source = rng if len(seeds) == 1 else np.random.default_rng(seeds[start // _SPAN])
        out[start:stop] = _polya_gamma(source, shapes[start:stop], tilts[start:stop])

    run_spans(work, out.size, span=_SPAN)
    return out.reshape(tilt.shape)


def _flat(*arrays: np.ndarray) -> list[np.ndarray]:
    return [
        np.array(array, np.float64, order="C").ravel() for array in np.broadcast_arrays(*arrays)
    ]


@cached_njit(nogil=True, error_model="numpy")
def _log_ways(counts: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    """Give the log of Γ(x + α) / (Γ(α) x!). For small counts a product is far quicker."""
    out = np.empty(counts.size)
    for i in range(out.size):
        x, alpha, above, below = counts[i], alphas[i], 1.0, 1.0
        if x < 0 or x != math.floor(x):
            out[i] = -math.inf
        elif alpha > 1e4:  # Stirling's series, since a difference of lgammas would cancel.
            rising = (alpha - 0.5) * math.log1p(x / alpha) + x * (math.log(x + alpha) - 1)
            out[i] = rising - x / (12 * alpha * (x + alpha)) - math.lgamma(x + 1)
        elif x > 16:
            out[i] = math.lgamma(x + alpha) - math.lgamma(alpha) - math.lgamma(x + 1)
        else:
            for k in range(int(x)):
                above, below = above * (alpha + k), below * (k + 1)
            out[i] = math.log(above / below)
    return out


@cached_njit(nogil=True, error_model="numpy")
def _polya_gamma(rng: np.random.Generator, shapes: np.ndarray, tilts: np.ndarray) -> np.ndarray:
    """Draw the leading terms of its series of Gamma variables, and one Gamma for all the rest."""
    out = np.empty(shapes.size)
    for i in range(out.size):
        shape, tilt = shapes[i], max(abs(tilts[i]), 1e-2)
        tanh = 2 / (1 + math.exp(-tilt)) - 1
        mean, variance = tanh / (2 * tilt), (2 * tanh - tilt * (1 - tanh**2)) / (4 * tilt**3)
        total = 0.0
        # A larger tilt spreads the weight over more terms.
        for k in range(1 + int(tilt / 2) if tilt < 60 else 30):
            scale = 2 / ((math.pi * (2 * k + 1)) ** 2 + tilt**2)
            total += scale * rng.standard_gamma(shape)
            mean, variance = mean - scale, variance - scale**2
        out[i] = total + variance / mean * rng.standard_gamma(shape * mean**2 / variance)
    return out
