"""Where draws are kept: in memory, or in Zarr on disk when they would not fit."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from pymc_lowrank import _memory

type Folder = str | os.PathLike[str] | None

# Smaller variables stay in memory even when the rest go to disk: a file a draw would be slow.
_SMALL_DRAW_BYTES = 4096
# By default Zarr omits a chunk of zeros, and so reads a lost chunk as zeros.
_NO_SILENT_ZEROS: Any = {"write_empty_chunks": True, "read_missing_chunks": False}


def fits_in_memory(size: float) -> bool:
    """Tell whether draws of `size` bytes leave room for sampling and prediction."""
    return size <= _memory.available() / 3


def empty_draws(shape: tuple[int, ...], dtype: np.dtype, dims: tuple[Any, ...]) -> np.ndarray:
    """Allocate draws with each row's components side by side, which is how prediction reads them.

    The axes keep the model's order, since PyMC reads a trace by position.
    """
    if len(dims) == 4 and dims[2] == "component" and dims[3] in ("row", "col"):
        return np.empty((*shape[:2], shape[3], shape[2]), dtype).swapaxes(2, 3)
    return np.empty(shape, dtype)


def _make_folder(size: float, scratch: Folder) -> tempfile.TemporaryDirectory:
    place = os.fspath(scratch or tempfile.gettempdir())
    if size > (free := shutil.disk_usage(place).free):
        raise MemoryError(
            f"The draws would take {_memory.format_bytes(size)}, and {place} has "
            f"{_memory.format_bytes(free)} free. Ask for fewer draws with more `sweeps` between "
            "them, lower `max_rank`, or name a `scratch` folder on a larger disk."
        )
    return tempfile.TemporaryDirectory(".zarr", "draws-", place)


class DrawStore:
    """Room for a fixed number of draws a chain.

    Parameters
    ----------
    template : xarray.Dataset
        One draw, which gives the variables' names, dims and dtypes, and the coordinates.
    chains, capacity : int
        The number of chains, and of draws in each.
    scratch : path, optional
        Keep the draws on disk under this folder. By default they go to the system's temporary
        folder, and only when they would not fit in memory. The files are deleted with the last
        array that reads them.
    """

    def __init__(
        self, template: xr.Dataset, chains: int, capacity: int, scratch: Folder = None
    ) -> None:
        size = chains * capacity * sum(variable.nbytes for variable in template.values())
        on_disk = scratch is not None or not fits_in_memory(size)
        self.template, self.capacity = template, capacity
        self._written = [0] * chains
        self._folder = _make_folder(size, scratch) if on_disk else None
        self._arrays = {name: self._allocate(variable) for name, variable in template.items()}

    def __len__(self) -> int:
        return min(self._written)

    def _allocate(self, variable: xr.DataArray) -> Any:
        shape = (len(self._written), self.capacity, *variable.shape)
        if self._folder is None or variable.nbytes < _SMALL_DRAW_BYTES:
            return empty_draws(shape, variable.dtype, ("chain", "draw", *variable.dims))
        import zarr

        # Random draws hardly compress, so no time is spent trying.
        return zarr.open_group(self._folder.name, mode="a").create_array(
            str(variable.name),
            shape=shape,
            dtype=variable.dtype,
            chunks=(1, 1, *variable.shape),
            compressors=None,
            config=_NO_SILENT_ZEROS,
            dimension_names=("chain", "draw", *map(str, variable.dims)),
        )

    def append(self, chain: int, draw: Mapping[Any, Any]) -> None:
        """Add a draw to one chain. Different chains may be written from different threads."""
        for name, array in self._arrays.items():
            array[chain, self._written[chain]] = draw[name]
        self._written[chain] += 1

    def append_all(self, posterior: xr.Dataset) -> None:
        """Copy in earlier draws, one at a time since they may be on disk."""
        variables = {name: posterior.variables[name] for name in self._arrays}
        for chain, draw in np.ndindex(posterior.sizes["chain"], posterior.sizes["draw"]):
            self.append(chain, {name: v[chain, draw].values for name, v in variables.items()})

    def thin(self, step: int) -> None:
        """Keep the last draw and those a multiple of `step` before it."""
        if step == 1:
            return
        kept = range((len(self) - 1) % step, len(self), step)
        for array in self._arrays.values():
            for new, old in enumerate(kept):
                array[:, new] = array[:, old]
        self._written = [len(kept)] * len(self._written)

    def to_dataset(self) -> xr.Dataset:
        """Return the draws, reading those on disk only when they are used."""
        in_memory = {
            name: xr.Variable(("chain", "draw", *self.template[name].dims), array)
            for name, array in self._arrays.items()
            if isinstance(array, np.ndarray)
        }
        on_disk = self._open_disk() if len(in_memory) < len(self._arrays) else {}
        variables = {**in_memory, **on_disk}
        numbers = {"chain": np.arange(len(self._written)), "draw": np.arange(len(self))}
        return xr.Dataset(
            {name: variables[name][:, : len(self)] for name in self._arrays}, self.template.coords
        ).assign_coords(numbers)

    def _open_disk(self) -> Mapping[Any, xr.Variable]:
        import zarr

        assert self._folder is not None
        reader = zarr.storage.LocalStore(self._folder.name, read_only=True)
        # The lazy arrays hold the reader, so the folder lasts as long as any of them.
        vars(reader)["folder"] = self._folder
        with zarr.config.set({f"array.{key}": value for key, value in _NO_SILENT_ZEROS.items()}):
            return xr.open_dataset(
                reader, engine="zarr", consolidated=False, cache=False, decode_cf=False
            ).variables
