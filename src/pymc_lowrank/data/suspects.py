"""Values that are probably typing errors, or codes for "missing" such as -999."""

import numpy as np

_NINES = 10.0 ** np.arange(1, 10) - 1
_FEWEST_VALUES, _SPACINGS = 10, 20
# So few cells, or so small a share, can be strays. More are part of the distribution.
_STRAYS, _STRAY_SHARE = 3, 0.01
# A stray is this many times as far from the median as is the next value, and a code this many.
_FAR, _FAR_FOR_A_CODE = 6.0, 2.5
# In a long tail, the gap must also be this many times the one expected there.
_GAPS = 11.0


def _is_code(values: np.ndarray) -> np.ndarray:
    return np.isin(np.abs(values), _NINES[1:])


def _upper_fence(distinct: np.ndarray, counts: np.ndarray) -> float:
    """Find where the upper tail ends, by the gaps between the logarithms of its distances."""
    centre = distinct[counts.cumsum().searchsorted(counts.sum() / 2)]
    unit = np.quantile(np.abs(distinct - centre)[distinct != centre], 0.5, method="lower")
    most = min(max(_STRAYS, _STRAY_SHARE * counts.sum()), counts.sum() / _FEWEST_VALUES)
    top = slice(-1, -int(most) - 2 * _SPACINGS, -1)
    values, counts = distinct[top], counts[top]
    reach = np.arcsinh(np.maximum(values - centre, unit) / unit)
    is_code = _is_code(values)
    is_pile = (values == 0) & (counts > 1)
    can_go = (np.where(is_code, 0, counts).cumsum() <= most) & ~is_pile & (values > centre)
    beyond = min(int(np.cumprod(can_go).sum()), len(distinct) - 2)

    def fence(kept: int) -> float:
        """Give the furthest reach that would be in keeping with the values from `kept` down."""
        gaps = -np.diff(reach[kept : kept + _SPACINGS + 1][values[kept:][: _SPACINGS + 1] > centre])
        if len(gaps) < _SPACINGS // 4 and counts[kept] == 1 and counts.max() > counts.sum() / 2:
            return np.inf  # Nearly all are one value, and the rest show nothing of their tail.
        # The k-th gap of an exponential tail has a mean of 1 / k.
        usual = np.mean(gaps * np.arange(1, len(gaps) + 1)) if len(gaps) else 0.0
        return reach[kept] + max(np.log(_FAR), _GAPS * usual * (counts[kept] < _SPACINGS))

    gaps = -np.diff(reach[: beyond + 1])
    for kept in np.flatnonzero(gaps > np.log(_FAR_FOR_A_CODE))[::-1] + 1:
        limit = reach[kept] + np.log(_FAR_FOR_A_CODE) if is_code[:kept].all() else fence(kept)
        if reach[kept - 1] > limit:
            return float(centre + unit * np.sinh(limit))
    with np.errstate(over="ignore"):
        return float(centre + unit * np.sinh(fence(0)))


def find_fences(distinct: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """Give the range outside which a value is suspect, from the sorted values and their counts."""
    if len(distinct) < 3 or counts.sum() < _FEWEST_VALUES:
        return -np.inf, np.inf
    is_negative_code = np.isin(-distinct, _NINES)
    if is_negative_code.any() and (distinct[~is_negative_code] >= 0).all():
        rest = distinct[~is_negative_code], counts[~is_negative_code]
        return distinct[is_negative_code][-1] / 2, find_fences(*rest)[1]
    # New rows may bring such a code to a quantity that is never negative.
    lowest = -_NINES[0] / 2 if distinct[0] >= 0 else -np.inf
    return max(-_upper_fence(-distinct[::-1], counts[::-1]), lowest), _upper_fence(distinct, counts)
