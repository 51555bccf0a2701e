"""A fit as one netCDF file, written atomically and read without running any code."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pymc_lowrank import _plain_data
from pymc_lowrank.inference.store import empty_draws, fits_in_memory
from pymc_lowrank.observations import Observations

type FilePath = str | os.PathLike[str]

FORMAT = 1
_FORMAT_ATTRIBUTE = "pymc_lowrank_format"
_OWN_GROUP = "pymc_lowrank"
# Variables of draws larger than this are written piece by piece, since they may be on disk.
_PIECE_BYTES = 1 << 25


class Saved(NamedTuple):
    """What a file holds."""

    idata: xr.DataTree
    observations: Observations
    options: dict[str, Any]


def check_destination(path: FilePath) -> Path:
    """Refuse a path that cannot be written, before any work is spent on what goes there."""
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file, such as {target / 'fit.nc'}.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: {target.parent} is not writable.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is not an ordinary file.")
    return target


def plain_options(options: dict[str, Any]) -> dict[str, Any]:
    """Leave out the options that are code, such as priors, and list them under "unsaved"."""
    unsaved = []
    for name, value in options.items():
        try:
            _plain_data.pack(value)
        except TypeError:
            unsaved.append(name)
    kept = {name: value for name, value in options.items() if name not in unsaved}
    return kept | {"unsaved": unsaved} if unsaved else kept


def describe(observations: Observations) -> dict[str, Any]:
    """Return the arguments that rebuild the observations."""
    fields = "rows", "cols", "values", "row_labels", "col_labels", "layout"
    return {field: getattr(observations, field) for field in fields}


def save(
    path: FilePath, idata: xr.DataTree, observations: Observations, options: dict[str, Any]
) -> None:
    """Write a fit. Until the new file is whole and on disk, any old one stays as it was."""
    target = check_destination(path)
    groups = _groups(idata)
    # netCDF has only numbers and text, so other readers get the labels as text.
    labels = {
        name: {dim: index for dim, index in group.indexes.items() if not _is_native(index)}
        for name, group in groups.items()
    }
    for name, group in groups.items():
        text = {dim: (dim, _as_text(index)) for dim, index in labels[name].items()}
        groups[name] = group.assign_coords(text).drop_encoding()
    contents = {
        "observations": describe(observations),
        "options": plain_options(options),
        "labels": labels,
    }
    groups[f"/{_OWN_GROUP}"] = _plain_data.pack(contents)
    groups["/"] = groups["/"].assign_attrs({_FORMAT_ATTRIBUTE: FORMAT})

    partial = target.with_name(f"{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        _write(partial, groups)
        if target.exists():
            partial.chmod(target.stat().st_mode)
        with partial.open("r+b") as file:
            os.fsync(file)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _groups(tree: xr.DataTree) -> dict[str, xr.Dataset]:
    return {node.path: node.to_dataset(inherit=False) for node in tree.subtree}


def _is_native(index: pd.Index) -> bool:
    return isinstance(index.dtype, np.dtype) and index.dtype.kind in "iuf"


def _as_text(index: pd.Index) -> np.ndarray:
    # HDF5 text is UTF-8 and ends at a NUL.
    text = (str(label).encode(errors="replace").decode().replace("\0", " ") for label in index)
    return np.fromiter(text, object, len(index))


def _write(path: Path, groups: dict[str, xr.Dataset]) -> None:
    import h5netcdf

    large = {
        group: {
            name: array.variable
            for name, array in dataset.items()
            if _is_draws(array) and array.nbytes > _PIECE_BYTES
        }
        for group, dataset in groups.items()
    }
    rest = {group: dataset.drop_vars(large[group]) for group, dataset in groups.items()}
    xr.DataTree.from_dict(rest).to_netcdf(path, engine="h5netcdf")
    with h5netcdf.File(path, "a") as file:
        for group, variables in large.items():
            for name, variable in variables.items():
                _write_in_pieces(file[group], str(name), variable)


def _write_in_pieces(group: Any, name: str, variable: xr.Variable) -> None:
    for dim, size in variable.sizes.items():
        if dim not in group.dimensions:
            group.dimensions[dim] = size
    target = group.create_variable(name, variable.dims, variable.dtype)
    _copy(variable, target)


def _is_draws(array: xr.DataArray) -> bool:
    return array.dims[:2] == ("chain", "draw") and array.dtype.kind == "f" and array.size > 0


def _copy(variable: xr.Variable, target: Any) -> None:
    """Copy draws a few at a time."""
    chains, draws = variable.shape[:2]
    step = max(1, _PIECE_BYTES * chains * draws // variable.nbytes)
    for chain in range(chains):
        for start in range(0, draws, step):
            piece = chain, slice(start, min(start + step, draws))
            target[piece] = variable[piece].values


def _into_memory(group: xr.Dataset) -> xr.Dataset:
    for array in filter(_is_draws, group.values()):
        _copy(array.variable, draws := empty_draws(array.shape, array.dtype, array.dims))
        array.variable.data = draws
    return group.load()


def read(path: FilePath) -> Saved:
    """Read a file from `save`. Draws too large for memory stay in it, and are read when used."""
    source = Path(path).expanduser()
    with source.open("rb") as file:
        if file.read(8) != b"\x89HDF\r\n\x1a\n":
            raise ValueError(f"{path} is not a saved fit: it is not a netCDF-4 file.")
    with contextlib.ExitStack() as cleanup:
        with _reporting_damage(path):
            tree = xr.open_datatree(source, engine="h5netcdf", cache=False, phony_dims="access")
        cleanup.callback(tree.close)
        _check_format(path, tree.attrs.get(_FORMAT_ATTRIBUTE))
        with _reporting_damage(path):
            stored = _groups(tree)
            contents = _plain_data.unpack(stored[f"/{_OWN_GROUP}"])
            lazy = "posterior" in tree and not fits_in_memory(tree["posterior"].nbytes)
            groups = {}
            for name, labels in contents["labels"].items():
                group = stored[name].copy()
                group = group.assign_coords({dim: (dim, index) for dim, index in labels.items()})
                groups[name] = group if lazy and name == "/posterior" else _into_memory(group)
            del groups["/"].attrs[_FORMAT_ATTRIBUTE]
            observations = Observations(**contents["observations"])
        if lazy:
            cleanup.pop_all()
    return Saved(xr.DataTree.from_dict(groups), observations, contents["options"])


@contextlib.contextmanager
def _reporting_damage(path: FilePath) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, LookupError, ValueError, TypeError) as error:
        raise ValueError(f"{path} is cut short or damaged, and cannot be read: {error}") from error


def _check_format(path: FilePath, version: Any) -> None:
    if not isinstance(version, int | np.integer):
        raise ValueError(
            f"{path} was not written by `Fit.save`. If it is the trace of a low-rank model, read "
            "it with `Fit(arviz.from_netcdf(path))`."
        )
    if version > FORMAT:
        raise ValueError(
            f"{path} has format {version}, and this version of pymc-lowrank reads up to format "
            f"{FORMAT}. Upgrade pymc-lowrank to read it."
        )
