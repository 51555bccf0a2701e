"""Monte Carlo EM for GASR's a and b, and for σ."""

from collections import deque

import numpy as np
import pytensor.tensor as pt
from scipy.special import digamma, polygamma

from pymc_lowrank.inference.gibbs.symbols import State
from pymc_lowrank.models.graphs import parameters, same
from pymc_lowrank.models.structure import Structure

WINDOW = 5
# When all components look alike the best shape is infinite.
LARGEST_SHAPE = 100.0


def fit_gamma(mean: float, mean_log: float) -> tuple[float, float]:
    """Find the shape and rate of greatest likelihood, from the means of values and their logs."""
    gap = np.log(mean) - mean_log
    if gap <= np.log(LARGEST_SHAPE) - digamma(LARGEST_SHAPE):
        return LARGEST_SHAPE, LARGEST_SHAPE / mean
    # This lies below the root of a convex, falling function, so Newton's steps rise to it.
    shape = 0.5 / gap
    for _ in range(50):
        step = (np.log(shape) - digamma(shape) - gap) / (polygamma(1, shape) - 1 / shape)
        shape += step
        if step < 1e-12 * shape:
            break
    return shape, shape / mean


def estimated_names(structure: Structure) -> list[str]:
    """Name the variables that the M-step sets."""
    named = structure.model.named_vars
    names = [name for name in ("sigma", "a", "b") if named.get(name) in structure.hyperparameters]
    if {"a", "b"} <= set(names) and named.get("gamma") in structure.gammas:
        shape, scale = parameters(named["gamma"])
        if shape is named["a"] and same(scale, pt.reciprocal(named["b"])):
            return names
    return [name for name in names if name == "sigma"]


class MonteCarloEM:
    """One chain's window of draws, and the M-step on it."""

    def __init__(self, names: list[str], cells: int) -> None:
        self._names, self._cells = names, cells
        self._window: deque[list[float]] = deque(maxlen=WINDOW)

    def update(self, state: State) -> None:
        """Add the state to the window, and maximise."""
        gamma = state["gamma"] if "a" in self._names else np.ones(1)
        self._window.append([state["x.squares"] / self._cells, gamma.mean(), np.log(gamma).mean()])
        variance, mean, mean_log = np.mean(self._window, axis=0)
        shape, rate = fit_gamma(mean, mean_log)
        best = {"sigma": np.sqrt(variance), "a": shape, "b": rate}
        state |= {name: np.asarray(best[name]) for name in self._names}
