"""Synthetic matrices with a known truth, for tests, benchmarks and examples."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from pymc_lowrank.data.observations import Observations

_SPAN = 1 << 16


@dataclass(frozen=True)
class Synthetic:
    """A partly observed matrix and the truth behind it.

    Attributes
    ----------
    truth : ndarray
        Every cell without noise.
    noisy : ndarray
        Every cell with noise.
    observed : ndarray of bool
        Which cells of `noisy` are seen.
    """

    truth: np.ndarray
    noisy: np.ndarray
    observed: np.ndarray

    @property
    def matrix(self) -> np.ndarray:
        """The noisy matrix with NaN in the missing cells."""
        return np.where(self.observed, self.noisy, np.nan)

    @property
    def train(self) -> Observations:
        """The observed cells."""
        return Observations.from_matrix(self.matrix)

    @property
    def test(self) -> Observations:
        """The noisy values of the missing cells."""
        return Observations.from_matrix(np.where(self.observed, np.nan, self.noisy))


def low_rank(
    m: int,
    n: int,
    rank: int,
    *,
    noise: float = 1.0,
    missing: float = 0.5,
    steepness: float | None = None,
    random_seed: Any = None,
) -> Synthetic:
    """Draw ``Z = A @ B.T`` from standard normal factors, add noise and hide cells at random.

    Parameters
    ----------
    m, n, rank : int
        The shape and the true rank.
    noise : float
        The standard deviation of the Gaussian noise.
    missing : float
        The share of cells to hide.
    steepness : float, optional
        If given, the truth is the logistic ``1 / (1 + exp(-steepness * Z))``.
    random_seed : int or Generator, optional
    """
    if not 0 <= missing < 1:
        raise ValueError(f"missing must be at least 0 and below 1, not {missing}.")
    rng = np.random.default_rng(random_seed)
    truth = rng.standard_normal((m, rank)) @ rng.standard_normal((n, rank)).T
    if steepness is not None:
        truth = expit(steepness * truth)
    noisy = truth + noise * rng.standard_normal((m, n))
    observed = rng.permutation(m * n).reshape(m, n) >= round(missing * m * n)
    return Synthetic(truth, noisy, observed)


def power_law(
    m: int,
    n: int,
    size: int,
    rank: int,
    *,
    noise: float = 1.0,
    exponent: float = 0.5,
    random_seed: Any = None,
) -> Observations:
    """Draw `size` observations of a low-rank matrix, never forming the matrix itself.

    The k-th most popular row is picked with probability proportional to ``k ** -exponent``, and
    columns likewise. A cell picked twice has replicates. The signal has unit variance, and the
    observations are sorted by row.
    """
    rng = np.random.default_rng(random_seed)

    def popularity(count: int) -> np.ndarray:
        weights = rng.permutation(np.arange(1.0, count + 1) ** -exponent)
        return weights / weights.sum()

    left = rng.standard_normal((m, rank), np.float32) / np.float32(rank**0.5)
    right = rng.standard_normal((n, rank), np.float32)
    rows = np.repeat(np.arange(m, dtype=np.int32), rng.multinomial(size, popularity(m)))
    cols = np.repeat(np.arange(n, dtype=np.int32), rng.multinomial(size, popularity(n)))
    rng.shuffle(cols)
    values = rng.normal(0, noise, size)
    for start in range(0, size, _SPAN):
        span = slice(start, start + _SPAN)
        values[span] += np.einsum("ck,ck->c", left[rows[span]], right[cols[span]])
    values.flags.writeable = False  # Lets Observations share the largest array.
    return Observations(rows, cols, values, pd.RangeIndex(m), pd.RangeIndex(n))
