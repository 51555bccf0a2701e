"""Blocks of cells that lie together in time, to be held out or added up whole."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pymc_lowrank._checks import check_choice, check_count
from pymc_lowrank.data.times import are_times, clock_of, read_dates

LAST = "last"


def _along(data: Any, time: str | None) -> tuple[pd.Index, np.ndarray, np.ndarray]:
    """Give the labels of the side that is time, and each cell's time and series."""
    check_choice("time", time, ("auto", "row", "col", "both", None))
    if time not in ("row", "col"):
        time = "row" if are_times(data.row_labels) and not are_times(data.col_labels) else "col"
    if time == "row":
        return data.row_labels, data.rows, data.cols
    return data.col_labels, data.cols, data.rows


def steps_from_the_end(data: Any, time: str | None) -> np.ndarray:
    """Count, for each cell of some `Observations`, the later times that have any observations."""
    labels, times, _ = _along(data, time)
    return np.unique(-clock_of(labels).ticks[times], return_inverse=True)[1]


def number_blocks(data: Any, blocks: int | str, time: str | None) -> tuple[np.ndarray, int]:
    """Give each cell the number of its series' stretch of time, and count those."""
    labels, times, series = _along(data, time)
    if blocks == LAST:
        stretches = np.zeros(len(labels), np.int64)
    elif isinstance(blocks, Integral):
        stretches = clock_of(labels).places // check_count("blocks", blocks)
    elif not isinstance(blocks, str) or (dates := read_dates(labels)) is None:
        raise ValueError(
            f'blocks must be a number of steps, "last", or if the labels are dates a period such '
            f'as "D" or "M", and not {blocks!r}.'
        )
    else:
        stretches = pd.factorize(dates.tz_localize(None).to_period(blocks))[0]
    distinct, numbers = np.unique(
        series.astype(np.int64) * len(labels) + stretches[times], return_inverse=True
    )
    return numbers, len(distinct)
