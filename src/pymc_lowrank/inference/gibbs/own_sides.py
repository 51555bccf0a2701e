"""The update of factors under a prior that is not Gaussian: sparse, bounded, or any other."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_lowrank.graphs.axes import kept_axes
from pymc_lowrank.graphs.evaluation import Formula
from pymc_lowrank.inference.gibbs.laws import read_law
from pymc_lowrank.inference.gibbs.regression import Regression
from pymc_lowrank.inference.gibbs.sides import SideUpdate
from pymc_lowrank.inference.gibbs.symbols import State, Symbols
from pymc_lowrank.inference.gibbs.walks import Walk, summed_apart
from pymc_lowrank.kernels import RowUpdate
from pymc_lowrank.kernels.normals import standard_normals
from pymc_lowrank.kernels.statistics import Options, RowStatistics
from pymc_lowrank.models import formulas
from pymc_lowrank.models.own_priors import OwnFactors
from pymc_lowrank.models.structure import MatchedSide

# Bounds on the share of sweeps that choose a scale or a class with the entry integrated out.
_COLLAPSED_SHARES = 0.2, 0.8
# Moves that evaluate the whole density get this many entries a sweep, within these shares of them.
_ENTRIES, _LEAST_SHARE = 2000, 0.08
# A density with no known law is evaluated at this many values of each entry, or of each row.
_CANDIDATES = 4
_SIZES = np.geomspace(1e-3, 1e3, 19)


class OwnUpdate(SideUpdate):
    """Factors under an `OwnFactors` prior.

    The variables above them move with the factors held fixed, however the model is parameterised.
    One that is a scale for each entry is `_local`, and is drawn with that entry integrated out.
    """

    def __init__(self, symbols: Symbols, side: MatchedSide, start: State, spectrum: Any) -> None:
        super().__init__(symbols, side, start, spectrum)
        prior, model = side.prior, symbols.model
        assert isinstance(prior, OwnFactors)
        self._key, self.is_entry_wise = prior.value.name, prior.is_entry_wise
        self._is_turned = formulas.is_component_first(model, self.name)
        self._stretch = None if prior.stretch is None else symbols.formula(prior.stretch).one
        self._law = law = read_law(prior)
        self._parameters = law and symbols.formula(*law.parameters)
        start, terms = self._with(start, self.factors(start)), [*map(symbols.of, prior.terms)]
        inputs = symbols.inputs(prior.variable)
        self._local, self._parents, local_terms = None, [], []
        for rv in side.parents:
            if (
                law
                and law.is_normal
                and not self._local
                and _is_local(symbols, rv, prior, terms, start)
            ):
                self._local = _walk_above(symbols, rv, prior, [], start)
                local_terms = [summed_apart([symbols.logp(rv)], symbols.placeholders[rv])[0]]
            else:
                self._parents.append(_walk_above(symbols, rv, prior, terms[:1], start))
        self._rows = (
            None if self.is_entry_wise else Walk(prior.value, prior.transform, inputs, terms, start)
        )
        if prior.transform:  # It may narrow the support, as `ordered` does.
            forward = prior.transform.forward(prior.value, *inputs)
            terms.append(pt.switch(pt.isnan(forward), -np.inf, 0.0))
        total = summed_apart(terms, prior.value)[0]
        self._density = Formula([total]).one
        self._with_local = Formula([pt.add(total, *local_terms) if local_terms else total]).one
        self.share = np.clip(_ENTRIES / start[self.variable].size, _LEAST_SHARE, 1)
        # A stretch moves d or the other side too, so this density must not depend on them.
        given = symbols.structure.graph.of([*prior.law.owner.inputs, *prior.potentials])
        is_tied = any(model.named_vars.get(name) in given - {prior.variable} for name in "UVd")
        self._can_stretch = self.is_entry_wise and not is_tied
        self._size, self.is_signed = self._probe(start)

    def _turned(self, values: np.ndarray) -> np.ndarray:
        """Go between the model's layout and rows x components."""
        values = np.atleast_2d(values)
        return values.swapaxes(0, 1) if self._is_turned else values

    def _with(self, state: State, factors: np.ndarray) -> State:
        return state | {self._key: self._turned(factors)}

    def _log_density(self, state: State, factors: np.ndarray) -> np.ndarray:
        density = self._density(self._with(state, factors))
        return self._turned(density) if self.is_entry_wise else density[:, None]

    def _probe(self, state: State) -> tuple[float, bool]:
        """Find about how large an entry is under the prior, and whether it can have either sign."""
        shape = self.factors(state).shape
        if not self.is_entry_wise:
            return 1.0, bool(np.isfinite(self._log_density(state, -np.ones(shape))).all())
        # The rows take turns at the sizes, so that a large side needs only two evaluations.
        masses, turns = np.zeros((2, len(_SIZES))), -(-len(_SIZES) // shape[0])
        for turn in range(turns):
            which = (np.arange(shape[0]) + turn * shape[0]) % len(_SIZES)
            for mass, sign in zip(masses, (1, -1), strict=True):
                density = self._log_density(state, np.full(shape, sign * _SIZES[which, None]))
                np.maximum.at(
                    mass, which, _SIZES[which] * np.nan_to_num(np.exp(density)).mean(axis=1)
                )
        return float(_SIZES[masses.sum(axis=0).argmax()]), bool(masses.any(axis=1).all())

    def factors(self, state: State) -> np.ndarray:
        """Read the factors."""
        values = state[self.variable]
        return self._turned(values * self._stretch(state) if self._stretch else values)

    def store(self, state: State, coordinates: np.ndarray) -> None:
        """Set the factors as they are."""
        values = self._turned(coordinates)
        state[self.variable] = values / self._stretch(state) if self._stretch else values

    def assign(self, state: State, coordinates: np.ndarray) -> np.ndarray:
        """Set the factors as near to these as the prior allows, at its size if d can make up."""
        sizes = np.ones(coordinates.shape[1])
        if self.spectrum:
            sizes = np.sqrt(np.mean(coordinates**2, axis=0)) / self._size
        factors = self.factors(state)
        for candidate in np.abs(coordinates) / sizes, coordinates / sizes:
            if self._rows:  # so that a constraint on whole rows is met
                state_at = self._with(state, candidate)
                candidate = self._turned(self._rows.at(state_at, self._rows.free(state_at))[0])
            factors = np.where(np.isfinite(self._log_density(state, candidate)), candidate, factors)
        self.store(state, factors)
        return sizes

    def log_prior(self, state: State) -> np.ndarray | None:
        """Give each component's log density, with that of its entries' own scales."""
        if not self._can_stretch:
            return None
        return self._turned(self._with_local(self._with(state, self.factors(state)))).sum(axis=0)

    def stretch(self, state: State, sizes: np.ndarray) -> np.ndarray:
        """Multiply each component, and its entries' own scales, by a size."""
        factors = self.factors(state)
        if self._local:
            state[self._local.name] = self._turned(self._turned(state[self._local.name]) * sizes)
        self.store(state, factors * sizes)
        return (2 if self._local else 1) * len(factors) * np.log(sizes)

    def _values(self, state: State) -> list[np.ndarray]:
        assert self._parameters
        return [self._turned(np.asarray(value, np.float64)) for value in self._parameters(state)]

    def update(self, state: State, regression: Regression, rng: np.random.Generator) -> RowUpdate:
        """Draw the factors and the offsets."""
        factors, law = self.factors(state), self._law
        rank = factors.shape[1]
        rows, (precision, linear) = self.with_offset(state, factors, np.zeros(rank), None)
        can_collapse = self._local or (law and law.options)
        is_collapsed = can_collapse and rng.random() < np.clip(self.share, *_COLLAPSED_SHARES)
        if law and law.given_scales and not is_collapsed:
            mean, firmness = law.given_scales(rng, factors, *self._values(state))
            regression.diagonals = np.zeros(rows.shape)
            regression.diagonals[:, :rank] = firmness
            if mean.any():
                linear = np.zeros(rows.shape) + (0.0 if linear is None else linear)
                linear[:, :rank] = mean * firmness
            fit = regression.draw(rng, rows, (precision, linear))
        else:
            statistics = regression.statistics(rows)
            offset = precision[-1, -1], 0.0 if linear is None else linear[:, -1]
            options, scales = self._options(state, statistics, rng)
            if options is None:
                moved = self._move_rows(state, statistics, rows, offset, rng)
            else:
                moved, chosen = statistics.scan(rng, rows, options, offset)
            passed = regression.passes(rng, rows, moved)[:, None]
            fit = statistics.describe(np.where(passed, moved, rows))
            if self._local:
                name = self._local.name
                state[name] = np.where(self._turned(passed & (chosen == 1)), scales, state[name])
        self.store(state, self.store_offset(state, fit.rows))
        return fit

    def _options(
        self, state: State, statistics: RowStatistics, rng: np.random.Generator
    ) -> tuple[Options | None, Any]:
        """Give each entry's options, and the entries' own scales under the second of them."""
        factors = self.factors(state)
        if self._local:
            scales, ratios = self._local.propose(state, rng)
            both = zip(
                self._values(state), self._values(state | {self._local.name: scales}), strict=True
            )
            means, sds = (np.stack(np.broadcast_arrays(*pair), axis=-1) for pair in both)
            log_weights = np.zeros((*factors.shape, 2))
            log_weights[..., 1] = self._turned(ratios)
            return Options.of_normals(log_weights, means, 1 / (sds * sds)), scales
        if self._law and self._law.options:
            table, bounds = self._law.options(*self._values(state))
            shape = (*table.shape[:2], factors.shape[1], table.shape[3])
            return Options(np.broadcast_to(table, shape).copy(), bounds), None
        if not self.is_entry_wise:
            return None, None
        # Evenly spaced values with the present one anywhere among them, which is symmetric.
        spacing = self._steps(statistics, factors.shape[1], rng)
        lowest = factors - spacing * rng.integers(_CANDIDATES, size=factors.shape, dtype=np.int8)
        table = np.empty((2, *factors.shape, _CANDIDATES))
        for m in range(_CANDIDATES):
            table[1, ..., m] = values = lowest + m * spacing
            table[0, ..., m] = self._log_density(state, values)
        return Options(table), None

    def _steps(self, statistics: RowStatistics, rank: int, rng: np.random.Generator) -> np.ndarray:
        """Give about each entry's sd given the others, from nothing that depends on the entries."""
        prior = (self._size * 10 ** rng.uniform(-0.7, 0.3)) ** -2
        return rng.uniform(0.8, 1.8) / np.sqrt(statistics.curvatures[:, :rank] + prior)

    def _move_rows(
        self, state: State, statistics: RowStatistics, rows: np.ndarray, offset: Any,
        rng: np.random.Generator,
    ) -> np.ndarray:  # fmt: skip
        """Take Metropolis steps of a few entries of each row at a time, and of its offset."""
        walk, rank = self._rows, self.factors(state).shape[1]
        assert walk
        free = self._turned(walk.free(self._with(state, rows[:, :rank])))

        def density(free: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, prior = walk.at(state, self._turned(free))
            whole = np.hstack([self._turned(values), offsets])
            prior = prior + offsets.sum(axis=1) * (offset[1] - offset[0] * offsets.sum(axis=1) / 2)
            return whole, prior - statistics.weights * statistics.describe(whole).squares / 2

        point = np.hstack([free, rows[:, rank:]])
        sds = np.hstack([
            self._steps(statistics, free.shape[1], rng),
            (statistics.curvatures[:, rank:] + offset[0]) ** -0.5,
        ])  # fmt: skip
        current, share = density(free, rows[:, rank:])[1], min(2 / point.shape[1] + 0.15, 1)
        for _ in range(_CANDIDATES):
            steps = standard_normals(rng, point.size, np.float32).reshape(point.shape)
            steps *= rng.random(point.shape[1]) < share
            trial = (
                point + steps * sds * 10 ** rng.uniform(-0.3, 0.4) / (share * point.shape[1]) ** 0.5
            )
            moved, proposed = density(*np.split(trial, [free.shape[1]], axis=1))
            passed = proposed - current > -rng.standard_exponential(len(rows))
            point, rows = (
                np.where(passed[:, None], *pair) for pair in ((trial, point), (moved, rows))
            )
            current = np.where(passed, proposed, current)
        return rows

    def update_parents(self, state: State, rng: np.random.Generator) -> None:
        """Move the variables above the factors."""
        if walks := [walk for walk in self._parents if rng.random() < self.share]:
            factors = self.factors(state)
            state[self._key] = self._turned(factors)
            for walk in walks:
                walk.update(state, rng)
            self.store(state, factors)


def _walk_above(symbols: Symbols, rv: Any, prior: OwnFactors, terms: list, start: State) -> Walk:
    """Set up the steps of a variable above the factors, given the `terms` of their own law."""
    model = symbols.model
    own = {prior.variable, *prior.potentials, model["x"]}
    others = [term for term in [rv, *symbols.structure.graph.children(rv)] if term not in own]
    whole = [*map(symbols.logp, others), *terms, *map(symbols.of, prior.potentials)]
    value, transform = symbols.placeholders[rv], model.rvs_to_transforms[rv]
    return Walk(value, transform, symbols.inputs(rv), whole, start)


def _is_local(symbols: Symbols, rv: Any, prior: OwnFactors, terms: list, start: State) -> bool:
    """Tell positive variables, one for each entry, that enter nothing but that entry's density."""
    value, model = symbols.placeholders[rv], symbols.model
    is_alone = {*symbols.structure.graph.children(rv)} <= {prior.variable, model["x"]}
    is_positive = getattr(model.rvs_to_transforms[rv], "name", None) == "log"
    own = [symbols.logp(rv), *terms]
    return (
        is_alone
        and is_positive
        and np.shape(start[rv.name]) == np.shape(start[prior.variable.name])
        and all(kept_axes(own, value, axis) == [axis] * len(own) for axis in (0, 1))
    )
