"""Where a chain starts, and the shortcuts that it takes early in tuning."""

import numpy as np

from pymc_lowrank.inference.gibbs.latent import Latent
from pymc_lowrank.inference.gibbs.spectrum import FreeSpectrum
from pymc_lowrank.inference.gibbs.symbols import State


def disperse(latent: Latent, state: State, unit: float, rng: np.random.Generator) -> None:
    """Leave the saddle at U = V = 0 for random directions, large enough to grow from."""
    rank = latent.sides[0].factors(state).shape[1]
    directions = [rng.standard_normal((size, rank)) for size in latent.shape]
    left, right = (side / np.linalg.norm(side, axis=0) for side in directions)
    typical = unit * np.sqrt(np.prod(latent.shape, dtype=float) / rank)
    _assign(latent, state, left, typical * rng.uniform(0.3, 1) * np.linspace(1, 0.5, rank), right)


def untangle(latent: Latent, state: State) -> None:
    """Turn the factors to the singular vectors of their product, which leaves the fit as it is.

    A signal that is spread over many components keeps them all alive, for hundreds of sweeps.
    """
    (left, first), (right, second) = (np.linalg.qr(side) for side in latent.factors(state))
    inner_left, values, inner_right = np.linalg.svd(first @ second.T)
    if len(values) == first.shape[1] and values[-1] > 0:
        _assign(latent, state, left @ inner_left, values, right @ inner_right.T)


def _assign(
    latent: Latent, state: State, left: np.ndarray, values: np.ndarray, right: np.ndarray
) -> None:
    """Set the product to ``left * values @ right.T``, where the columns have unit length."""
    m, n = latent.shape
    if latent.spectrum is None:
        left, right = (
            left * np.sqrt(values) * (m / n) ** 0.25,
            right * np.sqrt(values) * (n / m) ** 0.25,
        )
    elif isinstance(latent.spectrum, FreeSpectrum):
        d = values * np.sqrt((1 + 2 / m) * (1 + 2 / n))
        if latent.spectrum.allows(state, d):
            state["d"] = d
    for side, factors in zip(latent.sides, (left, right), strict=True):
        side.assign(state, factors)
