"""Reading censoring limits as users hold them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_lowrank.data.frames import as_pandas
from pymc_lowrank.data.labels import find
from pymc_lowrank.data.observations import Observations

SIDES = {"lower": -1.0, "upper": 1.0}


def read_limit(obs: Observations, side: str, given: Any) -> xr.Variable:
    """Read the "lower" or "upper" limit: one number, or along the dim "col" or "cell"."""
    limit, dims = _arrange(obs, side, as_pandas(given))
    limit = np.where(np.isnan(limit), SIDES[side] * np.inf, limit)
    at_cells = limit_at(xr.Variable(dims, limit), obs.cols)
    # A value stored in single precision misses its limit by a rounding error.
    near = np.isclose(obs.values, at_cells, rtol=2e-7, atol=0) & (obs.values != at_cells)
    if near.any() and dims == ("cell",):
        limit = np.where(near, obs.values, at_cells)
    elif near.any():
        limit = np.full(obs.shape[1], limit)
        limit[obs.cols[near]], dims = obs.values[near], ("col",)
    return xr.Variable(dims, limit)


def limit_at(limit: xr.Variable, cols: np.ndarray) -> np.ndarray:
    """Give a limit at each of some cells, which lie in these columns."""
    return np.broadcast_to(
        limit.values[cols] if limit.dims == ("col",) else limit.values, len(cols)
    )


def check_within(obs: Observations, side: str, limit: xr.Variable) -> None:
    """Refuse data that lies beyond its limit."""
    at_cells = limit_at(limit, obs.cols)
    if (beyond := SIDES[side] * obs.values > SIDES[side] * at_cells).any():
        first = beyond.argmax()
        raise ValueError(
            f"{obs.describe(first)}, beyond its {side} limit of {at_cells[first]}. A censored "
            "value must equal its limit."
        )


def by_observation(limits: np.ndarray) -> pd.Series:
    """Mark limits as one for each observation, even if there are as many as there are columns."""
    return pd.Series(np.asarray(limits)).rename_axis("cell")


def _arrange(obs: Observations, side: str, given: Any) -> tuple[np.ndarray, tuple[str, ...]]:
    n = obs.shape[1]
    if isinstance(given, pd.Series) and given.index.name == "cell" and len(given) == len(obs):
        return given.to_numpy(np.float64), ("cell",)
    if isinstance(given, pd.DataFrame):
        rows = find(given.index, obs.row_labels, f"{side} limit's row")
        cols = find(given.columns, obs.col_labels, f"{side} limit's column")
        table = given.to_numpy(np.float64, na_value=np.nan)
        return table[rows[obs.rows], cols[obs.cols]], ("cell",)
    if isinstance(given, Mapping) or (isinstance(given, pd.Series) and len(given) <= n):
        given, limit = pd.Series(given), np.full(n, np.nan)
        limit[find(obs.col_labels, given.index, "column")] = given.astype(np.float64)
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
