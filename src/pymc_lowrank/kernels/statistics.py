"""Each row's sufficient statistics, and moves of one entry at a time that need nothing else.

A move costs rank² a row, however many cells the row has, and the prior need not be Gaussian.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pymc_lowrank._jit import cached_njit
from pymc_lowrank._threads import run_chunks
from pymc_lowrank.kernels.gram import row_gram
from pymc_lowrank.kernels.index import RowIndex
from pymc_lowrank.kernels.rows import LARGEST_CANCELLATION, RowUpdate, lay_out_cells
from pymc_lowrank.kernels.scratch import scratch
from pymc_lowrank.kernels.truncated import draw_truncated

_kernel = cached_njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
# Without reference counts, which would cost more than the arithmetic.
_inner = cached_njit(nogil=True, error_model="numpy", fastmath={"contract"}, _nrt=False)


class Options(NamedTuple):
    """A prior on each entry, as a choice among a few.

    Attributes
    ----------
    table : ndarray
        3 x groups x components x options. For each normal: its log weight (with the terms of its
        log density that do not depend on the entry), its precision times its mean, and its
        precision. Or 2 x ... for single points: their log weights, and their values.
    bounds : ndarray
        2 x components, or 2 x groups x components: the normals are cut off outside these.
    """

    table: np.ndarray
    bounds: Any = (-np.inf, np.inf)

    @classmethod
    def of_normals(
        cls, log_weights: Any, means: Any, precisions: Any, bounds: Any = None
    ) -> "Options":
        """Lay out a mixture of normals from arrays of groups x components x options."""
        linear = means * precisions
        parts = log_weights + (np.log(precisions) - means * linear) / 2, linear, precisions
        return cls(np.array(np.broadcast_arrays(*parts)), bounds or (-np.inf, np.inf))


@cached_njit(nogil=True, _nrt=False)
def _sum_rows(
    first: int, indptr: np.ndarray, cells: tuple, partners: tuple, layout: tuple,
    workspace: tuple, square: np.ndarray, grams: np.ndarray,
) -> None:  # fmt: skip
    plan, rank, size, height, pitch, _ = layout
    for row in range(len(grams)):
        start, stop, gram = indptr[first + row], indptr[first + row + 1], grams[row]
        ones, cross, targets = row_gram(
            start, stop, cells, partners, plan, workspace, square, 0, pitch
        )
        square[height * pitch + rank] = ones
        square[(height + 1) * pitch + rank] = cross
        square[(height + 1) * pitch + size] = targets
        for i in range(np.uint64(size + 1)):
            source = np.uint64((i if i < rank else height if i < size else height + 1) * pitch)
            for k in range(i + np.uint64(1)):
                gram[i, k] = gram[k, i] = square[source + k]


@_kernel
def _describe(
    grams: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    squares: np.ndarray,
    moments: np.ndarray,
) -> None:
    size = grams.shape[1]
    whole = np.full(size, -1.0)
    for row in range(len(grams)):
        whole[:-1] = rows[row]
        total = 0.0
        for i in range(size):
            line, sums, own = grams[row, i], moments[i], whole[i]
            inner, scaled = 0.0, weights[row] * own
            for k in range(size):
                inner += line[k] * whole[k]
                sums[k] += scaled * line[k] * whole[k]
            total += own * inner
        squares[row] = total


@_inner
def _pick(rng: np.random.Generator, scores: np.ndarray, factors: np.ndarray) -> int:
    """Choose in proportion to `factors` times the exponentials of `scores`, which are spoiled."""
    best, total = -math.inf, 0.0
    for m in range(scores.size):
        best = scores[m] if scores[m] > best else best
    for m in range(scores.size):
        if scores[m] > best - 40:  # which is false for NaN
            total += factors[m] * (math.exp(scores[m] - best) if scores[m] < best else 1.0)
        scores[m] = total
    level = total * rng.random()
    for m in range(scores.size):
        if scores[m] > level:
            return m
    return -1


@_inner
def _weigh_normals(
    options: np.ndarray, entry: tuple, given: tuple, scores: np.ndarray, factors: np.ndarray
) -> None:
    """Find the evidence for each of an entry's normals, with the entry integrated out."""
    (group, k), (slope, curvature, lower, upper) = entry, given
    for m in range(scores.size):
        factors[m] = sd = 1 / math.sqrt(curvature + options[2, group, k, m])
        white = (slope + options[1, group, k, m]) * sd
        scores[m] = options[0, group, k, m] + white * white / 2
        if lower > -math.inf or upper < math.inf:
            low, high = (lower / sd - white) * 0.5**0.5, (upper / sd - white) * 0.5**0.5
            scores[m] += math.log(math.erfc(low) - math.erfc(high) + 1e-300)


