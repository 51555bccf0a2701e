"""Collapsed Gibbs for a narrow, nearly full table: the row factors are integrated out.

With few columns the data hardly tells components from noise or from offsets, so plain Gibbs mixes
slowly. Here the missing cells are drawn, and `kernels.collapsed` then updates the columns. It
proposes under simpler priors, and a Metropolis-Hastings step corrects for them. "Rows" are the
longer side, so for a wide table they are its columns.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg

from pymc_lowrank.data.observations import number_cells
from pymc_lowrank.graphs.queries import parameters
from pymc_lowrank.inference.gibbs.conditional import Conditional
from pymc_lowrank.inference.gibbs.generic import accept
from pymc_lowrank.inference.gibbs.latent import Latent
from pymc_lowrank.inference.gibbs.noise import NoiseLevels
from pymc_lowrank.inference.gibbs.regression import SideTargets
from pymc_lowrank.inference.gibbs.sides import GaussianUpdate, SideUpdate
from pymc_lowrank.inference.gibbs.spectrum import FreeSpectrum
from pymc_lowrank.inference.gibbs.symbols import State, Symbols
from pymc_lowrank.kernels.collapsed import Columns, Table, scan_columns
from pymc_lowrank.kernels.normals import standard_normals
from pymc_lowrank.likelihoods import Family
from pymc_lowrank.models.structure import MatchedSide

# Beyond these limits the move costs more time, or memory, than it saves.
MOST_COLUMNS, MOST_CELLS, LEAST_OBSERVED = 100, 4_000_000, 0.4
# The move gets about as long as the rest of a sweep takes: a fixed time, plus some per cell.
_SECONDS, _SECONDS_PER_CELL = 5e-4, 25e-9


class _Factors(NamedTuple):
    """One side's factors under a Gaussian prior."""

    values: np.ndarray
    precision: np.ndarray
    mean: np.ndarray | None


def kernel_seconds(shape: tuple[int, ...], observed: int, family: type[Family]) -> float:
    """Give the time that the kernel gets in each sweep, or zero if the data does not suit it."""
    cells = math.prod(shape)
    suits = 1 < min(shape) <= MOST_COLUMNS and cells <= min(observed / LEAST_OBSERVED, MOST_CELLS)
    is_gaussian = family.targets in ("data", "unweighted")
    return _SECONDS + _SECONDS_PER_CELL * cells if suits and is_gaussian else 0.0


def _has_shared_prior(symbols: Symbols, side: MatchedSide) -> bool:
    """Tell a side whose rows all have one prior and one noise level."""
    return f"{side.prior.axis.dim}_noise" not in symbols.model.named_vars and not any(
        any(features is not None for features, _ in rows.regressions)
        or any(term.ndim > rows.wide for term in rows.known)
        for rows in side.gaussians
    )


def _is_lone_scale(symbols: Symbols, name: str, child: str) -> bool:
    """Tell a positive number that has no random parents and enters `child` alone."""
    model, structure = symbols.model, symbols.structure
    rv = model.named_vars.get(name)
    if rv not in structure.hyperparameters or rv.ndim or structure.graph.of(rv.owner.inputs):
        return False
    is_log = getattr(model.rvs_to_transforms[rv], "name", None) == "log"
    return is_log and structure.graph.children(rv) == [model[child]]


