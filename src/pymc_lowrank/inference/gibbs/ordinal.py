"""Binary and ordinal data: each class hides a normal value between two cut points."""

import numpy as np
import pytensor.tensor as pt

from pymc_lowrank.inference.gibbs.hyperparameters import Hyperparameters
from pymc_lowrank.inference.gibbs.likelihoods import Likelihood
from pymc_lowrank.inference.gibbs.regression import Targets
from pymc_lowrank.inference.gibbs.symbols import State, Symbols
from pymc_lowrank.kernels import truncated_normal
from pymc_lowrank.kernels.knots import knot_moments


class Ordinal(Likelihood):
    """The ordered probit likelihood.

    Hidden values would pin the cut points between them. So the cut points move with each value
    held at its share of the way through its class, or at its distance from the outermost cut.
    """

    def _read(self, symbols: Symbols) -> None:
        self._cutpoints = symbols.named("cutpoints").one
        cuts = symbols.of(symbols.model["cutpoints"])
        old, diagonal, beside, linear, counts = (
            pt.dvector(f"cutpoints.{part}")
            for part in ("old", "diagonal", "beside", "linear", "counts")
        )
        step = cuts - old
        evidence = [
            (step * (linear - diagonal / 2 * step)).sum(),
            (counts * pt.log(cuts[1:] - cuts[:-1]) - beside * step[1:] * step[:-1]).sum(),
        ]
        self._free = Hyperparameters(symbols, "cutpoints", evidence)

    def observe(self, x: np.ndarray) -> None:
        """Take the class numbers."""
        self._classes, self.unit = np.asarray(x, np.intp), 1.0
        self._counts = np.bincount(self._classes)

    def targets(self, state: State, rng: np.random.Generator, threads: int | None) -> list[Targets]:
        """Draw the hidden values, and then the cut points."""
        z, precisions = self.latent(state, threads), self._precisions(state)
        cuts, classes = self._cutpoints(state), self._classes
        edges = np.concatenate([[-np.inf], cuts, [np.inf]])
        lower, upper = edges.take(classes), edges[1:].take(classes)
        values = truncated_normal(rng, z, precisions**-0.5, lower, upper)
        if self._free.conditionals:
            shares = np.where(classes == 0, 1.0, (values - lower) / (upper - lower))
            diagonal, beside, linear = (
                part[1:-1]
                for part in knot_moments(classes, shares, precisions, z - values, len(edges))
            )
            counts = np.pad(self._counts, (0, len(edges)))[1 : len(cuts)]
            parts = {"old": cuts, "diagonal": diagonal, "beside": beside, "linear": linear}
            state |= {
                f"cutpoints.{name}": part for name, part in (parts | {"counts": counts}).items()
            }
            self._free.update(state, rng)
            steps = np.pad(self._cutpoints(state) - cuts, 1)
            values += steps.take(classes) + shares * np.diff(steps).take(classes)
        return self.latent.targets(state, values)
