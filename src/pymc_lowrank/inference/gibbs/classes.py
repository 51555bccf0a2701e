"""A mixture of Gaussians on the rows: each row's class, and the classes' parameters."""

import numpy as np
from scipy.cluster.vq import vq

from pymc_lowrank.graphs.queries import parameters
from pymc_lowrank.inference.gibbs.symbols import State, Symbols
from pymc_lowrank.kernels.marginal import choose
from pymc_lowrank.models.side_priors import MixtureFactors

_LLOYD_STEPS, _LLOYD_ROWS = 8, 5000


class Classes:
    """The prior of a mixture's rows, as numbers. The classes are not variables of the model.

    They are drawn afresh in each sweep, and kept in the state under `key` for the rest of it.
    """

    def __init__(self, symbols: Symbols, prior: MixtureFactors) -> None:
        self.name, self.key = prior.variable.name, f"{prior.variable.name}.classes"
        self.parameters = symbols.formula(prior.weights, prior.means, prior.precisions)
        self._own = [variable.name for variable in prior.conjugate]
        if self._own:
            weights, _, precisions, closeness = prior.conjugate
            above = *parameters(weights), *parameters(precisions), *parameters(closeness)
            self._hyperparameters = symbols.formula(*above)

    def draw(self, state: State, rng: np.random.Generator) -> None:
        """Draw each row's class given its factors."""
        weights, means, precisions = self.parameters(state)
        rows, roots = state[self.name], np.linalg.cholesky(precisions)
        scores = np.empty((len(weights), len(rows)))
        for k, root in enumerate(roots):
            white = rows @ root - means[k] @ root
            scores[k] = (
                np.log(weights[k]) + np.log(root.diagonal()).sum() - np.vecdot(white, white) / 2
            )
        state[self.key] = choose(scores, rng)

    def cluster(self, state: State, sizes: np.ndarray, rng: np.random.Generator) -> None:
        """Start the classes by k-means, with each component scaled by its size."""
        rows, count = state[self.name] * sizes, len(self.parameters(state)[0])
        some = rng.permutation(rows)[:_LLOYD_ROWS]
        centres = some[:count].copy()
        for _ in range(_LLOYD_STEPS):
            members = vq(some, centres)[0] == np.arange(len(centres))[:, None]
            centres = members @ some / members.sum(axis=1, keepdims=True).clip(1)
        state[self.key] = vq(rows, centres)[0].astype(np.intp)

    def update(self, state: State, rng: np.random.Generator) -> None:
        """Draw the weights, means and precisions from their Dirichlet and Normal-Wishart laws."""
        if not self._own:
            return
        concentration, freedom, root, shape, scale = self._hyperparameters(state)
        rows, classes, closeness = state[self.name], state[self.key], state[self._own[3]]
        count, size = state[self._own[1]].shape
        members = [rows[classes == k] for k in range(count)]
        counts = np.array([len(own) for own in members])
        pooled = (counts + closeness)[:, None]
        centres = np.array([own.sum(axis=0) for own in members]) / pooled
        scatters = np.array([own.T @ own for own in members]) + np.linalg.inv(root @ root.T)
        scatters -= (pooled * centres)[:, :, None] * centres[:, None]

        bartlett = np.tril(rng.standard_normal((count, size, size)), -1)
        freedoms = (freedom + counts)[:, None] - np.arange(size)
        bartlett[:, *np.diag_indices(size)] = np.sqrt(rng.chisquare(freedoms))
        roots = np.linalg.solve(np.linalg.cholesky(scatters).mT, bartlett)
        noise = np.linalg.solve(roots.mT, rng.standard_normal((count, size, 1)))[..., 0]
        means = centres + noise / np.sqrt(pooled)
        spread = np.sum(np.vecmat(means, roots) ** 2)
        closeness = rng.standard_gamma(shape + count * size / 2) / (1 / scale + spread / 2)
        weights = np.maximum(rng.dirichlet(concentration + counts), 1e-300)
        state.update(
            zip(self._own, (weights, means, roots @ roots.mT, np.asarray(closeness)), strict=True)
        )
