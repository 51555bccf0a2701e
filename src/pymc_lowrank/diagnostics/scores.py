"""Scores on held-out cells."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from pymc_lowrank._checks import check_share
from pymc_lowrank.data.blocks import number_blocks
from pymc_lowrank.data.kinds import VARIABLES, choose_kind
from pymc_lowrank.data.labels import UnknownLabelError
from pymc_lowrank.data.limits import limit_at, read_limit
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.diagnostics.source import as_posterior
from pymc_lowrank.likelihoods import Family
from pymc_lowrank.results.columns import are_classes, are_numbers, likeliest
from pymc_lowrank.results.extra import Extra, extra_at
from pymc_lowrank.results.posterior import Posterior
from pymc_lowrank.results.trace import ALL

_COLUMNS = ["value", "mean", "log_density", "crps", "below", "cdf"]


def _crps(draws: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Estimate E|X - x| - E|X - X'| / 2 without bias, from draws of X as cells x draws."""
    errors, size = np.sort(draws - x[:, None]), draws.shape[1]
    pairs = np.vecdot(errors, 2.0 * np.arange(size) + 1 - size) / max(size * (size - 1), 1)
    return np.abs(errors).mean(axis=1) - pairs


def _locate(
    posterior: Posterior, test: Observations
) -> tuple[Observations, np.ndarray, np.ndarray]:
    """Keep the test cells of modelled columns, number their text as the fit does, and find them."""
    try:
        rows, cols = posterior.observations.locate(*test.cell_labels)
    except UnknownLabelError as error:
        raise UnknownLabelError(
            f"{error} To score rows or columns that have no training data, read all the data as "
            "one Observations and divide it with split() or subset()."
        ) from None
    partners, kept = np.full(test.shape[1], -1), posterior.treatment.is_modelled(cols)
    partners[test.cols[kept]] = cols[kept]
    if not kept.any():
        raise ValueError("All the test cells are in columns that were left out of the model.")
    test = test.in_terms_of(posterior.observations, partners)
    return (test, rows, cols) if kept.all() else (test.subset(kept), rows[kept], cols[kept])


def _test_limits(
    fit: Any, test: Observations, cols: np.ndarray, given: dict[str, Any]
) -> list[np.ndarray]:
    """Give the censoring limits at the test cells: those `given`, or else the model's."""
    posterior = as_posterior(fit)
    posterior.check_takes_limits(**given)

    def at_cells(side: str, limit: Any) -> np.ndarray:
        if limit is not None:
            return limit_at(read_limit(test, side, limit), test.cols)
        if (fitted := posterior.limit(side)).dims != ("cell",):
            return limit_at(fitted, cols)
        if np.ndim(table := getattr(fit, "options", {}).get(side, 0)) == 2:
            return at_cells(side, table)
        raise ValueError(f"The model's `{side}` limits vary by cell, so give the test cells' too.")

    return [at_cells(side, limit) for side, limit in given.items()]


def _cell_scores(
    fit: Any, test: Observations, rng: np.random.Generator, extra: Extra, **limits: Any
) -> tuple[Observations, pd.DataFrame]:
    """Return the cells that can be scored, and their scores. Classes have no errors in numbers."""
    posterior = as_posterior(fit)
    test, rows, cols = _locate(posterior, test)
    lower, upper = _test_limits(fit, test, cols, limits)
    values = test.values.clip(lower, upper)
    seed = int(rng.integers(1 << 62))

    def piece(at: Family, cells: np.ndarray) -> np.ndarray:
        x, recorded = values[cells], posterior.censor(at, lower[cells], upper[cells])
        mean = at.average().clip(lower[cells], upper[cells])
        density = logsumexp(recorded.logpdf(x), axis=1) - np.log(posterior.samples)
        # A generator for each piece keeps the result the same on any number of threads.
        crps = _crps(recorded.sample(np.random.default_rng([seed, cells[0]])), x)
        cdf = recorded.cdf(x).mean(axis=1)
        below = recorded.below(x).mean(axis=1) if recorded.is_discrete else cdf
        return np.column_stack([x, mean, density, crps, below, cdf])

    table = pd.DataFrame(posterior.map(piece, rows, cols, ALL, extra), columns=_COLUMNS)
    table.loc[~are_numbers(posterior)[cols], ["mean", "crps"]] = np.nan
    if (own := are_classes(posterior)[cols]).any():
        guesses = likeliest(
            posterior, rows[own], cols[own], extra_at(extra, own, posterior.samples)
        )
        table.loc[own, "is_wrong"] = 1.0 * (guesses != values[own])
    return test, table


