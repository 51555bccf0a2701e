"""Collapsed Gibbs for a narrow table: the row factors are integrated out.

With few columns the data hardly tells components from noise, or a row's factors from its hidden
values and its class, so plain Gibbs mixes slowly. `kernels.collapsed` moves the columns under
Gaussian priors, and a Metropolis-Hastings step corrects for any that only stand in. "Rows" are the
longer side or the one with classes, so for a wide table they are its columns.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_lowrank.data.observations import number_cells
from pymc_lowrank.graphs.queries import parameters
from pymc_lowrank.inference.gibbs.conditional import lone_scale
from pymc_lowrank.inference.gibbs.dense import DenseCells
from pymc_lowrank.inference.gibbs.generic import accept, random_step
from pymc_lowrank.inference.gibbs.latent import Latent
from pymc_lowrank.inference.gibbs.noise import NoiseLevels
from pymc_lowrank.inference.gibbs.regression import SideTargets
from pymc_lowrank.inference.gibbs.sides import MixtureUpdate
from pymc_lowrank.inference.gibbs.stand_ins import Factors, StandIns
from pymc_lowrank.inference.gibbs.symbols import State, Symbols
from pymc_lowrank.kernels import marginal
from pymc_lowrank.kernels.collapsed import Columns, Table, scan_columns
from pymc_lowrank.likelihoods import Family

# Beyond these limits the move costs more time, or memory, than it saves.
MOST_COLUMNS, LEAST_OBSERVED, _MOST_BYTES = 150, 0.25, 3e8
# On average a sweep may spend this long on it: a fixed time, plus some for each observed cell.
_SECONDS, _SECONDS_PER_CELL = 5e-3, 25e-9
# Setting the move up is Python, so a small table gets several scans of its columns for that cost.
_SCAN_SECONDS, _MOST_SCANS = 1.5e-3, 10
# With less noise than this, next to the signal, taking a column out would lose too many digits.
_LEAST_NOISE = 1e-9


def _move_seconds(shape: tuple[int, ...], rank: int) -> float:
    # A formula and not the clock, so that a seed gives the same draws on any machine.
    return max(shape) * (min(shape) * (40e-9 + 4e-9 * rank + 0.4e-9 * rank**2) + 0.1e-9 * rank**3)


def _scans(shape: tuple[int, ...], rank: int) -> int:
    return int(np.clip(_SCAN_SECONDS / _move_seconds(shape, rank), 1, _MOST_SCANS))


def share_of_sweeps(
    shape: tuple[int, ...], observed: int, rank: int, family: type[Family]
) -> float:
    """Give the share of sweeps that make the move, which is zero if the data does not suit it."""
    suits = 1 < min(shape) <= MOST_COLUMNS and observed >= LEAST_OBSERVED * shape[0] * shape[1]
    suits &= 8 * max(shape) * ((rank + 2) ** 2 + 8 * min(shape)) <= _MOST_BYTES
    if not (suits and family.has_exact_targets()):
        return 0.0
    # With many columns for each component, the data tells them apart and the move adds less.
    seconds = (_SECONDS + _SECONDS_PER_CELL * observed) * min(2 * rank / min(shape), 1.0)
    return min(seconds / _move_seconds(shape, rank), 1.0)


def collapse_seconds(
    shape: tuple[int, ...], observed: int, rank: int, family: type[Family]
) -> float:
    """Predict what the move adds to a sweep."""
    share = share_of_sweeps(shape, observed, rank, family)
    return share and share * (5e-4 + _scans(shape, rank) * _move_seconds(shape, rank))


@dataclass
class _Rows:
    """The rows' problem: what the columns say of each, and its prior among the `priors`."""

    table: Table
    columns: Columns
    priors: np.ndarray
    which: np.ndarray
    linear: np.ndarray | None  # the prior's linear term, where each row has its own

    def likelihoods(self) -> np.ndarray:
        precisions = self.table.weights / self.columns.variances[:, None]
        targets = self.table.values - self.columns.offsets[:, None]
        packed = marginal.bordered_likelihoods(self.columns.factors, precisions, targets)
        if self.linear is not None:
            packed[-1 - len(self.linear) : -1] += self.linear
        return packed


