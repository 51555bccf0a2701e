"""Conjugate updates of what lies above Gaussian rows: their means and coefficients."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import linalg

from pymc_lowrank.inference.gibbs.fields import read_field
from pymc_lowrank.inference.gibbs.gamma import GammaPrior
from pymc_lowrank.inference.gibbs.generic import draw_normals
from pymc_lowrank.inference.gibbs.symbols import State, Symbols
from pymc_lowrank.models.conjugacy import GaussianRows


def times(rows: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Multiply rows by a precision, which is a vector if it is diagonal."""
    return rows * precision if precision.ndim == 1 else rows @ precision


def as_matrix(precision: np.ndarray) -> np.ndarray:
    """Expand a diagonal precision."""
    return np.diag(precision) if precision.ndim == 1 else precision


def _diagonalise(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find a basis in which `first` is diagonal and `second` the identity; give both."""
    ratio = first[0, 0] / second[0, 0]
    if np.abs(first - ratio * second).max() > 1e-13 * first[0, 0]:
        return linalg.eigh(first, second, check_finite=False)
    # A shortcut for the Normal-Wishart case, which is several times quicker.
    return np.full(len(first), ratio), linalg.lapack.dtrtri(np.linalg.cholesky(second).T)[0]


class Regressor:
    """Fixed features of some rows, on which they are regressed.

    If the rows are a field, `weighted` is its Q times the features.
    """

    def __init__(self, features: np.ndarray, weighted: np.ndarray | None = None) -> None:
        self.features = np.asarray(features, np.float64)
        self._weighted = self.features if weighted is None else weighted
        self._gram = self._weighted.T @ self.features
        strengths, self._turn = np.linalg.eigh(self._gram)
        self._strengths = np.maximum(strengths, 0)[:, None]
        self._is_intercept = self.features.shape[1] == 1 and (self.features == 1).all()

    def fit(self, coefficients: np.ndarray) -> np.ndarray:
        """Give the fitted rows, or one for all."""
        return coefficients if self._is_intercept else self.features @ coefficients

    def draw(
        self,
        rng: np.random.Generator,
        current: np.ndarray,
        residuals: np.ndarray,
        precision: np.ndarray,
        prior_precision: np.ndarray,
        prior_mean: np.ndarray | None = None,
    ) -> np.ndarray:
        """Draw new coefficients, given the residuals that the `current` ones leave."""
        linear = times(self._weighted.T @ residuals + self._gram @ current, precision)
        if prior_mean is not None:
            linear += times(prior_mean, prior_precision)
        linear, noise = self._turn.T @ linear, rng.standard_normal(current.shape)
        if precision.ndim == prior_precision.ndim == 1:
            total = self._strengths * precision + prior_precision
            return self._turn @ (linear / total + noise / np.sqrt(total))
        ratios, basis = _diagonalise(as_matrix(precision), as_matrix(prior_precision))
        total = self._strengths * ratios + 1
        return self._turn @ (linear @ basis / total + noise / np.sqrt(total)) @ basis.T

    def draw_apart(
        self,
        rng: np.random.Generator,
        weigh: Callable[[np.ndarray], np.ndarray],
        current: np.ndarray,
        residuals: np.ndarray,
        precision: np.ndarray,
        prior_precision: np.ndarray,
        prior_mean: np.ndarray | None = None,
    ) -> np.ndarray:
        """Draw as `draw` does, for independent components that `weigh` multiplies by their Q."""
        ones = np.ones(len(precision))
        gram = np.array([self.features.T @ weigh(np.outer(own, ones)) for own in self.features.T]).T
        linear = ((self.features.T @ weigh(residuals)).T + np.matvec(gram, current.T)) * precision[
            :, None
        ]
        if prior_mean is not None:
            linear += (prior_mean * prior_precision).T
        total = gram * precision[:, None, None] + np.multiply.outer(
            prior_precision, np.eye(len(current))
        )
        return draw_normals(rng, total, linear).T


class GaussianPrior:
    """The prior of some Gaussian rows, as numbers."""

    def __init__(self, symbols: Symbols, rows: GaussianRows, start: State) -> None:
        self.name, self._shape = rows.variable.name, np.shape(start[rows.variable.name])
        self._is_turned = rows.is_component_first
        self.width = self._shape[0 if self._is_turned else -1] if rows.wide else 1
        size = int(np.prod(self._shape)) // self.width
        self._above = [GaussianPrior(symbols, own, start) for own in rows.coefficients]
        self.field = read_field(symbols, rows, (size, self.width), start, *self._above)
        self._is_apart = bool(rows.field and not rows.field.is_shared)
        self._start = rows.field.start if rows.field else None
        self._start_parts = self._start and symbols.formula(self._start.mean, self._start.precision)
        # The first rows of a series may have a prior of their own. `count` is of the rest.
        self.skipped = self._start.rows if self._start else 0
        self.count = size - self.skipped
        self._gammas = [GammaPrior(symbols, rv, start) for rv in rows.series_weights]
        self._scale = symbols.formula(rows.scale)
        self._matrix = None if rows.matrix is None else symbols.formula(rows.matrix)
        known = symbols.formula(sum(rows.known[1:], rows.known[0])) if rows.known else None
        self._known = None if known and not known.inputs and not known.one({}).any() else known
        self.regressions = []
        for features, coefficients in rows.regressions:
            values = (
                np.ones((self.count, 1)) if features is None else symbols.formula(features).one({})
            )
            self.regressions.append(
                (Regressor(values), GaussianPrior(symbols, coefficients, start))
            )
        self._above += [above for _, above in self.regressions]

        scale, squares = symbols.of(rows.scale), pt.dvector(f"{self.name}.squares")
        squares, count = (
            (squares, self.count) if scale.ndim else (squares.sum(), self.count * self.width)
        )
        self.evidence: TensorVariable = count / 2 * pt.log(scale) - scale * (squares / 2)

    def rows(self, state: State) -> np.ndarray:
        """Read the variable as rows."""
        values = state[self.name]
        return values.T if self._is_turned else np.reshape(values, (-1, self.width))

    def store(self, state: State, rows: np.ndarray) -> None:
        """Set the variable from rows."""
        state[self.name] = rows.T if self._is_turned else rows.reshape(self._shape)

    def start(self, state: State, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Give the prior precision and the mean of one of the `skipped` rows."""
        assert self._start and self._start_parts
        (mean, precision), shape = self._start_parts(state), (self.width, self.skipped)
        if not self._start.is_matrix:
            precision = np.broadcast_to(precision, shape)[:, row]
        return precision, np.broadcast_to(mean, shape)[:, row]

    def _halves(self, state: State, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.field.halves(state, gaps) if self.field else (gaps, gaps)

    def squares(self, state: State, gaps: np.ndarray) -> np.ndarray:
        """Give what a diagonal precision multiplies, for rows less their mean."""
        return np.einsum("ik,ik->k", *self._halves(state, gaps))

    def log_density(self, state: State) -> np.ndarray | None:
        """Give each component's log density, up to a constant, if they are independent."""
        if self._matrix is not None:
            return None
        squares = self.squares(state, self.gaps(state)) * self.precision(state)
        for row in range(self.skipped):
            precision, level = self.start(state, row)
            squares += precision * (self.rows(state)[row] - level) ** 2
        return -squares / 2

    def precision(self, state: State) -> np.ndarray:
        """Give the rows' precision matrix, or its diagonal."""
        base = np.ones(self.width) if self._matrix is None else self._matrix.one(state)
        return self._scale.one(state) * base

    def mean(self, state: State) -> np.ndarray | None:
        """Give the rows' means, or one for all, or None if it is zero."""
        terms = [self._fitted(state, *regression) for regression in self.regressions]
        if self._known is not None:
            known = self._known.one(state)
            known = np.reshape(known, (-1, 1)) if self.width == 1 else np.atleast_2d(known)
            terms.append(known * np.ones(self.width))
        return sum(terms[1:], terms[0]) if terms else None

    def mean_by_row(self, state: State) -> np.ndarray:
        """Give the `mean` in the shape of the rows."""
        mean = self.mean(state)
        return np.broadcast_to(0.0 if mean is None else mean, self.rows(state).shape)

    def gaps(self, state: State) -> np.ndarray:
        """Give the rows less their mean."""
        rows, mean = self.rows(state), self.mean(state)
        return rows if mean is None else rows - mean

    def _fitted(self, state: State, regressor: Regressor, above: "GaussianPrior") -> np.ndarray:
        """Give one regression's term, which is kept for as long as its coefficients are."""
        key, coefficients = f"{above.name}.fitted", state[above.name]
        if key not in state or state[key][0] is not coefficients:
            state[key] = coefficients, regressor.fit(above.rows(state))
        return state[key][1]

    def update_mean(self, state: State, rng: np.random.Generator) -> None:
        """Draw the coefficients here and above, and record the scatter about each mean."""
        residuals = self.gaps(state)
        for regressor, above in self.regressions:
            before, prior = self._fitted(state, regressor, above), above.precision(state)
            given = above.rows(state), residuals, self.precision(state), prior, above.mean(state)
            if self.field and self._is_apart:
                new = regressor.draw_apart(rng, partial(self.field.times, state), *given)
            elif self.field:
                weighted = self.field.times(state, regressor.features)
                new = Regressor(regressor.features, weighted).draw(rng, *given)
            else:
                new = regressor.draw(rng, *given)
            above.store(state, new)
            residuals += before - self._fitted(state, regressor, above)
        if self.field:
            self.field.update(state, residuals, self.precision(state), rng)
        for above in self._above:
            above.update_mean(state, rng)
        if self._matrix is not None:
            left, right = self._halves(state, residuals)
            state[f"{self.name}.scatter"] = left.T @ right
            return
        squares = state[f"{self.name}.squares"] = self.squares(state, residuals)
        for gamma in self._gammas:
            others = self.precision(state) / state[gamma.name]
            gamma.draw(state, rng, self.count / 2, others * squares / 2)

    def record_squares(self, state: State) -> None:
        """Finish the statistics of `evidence`, here and above, once the matrices are drawn."""
        if self._matrix is not None:
            weighted = state[f"{self.name}.scatter"] * self._matrix.one(state)
            state[f"{self.name}.squares"] = weighted.sum(axis=0)
        for above in self._above:
            above.record_squares(state)

    def all_evidence(self) -> list[TensorVariable]:
        """List `evidence`, here and above."""
        return [
            self.evidence,
            *(term for above in self._above for term in above.all_evidence()),
        ]
