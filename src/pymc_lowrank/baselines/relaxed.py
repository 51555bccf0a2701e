"""The mode of the relaxed spectral model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pymc_lowrank._checks import check_number
from pymc_lowrank.baselines.cells import ScaledCells
from pymc_lowrank.baselines.estimate import Estimate
from pymc_lowrank.baselines.iteration import Iterate
from pymc_lowrank.baselines.search import Settings
from pymc_lowrank.baselines.spectral import PenalisedSquares
from pymc_lowrank.baselines.svd import leading_svd

DEFAULT_RANK = 32
# Spare components only fade. Below this share of the largest they do not count.
NEGLIGIBLE = 3e-3


@dataclass(kw_only=True, eq=False)
class RelaxedMAP(PenalisedSquares):
    """Minimise half the squared error of ``Σ d[k] u[k] v[k]ᵀ`` plus ``Σ penalty[k] d[k]``.

    Each u[k] and v[k] lies in the unit ball and d[k] ≥ 0; they need not be orthogonal. With one
    penalty and enough components, this has the solution of `SoftImpute` (Song and Zhu, 2016).

    Parameters
    ----------
    penalty : float or sequence of float, optional
        σ²λ for all components, or σ²γ[k] for each (the adaptive form). Components are then in
        order of increasing penalty.
    max_rank : int, optional
        The number of components. Left as None it is chosen along with the penalty, or else is the
        number of penalties, or 32 for a single one.
    **options
        See `Baseline`.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        for penalty in self.penalty if np.ndim(self.penalty) else [self.penalty]:
            check_number("penalty", penalty, optional=not np.ndim(self.penalty))
        if np.ndim(self.penalty) and (self.max_rank or len(self.penalty) or 1) != len(self.penalty):
            raise ValueError(f"{len(self.penalty)} penalties need that max_rank, of at least 1.")

    def _given(self, cells: ScaledCells) -> Settings:
        if np.ndim(self.penalty):
            return {"max_rank": len(self.penalty), "penalty": np.sort(self.penalty)}
        cap = self.max_rank or (None if self.penalty is None else DEFAULT_RANK)
        return {"max_rank": cap, "penalty": self.penalty}

    def _count_rank(self, estimate: Estimate) -> int:
        d = estimate.with_factors(estimate.u * estimate.d, estimate.v).d
        # A spectrum that has faded altogether is measured against the data instead.
        return int((d > NEGLIGIBLE * max(d[0], np.min(self.settings_["penalty"]))).sum())

    def _iterates(
        self, cells: ScaledCells, settings: Settings, start: Estimate, rng: np.random.Generator
    ) -> Iterator[Iterate]:
        rank = min(settings["max_rank"], *cells.shape)
        penalties = np.broadcast_to(settings["penalty"], settings["max_rank"])[:rank].astype(float)
        ridge = self._offset_ridge(penalties)
        estimate = _fill_up(cells, start, penalties, rng)
        objective, stall = np.inf, 1e-2
        while True:
            estimate = _sweep(cells, estimate, penalties, ridge)
            residual = cells.values - estimate.latent(cells.rows, cells.cols)
            squares, before = float(residual @ residual), objective
            objective = squares / 2 + penalties @ estimate.d + estimate.offset_cost(ridge)
            yield Iterate(estimate, objective, squares)
            # Spare components can end up copying the others, at a saddle. Look when progress slows.
            if before - objective < stall * objective:
                estimate, stall = _fill_up(cells, estimate, penalties, rng), stall / 10


def _sweep(
    cells: ScaledCells, estimate: Estimate, penalties: np.ndarray, ridge: float | None
) -> Estimate:
    """Update d with the u's, and then with the v's."""
    vectors, d = [estimate.u, estimate.v], estimate.d
    offsets = [estimate.row_offset, estimate.col_offset]
    for axis in (0, 1):
        # With w = d u the cost is γ‖w‖, which the ridge γ‖w‖²/2d + γd/2 bounds from above.
        root = np.sqrt(d)
        scaled, offsets[axis] = cells.ridge(
            axis, vectors[1 - axis] * root, penalties, (offsets[0], offsets[1]), ridge
        )
        norms = np.linalg.norm(scaled, axis=0)
        vectors[axis] = scaled / np.where(norms > 0, norms, 1)
        # Exact zeros are cheap for the kernel; subnormal numbers are not.
        d = np.where(norms > 1e-8 * np.sqrt(penalties), root * norms, 0.0)
    return Estimate(vectors[0], d, vectors[1], offsets[0], offsets[1])


def _fill_up(
    cells: ScaledCells, start: Estimate, penalties: np.ndarray, rng: np.random.Generator
) -> Estimate:
    """Replace redundant and missing components by residual directions that are worth the cost."""
    rank = len(penalties)
    if len(start.d):
        start = start.with_factors(start.u * start.d, start.v)
        start = start.keep(np.flatnonzero(start.d > 1e-5 * start.d[0])[:rank])
    if len(start.d) == rank:
        return start
    residual = cells.values - start.latent(cells.rows, cells.cols)
    u, d, v = leading_svd(cells.matrix(residual), rank - len(start.d), rng)
    curvature = np.sum(u**2 * (cells.matrix(np.ones(len(cells))) @ v**2), axis=0)
    gain = d - penalties[len(start.d) :]
    d = np.divide(gain, curvature, np.zeros(len(d)), where=gain > 0)
    stacked = np.hstack([start.u, u]), np.append(start.d, d), np.hstack([start.v, v])
    return replace(start, u=stacked[0], d=stacked[1], v=stacked[2])