class Collapse:
    """The move, for one model. Use `of`, which knows when it applies."""

    def __init__(
        self, symbols: Symbols, latent: Latent, noise: NoiseLevels, long: int, share: float
    ) -> None:
        self.share, self._noise, self._long = share, noise, long
        self._rows, self._cols = latent.sides[long], latent.sides[1 - long]
        self._spectrum, self._dense = latent.spectrum, DenseCells(latent, long)
        self._counts = latent.indexes[1 - long].counts
        self._scales = [
            lone_scale(symbols, symbols.model["sigma"], "x") if noise.is_free else None,
            None,
        ]
        if self._rows.offset:
            offset = self._rows.offset.name
            self._scales[1] = lone_scale(symbols, parameters(symbols.model[offset])[1], offset)

    @classmethod
    def of(
        cls, symbols: Symbols, latent: Latent, noise: NoiseLevels, rank: int
    ) -> "Collapse | None":
        """Make the move, if the table is narrow and full enough."""
        structure, cells = symbols.structure, len(latent.rows)
        has_classes = [isinstance(side, MixtureUpdate) for side in latent.sides]
        long = has_classes.index(True) if any(has_classes) else int(np.argmax(latent.shape))
        long = 0 if noise.owners is not None else long
        shape = latent.shape[long], latent.shape[1 - long]
        if (
            shape[1] > MOST_COLUMNS
            or latent.residuals
            or not (share := share_of_sweeps(shape, cells, rank, structure.family))
            or not StandIns.suits(latent.sides[long], latent.sides[1 - long])
            or number_cells(latent.rows, latent.cols, latent.shape[1])[1] < cells
        ):
            return None
        return cls(symbols, latent, noise, long, share)

    def __call__(
        self, state: State, targets: list[SideTargets], floor: float, rng: np.random.Generator
    ) -> None:
        """Make the move, given Gaussian targets and the `floor` on each squared error.

        It may move the hidden values, so the targets are of no use after it.
        """
        rows, cols, own = self._rows, self._cols, targets[self._long]
        stand_ins = StandIns(state, rows, cols, self._spectrum, rng)
        problem, rank = (
            self._problem(state, stand_ins, own, floor, rng),
            stand_ins.right.values.shape[1],
        )
        signal = np.vecdot(problem.columns.factors, problem.columns.factors)
        if (problem.columns.variances < _LEAST_NOISE * signal).any():
            return
        likelihoods, trial = problem.likelihoods(), state.copy()
        if isinstance(rows, MixtureUpdate):
            options = np.arange(len(problem.priors))[:, None] + 0 * problem.which
            evidence = marginal.log_evidence(likelihoods, problem.priors, options)
            problem.which = marginal.choose(
                evidence + np.log(rows.classes.parameters(state)[0])[:, None], rng
            )
            trial[rows.classes.key] = problem.which[: self._dense.count]
            if not stand_ins.is_exact:  # The new classes stand even if the rest is refused.
                state.update(trial | {rows.name: self._draw(trial, problem, likelihoods, rng)})

        unseen = self._dense.unseen(own.hidden, self._noise.owners)
        moves = ["scales", "columns"] if any(self._scales) else ["columns"]
        for move in moves[:: rng.choice([1, -1])]:  # either way round, to be reversible
            if move == "scales":
                self._move_scale(trial, problem, likelihoods, stand_ins.left, floor, rng)
            else:
                moments = marginal.posterior_moments(likelihoods, problem.priors, problem.which)
                scans = _scans((self._dense.count, len(self._counts)), rank)
                scan_columns(rng, problem.table, problem.columns, unseen, rank, moments, scans)
            likelihoods = problem.likelihoods()

        if noise := self._noise.priors.get(cols.dim):
            precisions = self._noise.sigma(trial) ** 2 / problem.columns.variances
            trial[noise.name] = np.where(
                problem.table.noise_shapes > 0, precisions, state[noise.name]
            )
        if cols.offset:
            trial[cols.offset.name] = problem.columns.offsets
        if len(unseen.prior):
            trial[own.hidden.name] = unseen.weights
        left, right = (
            self._draw(trial, problem, likelihoods, rng),
            problem.columns.factors[:, :rank],
        )
        if stand_ins.accepts(state, trial, left, right, rng):
            state.update(trial)

    def _problem(
        self,
        state: State,
        stand_ins: StandIns,
        targets: SideTargets,
        floor: float,
        rng: np.random.Generator,
    ) -> _Rows:
        rows, cols, noise, dense = self._rows, self._cols, self._noise, self._dense
        whole_cols, (precision, linear) = cols.with_offset(state, *stand_ins.right)
        rank, variance = stand_ins.right.values.shape[1], noise.sigma(state) ** 2
        weights = noise.weights(state, cols.dim)
        columns = Columns(
            np.pad(
                np.array(stand_ins.right.values, order="C"),
                [(0, 0), (0, bool(rows.offset))],
                constant_values=1,
            ),
            whole_cols[:, rank:].sum(axis=1),
            variance / (np.ones(len(whole_cols)) if weights is None else weights),
        )
        shapes, rates = np.zeros((2, len(whole_cols)))
        if prior := noise.priors.get(cols.dim):
            shapes[:], rates[:] = prior.shape_and_rate(state, rng)
            shapes *= 1 if noise.owners is None else np.bincount(noise.owners)[noise.owners] == 1
        table = Table(
            dense.spread(targets.values),
            dense.weights(targets.weights, noise.weights(state, rows.dim)),
            np.array(precision, order="C"),
            np.full(whole_cols.shape, 0.0 if linear is None else linear),
            shapes,
            rates * variance + floor * self._counts / 2,
        )
        return _Rows(table, columns, *self._priors(state, stand_ins.left))

    def _priors(
        self, state: State, factors: Factors
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Give the rows' priors, which of them each row has, and any linear terms of its own."""
        which, (precision, linear) = (
            np.zeros(self._dense.length, np.intp),
            self._rows.with_offset(state, *factors)[1],
        )
        precisions, shared = precision[None], np.zeros((1, len(precision)))
        if isinstance(self._rows, MixtureUpdate):
            precisions, shared = self._rows.class_terms(state)
        prior = marginal.bordered_priors(
            precisions, np.linalg.solve(precisions, shared[..., None])[..., 0]
        )
        if linear is None or not np.any(linear):
            return prior, which, None
        by_row = np.zeros((len(precision), len(which)))
        by_row[:, : self._dense.count] = np.atleast_2d(linear).T
        return prior, which, by_row

    def _move_scale(
        self, state: State, problem: _Rows, likelihoods: np.ndarray, factors: Factors, floor: float,
        rng: np.random.Generator,
    ) -> None:  # fmt: skip
        """Try a Metropolis step of σ or of the sd of the rows' offsets."""
        which = rng.choice(np.flatnonzero([bool(scale) for scale in self._scales]))
        prior, count = self._scales[which], self._dense.count
        assert prior
        step = random_step(rng, 2 / self._counts.sum() ** 0.5) / 2
        trial, log_ratio = prior.propose(state, step)
        if which == 0:
            variances = problem.columns.variances * np.exp(2 * step)
            moved = replace(problem, columns=problem.columns._replace(variances=variances))
            log_ratio -= self._counts @ (
                step + floor * (1 / variances - 1 / problem.columns.variances) / 2
            )
        else:
            priors, _, linear = self._priors(trial, factors)
            moved = replace(problem, priors=priors, linear=linear)
            offset: Any = self._rows.offset
            if (level := offset.mean(state)) is not None:
                squares = np.broadcast_to(level[:, 0] ** 2, count).sum()
                log_ratio -= (
                    squares * (offset.precision(trial) - offset.precision(state)).item() / 2
                )
        before = marginal.log_evidence(likelihoods, problem.priors, problem.which[None])
        after = marginal.log_evidence(moved.likelihoods(), moved.priors, problem.which[None])
        if accept(rng, log_ratio + (after - before)[0, :count].sum()):
            state.update(trial)
            vars(problem).update(vars(moved))
            if which == 0:  # The prior of ψ is in units of σ², and the floor is not.
                floors = floor * self._counts / 2
                problem.table.noise_rates[:] = (problem.table.noise_rates - floors) * np.exp(
                    2 * step
                ) + floors

    def _draw(
        self, state: State, problem: _Rows, likelihoods: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw the rows; keep their offsets, and return their factors."""
        drawn = marginal.solve(likelihoods, problem.priors, problem.which, rng)
        return self._rows.store_offset(state, drawn[:, : self._dense.count].T.copy())
