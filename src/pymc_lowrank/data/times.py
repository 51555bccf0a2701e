"""Reading labels as times: their order, their gaps, and which lie a season apart."""

import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

_YEAR = re.compile(r"(?<!\d)((?:1[89]|20)\d\d)(?!\d)")
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ].*)?)?")
_SHORT_DATE, _ZONE = re.compile(r"\d\d?/\d\d?/\d\d"), re.compile(r":\d.*[Z+-]")
_DAY = 86_400.0
_CALENDAR_SECONDS = _DAY, 7 * _DAY, 365.25 * _DAY
# Numbers are evenly spaced if this share of their gaps are one step.
_EVEN = 0.9
# A point with nothing a season before it looks this many seasons back.
_SEASONS_BACK = 4


@dataclass(frozen=True)
class Clock:
    """The times of some labels, in steps of their usual gap.

    Attributes
    ----------
    ticks, wall : ndarray
        The time since the first label, and the same by a wall clock, which seasons follow.
    periods : tuple of float
        The lengths of a day, a week and a year, where the labels tell them.
    """

    ticks: np.ndarray
    wall: np.ndarray
    periods: tuple[float, ...] = ()

    @property
    def gaps(self) -> np.ndarray:
        """The time since the point before each, and one for the first."""
        order, gaps = np.argsort(self.ticks), np.ones(len(self.ticks))
        gaps[order[1:]] = np.diff(self.ticks[order])
        return gaps

    @property
    def places(self) -> np.ndarray:
        """Each point's place in the order of time."""
        return np.argsort(np.argsort(self.ticks))

    @property
    def is_even(self) -> bool:
        """Whether nearly all gaps are one step."""
        return bool(np.isclose(self.gaps, 1, rtol=0.02).mean() >= _EVEN)

    def earlier(self, steps: Iterable[int], seasons: Iterable[tuple[float, int]]) -> np.ndarray:
        """Give the positions of the points before each, as points x lags, with -1 for none.

        `steps` count points. Each of `seasons` is a period, and a number of points further back.
        A lag that finds no point takes that of a shorter season, or else the previous point.
        """
        order = np.argsort(self.ticks)
        wall, here = np.maximum.accumulate(self.wall[order]), np.arange(len(order))
        lags = [*regular_lags(len(order), steps).T]
        shorter: dict[int, np.ndarray] = {}
        for period, further in seasons:
            found = shorter.get(further, here - 1)
            for back in range(_SEASONS_BACK, 0, -1):
                match = wall.searchsorted(wall - back * period - 0.5).clip(max=len(wall) - 1)
                is_there = np.abs(wall[match] - wall + back * period) <= 0.5
                is_there &= (match >= max(further, 1)) & (match - further < here)
                found = np.where(is_there, match - further, found)
            lags.append(found)
            shorter[further] = found
        table = np.column_stack(lags)
        return np.where(table < 0, -1, order[table])[np.argsort(order)]


def regular_lags(count: int, lags: Iterable[int]) -> np.ndarray:
    """Give the table of earlier points for evenly spaced times in order."""
    here = np.arange(count)[:, None]
    return np.where(here >= np.array([*lags]), here - np.array([*lags]), here - 1)


def _parse(labels: pd.Index) -> pd.DatetimeIndex | None:
    """Read dates from text. Of day first and month first, take the more evenly spaced reading."""
    first = labels[0]
    if _ISO_DATE.fullmatch(first):
        formats = ["ISO8601"]
    elif _SHORT_DATE.fullmatch(first):
        formats = ["%m/%d/%y", "%d/%m/%y"]
    else:
        with warnings.catch_warnings(action="ignore"):
            guesses = {guess_datetime_format(first, day_first) or "" for day_first in (False, True)}
        formats = sorted(own for own in guesses if "%Y" in own and re.search("%[mbB]", own))
        formats += ["%b %Y", "%B %Y"] if _YEAR.search(first) else []
    has_zones = bool(_ZONE.search(first))
    readings = (
        pd.to_datetime(labels, format=own, errors="coerce", utc=has_zones) for own in formats
    )
    whole = (dates for dates in readings if not dates.hasnans)
    return min(whole, key=lambda dates: np.linalg.norm(np.diff(np.sort(dates.asi8))), default=None)


