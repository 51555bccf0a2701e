"""A Markov field's sparse precision Q, as numbers, and the updates of its parameters."""

from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from pymc_lowrank.data.neighbours import Graph, read_graph
from pymc_lowrank.data.times import regular_lags
from pymc_lowrank.inference.gibbs.gamma import GammaPrior
from pymc_lowrank.inference.gibbs.generic import draw_normals
from pymc_lowrank.inference.gibbs.hyperparameters import Hyperparameters
from pymc_lowrank.inference.gibbs.symbols import State, Symbols
from pymc_lowrank.kernels import fields as kernel
from pymc_lowrank.kernels.normals import standard_normals
from pymc_lowrank.models.conjugacy import GaussianRows
from pymc_lowrank.models.fields import order_of
from pymc_lowrank.models.markov import InTime, OnGraph

# Q as the kernels take it: indptr, indices and entries.
type Matrix = tuple[np.ndarray, np.ndarray, np.ndarray]

# The share of sweeps that update the parameters with no conjugate update.
_SLICE_SHARE = 0.3


def _plain(values: np.ndarray) -> np.ndarray:
    return np.require(values, np.float64, ["C", "W"])


def _whitened(rows: np.ndarray, precision: np.ndarray) -> np.ndarray:
    return (
        rows * np.sqrt(precision) if precision.ndim == 1 else rows @ np.linalg.cholesky(precision)
    )


