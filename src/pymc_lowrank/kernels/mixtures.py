"""Mixtures over posterior draws of shifted and scaled noise.

A million intervals over 400 draws need billions of CDF values, so the mixtures read them from a
table. The table is linear in u = t / (2 + |t|), which covers both tails of any degrees of freedom,
and is within 1e-7 of the true CDF.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from pymc_lowrank._jit import cached_njit

_HALF = 2048
_STEPS = 200
# Newton's method converges quadratically: a step this small, in noise sds, leaves about its square.
_LAST_STEP = 5e-3


@cache
def grid() -> np.ndarray:
    """Return the points at which a table, which is draws x points, holds the noise's CDF."""
    u = np.linspace(-1, 1, 2 * _HALF + 1)
    with np.errstate(divide="ignore"):
        # One more entry lets u = 1 interpolate like any other.
        return np.append(2 * u / (1 - np.abs(u)), np.inf)


def mixture_cdf(centre: np.ndarray, sd: np.ndarray, table: np.ndarray, at: Any) -> np.ndarray:
    """Average over draws the probability that ``centre + sd * noise`` is below ``at[draw]``."""
    out, at = np.empty(len(centre)), np.array(np.broadcast_to(at, centre.shape[1]), np.float64)
    _mixture_cdf(*_arguments(centre, sd), table, at, out)
    return out


def mixture_quantile(centre: np.ndarray, sd: np.ndarray, table: np.ndarray, q: float) -> np.ndarray:
    """Solve for quantile `q` of the equal mixture over draws of ``centre + sd * noise``."""
    out, guess = np.empty(len(centre)), grid()[table[0].searchsorted(q).clip(1, 2 * _HALF - 1)]
    _mixture_quantile(*_arguments(centre, sd), table, float(q), guess, out)
    return out


def _arguments(centre: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # One array type, so that Numba compiles once. One row of sds may serve all cells.
    sd = np.atleast_2d(sd)
    if sd.shape[1] != centre.shape[1]:
        sd = np.repeat(sd, centre.shape[1], axis=1)
    return np.require(centre, np.float64, ["C", "W"]), np.require(sd, np.float64, ["C", "W"])


@cached_njit(nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _mixture_at(
    x: float, centre: np.ndarray, sd: np.ndarray, table: np.ndarray, scratch: np.ndarray
) -> tuple[float, float]:
    """Return one cell's mixture CDF and density at `x`."""
    places, slopes = scratch[0], scratch[1]
    # The arithmetic vectorises only when kept apart from the table look-ups.
    for s in range(centre.size):
        gap = x - centre[s]
        inverse = 1 / (2 * sd[s] + abs(gap))
        place = _HALF + _HALF * gap * inverse
        places[s] = place if place >= 0 else 0.0  # NaN must not reach the index
        slopes[s] = 2 * _HALF * sd[s] * inverse * inverse
    flat = table.reshape(-1)
    stride = np.uint64(table.shape[1] if len(table) > 1 else 0)
    below, density, origin = 0.0, 0.0, np.uint64(0)
    for s in range(centre.size):
        knot = np.int32(places[s])
        entry = origin + np.uint64(knot)
        rise = flat[entry + np.uint64(1)] - flat[entry]
        below += flat[entry] + (places[s] - knot) * rise
        density += rise * slopes[s]
        origin += stride
    return below / centre.size, density / centre.size


@cached_njit(nogil=True)
def _mixture_cdf(
    centre: np.ndarray, sd: np.ndarray, table: np.ndarray, at: np.ndarray, out: np.ndarray
) -> None:
    scratch, shifted = np.empty((2, at.size)), np.empty(at.size)
    for cell in range(out.size):
        for s in range(at.size):
            shifted[s] = centre[cell, s] - at[s]
        out[cell] = _mixture_at(0.0, shifted, sd[cell % len(sd)], table, scratch)[0]


@cached_njit(nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _mixture_quantile(
    centre: np.ndarray, sd: np.ndarray, table: np.ndarray, q: float, own: float, out: np.ndarray
) -> None:
    draws = centre.shape[1]
    scratch = np.empty((2, draws))
    for cell in range(out.size):
        centres, sds = centre[cell], sd[cell % len(sd)]
        total, squares, noise = 0.0, 0.0, 0.0
        for s in range(draws):
            gap = centres[s] - centres[0]
            total, squares, noise = total + gap, squares + gap * gap, noise + sds[s] * sds[s]
        reach = math.sqrt((squares + noise) / draws - (total / draws) ** 2)
        x = centres[0] + total / draws + own * reach
        tolerance = _LAST_STEP * math.sqrt(noise / draws)
        low, high = -math.inf, math.inf
        for _ in range(_STEPS):
            below, density = _mixture_at(x, centres, sds, table, scratch)
            low, high = (x, high) if below < q else (low, x)
            step = (q - below) / density if below != q else 0.0
            if abs(step) <= tolerance:
                x += step
                break
            if abs(step) <= reach and low < x + step < high:
                x += step
            elif high - low < math.inf:  # Newton left the bracket: bisect
                x = (low + high) / 2
                if not high - low > tolerance * _LAST_STEP:
                    break
            else:  # no bracket yet: widen the search
                x += math.copysign(reach, q - below)
                reach *= 2
        out[cell] = x
