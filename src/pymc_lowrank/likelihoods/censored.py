"""Censoring, as in a Tobit model: a value at its limit means "this or beyond"."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from pymc_lowrank.likelihoods.family import Family, Sampler, Targets, by_cell
from pymc_lowrank.likelihoods.normal import Normal

_CENSORED: dict[type, type[Family]] = {}


class Censored(Normal):
    """Cells as they are recorded, with `lower` and `upper` in `given`. Means are of true values."""

    uncensored: ClassVar[type[Normal]]
    is_discrete = True

    @classmethod
    def seconds(cls, rank: int) -> float:
        return 80e-9

    @property
    def limits(self) -> tuple[Any, Any]:
        """Each cell's lower and upper limit."""
        return self.given.get("lower", -np.inf), self.given.get("upper", np.inf)

    @property
    def _true(self) -> Normal:
        return self.uncensored(self.z, self.sd, self.loc, self.scale, self.given, self.cols)

    def distribution(self) -> Any:
        return pm.Censored.dist(self._true.distribution(), *map(self.given.get, ("lower", "upper")))

    def _sides(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Clip x, find the cells at a limit, and tell if their truth is above (1) or below (-1)."""
        lower, upper = self.limits
        above, below = x >= upper, x <= lower
        cells = np.flatnonzero((above | below).any(axis=1))
        return np.clip(x, lower, upper), cells, 1.0 * above[cells] - below[cells]

    def _complete(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw the true values of the censored cells."""
        x, cells, sides = self._sides(x)
        hidden, values = self._true.take(cells), x if x.shape == self.z.shape else x + 0 * self.z
        t = sides * hidden.t_above(sides * hidden.standardise(x[cells]), rng)
        values[cells] = hidden.loc + hidden.scale * (hidden.z + hidden.sd * t)
        return values

    def augment(self, x: np.ndarray, rng: np.random.Generator) -> Targets:
        return self._true.augment(self._complete(x, rng), rng)

    def update(self, x: np.ndarray, sampler: Sampler, rng: np.random.Generator) -> Targets:
        return self._true.update(self._complete(x, rng), sampler, rng)

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        x, cells, sides = self._sides(by_cell(x))
        density = self._true.logpdf(x)
        mass = self.t_logcdf(-sides * self._true.take(cells).standardise(x[cells]))
        density[cells] = np.where(sides, mass, density[cells])
        return density

    def cdf(self, x: ArrayLike) -> np.ndarray:
        x, (lower, upper) = by_cell(x), self.limits
        return np.where(x >= upper, 1, self._true.cdf(x) * (x >= lower))

    def below(self, x: ArrayLike) -> np.ndarray:
        x, (lower, upper) = by_cell(x), self.limits
        return np.where(x > upper, 1, self._true.cdf(x) * (x > lower))

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return np.clip(self._true.sample(rng), *self.limits)


def censored(family: Any) -> type[Family]:
    """Make the censored version of a family that `can_censor`."""
    targets = "unweighted" if family.targets == "data" else family.targets
    if family not in _CENSORED:
        members = {"uncensored": family, "targets": targets}
        _CENSORED[family] = type("Censored", (Censored, family), members)
    return _CENSORED[family]


def within(cells: Family, lower: ArrayLike, upper: ArrayLike) -> Family:
    """Return the distribution of some cells as they are recorded within their limits."""
    given = {**cells.given, "lower": by_cell(lower), "upper": by_cell(upper)}
    return censored(type(cells))(**vars(replace(cells, given=given)))