def _coverage(table: pd.DataFrame, prob: float) -> float:
    """Return the share of PIT values in the central interval, averaged over their jitter."""
    low, high = (1 - prob) / 2, (1 + prob) / 2
    below, cdf = table["below"].to_numpy(), table["cdf"].to_numpy()
    inside = np.where(np.isnan(cdf), np.nan, (low <= cdf) & (cdf <= high))
    overlap = cdf.clip(low, high) - below.clip(low, high)
    return np.divide(overlap, cdf - below, inside, where=cdf > below).mean()


def _span(value_range: Any, values: np.ndarray) -> float:
    if value_range is None:
        return (float(np.ptp(values)) if len(values) else 0) or np.nan
    ends = np.asarray(value_range, np.float64)
    span = ends[1] - ends[0] if ends.shape == (2,) else ends
    if span.ndim or not 0 < span < np.inf:
        raise ValueError(f"value_range must be (lowest, highest) or a width, not {value_range!r}.")
    return float(span)


def score_cells(
    fit: Any,
    test: Any,
    *,
    lower: Any = None,
    upper: Any = None,
    random_seed: Any = 0,
    extra: Extra = None,
) -> pd.DataFrame:
    """Score each held-out value. The arguments are those of `score`.

    Returns
    -------
    DataFrame
        Columns row, col, value, mean, log_density, crps and pit. The PIT is the predicted
        probability of a lower value, and is uniform if the fit is calibrated. For a class or a
        censored value it is drawn uniformly across the jump in the CDF. Text has no mean or crps.
        If there are classes, is_wrong says whether their likeliest level is not the true one.
    """
    test, rng = Observations.coerce(test), np.random.default_rng(random_seed)
    test, table = _cell_scores(fit, test, rng, extra, lower=lower, upper=upper)
    below, cdf = table.pop("below"), table.pop("cdf")
    table["pit"] = below + (cdf - below) * rng.random(len(test))
    table["value"] = test.entries(test.cols, table["value"].to_numpy())
    return test.to_frame().drop(columns="value").join(table)


def score(
    fit: Any,
    test: Any,
    *,
    prob: float = 0.9,
    value_range: float | tuple[float, float] | None = None,
    lower: Any = None,
    upper: Any = None,
    random_seed: Any = 0,
    extra: Extra = None,
) -> pd.Series:
    """Score predictions on held-out values, in the data's units.

    Parameters
    ----------
    fit : Fit, DataTree or fitted baseline
        A baseline has no predictive distribution, and gets NaN for the last three scores.
    test : Observations, or anything that `Observations.from_matrix` takes
        It is matched to the fit by label.
    prob : float
        The probability of the central intervals whose coverage is wanted.
    value_range : (lowest, highest) or float, optional
        NMAE is the MAE divided by this range, by default that of the test values.
    lower, upper : optional
        The test cells' censoring limits, in any form that `complete` takes. They are needed only
        if the model's were given one for each observation.
    random_seed : int or Generator, optional
        The CRPS is estimated from one simulated value for each posterior draw.
    extra : number, array or function, optional
        Hand-written terms; see `Fit.predict`.

    Returns
    -------
    Series
        rmse, mae and nmae of the predicted mean, then the mean log_density (higher is better),
        crps (lower is better) and coverage. A class that straddles an end of the interval counts
        in part, so that coverage is `prob` for any calibrated fit. All but log_density are over
        the cells of numbers. With columns in different units, `scaled_rmse` follows: each error
        counts in sds of its column's test values. With classes, `error_rate` does.
    """
    check_share("prob", prob)
    test = Observations.coerce(test)
    if hasattr(fit, "predict") and not hasattr(fit, "posterior"):
        test.require_numbers(type(fit).__name__)
        table = pd.DataFrame({"value": test.values, "mean": fit.predict(*test.cell_labels)})
        table, is_mixed = table.reindex(columns=_COLUMNS), choose_kind(test) == VARIABLES
    else:
        rng = np.random.default_rng(random_seed)
        test, table = _cell_scores(fit, test, rng, extra, lower=lower, upper=upper)
        is_mixed = as_posterior(fit).treatment.kind == VARIABLES
    is_number = table["crps"].notna() | table["log_density"].isna()
    numbers, cols = table[is_number], test.cols[is_number]
    errors = (numbers["mean"] - numbers["value"]).abs()
    mae = errors.mean(skipna=False)
    scores = {"rmse": (errors**2).mean(skipna=False) ** 0.5, "mae": mae}
    scores["nmae"] = mae / _span(value_range, numbers["value"].to_numpy())
    scores |= {"log_density": table["log_density"].mean(), "crps": numbers["crps"].mean()}
    scores["coverage"] = _coverage(numbers if len(numbers) else table, prob)
    if is_mixed:
        spreads = numbers["value"].groupby(cols).transform("std")
        scores["scaled_rmse"] = ((errors / spreads)[spreads > 0] ** 2).mean() ** 0.5
    if "is_wrong" in table:
        scores["error_rate"] = table["is_wrong"].mean()
    return pd.Series(scores, name="score", dtype=np.float64)


