"""Where the margins of series in time start.

A model in time leaves so little noise that a margin moves only by tiny steps, so its start matters.
"""

from itertools import product

import numpy as np

from pymc_lowrank.likelihoods.family import Hidden
from pymc_lowrank.likelihoods.knots import CANDIDATES

_STEPS, _MOST_CELLS, _LEAST_WEIGHT = 8, 30_000, 0.01


def steadiest(
    hidden: Hidden, owners: np.ndarray, series: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Choose the weights under which each series' changes are likeliest, as Box and Cox would.

    A change is a value less the mean of its two neighbours. Each series has a Laplace distribution
    of them, with a scale of its own.
    """
    margins, count = hidden.margins, hidden.weights.shape[1]
    grid = np.array([w for w in product(range(_STEPS + 1), repeat=count) if sum(w) == _STEPS])
    grid = _LEAST_WEIGHT + grid / _STEPS * (1 - count * _LEAST_WEIGHT)
    # A value in a pile has no place on the margin.
    order = np.lexsort((times, series, owners))
    order = order[np.isfinite(hidden.spans[:, order]).all(axis=0)]
    triples = np.array([order[:-2], order[1:-1], order[2:]])
    triples = triples[
        :, (series[triples[0]] == series[triples[2]]) & (np.ptp(owners[triples], axis=0) == 0)
    ]
    weights = hidden.weights.copy()
    starts = owners[triples[1]].searchsorted(np.arange(len(weights) + 1))
    for margin in np.flatnonzero(~margins.has_levels):
        own = triples[:, starts[margin] : starts[margin + 1]]
        if not (own := own[:, :: own.shape[1] // _MOST_CELLS + 1]).size:
            continue
        size, places = margins.sizes[margin], hidden.spans[:, own].mean(axis=0)
        heights = margins.candidates[margin, :size] @ grid.T
        pieces = places[1].astype(np.intp).clip(0, size - 2)
        slopes = np.bincount(pieces, minlength=size - 1) @ np.log(
            np.diff(heights, axis=0).clip(1e-300)
        )
        candidates = np.array(
            [np.interp(places, np.arange(size), h) for h in margins.candidates[margin, :size].T]
        )
        changes = candidates[:, 1] - (candidates[:, 0] + candidates[:, 2]) / 2
        groups = np.unique(series[own[1]], return_inverse=True)[1]
        spreads = np.array([np.bincount(groups, np.abs(w @ changes)) for w in grid])
        scores = slopes - np.log(spreads + 1e-9) @ np.bincount(groups)
        # With no ceiling to measure from, this candidate would rest on the largest value alone.
        if np.isinf(margins.bounds[margin, 1]):
            scores[grid[:, CANDIDATES.index("log from the top")] > _LEAST_WEIGHT] = -np.inf
        weights[margin] = grid[scores.argmax()]
    return weights
