"""The ordered probit, by Albert and Chib's augmentation: a class hides a normal value."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from pymc_lowrank._jit import cached_njit
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.data.support import MOST_LEVELS
from pymc_lowrank.graphs.queries import ascending
from pymc_lowrank.kernels import truncated_normal
from pymc_lowrank.kernels.mixtures import mixture_cdf
from pymc_lowrank.kernels.piecewise import knot_moments
from pymc_lowrank.kernels.truncated import log_mass
from pymc_lowrank.likelihoods.family import Constants, Family, Sampler, Targets, by_cell
from pymc_lowrank.likelihoods.normal import normal_table

_STATISTICS = [f"cutpoints.{part}" for part in ("old", "diagonal", "beside", "linear", "counts")]
# Abramowitz and Stegun 7.1.28: erfc(x) is this polynomial to the power -16, to within 3e-7.
_ERFC = (4.30638e-5, 2.765672e-4, 1.520143e-4, 9.2705272e-3, 4.22820123e-2, 7.05230784e-2, 1.0)
_ZERO, _HALF, _ONE, _FAR, _ROOT_HALF = (np.float32(x) for x in (0, 0.5, 1, 5, 0.5**0.5))


class Ordinal(Family):
    """``x = levels[number of cutpoints below z + sd * t]``, where t is standard normal."""

    name = "ordinal"
    parameters, inputs = ("cutpoints",), ("levels",)
    noise = "relative"
    targets = "unweighted"
    has_intercept = False  # The cut points take the place of an intercept.
    is_discrete = True

    @classmethod
    def declare(cls, cells: Any) -> None:
        levels, counts = np.unique(cells.observations.values, return_counts=True)
        cls._declare_levels(levels, MOST_LEVELS)

        def cutpoints(name: str, dims: tuple[str, ...]) -> Any:
            # The prior centres the cut points where they would be if z explained a third of the
            # variance.
            guess = 1.25 * ndtri(np.cumsum(counts)[:-1] / counts.sum())
            first = cells.prior("first_cutpoint", lambda name: pm.Normal(name, guess[0], 3))
            if len(levels) == 2:
                return first[None]
            cells.model.add_coord("gap", range(len(levels) - 2))
            return ascending(first, cells.prior("cutpoint_gaps", _gaps, np.diff(guess), ("gap",)))

        cells.prior("cutpoints", cutpoints, dims=("cut",))

    @classmethod
    def _declare_levels(cls, levels: np.ndarray, most: int) -> None:
        if not 2 <= len(levels) <= most:
            raise ValueError(
                f"The {cls.name} likelihood needs {'two' if most == 2 else f'2 to {most}'} "
                f"distinct values, and the data has {len(levels):,}."
            )
        count = len(levels)
        pm.modelcontext(None).add_coords({"level": range(count), "cut": range(count - 1)})
        pm.Data("levels", levels, dims="level")

    def distribution(self) -> Any:
        return pm.OrderedProbit.dist(self.z, self.given["cutpoints"], self.sd)

    @classmethod
    def encode(cls, data: Observations, constants: Constants) -> np.ndarray:
        levels = constants("levels")
        if not (valid := np.isin(data.values, levels)).all():
            fault = data.describe(valid.argmin())
            raise ValueError(f"{fault}, which is not one of the model's levels {levels.tolist()}.")
        return np.searchsorted(levels, data.values)

    @classmethod
    def decode(cls, x: np.ndarray, constants: Constants) -> np.ndarray:
        return constants("levels")[x.astype(np.intp)]

    @classmethod
    def shared_levels(cls, constants: Constants) -> np.ndarray:
        return constants("levels")

    @classmethod
    def seconds(cls, rank: int) -> float:
        return 80e-9

    @property
    def levels(self) -> np.ndarray:
        """The values that can be observed."""
        return self.given["levels"][0]

    def _edge(self, classes_below: np.ndarray) -> np.ndarray:
        """Return the latent value that has this many classes below it."""
        edges = np.pad(self.given["cutpoints"].T, [(1, 1), (0, 0)], constant_values=np.inf)
        edges[0] = -np.inf
        if classes_below.shape[1] == 1:
            return edges.take(classes_below[:, 0], axis=0)
        return np.take_along_axis(edges, classes_below, axis=0)

    def augment(self, x: np.ndarray, rng: np.random.Generator) -> Targets:
        return Targets(truncated_normal(rng, self.z, self.sd, self._edge(x), self._edge(x + 1)))

    @classmethod
    def evidence(cls, given: Mapping[str, Any]) -> list[Any]:
        cuts, (old, diagonal, beside, linear, counts) = (
            given["cutpoints"],
            map(pt.dvector, _STATISTICS),
        )
        step = cuts - old
        return [
            (step * (linear - diagonal / 2 * step)).sum(),
            (counts * pt.log(cuts[1:] - cuts[:-1]) - beside * step[1:] * step[:-1]).sum(),
        ]

    def update(self, x: np.ndarray, sampler: Sampler, rng: np.random.Generator) -> Targets:
        """Draw the hidden values, and then the cut points.

        Fixed values would pin the cut points between them. So the cut points move with each value
        held at its share of the way through its class, or at its distance from the outermost cut.
        """
        lower, upper, cuts = self._edge(x), self._edge(x + 1), self.given["cutpoints"][0]
        values = truncated_normal(rng, self.z, self.sd, lower, upper)
        shares = np.where(x == 0, 1.0, (values - lower) / (upper - lower))
        sums = knot_moments(x, shares, self.sd**-2, self.z - values, len(cuts) + 2)
        counts = np.bincount(x[:, 0], minlength=len(cuts))[1 : len(cuts)]
        statistics = cuts, *(part[1:-1] for part in sums), counts
        sampler.slice(dict(zip(_STATISTICS, statistics, strict=True)))
        steps = np.pad(sampler.refresh(self).given["cutpoints"][0] - cuts, 1)
        return Targets(values + steps.take(x) + shares * np.diff(steps).take(x))

    def _bounds(self, x: ArrayLike) -> list[np.ndarray]:
        """Return the range of t that gives `x`. It is empty if `x` is not a level."""
        classes = (
            self.levels.searchsorted(by_cell(x)),
            self.levels.searchsorted(by_cell(x), "right"),
        )
        return [(self._edge(count) - self.z) / self.sd for count in classes]

    def mean(self) -> np.ndarray:
        steps = zip(self.given["cutpoints"].T, np.diff(self.levels), strict=True)
        return self.levels[0] + sum(rise * ndtr((self.z - cut) / self.sd) for cut, rise in steps)

    def block_mean(self) -> np.ndarray:
        return expected_level(self.z, self.sd, self.given["cutpoints"], self.levels)

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        return log_mass(*self._bounds(x))

    def cdf(self, x: ArrayLike) -> np.ndarray:
        return ndtr(self._bounds(x)[1])

    def below(self, x: ArrayLike) -> np.ndarray:
        return ndtr(self._bounds(x)[0])

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        latent = self.z + self.sd * rng.standard_normal(self.z.shape)
        return self.levels[(latent[..., None] > self.given["cutpoints"]).sum(axis=-1)]

    def probabilities(self) -> np.ndarray:
        """Return each level's probability averaged over draws, as cells x levels."""
        cuts = self.given["cutpoints"].T
        cumulative = [mixture_cdf(self.z, self.sd, normal_table(), cut) for cut in cuts]
        return np.diff(np.column_stack(cumulative), axis=1, prepend=0, append=1).clip(0)

    def average(self) -> np.ndarray:
        return self.probabilities() @ self.levels

    def _summary(self, quantiles: list[float]) -> list[np.ndarray]:
        return summarise_levels(self.probabilities(), self.levels, quantiles)

    def yardstick(self) -> Any:
        # Only z / sd is identified, and the noise levels of all rows or columns can scale together.
        return np.exp(np.log(self.sd).mean(axis=0))

    def invariants(self) -> dict[str, np.ndarray]:
        # The cut points and the offsets can shift together, so only the gaps are identified.
        return {"cutpoint_gap": np.diff(self.given["cutpoints"]) / self.yardstick()[:, None]}


