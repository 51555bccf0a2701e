"""Replicates: the measurements of one cell share that cell's own deviation from z.

The noise variance is split between the deviation and the single measurement, so the distribution
of one new value is unchanged. Without the split, the rank would rise to fit the deviations.
"""

from dataclasses import replace
from functools import cache
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_lowrank.data.observations import number_cells
from pymc_lowrank.graphs.queries import Dependencies
from pymc_lowrank.likelihoods.family import Family, Sampler, Targets

SHARE, DEVIATION, GROUPS = "measurement_share", "deviation", "replicate_index"
# Equal replicates would take the measurement's share to zero.
_LEAST = 1e-6
_STEPS = 6


class Replicated(Family):
    """The `single` family, around z plus a deviation in each cell that has several values.

    `measurement_share` is the share of the noise variance that the values of a cell do not share.
    """

    single: ClassVar[type[Family]]

    @classmethod
    def declare(cls, cells: Any) -> None:
        cls.single.declare(cells)
        data = cells.observations
        numbers = number_cells(data.rows, data.cols, data.shape[1])[0]
        is_repeated = np.bincount(numbers) > 1
        cells.model.add_coord("replicated", length=int(is_repeated.sum()))
        pm.Data(GROUPS, np.where(is_repeated, is_repeated.cumsum() - 1, -1)[numbers], dims="cell")
        cells.prior(SHARE, lambda name: pm.Beta(name, 1, 1))
        pm.Normal(DEVIATION, dims="replicated")

    @classmethod
    def conjugate(cls, graph: Dependencies) -> dict[Any, str]:
        share, deviation = graph.model[SHARE], graph.model[DEVIATION]
        own = {deviation: DEVIATION} | ({share: SHARE} if graph.is_plain(share, pm.Beta) else {})
        return cls.single.conjugate(graph) | own

    @classmethod
    def seconds(cls, rank: int) -> float:
        return cls.single.seconds(rank) + 80e-9

    def _given_deviations(self, groups: Any, deviations: Any, share: Any, where: Any) -> Family:
        share = where(groups >= 0, _LEAST + (1 - _LEAST) * share, 1.0)
        shifted = replace(self, z=self.z + self.sd * (1 - share + 1e-300) ** 0.5 * deviations)
        return self.single(**vars(replace(shifted, sd=self.sd * share**0.5)))

    def distribution(self) -> Any:
        groups = self.given[GROUPS]
        deviations = self.given[DEVIATION][groups]
        return self._given_deviations(
            groups, deviations, self.given[SHARE], pt.switch
        ).distribution()

    def update(self, x: np.ndarray, sampler: Sampler, rng: np.random.Generator) -> Targets:
        """Give targets with the deviations integrated out. They are drawn again at the end."""
        groups, share = self.given[GROUPS][0], self.given[SHARE].item()
        deviations = self.given[DEVIATION][0][groups, None]
        # While warming up, a margin and the hidden values are not held back by the deviations.
        held = 1.0 if sampler.is_warming_up else share
        values = (
            self._given_deviations(groups[:, None], deviations, held, np.where)
            .update(x, sampler, rng)
            .values[:, 0]
        )
        own = np.flatnonzero(groups >= 0)
        counts, first = np.bincount(groups[own]), np.zeros(groups.max() + 1, np.intp)
        first[groups[own]] = own
        # Hand-written terms can differ within a cell. The sweep does not move them.
        apart = self.z[own, 0] - self.z[first, 0][groups[own]]
        means = np.bincount(groups[own], values[own] - apart) / counts
        within = values[own] - apart - means[groups[own]]

        def standardised(cells: Family) -> tuple[np.ndarray, np.ndarray]:
            sd = np.broadcast_to(cells.sd[:, 0], len(values))
            return (means - cells.z[first, 0]) / sd[first], within / sd[own]

        if prior := sampler.prior(SHARE):
            share = sampler.state[SHARE] = _move_share(
                share, prior, counts, *standardised(self), rng
            )
        share = _LEAST + (1 - _LEAST) * share
        inflation = counts * (1 - share) + share
        # These have the same weighted squared error as the correlated values, whatever z is.
        weights, values = np.ones(len(values)), values.copy()
        weights[own] = 1 / inflation[groups[own]]
        values[own] = apart + means[groups[own]] + within / np.sqrt(share * weights[own])

        def finish(cells: Family) -> None:
            mean = standardised(cells)[0] * counts * np.sqrt(1 - share) / inflation
            sampler.state[DEVIATION] = rng.normal(mean, np.sqrt(share / inflation))

        return Targets(values[:, None], weights[:, None], finish=finish)


def _move_share(
    share: float,
    prior: list[np.ndarray],
    counts: np.ndarray,
    between: np.ndarray,
    within: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Take Metropolis steps of many sizes on its log odds, given the standardised residuals."""
    sizes, squares = np.bincount(counts), np.bincount(counts, counts * between**2)
    scatter, contrasts = within @ within, len(within) - len(counts)

    def density(odds: float) -> float:
        raw = 1 / (1 + np.exp(-odds))
        own = _LEAST + (1 - _LEAST) * raw
        inflation = np.arange(len(sizes)) * (1 - own) + own
        cost = (
            sizes @ np.log(inflation)
            + squares @ (1 / inflation)
            + contrasts * np.log(own)
            + scatter / own
        )
        return prior[0] * np.log(raw) + prior[1] * np.log1p(-raw) - cost / 2

    odds = np.log(share / (1 - share))
    current = density(odds)
    for step in 2 * contrasts ** (-rng.random(_STEPS) / 2) * rng.standard_normal(_STEPS):
        if (proposed := density(odds + step)) - current > -rng.standard_exponential():
            odds, current = odds + step, proposed
    return np.array(1 / (1 + np.exp(-odds)))


def effective_weights(rows: np.ndarray, cols: np.ndarray, share: float) -> np.ndarray:
    """Give the weight of each value, next to one that has its cell to itself."""
    numbers = number_cells(rows, cols, cols.max(initial=0) + 1)[0]
    return 1 / (np.bincount(numbers)[numbers] * (1 - share) + share)


def can_replicate(family: type[Family]) -> bool:
    """Tell a family with one hidden normal value behind each observation."""
    return family.targets in ("data", "unweighted") and "col_level" not in family.inputs


@cache
def replicated(family: Any) -> type[Family]:
    """Make the version of a family that `can_replicate` for a table with replicates."""
    kept = "parameters", "noise", "noise_floor", "is_scaled", "encode", "decode", "evidence"
    attributes = {name: getattr(family, name) for name in kept}
    attributes |= {
        "single": family,
        "targets": "weighted",
        "inputs": (*family.inputs, SHARE, DEVIATION, GROUPS),
    }
    return type("Replicated", (Replicated,), attributes)
