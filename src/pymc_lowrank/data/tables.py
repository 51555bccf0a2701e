"""Conversion between the user's tables and plain arrays of cells."""

import re
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pymc_lowrank.data.column_types import ColumnType, pooled, read_column, write_column
from pymc_lowrank.data.frames import as_pandas, backend, from_pandas
from pymc_lowrank.data.labels import check_labels, name_cell, show, warn_of_twins
from pymc_lowrank.data.numbers import to_numbers

type Layout = dict[str, Any]


class Contents(NamedTuple):
    """What a table holds. `layout` is a plain note of its type, for `write_matrix`."""

    rows: np.ndarray
    cols: np.ndarray
    values: np.ndarray
    row_labels: pd.Index
    col_labels: pd.Index
    layout: Layout


def read_long(
    frame: Any,
    row: Hashable,
    col: Hashable,
    value: Hashable,
    row_labels: Any = None,
    col_labels: Any = None,
) -> Contents:
    """Read a table with one line per cell."""
    layout, frame = _frame_layout(frame) | {"long": True}, as_pandas(frame)
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"Expected a DataFrame, not {type(frame).__name__}.")
    if len({row, col, value}) < 3:
        raise ValueError("row, col and value must name three different columns.")
    names = list(frame.columns)
    for name in (row, col, value):
        if names.count(name) != 1:
            raise ValueError(f"Expected one column named {show(name)}; the table has {names}.")
    rows, row_labels = _factorize(frame[row], row_labels)
    cols, col_labels = _factorize(frame[col], col_labels)
    values = to_numbers(
        frame[value],
        lambda i: f"{show(value)} at {name_cell(row_labels[rows[i]], col_labels[cols[i]])}",
    )
    seen = ~np.isnan(values)
    return Contents(rows[seen], cols[seen], values[seen], row_labels, col_labels, layout)


def _frame_layout(frame: Any) -> Layout:
    library = backend(frame)
    return {"kind": "frame"} | ({"library": library} if library else {})


