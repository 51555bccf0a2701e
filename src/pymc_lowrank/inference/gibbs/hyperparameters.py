"""The variables that have no conjugate update, grouped by the statistics that they need."""

from collections.abc import Collection, Sequence

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_lowrank.inference.gibbs.conditional import Conditional
from pymc_lowrank.inference.gibbs.symbols import State, Symbols


class Hyperparameters:
    """The hyperparameters on one of the routes that `Structure` names, less those to `skip`."""

    def __init__(
        self,
        symbols: Symbols,
        route: str | None,
        evidence: Sequence[TensorVariable] = (),
        skip: Collection[str] = (),
    ) -> None:
        self.conditionals = [
            Conditional(symbols, rv, evidence)
            for rv, own in symbols.structure.hyperparameters.items()
            if own == route and rv.name not in skip
        ]

    def update(self, state: State, rng: np.random.Generator, share: float = 1.0) -> None:
        """Slice-sample them, or a random `share` of them, in random order, which is reversible.

        The statistics of the evidence must be current.
        """
        keys = rng.random(len(self.conditionals))
        for i in keys.argsort():
            if keys[i] < share:
                self.conditionals[i].slice(state, rng)
