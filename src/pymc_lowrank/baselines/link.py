"""The monotone link of MMC."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_lowrank.baselines.isotonic import fit_sorted, lpav

# Beyond this many cells the knots are a regular grid, which needs neither sorting nor searching.
MAX_KNOTS = 2048


@dataclass(frozen=True)
class Link:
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
        bins = ((z - low) * ((MAX_KNOTS - 1) / (high - low))).astype(np.intp)
        counts = np.bincount(bins)
        used = counts > 0
        centres, means = (np.bincount(bins, part)[used] / counts[used] for part in (z, x))
        fitted = fit_sorted(centres, means, counts[used].astype(float), lipschitz)
        knots = np.linspace(low, high, MAX_KNOTS)
        return cls(knots, np.interp(knots, centres, fitted), regular=True)

    def __call__(self, z: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Evaluate the link, which is the same for all `rows`."""
        if not self.regular:
            return np.interp(z, self.knots, self.values)
        last = len(self.knots) - 1
        place = z - self.knots[0]
        place *= last / (self.knots[-1] - self.knots[0])
        piece = np.clip(place, 0, last, out=place).astype(np.intp)
        place -= piece
        place *= np.diff(self.values, append=self.values[-1]).take(piece)
        place += self.values.take(piece)
        return place

    def slope(self, z: np.ndarray) -> np.ndarray:
        """Return the slope over a short window, as the fitted slopes jump between 0 and L."""
        reach = 0.1 * z.std() or 1.0
        return (self(z + reach) - self(z - reach)) / (2 * reach)
