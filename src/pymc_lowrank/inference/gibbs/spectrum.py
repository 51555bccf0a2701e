"""The spectrum d: the Gaussian scale mixture that stands in for the ball, and the step on d."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar
from scipy.special import gammaln

from pymc_lowrank.graphs.queries import bare, op_of, parameters
from pymc_lowrank.inference.gibbs.conditional import Conditional, lone_scale
from pymc_lowrank.inference.gibbs.generic import accept, random_step
from pymc_lowrank.inference.gibbs.hyperparameters import Hyperparameters
from pymc_lowrank.inference.gibbs.symbols import State, Symbols
from pymc_lowrank.kernels import RowUpdate
from pymc_lowrank.kernels.truncated import scan_positive
from pymc_lowrank.models.structure import UnsupportedModelError

# The dimension of the ball, or of each component's.
type Size = int | np.ndarray
# The Gaussian likelihood of some components of d: its precision, its linear term, and which.
type _Quadratic = tuple[np.ndarray, np.ndarray, slice | np.ndarray]

_NUDGE = 1e-5
# Over-relaxation of d, which nearly doubles the speed at which weak components mix.
_RELAXATION = -0.9


class Spectrum:
    """A spectrum that is fixed, or computed from other variables. The base of the free ones."""

    def __init__(self, symbols: Symbols) -> None:
        self.value = symbols.named("d").one
        d = symbols.of(symbols.model["d"])
        self._evidence = [d * (pt.dvector("d.linear") - pt.dvector("d.curvature") / 2 * d)]
        self._parents = Hyperparameters(symbols, "d", self._evidence)

    def rescale(self, state: State, fit: RowUpdate, rng: np.random.Generator) -> float:
        """Draw d given the factors; return the change in the weighted squared error."""
        old = self.value(state)[fit.components]
        count = len(old)
        sizes = np.where(old == 0, 1, old)
        precision = fit.moments[:count, :count] / np.outer(sizes, sizes)
        linear = -fit.moments[:count, count:].sum(axis=1) / sizes
        self._draw(state, rng, (precision, linear, fit.components))
        step = self.value(state)[fit.components] - old
        return step @ (precision @ (step + 2 * old) - 2 * linear)

    def _draw(self, state: State, rng: np.random.Generator, likelihood: _Quadratic) -> None:
        if self._parents.conditionals:
            self._decouple(state, rng, likelihood)
            self._parents.update(state, rng)

    def _decouple(self, state: State, rng: np.random.Generator, likelihood: _Quadratic) -> None:
        """Draw a normal variable given which the likelihood of d is a product over its entries.

        With D diagonal and above the precision A, y ~ N((D - A) d, D - A) cancels A's cross terms.
        """
        d, (precision, linear, components) = self.value(state), likelihood
        roots = np.sqrt(np.maximum(np.diag(precision), 1e-300))
        strengths, turn = np.linalg.eigh(precision / np.outer(roots, roots))
        slack = strengths[-1] - strengths
        inner = slack * (turn.T @ (roots * d[components]))
        inner += np.sqrt(slack) * rng.standard_normal(len(roots))
        state["d.curvature"], state["d.linear"] = np.zeros((2, len(d)))
        state["d.curvature"][components] = strengths[-1] * roots**2
        state["d.linear"][components] = linear + roots * (turn @ inner)


class FreeSpectrum(Spectrum):
    """A spectrum under any positive prior."""

    def __init__(self, symbols: Symbols, start: State) -> None:
        super().__init__(symbols)
        d = symbols.model["d"]
        self._prior = Conditional(symbols, d, transformed=False)
        self._posterior = Conditional(symbols, d, self._evidence)
        if np.isfinite(self._prior(start, -np.abs(start["d"][None]) - 1e-9)):
            raise UnsupportedModelError("the prior of d must be on positive numbers")
        self._nudges = np.exp(_NUDGE * np.eye(len(start["d"]) + 1, len(start["d"]), -1))

    def allows(self, state: State, d: np.ndarray) -> bool:
        """Tell whether the prior gives a spectrum any weight."""
        return bool(np.isfinite(self._prior(state, d[None])))

    def log_prior(self, state: State) -> np.ndarray:
        """Give the log prior of each entry if they are independent, or else of all."""
        return self._prior.by_entry(state, state["d"][None])[0]

    def _density_and_shapes(self, state: State, size: Size) -> tuple[float, np.ndarray]:
        """Give the log prior, and Gamma shapes for which the mixture has its slope in log d."""
        density = self._prior(state, state["d"] * self._nudges)
        slopes = (density[1:] - density[0]) / _NUDGE
        return density[0], np.maximum(size + 1 - np.where(np.isfinite(slopes), slopes, 0), 1) / 2

    def draw_precision(self, state: State, size: Size, rng: np.random.Generator) -> np.ndarray:
        """Draw each λ given which d·u, for u in a ball of `size` dimensions, is N(0, 1/λ)."""
        return self.draw_gamma_mixture(state, size, rng)

    def draw_gamma_mixture(self, state: State, size: Size, rng: np.random.Generator) -> np.ndarray:
        """Draw λ from a mixture that follows any prior closely, and that `weight` corrects."""
        state["d.before"] = state["d"], *self._density_and_shapes(state, size)
        return 2 * rng.standard_gamma(state["d.before"][2]) / state["d"] ** 2

    def weight(self, state: State, size: Size, precision: np.ndarray) -> float:
        """Give the log of the prior over the mixture's Gaussian prior, after a draw of λ."""
        d, density, shapes = state["d.before"]
        if d is not state["d"]:
            d, (density, shapes) = state["d"], self._density_and_shapes(state, size)
        mixing = shapes * np.log(precision * d**2 / 2) - gammaln(shapes)
        return density + np.sum(mixing - (size + 1) * np.log(d))

    def accepts(
        self, old: State, new: State, size: Size, precision: np.ndarray, rng: np.random.Generator
    ) -> bool:
        """Decide on a move that was reversible under the mixture's Gaussian prior."""
        return accept(rng, self.weight(new, size, precision) - self.weight(old, size, precision))

    def _draw(self, state: State, rng: np.random.Generator, likelihood: _Quadratic) -> None:
        self._decouple(state, rng, likelihood)
        self._posterior.slice(state, rng, likelihood[2])


