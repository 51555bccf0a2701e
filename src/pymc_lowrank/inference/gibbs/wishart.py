"""The conjugate update of a Wishart precision."""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import linalg, special

from pymc_lowrank.graphs.queries import parameters
from pymc_lowrank.inference.gibbs.symbols import State, Symbols
from pymc_lowrank.models.conjugacy import GaussianRows

_RELAXATION, _FURTHEST = -0.9, 6.0


class WishartPrecision:
    """A Wishart variable and the Gaussian rows whose precision it is."""

    def __init__(
        self, symbols: Symbols, rv: TensorVariable, users: list[GaussianRows], start: State
    ) -> None:
        self.name, self._users = rv.name, [user.variable.name for user in users]
        self._count = sum(len(np.atleast_2d(start[name])) for name in self._users)
        self._count -= sum(u.field.start.rows for u in users if u.field and u.field.start)
        freedom, root = parameters(rv)
        scales = (user.scale for user in users)
        self._parameters = symbols.formula(freedom, pt.linalg.inv(root @ root.T), *scales)

    def update(self, state: State, rng: np.random.Generator) -> None:
        """Over-relax it in Bartlett's coordinates, which are independent, as standard normals."""
        freedom, scatter, *scales = self._parameters(state)
        for name, scale in zip(self._users, scales, strict=True):
            scatter = scatter + scale * state[f"{name}.scatter"]
        size, frame = len(scatter), np.linalg.cholesky(scatter)
        shapes = (freedom + self._count - np.arange(size)) / 2
        root = np.linalg.cholesky(frame.T @ state[self.name] @ frame)
        np.fill_diagonal(root, special.ndtri(special.gammainc(shapes, np.diag(root) ** 2 / 2)))
        # Only a chain that is still far from the posterior reaches these bounds.
        root = _RELAXATION * np.clip(root, -_FURTHEST, _FURTHEST)
        root = np.tril(root + np.sqrt(1 - _RELAXATION**2) * rng.standard_normal((size, size)))
        halves = special.gammaincinv(shapes, special.ndtr(np.diag(root).clip(max=8)))
        np.fill_diagonal(root, np.sqrt(2 * halves))
        root = linalg.lapack.dtrtrs(frame.T, root)[0]
        state[self.name] = root @ root.T
