"""What a trace holds of a model: the values kept from each point, and the data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.backends.arviz import find_observations
from pytensor.graph.traversal import ancestors

from pymc_lowrank.graphs.evaluation import Formula, start_point


def constants(model: pm.Model) -> dict[str, np.ndarray]:
    """Read a model's data as PyMC's `find_constants` does, but as read-only views, not copies."""
    observed = set(ancestors(model.rvs_to_values[rv] for rv in model.observed_RVs))
    data = [variable for variable in model.data_vars if variable not in observed]
    values = Formula(data)({})
    return {v.name: np.broadcast_to(x, x.shape) for v, x in zip(data, values, strict=True)}


def recorded_deterministics(model: pm.Model) -> list[Any]:
    """List the Deterministics that are smaller than the data and the matrix."""

    def is_large(name: str) -> bool:
        dims = set(model.named_vars_to_dims.get(name, ()))
        return "cell" in dims or {"row", "col"} <= dims

    return [variable for variable in model.deterministics if not is_large(variable.name)]


class Recorder:
    """Turns a model's points into labelled draws, laid out as `pm.sample` would lay them out.

    Variables along rows or columns, which are nearly all of a trace, are kept in single precision.
    Deterministics as large as the data or the matrix are not kept.
    """

    def __init__(self, model: pm.Model) -> None:
        self._dims = model.named_vars_to_dims
        self._coords = {
            dim: pd.Index(values, tupleize_cols=False)
            for dim, values in model.coords.items()
            if values is not None
        }
        kept = model.free_RVs + recorded_deterministics(model)
        self._names = [variable.name for variable in kept]
        self._formula = Formula(model.replace_rvs_by_values(kept))
        self.template = self._label(self.draw(start_point(model)))
        for name, variable in self.template.items():
            if variable.dtype == np.float64 and {"row", "col"} & set(variable.dims):
                self.template[name] = variable.astype(np.float32)
        self.data_groups = {
            "observed_data": self._label(find_observations(model)),
            "constant_data": self._label(constants(model)),
        }

    def _label(self, values: Mapping[str, Any]) -> xr.Dataset:
        def dims(name: str) -> list[str]:
            declared = self._dims.get(name) or [None] * np.ndim(values[name])
            return [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(declared)]

        labelled = xr.Dataset({name: (dims(name), value) for name, value in values.items()})
        used = {dim: (dim, index) for dim, index in self._coords.items() if dim in labelled.dims}
        return labelled.assign_coords(used)

    def draw(self, point: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return the untransformed variables and the Deterministics at a point."""
        return dict(zip(self._names, self._formula(point), strict=True))
