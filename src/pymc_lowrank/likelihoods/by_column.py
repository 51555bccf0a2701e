"""Several families in one table, each with columns of its own."""

import copy
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from pymc_lowrank.data.observations import Observations
from pymc_lowrank.graphs.distributions import CellsRV
from pymc_lowrank.graphs.queries import Dependencies
from pymc_lowrank.likelihoods.family import Constants, Family, Hidden, Sampler, Targets, by_cell

MEMBERS = "col_family"
SEPARATOR = " + "
_BY_GENERALITY = ["data", "unweighted", "weighted", "corrected"]


class JoinedRV(CellsRV):
    """Its parameters are each value's member, and then the members' variables."""

    name = "by_column"
    _print_name = ("ByColumn", "\\operatorname{ByColumn}")

    @staticmethod
    def draw(rng: Any, *parameters: Any) -> tuple[Any, Any]:
        members, *parts = parameters
        rng, values = pm.Normal.dist(shape=members.shape, rng=rng, return_next_rng=True)
        for k, part in enumerate(parts):
            values = values[pt.eq(members, k).nonzero()].set(part)
        return rng, values

    @staticmethod
    def density(value: Any, *parameters: Any) -> Any:
        (members, *parts), logp = parameters, pt.zeros(value.shape)
        for k, part in enumerate(parts):
            own = pt.eq(members, k).nonzero()
            logp = logp[own].set(pm.logp(part, value[own].astype(part.dtype)))
        return logp


