"""The constants of columns that a model has not seen: their units, and their margins."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from pymc_lowrank.data.kinds import VARIABLES
from pymc_lowrank.data.labels import show
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.data.scaling import is_by_column
from pymc_lowrank.data.treatment import Quantity
from pymc_lowrank.likelihoods import AUTO, choice
from pymc_lowrank.results.posterior import Posterior


def with_new_columns(posterior: Posterior, new: Observations, old: Observations) -> Posterior:
    """Return the posterior of a table whose columns are those of `new`, but for their factors.

    `old` is the matrix that was fitted.
    """
    treatment, family, count = posterior.treatment, posterior.family, new.shape[1]
    if treatment.kind == VARIABLES and family.table_names:
        return _with_own_margins(posterior, new)
    if treatment.kind == VARIABLES:
        treatment = replace(treatment, quantities=[Quantity(family.name)] * count)
    names = [name for name in family.table_names if posterior.variable(name).dims == ("col",)]
    constants = {name: posterior.constant(name) for name in (*names, "loc", "scale")}
    if is_by_column(constants["loc"], constants["scale"]):
        cells = ((old.rows, new.rows), (old.cols + count, new.cols), (old.values, new.values))
        rows, cols, values = map(np.concatenate, cells)
        labels = pd.RangeIndex(max(old.shape[0], new.shape[0])), pd.RangeIndex(count + old.shape[1])
        constants["loc"], constants["scale"] = family.scaling(
            Observations(rows, cols, values, *labels), "column"
        )
    variables = {name: xr.Variable("col", np.resize(own, count)) for name, own in constants.items()}
    return posterior.replace(variables, new, treatment)


def _with_own_margins(posterior: Posterior, new: Observations) -> Posterior:
    for label, values in zip(new.col_labels, new.by_column(), strict=True):
        if len(np.unique(values)) < 2:
            raise ValueError(
                f"In a table of variables a new column has units of its own, so {show(label)} "
                "needs two distinct values. If all columns are one quantity, fit with "
                'columns="shared".'
            )
    treatment = choice.treat(new, VARIABLES, AUTO, None, screens=True, keeps_all=True)
    if not treatment.is_one_to_one:
        label = new.col_labels[treatment.widths.argmax()]
        raise ValueError(f"{show(label)} has unordered levels. Such a column needs a new fit.")
    family = choice.family_of(treatment)
    tables = choice.tables_of(family, treatment, treatment.fitted(new), "column")
    variables = {
        name: xr.Variable(*table) for name, table in (tables | family.unlearned(tables)).items()
    }
    return posterior.replace(variables, new, treatment)
