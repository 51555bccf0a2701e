"""Monotonic matrix completion."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from pymc_lowrank._checks import check_choice, check_number
from pymc_lowrank.baselines.base import Baseline
from pymc_lowrank.baselines.cells import ScaledCells
from pymc_lowrank.baselines.estimate import Estimate
from pymc_lowrank.baselines.iteration import Iterate, Stopping
from pymc_lowrank.baselines.link import IsotonicLink
from pymc_lowrank.baselines.plots import plot_link
from pymc_lowrank.baselines.proximal import MOMENTUM_WINDOW, ProximalDescent
from pymc_lowrank.baselines.search import Settings
from pymc_lowrank.baselines.svd import leading_svd

if TYPE_CHECKING:
    from arviz_plots import PlotCollection


@dataclass(kw_only=True, eq=False)
class MMC(Baseline):
    """Fit ``X = g(Z)`` with Z of low rank and g monotone (Ganti, Balzano and Willett, 2015).

    The iterated methods alternate a projected gradient step on Z with an `lpav` fit of g.

    Parameters
    ----------
    rank : int, optional
        The rank of Z. By default it grows for as long as the validation error falls.
    method : "calibrated", "least-squares" or "one-step"
        MMC-c steps along the residual X - g(Z), and MMC-LS along the residual times g′(Z). MMC-1
        projects the zero-filled, rescaled data once; it has no offsets, penalty or step.
    penalty : float, optional
        Shrinks the singular values at each step: the smallest by this much, the largest by half
        as much. Zero is the authors' plain projection.
    lipschitz : float
        The largest slope of g.
    step : float, optional
        A fixed step with no momentum. By default it is found by backtracking, with momentum.
    **options
        See `Baseline`.

    Examples
    --------
    >>> from pymc_lowrank.synthetic import low_rank
    >>> data = low_rank(80, 60, 2, noise=0, steepness=2, random_seed=0)
    >>> completed = MMC(rank=2, random_seed=0).fit(data.matrix).impute()
    >>> bool(np.std(completed - data.truth) < 0.01)
    True
    """

    rank: int | None = field(default=None, kw_only=False)
    method: Literal["calibrated", "least-squares", "one-step"] = "calibrated"
    penalty: float | None = None
    lipschitz: float = 1.0
    step: float | None = None

    _rank_option: ClassVar[str] = "rank"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("method", self.method, ("calibrated", "least-squares", "one-step"))
        check_number("penalty", self.penalty, zero=True, optional=True)
        check_number("lipschitz", self.lipschitz)
        check_number("step", self.step, optional=True)
        if self.method == "one-step" and (self.penalty or self.step):
            raise ValueError("The one-step method takes no penalty and no step.")

    def link(self, z: ArrayLike) -> np.ndarray:
        """Evaluate the fitted g: in the data's units, or standardized if scaled by column."""
        values = self._fitted().respond(np.array(z, dtype=float, ndmin=1), np.zeros(1, int))
        return self._in_common_units(values).reshape(np.shape(z))

    def plot_link(self, ax: Any = None) -> "PlotCollection":
        """Plot the fitted g over (at most 2000 of) the training cells, on new axes or on `ax`."""
        estimate, data = self._fitted(), self._observations
        shown = data.subset(np.random.default_rng(0).permutation(len(data))[:2000])
        values = (shown.values - self._loc[shown.cols]) / self._scale[shown.cols]
        z = estimate.latent(shown.rows, shown.cols)
        return plot_link(z, self._in_common_units(values), self.link, self._by_column, ax)

    def _in_common_units(self, values: np.ndarray) -> np.ndarray:
        return values if self._by_column else self._loc[0] + self._scale[0] * values

    def _given(self, cells: ScaledCells) -> Settings:
        return {"rank": self.rank, "penalty": 0.0 if self.method == "one-step" else self.penalty}

    def _stopping(self, cells: ScaledCells, tol: float) -> Stopping:
        # A short step changes the objective little, however far the solution is.
        pace = 1.0 if self.step is None else min(self.step * self.lipschitz * cells.density, 1.0)
        return Stopping(tol * pace, MOMENTUM_WINDOW, self.max_iter)

    def _iterates(
        self, cells: ScaledCells, settings: Settings, start: Estimate, rng: np.random.Generator
    ) -> Iterator[Iterate]:
        rank, penalty = min(settings["rank"], *cells.shape), settings["penalty"]
        if self.method == "one-step":
            u, d, v = leading_svd(cells.matrix(cells.values / cells.density), rank, rng)
            estimate = replace(Estimate.zero(cells.shape), u=u, d=d, v=v)
            z = estimate.latent(cells.rows, cells.cols)
            link = IsotonicLink.exact(z, cells.values, self.lipschitz)
            squares = float(np.square(cells.values - link(z)).sum())
            yield Iterate(replace(estimate, link=link), squares / 2, squares, final=True)
            return

        ridge = self._offset_ridge(penalty)
        curvature = self.lipschitz ** (1 if self.method == "calibrated" else 2)
        descent = ProximalDescent(cells, start, rank, ridge, rng, self.step, curvature)
        fitted = start.link if isinstance(start.link, IsotonicLink) else None
        while True:
            shares = np.append(_shares(descent.estimate.d), 0.0)
            descent.advance(partial(self._pull, cells, fitted), penalty / (1 + shares))
            fitted = IsotonicLink.fit(descent.latent, cells.values, self.lipschitz)
            estimate = replace(descent.estimate, link=fitted)
            residual = cells.values - fitted(descent.latent)
            squares = float(residual @ residual)
            cost = penalty * estimate.d.max(initial=0) * np.log1p(_shares(estimate.d)).sum()
            cost += estimate.offset_cost(ridge)
            yield Iterate(estimate, squares / 2 + cost, squares)

    def _pull(self, cells: ScaledCells, link: IsotonicLink | None, z: np.ndarray) -> np.ndarray:
        if link is None:
            return cells.values - self.lipschitz * z
        residual = cells.values - link(z)
        return residual if self.method == "calibrated" else residual * link.slope(z)


def _shares(d: np.ndarray) -> np.ndarray:
    """Divide singular values by the largest. The penalty is HASI's, with that value as beta."""
    return d / d.max(initial=0)
