"""Gibbs moves along directions in which the likelihood is constant."""

import numpy as np

from pymc_lowrank.inference.gibbs.generic import draw_normals
from pymc_lowrank.inference.gibbs.latent import Latent
from pymc_lowrank.inference.gibbs.neighbours import FieldUpdate
from pymc_lowrank.inference.gibbs.sides import BallUpdate
from pymc_lowrank.inference.gibbs.spectrum import FreeSpectrum
from pymc_lowrank.inference.gibbs.symbols import State


def shear(latent: Latent, state: State, rng: np.random.Generator) -> None:
    """Trade signal between two random halves of a spectral model's components.

    Adding t·u_l to d_k·u_k, and taking t·v_k from d_l·v_l, leaves the product as it was. Under
    the scale mixture, on the rows' side for k and the columns' for l, all the t are jointly normal.
    """
    spectrum, d = latent.spectrum, state["d"]
    assert isinstance(spectrum, FreeSpectrum)
    left, right = (np.array(side.coordinates(state).T, order="C") for side in latent.sides)
    ks, ls = np.array_split(rng.permutation(len(d)), 2)
    sizes = np.full(len(d), right.shape[1])
    sizes[ks] = left.shape[1]
    precision = spectrum.draw_precision(state, sizes, rng)
    roots = np.sqrt(precision)
    # Scaled by the mixture's precisions, `a` and `b` have standard normal priors.
    a, u = left[ks] * (d * roots)[ks, None], left[ls] / roots[ls, None]
    b, v = right[ls] * (d * roots)[ls, None], right[ks] / roots[ks, None]
    (first, turn_k), (second, turn_l) = np.linalg.eigh(v @ v.T), np.linalg.eigh(u @ u.T)
    total = np.abs(first[:, None] + second)
    linear = turn_k.T @ (v @ b.T - a @ u.T) @ turn_l
    t = turn_k @ (linear / total + rng.standard_normal(total.shape) / np.sqrt(total)) @ turn_l.T
    a += t @ u
    b -= t.T @ v
    lengths = rng.chisquare(2, len(d))
    lengths[ks] += np.einsum("ki,ki->k", a, a)
    lengths[ls] += np.einsum("ki,ki->k", b, b)
    lengths = np.sqrt(lengths)
    left[ks], right[ls] = a / lengths[ks, None], b / lengths[ls, None]
    balls = {side.variable: ball for side, ball in zip(latent.sides, (left, right), strict=True)}
    trial = state | balls | {"d": lengths / roots}
    if spectrum.accepts(state, trial, sizes, precision, rng):
        state.update(trial)


def shear_field(
    field: FieldUpdate, ball: BallUpdate, state: State, rng: np.random.Generator
) -> None:
    """Add some of one of a field's components to each of the others, and take it from the ball.

    That is how components come apart into those that are, say, seasonal and those that wander.
    """
    spectrum, prior, d = ball.spectrum, field.prior, state["d"]
    assert isinstance(spectrum, FreeSpectrum) and prior.field
    mixing = spectrum.draw_precision(state, ball.size, rng)
    left, right = ball.factors(state) * d, field.factors(state)
    source = rng.integers(len(d))
    others = np.delete(np.arange(len(d)), source)
    pulls = prior.field.times(state, right[:, [source] * len(d)]) * prior.precision(state)
    slopes = np.vecdot(pulls.T, prior.gaps(state).T)
    gram = mixing[source] * left[:, others].T @ left
    precision = gram[:, others] + np.diag((right[:, source] @ pulls)[others])
    steps = np.insert(draw_normals(rng, precision, gram[:, source] - slopes[others]), source, 0)
    left[:, source] -= left @ steps
    trial = state | {"d": d.copy()}
    trial["d"][source] = np.sqrt(
        left[:, source] @ left[:, source] + rng.chisquare(2) / mixing[source]
    )
    ball.store(trial, left / trial["d"])
    field.store(trial, right + np.outer(right[:, source], steps))
    if spectrum.accepts(state, trial, ball.size, mixing, rng):
        state.update(trial)


def field_and_ball(latent: Latent, start: State) -> tuple[FieldUpdate, BallUpdate] | None:
    """Find the sides that `shear_field` takes: a field with independent components, and a ball."""
    for field, ball in latent.sides, latent.sides[::-1]:
        if isinstance(field, FieldUpdate) and type(ball) is BallUpdate and field.prior.field:
            is_plain = not field.prior.skipped and field.prior.precision(start).ndim == 1
            if is_plain and isinstance(latent.spectrum, FreeSpectrum) and field.prior.width > 1:
                return field, ball
    return None
