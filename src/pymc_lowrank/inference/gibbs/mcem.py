"""Monte Carlo EM for GASR's a and b, and for σ."""

import numpy as np
import pytensor.tensor as pt
from scipy.special import digamma, polygamma

from pymc_lowrank.graphs.queries import parameters, same
from pymc_lowrank.inference.gibbs.symbols import State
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
    wanted = ["sigma"] * (structure.family.noise == "additive") + ["a", "b"]
    names = [name for name in wanted if named.get(name) in structure.hyperparameters]
    if {"a", "b"} <= set(names) and named.get("gamma") in structure.gammas:
        shape, scale = parameters(named["gamma"])
        if shape is named["a"] and same(scale, pt.reciprocal(named["b"])):
            return names
    return [name for name in names if name == "sigma"]


def maximise(state: State, names: list[str], cells: int, window: np.ndarray) -> np.ndarray:
    """Set the named variables by an M-step on this state and the `window`; give the new window."""
    gamma = state["gamma"] if "a" in names else np.ones(1)
    statistics = state.get("x.squares", 0.0) / cells, gamma.mean(), np.log(gamma).mean()
    window = np.append(window, statistics).reshape(-1, 3)[-WINDOW:]
    variance, mean, mean_log = window.mean(axis=0)
    shape, rate = fit_gamma(mean, mean_log)
    best = {"sigma": np.sqrt(variance), "a": shape, "b": rate}
    state |= {name: np.asarray(best[name]) for name in names}
    return window
