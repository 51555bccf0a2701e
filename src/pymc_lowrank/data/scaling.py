"""The location and scale that put the data on the models' working scale."""

from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import chdtri, wrightomega

from pymc_lowrank._checks import check_choice
from pymc_lowrank.data.observations import Observations

type Standardize = bool | Literal["global", "column"]

# A column with fewer values than this has its scale shrunk towards that of the others.
FEW_VALUES = 10
# How far a column must be from the median one to count as being in other units. The columns of a
# low-rank matrix in one unit often have a much smaller spread than the median, seldom a larger one.
WIDER, NARROWER, SHIFTED = 5.0, 15.0, 10.0
# The columns of a wide table are more often times or items than variables, and some are very quiet.
NARROWER_IF_WIDE = 1000.0
_SPAN = 1 << 22


class _Moments(NamedTuple):
    size: np.ndarray
    mean: np.ndarray
    sd: np.ndarray


def column_scaling(
    observations: Observations, standardize: Standardize = True
) -> tuple[np.ndarray, np.ndarray]:
    """Choose `loc` and `scale` so that ``(value - loc[col]) / scale[col]`` is of order one.

    Parameters
    ----------
    observations : Observations
    standardize : bool, "global" or "column"
        "global" uses one mean and standard deviation, and "column" each column's own. True takes
        "column" if the columns look to be in different units. False gives 0 and 1.

    Returns
    -------
    loc, scale : ndarray
        One entry per column.
    """
    check_choice("standardize", standardize, (True, False, "global", "column"))
    n = observations.shape[1]
    if not standardize:
        return np.zeros(n), np.ones(n)
    if standardize not in ("global", "column"):
        standardize = choose_scaling(observations)
    moments, magnitude = _measure(observations)
    if standardize == "column" and moments.sd.any():
        loc, scale = _by_column(moments)
    else:
        loc, scale = (np.full(n, value) for value in _overall(moments))
    return loc * magnitude, scale * magnitude


def choose_scaling(observations: Observations) -> Literal["global", "column"]:
    """Choose "column" if the columns look to be in different units."""
    (m, n), (moments, magnitude) = observations.shape, _measure(observations)
    narrower = NARROWER_IF_WIDE if n > 2 * m else NARROWER
    by_column = (
        moments.sd.any()
        and _units_differ(moments, narrower)
        and _units_differ(_tamed(observations, moments, magnitude), narrower)
    )
    return "column" if by_column else "global"


def _measure(observations: Observations) -> tuple[_Moments, float]:
    # Dividing by a power of two is exact, and keeps squares of extreme values in range.
    peak = max(observations.values.max(), -observations.values.min())
    magnitude = np.ldexp(1.0, np.frexp(peak)[1] - 1) if peak else 1.0
    n = observations.shape[1]
    return _column_moments(observations.cols, observations.values, n, magnitude), magnitude


def is_by_column(loc: np.ndarray, scale: np.ndarray) -> bool:
    """Tell whether the columns were scaled apart."""
    return bool(np.ptp(loc) or np.ptp(scale))


def _column_moments(all_cols: np.ndarray, values: np.ndarray, n: int, magnitude: float) -> _Moments:
    # Measured from one of the column's own values, a constant column has a spread of exactly zero.
    pivot = np.zeros(n)
    pivot[all_cols] = values
    pivot /= magnitude
    count, total, squares = np.zeros((3, n))
    for start in range(0, len(values), _SPAN):
        cols = all_cols[start : start + _SPAN]
        shifted = values[start : start + _SPAN] / magnitude - pivot[cols]
        count += np.bincount(cols, minlength=n)
        total += np.bincount(cols, shifted, n)
        squares += np.bincount(cols, shifted**2, n)
    shift = total / np.maximum(count, 1)
    variance = np.maximum(squares - total * shift, 0) / np.maximum(count - 1, 1)
    return _Moments(count, pivot + shift, np.sqrt(variance))


def _tamed(observations: Observations, plain: _Moments, magnitude: float) -> _Moments:
    """Measure again with each column's outer tenths pulled in, so that outliers are not units."""
    cells: Any = slice(None)
    if len(observations) > _SPAN:  # a sample is enough, and is quicker to sort
        cells = np.random.default_rng(0).integers(len(observations), size=_SPAN)
    cols, values, n = observations.cols[cells], observations.values[cells], len(plain.size)
    ordered, count = values[np.lexsort((values, cols))], np.bincount(cols, minlength=n)
    end, cut = count.cumsum(), count // 10
    values = values.clip(ordered[(end - count + cut)[cols]], ordered[(end - 1 - cut)[cols]])
    tamed = _column_moments(cols, values, n, magnitude)
    # A column of few values, or of mostly one value, has only its plain spread.
    return _Moments(*np.where((cut > 0) & (tamed.sd > 0), tamed, plain))


def _overall(moments: _Moments) -> tuple[float, float]:
    count, mean, sd = moments
    pivot = mean[count.argmax()]
    centre = pivot + np.average(mean - pivot, weights=count)
    squares = np.maximum(count - 1, 0) @ sd**2 + count @ (mean - centre) ** 2
    return centre, np.sqrt(squares / count.sum()) or abs(centre) or 1.0


def _units_differ(moments: _Moments, narrower: float) -> bool:
    count, mean, sd = (part[moments.sd > 0] for part in moments)
    typical = np.exp(np.median(np.log(sd)))
    # Confidence bounds that hold for all columns at once, so that few values prove nothing.
    tail = 0.01 / len(sd)
    at_least = sd * np.sqrt((count - 1) / chdtri(count - 1, tail))
    at_most = sd * np.sqrt((count - 1) / chdtri(count - 1, 1 - tail))
    return bool(
        at_least.max() > WIDER * typical
        or at_most.min() < typical / narrower
        or _has_narrow_group(sd, at_most)
        or np.abs(mean - np.median(mean)).max() > SHIFTED * typical
    )


def _has_narrow_group(sd: np.ndarray, at_most: np.ndarray) -> bool:
    """Tell narrow columns that stand apart, as quiet hours, which shade into busy ones, do not."""
    order = np.argsort(sd)
    widest_so_far = np.maximum.accumulate(at_most[order])[:-1]
    return bool((sd[order][1:] > WIDER * widest_so_far).any())


def _by_column(moments: _Moments) -> tuple[np.ndarray, np.ndarray]:
    """Use each column's own moments, shrinking those of few values by empirical Bayes."""
    count, mean, sd = moments
    seen, varies, few = count > 0, sd > 0, count < FEW_VALUES

    log_sd, freedom = np.log(sd[varies]), count[varies] - 1
    typical = np.median(log_sd)
    pull = freedom * max(log_sd.var() - np.mean(0.5 / freedom), 0.01)
    # The mode under a log-normal prior. Few values can lie close by chance, but not far apart.
    mode = typical - pull + wrightomega(np.log(2 * pull) + 2 * (log_sd - typical + pull)) / 2
    scale = np.full(len(sd), np.exp(typical))
    scale[varies] = np.exp(np.where(few[varies], mode, log_sd))

    centre, between = np.median(mean[seen]), mean[seen].var()
    trust = np.where(few, count * between / (count * between + scale**2), 1)
    scale[~seen] = np.sqrt(scale[~seen] ** 2 + between)
    return trust * mean + (1 - trust) * centre, scale
