"""Unordered classes, by the multinomial probit: of a hidden value a level, the largest wins."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from pymc_lowrank.data.observations import Observations
from pymc_lowrank.data.treatment import Treatment
from pymc_lowrank.graphs.distributions import CellsRV, log_normal_cdf, standard_normal
from pymc_lowrank.kernels import contests
from pymc_lowrank.likelihoods.family import Family, Hidden, Sampler, Tables, Targets, by_cell
from pymc_lowrank.likelihoods.ordinal import summarise_levels

_NODES, _REACH = 48, 6.0


def _grid(z: Any, sd: Any, levels: Any, values: Any) -> tuple[Any, Any]:
    """Give scores and values as contests x levels. Beyond its last level a score is hopeless."""
    runs, size = pt.cumsum(pt.eq(levels, 0)) - 1, (pt.eq(levels, 0).sum(), levels.max() + 1)
    scores = z / pt.broadcast_to(sd, z.shape)[pt.arange(z.shape[0]) - levels]
    return pt.full(size, -1e4)[runs, levels].set(scores), pt.full(size, np.nan)[runs, levels].set(
        values
    )


class CategoricalRV(CellsRV):
    """Its parameters are z, sd, and the level and the value of each latent cell."""

    name = "largest"
    _print_name = ("MultinomialProbit", "\\operatorname{MultinomialProbit}")

    @staticmethod
    def draw(rng: Any, *parameters: Any) -> tuple[Any, Any]:
        scores, values = _grid(*parameters)
        rng, noise = standard_normal(rng, scores)
        return rng, values[pt.arange(scores.shape[0]), (scores + noise).argmax(axis=1)]

    @staticmethod
    def density(value: Any, *parameters: Any) -> Any:
        scores, values = _grid(*parameters)
        is_winner = pt.eq(values, value[:, None])
        own = pt.switch(is_winner, scores, 0).sum(axis=1)
        half = (scores.max(axis=1) - own) / 2
        spacing = (2 * _REACH + half) / (_NODES - 1)
        t = half - _REACH + spacing * np.arange(_NODES)[:, None]
        rivals = pt.switch(is_winner, 0, log_normal_cdf((t + own)[..., None] - scores)).sum(axis=-1)
        logp = pt.logsumexp(rivals - t**2 / 2, axis=0) + pt.log(spacing / np.sqrt(2 * np.pi))
        return pt.switch(is_winner.any(axis=1), logp, -np.inf)


class Categorical(Family):
    """The level whose ``z + sd * t`` is largest. A cell has a run of z, and the first one's sd."""

    name = "categorical"
    inputs = table_names = ("col_level", "col_value")
    noise = "additive"
    targets = "unweighted"
    fold_in_sweeps = 12
    is_discrete = True

    @classmethod
    def tables(cls, data: Observations, treatment: Treatment, own: np.ndarray) -> Tables:
        sources = treatment.sources(data.shape[1])
        values = np.zeros(len(sources))
        values[np.isin(sources, own)] = np.concatenate(
            [treatment.quantities[q].support.levels for q in own]
        )
        levels = np.arange(len(sources)) - sources.searchsorted(sources)
        return {"col_level": (("col",), levels), "col_value": (("col",), values)}

    @classmethod
    def levels_of(cls, given: Any) -> Any:
        return given["col_level"]

    @classmethod
    def seconds(cls, rank: int) -> float:
        return 100e-9

    def distribution(self) -> Any:
        return CategoricalRV.dist(
            self.z, self.sd, *(self.given[name][self.cols] for name in self.inputs)
        )

    def _contests(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give the scores as draws x latent cells, where each run starts, and the noise levels."""
        sd = self.noise_levels()
        return np.ascontiguousarray((self.z / sd).T), np.append(self.heads, len(self.z)), sd

    def _values(self) -> np.ndarray:
        """Give each cell's levels. The last is repeated if other cells have more."""
        starts = np.append(self.heads, len(self.z))
        places = np.minimum(
            starts[:-1, None] + np.arange(np.diff(starts).max(initial=1)), starts[1:, None] - 1
        )
        return self.given["col_value"][0][self.cols[places]]

    def _winners(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_level = self._values() == x
        return is_level.argmax(axis=1), is_level.any(axis=1)

    def augment(self, x: np.ndarray, rng: np.random.Generator, winners: Any = None) -> Targets:
        scores, starts, sd = self._contests()
        winners = self._winners(x)[0] if winners is None else winners
        return Targets(sd * contests.draw_contests(rng, scores, starts, winners).T)

    def hidden(self, x: np.ndarray) -> Hidden:
        widths = np.diff(self.heads, append=len(self.z))
        winning = (self.cols[self.heads] + self._winners(x)[0]).repeat(widths)
        return Hidden(np.array([winning, winning], np.float64))

    def update(self, x: np.ndarray, sampler: Sampler, rng: np.random.Generator) -> Targets:
        if self.name not in sampler.memo:
            sampler.memo[self.name] = self._winners(x)[0], self.hidden(x)
        winners, hidden = sampler.memo[self.name]
        return self.augment(x, rng, winners)._replace(hidden=hidden)

    def _chances(self) -> np.ndarray:
        """Give each level's probability, as cells x levels x draws."""
        scores, starts, _ = self._contests()
        levels = self.given["col_level"][0][self.cols]
        out = np.zeros((len(starts) - 1, levels.max() + 1, len(scores)))
        out[np.cumsum(levels == 0) - 1, levels] = contests.chances(scores, starts).T
        return out

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        (scores, starts, _), x = self._contests(), by_cell(x)
        out = np.empty((len(starts) - 1, len(scores)))
        for s, draws in enumerate(np.split(np.arange(len(scores)), x.shape[1])):
            winners, is_level = self._winners(x[:, s : s + 1])
            chances = contests.log_chances(scores[draws], starts, winners)
            out[:, draws] = np.where(is_level, chances, -np.inf).T
        return out

    def cdf(self, x: ArrayLike) -> np.ndarray:
        return (self._chances() * (self._values()[..., None] <= by_cell(x)[:, None])).sum(axis=1)

    def below(self, x: ArrayLike) -> np.ndarray:
        return self.cdf(np.nextafter(by_cell(x), -np.inf))

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        scores, starts, _ = self._contests()
        scores += rng.standard_normal(scores.shape)
        is_best = scores == np.maximum.reduceat(scores, starts[:-1], axis=1).repeat(
            np.diff(starts), axis=1
        )
        values = np.where(is_best, self.given["col_value"][0][self.cols], -np.inf)
        return np.maximum.reduceat(values, starts[:-1], axis=1).T

    def mean(self) -> np.ndarray:
        return np.einsum("cls,cl->cs", self._chances(), self._values())

    def probabilities(self) -> np.ndarray:
        """Return each level's probability averaged over draws, as cells x levels."""
        return self._chances().mean(axis=-1)

    def _summary(self, quantiles: list[float]) -> list[np.ndarray]:
        return summarise_levels(self.probabilities(), self._values(), quantiles)
