"""Contests between standard normals around given scores, in which the largest wins.

A contest is a run of consecutive scores, from one of `starts` up to the next.
"""

import math
from functools import cache

import numpy as np
from scipy.special import log_ndtr

from pymc_lowrank._jit import cached_njit
from pymc_lowrank.kernels.truncated import draw_truncated, log_cdf

_kernel = cached_njit(nogil=True, error_model="numpy")
# The table of log Φ covers this far on either side, with this many entries in each unit.
_FAR, _FINE = 40.0, 256
_NODES, _REACH = 24, 4.75
_PLAIN_TRIES, _NEWTON_STEPS = 2, 3


@cache
def _table() -> np.ndarray:
    return log_ndtr(np.arange(-_FAR * _FINE, _FAR * _FINE + 2) / _FINE)


@_kernel
def _look_up(table: np.ndarray, t: float) -> float:
    place = (min(t, _FAR) + _FAR) * _FINE
    if not place >= 0:
        return table[0] - (t * t - _FAR * _FAR) / 2
    entry = np.uint64(place)
    return table[entry] + (place - entry) * (table[entry + np.uint64(1)] - table[entry])


@_kernel
def _rivals(scores: np.ndarray, winner: int, value: float) -> tuple[float, float, float]:
    """Give the log probability that all others are below a value, its slope and its curvature."""
    total, slope, curvature = 0.0, 0.0, 0.0
    for level in range(scores.size):
        t = value - scores[level]
        if level != winner and t < 8:
            below = log_cdf(t)
            ratio = math.exp(-t * t / 2 - below) / math.sqrt(2 * math.pi)
            total, slope, curvature = total + below, slope + ratio, curvature + ratio * (t + ratio)
    return total, slope, curvature


@_kernel
def _draw_contest(
    rng: np.random.Generator, scores: np.ndarray, winner: int, out: np.ndarray
) -> None:
    for _ in range(_PLAIN_TRIES):
        best = 0
        for level in range(scores.size):
            out[level] = scores[level] + rng.standard_normal()
            best = level if out[level] > out[best] else best
        if best == winner:
            return
    # The winner's density is log-concave, so a tangent near its mode bounds it.
    anchor = scores[winner]
    height, slope, curvature = _rivals(scores, winner, anchor)
    for _ in range(_NEWTON_STEPS * scores.size):
        if abs(scores[winner] + slope - anchor) < 0.5:
            break
        anchor += (scores[winner] + slope - anchor) / (1 + curvature)
        height, slope, curvature = _rivals(scores, winner, anchor)
    while True:
        value = scores[winner] + slope + rng.standard_normal()
        gap = height + slope * (value - anchor) - _rivals(scores, winner, value)[0]
        if not gap > rng.standard_exponential():
            break
    for level in range(scores.size):
        out[level] = draw_truncated(rng, scores[level], 1.0, -math.inf, value)
    out[winner] = value


@_kernel
def draw_contests(
    rng: np.random.Generator, scores: np.ndarray, starts: np.ndarray, winners: np.ndarray
) -> np.ndarray:
    """Draw the normals, exactly, given each contest's winner. `scores` is draws x scores."""
    out = np.empty(scores.shape)
    for s in range(len(scores)):
        for contest, winner in enumerate(winners):
            run = slice(starts[contest], starts[contest + 1])
            _draw_contest(rng, scores[s, run], winner, out[s, run])
    return out


@_kernel
def _log_chances(
    table: np.ndarray, scores: np.ndarray, starts: np.ndarray, winners: np.ndarray
) -> np.ndarray:
    out, logs = np.empty((len(scores), winners.size)), np.empty(_NODES)
    for s in range(len(scores)):
        for contest, winner in enumerate(winners):
            run = scores[s, starts[contest] : starts[contest + 1]]
            gap = run.max() - run[winner]
            spacing = (2 * _REACH + gap / 2) / (_NODES - 1)
            for q in range(_NODES):
                t = gap / 2 - _REACH + q * spacing
                logs[q] = -t * t / 2 - _look_up(table, t)
                for score in run:
                    logs[q] += _look_up(table, t + run[winner] - score)
            peak, total = logs.max(), 0.0
            for q in range(_NODES):
                total += math.exp(logs[q] - peak)
            out[s, contest] = min(peak + math.log(total * spacing / math.sqrt(2 * math.pi)), 0.0)
    return out


@_kernel
def _chances(table: np.ndarray, scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    out = np.zeros(scores.shape)
    for s in range(len(scores)):
        for contest in range(starts.size - 1):
            part = slice(starts[contest], starts[contest + 1])
            run, chances = scores[s, part], out[s, part]
            lowest = run.max() - _REACH
            for q in range(_NODES):
                value, all_below = lowest + 2 * _REACH * q / (_NODES - 1), 0.0
                for score in run:
                    all_below += _look_up(table, value - score)
                for level, score in enumerate(run):
                    t = value - score
                    chances[level] += math.exp(all_below - _look_up(table, t) - t * t / 2)
            total = chances.sum()
            for level in range(chances.size):
                chances[level] /= total
    return out


def log_chances(scores: np.ndarray, starts: np.ndarray, winners: np.ndarray) -> np.ndarray:
    """Give each winner's log probability, as draws x contests, by the trapezoidal rule."""
    return _log_chances(_table(), scores, starts, winners)


def chances(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Give each score's probability of winning."""
    return _chances(_table(), scores, starts)
