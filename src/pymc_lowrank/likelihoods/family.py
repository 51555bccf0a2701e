"""What a likelihood must say about itself, and what follows from that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from pymc_lowrank.data.observations import Observations
from pymc_lowrank.data.scaling import Standardize
from pymc_lowrank.data.treatment import Treatment
from pymc_lowrank.graphs.queries import Dependencies
from pymc_lowrank.kernels.piecewise import PiecewiseLinear

type Constants = Callable[[str], np.ndarray]
# Arrays by name, each with its dims.
type Tables = dict[str, tuple[tuple[str, ...], np.ndarray]]


class Hidden(NamedTuple):
    """What the data says of targets that were drawn, so that a collapsed move can draw them again.

    `spans` has two numbers for each cell, and the rest are those of `kernels.collapsed.Unseen`.
    `name` is that of the variable that holds the weights, and without a `prior` they are fixed.
    """

    spans: np.ndarray
    owners: Any = None
    margins: Any = None
    weights: Any = None
    prior: Any = None
    name: str | None = None


class Targets(NamedTuple):
    """A weighted Gaussian regression that stands in for a likelihood, as cells x draws.

    Attributes
    ----------
    values : ndarray
        What z, or the `link` of z, is to fit.
    weights : ndarray, optional
        The values' precisions. If the family's noise is additive, they multiply that of `sd`.
    link : PiecewiseLinear, optional
    correction : function, optional
        Gives each cell's true log density, less the Gaussian's, at any z. The regression is then
        only a proposal, which Metropolis-Hastings accepts or refuses row by row.
    hidden : Hidden, optional
    finish : function, optional
        Takes the cells as the sweep leaves them, and draws what the regression integrated out.
    """

    values: np.ndarray
    weights: np.ndarray | None = None
    link: PiecewiseLinear | None = None
    correction: Callable[[np.ndarray], np.ndarray] | None = None
    hidden: Hidden | None = None
    finish: Callable[["Family"], None] | None = None


class Sampler(Protocol):
    """What the Gibbs step offers to `Family.update`.

    `state` holds each free variable's value by name. `progress` is the share of tuning that is
    done, and `is_warming_up` holds early in it, when a move need not be exact. `memo` keeps what
    depends on the data alone from one sweep to the next. If a side is in time, `series` has each
    cell's column, its series and its place in time.
    """

    state: dict[str, Any]
    memo: dict[str, Any]
    progress: float
    is_warming_up: bool
    series: tuple[np.ndarray, np.ndarray, np.ndarray] | None
    data_rms: float
    sigma_is_free: bool

    def refresh[F: Family](self, cells: F) -> F:
        """Return the cells under the state as it is now."""

    def metropolis[F: Family](self, cells: F, logpdf: Callable[[F], np.ndarray]) -> F:
        """Move the `parameters` by random-walk Metropolis, and return the cells under them."""

    def slice(self, statistics: dict[str, np.ndarray]) -> None:
        """Slice-sample the `parameters`, given the statistics that their `evidence` names."""

    def prior(self, name: str) -> list[np.ndarray] | None:
        """Give the parameters of a `conjugate` variable's prior, or None if it is not free."""