def read_dates(labels: pd.Index) -> pd.DatetimeIndex | None:
    """Read labels that are dates or periods, or the text of dates."""
    if isinstance(labels, pd.CategoricalIndex):
        labels = labels.astype(labels.categories.dtype)
    kind = pd.api.types.infer_dtype(labels)
    if kind == "period":
        return pd.PeriodIndex(labels).to_timestamp()
    if kind.startswith("date"):
        is_index = isinstance(labels, pd.DatetimeIndex)
        return labels if is_index else pd.to_datetime(labels, errors="coerce", utc=True)
    return _parse(labels) if kind == "string" else None


def years_of(labels: pd.Index) -> np.ndarray | None:
    """Read labels that are years, with or without the same words around each."""
    # The first label alone spares reading a million that are not.
    if not _YEAR.search(str(labels[0])):
        return None
    if not all(map(_YEAR.search, names := [str(label) for label in labels])):
        return None
    if len({re.sub(r"\d+", "", name) for name in names}) > 1:
        return None
    years = [_YEAR.findall(name)[0] for name in names]
    # Quarters and months, as in 1990Q3, divide their year.
    rest = [
        re.findall(r"\d+", name.replace(year, " ")) for name, year in zip(names, years, strict=True)
    ]
    parts = np.array([int(own[0]) if len(own) == 1 else 0 for own in rest])
    return np.array(years, float) + (parts - parts.min()) / (np.ptp(parts) + 1)


def _in_steps(times: np.ndarray) -> tuple[np.ndarray, float]:
    step = float(np.quantile(np.diff(np.sort(times)), 0.5, method="lower"))
    return (times - times.min()) / step, step


def read_clock(labels: pd.Index) -> Clock | None:
    """Read dates, years, durations or numbers. Anything else has no times."""
    if len(labels) < 3 or labels.nlevels > 1:
        return None
    if isinstance(labels, pd.CategoricalIndex):
        labels = labels.astype(labels.categories.dtype)
    if (dates := read_dates(labels)) is not None:
        if dates.hasnans or dates.has_duplicates:
            return None
        local = dates.tz_localize(None)
        seconds, wall = (np.asarray((own - own.min()).total_seconds()) for own in (dates, local))
        ticks, step = _in_steps(seconds)
        months = np.asarray(12.0 * local.year + local.month)
        if step < 28 * _DAY or len(np.unique(months)) < len(months):
            return Clock(ticks, wall / step, tuple(p / step for p in _CALENDAR_SECONDS))
        ticks, step = _in_steps(months)
        return Clock(ticks, ticks, (12 / step,))
    is_text = pd.api.types.infer_dtype(labels) == "string"
    if is_text and (years := years_of(labels)) is not None:
        times, periods = years, [1.0]
    elif labels.dtype.kind == "m":
        times, periods = np.asarray(labels.total_seconds()), [_DAY]
    elif is_text or labels.dtype.kind in "iuf":
        times, periods = np.asarray(pd.to_numeric(labels, "coerce"), float), []
    else:
        return None
    if not np.isfinite(times).all() or len(np.unique(times)) < len(times):
        return None
    ticks, step = _in_steps(times)
    return Clock(ticks, ticks, tuple(period / step for period in periods))


def clock_of(labels: pd.Index) -> Clock:
    """Read the times of a side that is known to be in time: its positions, if it has no others."""
    return read_clock(labels) or Clock(ticks := np.arange(float(len(labels))), ticks)


def are_times(labels: pd.Index) -> bool:
    """Tell dates, and years in numbers or in words."""
    return read_dates(labels) is not None or years_of(labels) is not None
