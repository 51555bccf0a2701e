"""Laying a margin out from its values: its knots, and the candidates for its heights."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from pymc_lowrank.data.support import Support, count_values
from pymc_lowrank.kernels.margins import Margins

CANDIDATES = ["normal scores", "identity", "log", "log from the top"]
_KNOTS, _FLOOR_KNOTS = 48, 4
# A value that holds this share of the cells gets knots on both sides.
_HEAVY = 0.05
# Below the least value, a positive quantity with no zeros stops this far from zero.
_FLOOR = 1 / 16
# So few values say nothing of a shape, and the margin is straight. From there it is freed by steps.
_TOO_FEW, _ENOUGH = 5, 15


class _Counted(NamedTuple):
    values: np.ndarray
    counts: np.ndarray

    def scores(self, x: np.ndarray, side: str) -> np.ndarray:
        """Give the normal score of the share of values below x, or on the "right" up to it."""
        cumulative = np.append(0, self.counts.cumsum())
        return ndtri((cumulative[self.values.searchsorted(x, side)] + 0.5) / (cumulative[-1] + 1))  # type: ignore[call-overload]


def _shapes(data: _Counted, support: Support, x: np.ndarray) -> np.ndarray:
    """Give x, and the logarithms of its distances from the two ends, with a column for each."""
    (least, greatest), width = data.values[[0, -1]], np.ptp(data.values)

    def from_end(sign: float, bound: float, end: float, nearest: float) -> np.ndarray:
        origin = bound if np.isfinite(bound) else end - sign * width / 20
        # A value at the bound is put half as far from the origin as is the next one.
        origin -= sign * abs(nearest - end) * (origin == end)
        distance = (x - origin) / (end - origin)
        if np.isfinite(bound):
            return sign * np.log(np.maximum(distance, 1e-3 * _FLOOR))
        return sign * (np.log(np.maximum(distance, 1)) + np.minimum(distance - 1, 0))

    lower = from_end(1, support.lower, least, data.values[1])
    upper = from_end(-1, support.upper, greatest, data.values[-2])
    return np.column_stack([(x - least) / width, lower, upper])


def _levelled(data: _Counted, support: Support) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Put two knots at each cut point: the levels on either side of it."""
    cuts = (data.values[1:] + data.values[:-1]) / 2
    scores = data.scores(cuts, "left")
    candidates = np.column_stack([scores, _shapes(data, support, cuts)]).repeat(2, axis=0)
    return data.values.repeat(2)[1:-1], candidates, data.counts.repeat(2)[1:-1]


def _ends(data: _Counted, support: Support) -> list[float]:
    """Give the first and the last knot."""
    ends = []
    for sign, bound, end in (
        (1, support.lower, data.values[0]),
        (-1, support.upper, data.values[-1]),
    ):
        room = sign * (end - bound)
        if not np.isfinite(room):
            ends.append(end - sign * support.step)
        elif support.step:  # the furthest whole step that does not reach the bound
            ends.append(end - sign * support.step * max(np.ceil(room / support.step - 1e-9) - 1, 0))
        else:
            ends.append(bound + sign * _FLOOR * room)
    return ends


def _coarse_scores(data: _Counted, support: Support) -> tuple[np.ndarray, np.ndarray]:
    """Pick a few points of the normal scores. All of them would fit the sample's own bumps."""
    values, half, total = data.values, support.step / 2, data.counts.sum()
    low, high = data.scores(values, "left"), data.scores(values, "right")
    middle = (low + high) / 2
    wanted = np.linspace(middle[0], middle[-1], int(np.clip(total ** (1 / 3), 3, 16)))
    picked = np.zeros(len(values), bool)
    picked[np.abs(middle - wanted[:, None]).argmin(axis=1)] = True
    is_wide = ((data.counts >= max(_HEAVY * total, 5)) & bool(half)) | np.isin(
        values, support.piles
    )
    x = np.column_stack([values - half, values, values + half])
    keep = np.column_stack([is_wide, picked & ~is_wide, is_wide])
    keep[0, 0] &= values[0] > support.lower
    keep[-1, 2] &= values[-1] < support.upper
    x, scores = x[keep], np.column_stack([low, middle, high])[keep]
    distinct = np.append(True, np.diff(scores) > 0)
    return x[distinct], scores[distinct]


def _resolution(values: np.ndarray, support: Support) -> np.ndarray:
    """Give the least gap that a candidate can tell at each value. Near a bound, a logarithm can."""
    reach = np.minimum(values - support.lower, support.upper - values)
    return 1e-12 * np.minimum(reach, np.ptp(values))


