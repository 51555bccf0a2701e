"""Moves between states that have the same product, which the rows' updates make only slowly."""

import numpy as np

from pymc_lowrank.inference.gibbs.latent import Latent
from pymc_lowrank.inference.gibbs.sides import SideUpdate
from pymc_lowrank.inference.gibbs.spectrum import FreeSpectrum
from pymc_lowrank.inference.gibbs.symbols import State


def rebalance(latent: Latent, side: SideUpdate, state: State, rng: np.random.Generator) -> None:
    """Stretch each component of one side, and shrink d, or else the other side, to match."""
    spectrum, other = latent.spectrum, latent.sides[int(latent.sides[0] is side)]
    if (before := side.log_prior(state)) is None:
        return
    size = len(side.factors(state))
    steps = rng.standard_normal(len(before)) * size ** (-rng.uniform(0.25, 0.6))

    def moved(steps: np.ndarray) -> tuple[State, np.ndarray]:
        trial = state.copy()
        volume = side.stretch(trial, np.exp(steps))
        if isinstance(spectrum, FreeSpectrum):
            trial["d"] = state["d"] / np.exp(steps)
            return trial, volume - steps
        return trial, volume + other.stretch(trial, np.exp(-steps))

    partner = spectrum if isinstance(spectrum, FreeSpectrum) else other
    if (theirs := partner.log_prior(state)) is None:
        return
    trial, volume = moved(steps)
    own, gains = side.log_prior(trial) - before + volume, partner.log_prior(trial) - theirs
    gains = gains + (own if np.ndim(gains) else own.sum())
    state.update(moved(steps * (gains > -rng.standard_exponential(np.shape(gains))))[0])
