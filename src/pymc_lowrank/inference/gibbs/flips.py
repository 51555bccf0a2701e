"""A move between the modes of a table whose blocks share no row and no column."""

import numpy as np

from pymc_lowrank.data.links import blocks
from pymc_lowrank.inference.gibbs.latent import Latent
from pymc_lowrank.inference.gibbs.symbols import State


class Flips:
    """Give each component a random sign in each block, which changes no observed cell.

    Otherwise a chain would keep the sign of the relation between two blocks that it began with.
    """

    def __init__(self, latent: Latent, start: State) -> None:
        self._sides = latent.sides
        is_symmetric = all(side.is_symmetric(start) for side in latent.sides)
        self._blocks = blocks(latent.rows, latent.cols, latent.shape) if is_symmetric else None

    def __call__(self, state: State, rng: np.random.Generator) -> None:
        """Make the move, if there are several blocks and the priors do not depend on signs."""
        if self._blocks:
            rank = self._sides[0].factors(state).shape[1]
            signs = rng.choice([-1.0, 1.0], (max(map(np.max, self._blocks)) + 1, rank))
            for side, own in zip(self._sides, self._blocks, strict=True):
                side.store(state, side.factors(state) * signs[own])
