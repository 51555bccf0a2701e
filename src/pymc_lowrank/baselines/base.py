"""What all baselines share: scaling, tuning and prediction."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from pymc_lowrank import _memory
from pymc_lowrank._checks import check_choice, check_count, check_counts, check_number, check_share
from pymc_lowrank._threads import single_threaded_blas
from pymc_lowrank._warnings import ConvergenceWarning
from pymc_lowrank.baselines.cells import ScaledCells
from pymc_lowrank.baselines.estimate import Estimate
from pymc_lowrank.baselines.iteration import Iterate, Stopping, Watch, follow
from pymc_lowrank.baselines.plots import plot_history
from pymc_lowrank.baselines.search import Search, Settings, Solution
from pymc_lowrank.baselines.svd import leading_svd
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.data.scaling import Standardize, column_scaling, is_by_column

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

# Fits that only score a setting, or lead to another fit, may stop this much sooner.
LOOSER = 10


@dataclass(kw_only=True, eq=False)
class Baseline(ABC):
    """A point estimate of a partly observed matrix.

    A rank or a penalty left as None is chosen on a validation part of the training data.
    Penalties refer to the standardized data.

    Parameters
    ----------
    offsets : bool
        Fit an offset for each row and column, with a light ridge penalty.
    standardize : bool, "global" or "column"
        As for the Bayesian models.
    tol : float
        Stop once the objective changes by less than this share an iteration.
    max_iter : int
        Stop after this many iterations, with a `ConvergenceWarning`.
    validation_share : float
        The share of the training cells held out to choose settings.
    random_seed : int or Generator, optional

    Attributes
    ----------
    rank_ : int
        The rank of the fit, not counting the offsets.
    settings_ : dict
        The rank and penalty used. Pass them as options to skip the search next time.
    validation_ : DataFrame
        The settings tried, with their held-out RMSE on the standardized scale.
    history_ : DataFrame
        The rank, objective and standardized training RMSE by iteration, warm starts included.
    converged_ : bool
    """

    offsets: bool = True
    standardize: Standardize = True
    tol: float = 1e-5
    max_iter: int = 1000
    validation_share: float = 0.1
    random_seed: Any = None

    _rank_option: ClassVar[str] = "max_rank"

    def __post_init__(self) -> None:
        check_number("tol", self.tol, zero=True)
        check_count("max_iter", self.max_iter)
        check_counts(**{self._rank_option: getattr(self, self._rank_option)})
        check_share("validation_share", self.validation_share)

    @abstractmethod
    def _given(self, cells: ScaledCells) -> Settings:
        """Return the rank and the penalty, with None for what is to be chosen."""

    @abstractmethod
    def _iterates(
        self, cells: ScaledCells, settings: Settings, start: Estimate, rng: np.random.Generator
    ) -> Iterator[Iterate]:
        """Improve on `start` for as long as asked."""

    def fit(self, data: Any, *, monitor: Observations | None = None) -> Self:
        """Fit the observed cells.

        Parameters
        ----------
        data : Observations, or anything that `Observations.from_matrix` takes
        monitor : Observations, optional
            Cells whose RMSE, in the data's units, is recorded in `history_` at each iteration of
            the last fit. They have no influence on the result.
        """
        observations = Observations.coerce(data)
        observations.require_numbers(type(self).__name__)
        observations.warn_if_constant()
        self._fit(observations, monitor)
        return self

    def _fit(
        self, observations: Observations, monitor: Any = None, start: Solution | None = None
    ) -> Solution:
        self.__post_init__()  # The options are plain attributes, and may have been changed.
        loc, scale = column_scaling(observations, self.standardize)
        values = (observations.values - loc[observations.cols]) / scale[observations.cols]
        cells = ScaledCells(observations.rows, observations.cols, values, observations.shape)
        watch = None if monitor is None else Watch.of(monitor, observations, loc, scale)
        rng = np.random.default_rng(self.random_seed)
        # The kernels use the cores already, and these matrices are too thin for BLAS threads.
        with single_threaded_blas():
            settings, start, trials = self._choose(cells, rng, start)
            solution = self._solve(cells, settings, start, rng, self.tol, watch)
        self._observations, self._loc, self._scale = observations, loc, scale
        self._estimate = solution.estimate
        self.settings_, self.validation_, self.converged_ = settings, trials, solution.converged
        self.history_ = (
            pd.DataFrame(solution.history).rename_axis("iteration").rename(lambda i: i + 1)
        )
        self.rank_ = self._count_rank(solution.estimate)
        if not solution.converged:
            warnings.warn(
                f"{type(self).__name__} had not converged after {self.max_iter} iterations. "
                "Raise max_iter, or look at history_.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return solution

    def predict(
        self, rows: Any, cols: Any, *, unknown: Literal["raise", "prior"] = "raise"
    ) -> np.ndarray:
        """Predict the cells with these paired labels, in the data's units.

        An unknown label is an error, or with ``unknown="prior"`` a row or column with no data.
        """
        check_choice("unknown", unknown, ("raise", "prior"))
        estimate = self._fitted()
        i, j = self._observations.locate(rows, cols, strict=unknown == "raise")
        loc, scale = self._loc, self._scale
        if (i < 0).any() or (j < 0).any():
            estimate = estimate.with_blanks()
            loc, scale = np.append(loc, np.median(loc)), np.append(scale, np.median(scale))
            i, j = i % len(estimate.u), j % len(estimate.v)
        return loc[j] + scale[j] * estimate.at(i, j)

    def impute(self) -> Any:
        """Return the completed matrix, in the type and labels given, observed cells untouched."""
        estimate = self._fitted()
        m, n = self._observations.shape
        _memory.require(
            8 * m * n, f"The {m:,} x {n:,} matrix", "Use predict() on the cells needed."
        )
        full = np.empty((m, n))
        for rows in np.array_split(np.arange(m), min(m, 1 + m * n // 2**20)):
            full[rows] = self._loc + self._scale * estimate.block(rows)
        return self._observations.fill(full, copy=False)

    @property
    def factors_(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The low-rank part ``u @ diag(d) @ v.T`` on the standardized scale, as (u, d, v)."""
        estimate = self._fitted()
        return estimate.u, estimate.d, estimate.v

    def plot_history(self, ax: Any = None) -> "PlotCollection":
        """Plot the error by iteration, on new axes or on `ax`."""
        self._fitted()
        return plot_history(self.history_, None if self._by_column else self._scale[0], ax)

    @property
    def _by_column(self) -> bool:
        return is_by_column(self._loc, self._scale)

    def _fitted(self) -> Estimate:
        if not hasattr(self, "_estimate"):
            raise RuntimeError(f"This {type(self).__name__} is not fitted yet: call fit(data).")
        return self._estimate

    def _count_rank(self, estimate: Estimate) -> int:
        return len(estimate.d)

    def _offset_ridge(self, penalty: Any) -> float | None:
        # Never dearer than the factors, which would otherwise take over the offsets' work.
        return float(np.clip(np.min(penalty), 1e-6, 3.0)) if self.offsets else None

    def _top_penalty(self, cells: ScaledCells, rng: np.random.Generator) -> float:
        """Return about the least penalty that leaves no component."""
        residual = cells.values
        if self.offsets:
            for axis, positions in enumerate((cells.rows, cells.cols)):
                means = cells.sums(residual)[axis] / (cells.counts[axis] + 1)
                residual = residual - means[positions]
        return float(leading_svd(cells.matrix(residual), 1, rng)[1][0]) or 1.0

    def _choose(
        self, cells: ScaledCells, rng: np.random.Generator, start: Solution | None
    ) -> tuple[Settings, Solution | None, pd.DataFrame]:
        given = self._given(cells)
        if all(value is not None for value in given.values()):
            start = start or self._approach(cells, given, rng)
            return given, start, pd.DataFrame(columns=[*given, "rmse"])
        train, validation = cells.split(self.validation_share, rng)
        top = self._top_penalty(train, rng) if given["penalty"] is None else None
        search = Search(
            lambda settings, start: self._solve(train, settings, start, rng, LOOSER * self.tol),
            validation,
            top,
        )
        self._explore(search, given if top is None else given | {"penalty": top / 2}, train, rng)
        settings = dict(search.best.settings)
        if top is not None:
            # The penalty has to hold back the noise, whose spectral norm grows like this.
            settings["penalty"] = search.best_penalty * (len(cells) / len(train)) ** 0.5
        return settings, search.best, search.table

    def _explore(
        self, search: Search, settings: Settings, train: ScaledCells, rng: np.random.Generator
    ) -> None:
        if settings[self._rank_option] is None:
            search.grow(settings, self._rank_option, min(train.shape))
        else:
            search.walk(settings)

    def _approach(
        self, cells: ScaledCells, settings: Settings, rng: np.random.Generator
    ) -> Solution | None:
        """Return a warm start for settings that the user gave, if the method needs one."""
        return None

    def _stopping(self, cells: ScaledCells, tol: float) -> Stopping:
        return Stopping(tol, 3, self.max_iter)

    def _solve(
        self,
        cells: ScaledCells,
        settings: Settings,
        start: Solution | None,
        rng: np.random.Generator,
        tol: float,
        watch: Watch | None = None,
    ) -> Solution:
        estimate = Estimate.zero(cells.shape) if start is None else start.estimate
        iterates = self._iterates(cells, settings, estimate, rng)
        estimate, history, converged = follow(iterates, cells, self._stopping(cells, tol), watch)
        earlier = [] if start is None else start.history
        return Solution(estimate, settings, earlier + history, converged)