def _factorize(column: pd.Series, declared: Any) -> tuple[np.ndarray, pd.Index]:
    if (missing := column.isna()).any():
        line = show(column.index[missing.argmax()])
        raise ValueError(f"Column {show(column.name)} has a missing label, on line {line}.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(column.dtype.categories.dtype)
    positions, labels = pd.factorize(column, sort=True)
    if declared is None:
        # Rebuilding from a list turns nullable and object labels into their plain equivalent.
        plain = labels if labels.dtype.kind in "mM" else pd.Index(labels.tolist())
        warn_of_twins(plain, str(column.name))
        return positions.astype(np.int32), plain.set_names(
            [column.name] if plain.nlevels == 1 else plain.names
        )
    declared = check_labels(declared, str(column.name))
    moved = declared.get_indexer(labels)
    if (moved < 0).any():
        stray = show(labels[moved.argmin()])
        raise ValueError(f"Column {show(column.name)} holds {stray}, not among the labels given.")
    return moved.astype(np.int32)[positions], declared


def read_matrix(data: Any, texts: Collection[Hashable] = ()) -> Contents:
    """Read a wide table of any supported type, whose `texts` are known not to be numbers.

    Cells come out in row-major order.
    """
    if isinstance(frame := as_pandas(data), pd.DataFrame):
        matrix, types = _read_frame(frame, texts)
        return _read_dense(matrix, frame.index, frame.columns, _frame_layout(data) | types)
    if not (sparse.issparse(data) or isinstance(data, xr.DataArray)):
        data = np.asanyarray(data)
    if data.ndim != 2:
        raise ValueError(
            f"Expected a matrix, but the data has {data.ndim} dimensions (shape {data.shape}). "
            "For a table with one line per cell, use Observations.from_long."
        )
    labels = [pd.RangeIndex(size) for size in data.shape]
    layout: Layout = {"kind": "array", "float32": bool(data.dtype == np.float32)}
    if sparse.issparse(data):
        return _read_sparse(data, labels, layout)
    if isinstance(data, xr.DataArray):
        labels = [data.get_index(dim) for dim in data.dims]
        layout |= {
            "kind": "dataarray",
            "name": None if data.name is None else str(data.name),
            "dims": [str(dim) for dim in data.dims],
            "labelled": [dim in data.coords for dim in data.dims],
        }
    elif np.ma.isMaskedArray(data):
        layout["kind"] = "masked"
        wide = np.float64 if data.dtype.kind in "biuf" else object
        data = np.where(np.ma.getmaskarray(data), np.nan, data.data.astype(wide))
    matrix = np.asarray(data)
    if matrix.dtype.kind not in "biuf":
        matrix, types = _read_frame(pd.DataFrame(matrix, labels[0], labels[1], dtype=object), texts)
        layout |= types
    return _read_dense(matrix, labels[0], labels[1], layout)


def _read_frame(frame: pd.DataFrame, texts: Collection[Hashable]) -> tuple[np.ndarray, Layout]:
    """Read the cells as numbers, and note the types of the columns that are not float64."""
    if frame.columns.empty and re.search("[;\t|]", str(frame.index.name)):
        raise ValueError(
            "The table has no columns. Pass `read_csv` the file's separator as `sep=`."
        )
    if all(isinstance(dtype, np.dtype) and dtype == np.float64 for dtype in frame.dtypes):
        return frame.to_numpy(dtype=np.float64), {}

    def convert(label: Hashable, column: pd.Series) -> tuple[np.ndarray, ColumnType | None]:
        return read_column(
            column, lambda i: f"The cell at {name_cell(frame.index[i], label)}", label in texts
        )

    values, kinds = zip(*(convert(label, column) for label, column in frame.items()), strict=True)
    return np.column_stack(values), {"types": pooled({j: k for j, k in enumerate(kinds) if k})}


def _read_dense(matrix: np.ndarray, index: pd.Index, columns: pd.Index, layout: Layout) -> Contents:
    seen = ~np.isnan(matrix)
    rows, cols = (positions.astype(np.int32) for positions in np.nonzero(seen))
    return Contents(rows, cols, matrix[seen], index, columns, layout)


def _read_sparse(matrix: Any, labels: list[pd.Index], layout: Layout) -> Contents:
    # Only COO keeps both stored zeros and repeated cells.
    entries = matrix.tocoo(copy=False)
    if matrix.format == "dia":  # its conversion drops zeros, so convert the entries' numbers
        numbers = np.arange(1, matrix.data.size + 1).reshape(matrix.data.shape)
        entries = sparse.dia_array((numbers, matrix.offsets), matrix.shape).tocoo()
        entries.data = matrix.data.ravel()[entries.data - 1]
    rows, cols = entries.coords
    values = to_numbers(
        pd.Series(entries.data, copy=False),
        lambda i: f"The cell at {name_cell(rows[i], cols[i])}",
    )
    order = np.argsort(rows.astype(np.int64) * matrix.shape[1] + cols, kind="stable")
    order = order[~np.isnan(values)[order]]
    layout |= {"kind": "sparse", "format": matrix.format, "matrix": sparse.isspmatrix(matrix)}
    return Contents(rows[order], cols[order], values[order], labels[0], labels[1], layout)


def write_matrix(
    matrix: np.ndarray, index: pd.Index, columns: pd.Index, layout: Layout, exact: Any
) -> Any:
    """Wrap a full matrix in the type that `layout` describes, without copying where possible.

    The columns of numbers that are `exact`, and hold no means, get their own dtypes back.
    """
    frame = pd.DataFrame(matrix, copy=False)
    if types := layout.get("types"):
        typed = {j: write_column(matrix[:, j], kind, exact[j]) for j, kind in types.items()}
        frame = pd.DataFrame({j: typed.get(j, matrix[:, j]) for j in frame.columns})
        matrix = matrix if layout["kind"] == "frame" else frame.to_numpy()
    elif layout.get("float32"):
        matrix = matrix.astype(np.float32)
    match layout["kind"]:
        case "array":
            return matrix
        case "masked":
            return np.ma.masked_array(matrix, mask=False)
        case "dataarray":
            coords: dict[Hashable, Any] = {}
            axes = zip(layout["dims"], (index, columns), layout["labelled"], strict=True)
            for dim, labels, labelled in axes:
                if labelled:
                    coords[dim] = labels
            return xr.DataArray(matrix, coords, layout["dims"], layout["name"])
        case "sparse":
            m, n = matrix.shape
            build = sparse.csr_matrix if layout["matrix"] else sparse.csr_array
            # Built from its parts, because the dense constructor would drop zeros.
            parts = matrix.ravel(), np.tile(np.arange(n, dtype=np.int32), m), np.arange(m + 1) * n
            return build(parts, shape=(m, n)).asformat(layout["format"])
    frame.index, frame.columns = index, columns
    return from_pandas(frame, layout["library"]) if "library" in layout else frame
