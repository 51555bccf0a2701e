"""Numba kernels on plain arrays. They release the GIL and know nothing of PyMC."""

from .index import RowIndex, cell_products
from .rows import RowUpdate, solve_rows
from .truncated import truncated_normal

__all__ = ["RowIndex", "RowUpdate", "cell_products", "solve_rows", "truncated_normal"]
