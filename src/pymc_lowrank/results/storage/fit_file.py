"""What a fit's file holds, and how it is written and read."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pymc_lowrank.data.observations import Observations
from pymc_lowrank.results.draw_store import empty_draws, fits_in_memory
from pymc_lowrank.results.storage import checksum, plain_data
from pymc_lowrank.results.storage.migrations import migrate
from pymc_lowrank.results.storage.streams import Reader, Writer

type FilePath = str | os.PathLike[str]

FORMAT = 5
_FIRST_WITH_CHECKSUM = 2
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
            plain_data.pack(value)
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
    groups[f"/{_OWN_GROUP}"] = plain_data.pack(contents)
    plain_data.unpack(groups[f"/{_OWN_GROUP}"])  # What could not be loaded must not be saved.
    groups["/"] = groups["/"].assign_attrs({_FORMAT_ATTRIBUTE: FORMAT})

    partial = target.with_name(f"{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with Writer(partial) as file:
            _write_to_the_end(file, groups)
            os.fsync(file)
        if target.exists():
            partial.chmod(target.stat().st_mode)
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


def _write_to_the_end(file: Writer, groups: dict[str, xr.Dataset]) -> None:
    """Write on another thread, so that Ctrl-C cannot be raised inside a call from HDF5."""
    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(_write, file, groups).result()
        except KeyboardInterrupt as error:
            file.error = error
    file.check()
    checksum.append(file)
    file.check()


def _write(file: Writer, groups: dict[str, xr.Dataset]) -> None:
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
    xr.DataTree.from_dict(rest).to_netcdf(file, engine="h5netcdf")
    file.check()
    with h5netcdf.File(file, "r+") as netcdf:
        for group, variables in large.items():
            for name, variable in variables.items():
                _write_in_pieces(netcdf[group], str(name), variable, file)


def _write_in_pieces(group: Any, name: str, variable: xr.Variable, file: Writer) -> None:
    for dim, size in variable.sizes.items():
        if dim not in group.dimensions:
            group.dimensions[dim] = size
    target = group.create_variable(name, variable.dims, variable.dtype)
    for piece in _pieces(variable):
        target[piece] = variable[piece].values
        file.check()


def _is_draws(array: xr.DataArray) -> bool:
    return array.dims[:2] == ("chain", "draw") and array.dtype.kind == "f" and array.size > 0


def _pieces(variable: xr.Variable) -> Iterator[tuple[int, slice]]:
    """Index a variable's draws a few at a time."""
    chains, draws = variable.shape[:2]
    step = max(1, _PIECE_BYTES * chains * draws // variable.nbytes)
    for chain in range(chains):
        for start in range(0, draws, step):
            yield chain, slice(start, min(start + step, draws))


def _into_memory(group: xr.Dataset) -> xr.Dataset:
    for array in filter(_is_draws, group.values()):
        draws = empty_draws(array.shape, array.dtype, array.dims)
        for piece in _pieces(array.variable):
            draws[piece] = array.variable[piece].values
        array.variable.data = draws
    return group.load().drop_encoding()


def read(path: FilePath) -> Saved:
    """Read a file from `save`. Draws too large for memory stay in it, and are read when used."""
    with contextlib.ExitStack() as cleanup:
        file = cleanup.enter_context(Reader(Path(path).expanduser()))
        if (is_whole := checksum.matches(file)) is False:
            raise _damaged(path, "it does not match its length or its checksum")
        file.seek(0)
        if file.read(8) != checksum.HDF5_SIGNATURE:
            raise ValueError(f"{path} is not a saved fit: it is not a netCDF-4 file.")
        file.seek(0)
        with _reporting_damage(path):
            tree = xr.open_datatree(file, engine="h5netcdf", cache=False, phony_dims="access")
        cleanup.callback(tree.close)
        version = _check_format(path, tree.attrs.get(_FORMAT_ATTRIBUTE))
        if version >= _FIRST_WITH_CHECKSUM and not is_whole:
            raise _damaged(path, "its checksum is gone, as happens when another program edits it")
        with _reporting_damage(path):
            stored = _groups(tree)
            contents = plain_data.unpack(stored[f"/{_OWN_GROUP}"])
            lazy = "posterior" in tree and not fits_in_memory(tree["posterior"].nbytes)
            groups = {}
            for name, labels in contents["labels"].items():
                group = stored[name].copy()
                group = group.assign_coords({dim: (dim, index) for dim, index in labels.items()})
                groups[name] = group if lazy and name == "/posterior" else _into_memory(group)
            del groups["/"].attrs[_FORMAT_ATTRIBUTE]
            observations = Observations(**contents["observations"])
        migrate(version, groups, contents["options"])
        if lazy:
            cleanup.pop_all()
    return Saved(xr.DataTree.from_dict(groups), observations, contents["options"])


@contextlib.contextmanager
def _reporting_damage(path: FilePath) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, LookupError, ValueError, TypeError) as error:
        # An error from the system says nothing about the file's contents.
        if getattr(error, "errno", None):
            raise
        raise _damaged(path, error) from error


def _damaged(path: FilePath, reason: object) -> ValueError:
    return ValueError(f"{path} is cut short or damaged, and cannot be read: {reason}")


def _check_format(path: FilePath, version: Any) -> int:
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
    return int(version)
