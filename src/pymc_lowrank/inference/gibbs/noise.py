"""The noise: its overall scale σ, and the precisions of rows and columns."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_lowrank.inference.gibbs.conditional import Conditional
from pymc_lowrank.inference.gibbs.gamma import GammaPrior
from pymc_lowrank.inference.gibbs.generic import accept
from pymc_lowrank.inference.gibbs.hyperparameters import Hyperparameters
from pymc_lowrank.inference.gibbs.symbols import State, Symbols


class NoiseLevels:
    """The noise variables. A cell's precision is row_noise · col_noise / σ².

    Attributes
    ----------
    owners : ndarray or None
        The column whose precision each one takes, if the levels of a variable share theirs.
    """

    def __init__(
        self,
        symbols: Symbols,
        gammas: dict[str, GammaPrior],
        cells: int,
        frozen: Collection[str],
    ) -> None:
        model, structure = symbols.model, symbols.structure
        self.sigma = symbols.named("sigma").one
        names = {
            dim: f"{dim}_noise" for dim in ("row", "col") if f"{dim}_noise" in model.named_vars
        }
        self._weights = {dim: symbols.named(name).one for dim, name in names.items()}
        self.priors = {dim: gammas[name] for dim, name in names.items() if name in gammas}
        levels = structure.family.levels_of(model.named_vars)
        self.owners: Any = None
        if levels is not None:
            levels = symbols.formula(levels).one({})
            self.owners = np.arange(len(levels)) - levels
        sigma = symbols.of(model["sigma"])
        evidence = -cells * pt.log(sigma) - pt.dscalar("x.squares") / 2 / sigma**2
        self.is_conjugate = structure.family.has_gaussian_noise()
        self.scale = Hyperparameters(symbols, "sigma", [evidence] * self.is_conjugate, frozen)
        transform = model.rvs_to_transforms.get(model["sigma"])
        is_own = model["sigma"] in structure.hyperparameters and "sigma" not in frozen
        # Whether the step samples σ, over all positive numbers.
        self.is_free = is_own and transform is not None and transform.name == "log"
        self.sigma_prior = Conditional(symbols, model["sigma"]) if self.is_free else None

    def weights(self, state: State, dim: str) -> np.ndarray | None:
        """Read the precisions of the rows or columns, if they have their own."""
        weights = self._weights[dim](state) if dim in self._weights else None
        return weights[self.owners] if weights is not None and self._is_tied(dim) else weights

    def _is_tied(self, dim: str) -> bool:
        return dim == "col" and self.owners is not None

    def draw_weights(
        self,
        state: State,
        dim: str,
        counts: np.ndarray,
        squares: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """Draw the precisions of the rows or columns, given their squared errors over σ²."""
        if self._is_tied(dim):
            counts, squares = (
                np.bincount(self.owners, part, len(part)) for part in (counts, squares)
            )
        self.priors[dim].draw(state, rng, counts / 2, squares / 2)

    def sds(self, state: State, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """Give the noise levels of some cells as a column, or one for all."""
        sd = np.reshape(self.sigma(state), 1)
        for dim, positions in ("row", rows), ("col", cols):
            if dim in self._weights:
                sd = sd * (self._weights[dim](state) ** -0.5).take(positions)
        return sd[:, None]

    def update_scale(self, state: State, squares: float, rng: np.random.Generator) -> None:
        """Draw σ, given the squared errors weighted by all else."""
        state["x.squares"] = squares
        self.scale.update(state, rng)

    def trade(self, state: State, rng: np.random.Generator) -> None:
        """Scale σ² and one side's precisions together, which the likelihood cannot see."""
        if self.sigma_prior is None:
            return
        for prior in self.priors.values():
            (shape, rate), weights = prior.shape_and_rate(state, rng), state[prior.name]
            factor = rng.standard_gamma(shape * len(weights)) / np.sum(rate * weights)
            trial, log_ratio = self.sigma_prior.propose(state, np.log(factor) / 2)
            if accept(rng, log_ratio):
                state.update(trial | {prior.name: weights * factor})
