"""Reading censoring limits as users hold them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pymc_lowrank import _labels
from pymc_lowrank.observations import Observations


def read_limit(obs: Observations, side: str, given: Any) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the "lower" or "upper" limit and its dims, refusing data that lies beyond it."""
    outward = 1.0 if side == "upper" else -1.0
    limit, dims = _arrange(obs, side, given)
    limit = np.where(np.isnan(limit), outward * np.inf, limit)
    at_cells = np.broadcast_to(limit[obs.cols] if dims == ("col",) else limit, len(obs))
    # A value stored in single precision misses its limit by a rounding error.
    near = np.isclose(obs.values, at_cells, rtol=2e-7, atol=0) & (obs.values != at_cells)
    if near.any():
        at_cells = np.where(near, obs.values, at_cells)
        if dims == ("cell",):
            limit = at_cells
        else:
            limit = np.full(obs.shape[1], limit)
            limit[obs.cols[near]], dims = obs.values[near], ("col",)
            at_cells = limit[obs.cols]
    if (beyond := outward * obs.values > outward * at_cells).any():
        first = beyond.argmax()
        raise ValueError(
            f"{obs.describe(first)}, beyond its {side} limit of {at_cells[first]}. A censored "
            "value must equal its limit."
        )
    return limit, dims


def _arrange(obs: Observations, side: str, given: Any) -> tuple[np.ndarray, tuple[str, ...]]:
    n = obs.shape[1]
    if isinstance(given, pd.DataFrame):
        rows = _labels.find(given.index, obs.row_labels, f"{side} limit's row")
        cols = _labels.find(given.columns, obs.col_labels, f"{side} limit's column")
        table = given.to_numpy(np.float64, na_value=np.nan)
        return table[rows[obs.rows], cols[obs.cols]], ("cell",)
    if isinstance(given, Mapping) or (isinstance(given, pd.Series) and len(given) <= n):
        given, limit = pd.Series(given), np.full(n, np.nan)
        limit[_labels.find(obs.col_labels, given.index, "column")] = given.astype(np.float64)
        return limit, ("col",)
    limit = np.array(given, np.float64)
    if limit.shape == obs.shape:
        return limit[obs.rows, obs.cols], ("cell",)
    layouts: dict[tuple[int, ...], tuple[str, ...]] = {
        (len(obs),): ("cell",),
        (n,): ("col",),
        (): (),
    }
    if limit.shape not in layouts:
        raise ValueError(
            f"{side} has shape {limit.shape}. Expected a number, one for each of the {n:,} columns "
            f"or of the {len(obs):,} observations, or a table of shape {obs.shape}."
        )
    return limit, layouts[limit.shape]
