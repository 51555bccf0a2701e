"""Lining the user's new rows or columns up with a fitted model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pymc_lowrank.data import joins
from pymc_lowrank.data.column_types import is_text
from pymc_lowrank.data.frames import as_pandas
from pymc_lowrank.data.kinds import VARIABLES
from pymc_lowrank.data.labels import check_labels, find
from pymc_lowrank.data.limits import by_observation, read_limit
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.data.tables import read_matrix
from pymc_lowrank.models.features import new_features
from pymc_lowrank.models.formulas import ROW, Axis
from pymc_lowrank.results.fold_in import RowPrior
from pymc_lowrank.results.posterior import Posterior


def read(
    posterior: Posterior, axis: Axis, data: Any, features: Any
) -> tuple[Observations, pd.DataFrame | None]:
    """Read new data, giving its other side the model's own labels, and label its features."""
    old, is_row = posterior.observations, axis == ROW
    known, name = (old.col_labels, "column") if is_row else (old.row_labels, "row")
    own = old.row_labels if is_row else old.col_labels
    if features is not None:
        features = joins.index_by_name(pd.DataFrame(as_pandas(features)), own.name)
    if data is None:
        if features is None:
            raise ValueError("Give the new data, or its features, or both.")
        data = pd.DataFrame(np.empty((len(features), 0)), features.index)
        data = data if is_row else data.T
    elif isinstance(data, pd.Series | Mapping):
        data = pd.Series(data).to_frame()
        data = data.T if is_row else data
    if not isinstance(data, Observations):
        # A few rows may not show that a column such as "1", "2", "3+" is text.
        texts = known[[j for j, kind in old.types.items() if is_row and is_text(kind)]]
        data = Observations(*read_matrix(data, texts), allow_empty=True)
    cells = data if is_row else data.transpose()
    if not cells.shape[0]:
        raise ValueError(f"The new data has no {axis.dim}s.")

    layout, places = data.layout, np.arange(cells.shape[1])
    if layout["kind"] == "frame" or (layout["kind"] == "dataarray" and layout["labelled"][is_row]):
        used = np.unique(cells.cols)
        places = known.get_indexer(cells.col_labels)
        places[used] = find(known, cells.col_labels[used], name)
    elif cells.shape[1] != len(known):
        raise ValueError(
            f"Unlabelled data must have the model's {len(known):,} {name}s, not {cells.shape[1]:,}."
        )
    treatment = posterior.treatment
    if is_row:
        moved = {int(places[j]): kind for j, kind in data.types.items() if places[j] >= 0}
        arrays = data.rows, places[data.cols], data.values, data.row_labels, known
        new = Observations(*arrays, layout | {"types": moved}, allow_empty=True)
        partners = np.arange(len(known))
        new = new.in_terms_of(old, np.where(treatment.is_modelled(partners), partners, -1))
    else:
        arrays = places[data.rows], data.cols, data.values, known, data.col_labels
        new = Observations(*arrays, layout, allow_empty=True)
        if treatment.kind != VARIABLES or not posterior.family.table_names:
            new = new.in_terms_of(old, np.full(new.shape[1], treatment.widths.argmax()))
    if features is not None:
        features = joins.index_by_ids(features, cells.row_labels, "features")
    return new, features


def limits(
    posterior: Posterior, axis: Axis, new: Observations, lower: Any, upper: Any
) -> dict[str, xr.Variable]:
    """Return the censoring limits of the new rows or columns: those given, or else the model's."""
    posterior.check_takes_limits(lower, upper)

    def limit(side: str, given: Any) -> xr.Variable:
        if given is not None:
            if np.shape(given) not in ((), (len(new),)):
                raise ValueError(f"`{side}` must be a number, or one for each new observation.")
            return read_limit(new, side, by_observation(given) if np.ndim(given) else given)
        fitted = posterior.limit(side)
        if not fitted.dims or (fitted.dims == ("col",) and axis == ROW):
            return fitted
        if len(new):
            raise ValueError(f"The model's `{side}` limits vary, so give those of the new data.")
        return xr.Variable("cell", np.empty(0))

    return {"lower": limit("lower", lower), "upper": limit("upper", upper)}


def features(
    prior: RowPrior, new: Observations | None, given: pd.DataFrame | None = None
) -> np.ndarray | None:
    """Return each new row's features, from its observed cells and its line of `given`.

    With no `new` data, they are those of one row about which nothing is known.
    """
    dim = prior.axis.dim
    if not prior.has_features:
        if given is not None:
            raise ValueError(f"The model was fitted without {dim} features.")
        return None
    if new is None:
        partners = sparse.csr_array((1, prior.trace.shape[prior.axis == ROW]))
    else:
        treatment = prior.trace.treatment
        cells = treatment.matrix(treatment.fitted(new)) if prior.axis == ROW else new.transpose()
        partners = sparse.csr_array((np.ones(len(cells)), (cells.rows, cells.cols)), cells.shape)
        if given is not None:
            index = check_labels(given.index, "feature table's")
            given = given.iloc[find(index, cells.row_labels, "feature table")]
    return new_features(prior.constants, dim, partners, given)
