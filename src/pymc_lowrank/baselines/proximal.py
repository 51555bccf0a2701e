"""Accelerated proximal gradient steps on a sparse plus low-rank operator."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymc_lowrank.baselines.cells import ScaledCells
from pymc_lowrank.baselines.estimate import Estimate
from pymc_lowrank.baselines.svd import refine_svd, sparse_plus_low_rank

# Singular vectors followed beyond the current rank, so that new components can come in.
SPARE = 8
# Subspace iterations after random vectors have joined those; otherwise one is enough.
FRESH_ITERATIONS = 3
# Momentum makes the objective ripple, so it has to be still for this many steps.
MOMENTUM_WINDOW = 5


class ProximalDescent:
    """Repeat a gradient step on the cells and a soft-thresholded SVD, with momentum.

    Parameters
    ----------
    cells : ScaledCells
    start : Estimate
    max_rank : int
    offset_ridge : float or None
        The ridge penalty on the offsets, which stay as they are if None.
    rng : Generator
    step : float, optional
        A fixed step, taken without momentum. By default it is found by backtracking.
    curvature : float
        A bound on the loss's second derivative in one cell.
    """

    def __init__(
        self,
        cells: ScaledCells,
        start: Estimate,
        max_rank: int,
        offset_ridge: float | None,
        rng: np.random.Generator,
        step: float | None = None,
        curvature: float = 1.0,
    ) -> None:
        self.cells, self.max_rank, self.offset_ridge, self.rng = cells, max_rank, offset_ridge, rng
        self.curvature, self.adaptive = curvature, step is None
        self.step = step or 1 / (curvature * cells.density)
        self._longest_step = 100 * self.step
        self._basis, self._width = start.v, len(start.d) + SPARE
        self.restart(start)

    def restart(self, estimate: Estimate) -> None:
        """Go on from an estimate that was found some other way, without momentum."""
        self.estimate = self._previous = estimate
        self.latent = self._previous_latent = estimate.latent(self.cells.rows, self.cells.cols)
        self._basis = np.hstack([estimate.v, self._basis[:, len(estimate.d) :]])
        self._run = 0

    def advance(
        self, pull: Callable[[np.ndarray], np.ndarray], thresholds: np.ndarray | float
    ) -> None:
        """Take one step.

        `pull` gives the loss's negative gradient at the cells' latent values. `thresholds` is the
        penalty on each singular value; the last one serves for all that follow.
        """
        momentum = self._run / (self._run + 3)
        ahead = _extrapolate(self.estimate, self._previous, momentum)
        latent = self.latent + momentum * (self.latent - self._previous_latent)
        residual = pull(latent)
        sums = self.cells.sums(residual) if self.offset_ridge is not None else None
        # This step is safe even if all of a row's observations are replicates of one cell.
        safe = 1 / (3 * self.curvature * self.cells.counts[0].max())
        while True:
            new = self._move_factors(ahead, residual, np.atleast_1d(thresholds))
            room = _squared_distance(new, ahead) / self.step
            if sums is not None:
                new, offset_room = self._move_offsets(new, sums)
                room += offset_room
            new_latent = new.latent(self.cells.rows, self.cells.cols)
            change = new_latent - latent
            if not self.adaptive:
                break
            bend = (residual - pull(new_latent)) @ change
            if bend <= room + 1e-14 * len(change) or self.step <= safe:
                if bend < 0.6 * room:
                    self.step = min(1.25 * self.step, self._longest_step)
                break
            self.step *= np.clip(0.8 * room / bend, 0.2, 0.5)
        overshot = change @ (new_latent - self.latent) < 0
        self._run = 0 if overshot or not self.adaptive else self._run + 1
        self._previous, self._previous_latent = self.estimate, self.latent
        self.estimate, self.latent = new, new_latent

    def _move_factors(
        self, ahead: Estimate, residual: np.ndarray, thresholds: np.ndarray
    ) -> Estimate:
        gradient = self.cells.matrix(self.step * residual)
        operator = sparse_plus_low_rank(gradient, ahead.u * ahead.d, ahead.v)
        width = min(self._width, self.max_rank + SPARE // 2, *self.cells.shape)
        n, known = self._basis.shape
        fresh = self.rng.standard_normal((n, max(width - known, 0)))
        self._basis = np.hstack([self._basis[:, :width], fresh])
        for _ in range(FRESH_ITERATIONS if fresh.size else 1):
            u, d, self._basis = refine_svd(operator, self._basis)
        d = d - self.step * thresholds.take(np.arange(width), mode="clip")
        kept = np.flatnonzero(d > 1e-12 * abs(d[0]))[: self.max_rank]
        self._width = len(kept) + SPARE + (width if len(kept) == width else 0)
        return replace(ahead, u=u, d=d, v=self._basis).keep(kept)

    def _move_offsets(
        self, estimate: Estimate, sums: tuple[np.ndarray, np.ndarray]
    ) -> tuple[Estimate, float]:
        # Factors and two offsets move at once, so a third of a Newton step each is always safe.
        caution = min(1 / (self.step * self.cells.density), 3 * self.curvature)
        offsets, room, ridge = [], 0.0, self.offset_ridge or 0.0
        sides = (estimate.row_offset, estimate.col_offset), sums, self.cells.counts
        for old, total, count in zip(*sides, strict=True):
            pull = total - ridge * (old - old.mean())
            move = pull / (caution * count + ridge)
            offsets.append(old + move)
            room += caution * count @ move**2
        return replace(estimate, row_offset=offsets[0], col_offset=offsets[1]), room


def _extrapolate(now: Estimate, before: Estimate, momentum: float) -> Estimate:
    if not momentum:
        return now
    return Estimate(
        np.hstack([now.u, before.u]),
        np.append((1 + momentum) * now.d, -momentum * before.d),
        np.hstack([now.v, before.v]),
        now.row_offset + momentum * (now.row_offset - before.row_offset),
        now.col_offset + momentum * (now.col_offset - before.col_offset),
    )


def _squared_distance(a: Estimate, b: Estimate) -> float:
    """Return the squared Frobenius distance between two low-rank parts."""
    u, d, v = np.hstack([a.u, b.u]), np.append(a.d, -b.d), np.hstack([a.v, b.v])
    return max(float(d @ ((u.T @ u) * (v.T @ v)) @ d), 0.0)
