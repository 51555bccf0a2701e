"""Features of rows or columns: the user's side information, and the pattern of observed cells.

The model keeps the encoding beside the features, so that new rows can be encoded alike.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy import sparse

from pymc_lowrank import _memory
from pymc_lowrank.data import joins
from pymc_lowrank.data.labels import show
from pymc_lowrank.data.numbers import to_numbers
from pymc_lowrank.data.observations import Observations

MASK_RANK = 64
MOST_FEATURES = 5000
_OTHER = {"row": "col", "col": "row"}


def add(obs: Observations, dim: str, given: Any, from_mask: bool) -> None:
    """Add the features of the rows of `obs`, if there are any, as the model's `dim` features."""
    model = pm.modelcontext(None)
    groups = [] if given is None else [_encode(joins.align(given, obs.row_labels, dim), dim)]
    if from_mask:
        mask = sparse.csr_array((np.ones(len(obs), np.float32), (obs.rows, obs.cols)), obs.shape)
        basis = _leading_directions(_balanced(mask))
        model.add_coord(f"{dim}_mask", range(basis.shape[1]))
        pm.Data(f"{dim}_mask_basis", basis, dims=(_OTHER[dim], f"{dim}_mask"))
        described = _describe(mask, basis)
        # Rows with no observations would lie far beyond all that the regression has seen.
        seen = described[np.diff(mask.indptr) > 0]
        described[:] = np.clip(described.to_numpy(), seen.min().to_numpy(), seen.max().to_numpy())
        groups.append(described)
    if not groups:
        return
    raw = pd.concat([group.reset_index(drop=True) for group in groups], axis=1)
    if raw.columns.has_duplicates:
        raise ValueError(
            f"Two {dim} features are named {raw.columns[raw.columns.duplicated()][0]}."
        )
    centre = raw.mean().fillna(0).to_numpy()
    scale = np.concatenate([_scales(group) for group in groups])
    model.add_coord(f"{dim}_feature", raw.columns)
    pm.Data(f"{dim}_feature_centre", centre, dims=f"{dim}_feature")
    pm.Data(f"{dim}_feature_scale", scale, dims=f"{dim}_feature")
    # In the memory order that a file gives back, so that sums over them round alike.
    values = np.ascontiguousarray(_standardise(raw, centre, scale))
    pm.Data(f"{dim}_features", values, dims=(dim, f"{dim}_feature"))


def restore(constant_data: xr.Dataset) -> None:
    """Add the features that an earlier model of the same data had, as that one encoded them."""
    model = pm.modelcontext(None)
    for dim in _OTHER:
        for part in ("mask_basis", "feature_centre", "feature_scale", "features"):
            if (array := constant_data.get(f"{dim}_{part}")) is not None:
                model.add_coord(array.dims[-1], array.get_index(array.dims[-1]))
                pm.Data(array.name, array.to_numpy(), dims=array.dims)


def new_features(
    constant_data: Mapping[str, Any], dim: str, partners: Any, given: Any = None
) -> np.ndarray:
    """Encode the features of new rows or columns as the model's own were encoded.

    Parameters
    ----------
    constant_data : xarray.Dataset
        That group of the trace.
    dim : {"row", "col"}
    partners : scipy.sparse array
        One line for each new row, which counts its observations in each of the model's columns.
    given : DataFrame, optional
        Side information, one line for each new row, in order. What is lacking counts as average.
    """
    centre, scale = (constant_data[f"{dim}_feature_{part}"] for part in ("centre", "scale"))
    names = pd.Index(centre[f"{dim}_feature"].to_numpy())
    groups = [pd.DataFrame(index=range(partners.shape[0]))]
    if given is not None:
        groups.append(_encode(pd.DataFrame(given), dim, names).reset_index(drop=True))
    if f"{dim}_mask_basis" in constant_data:
        basis = constant_data[f"{dim}_mask_basis"].to_numpy()
        groups.append(_describe(sparse.csr_array(partners), basis))
    raw = pd.concat(groups, axis=1).reindex(columns=names)
    features = _standardise(raw, centre.to_numpy(), scale.to_numpy())
    if f"{dim}_mask_basis" in constant_data:
        own = slice(-groups[-1].shape[1], None)
        seen = constant_data[f"{dim}_features"].to_numpy()[:, own]
        features[:, own] = np.clip(features[:, own], seen.min(axis=0), seen.max(axis=0))
    return features


