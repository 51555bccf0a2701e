"""Moves along what binary and unordered columns leave open: their scale, and a common shift.

Neither changes the likelihood, so they are drawn from the priors alone. The other moves hold the
hidden values fixed, and go along these directions only by small steps.
"""

import numpy as np

from pymc_lowrank.inference.gibbs.dense import pivots_of
from pymc_lowrank.inference.gibbs.latent import Latent
from pymc_lowrank.inference.gibbs.noise import NoiseLevels
from pymc_lowrank.inference.gibbs.stand_ins import StandIns
from pymc_lowrank.inference.gibbs.symbols import State
from pymc_lowrank.likelihoods.family import Hidden

_SCALE_STEPS = 4


def move_gauge(
    latent: Latent, noise: NoiseLevels, hidden: Hidden, state: State, rng: np.random.Generator
) -> None:
    """Rescale those columns, or else shift the levels of each, if the model lets them be."""
    (rows, cols), count = latent.sides, latent.shape[1]
    pivots = pivots_of(hidden, noise.owners, count)
    own = np.flatnonzero(~np.isnan(pivots))
    if not (own.size and cols.offset and "col" in noise.priors and StandIns.suits(rows, cols)):
        return
    heads, groups, sizes = np.unique(
        own if noise.owners is None else noise.owners[own], return_inverse=True, return_counts=True
    )
    stand_ins, trial = StandIns(state, rows, cols, latent.spectrum, rng), state.copy()
    whole, (precision, linear) = cols.with_offset(state, *stand_ins.right)
    pull = np.broadcast_to(0.0 if linear is None else linear, whole.shape)[own]
    if sizes.max() > 1 and rng.random() < 0.5:
        root, totals = np.linalg.cholesky(precision), np.zeros((len(heads), len(precision)))
        np.add.at(totals, groups, pull - whole[own] @ precision)
        white = np.linalg.solve(root, totals.T) / sizes + rng.standard_normal(
            totals.T.shape
        ) / np.sqrt(sizes)
        whole[own] += (np.linalg.solve(root.T, white) * (sizes > 1)).T[groups]
    else:
        centres = np.zeros((len(own), len(precision)))
        centres[:, -1] = pivots[own]
        gaps, prior = whole[own] - centres, noise.priors["col"]
        squares = np.bincount(groups, np.vecdot(gaps @ precision, gaps))
        slopes = np.bincount(groups, np.vecdot(pull - centres @ precision, gaps))
        shape, rate = prior.shape_and_rate(state, rng)
        costs, power = (rate * state[prior.name])[heads], sizes * len(precision) - 2 * shape

        def density(c: np.ndarray) -> np.ndarray:
            return power * np.log(c) + c * (slopes - c * squares / 2) - costs / c**2

        scales = np.ones(len(heads))
        for _ in range(_SCALE_STEPS):
            proposed = scales * np.exp(
                rng.standard_normal(len(heads)) * 1.7 / np.sqrt(sizes * len(precision) + 2 * shape)
            )
            is_taken = density(proposed) - density(scales) > -rng.standard_exponential(len(heads))
            scales = np.where(is_taken, proposed, scales)
        whole[own] = centres + scales[groups, None] * gaps
        trial[prior.name] = state[prior.name].copy()
        trial[prior.name][heads] /= scales**2
    if stand_ins.accepts(state, trial, stand_ins.left.values, cols.store_offset(trial, whole), rng):
        state.update(trial)
