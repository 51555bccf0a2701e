"""The observed cells of a narrow table, laid out as the columns x rows that its kernels take."""

from typing import Any

import numpy as np

from pymc_lowrank.inference.gibbs.latent import Latent
from pymc_lowrank.kernels.collapsed import Unseen
from pymc_lowrank.kernels.marginal import LANES
from pymc_lowrank.kernels.margins import as_margins
from pymc_lowrank.likelihoods.family import Hidden

_NONE = np.empty((0, 0))
_NO_MARGINS = as_margins(np.empty((0,) * ndim) for ndim in (2, 3, 1, 2, 1, 1, 1))


class DenseCells:
    """The cells of the `long` side's `count` rows, which are padded to `length`."""

    def __init__(self, latent: Latent, long: int) -> None:
        self._index, self._is_upright = latent.indexes[long], long == 0
        self.count, self.width = latent.shape[long], latent.shape[1 - long]
        self.length = -(-self.count // LANES) * LANES
        self._places = self._index.indices * np.intp(self.length) + self._index.owners
        self._seen = self.spread(1.0)
        self._spans: tuple[Any, np.ndarray] = None, np.empty((2, 0, 0))

    def spread(self, values: Any) -> np.ndarray:
        """Lay out values that are in the long side's order, with zeros in the holes."""
        table = np.zeros((self.width, self.length))
        table.ravel()[self._places] = values
        return table

    def weights(self, by_cell: np.ndarray | None, by_row: np.ndarray | None) -> np.ndarray:
        """Multiply the cells' weights by their rows'."""
        table = self._seen if by_cell is None else self.spread(by_cell)
        return table if by_row is None else table * np.pad(by_row, (0, self.length - self.count))

    def unseen(self, hidden: Hidden | None, heads: np.ndarray | None) -> Unseen:
        """Say which values may be drawn again. `heads` gives each column its first rival."""
        if hidden is None or not self._is_upright:
            return describe_unseen(Hidden(_NONE), None, np.empty((2, self.width, 0)))
        if self._spans[0] is not hidden.spans:
            ordered = hidden.spans[:, self._index.order]
            self._spans = hidden.spans, np.array([self.spread(part) for part in ordered])
        return describe_unseen(hidden, heads, self._spans[1])


def describe_unseen(hidden: Hidden, heads: np.ndarray | None, spans: np.ndarray) -> Unseen:
    """Put what is known of hidden values in the kernels' terms, with spans as they lay them out."""
    owners, contests = np.full(spans.shape[1], -1), np.zeros((spans.shape[1], 2), np.intp)
    if heads is not None:
        sizes = np.bincount(heads)[heads]
        contests = np.column_stack([heads, heads + sizes]) * (sizes[:, None] > 1)
    if hidden.margins is None:
        return Unseen(_NO_MARGINS, _NONE, _NONE, owners, contests, spans)
    # One margin for all columns cannot move with a single one of them.
    prior = hidden.prior if hidden.prior is not None and len(hidden.prior) > 1 else _NONE
    weights, owners = np.array(hidden.weights, order="C"), np.array(hidden.owners, np.intp)
    return Unseen(hidden.margins, weights, prior, owners, contests, spans)


def pivots_of(hidden: Hidden, heads: np.ndarray | None, width: int) -> np.ndarray:
    """Give the value around which a column's hidden ones can be scaled unseen, or else NaN."""
    pivots = np.full(width, np.nan)
    if (margins := hidden.margins) is not None:
        is_binary = (margins.has_levels & (margins.sizes == 2))[hidden.owners] & (
            hidden.owners >= 0
        )
        pivots[is_binary] = margins.candidates[hidden.owners[is_binary], 0, 0]
    if heads is not None:
        pivots[np.bincount(heads)[heads] > 1] = 0
    return pivots