def summarise_levels(
    probabilities: np.ndarray, levels: np.ndarray, quantiles: list[float]
) -> list[np.ndarray]:
    """Give the mean, the sd and some quantiles of rising levels, from cells x levels."""
    levels = np.broadcast_to(levels, probabilities.shape)
    mean = np.vecdot(probabilities, levels).clip(levels[:, 0], levels[:, -1])
    variance = np.vecdot(probabilities, (levels - mean[:, None]) ** 2)
    cumulative, cells = probabilities[:, :-1].cumsum(axis=1), np.arange(len(levels))
    return [
        mean,
        np.sqrt(variance),
        *(levels[cells, (cumulative < q).sum(axis=1)] for q in quantiles),
    ]


def expected_level(
    z: np.ndarray, sd: np.ndarray, cuts: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """Give the mean under one set of cut points, in single precision."""
    arrays = *np.broadcast_arrays(z, sd), cuts, levels
    flat = (np.require(array, np.float32, ["C", "W"]).ravel() for array in arrays)
    return _expected_level(*flat).reshape(z.shape)


def _gaps(name: str, dims: tuple[str, ...], scale: np.ndarray) -> Any:
    return pm.LogNormal(name, np.log(scale), 1.5, dims=dims)


@cached_njit(nogil=True, fastmath=True, error_model="numpy")
def _expected_level(
    z: np.ndarray, sd: np.ndarray, cuts: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """Add up the probit steps by arithmetic alone, which vectorises where SciPy's erfc does not."""
    mean, steepness = np.full(z.size, levels[0]), _ROOT_HALF / sd
    for k in range(cuts.size):
        cut, rise = cuts[k], levels[k + 1] - levels[k]
        for i in range(z.size):
            size, power = min(abs(z[i] - cut) * steepness[i], _FAR), _ZERO
            for coefficient in _ERFC:
                power = power * size + np.float32(coefficient)
            for _ in range(4):
                power *= power
            mean[i] += rise * (_HALF / power if z[i] < cut else _ONE - _HALF / power)
    return mean
