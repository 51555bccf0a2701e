"""Where a chain starts, and the shortcuts that it takes early in tuning."""

import numpy as np

from pymc_lowrank.inference.gibbs.latent import Latent
from pymc_lowrank.inference.gibbs.own_sides import OwnUpdate
from pymc_lowrank.inference.gibbs.spectrum import FreeSpectrum
from pymc_lowrank.inference.gibbs.sweep import Sweep
from pymc_lowrank.inference.gibbs.symbols import State
from pymc_lowrank.kernels.rotations import varimax

_UNTANGLE_AT = (4, 8, 16, 32)
_VARIMAX_ROWS, _VARIMAX_STEPS = 5000, 50


def early_sweep(
    sweep: Sweep, state: State, age: int, progress: float, rng: np.random.Generator, threads: int
) -> None:
    """Make tuning sweep number `age`, a share `progress` of the way, from the chain's own start."""
    if age in _UNTANGLE_AT:
        untangle(sweep.latent, state)
        for classes in sweep.classes:
            classes.cluster(
                state, sweep.spectrum.value(state) if sweep.spectrum else np.ones(1), rng
            )
        # A residual that is still held at zero must not teach its prior.
        (sweep.update_rates if sweep.latent.residuals else sweep.update_priors)(state, rng)
    sweep(state, rng, threads, progress)


def break_ties(sweep: Sweep, state: State, rng: np.random.Generator) -> None:
    """Scatter offsets and noise weights that start all equal, or their spread would collapse."""
    for prior in sweep.gammas.values():
        if (
            prior is not sweep.rates
            and len(weights := state[prior.name]) > 1
            and not np.ptp(weights)
        ):
            state[prior.name] = weights * np.exp(0.3 * rng.standard_normal(len(weights)))
    for offset in (side.offset for side in sweep.sides if side.offset):
        if len(values := state[offset.name]) > 1 and not np.ptp(values):
            noise = 0.3 * sweep.likelihood.data_rms * rng.standard_normal(len(values))
            state[offset.name] = values + noise


def disperse(latent: Latent, state: State, data_rms: float, rng: np.random.Generator) -> None:
    """Leave the saddle at U = V = 0 for random directions, large enough to grow from."""
    shapes = [side.coordinates(state).shape for side in latent.sides]
    left, right = (rng.standard_normal(shape) / shape[0] ** 0.5 for shape in shapes)
    rank = left.shape[1]
    typical = data_rms * np.sqrt(np.prod(latent.shape, dtype=float) / rank)
    _assign(latent, state, left, typical * rng.uniform(0.3, 1) * np.linspace(1, 0.5, rank), right)


def untangle(latent: Latent, state: State) -> None:
    """Turn the factors to the singular vectors of their product, which leaves the fit as it is.

    A signal that is spread over many components keeps them all alive, for hundreds of sweeps.
    Under a prior that may be sparse they are then turned by varimax. Bounded factors stay put.
    """
    own = [side for side in latent.sides if isinstance(side, OwnUpdate)]
    if not all(side.is_signed for side in own):
        return
    left, right = (side.coordinates(state) for side in latent.sides)
    if latent.spectrum:
        left = left * latent.spectrum.value(state)
    (left, first), (right, second) = np.linalg.qr(left), np.linalg.qr(right)
    inner_left, values, inner_right = np.linalg.svd(first @ second.T)
    if len(values) == first.shape[1] and values[-1] > 0:
        sides = [left @ inner_left, right @ inner_right.T]
        if own:
            i = latent.sides.index(own[-1])
            loadings = sides[i] * values
            turn = varimax(loadings[:: 1 + len(loadings) // _VARIMAX_ROWS], _VARIMAX_STEPS)
            values = np.linalg.norm(loadings @ turn, axis=0)
            sides[i], sides[1 - i] = loadings @ turn / values, sides[1 - i] @ turn
        _assign(latent, state, sides[0], values, sides[1])


def _assign(
    latent: Latent, state: State, left: np.ndarray, values: np.ndarray, right: np.ndarray
) -> None:
    """Set the sides so that they multiply to ``left * values @ right.T``, if d allows."""
    balance = (len(left) / len(right)) ** 0.25
    parts = left * np.sqrt(values) * balance, right * np.sqrt(values) / balance
    first, second = (side.assign(state, p) for side, p in zip(latent.sides, parts, strict=True))
    if isinstance(latent.spectrum, FreeSpectrum) and latent.spectrum.allows(state, first * second):
        state["d"] = first * second
