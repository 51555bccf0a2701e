"""Values that the caller supplies for terms that the trace cannot predict."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

# The term on the working scale: values for the cells asked for, or a function of their labels.
type Extra = float | np.ndarray | xr.DataArray | Callable[[Any, Any], Any] | None


def extra_table(values: Any, cells: int, samples: int) -> np.ndarray:
    """Arrange a term as cells x samples, without copying what is repeated."""
    if isinstance(values, xr.DataArray) and {"chain", "draw"} <= set(values.dims):
        values = values.transpose(..., "chain", "draw").to_numpy()
        values = values.reshape(-1, values.shape[-2] * values.shape[-1])
    table = np.asarray(values, np.float64)
    table = table.reshape(-1, 1) if table.ndim < 2 else table
    if table.ndim > 2 or table.shape[0] not in (1, cells) or table.shape[1] not in (1, samples):
        raise ValueError(
            f"`extra` has shape {np.shape(values)}. Expected a number, one value for each of the "
            f"{cells:,} cells, an array of shape ({cells}, {samples}) with one column per draw, or "
            "a DataArray with dims chain, draw and one for the cells."
        )
    if not np.isfinite(table).all():
        raise ValueError("`extra` holds a value that is not finite.")
    return np.broadcast_to(table, (cells, samples))


def extra_at(extra: Extra, picked: np.ndarray, samples: int) -> Extra:
    """Keep the values of the cells that a mask picks."""
    if extra is None or callable(extra) or picked.all():
        return extra
    return extra_table(extra, len(picked), samples)[picked]
