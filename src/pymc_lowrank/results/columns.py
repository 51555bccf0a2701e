"""What a fit did with each of the user's columns, and what kind of answer each one gets."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_lowrank.data.column_types import is_text, nearest_levels
from pymc_lowrank.data.labels import show
from pymc_lowrank.likelihoods import names_with
from pymc_lowrank.results.extra import extra_at
from pymc_lowrank.results.posterior import Posterior
from pymc_lowrank.results.trace import ALL


def levels(posterior: Posterior, col: int) -> np.ndarray | None:
    """Give the numbers of a column's levels, if its family has their probabilities."""
    treatment = posterior.treatment
    if own := treatment.quantities[treatment.owners(np.array(col))].support.levels:
        return np.array(own)
    return posterior.family.shared_levels(posterior.constant)


def level_labels(posterior: Posterior, col: int) -> list[Any]:
    """Give a column's levels as its table has them."""
    table = posterior.observations
    if (numbers := levels(posterior, col)) is None:
        raise ValueError(
            f"The column {show(table.col_labels[col])} has no levels, so it has no class "
            f"probabilities. They need likelihood={names_with('probabilities')}."
        )
    if "levels" in (kind := table.types.get(col, {})):
        return kind["levels"][nearest_levels(numbers, kind["numbers"])].tolist()
    return numbers.tolist()


def are_numbers(posterior: Posterior) -> np.ndarray:
    """Tell the modelled columns whose values can be added up."""
    table, treatment = posterior.observations, posterior.treatment
    cols = np.arange(table.shape[1])
    is_number = treatment.widths[treatment.owners(cols)] == 1
    is_number[[j for j, kind in table.types.items() if is_text(kind)]] = False
    return is_number


def are_classes(posterior: Posterior) -> np.ndarray:
    """Tell the modelled columns whose best guess is a level, and not a mean."""
    table = posterior.observations
    is_class = ~are_numbers(posterior)
    is_class[[j for j, kind in table.types.items() if "levels" in kind]] = True
    return is_class & posterior.treatment.is_modelled(np.arange(table.shape[1]))


def _best_level(at: Any, _: np.ndarray) -> np.ndarray:
    return at.probabilities().argmax(axis=1)


def likeliest(posterior: Posterior, rows: np.ndarray, cols: np.ndarray, extra: Any) -> np.ndarray:
    """Give the likeliest level of cells in columns of classes, or else the one nearest the mean."""
    out = np.empty(len(rows))
    numbers = {j: levels(posterior, j) for j in np.unique(cols).tolist()}
    known = {j: own for j, own in numbers.items() if own is not None}
    if (own := np.isin(cols, list(known))).any():
        cells = rows[own], cols[own], ALL, extra_at(extra, own, posterior.samples)
        best = posterior.map(_best_level, *cells)
        starts = np.cumsum([0, *map(len, known.values())])[np.searchsorted(list(known), cols[own])]
        out[own] = np.concatenate([*known.values()])[starts + best]
    for j in numbers.keys() - known.keys():
        own = cols == j
        means = posterior.map(
            lambda at, _: at.average(),
            rows[own],
            cols[own],
            ALL,
            extra_at(extra, own, posterior.samples),
        )
        all_numbers = posterior.observations.types[j]["numbers"]
        out[own] = all_numbers[nearest_levels(means, all_numbers)]
    return out


def describe(posterior: Posterior) -> pd.DataFrame:
    """Make the table of `Fit.columns`."""
    table, treatment, is_number = (
        posterior.observations,
        posterior.treatment,
        are_numbers(posterior),
    )
    owners, lines = treatment.owners(np.arange(table.shape[1])), []
    for j, quantity in enumerate(treatment.quantities):
        support, has_levels = quantity.support, quantity.width and levels(posterior, j) is not None
        bounds = (support.lower, support.upper) if is_number[j] else (np.nan, np.nan)
        line: dict[str, Any] = {"family": quantity.family, "lower": bounds[0], "upper": bounds[1]}
        line |= {"levels": level_labels(posterior, j) if has_levels else None}
        lines.append(line | {"left_out": None if quantity.width else quantity.note})
    described = pd.DataFrame(lines).iloc[owners].set_axis(table.col_labels)
    ignored = np.bincount(table.cols[treatment.is_suspect(table)], minlength=table.shape[1])
    described = described.assign(observed=table.counts[1], ignored=ignored)
    described.attrs["kind"] = treatment.kind
    return described
