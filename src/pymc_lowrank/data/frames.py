"""polars and Arrow tables, which are read and written through Narwhals."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd


def _wrapped(data: Any) -> Any:
    if isinstance(data, pd.DataFrame | pd.Series | np.ndarray):
        return None
    wrapped = nw.from_native(data, allow_series=True, pass_through=True)
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.LazyFrame | nw.Series) else None


def backend(data: Any) -> str | None:
    """Name the library of a table that is not pandas' own, if Narwhals knows it."""
    wrapped = _wrapped(data)
    return None if wrapped is None else wrapped.implementation.value


def _series(column: Any) -> pd.Series:
    # Through NumPy or lists, since polars' own conversion needs pyarrow.
    dtype: Any = column.dtype
    if dtype == nw.Enum:
        own = pd.CategoricalDtype(dtype.categories, ordered=True)
    elif dtype.is_integer() and column.null_count():
        own = str(dtype)
    else:
        own = {nw.Categorical: "category", nw.Date: object}.get(type(dtype))
    if own is not None:
        return pd.Series(column.to_list(), dtype=own, name=column.name)
    series = pd.Series(column.to_numpy(), name=column.name)
    zone = getattr(dtype, "time_zone", None)
    return series.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else series


def _column(name: str, column: pd.Series, library: Any) -> Any:
    """Undo `_series`."""
    if column.dtype.kind in "biuf" and not column.hasnans:
        return column.to_numpy(getattr(column.dtype, "numpy_dtype", None))
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "mM" and not column.hasnans:
        return column.to_numpy()
    dtype: Any = getattr(nw, str(column.dtype).title().replace("Ui", "UI"), None)
    dtype = dtype if column.dtype.kind in "iuf" else None
    if (
        isinstance(column.dtype, pd.CategoricalDtype)
        and column.cat.categories.inferred_type == "string"
    ):
        dtype = nw.Enum(column.cat.categories.tolist()) if column.cat.ordered else nw.Categorical
    entries = column.astype(object).where(column.notna(), None).tolist()
    series = nw.new_series(name, entries, backend=library)
    return (series if dtype is None else series.cast(dtype)).to_native()


def as_pandas(data: Any) -> Any:
    """Turn another library's table or column into pandas', and leave anything else as it is."""
    wrapped = _wrapped(data)
    if wrapped is None:
        return data
    if isinstance(wrapped, nw.Series):
        return _series(wrapped)
    frame = wrapped.collect() if isinstance(wrapped, nw.LazyFrame) else wrapped
    return pd.DataFrame({column.name: _series(column) for column in frame.iter_columns()})


def from_pandas(frame: pd.DataFrame, library: str) -> Any:
    """Write a table in another library, which has no index: labels become the first column."""
    is_labelled = frame.index.name is not None or not frame.index.equals(pd.RangeIndex(len(frame)))
    frame = frame.rename(columns=str)
    frame = frame.reset_index(names=str(frame.index.name or "row")) if is_labelled else frame
    columns = {name: _column(str(name), column, library) for name, column in frame.items()}
    return nw.from_dict(columns, backend=library).to_native()  # type: ignore[arg-type]