class ByColumn(Family):
    """The `members`, among which `col_family` shares out the latent columns."""

    members: ClassVar[tuple[type[Family], ...]]
    is_discrete = True

    @classmethod
    def declare(cls, cells: Any) -> None:
        owners = cells.model[MEMBERS].get_value()[cells.observations.cols]
        for k, member in enumerate(cls.members):
            own = copy.copy(cells)
            own.observations = cells.observations.subset(owners == k)
            member.declare(own)

    @classmethod
    def levels_of(cls, given: Any) -> Any:
        found = (member.levels_of(given) for member in cls.members)
        return next((levels for levels in found if levels is not None), None)

    @classmethod
    def encode(cls, data: Observations, constants: Constants) -> np.ndarray:
        owners = constants(MEMBERS)[data.cols]
        for k, member in enumerate(cls.members):
            own = data.subset(owners == k, allow_empty=True)
            if not np.array_equal(member.encode(own, constants), own.values):
                raise ValueError(f"{member.name!r} recodes its values, so it cannot share a table.")
        return data.values

    @classmethod
    def conjugate(cls, graph: Dependencies) -> dict[Any, str]:
        return {rv: name for member in cls.members for rv, name in member.conjugate(graph).items()}

    @classmethod
    def seconds(cls, rank: int) -> float:
        return 20e-9 + max(member.seconds(rank) for member in cls.members)

    def distribution(self) -> Any:
        owners, parts = self.given[MEMBERS][self.cols], []
        for k, member in enumerate(self.members):
            own = pt.eq(owners, k).nonzero()
            z, sd, loc, scale, cols = (
                field[own] if field.ndim else field
                for field in (self.z, self.sd, self.loc, self.scale, self.cols)
            )
            parts.append(member(z, sd, loc, scale, self.given, cols).distribution())
        if (levels := self.levels_of(self.given)) is not None:
            owners = owners[pt.eq(levels[self.cols], 0).nonzero()]
        return JoinedRV.dist(owners, *parts)

    def _places(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Give each member's cells, and its latent cells."""
        owners = self.given[MEMBERS][0].take(self.cols)
        sides = owners[self.heads], owners
        return [
            (np.flatnonzero(sides[0] == k), np.flatnonzero(sides[1] == k))
            for k in range(len(self.members))
        ]

    def _parts(self, places: Any = None) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
        for member, (cells, latent) in zip(self.members, places or self._places(), strict=True):
            if cells.size:
                yield member(**vars(Family.take(self, latent))), cells, latent

    def _gather(self, function: Callable[[Any, np.ndarray], np.ndarray]) -> np.ndarray:
        """Put the members' results in the cells' order, padded with zeros to one width."""
        found = [(cells, function(part, cells)) for part, cells, _ in self._parts()]
        width = max((values.shape[1] for _, values in found), default=self.z.shape[1])
        out = np.zeros((sum(len(cells) for cells, _ in found), width))
        for cells, values in found:
            out[cells, : values.shape[1]] = values
        return out

    def _at(self, method: str, x: ArrayLike) -> np.ndarray:
        x = by_cell(x)
        return self._gather(
            lambda part, cells: getattr(part, method)(x[cells] if len(x) > 1 else x)
        )

    def _join(self, drawn: list[tuple[Family, np.ndarray, Targets]]) -> Targets:
        """Put the members' targets together. Under dispersion, weights are whole precisions."""
        values, weights = np.empty(self.z.shape), np.ones(self.z.shape)
        for part, latent, targets in drawn:
            values[latent] = targets.values
            if targets.weights is not None:
                weights[latent] = targets.weights
            if part.has_gaussian_noise() and not self.has_gaussian_noise():
                weights[latent] /= part.noise_levels() ** 2
        inexact = [(latent, t.correction) for _, latent, t in drawn if t.correction]

        def correction(z: np.ndarray) -> np.ndarray:
            gains = np.zeros(z.shape)
            for latent, own in inexact:
                gains[latent] = own(z[latent])
            return gains

        is_weighted = self.targets in ("weighted", "corrected")
        return Targets(
            values, weights if is_weighted else None, correction=correction if inexact else None
        )

    def augment(self, x: np.ndarray, rng: np.random.Generator) -> Targets:
        return self._join(
            [(p, latent, p.augment(x[cells], rng)) for p, cells, latent in self._parts()]
        )

    def hidden(self, x: np.ndarray) -> Hidden | None:
        spans, fullest = np.zeros((2, len(self.z))), None
        for member, (cells, latent) in zip(self.members, self._places(), strict=True):
            if own := member(**vars(Family.take(self, latent))).hidden(x[cells]):
                spans[:, latent], fullest = own.spans, own if own.name or not fullest else fullest
        return fullest and fullest._replace(spans=spans)

    def update(self, x: np.ndarray, sampler: Sampler, rng: np.random.Generator) -> Targets:
        if MEMBERS not in sampler.memo:
            sampler.memo[MEMBERS] = self._places(), self.hidden(x)
        places, hidden = sampler.memo[MEMBERS]
        drawn = [
            (p, latent, p.update(x[cells], sampler, rng))
            for p, cells, latent in self._parts(places)
        ]
        # The margins' weights have just moved.
        moved = (
            t.hidden._replace(spans=hidden.spans) for *_, t in drawn if t.hidden and t.hidden.name
        )
        return self._join(drawn)._replace(hidden=next(moved, hidden))

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        return self._at("logpdf", x)

    def cdf(self, x: ArrayLike) -> np.ndarray:
        return self._at("cdf", x)

    def below(self, x: ArrayLike) -> np.ndarray:
        return self._at("below", x)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return self._gather(lambda part, _: part.sample(rng))

    def mean(self) -> np.ndarray:
        return self._gather(lambda part, _: part.mean())

    def average(self) -> np.ndarray:
        return self._gather(lambda part, _: part.average()[:, None])[:, 0]

    def probabilities(self) -> np.ndarray:
        """Return each level's probability averaged over draws, as cells x levels."""
        return self._gather(lambda part, _: part.probabilities())

    def _summary(self, quantiles: list[float]) -> list[np.ndarray]:
        return list(self._gather(lambda part, _: part.summary(quantiles)).T[: 2 + len(quantiles)])


@cache
def by_column(members: tuple[Any, ...]) -> type[Family]:
    """Make the family of a table whose columns have these."""
    if len(members) == 1:
        return members[0]
    is_gaussian = all(member.has_gaussian_noise() for member in members)
    targets = max(_BY_GENERALITY.index(member.targets) for member in members)
    attributes = {
        "members": members,
        "name": SEPARATOR.join(member.name for member in members),
        "parameters": tuple(name for member in members for name in member.parameters),
        "inputs": (MEMBERS, *(name for member in members for name in member.inputs)),
        "table_names": (MEMBERS, *(name for member in members for name in member.table_names)),
        "noise": "additive" if is_gaussian else "dispersion",
        "targets": _BY_GENERALITY[max(targets, 1 if is_gaussian else 2)],
        "fold_in_sweeps": max(member.fold_in_sweeps for member in members),
        "noise_floor": max(member.noise_floor for member in members),
    }
    return type("ByColumn", (ByColumn,), attributes)
