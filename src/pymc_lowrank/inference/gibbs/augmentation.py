"""The likelihood in a sweep: its own variables, and the Gaussian targets that stand in for it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from pymc_lowrank.graphs.queries import parameters
from pymc_lowrank.inference.gibbs.conditional import Conditional
from pymc_lowrank.inference.gibbs.generic import accept, random_step
from pymc_lowrank.inference.gibbs.hyperparameters import Hyperparameters
from pymc_lowrank.inference.gibbs.latent import Latent, constant
from pymc_lowrank.inference.gibbs.noise import NoiseLevels
from pymc_lowrank.inference.gibbs.regression import SideTargets
from pymc_lowrank.inference.gibbs.symbols import State, Symbols
from pymc_lowrank.likelihoods import Family
from pymc_lowrank.likelihoods.dispersion import step_precisions
from pymc_lowrank.models import formulas

# The share of tuning in which moves need not be exact, so that a chain can leave a poor start.
WARM_UP = 0.12
# The share of sweeps that update the dispersion, which takes two passes over the cells.
_DISPERSION_SHARE = 0.5
# Each try on a component of the spectrum is a pass over the cells.
_SPECTRUM_TRIES = 6


class Augmentation:
    """What a model's family needs from the graph. All chains share it."""

    def __init__(self, symbols: Symbols, latent: Latent, noise: NoiseLevels) -> None:
        structure, model = symbols.structure, symbols.model
        self.family, self.latent, self.noise = structure.family, latent, noise
        names = self.family.given_names()
        self.given = {name: symbols.named(name).one for name in names}
        self._scaling = constant(symbols, "loc"), constant(symbols, "scale")
        self._limits = {
            side: np.reshape(constant(symbols, side, formulas.limit(model, side)), (-1, 1))
            for side in structure.limits
        }
        self.priors = {rv.name: symbols.formula(*parameters(rv)) for rv in structure.family_own}
        evidence = self.family.evidence({name: symbols.of(model[name]) for name in names})
        self.free = {
            name: Hyperparameters(symbols, name, evidence) for name in self.family.parameters
        }
        self.spectrum = None
        if structure.spectrum is not None and self.family.targets == "linked":
            self.spectrum = Conditional(symbols, structure.spectrum)
        self._has_extra = bool(structure.extra)
        self.observe(symbols.named("x").one({}))

    def observe(self, x: np.ndarray) -> None:
        """Take the data."""
        if not np.isfinite(x).all():
            raise ValueError("The observed x holds a value that is not finite.")
        self.x, self.data_rms = x[:, None], 1.0
        self._targets: list[SideTargets] | None = None
        self.memo: dict[str, Any] = {}
        if self.family.is_scaled:
            loc, scale = self._units()
            self.data_rms = float(np.linalg.norm((self.x - loc) / scale)) / len(x) ** 0.5 or 1.0

    def _units(self) -> list[np.ndarray]:
        if "units" not in self.memo:
            cols, scaling = self.latent.cols, self._scaling
            self.memo["units"] = [(p.take(cols) if np.ptp(p) else p[:1])[:, None] for p in scaling]
        return self.memo["units"]

    def cells(self, state: State, z: np.ndarray) -> Family:
        """Give the distribution of the observed cells, as that of a single draw."""
        sd, (loc, scale) = self.noise.sds(state, self.latent.rows, self.latent.cols), self._units()
        return self.family(z, sd, loc, scale, self.parameters(state), self.latent.cols)

    def parameters(self, state: State) -> dict[str, np.ndarray]:
        """Read the family's variables, as those of a single draw."""
        return self._limits | {k: np.asarray(read(state))[None] for k, read in self.given.items()}

    def targets(
        self, state: State, rng: np.random.Generator, threads: int | None, progress: float = 1.0
    ) -> list[SideTargets]:
        """Draw the likelihood's own variables, and give the regression targets of both sides."""
        if self._targets:
            return self._targets
        if self.family.targets == "data":
            loc, scale = self._units()
            data = self.family(None, None, loc, scale, {}).augment(self.x, rng)
            targets = self.latent.targets(state, data)
            self._targets = None if self._has_extra else targets
            return targets
        turn = _Turn(self, state, rng, progress)
        cells = self.cells(state, self.latent(state, threads)[:, None])
        if self.family.noise == "dispersion" and rng.random() < _DISPERSION_SHARE:
            cells = turn.move_dispersion(cells)
        drawn = cells.update(self.x, turn, rng)
        if turn.is_warming_up:
            drawn = drawn._replace(correction=None)
        if self.spectrum and drawn.link:
            turn.move_spectrum(turn.refresh(cells), self.spectrum)
        return self.latent.targets(state, drawn)


