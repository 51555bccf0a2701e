"""One side of the matrix: its factors and offsets, drawn together given the other side."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_lowrank.inference.gibbs.classes import Classes
from pymc_lowrank.inference.gibbs.gaussian import GaussianPrior, Regressor, as_matrix, times
from pymc_lowrank.inference.gibbs.hyperparameters import Hyperparameters
from pymc_lowrank.inference.gibbs.regression import ElementwiseRegression, PriorTerms, Regression
from pymc_lowrank.inference.gibbs.spectrum import FreeSpectrum
from pymc_lowrank.inference.gibbs.symbols import State, Symbols
from pymc_lowrank.kernels import RowUpdate
from pymc_lowrank.models.side_priors import MixtureFactors
from pymc_lowrank.models.structure import MatchedSide


class SideUpdate:
    """The update of a `SidePrior`. The state holds factors in the model's own layout."""

    # The share of sweeps in which the side is stretched against d, or against the other side.
    share = 0.0

    def __init__(self, symbols: Symbols, side: MatchedSide, start: State, spectrum: Any) -> None:
        self.spectrum = spectrum
        self.dim, self.name = side.prior.axis
        self.variable = side.prior.variable.name
        self.offset = side.offset and GaussianPrior(symbols, side.offset, start)
        self.priors = [self.offset] if self.offset else []

    def factors(self, state: State) -> np.ndarray:
        """Read the factors as rows x components, without the spectrum."""
        return state[self.name]

    def coordinates(self, state: State) -> np.ndarray:
        """Read the variable that the factors are linear in, with a column for each component."""
        return self.factors(state)

    def partners(self, state: State, other: "SideUpdate") -> np.ndarray:
        """Give what this side's rows are regressed on: the other's factors, times any spectrum."""
        factors = other.factors(state)
        return factors * self.spectrum.value(state) if self.spectrum else factors

    def rows(self, state: State) -> np.ndarray:
        """Give what multiplies the `partners`, with any offsets last."""
        factors, offsets = self._as_regressed(state), self.offsets(state)
        return factors if offsets is None else np.column_stack([factors, offsets])

    def _as_regressed(self, state: State) -> np.ndarray:
        return self.factors(state)

    def assign(self, state: State, coordinates: np.ndarray) -> np.ndarray:
        """Set the `coordinates`, and return what each column had to be divided by."""
        self.store(state, coordinates)
        return np.ones(coordinates.shape[1])

    def store(self, state: State, coordinates: np.ndarray) -> None:
        """Set the `coordinates` as they are."""
        state[self.variable] = coordinates

    def log_prior(self, state: State) -> np.ndarray | None:
        """Give each component's log density, up to a constant, if it can be stretched alone."""
        return None

    def stretch(self, state: State, sizes: np.ndarray) -> np.ndarray:
        """Multiply each component by a size, and give the log Jacobian of each."""
        self.store(state, (factors := self.factors(state)) * sizes)
        return len(factors) * np.log(sizes)

    def is_symmetric(self, state: State) -> bool:
        """Tell whether the prior is the same after any entry changes its sign."""
        return False

    def update(self, state: State, regression: Regression, rng: np.random.Generator) -> RowUpdate:
        """Draw the factors and the offsets."""
        raise NotImplementedError

    def offsets(self, state: State) -> np.ndarray | None:
        """Read the offsets, if the side has any."""
        return state[self.offset.name] if self.offset else None

    def with_offset(
        self, state: State, factors: np.ndarray, precision: np.ndarray, mean: np.ndarray | None
    ) -> tuple[np.ndarray, PriorTerms]:
        """Give the rows and their prior, with the offset as last column."""
        linear = None if mean is None else times(mean, precision)
        if not self.offset:
            return factors, (as_matrix(precision), linear)
        rank = factors.shape[1]
        rows, joint = np.empty((len(factors), rank + 1)), np.zeros((rank + 1, rank + 1))
        rows[:, :rank], rows[:, rank] = factors, state[self.offset.name]
        joint[:rank, :rank], joint[rank, rank:] = as_matrix(precision), self.offset.precision(state)
        level = self.offset.mean(state)
        parts = [part for part in (linear, level) if part is not None]
        if not parts:
            return rows, (joint, None)
        both = np.zeros((max(map(len, parts)), rank + 1))
        if linear is not None:
            both[:, :rank] = linear
        if level is not None:
            both[:, rank:] = level * joint[rank, rank]
        return rows, (joint, both)

    def store_offset(self, state: State, rows: np.ndarray) -> np.ndarray:
        """Keep the offsets of some new rows, and return their factors."""
        if not self.offset:
            return rows
        state[self.offset.name] = rows[:, -1].copy()
        return rows[:, :-1]


