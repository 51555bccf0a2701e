"""The likelihood in a sweep: its own variables, and the Gaussian targets that stand in for it."""

from dataclasses import replace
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
_WARM_UP = 0.12
# Each try on a component of the spectrum is a pass over the cells.
_SPECTRUM_TRIES = {"linked": 6, "corrected": 2}


class Augmentation:
    """What a model's family needs from the graph. All chains share it."""

    def __init__(self, symbols: Symbols, latent: Latent, noise: NoiseLevels) -> None:
        structure, model = symbols.structure, symbols.model
        self.family, self.latent, self.noise = structure.family, latent, noise
        names = (*self.family.parameters, *self.family.inputs)
        self.given = {name: symbols.named(name).one for name in names}
        self._scaling = constant(symbols, "loc"), constant(symbols, "scale")
        self._limits = {
            side: np.reshape(constant(symbols, side, formulas.limit(model, side)), (-1, 1))
            for side in structure.limits
        }
        self.priors = {rv.name: symbols.formula(*parameters(rv)) for rv in structure.family_own}
        evidence = self.family.evidence({name: symbols.of(model[name]) for name in names})
        self.free = [Hyperparameters(symbols, name, evidence) for name in self.family.parameters]
        self.spectrum = None
        if structure.spectrum is not None and self.family.targets in _SPECTRUM_TRIES:
            self.spectrum = Conditional(symbols, structure.spectrum)
        self._is_fixed = self.family.targets == "data" and not structure.extra
        self.observe(symbols.named("x").one({}))

    def observe(self, x: np.ndarray) -> None:
        """Take the data."""
        if not np.isfinite(x).all():
            raise ValueError("The observed x holds a value that is not finite.")
        self.x, cols = x[:, None], self.latent.cols
        self._units = [
            (part[cols] if np.ptp(part) else part[:1])[:, None] for part in self._scaling
        ]
        working = (self.x - self._units[0]) / self._units[1] if self.family.is_scaled else 0.0
        self.data_rms = float(np.linalg.norm(working)) / len(x) ** 0.5 or 1.0
        self._targets: list[SideTargets] | None = None

    def cells(self, state: State, z: np.ndarray) -> Family:
        """Give the distribution of the observed cells, as that of a single draw."""
        sd = self.noise.sds(state, self.latent.rows, self.latent.cols)
        return self.family(z, sd, self._units[0], self._units[1], self.parameters(state))

    def parameters(self, state: State) -> dict[str, np.ndarray]:
        """Read the family's variables, as those of a single draw."""
        return {
            name: np.asarray(read(state))[None] for name, read in self.given.items()
        } | self._limits

    def targets(
        self, state: State, rng: np.random.Generator, threads: int | None, progress: float = 1.0
    ) -> list[SideTargets]:
        """Draw the likelihood's own variables, and give the regression targets of both sides."""
        if self._targets:
            return self._targets
        turn, cells = (
            _Turn(self, state, rng, progress),
            self.cells(state, self.latent(state, threads)[:, None]),
        )
        if self.spectrum and not turn.is_warming_up:
            cells = turn.move_spectrum(cells, self.spectrum)
        if self.family.noise == "dispersion":
            cells = turn.move_dispersion(cells)
        drawn = cells.update(self.x, turn, rng)
        targets = self.latent.targets(
            state, drawn._replace(correction=None) if turn.is_warming_up else drawn
        )
        if self._is_fixed:
            self._targets = targets
        return targets


class _Turn:
    """One chain's turn at the likelihood: the `likelihoods.Sampler` that a family is given."""

    def __init__(
        self, shared: Augmentation, state: State, rng: np.random.Generator, progress: float
    ) -> None:
        self._shared, self.state, self._rng = shared, state, rng
        self.progress, self.is_warming_up = progress, progress < _WARM_UP
        self.data_rms, self.sigma_is_free = shared.data_rms, shared.noise.is_free

    def refresh(self, cells: Any) -> Any:
        return replace(cells, **vars(self._shared.cells(self.state, cells.z)))

    def prior(self, name: str) -> list[np.ndarray] | None:
        return self._shared.priors[name](self.state) if name in self._shared.priors else None

    def slice(self, statistics: dict[str, np.ndarray]) -> None:
        self.state |= statistics
        for group in self._shared.free:
            group.update(self.state, self._rng)

    def metropolis(self, cells: Any, x: np.ndarray) -> Any:
        def under(trial: State) -> Family:
            return replace(cells, given=self._shared.parameters(trial))

        free = [conditional for group in self._shared.free for conditional in group.conditionals]
        return self._walk(cells, x, [(prior, self._step(prior)) for prior in free], under)

    def _step(self, prior: Conditional) -> Any:
        smallest = 2 / len(self._shared.x) ** 0.5
        return random_step(self._rng, smallest, np.shape(self.state[prior.name]))

    def _walk(self, cells: Any, x: np.ndarray, steps: list[tuple], under: Any) -> Any:
        """Try each variable's step in turn. ``under(state)`` gives the cells under a state."""
        current = cells.log_kernel(x).sum() if steps else 0.0
        for prior, step in steps:
            trial, log_ratio = prior.propose(self.state, step)
            proposed = (moved := under(trial)).log_kernel(x).sum()
            if accept(self._rng, log_ratio + proposed - current):
                self.state.update(trial)
                cells, current = moved, proposed
        return cells

    def move_spectrum(self, cells: Family, prior: Conditional) -> Family:
        """Move a few components of d, whose conditional is not Gaussian under inexact targets."""
        latent, x, start = self._shared.latent, self._shared.x, self.state["d"]
        left, right = (side.factors(self.state) for side in latent.sides)
        parts: dict[Any, np.ndarray] = {}

        def under(trial: State) -> Family:
            change, z = trial["d"] - start, cells.z[:, 0]
            for k in np.flatnonzero(np.abs(change) > 1e-13 * start):
                if k not in parts:
                    parts[k] = left[:, k].take(latent.rows) * right[:, k].take(latent.cols)
                z = z + change[k] * parts[k]
            return replace(cells, z=z[:, None])

        axes = self._rng.permutation(np.eye(len(start)))[: _SPECTRUM_TRIES[cells.targets]]
        steps = [(prior, random_step(self._rng, len(x) ** -0.5) * axis) for axis in axes]
        return self._walk(cells, x, steps, under)

    def move_dispersion(self, cells: Family) -> Family:
        """Move σ, or the noise levels of the rows or of the columns, by Metropolis."""
        shared, x = self._shared, self._shared.x
        sides = [("row", shared.latent.rows), ("col", shared.latent.cols)]
        choices = [
            (shared.noise.priors[dim], at) for dim, at in sides if dim in shared.noise.priors
        ]
        if not choices or (shared.noise.sigma_prior is None and self._rng.random() < 0.5):
            steps = [(prior, self._step(prior)) for prior in shared.noise.scale.conditionals]
            return self._walk(cells, x, steps, lambda trial: shared.cells(trial, cells.z))
        # `NoiseLevels.trade` then moves σ.
        prior, positions = choices[self._rng.integers(len(choices))]
        old, (shape, scale) = self.state[prior.name], prior.parameters(self.state)
        self.state[prior.name] = step_precisions(
            cells, x, positions, old[:, None], shape, 1 / scale, self._rng
        )[:, 0]
        return self.refresh(cells)
