"""Results for every column of some rows: completed tables and the best cells of each row."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_lowrank import _memory
from pymc_lowrank._checks import check_count
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.likelihoods import Family
from pymc_lowrank.results.columns import are_classes, are_numbers, likeliest
from pymc_lowrank.results.extra import Extra
from pymc_lowrank.results.posterior import Posterior
from pymc_lowrank.results.row_means import row_means
from pymc_lowrank.results.trace import ALL

# Cells in one block of rows. Matrix products like large blocks; cell by cell, small ones will do.
_PRODUCT_BLOCK, _CELL_BLOCK = 1 << 25, 1 << 21


def _blocks(count: int, width: int, cells: int) -> Iterator[slice]:
    step = max(cells // width, 1)
    return (slice(start, start + step) for start in range(0, count, step))


def _grid(rows: np.ndarray, cols: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.repeat(rows, len(cols)), np.tile(cols.astype(np.int32), len(rows))


def _holes(posterior: Posterior, is_wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the missing cells of some columns, a block of rows at a time."""
    data = posterior.observations
    seen = _seen(data)
    for block in _blocks(*data.shape, _CELL_BLOCK):
        rows, cols = np.nonzero(is_wanted & ~seen[block].toarray())
        if len(rows):
            yield rows + block.start, cols


def _seen(data: Observations) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(data), bool), (data.rows, data.cols)), data.shape)


def _has_row_means(posterior: Posterior, extra: Extra) -> bool:
    """Tell whether the means of whole rows can be had from matrix products."""
    is_plain = extra is None and not (posterior.description.has_extra_terms or posterior.residuals)
    is_alike = posterior.family.has_block_mean(posterior.given(slice(1)))
    return (
        is_plain
        and is_alike
        and posterior.treatment.is_one_to_one
        and bool(are_numbers(posterior).all())
    )


def _check_extra(extra: Extra) -> None:
    if not callable(extra) and np.ndim(extra):  # type: ignore[arg-type]
        raise ValueError("For whole rows, `extra` must be a function of (rows, cols) or a number.")


def scores(
    posterior: Posterior, rows: np.ndarray, quantile: float | None, noise: bool, extra: Extra
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the posterior mean, or a quantile, of whole rows, a block of `rows` at a time."""
    _check_extra(extra)
    width, cols = posterior.observations.shape[1], np.flatnonzero(are_numbers(posterior))
    if quantile is None and _has_row_means(posterior, extra):
        for block in _blocks(len(rows), width, _PRODUCT_BLOCK):
            picked = rows[block]
            run = slice(picked[0], picked[-1] + 1) if (np.diff(picked) == 1).all() else picked
            yield block, row_means(posterior, run)
        return

    def score(cells: Family, _: np.ndarray) -> np.ndarray:
        return cells.average() if quantile is None else cells.summary([quantile], noise)[:, 2]

    for block in _blocks(len(rows), width, _CELL_BLOCK):
        table = np.full((len(rows[block]), width), -np.inf)
        table[:, cols] = posterior.map(score, *_grid(rows[block], cols), ALL, extra).reshape(
            len(table), -1
        )
        yield block, table


def _require_tables(posterior: Posterior, count: int) -> None:
    m, n = posterior.observations.shape
    per_cell = 16 if posterior.observations.layout["kind"] == "sparse" else 8
    tables = "A full table" if count == 1 else f"{count} full tables"
    advice = "Use `predict` for the cells you need, or `top_n`."
    _memory.require(per_cell * count * m * n, f"{tables} of {m:,} x {n:,}", advice)


def impute(posterior: Posterior, extra: Extra) -> Any:
    """Fill the missing cells with their posterior means, or with their likeliest levels."""
    _check_extra(extra)
    _require_tables(posterior, 1)
    table, is_class = np.full(posterior.observations.shape, np.nan), are_classes(posterior)
    if _has_row_means(posterior, extra):
        for block, means in scores(posterior, np.arange(len(table)), None, False, extra):
            table[block] = means
    else:
        for cells in _holes(posterior, are_numbers(posterior) & ~is_class):
            table[cells] = posterior.map(lambda at, _: at.average(), *cells, ALL, extra)
    for cells in _holes(posterior, is_class) if is_class.any() else ():
        table[cells] = likeliest(posterior, *cells, extra)
    return posterior.observations.fill(table, copy=False)


def imputations(
    posterior: Posterior, count: int, rng: np.random.Generator, extra: Extra
) -> list[Any]:
    """Fill the missing cells `count` times, each from one posterior draw plus noise."""
    check_count("The number of imputations, one a draw,", count, most=posterior.samples)
    _check_extra(extra)
    _require_tables(posterior, count)
    data, draws = posterior.observations, spaced(posterior, count)
    tables = np.full((count, *data.shape), np.nan)
    for rows, cols in _holes(posterior, posterior.treatment.is_modelled(np.arange(data.shape[1]))):
        for cells, predictive in posterior.chunks(rows, cols, draws, extra):
            tables[:, rows[cells], cols[cells]] = predictive.sample(rng).T
    return [data.fill(table, copy=False, drawn=True) for table in tables]


def spaced(posterior: Posterior, count: int) -> slice:
    """Pick samples that are as far apart, and so as independent, as they can be."""
    step = posterior.samples // count
    return slice(step - 1, count * step, step)


def top_n(
    posterior: Posterior,
    n: int,
    rows: np.ndarray,
    blocks: Iterator[tuple[slice, np.ndarray]],
    exclude_seen: bool,
) -> pd.DataFrame:
    """List the `n` highest scores of each of `rows`, given their scores by block."""
    data = posterior.observations
    n = min(n, data.shape[1])
    seen = _seen(data)
    best, values = np.empty((len(rows), n), np.intp), np.empty((len(rows), n))
    for block, table in blocks:
        if exclude_seen:
            table[seen[rows[block]].tocoo().coords] = -np.inf
        for part in _blocks(len(table), data.shape[1], _CELL_BLOCK):
            picked = np.sort(np.argpartition(table[part], -n, axis=1)[:, -n:], axis=1)
            score = np.take_along_axis(table[part], picked, axis=1)
            order = np.argsort(-score, axis=1, kind="stable")
            best[block][part] = np.take_along_axis(picked, order, axis=1)
            values[block][part] = np.take_along_axis(score, order, axis=1)
    row, place = np.nonzero(values > -np.inf)
    return pd.DataFrame(
        {
            "row": data.row_labels.to_flat_index()[rows[row]],
            "col": data.col_labels.to_flat_index()[best[row, place]],
            "rank": place + 1,
            "score": values[row, place],
        }
    )