class GaussianUpdate(SideUpdate):
    """Factors under a Gaussian prior."""

    def __init__(self, symbols: Symbols, side: MatchedSide, start: State, spectrum: Any) -> None:
        super().__init__(symbols, side, start, spectrum)
        self.prior = GaussianPrior(symbols, side.gaussians[0], start)
        self.priors.append(self.prior)

    def is_symmetric(self, state: State) -> bool:
        """Tell independent entries around zero."""
        return self.prior.mean(state) is None and self.prior.precision(state).ndim == 1

    def log_prior(self, state: State) -> np.ndarray | None:
        """Give each component's log density, up to a constant, if they are independent."""
        return self.prior.log_density(state)

    def under_prior(self, state: State) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Give the factors, with their prior precision and mean."""
        return self.factors(state), self.prior.precision(state), self.prior.mean(state)

    def update(self, state: State, regression: Regression, rng: np.random.Generator) -> RowUpdate:
        """Draw the factors and the offsets."""
        fit = regression.draw(rng, *self.with_offset(state, *self.under_prior(state)))
        state[self.name] = self.store_offset(state, fit.rows)
        return fit


class MixtureUpdate(SideUpdate):
    """Factors under a mixture of Gaussians, drawn given each row's class."""

    def __init__(self, symbols: Symbols, side: MatchedSide, start: State, spectrum: Any) -> None:
        super().__init__(symbols, side, start, spectrum)
        assert isinstance(side.prior, MixtureFactors)
        self.classes = Classes(symbols, side.prior)

    def assign(self, state: State, coordinates: np.ndarray) -> np.ndarray:
        """Set the factors, scaled to the size that the prior gives them if d can make up for it."""
        sizes = (
            np.sqrt(np.mean(coordinates**2, axis=0))
            if self.spectrum
            else np.ones(coordinates.shape[1])
        )
        self.store(state, coordinates / sizes)
        return sizes

    def class_terms(self, state: State) -> tuple[np.ndarray, np.ndarray]:
        """Give each class's precision and linear term, with the offset last."""
        _, means, precisions = self.classes.parameters(state)
        linear = np.matvec(precisions, means)
        if self.offset:
            precisions, linear = (
                np.pad(precisions, [(0, 0), (0, 1), (0, 1)]),
                np.pad(linear, [(0, 0), (0, 1)]),
            )
            precisions[:, -1, -1:] = self.offset.precision(state)
        return precisions, linear

    def update(self, state: State, regression: Regression, rng: np.random.Generator) -> RowUpdate:
        """Draw the classes, and then the factors and the offsets."""
        self.classes.draw(state, rng)
        classes, (precisions, linear), factors = (
            state[self.classes.key],
            self.class_terms(state),
            self.factors(state),
        )
        rows, (_, own) = self.with_offset(state, factors, np.ones(factors.shape[1]), None)
        linear = linear[classes] if own is None else linear[classes] + own
        regression.classes = classes
        fit = regression.draw(rng, rows, (precisions, linear))
        state[self.name] = self.store_offset(state, fit.rows)
        return fit


