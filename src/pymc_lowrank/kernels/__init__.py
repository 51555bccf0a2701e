"""Numba kernels on plain arrays. They release the GIL and know nothing of PyMC."""

from pymc_lowrank.kernels.blocks import draw_rows
from pymc_lowrank.kernels.index import RowIndex, cell_products
from pymc_lowrank.kernels.rows import RowUpdate, solve_rows
from pymc_lowrank.kernels.truncated import truncated_normal

__all__ = ["RowIndex", "RowUpdate", "cell_products", "draw_rows", "solve_rows", "truncated_normal"]
