"""New rows under a prior on each entry that is not normal.

A file holds no code, and so no density. Under each draw, a component's prior is a mixture of
normals that is fitted to its values in the model's own rows, and cut off at the prior's bounds.
"""

from typing import Any

import numpy as np

from pymc_lowrank.kernels.statistics import Options, RowStatistics
from pymc_lowrank.results.fold_in.prior import RowPrior
from pymc_lowrank.results.fold_in.regression import Regressions

# The shares of the sorted values at which one normal gives way to the next.
_CUTS = np.array([0.02, 0.06, 0.13, 0.25, 0.5, 0.75, 0.87, 0.94, 0.98])
_LEAST_ROWS, _MOST_ROWS = 3, 1000
_FIRST_SCANS, _SCANS = 30, 5


def _fitted_prior(prior: RowPrior, draws: slice) -> Options:
    trace, name = prior.trace, prior.axis.factors
    count = trace.variable(name).sizes[prior.axis.dim]
    values = np.sort(trace.values(name, draws, slice(None, None, -(-count // _MOST_ROWS))), axis=1)
    count = values.shape[1]
    cuts = np.unique((_CUTS * count / _LEAST_ROWS).round().astype(int)) * _LEAST_ROWS
    groups = np.split(
        values.astype(np.float64), cuts[(cuts > 0) & (cuts <= count - _LEAST_ROWS)], axis=1
    )
    sizes = np.array([group.shape[1] for group in groups])
    means, sds = (np.stack([f(group, axis=1) for group in groups], -1) for f in (np.mean, np.std))
    # Wide enough to overlap, and to reach beyond the values that were seen.
    sds = np.maximum(
        sds * (1.5 + 3 / sizes), 1e-3 * np.abs(means).max(axis=-1, keepdims=True) + 1e-30
    )
    bounds = tuple(
        trace.values(role, slice(1)).item()
        if (role := f"{name}_{side}") in trace
        else sign * np.inf
        for side, sign in (("lower", -1), ("upper", 1))
    )
    return Options.of_normals(np.log(sizes), means, sds**-2, bounds)


class EntryRegressions(Regressions):
    """The regressions under such a prior. Each `solve` moves the rows on from the last."""

    def __init__(self, prior: RowPrior, *arguments: Any) -> None:
        super().__init__(prior, *arguments)
        self._options = _fitted_prior(prior, arguments[-1])
        self._rows_now: np.ndarray | None = None

    def solve(
        self,
        targets: np.ndarray,
        weights: np.ndarray,
        row_weights: np.ndarray,
        rng: np.random.Generator | None = None,
        exact: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw the rows one entry at a time."""
        assert rng
        rows, scans = self._rows_now, _SCANS
        if rows is None:
            rows, scans = (
                np.zeros((self.shape[0] * self.shape[1], len(self._identity))),
                _FIRST_SCANS,
            )
        index, values, design, terms = self._arguments(targets, weights, row_weights)
        statistics = RowStatistics(index, values, design, rows, **terms)
        self._rows_now = rows = statistics.scan(rng, rows, self._options, scans=scans)[0]
        return rows.reshape(*self.shape, -1), statistics.describe(rows).squares.reshape(self.shape)