def _continuous(data: _Counted, support: Support) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Spread knots evenly by all the candidates together, and add those of the normal scores."""
    (first, last), half = _ends(data, support), support.step / 2
    x, scores = _coarse_scores(data, support)
    shapes = _shapes(data, support, x)
    with np.errstate(invalid="ignore", divide="ignore"):
        best = np.nan_to_num(np.corrcoef(scores, shapes.T)[0, 1:]).argmax() if len(x) > 1 else 0

    start, stop = first + half, last - half
    least, greatest = np.clip(data.values[[0, -1]], start, stop)
    ladder = np.geomspace(1e-12, 1, 200) * (greatest - least)
    grid = np.unique([*least + ladder, *greatest - ladder, *np.linspace(least, greatest, 200)])
    paces = _shapes(data, support, grid)
    paces = (paces - paces[0]) / np.maximum(paces[-1] - paces[0], 1e-300)
    pace = paces.mean(axis=1) + paces[:, best]
    even = np.interp(np.linspace(0, 2, _KNOTS - min(len(x), 32)), pace, grid)
    rungs = 0.5 ** np.arange(1, _FLOOR_KNOTS)
    tails = [*start + (least - start) * rungs, *stop - (stop - greatest) * rungs]
    knots = np.unique(np.clip([start, stop, *tails, *even, *x], start, stop))
    # Knots that differ by a rounding error would make a piece of any slope.
    is_kept = np.isin(knots, [start, stop, *x])
    room = np.minimum(np.diff(knots, prepend=-np.inf), np.diff(knots, append=np.inf))
    knots = knots[is_kept | (room > np.maximum(1e-9 * np.abs(knots), _resolution(knots, support)))]
    knots = np.sort([*knots, *x[1:][np.diff(x) == 0]])

    fine, base = _shapes(data, support, knots), shapes[:, best]
    own = fine[:, best]
    slope = np.ptp(scores) / np.ptp(base) if np.ptp(base) else 1.0
    normal = np.interp(own, base, scores) + slope * (own - own.clip(base[0], base[-1]))
    normal[np.flatnonzero(np.diff(knots) == 0)] = scores[:-1][np.diff(x) == 0]
    candidates = np.column_stack([normal, fine])
    # A rounded value at a bound takes all that lies beyond it. An open end gets a piece of tail.
    for bound, end, near, outer in (support.lower, 0, 1, first), (support.upper, -1, -2, last):
        if half or np.isinf(bound):
            run = knots[end] - knots[near]
            outer = outer if half else knots[end] + run
            rise = (candidates[end] - candidates[near]) * (outer - knots[end]) / (run or 1.0)
            place = len(knots) if end else 0
            candidates = np.insert(candidates, place, candidates[end] + rise * np.isinf(bound), 0)
            knots = np.insert(knots, place, outer)
    places = np.interp(data.values, knots, np.arange(len(knots)))
    pieces = np.minimum(places.astype(np.intp), len(knots) - 2)
    above = data.counts * (places - pieces)
    weights = np.bincount(pieces, data.counts - above, len(knots))
    return knots, candidates, weights + np.bincount(pieces + 1, above, len(knots))


def _merged(data: _Counted, support: Support) -> _Counted:
    """Take values that no candidate could tell apart for one, which is a pile if any of them is."""
    values, least = data.values, _resolution(data.values, support)
    groups = np.append(0, np.cumsum(np.diff(values) > np.maximum(least[1:], least[:-1])))
    is_kept = np.isin(values, support.piles)
    # An open end keeps its furthest value, since a pile there would leave its tail no slope.
    for bound, end in (support.lower, 0), (support.upper, -1):
        if np.isinf(bound):
            is_kept[groups == groups[end]] = False
            is_kept[end] = True
    starts = groups.searchsorted(np.arange(groups[-1] + 1))
    chosen = np.lexsort((~is_kept, groups))[starts]
    return _Counted(values[chosen], np.add.reduceat(data.counts, starts))


def _one_margin(values: np.ndarray, support: Support) -> tuple[np.ndarray, np.ndarray]:
    data, levels = _Counted(*count_values(values)), np.array(support.levels)
    if levels.size:
        counts = np.bincount(levels.searchsorted(data.values), data.counts, len(levels))
        knots, candidates, weights = _levelled(_Counted(levels, counts + 0.5), support)
    else:
        knots, candidates, weights = _continuous(_merged(data, support), support)
    # With the mean and the spread of the normal scores, the candidates differ only in shape.
    centres = np.average(candidates, 0, weights)
    spreads = np.sqrt(np.average((candidates - centres) ** 2, 0, weights))
    ratios = spreads[0] / spreads if np.ptp(candidates, axis=0).all() else 0.0
    candidates = centres[0] + (candidates - centres) * ratios
    if not levels.size and len(values) < _ENOUGH:
        straight = candidates[:, [CANDIDATES.index("identity")]]
        # A trace of the logarithms keeps the pieces next to a bound from being flat.
        freedom = max((len(values) - _TOO_FEW) / (_ENOUGH - _TOO_FEW), 1e-9)
        candidates = straight + (candidates - straight) * freedom
    # No data chooses between the candidates in a tail, and a steep one would cut it short.
    for bound, end, near in (support.lower, 0, 1), (support.upper, -1, -2):
        if np.isinf(bound):
            candidates[end] = candidates[near] + candidates[end, 0] - candidates[near, 0]
    return knots, candidates


def lay_out(columns: list[np.ndarray], supports: list[Support]) -> Margins:
    """Make a margin for each array of values."""
    knots, candidates = zip(*map(_one_margin, columns, supports), strict=True)
    sizes = np.array([len(part) for part in knots])
    padded = np.minimum(np.arange(sizes.max()), sizes[:, None] - 1)
    is_bounded = np.isfinite([(support.lower, support.upper) for support in supports])
    return Margins(
        np.array([part[own] for part, own in zip(knots, padded, strict=True)]),
        np.array([part[own] for part, own in zip(candidates, padded, strict=True)]),
        sizes,
        np.where(is_bounded, [part[[0, -1]] for part in knots], [-np.inf, np.inf]),
        np.array([support.step for support in supports], np.float64),
        np.array([support.is_whole for support in supports]),
        np.array([bool(support.levels) for support in supports]),
    )
