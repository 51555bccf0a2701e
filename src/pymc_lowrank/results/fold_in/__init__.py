"""New rows or columns, drawn given each posterior draw of the other side."""

from pymc_lowrank.results.fold_in.prior import RowPrior
from pymc_lowrank.results.fold_in.sampler import briefly, fold_in, with_unseen

__all__ = ["RowPrior", "briefly", "fold_in", "with_unseen"]
