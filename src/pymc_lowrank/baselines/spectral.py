"""Penalties on the singular values: SoftImpute and HASI."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from pymc_lowrank._checks import check_choice, check_number
from pymc_lowrank.baselines.base import LOOSER, Baseline
from pymc_lowrank.baselines.cells import ScaledCells
from pymc_lowrank.baselines.estimate import Estimate
from pymc_lowrank.baselines.iteration import Iterate
from pymc_lowrank.baselines.proximal import ProximalDescent
from pymc_lowrank.baselines.search import Search, Settings, Solution
from pymc_lowrank.data.observations import Observations

# Ridge sweeps between two thresholding steps of the ALS solver.
SWEEPS = 2


@dataclass(kw_only=True, eq=False)
class PenalisedSquares(Baseline):
    """Least squares with a penalty on the spectrum, reached through larger penalties."""

    penalty: Any = field(default=None, kw_only=False)
    max_rank: int | None = None

    def _approach(
        self, cells: ScaledCells, settings: Settings, rng: np.random.Generator
    ) -> Solution | None:
        # From a cold start, a small penalty takes a long time to undo an overfit.
        start, factor = None, self._top_penalty(cells, rng) / np.min(settings["penalty"])
        while (factor := factor / 4) > 2:
            larger = settings | {"penalty": factor * settings["penalty"]}
            start = self._solve(cells, larger, start, rng, LOOSER * self.tol)
        return start


@dataclass(kw_only=True, eq=False)
class SoftImpute(PenalisedSquares):
    """Minimise half the squared error plus `penalty` times the nuclear norm.

    Parameters
    ----------
    penalty : float, optional
    max_rank : int, optional
        A cap on the rank. Left as None, it is chosen along with the penalty; if the penalty is
        given there is no cap, and the problem is convex.
    solver : "als" or "svd"
        "svd" repeats the soft-thresholded SVD, with momentum. "als" puts exact alternating ridge
        regressions between such steps, which is faster when cells are spread unevenly.
    **options
        See `Baseline`.

    Examples
    --------
    >>> from pymc_lowrank.synthetic import low_rank
    >>> data = low_rank(60, 40, 2, noise=0.1, random_seed=0)
    >>> SoftImpute(random_seed=0).fit(data.matrix).rank_
    2
    """

    solver: Literal["als", "svd"] = "als"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("penalty", self.penalty, optional=True)
        check_choice("solver", self.solver, ("als", "svd"))

    def path(self, data: Any, penalties: Iterable[float]) -> list[Self]:
        """Fit each penalty, largest first and each from the last. Return them in the order given.

        Each result is a fitted copy of this object.
        """
        observations = Observations.coerce(data)
        fits = [replace(self, penalty=penalty) for penalty in penalties]
        start = None
        for fit in sorted(fits, key=lambda fit: -fit.penalty):
            start = fit._fit(observations, start=start)
        return fits

    def _given(self, cells: ScaledCells) -> Settings:
        cap = self.max_rank or (None if self.penalty is None else min(cells.shape))
        return {"max_rank": cap, "penalty": self.penalty}

    def _thresholds(self, d: np.ndarray, settings: Settings) -> np.ndarray:
        """Return the slope of the penalty at these singular values."""
        return np.full(len(d), float(settings["penalty"]))

    def _cost(self, d: np.ndarray, settings: Settings) -> float:
        return settings["penalty"] * d.sum()

    def _iterates(
        self, cells: ScaledCells, settings: Settings, start: Estimate, rng: np.random.Generator
    ) -> Iterator[Iterate]:
        ridge = self._offset_ridge(settings["penalty"])
        descent = ProximalDescent(cells, start, settings["max_rank"], ridge, rng)
        while True:
            thresholds = self._thresholds(np.append(descent.estimate.d, 0.0), settings)
            descent.advance(lambda z: cells.values - z, thresholds)
            if self.solver == "als" and len(descent.estimate.d):
                estimate = descent.estimate
                for _ in range(SWEEPS):
                    estimate = _sweep(
                        cells, estimate, self._thresholds(estimate.d, settings), ridge
                    )
                descent.restart(estimate)
            estimate, residual = descent.estimate, cells.values - descent.latent
            squares = float(residual @ residual)
            cost = self._cost(estimate.d, settings) + estimate.offset_cost(ridge)
            yield Iterate(estimate, squares / 2 + cost, squares)


def _sweep(
    cells: ScaledCells, estimate: Estimate, penalties: np.ndarray, ridge: float | None
) -> Estimate:
    """Solve for the rows and then the columns. Balanced factors cost what their spectrum does."""
    a, b = estimate.row_offset, estimate.col_offset
    left, a = cells.ridge(0, estimate.v * np.sqrt(estimate.d), penalties, (a, b), ridge)
    right, b = cells.ridge(1, left, penalties, (a, b), ridge)
    return replace(estimate, row_offset=a, col_offset=b).with_factors(left, right)


@dataclass(kw_only=True, eq=False)
class HASI(SoftImpute):
    """Hierarchical adaptive soft impute (Todeschini, Caron and Chavent, 2013).

    Starting from SoftImpute, each singular value d is thresholded by
    ``penalty * beta / (beta + d)``, so that large ones are shrunk less. In the authors' terms,
    `penalty` is σ²(λ + 1/β).

    Parameters
    ----------
    penalty, max_rank, solver
        As for `SoftImpute`.
    beta : float, optional
        The singular value at which the threshold is halved. A large one gives SoftImpute.
    **options
        See `Baseline`.
    """

    beta: float | None = None

    # Multiples of the leading singular value. The rank is chosen with the first.
    _betas: ClassVar[tuple[float, ...]] = (1.0, 10.0, 0.3, 0.1, 0.03)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("beta", self.beta, optional=True)

    def _given(self, cells: ScaledCells) -> Settings:
        return super()._given(cells) | {"beta": self.beta}

    def _thresholds(self, d: np.ndarray, settings: Settings) -> np.ndarray:
        return settings["penalty"] / (1 + d / settings["beta"])

    def _cost(self, d: np.ndarray, settings: Settings) -> float:
        return settings["penalty"] * settings["beta"] * np.log1p(d / settings["beta"]).sum()

    def _explore(
        self, search: Search, settings: Settings, train: ScaledCells, rng: np.random.Generator
    ) -> None:
        if self.beta is not None:
            return super()._explore(search, settings, train, rng)
        leading = self._top_penalty(train, rng) / train.density
        first, *others = (leading * multiple for multiple in self._betas)
        super()._explore(search, settings | {"beta": first}, train, rng)
        for beta in others:
            search.walk(search.best.settings | {"beta": beta}, search.best)

    def _approach(
        self, cells: ScaledCells, settings: Settings, rng: np.random.Generator
    ) -> Solution | None:
        soft = SoftImpute(
            offsets=self.offsets, solver=self.solver, tol=self.tol, max_iter=self.max_iter
        )
        start = soft._approach(cells, settings, rng)
        return soft._solve(cells, settings, start, rng, LOOSER * self.tol)
