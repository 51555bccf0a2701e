"""Slice and Metropolis steps on plain numbers, whatever their density."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pymc_lowrank._jit import cached_njit

# Evaluating a small graph costs about the same for one candidate as for this many.
_BATCH = 32
_ROUNDS = 6


def accept(rng: np.random.Generator, log_ratio: float) -> bool:
    """Make a Metropolis decision. A ratio that is not a number is refused."""
    return bool(log_ratio > -rng.standard_exponential())


def draw_normals(
    rng: np.random.Generator, precisions: np.ndarray, linear: np.ndarray
) -> np.ndarray:
    """Draw a stack of small multivariate normals, from their precisions and linear terms."""
    roots = np.linalg.cholesky(precisions)
    white = np.linalg.solve(roots, linear[..., None])
    return np.linalg.solve(roots.mT, white + rng.standard_normal(white.shape))[..., 0]


def random_step(rng: np.random.Generator, smallest: float, shape: Any = None) -> Any:
    """Draw a symmetric step of a size anywhere from `smallest` to one, which needs no tuning."""
    return min(smallest, 1.0) ** rng.random() * rng.standard_normal(shape)


@cached_njit()
def _shrink(current: np.ndarray, bounds: np.ndarray, candidates: np.ndarray) -> None:
    """Turn uniforms into the candidates that a slice sampler tries if it refuses them all."""
    for k in range(current.size):
        candidates[0, k] = current[k]
        for i in range(1, candidates.shape[0]):
            candidates[i, k] = bounds[0, k] + candidates[i, k] * (bounds[1, k] - bounds[0, k])
            bounds[int(candidates[i, k] > current[k]), k] = candidates[i, k]


def slice_sample(
    density: Callable[[np.ndarray], np.ndarray], current: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Slice-sample independent numbers, shrinking a bracket of random width around each."""
    width = np.exp(1 + 2 * rng.random())
    bounds = current + width * (np.array([[0.0], [1.0]]) - rng.random(current.size))
    drop, columns = rng.standard_exponential(current.size), np.arange(current.size)
    result, waiting = current.copy(), np.ones(current.size, bool)
    for _ in range(_ROUNDS):
        candidates = rng.random((_BATCH, current.size))
        _shrink(current, bounds, candidates)
        values = density(candidates)
        inside = values[1:] > values[0] - drop
        first = inside.argmax(axis=0)
        found = waiting & inside[first, columns]
        np.copyto(result, candidates[first + 1, columns], where=found)
        waiting ^= found
        if not waiting.any():
            break
    return result
