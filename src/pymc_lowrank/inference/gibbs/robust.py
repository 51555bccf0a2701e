"""Student-t noise and censoring."""

import numpy as np
from scipy.special import gammaln, stdtr, stdtrit

from pymc_lowrank.inference.gibbs.generic import accept, random_step
from pymc_lowrank.inference.gibbs.hyperparameters import Hyperparameters
from pymc_lowrank.inference.gibbs.latent import constant
from pymc_lowrank.inference.gibbs.likelihoods import Likelihood
from pymc_lowrank.inference.gibbs.regression import Targets
from pymc_lowrank.inference.gibbs.symbols import State, Symbols
from pymc_lowrank.kernels import truncated_normal
from pymc_lowrank.models import formulas


class Robust(Likelihood):
    """Student-t noise, which hides a weight in each cell; and censoring, which hides values."""

    def _read(self, symbols: Symbols) -> None:
        limits = {name: formulas.limit(symbols.model, name) for name in ("lower", "upper")}
        self._limits = {
            name: constant(symbols, name, limit)
            for name, limit in limits.items()
            if limit is not None
        }
        self._nu = symbols.named("nu", np.inf).one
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
        nu = self._nu(state)
        if nu == np.inf:
            values[hidden] = z[hidden] + sd * truncated_normal(rng, 0, 1, nearest, np.inf)
            return self.latent.targets(state, values)
        tail = (1 - rng.random(len(hidden))) * stdtr(nu, -nearest)
        beyond = np.fmax(-stdtrit(nu, np.maximum(tail, 1e-300)), nearest)
        values[hidden] = z[hidden] + sd * beyond
        squares = precisions * (values - z) ** 2
        self._update_nu(state, squares, rng)
        nu = self._nu(state)
        weights = 2 * rng.standard_gamma((nu + 1) / 2, len(z)) / (nu + squares)
        return self.latent.targets(state, values, weights)

    def _update_nu(self, state: State, squares: np.ndarray, rng: np.random.Generator) -> None:
        def log_likelihood(state: State) -> float:
            nu = self._nu(state)
            each = gammaln((nu + 1) / 2) - gammaln(nu / 2) - np.log(nu) / 2
            return len(squares) * each - (nu + 1) / 2 * np.log1p(squares / nu).sum()

        current = log_likelihood(state) if self._tails else 0.0
        for conditional in self._tails:
            step = random_step(rng, 2 / len(squares) ** 0.5, np.shape(state[conditional.name]))
            trial, log_ratio = conditional.propose(state, step)
            proposed = log_likelihood(trial)
            if accept(rng, log_ratio + proposed - current):
                state.update(trial)
                current = proposed