class BallUpdate(SideUpdate):
    """Factors in the unit ball."""

    def __init__(self, symbols: Symbols, side: MatchedSide, start: State, spectrum: Any) -> None:
        super().__init__(symbols, side, start, spectrum)
        self.size = start[self.variable].shape[1]

    def factors(self, state: State) -> np.ndarray:
        """Read the factors."""
        return self.coordinates(state)

    def coordinates(self, state: State) -> np.ndarray:
        """Read the points in the ball."""
        return state[self.variable].T

    def assign(self, state: State, coordinates: np.ndarray) -> np.ndarray:
        """Set the points, scaled to the radius where most of the ball's volume is."""
        lengths = np.linalg.norm(coordinates, axis=0) * np.sqrt(1 + 2 / self.size)
        self.store(state, coordinates / lengths)
        return lengths

    def store(self, state: State, coordinates: np.ndarray) -> None:
        """Set the points as they are."""
        state[self.variable] = coordinates.T

    def is_symmetric(self, state: State) -> bool:
        """Tell a ball that holds no coefficients."""
        return self.variable == self.name

    def partners(self, state: State, other: SideUpdate) -> np.ndarray:
        """Give the other side's factors alone, since this side is drawn with the spectrum in it."""
        return other.factors(state)

    def _as_regressed(self, state: State) -> np.ndarray:
        return self.factors(state) * self.spectrum.value(state)

    def update(self, state: State, regression: Regression, rng: np.random.Generator) -> RowUpdate:
        """Draw d·u: within its ball by the paper's scheme, or freely under the scale mixture."""
        d = self.spectrum.value(state)
        if isinstance(regression, ElementwiseRegression):
            rows = self.with_offset(state, self.factors(state) * d, np.zeros(len(d)), None)
            fit = regression.draw(rng, *rows, radii=d)
            moved = self.store_offset(state, fit.rows)
            state[self.variable] = np.where(d == 0, self.factors(state), moved / d).T
            return fit
        assert isinstance(self.spectrum, FreeSpectrum)
        precision = self.spectrum.draw_precision(state, self.size, rng)
        trial = state.copy()
        fit, stretched = self._move(trial, regression, precision, rng)
        # A uniform point in the ball is one on a sphere, less two coordinates that no data meets.
        slack = rng.chisquare(2, len(d)) / precision
        trial["d"] = np.sqrt(np.einsum("ik,ik->k", stretched, stretched) + slack)
        trial[self.variable] = (stretched / trial["d"]).T
        if self.spectrum.accepts(state, trial, self.size, precision, rng):
            state.update(trial)
            return fit
        return regression.measure(self.with_offset(state, self.factors(state) * d, d, None)[0])

    def _move(
        self, state: State, regression: Regression, precision: np.ndarray, rng: np.random.Generator
    ) -> tuple[RowUpdate, np.ndarray]:
        """Move d times the ball's coordinates under independent normal priors, reversibly."""
        stretched = self.factors(state) * state["d"]
        fit = regression.draw(rng, *self.with_offset(state, stretched, precision, None))
        return fit, self.store_offset(state, fit.rows)


class FeaturedBallUpdate(BallUpdate):
    """Factors that are a point in a ball, plus features times coefficients from the same ball.

    Under the scale mixture this is a Gaussian regression prior, with ridge 1/`coef_sd`².
    """

    def __init__(self, symbols: Symbols, side: MatchedSide, start: State, spectrum: Any) -> None:
        super().__init__(symbols, side, start, spectrum)
        self.regressor = Regressor(symbols.named(f"{self.dim}_features").one({}))
        self.count, name = len(self.regressor.features), f"{self.name}_coef_sd"
        self._coef_sd = symbols.named(name).one
        sd, squares = symbols.of(symbols.model[name]), pt.dscalar(f"{name}.squares")
        entries = (self.size - self.count) * len(start["d"])
        evidence = -entries * pt.log(abs(sd)) - squares / (2 * sd**2)
        self._ridge = Hyperparameters(symbols, name, [evidence])

    def factors(self, state: State) -> np.ndarray:
        """Add the regression to the rows' own part."""
        own, coefficients = np.split(state[self.variable].T, [self.count])
        return own + self.regressor.fit(self._coef_sd(state) * coefficients)

    def _move(
        self, state: State, regression: Regression, precision: np.ndarray, rng: np.random.Generator
    ) -> tuple[RowUpdate, np.ndarray]:
        own, coefficients = np.split(state[self.variable].T * state["d"], [self.count])
        coefficients = coefficients * self._coef_sd(state)
        mean = self.regressor.fit(coefficients)
        # Forwards or backwards at random, so that the three steps together are reversible.
        for part in ("ridge", "coefficients", "rows")[:: rng.choice([1, -1])]:
            if part == "ridge":
                state[f"{self.name}_coef_sd.squares"] = np.sum(coefficients**2 @ precision)
                self._ridge.update(state, rng)
            elif part == "coefficients":
                prior = precision / self._coef_sd(state) ** 2
                coefficients = self.regressor.draw(rng, coefficients, own, precision, prior)
                own += mean
                mean = self.regressor.fit(coefficients)
                own -= mean
            else:
                fit = regression.draw(rng, *self.with_offset(state, own + mean, precision, mean))
                own = self.store_offset(state, fit.rows) - mean
        return fit, np.concatenate([own, coefficients / self._coef_sd(state)])
