"""Reading a trace's variables by name, a few draws at a time."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Self, cast

import numpy as np
import xarray as xr

from pymc_lowrank import _memory
from pymc_lowrank.graphs import recipes
from pymc_lowrank.models.defaults import DESCRIPTION
from pymc_lowrank.models.description import Description
from pymc_lowrank.results.old_traces import describe_by_traits

ALL = slice(None)
# Arrays come out with their axes in this order, whatever order the model declared.
_LEADING = ("chain", "draw", "row", "col", "row_feature", "col_feature", "class", "component")
_BLOCK_BYTES, _FEW = 1 << 25, 8


def _ordered(dims: tuple[Any, ...]) -> list[Any]:
    return [dim for dim in _LEADING if dim in dims] + [dim for dim in dims if dim not in _LEADING]


def _variables_of(idata: xr.DataTree) -> dict[Any, xr.Variable]:
    groups = (idata[name] for name in ("constant_data", "posterior") if name in idata.children)
    return {name: v for group in groups for name, v in group.to_dataset().variables.items()}


def _read_description(variables: Mapping[Any, xr.Variable]) -> Description:
    if DESCRIPTION in variables:
        return Description(**json.loads(variables[DESCRIPTION].values.item()))
    if "trait" in variables:
        return describe_by_traits(variables)
    raise ValueError(
        "This is not the trace of a low-rank model that this package can predict from: either it "
        "has lost its constant_data group, or its observed distribution was not made by "
        "`Cells.observe`. Use `pm.sample_posterior_predictive`, or write a `likelihoods.Family`."
    )


def _is_lazy(variable: xr.Variable) -> bool:
    """Tell a variable that may still be on disk. xarray gives those that it opens an encoding."""
    return bool(variable.encoding) or variable.chunks is not None


def _read(variable: xr.Variable, where: dict[Any, Any]) -> np.ndarray:
    # Transposed only once it is read: for a lazy array, xarray would index every element.
    part = variable.isel(where) if where else variable
    return part.values.transpose([part.dims.index(dim) for dim in _ordered(part.dims)])


def _gather(array: np.ndarray, samples: np.ndarray, positions: Any) -> np.ndarray:
    """Pick samples x positions from an array of chains x draws x positions x anything."""
    if not array.flags.c_contiguous:  # `take` is four times as fast, but would copy all of it
        return array[*np.divmod(samples[:, None], array.shape[1]), positions]
    lines = samples[:, None] * array.shape[2] + np.arange(array.shape[2])[positions]
    return array.reshape(-1, *array.shape[3:]).take(lines, axis=0)


class Trace:
    """The draws and constants of a low-rank model. Large variables may be lazy, on disk.

    Variables are read by the part that the trace's `description` gives them. A *sample* is one draw
    of one chain, and samples are numbered chain by chain.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of `pm.sample` or `complete`.
    cores : int, optional
        The most threads that anything computed from the draws may use.
    """

    def __init__(self, idata: xr.DataTree, cores: int | None = None) -> None:
        if "posterior" not in idata.children:
            raise ValueError(
                "This is not the trace of a low-rank model: it has no posterior group."
            )
        self.idata, self.cores = idata, cores
        self.chains: int = idata["posterior"].sizes["chain"]
        self.draws: int = idata["posterior"].sizes["draw"]
        self._stored, self.description = (stored := _variables_of(idata)), _read_description(stored)
        self._roles = self.description.needs | self.description.new_rows
        # The variables that were rebuilt or swapped in, by the part that they play.
        self._own: dict[str, xr.Variable] = {}
        for role in self.description.needs:
            self.variable(role)

    def __getstate__(self) -> dict[str, Any]:
        # Draws on disk go into the pickle, since their files may not outlast this object.
        idata = self.idata
        if lazy := sum(v.nbytes for v in self._stored.values() if _is_lazy(v)):
            _memory.require(2 * lazy, "A pickle of draws that are on disk", "Use `fit.save`.")
            idata = idata.compute().map_over_datasets(xr.Dataset.drop_encoding)
        return vars(self) | {"idata": idata, "_stored": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _stored=_variables_of(state["idata"]))

    def with_variables(self, variables: Mapping[str, xr.Variable]) -> Self:
        """Return a copy with some variables swapped. It shares the draws."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _own={**self._own, **variables})
        return other

    def without(self, roles: Collection[str]) -> Self:
        """Return a copy in which some parts are not played."""
        other = self.with_variables({})
        other._roles = {role: own for role, own in self._roles.items() if role not in roles}
        return other

    def __contains__(self, role: str) -> bool:
        return role in self._roles or role in self._own

    def variable(self, role: str) -> xr.Variable:
        """Return the variable that plays a part, rebuilding it if the trace has left it out."""
        if role not in self._own:
            if isinstance(name := self._roles[role], str) and name in self._stored:
                return self._stored[name]
            self._own[role] = self._rebuild(name)
        return self._own[role]

    def _rebuild(self, recipe: recipes.Recipe) -> xr.Variable:
        dims: Any = ()
        if isinstance(recipe, str):
            if recipe in self._stored:
                return self._stored[recipe]
            if recipe not in self.description.derived:
                raise ValueError(
                    f"The trace has no {recipe!r}, which its model needs for this. Add it to the "
                    "`var_names` of `pm.sample`, or if it is a Deterministic, compute it with "
                    "`pm.compute_deterministics`."
                )
            dims, recipe = self.description.derived[recipe]
        inputs = {name: self._rebuild(name) for name in recipes.names(recipe)}
        fixed = {name: v.values for name, v in inputs.items() if "draw" not in v.dims}
        drawn = {
            n: v.transpose("chain", "draw", ...).values for n, v in inputs.items() if n not in fixed
        }
        places = np.ndindex(self.chains, self.draws) if drawn else [()]
        values = np.array(
            [
                recipes.evaluate(recipe, fixed | {n: v[at] for n, v in drawn.items()})
                for at in places
            ]
        )
        dims = [dim or f"axis_{i}" for i, dim in enumerate(dims or [None] * (values.ndim - 1))]
        shape = self.chains, self.draws, *values.shape[1:]
        return (
            xr.Variable(["chain", "draw", *dims], values.reshape(shape))
            if drawn
            else xr.Variable(dims, values[0])
        )

    @property
    def samples(self) -> int:
        """The number of draws in all chains together."""
        return self.chains * self.draws

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and of columns."""
        return self.variable("U").sizes["row"], self.variable("V").sizes["col"]

    @property
    def truncation(self) -> int:
        """The number of components."""
        return self.variable("U").sizes["component"]

    def constant(self, name: str) -> np.ndarray:
        """Read a variable that does not change between draws."""
        return _read(self.variable(name), {})

    def values(self, name: str, draws: slice = ALL, positions: Any = ALL) -> np.ndarray:
        """Read a variable with samples on the first axis, repeating it if it is a constant.

        `positions` picks along the variable's own first axis. The result may be a view.
        """
        variable, picked = self.variable(name), range(self.samples)[draws]
        if "draw" not in variable.dims:
            fixed = self.constant(name) if positions is ALL else self.constant(name)[positions]
            return np.broadcast_to(fixed, (len(picked), *fixed.shape))
        rest: Any = () if positions is ALL else (positions,)
        keys: Any = [(chain, part, *rest) for chain, part in self._by_chain(picked)]
        # xarray's indexing is too slow for one row at a time, so it is kept for draws on disk.
        if _is_lazy(variable):
            dims = _ordered(variable.dims)
            parts = [_read(variable, dict(zip(dims, key, strict=False))) for key in keys]
        elif not isinstance(positions, slice):
            return _gather(_read(variable, {}), np.arange(self.samples)[draws], positions)
        elif (array := _read(variable, {})).flags.c_contiguous:
            return array.reshape(self.samples, *array.shape[2:])[draws, *rest]
        else:
            parts = [array[cast(Any, key)] for key in keys]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _by_chain(self, picked: range) -> Iterator[tuple[int, slice]]:
        if picked.step < 0 or not picked:
            raise ValueError("The slice of draws must run forwards and not be empty.")
        while picked:
            chain, first = divmod(picked[0], self.draws)
            part = range(first, self.draws, picked.step)[: len(picked)]
            yield chain, slice(part.start, part.stop, part.step)
            picked = picked[len(part) :]

    @property
    def factor_dtype(self) -> np.dtype:
        """The precision that the factors are stored in."""
        return np.result_type(np.float32, *(self.variable(name).dtype for name in "UV"))

    @property
    def residuals(self) -> list[str]:
        """The persistent residuals, which have a value in every cell."""
        return [name for name in ("row_residual", "col_residual") if name in self]

    def residual_variances(self, dim: str) -> np.ndarray:
        """Give the residuals' mean square in each row or column, from a few draws."""
        draws, axis = slice(None, None, -(-self.samples // _FEW)), 2 if dim == "row" else 1
        total = np.zeros(self.shape[dim == "col"])
        for name in self.residuals:
            blocks = [np.square(self.values(name, own)).mean(axis) for own in self.blocks(draws)]
            total += np.median(np.concatenate(blocks), axis=0)
        return total

    @property
    def sample_bytes(self) -> int:
        """The size of one sample's factors and residuals."""
        (m, n), size = self.shape, self.factor_dtype.itemsize
        return ((m + n) * self.truncation + m * n * len(self.residuals)) * size

    def blocks(self, draws: slice = ALL, share: float = 1.0) -> list[slice]:
        """Cut a slice of samples into slices whose factors, or a `share` of them, are small."""
        size = max(1, int(_BLOCK_BYTES / (share * self.sample_bytes)))
        blocks = []
        for chain, part in self._by_chain(range(self.samples)[draws]):
            picked = range(chain * self.draws, (chain + 1) * self.draws)[part]
            pieces = (picked[start : start + size] for start in range(0, len(picked), size))
            blocks += [slice(piece[0], piece[-1] + 1, piece.step) for piece in pieces]
        return blocks

    def factors(
        self, draws: slice = ALL, rows: Any = ALL, cols: Any = ALL
    ) -> tuple[np.ndarray, np.ndarray]:
        """Read the factors, as samples x rows x components, with the spectrum in the left one."""
        left, right = self.values("U", draws, rows), self.values("V", draws, cols)
        if "d" in self:
            left = left * self.values("d", draws).astype(left.dtype)[:, None, :]
        return left, right