class Collapse:
    """The move, for one model. Use `of`, which knows when it applies."""

    def __init__(self, symbols: Symbols, latent: Latent, noise: NoiseLevels, long: int) -> None:
        self._latent, self._noise, self._long = latent, noise, long
        self._rows, self._cols = latent.sides[long], latent.sides[1 - long]
        self._shape = m, n = latent.shape[long], latent.shape[1 - long]
        index = latent.indexes[long]
        self._cells = np.repeat(np.arange(m), index.counts) * n + index.indices
        self._holes = np.flatnonzero(np.bincount(self._cells, minlength=m * n) == 0)
        self._hole_cols = self._holes % n
        self._seconds = kernel_seconds(latent.shape, len(latent.rows), symbols.structure.family)
        self._scales = [noise.sigma_prior if _is_lone_scale(symbols, "sigma", "x") else None, None]
        if self._rows.offset:
            offset, named = self._rows.offset.name, symbols.model.named_vars
            sd = parameters(named[offset])[1]
            if _is_lone_scale(symbols, sd.name, offset):
                self._scales[1] = Conditional(symbols, sd)

    @classmethod
    def of(cls, symbols: Symbols, latent: Latent, noise: NoiseLevels) -> "Collapse | None":
        """Make the move, if the table is narrow and full enough and its rows are all alike."""
        structure, cells = symbols.structure, len(latent.rows)
        if (
            not kernel_seconds(latent.shape, cells, structure.family)
            or structure.has_ball_features
            or len({type(side.prior) for side in structure.sides}) > 1
            or number_cells(latent.rows, latent.cols, latent.shape[1])[1] < cells
        ):
            return None
        for long, side in enumerate(structure.sides):
            if latent.shape[long] == max(latent.shape) and _has_shared_prior(symbols, side):
                return cls(symbols, latent, noise, long)
        return None

    def __call__(
        self, state: State, targets: list[SideTargets], floor: float, rng: np.random.Generator
    ) -> None:
        """Make the move, given Gaussian targets and the `floor` on each squared error."""
        own = targets[self._long]
        spectrum, rows, cols = self._latent.spectrum, self._rows, self._cols
        if not isinstance(spectrum, FreeSpectrum):
            parts = _gaussian(state, rows), _gaussian(state, cols)
            trial, log_ratio, left, right = self._propose(state, *parts, own.values, floor, rng)
            trial |= {rows.variable: left, cols.variable: right}
        else:
            # Write U·d·V as W Lᵀ, with W standard normal and L a scale mixture of normals.
            (m, n), ones = self._shape, np.ones(len(state["d"]))
            norms = np.sqrt(rng.chisquare(m + 2, len(ones)))
            mixing = spectrum.draw_gamma_mixture(state, n, rng) * norms**2
            before = self._weight(state, spectrum, norms, mixing)
            parts = (
                _Factors(rows.factors(state) * norms, ones, None),
                _Factors(cols.factors(state) * state["d"] / norms, mixing, None),
            )
            trial, log_ratio, left, right = self._propose(state, *parts, own.values, floor, rng)
            squares = [np.einsum("ik,ik->k", side, side) for side in (left, right)]
            norms, lengths = np.sqrt(squares + rng.chisquare(2, (2, len(ones))) / [ones, mixing])
            trial |= {rows.variable: (left / norms).T, cols.variable: (right / lengths).T}
            trial["d"] = norms * lengths
            log_ratio += self._weight(trial, spectrum, norms, mixing) - before
        if accept(rng, log_ratio):
            state.update(trial)

    def _weight(
        self, state: State, spectrum: FreeSpectrum, norms: np.ndarray, mixing: np.ndarray
    ) -> float:
        """Give the log of the prior over its stand-in, where d is `norms` times V's lengths."""
        n = self._shape[1]
        return spectrum.weight(state, n, mixing / norms**2) + (n + 2) * np.log(norms).sum()

    def _propose(
        self,
        state: State,
        left: _Factors,
        right: _Factors,
        values: np.ndarray,
        floor: float,
        rng: np.random.Generator,
    ) -> tuple[State, float, np.ndarray, np.ndarray]:
        """Return new offsets and noise, their priors' log ratio, and both sides' new factors."""
        rows, cols, rank = self._rows, self._cols, left.values.shape[1]
        whole_rows, (row_precision, _) = rows.with_offset(state, *left)
        whole_cols, (precision, linear) = cols.with_offset(state, *right)
        # The kernel treats a row's offset as one more factor, standardized to N(0, 1).
        sigma, weights = self._noise.sigma(state), self._noise.weights(state, cols.dim)
        before = np.array([sigma, row_precision[-1, -1] ** -0.5])
        shared = rows.offset.mean(state) if rows.offset else None
        level = 0.0 if shared is None else shared.item()
        columns = Columns(
            np.pad(right.values, [(0, 0), (0, bool(rows.offset))], constant_values=1),
            whole_cols[:, rank:].sum(axis=1),
            sigma**2 / (np.ones(len(whole_cols)) if weights is None else weights),
            before.copy(),
        )
        data = self._fill(whole_rows, columns, values, rng) - level
        columns.factors[:, rank:] *= before[1]
        row_precision, mean = np.array(row_precision), np.zeros(len(row_precision))
        row_precision[rank:, rank:], mean[:rank] = 1, 0 if left.mean is None else left.mean
        noise = self._noise.priors.get(cols.dim)
        shape, scale = noise.parameters(state) if noise else (0.0, np.inf)
        table = Table(
            float(len(data)), _scatter_root(data), mean, row_precision,
            np.array(precision), np.full(whole_cols.shape, 0.0 if linear is None else linear),
            floor * self._latent.indexes[1 - self._long].counts, float(shape), 1 / float(scale),
            (bool(self._scales[0]), bool(self._scales[1])),
        )  # fmt: skip
        scan_columns(rng, table, columns, rank, self._seconds)

        trial, log_ratio = state.copy(), 0.0
        for prior, step in zip(self._scales, np.log(columns.scales / before), strict=True):
            if prior:
                trial, change = prior.propose(trial, step)
                log_ratio += change - step
        if noise:
            trial[noise.name] = columns.scales[0] ** 2 / columns.variances
        if cols.offset:
            trial[cols.offset.name] = columns.offsets
        drawn = _draw_rows(table, columns, data, rng)
        drawn[:, rank:] = level + drawn[:, rank:] * columns.scales[1]
        return trial, log_ratio, rows.store_offset(trial, drawn), columns.factors[:, :rank]

    def _fill(
        self, rows: np.ndarray, columns: Columns, values: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Complete the table with a draw of each hole."""
        data = rows @ columns.factors.T
        data += columns.offsets
        sds = np.sqrt(columns.variances)[self._hole_cols]
        data.ravel()[self._cells] = values
        data.ravel()[self._holes] += sds * rng.standard_normal(len(sds))
        return data


def _gaussian(state: State, side: SideUpdate) -> _Factors:
    assert isinstance(side, GaussianUpdate)
    return _Factors(*side.under_prior(state))


def _scatter_root(data: np.ndarray) -> np.ndarray:
    """Factor the scatter of the columns and then a column of ones, which may be singular."""
    totals = np.append(np.ones(len(data)) @ data, len(data))
    scatter = np.empty((len(totals), len(totals)))
    scatter[:-1, :-1], scatter[-1], scatter[:, -1] = data.T @ data, totals, totals
    # This jitter is larger than the rounding errors, and far smaller than any noise variance.
    return np.linalg.cholesky(scatter + np.diag(1e-12 * scatter.diagonal() + 1e-300))


def _draw_rows(
    table: Table, columns: Columns, data: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw the rows of a full table, which all have one precision."""
    weighted = columns.factors / columns.variances[:, None]
    root = np.linalg.cholesky(table.row_precision + columns.factors.T @ weighted)
    gain = linalg.lapack.dpotrs(root, weighted.T, lower=1)[0].T
    mean = table.row_mean - (columns.offsets + columns.factors @ table.row_mean) @ gain
    white = standard_normals(rng, len(data) * len(root), np.float32).reshape(len(data), -1)
    return data @ gain + white @ linalg.lapack.dtrtri(root, lower=1)[0] + mean
