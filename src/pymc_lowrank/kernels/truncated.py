"""Truncated normal draws that stay exact far into the tails.

Rejection from a normal, a uniform or an exponential, after Robert (1995). SciPy's inversion is
as exact, but cannot be called from a kernel and is a hundred times slower.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from pymc_lowrank._jit import cached_njit


@cached_njit(nogil=True, error_model="numpy", _nrt=False)
def draw_truncated(
    rng: np.random.Generator, mean: float, sd: float, lower: float, upper: float
) -> float:
    """Draw one value of N(mean, sd²) within [lower, upper]."""
    if not (lower < upper and sd > 0 and math.isfinite(mean)):
        return min(max(mean, lower), upper)
    sign = 1.0
    if upper - mean < mean - lower:  # mirror, so that `lower` is the bound nearer to the mean
        sign, mean, lower, upper = -1.0, -mean, -upper, -lower
    near, gap = (lower - mean) / sd, (upper - lower) / sd
    peak = max(near, 0.0)
    if gap * max(near, 0.45) < 1:
        while True:
            step = gap * rng.random()
            drop = (near + step - peak) * (near + step + peak) / 2
            if rng.standard_exponential() >= drop:
                return sign * (lower + sd * step)
    if near < -0.2:
        while True:
            value = mean + sd * rng.standard_normal()
            if lower <= value <= upper:
                return sign * value
    rate = near / 2 + (math.sqrt(near * near / 4 + 1) if near < 1e100 else near / 2)
    while True:
        # Measured from the bound, which keeps its digits however far away the mean is.
        step = rng.standard_exponential() / rate
        if step <= gap and rng.standard_exponential() >= (step - 1 / rate) ** 2 / 2:
            return sign * (lower + sd * step)


@cached_njit(nogil=True)
def _draw_all(rng: np.random.Generator, arguments: tuple, out: np.ndarray) -> None:
    mean, sd, lower, upper = arguments
    for i in range(out.size):
        out[i] = draw_truncated(rng, mean[i], sd[i], lower[i], upper[i])


def truncated_normal(
    rng: np.random.Generator, mean: ArrayLike, sd: ArrayLike, lower: ArrayLike, upper: ArrayLike
) -> np.ndarray:
    """Draw N(mean, sd²) within [lower, upper], broadcasting the arguments."""
    arguments = mean, sd, lower, upper
    out = np.empty(np.broadcast_shapes(*map(np.shape, arguments)))
    whole = (a if np.shape(a) == out.shape else np.full(out.shape, a) for a in arguments)
    flat = tuple(np.require(a, np.float64, ["C", "W"]).reshape(-1) for a in whole)
    _draw_all(rng, flat, out.reshape(-1))
    return out


@cached_njit(nogil=True, error_model="numpy")
def log_cdf(t: float) -> float:
    """Give log Φ."""
    if t > -30:
        return math.log(math.erfc(-t / math.sqrt(2)) / 2)
    return -t * t / 2 - math.log(-t * math.sqrt(2 * math.pi)) + math.log1p((3 / t**2 - 1) / t**2)


@cached_njit(nogil=True, error_model="numpy")
def _log_masses(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    out = np.empty(lower.size)
    for i in range(out.size):
        # Mirror a range in the upper tail, where a difference of CDFs would cancel.
        near, far = min(upper[i], -lower[i]), min(lower[i], -upper[i])
        if not lower[i] < upper[i]:
            out[i] = -math.inf
        elif near > -30:
            out[i] = math.log(
                (math.erfc(-near / math.sqrt(2)) - math.erfc(-far / math.sqrt(2))) / 2
            )
        else:
            out[i] = log_cdf(near) + math.log(-math.expm1(log_cdf(far) - log_cdf(near)))
    return out


def log_mass(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Give the log probability that a standard normal lies between two arrays of one shape."""
    flat = (np.require(end, np.float64, ["C", "W"]).ravel() for end in (lower, upper))
    return _log_masses(*flat).reshape(lower.shape)


@cached_njit(nogil=True, error_model="numpy")
def scan_positive(
    rng: np.random.Generator,
    precision: np.ndarray,
    linear: np.ndarray,
    x: np.ndarray,
    relaxation: float,
) -> None:
    """Move each entry of a positive x in turn under exp(linear·x - x·precision·x / 2), in place.

    An entry that zero does not constrain much is over-relaxed, and stays put if that overshoots.
    The scan runs forwards or backwards at random, which makes it reversible.
    """
    backwards = rng.random() < 0.5
    for turn in range(x.size):
        k = x.size - 1 - turn if backwards else turn
        curvature, slope = precision[k, k], linear[k]
        for other in range(x.size):
            if other != k:
                slope -= precision[k, other] * x[other]
        if slope > 2 * math.sqrt(curvature) > 0:
            noise = math.sqrt((1 - relaxation**2) / curvature) * rng.standard_normal()
            moved = relaxation * x[k] + (1 - relaxation) * slope / curvature + noise
            x[k] = moved if moved > 0 else x[k]
        elif curvature > 1e-200:
            x[k] = draw_truncated(rng, slope / curvature, curvature**-0.5, 0.0, np.inf)
        else:
            x[k] = rng.standard_exponential() / -slope
