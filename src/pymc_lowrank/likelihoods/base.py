"""What every likelihood's predictive distribution can do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Predictive(ABC):
    """The distribution of some cells under each posterior draw.

    Methods take one value per cell, in the data's units. Unless they say otherwise they return
    arrays of cells x draws.

    Attributes
    ----------
    z : ndarray
        The latent values on the working scale, cells x draws.
    sd : ndarray
        The noise's scale on the working scale. It broadcasts against `z`.
    """

    z: np.ndarray
    sd: np.ndarray

    @abstractmethod
    def mean(self) -> np.ndarray:
        """Return the expected value."""

    @abstractmethod
    def logpdf(self, x: ArrayLike) -> np.ndarray:
        """Return the log density, or the log mass for a class or a censored value."""

    @abstractmethod
    def cdf(self, x: ArrayLike) -> np.ndarray:
        """Return P(X <= x)."""

    @abstractmethod
    def below(self, x: ArrayLike) -> np.ndarray:
        """Return P(X < x)."""

    @abstractmethod
    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Draw a new observation."""

    @abstractmethod
    def _summary(self, quantiles: list[float]) -> list[np.ndarray]:
        """Return the mean, sd and quantiles of a new observation, one of each per cell."""

    def average(self) -> np.ndarray:
        """Return each cell's mean over all draws."""
        return self.mean().mean(axis=1)

    def summary(self, quantiles: list[float], noise: bool = True) -> np.ndarray:
        """Summarise the mixture over draws, as columns of mean, sd and each quantile.

        With `noise` it describes a new observation, and otherwise the cell's expected value.
        """
        if noise:
            return np.column_stack(self._summary(quantiles))
        means = self.mean()
        ordered = np.sort(means, axis=1)
        # Draw k of n splits the distribution at k / (n + 1) on average, so intervals keep their
        # coverage with few draws.
        count = means.shape[1]
        share, place = np.modf(np.clip(np.multiply(quantiles, count + 1) - 1, 0, count - 1))
        low, high = (ordered.take(place.astype(int) + k, axis=1, mode="clip") for k in (0, 1))
        return np.column_stack([means.mean(axis=1), means.std(axis=1), low + share * (high - low)])


def by_cell(x: ArrayLike) -> np.ndarray:
    """Make one value per cell broadcast against cells x draws."""
    x = np.asarray(x, np.float64)
    return x.reshape(-1, 1) if x.ndim < 2 else x
