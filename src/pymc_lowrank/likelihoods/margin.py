"""Learned margins: ``x = g(z + sd * t)``, where g rises and t is standard normal.

With one g for each column this is a Gaussian copula. It covers skew, bounds, piles of one value,
whole numbers and ordered levels. `knots` lays g out, and `kernels.margins` computes with it.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from pymc_lowrank.data.kinds import VARIABLES
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.data.scaling import Standardize, column_scaling
from pymc_lowrank.data.treatment import Treatment
from pymc_lowrank.graphs.queries import Dependencies
from pymc_lowrank.kernels import margins as kernel
from pymc_lowrank.kernels import truncated_normal
from pymc_lowrank.kernels.margins import Margins, as_margins, fixed
from pymc_lowrank.kernels.mixtures import mixture_cdf, mixture_quantile
from pymc_lowrank.kernels.truncated import log_mass
from pymc_lowrank.likelihoods.family import Family, Hidden, Sampler, Tables, Targets, by_cell
from pymc_lowrank.likelihoods.knots import CANDIDATES, lay_out
from pymc_lowrank.likelihoods.margin_density import MarginRV
from pymc_lowrank.likelihoods.margin_start import steadiest
from pymc_lowrank.likelihoods.normal import normal_table
from pymc_lowrank.likelihoods.ordinal import expected_level, summarise_levels

WEIGHTS = "margin_weights"
_TABLES = tuple(f"margin_{field}" for field in Margins._fields)
_DIMS = [("margin_knot",), ("margin_knot", "candidate"), (), ("end",), (), (), ()]
# Quadrature points for one draw's moments, and for those of all draws together.
_NODES, _POOLED_NODES = 64, 1024
_FIRM_CELLS = 10_000
_QUANTILE_STEPS, _QUANTILE_TOLERANCE = 30, 1e-3


@cache
def _nodes(draws: int, count: int) -> np.ndarray:
    """Share out evenly spaced normal quantiles, in opposite pairs, among the draws."""
    half = -ndtri((np.arange(draws * count // 2) + 0.5) / (draws * count))
    half = np.random.default_rng(0).permuted(half.reshape(-1, draws), axis=1).T
    return np.ascontiguousarray(np.hstack([half, -half]) / np.sqrt(np.mean(half**2)))


class Margin(Family):
    """A monotone function, learned for each column or for all, of a hidden normal value."""

    name = "margin"
    table_names = (*_TABLES, "col_margin")
    inputs = (WEIGHTS, *table_names)
    noise = "additive"
    targets = "unweighted"
    noise_floor = 1e-3  # A margin is no more exact than this.
    fold_in_sweeps = 12
    is_discrete = True

    @classmethod
    def tables(cls, data: Observations, treatment: Treatment, own: np.ndarray) -> Tables:
        columns = data.by_column() if treatment.kind == VARIABLES else [data.values]
        supports = [treatment.quantities[q].support for q in own]
        margins = lay_out([columns[q] for q in own], supports)
        tables = {
            n: (("margin", *dims), a) for n, dims, a in zip(_TABLES, _DIMS, margins, strict=True)
        }
        owners = treatment.owners(treatment.sources(data.shape[1]))
        numbers = np.where(np.isin(owners, own), own.searchsorted(owners), -1)
        return tables | {"col_margin": (("col",), numbers)}

    @classmethod
    def declare(cls, cells: Any) -> None:
        def weights(name: str, dims: tuple[str, ...]) -> Any:
            return pm.Dirichlet(name, np.ones(len(CANDIDATES)), dims=dims)

        cells.prior(WEIGHTS, weights, dims=("margin", "candidate"))

    @classmethod
    def unlearned(cls, tables: Tables) -> Tables:
        count = len(tables["margin_sizes"][1])
        return {WEIGHTS: (("margin", "candidate"), np.eye(len(CANDIDATES))[[0] * count])}

    @classmethod
    def scaling(cls, data: Observations, standardize: Standardize) -> tuple[np.ndarray, np.ndarray]:
        return column_scaling(data, standardize)  # roughly the units of z, for reports alone

    @classmethod
    def conjugate(cls, graph: Dependencies) -> dict[Any, str]:
        weights = graph.model[WEIGHTS]
        return {weights: WEIGHTS} if graph.is_plain(weights, pm.Dirichlet) else {}

    @classmethod
    def seconds(cls, rank: int) -> float:
        return 40e-9

    def distribution(self) -> Any:
        tables = (self.given[name] for name in (WEIGHTS, *_TABLES))
        return MarginRV.dist(self.z, self.sd, self.given["col_margin"][self.cols], *tables)

    @property
    def _margins(self) -> Margins:
        return as_margins(self.given[name][0] for name in _TABLES)

    @property
    def _owners(self) -> np.ndarray:
        owners = self.given["col_margin"][0].take(self.cols)
        return fixed(np.broadcast_to(owners, len(self.z)), np.intp)

    @property
    def _weights(self) -> np.ndarray:
        return fixed(self.given[WEIGHTS], np.float64)

    def _spans(self, x: ArrayLike) -> np.ndarray:
        x = by_cell(x) + np.zeros((len(self.z), 1))
        spans = kernel.spans_of(
            self._margins, fixed(self._owners.repeat(x.shape[1]), np.intp), x.ravel()
        )
        return spans.reshape(2, *x.shape)

    def _heights(self, positions: np.ndarray) -> np.ndarray:
        positions = np.array(positions, np.float64, order="C")
        return kernel.heights_at(self._margins, self._weights, self._owners, positions)

    # The sampler.

    def augment(self, x: np.ndarray, rng: np.random.Generator) -> Targets:
        return Targets(truncated_normal(rng, self.z, self.sd, *map(self._heights, self._spans(x))))

    def hidden(self, x: np.ndarray) -> Hidden:
        owners, weights = self.given["col_margin"][0], self.given[WEIGHTS][0]
        return Hidden(self._spans(x)[..., 0], owners, self._margins, weights, name=WEIGHTS)

    def _start(self, hidden: Hidden, sampler: Sampler) -> np.ndarray:
        if WEIGHTS not in sampler.memo and sampler.series:
            cols, series, times = sampler.series
            own = hidden.owners[cols] >= 0  # Other families may have some of the columns.
            sampler.memo[WEIGHTS] = steadiest(hidden, self._owners, series[own], times[own])
        return sampler.memo[WEIGHTS]

    def update(self, x: np.ndarray, sampler: Sampler, rng: np.random.Generator) -> Targets:
        weights = np.array(self.given[WEIGHTS][0], np.float64, order="C")
        if self.name not in sampler.memo:
            owners, hidden = self._owners, self.hidden(x)
            order: Any = np.argsort(owners, kind="stable") if len(weights) > 1 else slice(None)
            starts = np.append(0, np.bincount(owners, minlength=len(weights)).cumsum())
            sampler.memo[self.name] = (
                hidden,
                order,
                starts,
                np.ascontiguousarray(hidden.spans[:, order]),
            )
        hidden, order, starts, spans = sampler.memo[self.name]
        is_held = sampler.is_warming_up and sampler.series is not None
        if is_held and sampler.prior(WEIGHTS):
            weights = sampler.state[WEIGHTS] = self._start(hidden, sampler).copy()
        # Many cells hold a margin so firmly that moving it in every sweep would gain nothing.
        is_due = sampler.is_warming_up or rng.random() < max(
            _FIRM_CELLS * len(weights) / len(x), 0.1
        )
        found = sampler.prior(WEIGHTS) if is_due and not is_held else None
        prior = np.full(weights.shape, found[0], np.float64) if found else np.empty((0, 0))
        variances = np.broadcast_to(self.sd[:, 0], len(x))[order] ** 2
        cells = *spans, np.ascontiguousarray(self.z[order, 0]), variances
        values = np.empty((len(x), 1))
        values[order, 0] = kernel.update(rng, hidden.margins, weights, prior, starts, cells)
        if found:
            sampler.state[WEIGHTS] = weights
        return Targets(values, hidden=hidden._replace(weights=weights, prior=prior))

    # Predictions.

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        first, last = self._spans(x)
        lower, out = (self._heights(first) - self.z) / self.sd, np.empty(self.z.shape)
        if (wide := np.flatnonzero((first < last).any(axis=1))).size:
            cells = self.take(wide)
            out[wide] = log_mass(lower[wide], (cells._heights(last[wide]) - cells.z) / cells.sd)
        if (exact := np.flatnonzero((first == last).any(axis=1))).size:
            cells, margins = self.take(exact), self._margins
            owners = cells._owners[:, None]
            pieces = first[exact].clip(0, margins.sizes[owners] - 2).astype(np.intp)
            runs = margins.knots[owners, pieces + 1] - margins.knots[owners, pieces]
            with np.errstate(divide="ignore", invalid="ignore"):
                slopes = (cells._heights(pieces + 1) - cells._heights(pieces)) / (runs * cells.sd)
                density = np.log(slopes) - (lower[exact] ** 2 + np.log(2 * np.pi)) / 2
            out[exact] = np.where(first[exact] == last[exact], density, out[exact])
        return out

    def cdf(self, x: ArrayLike) -> np.ndarray:
        return ndtr((self._heights(self._spans(x)[1]) - self.z) / self.sd)

    def below(self, x: ArrayLike) -> np.ndarray:
        return ndtr((self._heights(self._spans(x)[0]) - self.z) / self.sd)

    def _at_nodes(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sd = np.broadcast_to(self.sd, (len(self.sd), self.z.shape[1]))
        cells = fixed(self.z, np.float64), fixed(sd, np.float64)
        return kernel.moments(self._margins, self._weights, self._owners, cells, nodes)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        hidden = replace(self, z=self.z + self.sd * rng.standard_normal(self.z.shape))
        values, margins, owners = (
            hidden._at_nodes(np.zeros((self.z.shape[1], 1)))[0],
            self._margins,
            self._owners,
        )
        if (own := margins.are_whole[owners]).any():
            lower, upper = margins.bounds[owners[own]].T[..., None]
            values[own] = values[own].round().clip(np.ceil(lower), np.floor(upper))
        return values

    def _by_kind(self, levelled: Any, other: Any, width: int) -> np.ndarray:
        """Apply one function to the cells that have levels, and another to the rest."""
        out, has_levels = np.empty((len(self.z), width)), self._margins.has_levels[self._owners]
        for function, cells in (levelled, has_levels), (other, ~has_levels):
            if cells.any():
                out[cells] = function(self if cells.all() else self.take(np.flatnonzero(cells)))
        return out

    def _cuts(self) -> Any:
        """Yield each cut point, as cells x draws. It is infinite past a cell's last level."""
        sizes = self._margins.sizes[self._owners][:, None]
        for knot in range(0, sizes.max(initial=0), 2):
            yield self._heights(np.where(knot < sizes, knot, np.inf))

    def _levels(self) -> np.ndarray:
        """Give each cell's levels. The last is repeated if other cells have more."""
        margins, owners = self._margins, self._owners
        knots = margins.knots[owners, : margins.sizes[owners].max(initial=0)]
        return np.hstack([knots[:, :1], knots[:, 1::2]])

    def mean(self) -> np.ndarray:
        def levelled(cells: Margin) -> np.ndarray:
            levels = cells._levels()
            steps = zip(cells._cuts(), np.diff(levels).T[..., None], strict=True)
            return levels[:, :1] + sum(
                rise * ndtr((cells.z - cut) / cells.sd) for cut, rise in steps
            )

        nodes = np.tile(_nodes(1, _NODES), (self.z.shape[1], 1))
        return self._by_kind(levelled, lambda cells: cells._at_nodes(nodes)[0], len(nodes))

    @classmethod
    def has_block_mean(cls, given: Mapping[str, Any]) -> bool:
        return given["margin_has_levels"][0].tolist() == [True]

    def block_mean(self) -> np.ndarray:
        cuts = self.given["margin_candidates"][0, 0, ::2] @ self.given[WEIGHTS][0, 0]
        return expected_level(self.z, self.sd, cuts, np.unique(self.given["margin_knots"]))

    def probabilities(self) -> np.ndarray:
        """Return each level's probability averaged over draws, as cells x levels."""
        sd, table = self.sd, normal_table()
        below = [mixture_cdf(np.maximum(self.z - cut, -1e30), sd, table, 0) for cut in self._cuts()]
        return np.diff(np.column_stack(below), axis=1, prepend=0, append=1).clip(0)

    def _pooled(self) -> np.ndarray:
        """Give the mean and the sd over all draws, which share one set of quadrature points."""
        draws = self.z.shape[1]
        means, variances = self._at_nodes(_nodes(draws, 2 * max(_POOLED_NODES // (2 * draws), 1)))
        variance = means.var(axis=1) + variances.mean(axis=1)
        mean = means.mean(axis=1).clip(*self._margins.bounds[self._owners].T)
        return np.column_stack([mean, np.sqrt(variance.clip(0))])

    def average(self) -> np.ndarray:
        return self._summary([])[0]

    def _summary(self, quantiles: list[float]) -> list[np.ndarray]:
        def levelled(cells: Margin) -> np.ndarray:
            return np.column_stack(
                summarise_levels(cells.probabilities(), cells._levels(), quantiles)
            )

        def other(cells: Margin) -> np.ndarray:
            return np.column_stack([cells._pooled(), *map(cells._solve, quantiles)])

        return list(self._by_kind(levelled, other, 2 + len(quantiles)).T)

    def _solve(self, q: float) -> np.ndarray:
        """Find quantile q on the mean margin, allowing for each draw's distance from it there."""
        margins, owners = self._margins, self._owners
        used = np.unique(owners)
        typical = np.zeros(margins.knots.shape)
        typical[used] = np.matvec(margins.candidates[used], self._weights[:, used].mean(axis=0))
        gaps, previous = np.zeros((1, 1)), np.full(len(owners), np.inf)
        tolerance = _QUANTILE_TOLERANCE * self.sd.mean(axis=1)
        for _ in range(_QUANTILE_STEPS):
            hidden = mixture_quantile(self.z - gaps, self.sd, normal_table(), q)
            positions, values = kernel.locate(margins, typical, owners, hidden)
            if (np.abs(hidden - previous) < tolerance).all():
                break
            gaps, previous = self._heights(positions[:, None]), hidden
            gaps -= gaps.mean(axis=1, keepdims=True)
        return values
