"""Moving the short side of a nearly full table, with the long side integrated out.

With few columns the data hardly tells components from noise or from offsets, and drawing each
given the others crawls. Here the holes are filled, and `kernels.collapsed` then moves the columns
for as long as a sweep takes. It uses stand-ins for the priors that it cannot know, and a
Metropolis step corrects for them. "Rows" are the long side, whichever that is.
"""

import math

import numpy as np
from scipy import linalg

from pymc_lowrank.inference.gibbs.conditional import Conditional
from pymc_lowrank.inference.gibbs.generic import accept
from pymc_lowrank.inference.gibbs.latent import Latent
from pymc_lowrank.inference.gibbs.noise import Noise
from pymc_lowrank.inference.gibbs.regression import Targets
from pymc_lowrank.inference.gibbs.sides import GaussianSide, Side
from pymc_lowrank.inference.gibbs.spectrum import FreeSpectrum
from pymc_lowrank.inference.gibbs.symbols import State, Symbols
from pymc_lowrank.inference.kernels.collapsed import Columns, Table, scan_columns
from pymc_lowrank.inference.kernels.normals import standard_normals
from pymc_lowrank.models.graphs import parameters

# Beyond these limits the move costs more time, or memory, than it saves.
MOST_COLUMNS, MOST_CELLS, LEAST_OBSERVED = 100, 4_000_000, 0.4
# The kernel is given about as long as the rest of a sweep: this, and more for each cell.
_SECONDS, _SECONDS_PER_CELL = 5e-4, 25e-9


def kernel_seconds(shape: tuple[int, ...], observed: int) -> float:
    """Give the time that the kernel gets in each sweep, or zero if the table does not suit it."""
    cells = math.prod(shape)
    suits = 1 < min(shape) <= MOST_COLUMNS and cells <= min(observed / LEAST_OBSERVED, MOST_CELLS)
    return _SECONDS + _SECONDS_PER_CELL * cells if suits else 0.0


def _has_shared_prior(symbols: Symbols, dim: str) -> bool:
    """Tell a side whose lines all have one prior and one noise level."""
    (side,) = (side for side in symbols.structure.sides if side.axis.dim == dim)
    return f"{dim}_noise" not in symbols.model.named_vars and not any(
        any(features is not None for features, _ in rows.regressions)
        or any(term.ndim > rows.wide for term in rows.known)
        for rows in (side.factors, side.offset)
        if rows
    )


def _lone_scale(symbols: Symbols, name: str, child: str) -> Conditional | None:
    """Give the prior of a positive number that has no random parents and enters `child` alone."""
    model, structure = symbols.model, symbols.structure
    rv = model.named_vars.get(name)
    if rv not in structure.hyperparameters or rv.ndim or structure.graph.of(rv.owner.inputs):
        return None
    is_log = getattr(model.rvs_to_transforms[rv], "name", None) == "log"
    is_lone = structure.graph.children(rv) == [model[child]]
    return Conditional(symbols, rv) if is_log and is_lone else None


