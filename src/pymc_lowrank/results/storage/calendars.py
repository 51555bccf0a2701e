"""Time zones and the frequencies of date labels, to and from plain data."""

import datetime
from contextlib import suppress
from typing import Any

import dateutil.tz
import pandas as pd

_UNREADABLE = (AttributeError, LookupError, OSError, TypeError, ValueError)


def write_zone(zone: datetime.tzinfo | None) -> Any:
    """Describe a time zone by its name in the IANA database, or by its fixed offset."""
    if zone is None:
        return None
    if isinstance(zone, dateutil.tz.tzfile):
        # It may tell its name only as the path of its file.
        return "dateutil/" + repr(zone).removeprefix("tzfile('").rpartition("zoneinfo/")[2][:-2]
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return name
    if isinstance(zone, dateutil.tz.tzlocal):
        return "tzlocal()"
    if (offset := zone.utcoffset(None)) is not None:
        is_dateutil = isinstance(zone, dateutil.tz.tzoffset)
        return ["dateutil" if is_dateutil else "fixed", offset.total_seconds(), zone.tzname(None)]
    return "UTC"


def in_zone(moments: pd.DatetimeIndex, zone: Any) -> pd.DatetimeIndex:
    """Put moments, given in UTC, into a zone. They stay in UTC if this machine does not know it."""
    match zone:
        case None:
            return moments
        case str() if zone.startswith("dateutil/"):
            zone = dateutil.tz.gettz(zone.removeprefix("dateutil/"))
        case ["dateutil", seconds, name]:
            zone = dateutil.tz.tzoffset(name, seconds)
        case ["fixed", seconds, name]:
            zone = datetime.timezone(datetime.timedelta(seconds=seconds))
            if zone.tzname(None) != name:
                zone = datetime.timezone(datetime.timedelta(seconds=seconds), name)
    moments = moments.tz_localize("UTC")
    with suppress(*_UNREADABLE):
        if (local := moments.tz_convert(zone)).tz is not None:
            return local
    return moments


def write_frequency(frequency: Any) -> Any:
    """Describe a frequency by its alias or, if that would lose something, by its arguments."""
    if frequency is None:
        return None
    with suppress(ValueError):
        if pd.tseries.frequencies.to_offset(frequency.freqstr) == frequency:
            return frequency.freqstr
    # A business calendar repeats the holidays and the week mask.
    arguments = {name: value for name, value in frequency.kwds.items() if name != "calendar"}
    plain = int | float | str | tuple | datetime.timedelta | None
    if all(isinstance(value, plain) for value in arguments.values()):
        return [type(frequency).__name__, frequency.n, frequency.normalize, arguments]
    return None


def with_frequency(moments: pd.DatetimeIndex, frequency: Any) -> pd.DatetimeIndex:
    """Give dates their frequency if it can be rebuilt. The labels are the same without it."""
    with suppress(*_UNREADABLE):
        if isinstance(frequency, list):
            name, n, normalize, arguments = frequency
            kinds = {kind: getattr(pd.offsets, kind) for kind in pd.offsets.__all__}
            frequency = kinds[name](n, normalize, **arguments)
        return pd.DatetimeIndex(moments, freq=frequency)
    return moments
