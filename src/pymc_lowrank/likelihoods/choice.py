"""Choosing each column's family, from its dtype and its values or from what the user asked for."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_lowrank import likelihoods
from pymc_lowrank.data.column_types import ColumnType, is_text, nearest_levels
from pymc_lowrank.data.identifiers import why_left_out
from pymc_lowrank.data.kinds import VARIABLES, has_one_scale
from pymc_lowrank.data.labels import find, show
from pymc_lowrank.data.observations import Observations, number_cells
from pymc_lowrank.data.scaling import Standardize
from pymc_lowrank.data.support import (
    MOST_LEVELS,
    Support,
    count_values,
    has_few_levels,
    is_whole,
    read_support,
)
from pymc_lowrank.data.suspects import find_fences
from pymc_lowrank.data.treatment import ASKED, TEXT, Quantity, Treatment
from pymc_lowrank.likelihoods import AUTO, Family
from pymc_lowrank.likelihoods.binary import Binary
from pymc_lowrank.likelihoods.by_column import MEMBERS, by_column
from pymc_lowrank.likelihoods.categorical import Categorical
from pymc_lowrank.likelihoods.family import Tables
from pymc_lowrank.likelihoods.margin import Margin
from pymc_lowrank.likelihoods.normal import Normal
from pymc_lowrank.likelihoods.ordinal import Ordinal

CONTINUOUS, INTEGER = "continuous", "integer"
# What a learned margin is called, by its support. As a whole table's likelihood, the last two are
# the families with free cut points.
_MARGINS = CONTINUOUS, INTEGER, Binary.name, Ordinal.name
_LEARNED = AUTO, Margin.name, CONTINUOUS, INTEGER, Categorical.name
# So many repeated cells are not all equal by chance.
_COPIES = 20

type Likelihood = str | type[Family] | Mapping[Any, Any]


def names_of(likelihood: Likelihood) -> Any:
    """Check a likelihood, or one for each of some columns, and write it as names."""
    if isinstance(likelihood, Mapping):
        return {label: None if own is None else names_of(own) for label, own in likelihood.items()}
    is_learned = isinstance(likelihood, str) and likelihood in _LEARNED
    return likelihood if is_learned else likelihoods.find(likelihood).name


def implied_kind(likelihood: Any, table: Observations) -> str | None:
    """Give the kind of table that a likelihood is for, if it is for only one."""
    if (
        isinstance(likelihood, Mapping)
        or likelihood == Categorical.name
        or not has_one_scale(table)
    ):
        return VARIABLES
    return None if likelihood in _LEARNED or likelihoods.find(likelihood).is_scaled else "shared"


def _automatic(kind: ColumnType | None, distinct: np.ndarray, counts: np.ndarray) -> str:
    has_levels = kind is not None and "levels" in kind
    count = len(kind["numbers"]) if kind and has_levels else len(distinct)
    if count == 2 and (has_levels or counts.sum() > 3):
        return Binary.name
    if kind and has_levels and count <= MOST_LEVELS:
        return Ordinal.name if getattr(kind["levels"], "ordered", False) else Categorical.name
    if count > 2 and has_few_levels(count, counts.sum()):
        return Ordinal.name
    return INTEGER if is_whole(distinct) else CONTINUOUS


def _support(
    family: str, what: str, kind: ColumnType | None, values: tuple[np.ndarray, np.ndarray],
    bounds: Any, was_asked: bool,
) -> Support:  # fmt: skip
    """Find the values that a column can take under a learned margin, or as classes."""
    distinct, counts = values
    if len(distinct) < 2:
        raise ValueError(f"{what} needs two distinct values to be {family}.")
    if family in (CONTINUOUS, INTEGER):
        low, high = bounds or (None, None)
        if (low is not None and low > distinct[0]) or (high is not None and high < distinct[-1]):
            raise ValueError(
                f"{what} runs from {distinct[0]:g} to {distinct[-1]:g}, beyond its bounds {bounds}."
            )
        if family == INTEGER and not is_whole(distinct):
            raise ValueError(f"{what} has values that are not whole, so it cannot be {family}.")
        support = read_support(
            distinct, counts, (low, high), not (was_asked and family == CONTINUOUS)
        )
        return replace(support, step=min(support.step, 1.0)) if was_asked else support
    levels = kind["numbers"] if kind and "levels" in kind else distinct
    if len(levels) > (most := 2 if family == Binary.name else MOST_LEVELS):
        raise ValueError(
            f"{what} has {len(levels):,} distinct values, and to be {family} it may have {most}."
        )
    return Support.of_levels(levels)


def _quantity(
    label: Any,
    kind: ColumnType | None,
    values: np.ndarray,
    asked: str | None,
    options: dict[str, Any],
) -> Quantity:
    """Decide on one variable or, with no label, on the quantity of a whole matrix."""
    what = "The table" if options["is_shared"] else f"The column {show(label)}"
    (distinct, counts), fences = count_values(values), (-np.inf, np.inf)
    if asked is None:
        return Quantity(None, width=0, note=ASKED, label=str(label))
    if options["leaves_out"] and (note := why_left_out(label, kind, distinct, counts)):
        return Quantity(None, width=0, note=note, label=str(label))
    if kind and len(kind.get("numbers", ())):  # Any other level, in new data, has a higher number.
        fences = float(kind["numbers"][0]), float(kind["numbers"][-1])
    elif options["screens"] and asked != Categorical.name:
        fences = find_fences(distinct, counts)
        usual = (fences[0] <= distinct) & (distinct <= fences[1])
        distinct, counts = distinct[usual], counts[usual]
    family = asked
    if asked in (AUTO, Margin.name):
        family = _automatic(kind, distinct, counts) if len(distinct) > 1 else Normal.name
        if options["bounds"] or (family == Categorical.name and options["is_shared"]):
            family = INTEGER if is_whole(distinct) else CONTINUOUS
    elif kind and is_text(kind) and asked not in (Binary.name, Categorical.name):
        is_ordered = asked == Ordinal.name and hasattr(kind["levels"], "ordered")
        if not (is_ordered or (options["is_plain"] and kind["levels"].ordered)):
            raise ValueError(
                f"{what} holds text, which cannot be {asked}. To put its levels in order, use "
                "`astype(pd.CategoricalDtype([...], ordered=True))`."
            )
    if family not in (*_MARGINS, Categorical.name) or options["is_plain"]:
        if options["bounds"]:
            raise ValueError(
                f"{what} is {family}, and `bounds` are for {CONTINUOUS} or {INTEGER} values."
            )
        return Quantity(family, fences=fences, label=str(label))
    support = _support(family, what, kind, (distinct, counts), options["bounds"], asked in _MARGINS)
    names = [f"{level:.15g}" for level in support.levels]
    if kind and "levels" in kind and support.levels:
        names = list(
            map(str, kind["levels"][nearest_levels(np.array(support.levels), kind["numbers"])])
        )
    width = len(support.levels) if family == Categorical.name else 1
    return Quantity(family, support, width, fences, TEXT * is_text(kind), str(label), tuple(names))


def _by_position(table: Observations, given: Any) -> dict[int, Any]:
    positions = (find(table.col_labels, [label], "column").item() for label in given)
    return dict(zip(positions, given.values(), strict=True))


def _has_only_copies(table: Observations) -> bool:
    """Tell a table in which many cells are repeated, and none with a different value."""
    if not table.has_replicates:
        return False
    numbers, count = number_cells(table.rows, table.cols, table.shape[1])
    last = np.empty(count)
    last[numbers] = table.values
    return len(table) - count >= _COPIES and bool((last[numbers] == table.values).all())


def treat(
    table: Observations, kind: str, likelihood: Any, bounds: Any, screens: bool, keeps_all: bool
) -> Treatment:
    """Decide what to do with each column.

    Parameters
    ----------
    table : Observations
    kind : "variables" or "shared"
    likelihood : str or dict
        From `names_of`.
    bounds : tuple, dict of tuples, or None
    screens : bool
        Keep suspect values and copied lines from the model.
    keeps_all : bool
        Leave no column out.
    """
    is_named = isinstance(likelihood, Mapping)
    is_plain = not is_named and likelihood not in _LEARNED and has_one_scale(table)
    options: dict[str, Any] = {
        "screens": screens,
        "is_plain": is_plain,
        "is_shared": kind != VARIABLES,
    }
    copies = screens and not table.is_constant and _has_only_copies(table)
    if kind != VARIABLES:
        if implied_kind(likelihood, table) == VARIABLES or isinstance(bounds, Mapping):
            raise ValueError(
                'columns="shared" is for one quantity. It does not go with unordered text, or with '
                "a likelihood or bounds for each column."
            )
        own = table.types[0] if is_text(table.types.get(0)) else None
        options |= {"leaves_out": False, "bounds": bounds}
        return Treatment(kind, [_quantity("", own, table.values, likelihood, options)], copies)
    asked = _by_position(table, likelihood) if is_named else {}
    limits = _by_position(table, bounds) if isinstance(bounds, Mapping) else {}
    quantities = []
    for j, (label, values) in enumerate(zip(table.col_labels, table.by_column(), strict=True)):
        own = table.types.get(j)
        usual = AUTO if is_named or (is_text(own) and not is_plain) else likelihood
        options["leaves_out"] = asked.get(j, AUTO) == AUTO and not keeps_all
        options["bounds"] = limits.get(j) if isinstance(bounds, Mapping) or is_text(own) else bounds
        quantities.append(_quantity(label, own, values, asked.get(j, usual), options))
    if not any(quantity.width for quantity in quantities):
        raise ValueError(
            f"No column can be modelled: {show(table.col_labels[0])}, for one, is left out "
            f"({quantities[0].note}). Name a family for it in `likelihood` to keep it."
        )
    return Treatment(kind, quantities, copies)


def _member(quantity: Quantity) -> type[Family] | None:
    if quantity.family in _MARGINS[:2] or (quantity.family in _MARGINS and quantity.support.levels):
        return Margin
    return None if quantity.family is None else likelihoods.find(quantity.family)


def family_of(treatment: Treatment) -> type[Family]:
    """Give the family of a whole table."""
    found = {member for member in map(_member, treatment.quantities) if member}
    members: Any = tuple(sorted(found, key=lambda member: member.name))
    if len(members) > 1 and (linked := [m.name for m in members if m.targets == "linked"]):
        raise ValueError(f'{linked[0]!r} is for a whole matrix. For a column, use "{CONTINUOUS}".')
    return by_column(members)


def tables_of(
    family: type[Family], treatment: Treatment, fitted: Observations, standardize: Standardize
) -> Tables:
    """Make the constants of a table's family, with `loc` and `scale`."""
    members, matrix = getattr(family, "members", (family,)), treatment.matrix(fitted)
    chosen = np.array([members.index(m) if (m := _member(q)) else -1 for q in treatment.quantities])
    owners = chosen[treatment.owners(treatment.sources(fitted.shape[1]))]
    tables: Tables = {MEMBERS: (("col",), owners)} if len(members) > 1 else {}
    loc, scale = np.zeros(len(owners)), np.ones(len(owners))
    for k, member in enumerate(members):
        tables |= member.tables(fitted, treatment, np.flatnonzero(chosen == k))
        # Counts have one intercept, so in a mixed table each of their columns is taken apart.
        is_apart = len(members) > 1 and member.targets == "corrected"
        for cols in (
            np.flatnonzero(owners == k)[:, None] if is_apart else [np.flatnonzero(owners == k)]
        ):
            own = matrix if len(cols) == len(owners) else matrix.subset(np.isin(matrix.cols, cols))
            loc[cols], scale[cols] = (part[cols] for part in member.scaling(own, standardize))
    return tables | {"loc": (("col",), loc), "scale": (("col",), scale)}