@_inner
def _scan(
    rng: np.random.Generator, span: tuple, grams: np.ndarray, weights: np.ndarray, prior: tuple,
    scans: int, buffers: tuple, outputs: tuple,
) -> None:  # fmt: skip
    table, bounds, offset_precision, offset_pull = prior
    (scores, factors, slopes), (rows, chosen) = buffers, outputs
    (count, size), (_, groups, rank, choices) = rows.shape, table.shape
    width = np.uint64(size)
    for row in range(span[0], span[1]):
        group, limits = row * groups // count, row * bounds.shape[1] // count
        # The gradient of the row's log likelihood, over its weight, is kept up to date.
        for other in range(width):
            slopes[other] = grams[row, size, other]
        for k in range(size):
            value = rows[row, k]
            for other in range(width):
                slopes[other] -= value * grams[row, k, other]
        for turn in range(scans * size):
            if turn % size == 0:  # Either way at random, which makes the scan reversible.
                backwards = rng.random() < 0.5
                k = size if backwards else -1
            k += -1 if backwards else 1
            old, curvature = rows[row, k], weights[row] * grams[row, k, k]
            slope, lower, upper = weights[row] * slopes[k] + curvature * old, -math.inf, math.inf
            if k < rank and len(table) == 2:
                for m in range(choices):
                    value = table[1, group, k, m]
                    scores[m] = table[0, group, k, m] + value * (slope - curvature * value / 2)
                m = _pick(rng, scores, factors)
                value = old if m < 0 else table[1, group, k, m]
            else:
                if k == rank:
                    slope, curvature = slope + offset_pull[row], curvature + offset_precision
                else:
                    lower, upper, m = bounds[0, limits, k], bounds[1, limits, k], 0
                    if choices > 1:
                        given = slope, curvature, lower, upper
                        _weigh_normals(table, (group, k), given, scores, factors)
                        chosen[row, k] = m = max(_pick(rng, scores, factors), 0)
                    slope += table[1, group, k, m]
                    curvature += table[2, group, k, m]
                if curvature < 1e-200:  # an exponential prior, and no data
                    value = lower + rng.standard_exponential() / -slope
                elif lower == -math.inf and upper == math.inf:
                    value = slope / curvature + rng.standard_normal() / math.sqrt(curvature)
                else:
                    value = draw_truncated(
                        rng, slope / curvature, 1 / math.sqrt(curvature), lower, upper
                    )
            rows[row, k], step = value, value - old
            for other in range(width):
                slopes[other] -= step * grams[row, k, other]


class RowStatistics:
    """The Gram matrix of each row's partners, ones and targets. `solve_rows` names the arguments.

    They are in float32, unless that is too coarse for the errors that the `current` rows leave.
    """

    def __init__(
        self,
        index: RowIndex,
        targets: np.ndarray,
        other: np.ndarray,
        current: np.ndarray,
        *,
        row_weights: np.ndarray | float = 1.0,
        threads: int | None = None,
        **terms: Any,
    ) -> None:
        (count, size), self._threads = current.shape, threads
        self._spans = [*zip(index.bounds[:-1].tolist(), index.bounds[1:].tolist(), strict=True)]
        self.weights = np.full(count, row_weights, np.float64)
        for dtype in np.float32, np.float64:
            self.grams = np.empty((count, size + 1, size + 1), dtype)
            self._sum(index, other.shape[1], lay_out_cells(index, targets, other, dtype, **terms))
            # Every fourth row is enough to tell.
            some = self.grams[::4].copy(), self.weights[::4].copy(), current[::4].copy()
            _describe(
                *some, squares := np.empty(len(some[1])), moments := np.zeros((size + 1,) * 2)
            )
            if some[1] @ squares >= moments[-1, -1] / LARGEST_CANCELLATION:
                break

    def _sum(self, index: RowIndex, rank: int, arrays: tuple) -> None:
        def work(chunk: int) -> None:
            own = scratch(rank, self.grams.shape[1] - 1, self.grams.dtype.type)
            first, last = self._spans[chunk]
            out = self.grams[first:last]
            _sum_rows(first, index.indptr, *arrays, own.layout, own.workspace, own.buffers[0], out)

        run_chunks(work, len(self._spans), self._threads)

    @property
    def curvatures(self) -> np.ndarray:
        """The precision that the data gives each entry, given the others."""
        return self.grams.diagonal(0, 1, 2)[:, :-1] * self.weights[:, None]

    def describe(self, rows: np.ndarray) -> RowUpdate:
        """Give the fit of some rows."""
        rows, squares = np.require(rows, np.float64, ["C", "W"]), np.empty(len(rows))
        moments = np.zeros((len(self._spans), *self.grams.shape[1:]))

        def work(chunk: int) -> None:
            own = slice(*self._spans[chunk])
            _describe(self.grams[own], self.weights[own], rows[own], squares[own], moments[chunk])

        run_chunks(work, len(self._spans), self._threads)
        return RowUpdate(rows, np.maximum(squares, 0), moments.sum(axis=0))

    def scan(
        self,
        rng: np.random.Generator,
        rows: np.ndarray,
        options: Options,
        offset: tuple[Any, Any] = (1.0, 0.0),
        scans: int = 1,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw each entry and its option together, reversibly. Return the rows and the options.

        The rows are shared out evenly and in order among the groups of the `options`. `offset` has
        the prior precision of the rows' offsets, if they have any, and that times their mean.
        """
        rows, table = (
            np.array(rows, np.float64, order="C"),
            np.array(options.table, order="C", copy=None),
        )
        bounds = np.array(
            np.broadcast_arrays(*options.bounds, np.empty((1, table.shape[2])))[:2], np.float64
        )
        prior = table, bounds, float(offset[0]), np.full(len(rows), offset[1], np.float64)
        chosen = np.zeros((len(rows), table.shape[2]), np.int8)
        sources = [*map(np.random.default_rng, rng.integers(2**63, size=len(self._spans)))]

        def work(chunk: int) -> None:
            buffers = np.empty(table.shape[3]), np.ones(table.shape[3]), np.empty(rows.shape[1])
            _scan(
                sources[chunk],
                self._spans[chunk],
                self.grams,
                self.weights,
                prior,
                scans,
                buffers,
                (rows, chosen),
            )

        run_chunks(work, len(self._spans), self._threads)
        return rows, chosen
