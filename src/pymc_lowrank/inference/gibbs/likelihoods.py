"""The base of the likelihoods, each of which is made Gaussian by drawing what is hidden in it."""

import numpy as np

from pymc_lowrank.inference.gibbs.latent import Latent, constant
from pymc_lowrank.inference.gibbs.noise import Noise
from pymc_lowrank.inference.gibbs.regression import Targets
from pymc_lowrank.inference.gibbs.symbols import State, Symbols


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