def score_blocks(
    fit: Any,
    test: Any,
    blocks: int | str,
    *,
    prob: float = 0.9,
    random_seed: Any = 0,
    extra: Extra = None,
) -> pd.DataFrame:
    """Compare the total of the held-out numbers in each block with its posterior.

    Parameters
    ----------
    fit : Fit or DataTree
    test : Observations, or anything that `Observations.from_matrix` takes
    blocks : int or str
        As for `Observations.split`. "last" makes one block of each series' test cells.
    prob : float
        The probability within the central interval.
    random_seed : int or Generator, optional
    extra : number, array or function, optional
        Hand-written terms; see `Fit.predict`.

    Returns
    -------
    DataFrame
        A line for each block, with the row and col of its first cell, its number of `cells`, their
        `total`, and that total's posterior `mean`, `lower`, `upper` and `pit`.
    """
    check_share("prob", prob)
    posterior, rng = as_posterior(fit), np.random.default_rng(random_seed)
    test, rows, cols = _locate(posterior, Observations.coerce(test))
    if not (own := are_numbers(posterior)[cols]).any():
        raise ValueError("None of the test cells holds a number, so they have no totals.")
    data, extra = posterior.observations, extra_at(extra, own, posterior.samples)
    test = Observations(rows[own], cols[own], test.values[own], data.row_labels, data.col_labels)
    constants = posterior.idata["constant_data"]
    time = next((dim for dim in ("col", "row") if f"{dim}_lags" in constants), "auto")
    numbers, count = number_blocks(test, blocks, time)
    draws, totals = np.zeros((count, posterior.samples)), np.bincount(numbers, test.values)
    limits = _test_limits(fit, test, test.cols, {"lower": None, "upper": None})
    for cells, at in posterior.chunks(test.rows, test.cols, ALL, extra):
        recorded = posterior.censor(at, *(limit[cells] for limit in limits))
        np.add.at(draws, numbers[cells], recorded.sample(rng))
    # The total's rank among the draws, with ties and the gaps between ranks filled at random.
    below, ties = ((compare(draws, totals[:, None])).sum(axis=1) for compare in (np.less, np.equal))
    lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=1)
    row, col = test.subset(np.unique(numbers, return_index=True)[1]).cell_labels
    table = {
        "row": row.to_flat_index(),
        "col": col.to_flat_index(),
        "cells": np.bincount(numbers),
        "total": totals,
    }
    table |= {"mean": draws.mean(axis=1), "lower": lower, "upper": upper}
    return pd.DataFrame(
        table | {"pit": (below + (ties + 1) * rng.random(count)) / (posterior.samples + 1)}
    )
