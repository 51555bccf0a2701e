"""Continuous likelihoods, each made Gaussian by drawing what is hidden in it."""

from collections.abc import Callable

import numpy as np
from scipy.special import gammaln, stdtr, stdtrit

from pymc_lowrank.inference.gibbs.conditional import accept, random_step
from pymc_lowrank.inference.gibbs.hyperparameters import Hyperparameters
from pymc_lowrank.inference.gibbs.latent import Latent, constant
from pymc_lowrank.inference.gibbs.noise import Noise
from pymc_lowrank.inference.gibbs.regression import Targets
from pymc_lowrank.inference.gibbs.symbols import State, Symbols
from pymc_lowrank.inference.kernels import truncated_normal
from pymc_lowrank.models import formulas


class Likelihood:
    """The normal likelihood, which hides nothing. The base of the others."""

    def __init__(self, symbols: Symbols, latent: Latent, noise: Noise) -> None:
        self.latent, self.noise = latent, noise
        self._loc, self._scale = constant(symbols, "loc"), constant(symbols, "scale")
        self._is_fixed = not symbols.structure.extra
        self._read(symbols)
        self.observe(symbols.named("x").one({}))

    def _read(self, symbols: Symbols) -> None:
        """Read this likelihood's own variables from the model."""

    def observe(self, x: np.ndarray) -> None:
        """Take the data, and put it on the working scale."""
        self.values = x - self._loc[self.latent.cols]
        self.values /= self._scale[self.latent.cols]
        if not np.isfinite(self.values).all():
            raise ValueError("The observed x holds a value that is not finite.")
        self.unit = float(np.linalg.norm(self.values)) / len(x) ** 0.5 or 1.0
        self._targets: list[Targets] | None = None

    def targets(self, state: State, rng: np.random.Generator, threads: int | None) -> list[Targets]:
        """Draw the likelihood's own variables, and give the regression targets of both sides."""
        targets = self._targets or self.latent.targets(state, self.values)
        if self._is_fixed:
            self._targets = targets
        return targets

    def _precisions(self, state: State) -> np.ndarray:
        precisions = self.noise.precisions(state, self.latent.rows, self.latent.cols)
        return np.broadcast_to(precisions, self.latent.rows.shape)


class Robust(Likelihood):
    """Student-t noise, which hides a weight in each cell; and censoring, which hides values."""

    def _read(self, symbols: Symbols) -> None:
        limits = {name: formulas.limit(symbols.model, name) for name in ("lower", "upper")}
        self._limits = {
            name: constant(symbols, name, limit)
            for name, limit in limits.items()
            if limit is not None
        }
        self._nu = symbols.named("nu").one if "nu" in symbols.model.named_vars else None
        self._tails = Hyperparameters(symbols, "nu").conditionals

    def observe(self, x: np.ndarray) -> None:
        """Take the data, and find the cells whose truth lies above (+1) or below (-1) it."""
        super().observe(x)
        directions = np.zeros(len(x))
        for name, limit in self._limits.items():
            directions[x == limit] = 1 if name == "upper" else -1
        self._censored = np.flatnonzero(directions)
        self._directions = directions[self._censored]

    def targets(self, state: State, rng: np.random.Generator, threads: int | None) -> list[Targets]:
        """Draw the hidden values, then ν, then the weights, each with the later ones summed out."""
        z, precisions = self.latent(state, threads), self._precisions(state)
        values, hidden = self.values.copy(), self._censored
        sd = self._directions / np.sqrt(precisions[hidden])
        nearest = (values[hidden] - z[hidden]) / sd
        if self._nu is None:
            values[hidden] = z[hidden] + sd * truncated_normal(rng, 0, 1, nearest, np.inf)
            return self.latent.targets(state, values)
        nu = self._nu(state)
        tail = (1 - rng.random(len(hidden))) * stdtr(nu, -nearest)
        beyond = np.fmax(-stdtrit(nu, np.maximum(tail, 1e-300)), nearest)
        values[hidden] = z[hidden] + sd * beyond
        squares = precisions * (values - z) ** 2
        self._update_nu(state, self._nu, squares, rng)
        nu = self._nu(state)
        weights = 2 * rng.standard_gamma((nu + 1) / 2, len(z)) / (nu + squares)
        return self.latent.targets(state, values, weights)

    def _update_nu(
        self, state: State, read: Callable, squares: np.ndarray, rng: np.random.Generator
    ) -> None:
        def log_likelihood(state: State) -> float:
            nu = read(state)
            each = gammaln((nu + 1) / 2) - gammaln(nu / 2) - np.log(nu) / 2
            return len(squares) * each - (nu + 1) / 2 * np.log1p(squares / nu).sum()

        for conditional in self._tails:
            step = random_step(rng, 2 / len(squares) ** 0.5, np.shape(state[conditional.name]))
            trial, log_ratio = conditional.propose(state, step)
            if accept(rng, log_ratio + log_likelihood(trial) - log_likelihood(state)):
                state.update(trial)


def hat_moments(
    pieces: np.ndarray, shares: np.ndarray, weights: np.ndarray, values: np.ndarray, knots: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Regress values on heights at knots, when each lies a share of the way along a piece.

    Returns the diagonal and the off-diagonal of the normal equations, and their right side.
    """

    def total(per_cell: np.ndarray) -> np.ndarray:
        return np.bincount(pieces, per_cell, knots - 1)

    upper = weights * shares
    count, first, second = total(weights), total(upper), total(upper * shares)
    whole, above = total(weights * values), total(upper * values)
    diagonal = np.append(count - 2 * first + second, 0) + np.append(0, second)
    return diagonal, first - second, np.append(whole - above, 0) + np.append(0, above)
