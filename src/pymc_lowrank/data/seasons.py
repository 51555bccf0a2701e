"""What the values say of time: whether neighbours are correlated, and with which periods."""

import re

import numpy as np
import pandas as pd
from scipy import fft
from scipy.stats import rankdata

from pymc_lowrank.data.kinds import SHARED
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.data.times import Clock, read_clock, read_dates, years_of

TIMES = {None: (), "row": ("row",), "col": ("col",), "both": ("row", "col")}
# With a smaller share of their cells observed, series seldom have two neighbours to compare.
SPARSEST = 0.05
# Periods and likeness are found from the fullest series alone, with about this many cells.
_CELLS = 1_000_000
# Neighbours are clearly correlated above this, if that is this many sds above a random order's.
_CORRELATED, _SURE, _SHUFFLES = 0.3, 3.5, 30
# Of two such sides, the weaker is in time too if it has this share of the other's correlation.
_COMPARABLE = 0.8
# The least peak in the autocorrelation that counts as a season.
_PEAK = 0.1
# The fewest steps in which a season could show twice.
_SHORTEST = 8
_PART_OF_A_YEAR = re.compile(r"\d{4}[-_ ]?[QMW]\d\d?")


def _fullest(data: Observations, places: np.ndarray) -> np.ndarray:
    """Lay the fullest rows out as ranks, with each column at its place and NaN for a hole."""
    width = places.max() + 1
    rows = np.argsort(-data.counts[0], kind="stable")[: max(_CELLS // width, 3)]
    lines = np.full(data.shape[0], -1)
    lines[rows] = np.arange(len(rows))
    own = data.subset(lines[data.rows] >= 0)
    cells, size = lines[own.rows] * width + places[own.cols], len(rows) * width
    with np.errstate(invalid="ignore"):
        table = np.bincount(cells, rankdata(own.values), size) / np.bincount(cells, None, size)
    return table.reshape(-1, width)


def _centred(table: np.ndarray, axis: int) -> np.ndarray:
    counts = np.isfinite(table).sum(axis, keepdims=True)
    return table - np.nansum(table, axis, keepdims=True) / counts.clip(1)


def _likeness(data: Observations, clock: Clock) -> float:
    """Give the correlation of adjacent columns if it is clear, and otherwise 0.

    Their means are left out, since mere sorting can put those in order.
    """
    table = _centred(_centred(_fullest(data, clock.places), 1), 0)
    seen = np.isfinite(table)
    table, seen = np.nan_to_num(table).T[seen.any(axis=0)], seen.T[seen.any(axis=0)]

    def correlation(order: np.ndarray) -> float:
        first, second = table[order[1:]] * seen[order[:-1]], table[order[:-1]] * seen[order[1:]]
        return np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-300)

    if (found := correlation(np.arange(len(table)))) < _CORRELATED:
        return 0.0
    rng = np.random.default_rng(0)
    by_chance = [correlation(rng.permutation(len(table))) for _ in range(_SHUFFLES)]
    return found * (found - np.mean(by_chance) > _SURE * np.std(by_chance))


def _is_dated(labels: pd.Index, dim: str) -> bool:
    is_dated = labels.dtype.kind == "m" or read_dates(labels) is not None
    if not is_dated and years_of(labels) is not None:
        # The IDs of rows can look like years, so rows must be named or written as nothing else is.
        is_named = re.search("year|yr", str(labels.name), re.IGNORECASE)
        is_dated = (
            dim == "col" or bool(is_named) or all(map(_PART_OF_A_YEAR.fullmatch, map(str, labels)))
        )
    return is_dated and read_clock(labels) is not None


def choose_time(table: Observations, kind: str, taken: set[str]) -> str | None:
    """Find the sides that are ordered in time, among those that are not `taken`."""
    sides = {"row": table.row_labels} | ({"col": table.col_labels} if kind == SHARED else {})
    sides = {dim: labels for dim, labels in sides.items() if dim not in taken}
    found = [dim for dim, labels in sides.items() if _is_dated(labels, dim)]
    if not found and kind == SHARED and len(table) >= SPARSEST * table.shape[0] * table.shape[1]:
        alike = {
            dim: _likeness(table if dim == "col" else table.transpose(), clock)
            for dim, labels in sides.items()
            if (clock := read_clock(labels)) and clock.is_even
        }
        found = [dim for dim, own in alike.items() if own > _COMPARABLE * max(alike.values())]
    return "both" if len(found) == 2 else next(iter(found), None)


def _autocorrelation(table: np.ndarray) -> np.ndarray:
    """Pool the rows' autocorrelations, up to half of their length."""
    table, width = _centred(table, 1), table.shape[1]
    seen, table = np.isfinite(table), np.nan_to_num(table)
    table /= np.sqrt((table**2).sum(1, keepdims=True) / seen.sum(1, keepdims=True).clip(1)).clip(
        1e-9
    )
    sums, pairs = (
        fft.irfft((np.abs(fft.rfft(own, 2 * width)) ** 2).sum(axis=0))[: width // 2 + 2]
        for own in (table, seen)
    )
    return sums / np.maximum(pairs, 1 + pairs[0] / 20)


def find_periods(data: Observations, clock: Clock) -> list[float]:
    """Find up to two periods of the columns: the calendar's, or else the autocorrelation's."""
    span = clock.ticks.max() + 1
    if known := [period for period in clock.periods if 3 <= period <= span / 2]:
        return known[:2]
    if not clock.is_even or not _SHORTEST <= span <= 2 * len(clock.ticks):
        return []
    table = _fullest(data, clock.ticks.round().astype(np.intp))
    # A trend hides a season in the levels, and noise hides a smooth one in the changes.
    for own in table, np.diff(table):
        values = _autocorrelation(own)
        floor = max(_PEAK, 3.5 / span**0.5)
        rises = np.minimum(values, values - np.minimum.accumulate(values))
        is_peak = (values[1:-1] > values[:-2]) & (values[1:-1] >= values[2:])
        lags = 1 + np.flatnonzero(is_peak & (rises[1:-1] > floor))
        if not (lags := lags[lags >= 3]).size:
            continue
        first = lags[np.argmax(rises[lags] >= 0.8 * rises[lags].max())]
        near = np.arange(first, min(int(1.3 * first) + 1, len(values)))
        first = int(near[values[near].argmax()])
        return [first, *(first * times for times in _longer_season(values[first::first]))]
    return []


def _longer_season(multiples: np.ndarray) -> list[int]:
    """Find how many periods make a longer one, from the autocorrelation at their multiples."""
    peaks = multiples[1:-1] - (multiples[:-2] + multiples[2:]) / 2
    gains = np.array([peaks[times - 2 :: times].mean() for times in range(3, len(multiples))])
    if not gains.size or gains.max() < _PEAK / 4:
        return []
    return [3 + int(np.argmax(gains > gains.max() / 2))]