def _standardise(raw: pd.DataFrame, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.nan_to_num((raw.to_numpy(np.float64) - centre) / scale)


def _scales(group: pd.DataFrame) -> np.ndarray:
    """Give each of a group's variables the same weight, and the whole group a variance of one."""
    variance = group.var(ddof=0).where(group.max() > group.min(), 0.0)
    # The columns of one variable, such as a category's indicators, keep their relative sizes.
    variables = np.array(group.attrs["variables"])
    by_variable = variance.groupby(variables).transform("sum").to_numpy()
    count = len(set(variables[by_variable > 0]))
    return np.where(by_variable > 1e-60, np.sqrt(by_variable * max(count, 1)), np.inf)


def _encode(table: pd.DataFrame, dim: str, known: pd.Index | None = None) -> pd.DataFrame:
    """Turn side information into numbers: categories become indicators, named column=value."""
    parts: dict[str, Any] = {}
    variables = []
    for name, column in table.infer_objects().items():
        kind = pd.api.types.infer_dtype(column, skipna=True)
        if kind == "empty" or (known is not None and column.isna().all()):
            continue
        if kind in ("string", "categorical"):
            prefix, text = f"{name}=", column.astype(str).where(column.notna())
            levels = sorted(set(prefix + text.dropna()))
            if known is not None:
                levels = list(known[known.str.startswith(prefix)])
            _check_width(len(table), len(parts) + len(levels), dim, name)
            new = {level: (prefix + text == level).where(text.notna()) for level in levels}
        elif kind.startswith(("date", "timedelta", "period")):
            new = {str(name): _days(column, kind)}
        else:
            new = {str(name): _numbers(column, f"{dim} feature {show(name)}")}
        if known is not None and not (new and known.isin(new).any()):
            raise ValueError(f"The model has no {dim} feature {show(name)} of that type.")
        parts |= new
        variables += [str(name)] * len(new)
    if len(variables) != len(parts):
        raise ValueError(f"{dim}_features has two columns of one name.")
    _check_width(len(table), len(parts), dim, table.columns[-1] if parts else None)
    if not parts and known is None:
        raise ValueError(f"{dim}_features holds no values.")
    encoded = pd.DataFrame(parts, index=table.index).astype(np.float64)
    encoded.attrs["variables"] = variables
    return encoded


def _days(column: pd.Series, kind: str) -> pd.Series:
    """Measure moments or durations in days, fractions included."""
    if kind == "period":
        column = pd.Series(pd.PeriodIndex(column).to_timestamp(), column.index)
    if not kind.startswith("timedelta"):
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    return pd.to_timedelta(column) / pd.Timedelta(1, "D")


def _numbers(column: pd.Series, what: str) -> np.ndarray:
    def name_entry(position: int) -> str:
        return f"{what} at {show(column.index[position])}"

    numbers = to_numbers(column, name_entry)
    if np.isinf(numbers).any():
        raise ValueError(f"The {name_entry(int(np.isinf(numbers).argmax()))} is infinite.")
    return numbers


def _check_width(count: int, width: int, dim: str, last: Any) -> None:
    if width > MOST_FEATURES:
        raise ValueError(
            f"With {show(last)}, {dim}_features makes {width:,} features, and the limit is "
            f"{MOST_FEATURES:,}. Leave out names and identifiers."
        )
    _memory.require(24 * count * width, f"{width:,} features of {count:,} {dim}s")


def _balanced(mask: sparse.csr_array) -> sparse.csr_array:
    counts = np.maximum(mask.sum(axis=1), 1)
    return sparse.diags_array((counts**-0.5).astype(np.float32)) @ mask


def _leading_directions(matrix: sparse.csr_array) -> np.ndarray:
    """Approximate the top right singular vectors by subspace iteration, from a fixed start."""
    width = min(MASK_RANK + 16, *matrix.shape)
    basis = np.random.default_rng(0).standard_normal((matrix.shape[1], width), np.float32)
    # In a large mask the leading directions stand out more, and each pass costs more.
    for _ in range(6 if matrix.nnz < 3_000_000 else 2):
        basis = np.linalg.qr(matrix.T @ (matrix @ basis))[0]
    image = (matrix @ basis).astype(np.float64)
    strengths, turns = np.linalg.eigh(image.T @ image)
    live = np.flatnonzero(strengths > 1e-8 * strengths[-1])[::-1][:MASK_RANK]
    return basis @ turns[:, live]


def _describe(mask: sparse.csr_array, basis: np.ndarray) -> pd.DataFrame:
    """Describe each row's observed cells by their number and their leading directions."""
    names = [f"mask {k}" for k in range(basis.shape[1])]
    described = pd.DataFrame(_balanced(mask) @ basis, columns=names)
    described["mask count"] = np.log1p(mask.sum(axis=1), dtype=np.float64)
    described.attrs["variables"] = ["directions"] * len(names) + ["count"]
    return described