class _Turn:
    """The `likelihoods.Sampler` that a family is given, for one sweep of one chain."""

    def __init__(
        self, shared: Augmentation, state: State, rng: np.random.Generator, progress: float
    ) -> None:
        self._shared, self.state, self._rng = shared, state, rng
        self.progress, self.is_warming_up = progress, progress < WARM_UP
        self.series = shared.latent.series
        self.data_rms, self.sigma_is_free = shared.data_rms, shared.noise.is_free
        self.memo = shared.memo

    def refresh(self, cells: Any) -> Any:
        return replace(cells, **vars(self._shared.cells(self.state, cells.z)))

    def prior(self, name: str) -> list[np.ndarray] | None:
        return self._shared.priors[name](self.state) if name in self._shared.priors else None

    def slice(self, statistics: dict[str, np.ndarray]) -> None:
        self.state |= statistics
        for group in self._shared.free.values():
            group.update(self.state, self._rng)

    def metropolis(self, cells: Any, logpdf: Callable) -> Any:
        def under(state: State) -> Family:
            return replace(cells, given=self._shared.parameters(state))

        for name in cells.parameters:
            self._walk(
                self._shared.free[name].conditionals, lambda state: logpdf(under(state)).sum()
            )
        return under(self.state)

    def _walk(self, priors: list[Conditional], log_likelihood: Callable, masks: Any = None) -> None:
        """Try a random step of each variable in turn, or of the entries in its mask."""
        current = log_likelihood(self.state) if priors else 0.0
        for i, prior in enumerate(priors):
            shape, smallest = np.shape(self.state[prior.name]), 2 / len(self._shared.x) ** 0.5
            step = random_step(self._rng, smallest, shape) * (1 if masks is None else masks[i])
            trial, log_ratio = prior.propose(self.state, step)
            proposed = log_likelihood(trial)
            if accept(self._rng, log_ratio + proposed - current):
                self.state.update(trial)
                current = proposed

    def move_spectrum(self, cells: Family, prior: Conditional) -> None:
        """Move a few components of d, whose conditional is not Gaussian under a link."""
        latent, start = self._shared.latent, self.state["d"]
        left, right = (side.factors(self.state) for side in latent.sides)
        part = cache(lambda k: left[:, k].take(latent.rows) * right[:, k].take(latent.cols))

        def log_likelihood(state: State) -> float:
            change, z = state["d"] - start, cells.z
            for k in np.flatnonzero(np.abs(change) > 1e-13 * start):
                z = z + change[k] * part(k)[:, None]
            return replace(cells, z=z).log_kernel(self._shared.x).sum()

        masks = self._rng.permutation(np.eye(len(start)))[:_SPECTRUM_TRIES]
        self._walk([prior] * len(masks), log_likelihood, masks)

    def move_dispersion(self, cells: Family) -> Family:
        """Move the noise levels of the rows or of the columns, or else σ, by Metropolis."""
        shared, noise, x = self._shared, self._shared.noise, self._shared.x
        dim = [*noise.priors, None][self._rng.integers(len(noise.priors) + 1)]
        if dim is None:
            self._walk(noise.scale.conditionals, lambda s: shared.cells(s, cells.z).logpdf(x).sum())
        else:
            name, (shape, rate) = (
                noise.priors[dim].name,
                noise.priors[dim].shape_and_rate(self.state, self._rng),
            )
            rows, old = shared.latent.rows if dim == "row" else shared.latent.cols, self.state[name]
            new = step_precisions(
                cells, x, rows, old[:, None], shape, np.reshape(rate, (-1, 1)), self._rng
            )
            self.state[name] = new[:, 0]
        return self.refresh(cells)