class Precision:
    """The Q of a field on `count` points. Its `pattern` has all of the diagonal."""

    def __init__(self, pattern: sparse.csr_array) -> None:
        pattern.sort_indices()
        self.pattern, self.count = pattern, pattern.shape[0]
        self._indexes = pattern.indptr.astype(np.intp), pattern.indices.astype(np.intp)
        self._lines = np.repeat(np.arange(self.count), np.diff(pattern.indptr))
        self.diagonal = np.flatnonzero(self._lines == pattern.indices)

    def matrix(self, state: State) -> Matrix:
        """Give Q."""
        raise NotImplementedError

    def drift(self, state: State) -> np.ndarray | None:
        """Give the density's linear term over `tau`, if the innovations have a mean."""
        return None

    def times(self, state: State, values: np.ndarray) -> np.ndarray:
        """Multiply by Q."""
        raise NotImplementedError

    def halves(self, state: State, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give A and B for which AᵀB is the scatter that `tau` multiplies."""
        return gaps, self.times(state, gaps)

    def update(
        self, state: State, gaps: np.ndarray, precision: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Draw the parameters of Q, given the rows less their mean, and `tau`."""
        raise NotImplementedError


class GraphPrecision(Precision):
    """Q is a diagonal, less α times the links."""

    def __init__(self, symbols: Symbols, name: str, field: OnGraph, shape: tuple[int, int]) -> None:
        tables = symbols.formula(*field.fixed)({})
        if len(tables) == 1:  # the adjacency matrix of `pm.CAR`
            graph = read_graph(tables[0], range(shape[0]), "W")
            base, eigenvalues = graph.matrix().sum(axis=1), graph.normalised().tables()[2]
        else:
            edges, weights, eigenvalues = tables
            graph, base = Graph(edges, weights, shape[0]), np.ones(shape[0])
        self._links = graph.matrix()
        super().__init__(self._links + sparse.diags_array(base, format="csr"))
        self._alpha, self._key = symbols.formula(field.alpha).one, f"{name}.agreement"
        alpha = symbols.of(field.alpha)
        evidence = shape[1] * pt.log1p(-alpha * eigenvalues).sum() + alpha * pt.dscalar(self._key)
        self._parents = Hyperparameters(symbols, f"{name}.alpha", [evidence / 2])

    def matrix(self, state: State) -> Matrix:
        """Give Q."""
        entries = -self._alpha(state) * self.pattern.data
        entries[self.diagonal] = self.pattern.data[self.diagonal]
        return *self._indexes, entries[:, None]

    def times(self, state: State, values: np.ndarray) -> np.ndarray:
        """Multiply by Q."""
        return self.pattern.data[self.diagonal, None] * values - self._alpha(state) * (
            self._links @ values
        )

    def update(
        self, state: State, gaps: np.ndarray, precision: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Draw α."""
        if rng.random() < 2 * _SLICE_SHARE:
            white = _whitened(gaps, precision)
            state[self._key] = np.vdot(white, self._links @ white)
            self._parents.update(state, rng)


class TimePrecision(Precision):
    """Q is DᵀWD, where D takes the innovations and W has their weights.

    Attributes
    ----------
    skipped : int
        The first rows, which have a prior of their own and so no weight here.
    """

    def __init__(
        self,
        symbols: Symbols,
        rows: GaussianRows,
        shape: tuple[int, int],
        start: State,
        rho_prior: Any,
    ) -> None:
        field: Any = rows.field
        name, (count, width) = rows.variable.name, shape
        self.skipped, self._has_constant = (
            field.start.rows if field.start else 0,
            field.has_constant,
        )
        self._rho = symbols.formula(field.rho).one
        if field.earlier is None:
            self._earlier = regular_lags(count, range(1, self.skipped + 1))
            self._earlier[: self.skipped] = -1
        else:
            self._earlier = symbols.formula(field.earlier).one({}).astype(np.intp)
        self._terms = np.column_stack([np.arange(count), self._earlier])
        first, second = np.broadcast_arrays(self._terms[:, :, None], self._terms[:, None])
        codes = np.where((first < 0) | (second < 0), -1, first * count + second).reshape(count, -1)
        distinct = np.unique(codes[codes >= 0])
        self._places = np.where(codes < 0, -1, distinct.searchsorted(codes))
        super().__init__(sparse.csr_array((np.ones(len(distinct)), np.divmod(distinct, count))))

        self._name, self._width = name, width
        counted = 1.0 * (np.arange(count) >= self.skipped)
        weights = pt.as_tensor(counted) if field.weights is None else field.weights
        self.weights = symbols.formula(weights).one
        weights, squares = symbols.of(weights), pt.dvector(f"{name}.steps")
        evidence = (width * pt.log(weights) - weights * squares) / 2
        self._above_weights = Hyperparameters(symbols, f"{name}.weights", [evidence])
        self._gamma = rows.step_weights and GammaPrior(symbols, rows.step_weights[0], start)
        self._rho_prior, self._is_shared = rho_prior, field.rho.ndim == 1
        rho = pt.atleast_2d(symbols.of(field.rho))
        gram, linear = pt.dtensor3(f"{name}.lags"), pt.dmatrix(f"{name}.leads")
        evidence = (rho * (linear - (gram * rho[:, None]).sum(axis=-1) / 2)).sum()
        self._above_rho = Hyperparameters(symbols, f"{name}.rho", [evidence])

    def _coefficients(self, state: State) -> tuple[np.ndarray, Any]:
        """Give those of D, as terms x series, and the constant."""
        rho = np.atleast_2d(self._rho(state)).T
        constant, rho = (rho[0], rho[1:]) if self._has_constant else (None, rho)
        return _plain(np.vstack([np.ones_like(rho[:1]), -rho])), constant

    def matrix(self, state: State) -> Matrix:
        """Give Q."""
        given, key = (self._coefficients(state)[0], _plain(self.weights(state))), f"{self._name}.Q"
        if key not in state or not all(map(np.array_equal, given, state[key][0])):
            own, weights = given
            pairs = (own[:, None] * own).reshape(len(own) ** 2, -1)
            state[key] = given, kernel.assemble(self._places, pairs, weights, self.pattern.nnz)
        return *self._indexes, state[key][1]

    def times(self, state: State, values: np.ndarray) -> np.ndarray:
        """Multiply by Q."""
        own = self._coefficients(state)[0]
        steps = kernel.innovations(self._terms, own, _plain(values), False)
        return kernel.innovations(self._terms, own, steps * self.weights(state)[:, None], True)

    def drift(self, state: State) -> np.ndarray | None:
        """Give the density's linear term over `tau`, if the innovations have a mean."""
        own, constant = self._coefficients(state)
        if constant is None or not constant.any():
            return None
        return kernel.innovations(self._terms, own, np.outer(self.weights(state), constant), True)

    def innovations(self, state: State, gaps: np.ndarray) -> np.ndarray:
        """Give what the earlier rows leave unexplained."""
        own, constant = self._coefficients(state)
        steps = kernel.innovations(self._terms, own, _plain(gaps), False)
        return steps if constant is None else steps - constant

    def halves(self, state: State, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the innovations, without their weights and with them."""
        steps = self.innovations(state, gaps)
        return steps, steps * self.weights(state)[:, None]

    def update(
        self, state: State, gaps: np.ndarray, precision: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Draw the coefficients, and then the weights."""
        if self._rho_prior or self._above_rho.conditionals:
            self._update_rho(state, gaps, precision, rng)
        if self._gamma or self._above_weights.conditionals:
            white = _whitened(self.innovations(state, gaps), precision)
            squares = state[f"{self._name}.steps"] = np.vecdot(white, white)
            if self._gamma:
                others = self.weights(state) / state[self._gamma.name]
                self._gamma.draw(state, rng, self._width / 2, others * squares / 2)
            self._above_weights.update(state, rng, _SLICE_SHARE)

    def _update_rho(
        self, state: State, gaps: np.ndarray, precision: np.ndarray, rng: np.random.Generator
    ) -> None:
        if precision.ndim == 2:
            gaps, precision = _whitened(gaps, precision), np.ones(len(precision))
        terms, values = self._terms, _plain(gaps)
        if self._has_constant:  # It is the coefficient of a row of ones.
            terms = np.insert(terms, 1, self.count, axis=1)
            values = np.vstack([values, np.ones(self._width)])
        moments = (kernel.lag_moments(terms, _plain(self.weights(state)), values) * precision).T
        moments = moments.sum(axis=0, keepdims=True) if self._is_shared else moments
        gram, linear = moments[:, 1:, 1:], moments[:, 0, 1:]
        if not self._rho_prior:
            state[f"{self._name}.lags"], state[f"{self._name}.leads"] = gram, linear
            return self._above_rho.update(state, rng)
        firmness, mean = self._rho_prior.precision(state), self._rho_prior.mean(state)
        firmness = np.diag(firmness) if firmness.ndim == 1 else firmness
        linear = linear if mean is None else linear + mean @ firmness
        self._rho_prior.store(state, draw_normals(rng, gram + firmness, linear))

    @cached_property
    def places(self) -> np.ndarray:
        """Each point's place in the order of time."""
        return np.argsort(order_of(self._earlier))

    @cached_property
    def _band(self) -> tuple[np.ndarray, np.ndarray, int, int]:
        """Give the order, each point's place in it, and the reach and the length of a window."""
        order, places = np.argsort(self.places), self.places
        apart = np.unique(np.abs(places[self._lines] - places[self.pattern.indices]))
        # A window stops short of a season, so that only the near lags lie within it.
        longest = np.append(apart[1:], 3 * self.count + 8)
        is_last = (longest >= np.maximum(3 * apart, 8)) | (apart >= 16)
        return order, places, int(apart[is_last.argmax()]), int(longest[is_last.argmax()])

    def draw_along(
        self,
        state: State,
        gaps: np.ndarray,
        scale: np.ndarray,
        likelihood: tuple[np.ndarray, np.ndarray],
        rng: np.random.Generator,
        only: np.ndarray | None = None,
    ) -> np.ndarray:
        """Draw each series in long stretches of time, at all points or `only` where a mask says.

        A series has the precision Q times its `scale`, and the `likelihood` adds a precision and a
        linear term to each value.
        """
        order, places, reach, length = self._band
        is_free = np.ones(self.count, bool) if only is None else only[order]
        cuts = np.diff(is_free, prepend=False, append=False)
        cuts[rng.integers(length) :: length] = True
        cuts = np.flatnonzero(cuts)
        kept = is_free[cuts[:-1]]
        windows = order, places, cuts[:-1][kept], cuts[1:][kept], reach
        if (drift := self.drift(state)) is not None:
            likelihood = likelihood[0], likelihood[1] + drift * scale
        gaps = np.array(gaps, np.float64, order="C")
        normals = standard_normals(rng, gaps.size, np.float32).reshape(gaps.shape)
        kernel.draw_windows(self.matrix(state), _plain(scale), windows, likelihood, normals, gaps)
        return gaps


def read_field(
    symbols: Symbols,
    rows: GaussianRows,
    shape: tuple[int, int],
    start: State,
    rho_prior: Any = None,
) -> Precision | None:
    """Choose the Q of some rows' field, given its coefficients' `GaussianPrior` if any."""
    if isinstance(rows.field, InTime):
        return TimePrecision(symbols, rows, shape, start, rho_prior)
    return GraphPrecision(symbols, rows.variable.name, rows.field, shape) if rows.field else None
