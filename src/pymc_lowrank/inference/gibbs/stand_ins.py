"""Gaussian priors that stand in for unit balls while a collapsed move is made."""

from typing import Any, NamedTuple

import numpy as np

from pymc_lowrank.inference.gibbs.generic import accept
from pymc_lowrank.inference.gibbs.sides import (
    BallUpdate,
    FeaturedBallUpdate,
    GaussianUpdate,
    MixtureUpdate,
    SideUpdate,
)
from pymc_lowrank.inference.gibbs.spectrum import ExponentialSpectrum, FreeSpectrum
from pymc_lowrank.inference.gibbs.symbols import State


class Factors(NamedTuple):
    """One side's factors under a Gaussian prior."""

    values: np.ndarray
    precision: np.ndarray
    mean: np.ndarray | None


class StandIns:
    """Both sides as Gaussian `left` and `right` factors, whose product is U·d·V.

    With two balls the left ones are standard normal. The right ones in a ball are a scale mixture.
    """

    def __init__(
        self,
        state: State,
        rows: SideUpdate,
        cols: SideUpdate,
        spectrum: Any,
        rng: np.random.Generator,
    ) -> None:
        self._rows, self._cols, self._spectrum = rows, cols, spectrum
        left, right = rows.factors(state), cols.factors(state)
        self._size, ones = len(right), np.ones(left.shape[1])
        self.left, self.right = (
            Factors(*side.under_prior(state))
            if isinstance(side, GaussianUpdate)
            else Factors(own, ones, None)
            for side, own in ((rows, left), (cols, right))
        )
        self.is_exact = spectrum is None
        if isinstance(rows, BallUpdate):
            norms = np.sqrt(rng.chisquare(len(left) + 2, len(ones)))
            self._mixing = spectrum.draw_gamma_mixture(state, self._size, rng) * norms**2
            self._before = self._weight(state, norms)
            self.left = Factors(left * norms, ones, None)
            self.right = Factors(right * state["d"] / norms, self._mixing, None)
        elif spectrum:
            self._mixing = spectrum.draw_precision(state, self._size, rng)
            self.right = Factors(right * state["d"], self._mixing, None)
            self.is_exact = isinstance(spectrum, ExponentialSpectrum)

    @staticmethod
    def suits(rows: SideUpdate, cols: SideUpdate) -> bool:
        """Tell the pairs of priors that have stand-ins."""
        if not isinstance(rows, GaussianUpdate | BallUpdate | MixtureUpdate):
            return False
        if isinstance(cols, GaussianUpdate):
            return not cols.spectrum
        is_plain = not any(isinstance(side, FeaturedBallUpdate) for side in (rows, cols))
        return isinstance(cols, BallUpdate) and isinstance(cols.spectrum, FreeSpectrum) and is_plain

    def _weight(self, state: State, norms: np.ndarray) -> float:
        """Give the log of the prior over its stand-in, where d is `norms` times V's lengths."""
        weight = self._spectrum.weight(state, self._size, self._mixing / norms**2)
        return weight + (self._size + 2) * np.log(norms).sum()

    def accepts(
        self,
        state: State,
        trial: State,
        left: np.ndarray,
        right: np.ndarray,
        rng: np.random.Generator,
    ) -> bool:
        """Write new factors into `trial`, and decide on a move that was reversible under them."""

        def lengths(factors: np.ndarray, precision: Any) -> np.ndarray:
            # A point in the ball is one on a sphere, less two coordinates that no data meets.
            return np.sqrt(
                np.vecdot(factors.T, factors.T) + rng.chisquare(2, left.shape[1]) / precision
            )

        norms = lengths(left, 1.0) if isinstance(self._rows, BallUpdate) else np.ones(left.shape[1])
        sizes = lengths(right, self._mixing) if self._spectrum else 1.0
        self._rows.store(trial, left / norms)
        self._cols.store(trial, right / sizes)
        if not self._spectrum:
            return True
        trial["d"] = norms * sizes
        if isinstance(self._rows, BallUpdate):
            return accept(rng, self._weight(trial, norms) - self._before)
        return self._spectrum.accepts(state, trial, self._size, self._mixing, rng)
