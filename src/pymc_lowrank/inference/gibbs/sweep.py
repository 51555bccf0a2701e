"""One sweep over all the step's variables."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from pymc_lowrank import likelihoods
from pymc_lowrank.inference.gibbs.augmentation import WARM_UP, Augmentation
from pymc_lowrank.inference.gibbs.balance import rebalance
from pymc_lowrank.inference.gibbs.collapse import Collapse
from pymc_lowrank.inference.gibbs.flips import Flips
from pymc_lowrank.inference.gibbs.gamma import BetaPrimePrior, read_gamma
from pymc_lowrank.inference.gibbs.gauge import move_gauge
from pymc_lowrank.inference.gibbs.generic import accept
from pymc_lowrank.inference.gibbs.hyperparameters import Hyperparameters
from pymc_lowrank.inference.gibbs.latent import Latent
from pymc_lowrank.inference.gibbs.neighbours import FieldUpdate
from pymc_lowrank.inference.gibbs.noise import NoiseLevels
from pymc_lowrank.inference.gibbs.own_sides import OwnUpdate
from pymc_lowrank.inference.gibbs.regression import (
    CorrectedRegression,
    ElementwiseRegression,
    LinkedRegression,
    Regression,
    SideTargets,
)
from pymc_lowrank.inference.gibbs.residuals import AbsorbingRegression, Residual
from pymc_lowrank.inference.gibbs.shear import field_and_ball, shear, shear_field
from pymc_lowrank.inference.gibbs.sides import (
    BallUpdate,
    FeaturedBallUpdate,
    GaussianUpdate,
    MixtureUpdate,
    SideUpdate,
)
from pymc_lowrank.inference.gibbs.spectrum import FreeSpectrum, read_spectrum
from pymc_lowrank.inference.gibbs.symbols import State, Symbols
from pymc_lowrank.inference.gibbs.wishart import WishartPrecision
from pymc_lowrank.likelihoods.checks import check_density
from pymc_lowrank.models.own_priors import OwnFactors
from pymc_lowrank.models.side_priors import BallFactors, GaussianFactors, MixtureFactors
from pymc_lowrank.models.structure import PRIORS, MatchedSide

# The shares of sweeps that update the noise weights, the hyperparameters and the shear. These mix
# well given the factors, so updating them more often would gain little.
_NOISE_SHARE, _HYPERPARAMETER_SHARE, _SHEAR_SHARE = 0.25, 0.5, 0.5
# The least noise of a variable, in its sds. With less, one row that breaks a total would be given
# any factors and any noise to keep the total exact in the other rows.
_VARIABLE_FLOOR = 0.01

# Early in tuning σ does not allow for the residual, which would be shrunk away without this.
_EARLY_WEIGHT = 4.0

# σ², and the noise weights of one side and of the other, where they have their own.
type _Noise = tuple[float, np.ndarray | None, np.ndarray | None]

_UPDATES: dict[type, type[SideUpdate]] = {
    BallFactors: BallUpdate,
    GaussianFactors: GaussianUpdate,
    MixtureFactors: MixtureUpdate,
    OwnFactors: OwnUpdate,
}


def _update_of(side: MatchedSide) -> type[SideUpdate]:
    if any(part.field for part in side.gaussians):
        return FieldUpdate
    has_features = getattr(side.prior, "has_features", False)
    return FeaturedBallUpdate if has_features else _UPDATES[type(side.prior)]


class Sweep:
    """All the conditionals of a model, in order.

    Parameters
    ----------
    symbols : Symbols
    start : State
        Any state, for the variables' shapes.
    elementwise : bool
        Draw factors one entry at a time.
    frozen : collection of str
        Hyperparameters to leave alone.
    """

    def __init__(
        self, symbols: Symbols, start: State, elementwise: bool, frozen: Collection[str]
    ) -> None:
        structure = symbols.structure
        self.spectrum = read_spectrum(symbols, start, frozen)
        self.sides = [
            _update_of(own)(symbols, own, start, self.spectrum) for own in structure.sides
        ]
        self.latent = Latent(symbols, self.sides, self.spectrum, start)
        self._gaussians = [prior for side in self.sides for prior in side.priors]
        self._gaussians += [residual.prior for residual in self.latent.residuals]
        for i, side in enumerate(self.sides):
            if isinstance(side, FieldUpdate):
                others = (own.field for own in self.latent.residuals if own.side == i)
                side.divide(self.latent.indexes[i], others)
        self._wisharts = [
            WishartPrecision(symbols, *item, start) for item in structure.wisharts.items()
        ]
        self.gammas = {rv.name: read_gamma(symbols, rv, start) for rv in structure.gammas}
        self.rates = self.gammas.get(getattr(structure.rate, "name", None))
        evidence = [term for prior in self._gaussians for term in prior.all_evidence()]
        evidence += [prior.evidence for prior in self.gammas.values()]
        self._hyperparameters = [
            Hyperparameters(symbols, route, evidence, frozen) for route in (PRIORS, None)
        ]
        self.noise = NoiseLevels(symbols, self.gammas, len(self.latent.rows), frozen)
        self.likelihood = Augmentation(symbols, self.latent, self.noise)
        if not structure.family.__module__.startswith(likelihoods.__name__):
            check_density(
                self.likelihood.cells(start, self.latent(start, 1)[:, None]), self.likelihood.x
            )
        in_balls = all(isinstance(side, BallUpdate) for side in self.sides)
        self._shears = in_balls and isinstance(self.spectrum, FreeSpectrum) and not elementwise
        self._field_and_ball = field_and_ball(self.latent, start)
        rank = self.sides[0].factors(start).shape[1]
        self._collapse = (
            None if elementwise else Collapse.of(symbols, self.latent, self.noise, rank)
        )
        self._flips = Flips(self.latent, start)
        self.classes = [side.classes for side in self.sides if isinstance(side, MixtureUpdate)]
        self._regression = ElementwiseRegression if elementwise else Regression

    def __call__(
        self, state: State, rng: np.random.Generator, threads: int | None, progress: float = 1.0
    ) -> None:
        """Update the state. `progress` is below one while a chain is tuned from its own start."""
        targets = self.likelihood.targets(state, rng, threads, progress)
        # Early in tuning the residuals stay at zero, so that the factors explain all that they can.
        is_early, residuals = progress < WARM_UP, self.latent.residuals
        for residual in () if is_early else residuals:
            self._update_residual(state, residual, targets[residual.side], False, rng, threads)
        for i, side in enumerate(self.sides):
            # The row kernel's sums give the conditional of d and that of the rows' noise levels.
            # Drawing either changes the sums that the other needs, so only one is drawn.
            rescale = bool(self.spectrum and not targets[i].link)
            rescale &= not (targets[i].correction and i == 0)  # costly, so once a sweep
            if rescale and self.noise.is_conjugate and side.dim in self.noise.priors:
                rescale = rng.random() > _NOISE_SHARE
            squares = self._update_side(state, i, targets[i], rescale, rng, threads, is_early)
        if self.noise.is_conjugate:
            self.noise.update_scale(state, squares, rng)
        if targets[0].finish:
            targets[0].finish(self.likelihood.cells(state, self.latent(state, threads)[:, None]))
        if self._collapse and rng.random() < self._collapse.share:
            self._collapse(state, targets, self.floor, rng)
        if targets[0].hidden:
            move_gauge(self.latent, self.noise, targets[0].hidden, state, rng)
        self.noise.trade(state, rng)
        self._flips(state, rng)
        if self._shears and len(state["d"]) > 1 and rng.random() < _SHEAR_SHARE:
            shear(self.latent, state, rng)
        if self._field_and_ball:
            shear_field(*self._field_and_ball, state, rng)
        for side in self.sides:
            if side.share and rng.random() < side.share:
                rebalance(self.latent, side, state, rng)
        for residual in residuals if is_early else ():
            self._update_residual(state, residual, targets[residual.side], True, rng, threads)
        self.update_priors(state, rng)
        for name in (residual.prior.name for residual in residuals if is_early):
            state[name] = np.zeros_like(state[name])

    @property
    def floor(self) -> float:
        """What is added to each squared error."""
        are_apart = isinstance(self.noise.priors.get("col"), BetaPrimePrior)
        least = max(self.likelihood.family.noise_floor, _VARIABLE_FLOOR * are_apart)
        return (least * self.likelihood.data_rms) ** 2

    def update_priors(self, state: State, rng: np.random.Generator) -> None:
        """Draw everything that lies above the rows, the spectrum and the noise weights."""
        for side in self.sides:
            if isinstance(side, OwnUpdate):
                side.update_parents(state, rng)
        for prior in self._gaussians:
            prior.update_mean(state, rng)
        for wishart in self._wisharts:
            wishart.update(state, rng)
        for classes in self.classes:
            classes.update(state, rng)
        for prior in self._gaussians:
            prior.record_squares(state)
        self.update_rates(state, rng)
        for gamma in self.gammas.values():
            gamma.record_sums(state)
        for group in self._hyperparameters:
            group.update(state, rng, _HYPERPARAMETER_SHARE)

    def update_rates(self, state: State, rng: np.random.Generator) -> None:
        """Draw the adaptive model's γ, if this is one."""
        if self.rates:
            self.rates.draw(state, rng, 1, state["d"])

    def _noise_of(self, state: State, i: int) -> _Noise:
        if not self.noise.is_conjugate:
            return 1.0, None, None
        own, other = (self.noise.weights(state, self.sides[k].dim) for k in (i, 1 - i))
        return self.noise.sigma(state) ** 2, own, other

    def _regression_of(
        self,
        state: State,
        i: int,
        targets: SideTargets,
        noise: _Noise,
        residuals: list[Residual],
        threads: int | None,
    ) -> Regression:
        """Set up one side's regression on the targets less some `residuals`."""
        side, other = self.sides[i], self.sides[1 - i]
        variance, weights, partner_weights = noise
        for residual in residuals:
            targets = replace(targets, values=targets.values - residual.at(state, i))
        kind = CorrectedRegression if targets.correction else self._regression
        return (LinkedRegression if targets.link else kind)(
            self.latent.indexes[i], targets, side.partners(state, other), other.offsets(state),
            (1.0 if weights is None else weights) / variance, partner_weights, threads,
        )  # fmt: skip

    def _update_residual(
        self, state: State, residual: Residual, targets: SideTargets, is_early: bool,
        rng: np.random.Generator, threads: int | None,
    ) -> None:  # fmt: skip
        others = [own for own in self.latent.residuals if own is not residual]
        noise = self._noise_of(state, residual.side)
        regression = self._regression_of(state, residual.side, targets, noise, others, threads)
        if is_early:
            regression.row_weights = regression.row_weights * _EARLY_WEIGHT
        residual.draw_series(state, regression, self.sides[residual.side].rows(state), rng)
        is_field = isinstance(self.sides[1 - residual.side], FieldUpdate)
        if self._regression is Regression and not (is_early or is_field):
            residual.trade(state, self.latent, rng, threads)

    def _update_side(
        self,
        state: State,
        i: int,
        targets: SideTargets,
        rescale: bool,
        rng: np.random.Generator,
        threads: int | None,
        is_early: bool = False,
    ) -> float:
        """Draw one side; return the squared error, weighted by all but σ."""
        side, index = self.sides[i], self.latent.indexes[i]
        residuals = [] if is_early else self.latent.residuals
        can_absorb = isinstance(side, FieldUpdate) and self._regression is Regression
        absorbed = [own for own in residuals if own.side == i and can_absorb]
        others = [own for own in residuals if own not in absorbed]
        variance, weights, partner_weights = noise = self._noise_of(state, i)
        regression = self._regression_of(state, i, targets, noise, others, threads)
        if absorbed:
            regression = AbsorbingRegression(**vars(regression), residual=absorbed[0], state=state)
        fit = side.update(state, regression, rng)
        floor = self.floor * index.counts
        squares = fit.squares + (
            floor if partner_weights is None else floor * partner_weights.mean()
        )
        change = 0.0
        if rescale and self.spectrum and isinstance(regression, CorrectedRegression):
            trial, rows = state.copy(), fit.rows.copy()
            self.spectrum.rescale(trial, regression.measure(fit.rows), rng)
            rows[:, : len(state["d"])] *= trial["d"] / state["d"]
            if accept(rng, regression.gains(fit.rows, rows).sum()):
                state.update(trial)
        elif rescale and self.spectrum:
            change = variance * self.spectrum.rescale(state, fit, rng)
        elif self.noise.is_conjugate and side.dim in self.noise.priors:
            self.noise.draw_weights(state, side.dim, index.counts, squares / variance, rng)
            weights = self.noise.weights(state, side.dim)
        total = squares.sum() if weights is None else weights @ squares
        # Rounding in the change must not outweigh a nearly perfect fit.
        return max(total + change, total * 1e-6)
