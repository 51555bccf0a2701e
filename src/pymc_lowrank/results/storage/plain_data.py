"""Nested plain data to and from a Dataset that netCDF can hold: what pickle does, without code.

The structure is JSON, in which anything that JSON lacks is a one-key object ``{kind: contents}``.
Long numeric arrays are variables of their own. Reading builds only the types named in this file.
"""

import datetime
import decimal
import json
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pymc_lowrank.results.storage.calendars import (
    in_zone,
    with_frequency,
    write_frequency,
    write_zone,
)

_INLINE_SIZE = 256
# The floats that netCDF lacks, and those that they are written as.
_STAND_INS: dict[Any, type] = {np.dtype("float16"): np.float32} | (
    {np.dtype("longdouble"): np.float64} if np.dtype("longdouble").itemsize > 8 else {}
)
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "decimal": decimal.Decimal,
    "uuid": uuid.UUID,
    "bytes": bytes.fromhex,
}


def pack(value: Any) -> xr.Dataset:
    """Write plain data as a Dataset, or raise a TypeError that names what is not plain."""
    arrays: dict[str, np.ndarray] = {}
    text = json.dumps(_encode(value, arrays))
    arrays["json"] = np.frombuffer(text.encode("ascii"), np.uint8)
    return xr.Dataset(
        {
            name: ([f"{name}_dim_{axis}" for axis in range(array.ndim)], array)
            for name, array in arrays.items()
        }
    )


def unpack(packed: xr.Dataset) -> Any:
    """Undo `pack`."""
    return json.loads(
        packed["json"].values.tobytes(), object_hook=lambda node: _decode(node, packed)
    )


def same(one: Any, other: Any) -> bool:
    """Tell whether two pieces of plain data would be written alike."""
    return pack(one).identical(pack(other))


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    def tagged(kind: str, *parts: Any) -> dict:
        return {kind: [_encode(part, arrays) for part in parts]}

    match value:
        case np.ndarray() | np.generic() if value.dtype in _STAND_INS:
            return tagged("cast", value.astype(_STAND_INS[value.dtype]), value.dtype)
        case np.generic():
            return tagged("scalar", np.asarray(value))
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [_encode(item, arrays) for item in value]
        case tuple():
            return tagged("tuple", *value)
        case Mapping():
            return tagged("dict", list(value), list(value.values()))
        case np.ndarray() if value.dtype.kind in "mM":
            return tagged("times", value.view(np.int64), value.dtype.str)
        case np.ndarray() if value.dtype.kind in "biuf" and value.size > _INLINE_SIZE:
            name = f"array_{len(arrays)}"
            arrays[name] = value
            return tagged("variable", name)
        case np.ndarray():
            return tagged("array", value.ravel().tolist(), value.dtype.str, value.shape)
        case sparse.sparray() | sparse.spmatrix():
            entries = sparse.coo_array(value)
            return tagged("sparse", entries.data, entries.coords, entries.shape)
        case np.dtype():
            return tagged("dtype", value.str)
        case pd.Series():
            return tagged("series", _column(value), value.index)
        case pd.DataFrame():
            columns = [_column(column) for _, column in value.items()]
            return tagged("frame", columns, value.index, value.columns)
        case pd.Index():
            return tagged("index", value.name, *_index_parts(value))
        case pd.Timestamp() | pd.Timedelta() | pd.Period() | pd.Interval():
            return tagged("item", pd.Index([value]))
        case datetime.datetime() | datetime.timedelta():
            return tagged("python_item", pd.Index([value]))
        case datetime.date() | datetime.time() | decimal.Decimal() | uuid.UUID():
            return tagged(type(value).__name__.lower(), str(value))
        case bytes():
            return tagged("bytes", value.hex())
        case _ if value is pd.NA:
            return tagged("na")
    raise TypeError(f"{value!r}, of type {type(value).__name__}, cannot be saved without pickle.")


def _column(series: pd.Series) -> pd.Index | np.ndarray:
    # An Index keeps pandas' own dtypes, but has no float16.
    return series.to_numpy() if series.dtype in _STAND_INS else pd.Index(series)


def _index_parts(index: pd.Index) -> tuple:
    match index:
        case pd.RangeIndex():
            return "range", index.start, index.stop, index.step
        case pd.MultiIndex():
            return "multi", *(index.get_level_values(level) for level in range(index.nlevels))
        case pd.CategoricalIndex():
            return "categorical", index.codes, index.categories, index.ordered
        case pd.IntervalIndex():
            return "interval", index.left, index.right, index.closed
        case pd.PeriodIndex():
            return "period", index.asi8, index.freqstr
        case pd.DatetimeIndex():
            zone, frequency = write_zone(index.tz), write_frequency(index.freq)
            in_utc = index.tz_convert(None) if zone else index
            return "datetime", in_utc.to_numpy(), zone, frequency
    values = index.to_numpy() if isinstance(index.dtype, np.dtype) else index.tolist()
    return "values", values, str(index.dtype)


def _build_index(kind: str, parts: list) -> pd.Index:
    match kind, parts:
        case "range", _:
            return pd.RangeIndex(*parts)
        case "multi", _:
            return pd.MultiIndex.from_arrays(parts)
        case "categorical", _:
            return pd.CategoricalIndex(pd.Categorical.from_codes(*parts))
        case "interval", _:
            return pd.IntervalIndex.from_arrays(*parts)
        case "period", [ordinals, frequency]:
            return pd.PeriodIndex.from_ordinals(ordinals, freq=frequency)
        case "datetime", [moments, zone, frequency]:
            return with_frequency(in_zone(pd.DatetimeIndex(moments), zone), frequency)
    values, dtype = parts
    try:
        return pd.Index(values, dtype=dtype, tupleize_cols=False)
    except (TypeError, NotImplementedError, ImportError):
        # pandas cannot read every dtype's name back, and Arrow's need a library.
        return pd.Index(values, tupleize_cols=False)


def _decode(node: dict, packed: xr.Dataset) -> Any:
    ((kind, parts),) = node.items()
    match kind, parts:
        case "scalar", [array]:
            return array[()]
        case "cast", [array, dtype]:
            return array.astype(dtype)
        case "tuple", _:
            return tuple(parts)
        case "dict", [keys, values]:
            return dict(zip(keys, values, strict=True))
        case "times", [ticks, dtype]:
            return ticks.view(np.dtype(dtype).type(0, np.datetime_data(dtype)).dtype)
        case "variable", [name]:
            return packed[name].values
        case "array", [items, dtype, shape]:
            return np.fromiter(items, dtype, len(items)).reshape(shape)
        case "sparse", [values, positions, shape]:
            return sparse.coo_array((values, positions), shape)
        case "dtype", [name]:
            return np.dtype(name)
        case "series", [values, index]:
            return pd.Series(values, index)
        case "frame", [columns, index, labels]:
            return pd.DataFrame(dict(enumerate(columns)), index).set_axis(labels, axis="columns")
        case "index", [name, layout, *contents]:
            index = _build_index(layout, contents)
            return index if name is None else index.rename(name)
        case "item", [index]:
            return index[0]
        case "python_item", [index]:
            moment = isinstance(index, pd.DatetimeIndex)
            return index[0].to_pydatetime() if moment else index[0].to_pytimedelta()
        case "na", []:
            return pd.NA
    return _FROM_TEXT[kind](*parts)
