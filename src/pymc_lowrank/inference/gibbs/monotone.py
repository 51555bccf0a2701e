"""The monotone link: x = g(z) + noise, with g rising and linear between knots."""

import numpy as np

from pymc_lowrank.inference.gibbs.conditional import Conditional
from pymc_lowrank.inference.gibbs.generic import accept, random_step
from pymc_lowrank.inference.gibbs.latent import constant
from pymc_lowrank.inference.gibbs.likelihoods import Likelihood
from pymc_lowrank.inference.gibbs.regression import Targets
from pymc_lowrank.inference.gibbs.symbols import State, Symbols
from pymc_lowrank.kernels import truncated_normal
from pymc_lowrank.kernels.coordinates import link_table
from pymc_lowrank.kernels.knots import knot_moments
from pymc_lowrank.models.conjugacy import exponential_rate
from pymc_lowrank.models.evaluation import Formula
from pymc_lowrank.models.graph_queries import parameters

_LINK_SCANS = 4
# Each try on a component of the spectrum is a pass over the cells.
_SPECTRUM_TRIES = 6


class Monotone(Likelihood):
    """The likelihood through a link, and the updates of the link and the spectrum under it."""

    def _read(self, symbols: Symbols) -> None:
        self._knots, self._link = constant(symbols, "link_knots"), symbols.named("link").one
        self._prior = self._spectrum = None
        if symbols.structure.link:
            first, steps = symbols.structure.link
            self._prior = symbols.formula(*parameters(first), exponential_rate(steps))
        if symbols.structure.spectrum is not None:
            self._spectrum = Conditional(symbols, symbols.structure.spectrum)

    def observe(self, x: np.ndarray) -> None:
        """Take the data, and sort it for each side."""
        super().observe(x)
        self._sorted = [values for (values,) in self.latent.by_side(self.values)]

    def linear_targets(self, state: State) -> list[Targets]:
        """Give the targets as if the link were the identity, from which to start."""
        return self.latent.targets(state, self.values)

    def targets(self, state: State, rng: np.random.Generator, threads: int | None) -> list[Targets]:
        """Draw the link and some of the spectrum."""
        z, precisions = self.latent(state, threads), self._precisions(state)
        if self._prior:
            self._update_link(state, self._prior, z, precisions, rng)
        if self._spectrum:
            self._update_spectrum(state, self._spectrum, z, precisions, rng)
        table, extras = link_table(self._knots, self._link(state)), self.latent.extra(state)
        return [
            Targets(values, link=table, extra=extra)
            for values, (extra,) in zip(self._sorted, self.latent.by_side(extras), strict=True)
        ]

    def _update_link(
        self,
        state: State,
        prior: Formula,
        z: np.ndarray,
        precisions: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """Draw the heights at even knots, then at odd ones, each between its neighbours."""
        count = len(self._knots)
        position = np.interp(z, self._knots, np.arange(count))
        pieces = np.minimum(position.astype(np.intp), count - 2)
        moments = knot_moments(pieces, position - pieces, precisions, self.values, count)
        diagonal, beside, linear = moments
        mean, sd, rates = prior(state)
        linear += np.diff(np.pad(rates + 0 * beside, 1))
        linear[0] += mean / sd**2
        diagonal[0] += 1 / sd**2
        # Where no cell informs a knot its density is exponential: a normal's far tail.
        diagonal = np.maximum(diagonal, 1e-12 / self.unit**2)
        heights, beside = np.pad(self._link(state), 1), np.pad(beside, 1)
        for parity in (0, 1) * _LINK_SCANS:
            own, heights[[0, -1]] = np.arange(parity, count, 2), 0
            pull = linear[own] - beside[own] * heights[own] - beside[own + 1] * heights[own + 2]
            heights[[0, -1]] = -np.inf, np.inf
            heights[own + 1] = truncated_normal(
                rng, pull / diagonal[own], diagonal[own] ** -0.5, heights[own], heights[own + 2]
            )
        state["link_start"] = heights[1]
        state["link_steps"] = np.maximum(np.diff(heights[1:-1]), 1e-300)

    def _update_spectrum(
        self,
        state: State,
        prior: Conditional,
        z: np.ndarray,
        precisions: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        link, latent = self._link(state), self.latent

        def log_likelihood(z: np.ndarray) -> float:
            return -np.sum(precisions * (self.values - np.interp(z, self._knots, link)) ** 2) / 2

        left, right = (side.factors(state) for side in latent.sides)
        current, rank = log_likelihood(z), left.shape[1]
        for k in rng.permutation(rank)[:_SPECTRUM_TRIES]:
            step = random_step(rng, len(z) ** -0.5) * (np.arange(rank) == k)
            trial, log_ratio = prior.propose(state, step)
            change = trial["d"] - state["d"]
            moved = z.copy()
            for j in np.flatnonzero(np.abs(change) > 1e-13 * state["d"]):
                moved += (change[j] * left[:, j]).take(latent.rows) * right[:, j].take(latent.cols)
            proposed = log_likelihood(moved)
            if accept(rng, log_ratio + proposed - current):
                state.update(trial)
                z, current = moved, proposed