@dataclass(frozen=True, eq=False)
class Family:
    """A likelihood. An instance is the distribution of some cells under some posterior draws.

    A subclass needs a `name`, a `distribution` and a `law`. Methods take one value for each cell,
    in the data's units, and return arrays of cells x draws unless they say otherwise.

    Attributes
    ----------
    z, sd, loc, scale : ndarray
        The latent values and noise levels, and the `scaling` of the cells' columns. All broadcast
        to cells x draws. In `distribution` they are PyTensor variables along the cells.
    given : mapping
        The values of `parameters` and `inputs`, with draws on the first axis.
    cols : ndarray
        Each z's latent column.
    parameters, inputs : tuple of str
        The variables from `declare` that the family reads: those that `update` moves, and the rest.
    table_names : tuple of str
        Those of the `inputs` that `tables` makes.
    noise : str or None
        How `sd` enters. "additive" is Gaussian noise on the targets, and "relative" the same with
        σ fixed at 1. "dispersion" is any other way, and None is not at all.
    targets : str
        What `augment` returns: the "data" itself, exact values that are "unweighted" or "weighted",
        a proposal that is "corrected", or values that are "linked".
    is_scaled, is_linear, has_intercept : bool
        Whether x is standardized, whether its mean is linear in z, and whether z needs a mean.
    noise_floor : float
        This share of the data's RMS, squared, is added to each squared error. Otherwise σ would
        fall without end on noiseless data.
    fold_in_sweeps : int
        The length of the chain that a new row needs under each draw, unless it is conjugate.
    """

    z: Any
    sd: Any
    loc: Any
    scale: Any
    given: Mapping[str, Any]
    cols: Any = None

    name: ClassVar[str]
    parameters: ClassVar[tuple[str, ...]] = ()
    inputs: ClassVar[tuple[str, ...]] = ()
    table_names: ClassVar[tuple[str, ...]] = ()
    noise: ClassVar[str | None] = None
    targets: ClassVar[str] = "corrected"
    is_scaled: ClassVar[bool] = False
    is_linear: ClassVar[bool] = False
    has_intercept: ClassVar[bool] = True
    noise_floor: ClassVar[float] = 1e-5
    fold_in_sweeps: ClassVar[int] = 40

    @classmethod
    def given_names(cls) -> tuple[str, ...]:
        """Name the model's variables that `given` holds."""
        return *cls.parameters, *cls.inputs

    @classmethod
    def has_gaussian_noise(cls) -> bool:
        """Tell whether `sd` is Gaussian noise on the targets, which makes its updates conjugate."""
        return cls.noise in ("additive", "relative")

    @classmethod
    def has_exact_targets(cls) -> bool:
        """Tell whether the targets are z plus Gaussian noise, so terms can be integrated out."""
        return cls.has_gaussian_noise() and cls.targets in ("data", "unweighted", "weighted")

    @classmethod
    def levels_of(cls, given: Mapping[str, Any]) -> Any:
        """Give each latent column's place among a column's levels, if a cell can have several z."""
        return None

    @property
    def heads(self) -> Any:
        """The first z of each cell."""
        levels = self.levels_of(self.given)
        return slice(None) if levels is None else np.flatnonzero(levels[0].take(self.cols) == 0)

    def noise_levels(self) -> np.ndarray:
        """Give the noise level of each z. Those of one cell all take the first one's `sd`."""
        if (levels := self.levels_of(self.given)) is None or len(self.sd) == 1:
            return self.sd
        return self.sd.take(np.arange(len(self.sd)) - levels[0].take(self.cols), axis=0)

    # The model.

    @classmethod
    def tables(cls, data: Observations, treatment: Treatment, own: np.ndarray) -> Tables:
        """Make the `inputs` that follow from the data, for the quantities numbered `own`."""
        return {}

    @classmethod
    def unlearned(cls, tables: Tables) -> Tables:
        """Give the values of any variables along `tables` for columns that the fit has not seen."""
        return {}

    @classmethod
    def declare(cls, cells: Any) -> None:
        """Add the family's own variables to the model that `cells`, a `models.Cells`, is in."""

    def distribution(self) -> Any:
        """Return the PyMC distribution of the cells, made with ``.dist``."""
        raise NotImplementedError(f"{type(self).__name__} must define `distribution`.")

    @classmethod
    def scaling(cls, data: Observations, standardize: Standardize) -> tuple[np.ndarray, np.ndarray]:
        """Choose each column's `loc` and `scale`."""
        return np.zeros(data.shape[1]), np.ones(data.shape[1])

    @classmethod
    def encode(cls, data: Observations, constants: Constants) -> np.ndarray:
        """Turn values into the x that the model observes, refusing those that cannot occur."""
        return data.values

    @classmethod
    def decode(cls, x: np.ndarray, constants: Constants) -> np.ndarray:
        """Undo `encode`."""
        return x

    @classmethod
    def shared_levels(cls, constants: Constants) -> np.ndarray | None:
        """Give the values that `probabilities` are of, if they are the same in all columns."""
        return None

    # The sampler. Here x is encoded, and is cells x 1.

    def augment(self, x: np.ndarray, rng: np.random.Generator) -> Targets:
        """Draw what makes the likelihood of z Gaussian, in a sweep and in fold-in alike.

        By default that is an auxiliary normal anchor near each z. The log density is expanded to
        second order about it, and since the anchor is then held fixed, the proposal is reversible.
        """
        precision = 3 + self.information(x) / 2
        anchor = self.z + rng.standard_normal(self.z.shape) / np.sqrt(precision)
        slope, curvature = replace(self, z=anchor).expansion(x, 1 / precision)

        def correction(z: np.ndarray) -> np.ndarray:
            gap = z - anchor
            return replace(self, z=z).log_kernel(x) - gap * (slope - curvature / 2 * gap)

        weights = precision + curvature
        return Targets(anchor + slope / weights, weights, correction=correction)

    def hidden(self, x: np.ndarray) -> Hidden | None:
        """Say what the data tells of the values that `augment` draws, under the first draw."""
        return None

    def information(self, x: np.ndarray) -> Any:
        """Guess each value's Fisher information on z, without using z. It affects only mixing."""
        return 2.0

    def expansion(self, x: np.ndarray, variance: Any) -> tuple[np.ndarray, np.ndarray]:
        """Give the log density's slope and curvature at anchors that have this variance about z."""
        # With this step, the slope at z is right on average over the anchors, to third order.
        step = np.sqrt(3 * variance)
        low, middle, high = (replace(self, z=self.z + k * step).log_kernel(x) for k in (-1, 0, 1))
        return (high - low) / (2 * step), np.maximum(2 * middle - low - high, 0) / step**2

    def log_kernel(self, x: np.ndarray) -> np.ndarray:
        """Return `logpdf`, perhaps without the terms that do not depend on z."""
        return self.logpdf(x)

    def update(self, x: np.ndarray, sampler: Sampler, rng: np.random.Generator) -> Targets:
        """Move the family's own variables, and then `augment`."""
        return sampler.metropolis(self, lambda cells: cells.logpdf(x)).augment(x, rng)

    @classmethod
    def evidence(cls, given: Mapping[str, Any]) -> list[Any]:
        """Write the `parameters`' log likelihood in named statistics, for `Sampler.slice`."""
        return []

    @classmethod
    def conjugate(cls, graph: Dependencies) -> dict[Any, str]:
        """Find the free variables that `update` draws itself, and the input that each enters."""
        return {}

    @classmethod
    def seconds(cls, rank: int) -> float:
        """Predict what each cell adds to a sweep of two chains, for planning a run's length."""
        return 200e-9

    # Predictions.

    def law(self) -> Any:
        """Return the cells' distribution as a frozen one from `scipy.stats`."""
        raise NotImplementedError(f"{type(self).__name__} must define `law`.")

    @property
    def is_discrete(self) -> bool:
        """Whether single values have a probability."""
        return hasattr(self.law().dist, "pmf")

    def mean(self) -> np.ndarray:
        """Return the expected value."""
        return self.law().mean()

    def variance(self) -> np.ndarray:
        """Return the variance."""
        return self.law().var()

    @classmethod
    def has_block_mean(cls, given: Mapping[str, Any]) -> bool:
        """Tell whether all columns are alike, so that `block_mean` can take whole rows."""
        return cls.levels_of(given) is None and not hasattr(cls, "members")

    def block_mean(self) -> np.ndarray:
        """Return `mean` for one draw, where z is rows x columns and float32 is precise enough."""
        return self.mean()

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        """Return the log density, or the log probability of a discrete or censored value."""
        law = self.law()
        return (law.logpmf if hasattr(law, "logpmf") else law.logpdf)(by_cell(x))

    def cdf(self, x: ArrayLike) -> np.ndarray:
        """Return P(X <= x)."""
        return self.law().cdf(by_cell(x))

    def below(self, x: ArrayLike) -> np.ndarray:
        """Return P(X < x)."""
        return self.cdf(np.ceil(x) - 1 if self.is_discrete else x)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Draw a new observation."""
        return self.law().rvs(self.z.shape, rng)

    def average(self) -> np.ndarray:
        """Return each cell's mean over all draws."""
        return self.mean().mean(axis=1)

    def take(self, cells: np.ndarray) -> Self:
        """Keep some of the cells."""
        fields = {name: getattr(self, name) for name in ("z", "sd", "loc", "scale", "cols")}
        along = {k: v for k, v in fields.items() if v is not None and len(v) == len(self.z)}
        taken: dict[str, Any] = {k: np.take(v, cells, 0) for k, v in along.items()}
        return replace(self, **taken)

    def summary(self, quantiles: list[float], noise: bool = True) -> np.ndarray:
        """Summarise the mixture over draws, as columns of mean, sd and each quantile.

        With `noise` it describes a new observation, and otherwise the cell's expected value.
        """
        if noise:
            return np.column_stack(self._summary(quantiles))
        means = self.mean()
        # Draw k of n splits the distribution at k / (n + 1) on average, so intervals keep their
        # coverage with few draws.
        limits = np.quantile(np.sort(means), quantiles, axis=1, method="weibull")
        return np.column_stack([means.mean(axis=1), means.std(axis=1), *limits])

    def _summary(self, quantiles: list[float]) -> list[np.ndarray]:
        means = self.mean()
        mean, sd = means.mean(axis=1), np.sqrt(means.var(axis=1) + self.variance().mean(axis=1))
        return [mean, sd, *(self._quantile(q, mean, sd) for q in quantiles)]

    def _quantile(self, q: float, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """Bisect for each cell's quantile, between the bounds of Cantelli's inequality."""
        low, high = mean - sd * np.sqrt((1 - q) / q), mean + sd * np.sqrt(q / (1 - q))
        low, tolerance = np.maximum(low, self.law().support()[0].min(axis=1)), 1e-6 * sd
        if is_discrete := self.is_discrete:
            low, high, tolerance = np.ceil(low) - 1, np.floor(high), np.maximum(1, 1e-9 * sd)
        while (cells := np.flatnonzero(high - low > tolerance)).size:
            middle = (low[cells] + high[cells]) / 2
            middle = np.floor(middle) if is_discrete else middle
            reached = self.take(cells).cdf(middle).mean(axis=1) >= q
            high[cells[reached]], low[cells[~reached]] = middle[reached], middle[~reached]
        return high

    def yardstick(self) -> Any:
        """Give each draw's unit of z, if the likelihood cannot tell z from a multiple of it."""
        return 1.0

    def invariants(self) -> dict[str, np.ndarray]:
        """Give what the data determines of the parameters, by draw, for the convergence checks."""
        return {name: self.given[name] for name in self.parameters}


def by_cell(x: ArrayLike) -> np.ndarray:
    """Make one value per cell broadcast against cells x draws."""
    x = np.asarray(x, np.float64)
    return x.reshape(-1, 1) if x.ndim < 2 else x