class Collapse:
    """The move, for one model. Use `of`, which knows when it applies."""

    def __init__(self, symbols: Symbols, latent: Latent, noise: Noise, long: int) -> None:
        self._latent, self._noise, self._long = latent, noise, long
        self._rows, self._cols = latent.sides[long], latent.sides[1 - long]
        self._shape = m, n = latent.shape[long], latent.shape[1 - long]
        index = latent.indexes[long]
        self._cells = np.repeat(np.arange(m), index.counts) * n + index.indices
        self._holes = np.flatnonzero(np.bincount(self._cells, minlength=m * n) == 0)
        self._scales = [_lone_scale(symbols, "sigma", "x") if noise.is_free else None, None]
        if self._rows.offset:
            offset, named = self._rows.offset.name, symbols.model.named_vars
            if parameters(named[offset])[1] is named.get(f"{offset}_sd"):
                self._scales[1] = _lone_scale(symbols, f"{offset}_sd", offset)

    @classmethod
    def of(cls, symbols: Symbols, latent: Latent, noise: Noise) -> "Collapse | None":
        """Make the move, if the table is narrow and full enough and its rows are all alike."""
        (m, n), cells = latent.shape, len(latent.rows)
        if not kernel_seconds(latent.shape, cells) or symbols.structure.has_ball_features:
            return None
        for long in (0, 1):
            is_long = latent.shape[long] == max(m, n)
            if is_long and _has_shared_prior(symbols, latent.sides[long].dim):
                move = cls(symbols, latent, noise, long)
                has_replicates = len(move._holes) + cells > m * n
                return None if has_replicates else move
        return None

    def __call__(
        self, state: State, targets: list[Targets], floor: float, rng: np.random.Generator
    ) -> None:
        """Make the move, given Gaussian targets and the `floor` on each squared error."""
        if targets[self._long].weights is not None or targets[self._long].link:
            return
        (m, n), rows, cols = self._shape, self._rows, self._cols
        rank, spectrum = cols.factors(state).shape[1], self._latent.spectrum
        if isinstance(spectrum, FreeSpectrum):
            # A standard normal times a mixture of normals stands in for U·d·V.
            norms = np.sqrt(rng.chisquare(m + 2, rank))
            mixing = spectrum.draw_gamma_mixture(state, n, rng) * norms**2
            log_ratio = -self._weight(state, spectrum, norms, mixing)
            left = rows.with_offset(state, rows.factors(state) * norms, np.ones(rank), None)
            right = cols.with_offset(state, cols.factors(state) * state["d"] / norms, mixing, None)
        else:
            left, right = (_with_prior(state, side) for side in (rows, cols))
            log_ratio = 0.0
        before, table, columns, data = self._arrange(state, left, right, targets, floor, rng)

        scan_columns(rng, table, columns, rank, kernel_seconds((m, n), len(self._cells)))

        trial = state.copy()
        for prior, old, new in zip(self._scales, before, columns.scales, strict=True):
            if prior:
                trial, change = prior.propose(trial, np.log(new / old))
                log_ratio += change - np.log(new / old)
        if table.noise_shape:
            trial[f"{cols.dim}_noise"] = columns.scales[0] ** 2 / columns.variances
        if cols.offset:
            trial[cols.offset.name] = columns.offsets
        drawn = _draw_rows(table, columns, data, rng)
        if rows.offset:
            level = rows.offset.mean(state)
            drawn[:, rank:] = drawn[:, rank:] * columns.scales[1] + (0 if level is None else level)
        factors = rows.store_offset(trial, drawn), columns.factors[:, :rank]
        if isinstance(spectrum, FreeSpectrum):
            slack = rng.chisquare(2, (2, rank)) / [np.ones(rank), mixing]
            norms, lengths = np.sqrt([np.einsum("ik,ik->k", f, f) for f in factors] + slack)
            trial["d"] = norms * lengths
            trial |= {
                rows.variable: (factors[0] / norms).T,
                cols.variable: (factors[1] / lengths).T,
            }
            log_ratio += self._weight(trial, spectrum, norms, mixing)
        else:
            trial |= {rows.variable: factors[0], cols.variable: factors[1]}
        if accept(rng, log_ratio):
            state.update(trial)

    def _weight(
        self, state: State, spectrum: FreeSpectrum, norms: np.ndarray, mixing: np.ndarray
    ) -> float:
        """Give the log of the prior over its stand-in, where d is `norms` times V's lengths."""
        n = self._shape[1]
        return spectrum.weight(state, n, mixing / norms**2) + (n + 2) * np.log(norms).sum()

    def _arrange(
        self,
        state: State,
        left: tuple,
        right: tuple,
        targets: list[Targets],
        floor: float,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, Table, Columns, np.ndarray]:
        """Fill the holes. Return the two scales, the kernel's arguments, and the full table."""
        (m, n), dim = self._shape, self._cols.dim
        rows, row_precision, row_linear = left
        cols, precision, linear = right
        rank = rows.shape[1] - bool(self._rows.offset)
        scales = np.array([self._noise.sigma(state), row_precision[-1, -1] ** -0.5])
        units = np.append(np.ones(rank), scales[1])[: rows.shape[1]]
        factors = np.ones((n, len(units)))
        factors[:, :rank] = cols[:, :rank]
        offsets, weights = cols[:, rank:].sum(axis=1), self._noise.weights(state, dim)
        variances = scales[0] ** 2 / (np.ones(n) if weights is None else weights)

        data = rows @ factors.T + offsets
        data.ravel()[self._cells] = targets[self._long].values
        noise = np.sqrt(variances)[self._holes % n] * rng.standard_normal(len(self._holes))
        data.ravel()[self._holes] += noise
        shape, scale = 0.0, np.inf
        if dim in self._noise.priors:
            shape, scale = self._noise.priors[dim].parameters(state)
        mean = 0 * units if row_linear is None else np.linalg.solve(row_precision, row_linear[0])
        level, mean[rank:] = mean[rank:].sum(), 0
        data -= level
        table = Table(
            float(m), _scatter_root(data), mean / units, row_precision * np.outer(units, units),
            np.array(precision), np.full(cols.shape, 0.0 if linear is None else linear),
            floor * self._latent.indexes[1 - self._long].counts, float(shape), 1 / float(scale),
            (bool(self._scales[0]), bool(self._scales[1])),
        )  # fmt: skip
        return scales, table, Columns(factors * units, offsets, variances, scales.copy()), data


def _with_prior(state: State, side: Side) -> tuple:
    assert isinstance(side, GaussianSide)
    prior = side.prior.precision(state), side.prior.mean(state)
    return side.with_offset(state, side.factors(state), *prior)


def _scatter_root(data: np.ndarray) -> np.ndarray:
    """Factor the scatter of the columns and then a column of ones, which may be singular."""
    totals = np.append(np.ones(len(data)) @ data, len(data))
    scatter = np.empty((len(totals), len(totals)))
    scatter[:-1, :-1], scatter[-1], scatter[:, -1] = data.T @ data, totals, totals
    # Above rounding errors, and far below the floor on the noise.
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
