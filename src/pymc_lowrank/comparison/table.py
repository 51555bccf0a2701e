"""From the scores of each fit to one line for each method."""

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from pymc_lowrank._warnings import ConvergenceWarning
from pymc_lowrank.comparison.trial import MIXED_SCORES, SCORES

MEANS = [*SCORES, "rank", "seconds"]
# The scores that get paired differences, with the sign that makes lower better.
PAIRED = {"rmse": 1, "nmae": 1, "log_density": -1} | dict.fromkeys(MIXED_SCORES, 1)
BLANK = dict.fromkeys(MEANS, np.nan) | {"converged": False, "options": None, "error": "Interrupted"}


class FailedFitWarning(UserWarning):
    """Some fits of a comparison failed, or were never made."""


def summarise(names: list[Hashable], fits: list[dict[str, Any]], reference: Any) -> pd.DataFrame:
    """Average the fits, which are in order of method and then of fold."""
    lines = pd.DataFrame(fits)
    lines.index = pd.MultiIndex.from_product([range(len(names)), range(len(fits) // len(names))])
    by_method = lines.groupby(level=0)
    table = by_method[[score for score in (*MEANS, *MIXED_SCORES) if score in lines]].mean()
    for score, sign in ((score, sign) for score, sign in PAIRED.items() if score in lines):
        values = lines[score].unstack(0)
        base = _best(sign * values) if reference is None else names.index(reference)
        differences = values.sub(values[base], axis="index")
        table[f"{score}_diff"], table[f"{score}_diff_se"] = differences.mean(), differences.sem()
    table["folds"] = by_method["seconds"].count()
    table["converged"] = by_method["converged"].sum()
    table["options"] = _differing_options(lines["options"])
    table["error"] = by_method["error"].agg(lambda errors: next(filter(None, errors), ""))
    table.index = pd.Index(names, name="method", tupleize_cols=False)
    table.attrs["fits"] = fits
    return table


def _differing_options(options: pd.Series) -> pd.Series:
    """List each method's value of the options that are not the same for all."""
    known = options.dropna()
    # What is chosen from the data may also differ between one method's folds.
    values = pd.DataFrame(known.tolist(), known.index).fillna("default").groupby(level=0)
    by_method = values.agg(lambda folds: "/".join(sorted(set(folds))))
    differing = by_method.loc[:, by_method.nunique() > 1].to_dict("index")
    return pd.Series(
        ", ".join(f"{name}={value}" for name, value in differing.get(method, {}).items())
        for method in options.index.unique(0)
    )


def _best(losses: pd.DataFrame) -> Any:
    """Pick the lowest mean among the methods that finished the most folds."""
    means = losses.mean().where(losses.count() == losses.count().max())
    return means.fillna(np.inf).idxmin()


def report(table: pd.DataFrame, folds: int) -> None:
    """Warn once of the fits that failed, and once of those that did not converge."""
    failed = [
        f"{name!r} on {folds - line['folds']} of {folds} folds ({line['error']})"
        for name, line in table[table["folds"] < folds].iterrows()
    ]
    if failed:
        warnings.warn(f"No result for {'; '.join(failed)}", FailedFitWarning, stacklevel=3)
    if len(unsettled := table.index[table["converged"] < table["folds"]]):
        warnings.warn(
            f"Some fits of {', '.join(map(repr, unsettled))} had not converged, and may score "
            "better if run for longer. The column `converged` counts those that had.",
            ConvergenceWarning,
            stacklevel=3,
        )
