"""The monotone link of MMC."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_lowrank._jit import cached_njit
from pymc_lowrank.baselines.isotonic import fit_sorted, lpav

# Beyond this many cells the knots are a regular grid, which needs neither sorting nor searching.
MAX_KNOTS = 2048


@cached_njit(nogil=True)
def _pool(z: np.ndarray, x: np.ndarray, low: float, density: float, sums: np.ndarray) -> None:
    """Add up 1, z and x in bins that begin at `low`, with `density` of them in a unit of z."""
    for i in range(len(z)):
        place = (z[i] - low) * density
        k = np.uint32(place if 0 <= place < len(sums) else 0)  # NaN must not reach the index
        sums[k, 0] += 1
        sums[k, 1] += z[i]
        sums[k, 2] += x[i]


@cached_njit(nogil=True)
def _on_grid(
    z: np.ndarray, low: float, density: float, values: np.ndarray, out: np.ndarray
) -> None:
    last = len(values) - 1
    for i in range(len(z)):
        place = min(max((z[i] - low) * density, 0.0), last)
        k = np.uint32(min(place, last - 1) if place >= 0 else 0)
        out[i] = values[k] + (place - k) * (values[k + np.uint32(1)] - values[k])


@dataclass(frozen=True)
class IsotonicLink:
    """A non-decreasing, piecewise linear function that is flat outside its knots."""

    knots: np.ndarray
    values: np.ndarray
    regular: bool = False

    @classmethod
    def exact(cls, z: np.ndarray, x: np.ndarray, lipschitz: float) -> Self:
        """Fit by LPAV, with a knot at every point."""
        knots, first = np.unique(z, return_index=True)
        return cls(knots, lpav(z, x, lipschitz)[first])

    @classmethod
    def fit(cls, z: np.ndarray, x: np.ndarray, lipschitz: float) -> Self:
        """Fit by LPAV, after pooling the points into narrow bins if there are many."""
        low, high = z.min(), z.max()
        if len(z) <= MAX_KNOTS or high - low < 1e-9:
            return cls.exact(z, x, lipschitz)
        sums = np.zeros((MAX_KNOTS, 3))
        _pool(z, x, low, (MAX_KNOTS - 1) / (high - low), sums)
        counts, *totals = sums[sums[:, 0] > 0].T
        centres, means = totals / counts
        fitted = fit_sorted(centres, means, counts, lipschitz)
        knots = np.linspace(low, high, MAX_KNOTS)
        return cls(knots, np.interp(knots, centres, fitted), regular=True)

    def __call__(self, z: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Evaluate the link, which is the same for all `rows`."""
        if not self.regular:
            return np.interp(z, self.knots, self.values)
        out, density = np.empty(z.shape), (len(self.knots) - 1) / (self.knots[-1] - self.knots[0])
        _on_grid(z.ravel(), self.knots[0], density, self.values, out.ravel())
        return out

    def slope(self, z: np.ndarray) -> np.ndarray:
        """Return the slope over a short window, as the fitted slopes jump between 0 and L."""
        reach = 0.1 * z.std() or 1.0
        return (self(z + reach) - self(z - reach)) / (2 * reach)