class ExponentialSpectrum(FreeSpectrum):
    """A spectrum under exponential priors, for which the mixture is exact."""

    def __init__(self, symbols: Symbols, frozen: Collection[str]) -> None:
        self.value = symbols.named("d").one
        structure: Any = symbols.structure
        self._rate = symbols.formula(structure.rate).one
        # The adaptive model's b, which sets the size of all components together.
        self._size, self._rates = None, structure.rate.name
        if structure.rate in structure.gammas:
            shape, scale = parameters(structure.rate)
            is_inverse = isinstance(op_of(scale), scalar.Reciprocal)
            b = bare(scale.owner.inputs[0]) if is_inverse else None
            if b is not None and b.name not in frozen and b not in structure.graph.of([shape]):
                self._size = lone_scale(symbols, b, structure.rate.name)

    def allows(self, state: State, d: np.ndarray) -> bool:
        """Tell whether the prior gives a spectrum any weight."""
        return bool((d > 0).all())

    def log_prior(self, state: State) -> np.ndarray:
        """Give the log prior of each entry, up to a constant."""
        return -self._rate(state) * state["d"]

    def _density_and_shapes(self, state: State, size: Size) -> tuple[float, np.ndarray]:
        slopes = -self._rate(state) * state["d"]
        return slopes.sum(), (size + 1 - slopes) / 2

    def draw_precision(self, state: State, size: Size, rng: np.random.Generator) -> np.ndarray:
        """Draw each λ given which d·u, for u in a ball of `size` dimensions, is N(0, 1/λ)."""
        d, rate = state["d"], self._rate(state)
        return (
            2 * rng.standard_gamma((size + 1) / 2, len(d)) + rng.wald(rate * d, (rate * d) ** 2)
        ) / d**2

    def accepts(
        self, old: State, new: State, size: Size, precision: np.ndarray, rng: np.random.Generator
    ) -> bool:
        """Accept every move."""
        return True

    def _draw(self, state: State, rng: np.random.Generator, likelihood: _Quadratic) -> None:
        # In either order, so that the two together are reversible.
        for move in (self._scan, self._stretch)[:: rng.choice([1, -1])]:
            move(state, rng, likelihood)

    def _stretch(self, state: State, rng: np.random.Generator, likelihood: _Quadratic) -> None:
        """Scale d, 1/γ and b together. With no signal, each would hold the others in place."""
        d, (precision, linear, components) = state["d"], likelihood
        if self._size and isinstance(components, slice):
            step = 1.5 * random_step(rng, 0.1)
            trial, log_ratio = self._size.propose(state, step)
            log_ratio += (
                np.expm1(step) * (linear @ d) - np.expm1(2 * step) * (d @ precision @ d) / 2
            )
            if accept(rng, log_ratio):
                state.update(
                    trial | {"d": d * np.exp(step), self._rates: state[self._rates] / np.exp(step)}
                )

    def _scan(self, state: State, rng: np.random.Generator, likelihood: _Quadratic) -> None:
        d, (precision, linear, components) = state["d"].copy(), likelihood
        part = d[components]
        rates = np.broadcast_to(self._rate(state), d.shape)[components]
        scan_positive(rng, precision, linear - rates, part, _RELAXATION)
        d[components] = part
        state["d"] = d


def read_spectrum(symbols: Symbols, start: State, frozen: Collection[str]) -> Spectrum | None:
    """Choose the treatment that the model's spectrum allows, if it has one."""
    if symbols.structure.rate is not None:
        return ExponentialSpectrum(symbols, frozen)
    if symbols.structure.spectrum is not None:
        return FreeSpectrum(symbols, start)
    return Spectrum(symbols) if "d" in symbols.model.named_vars else None
