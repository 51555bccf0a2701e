"""The noise levels of rows or columns, for families in whose density they are not conjugate."""

from dataclasses import replace
from typing import Any

import numpy as np

from pymc_lowrank.likelihoods.family import Family


def sums_by_row(values: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """Add up an array of cells x draws into one of `count` rows x draws."""
    draws = values.shape[1]
    bins = rows if draws == 1 else (rows[:, None] * draws + np.arange(draws)).ravel()
    return np.bincount(bins, values.ravel(), count * draws).reshape(count, draws)


def step_precisions(
    cells: Family,
    x: np.ndarray,
    rows: np.ndarray,
    precisions: np.ndarray,
    shape: Any,
    rate: Any,
    rng: np.random.Generator,
) -> np.ndarray:
    """Move each row's precision, as rows x draws, by Metropolis under a Gamma prior."""
    counts = np.bincount(rows[cells.heads], minlength=len(precisions))[:, None]
    step = 2.4 / np.sqrt(shape + counts / 4) * rng.standard_normal(precisions.shape)
    moved = replace(cells, sd=cells.sd * np.exp(-step / 2).take(rows, axis=0))
    gain = sums_by_row(moved.logpdf(x) - cells.logpdf(x), rows[cells.heads], len(precisions))
    gain += shape * step - rate * precisions * np.expm1(step)
    return precisions * np.exp(step * (gain > -rng.standard_exponential(gain.shape)))
