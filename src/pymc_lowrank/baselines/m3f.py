"""Maximum-margin matrix factorization."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from pymc_lowrank._checks import check_count, check_number
from pymc_lowrank._jit import cached_njit
from pymc_lowrank.baselines.base import Baseline
from pymc_lowrank.baselines.cells import ScaledCells
from pymc_lowrank.baselines.estimate import Estimate
from pymc_lowrank.baselines.iteration import Iterate, Stopping
from pymc_lowrank.baselines.proximal import MOMENTUM_WINDOW, ProximalDescent
from pymc_lowrank.baselines.search import Settings

# Holds each row's thresholds near the shared ones, which is all that a row with no data has.
THRESHOLD_RIDGE = 3.0


@dataclass(frozen=True)
class Thresholds:
    """Each row's thresholds between the levels, and the value that they give a score."""

    levels: np.ndarray
    edges: np.ndarray
    by_row: np.ndarray
    rounded: bool

    def __call__(self, z: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the level that a score falls in, or the expected level."""
        # One row past the last stands for a row that was never seen.
        thresholds = np.vstack([self.by_row, self.by_row.mean(axis=0)])
        out, rows = np.empty(z.shape), np.broadcast_to(rows, z.shape).astype(np.intp, order="C")
        _grade(z.ravel(), rows.ravel(), thresholds, self.levels, self.rounded, out.ravel())
        return out


@cached_njit(nogil=True, error_model="numpy")
def _grade(
    z: np.ndarray,
    rows: np.ndarray,
    thresholds: np.ndarray,
    levels: np.ndarray,
    rounded: bool,
    out: np.ndarray,
) -> None:
    for cell in range(len(z)):
        passed, expected = 0, levels[0]
        for k in range(thresholds.shape[1]):
            margin = z[cell] - thresholds[rows[cell], k]
            passed += margin > 0
            # The chance of lying above for which this margin minimises the expected hinge.
            above, below = min(max(1 + margin, 0.0), 1.0), min(max(1 - margin, 0.0), 1.0)
            expected += (levels[k + 1] - levels[k]) * above / (above + below)
        out[cell] = levels[passed] if rounded else expected


@cached_njit(nogil=True)
def _smooth_hinge(
    z: np.ndarray,
    rows: np.ndarray,
    classes: np.ndarray,
    thresholds: np.ndarray,
    pull: np.ndarray,
    threshold_pull: np.ndarray,
) -> float:
    """Return the all-threshold loss, and add its negative gradients to the last two arguments."""
    loss = 0.0
    for cell in range(len(z)):
        row, total = rows[cell], 0.0
        for k in range(thresholds.shape[1]):
            sign = 1.0 - 2.0 * (classes[cell] <= k)
            shortfall = max(1 - sign * (z[cell] - thresholds[row, k]), 0.0)
            slope = min(shortfall, 1.0)
            loss += slope * (shortfall - slope / 2)
            total += sign * slope
            threshold_pull[row, k] -= sign * slope
        pull[cell] += total
    return loss


def _hinge(
    cells: ScaledCells, classes: np.ndarray, thresholds: np.ndarray, z: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    pulls = np.zeros(len(z)), np.zeros(thresholds.shape)
    return _smooth_hinge(z, cells.rows, classes, thresholds, *pulls), *pulls


@dataclass(kw_only=True, eq=False)
class M3F(Baseline):
    """Maximum-margin factorization of ratings (Rennie and Srebro, 2005).

    Minimises the all-threshold smooth hinge, with thresholds for each row, plus `penalty` times
    the nuclear norm, which is the least value of (‖U‖² + ‖V‖²)/2.

    Parameters
    ----------
    penalty : float, optional
    max_rank : int, optional
    rounded : bool
        Predict the level between whose thresholds the score falls, as the authors do, which
        favours absolute error. By default, predict the expected level, which favours RMSE.
    max_levels : int
        Data with more distinct values is cut into this many levels at its quantiles.
    **options
        See `Baseline`.
    """

    penalty: float | None = field(default=None, kw_only=False)
    max_rank: int | None = None
    rounded: bool = False
    max_levels: int = 12
    tol: float = 1e-4

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("penalty", self.penalty, optional=True)
        check_count("max_levels", self.max_levels, 2)

    def _given(self, cells: ScaledCells) -> Settings:
        return {"max_rank": self.max_rank, "penalty": self.penalty}

    def _stopping(self, cells: ScaledCells, tol: float) -> Stopping:
        return Stopping(tol, MOMENTUM_WINDOW, self.max_iter)

    def _first_thresholds(self, cells: ScaledCells) -> Thresholds:
        levels = np.unique(cells.values)
        edges = (levels[1:] + levels[:-1]) / 2
        if len(levels) > self.max_levels:
            cuts = np.quantile(cells.values, np.arange(1, self.max_levels) / self.max_levels)
            edges = edges[np.unique(np.minimum(np.searchsorted(edges, cuts), len(edges) - 1))]
            classes = np.searchsorted(edges, cells.values)
            levels = np.bincount(classes, cells.values) / np.bincount(classes)
        spaced = (edges - cells.values.mean()) / (cells.values.std() or 1.0)
        return Thresholds(levels, edges, np.tile(spaced, (cells.shape[0], 1)), self.rounded)

    def _iterates(
        self, cells: ScaledCells, settings: Settings, start: Estimate, rng: np.random.Generator
    ) -> Iterator[Iterate]:
        link, penalty = self._first_thresholds(cells), settings["penalty"]
        if isinstance(start.link, Thresholds) and start.link.by_row.shape == link.by_row.shape:
            link = replace(link, by_row=start.link.by_row)
        classes, thresholds = np.searchsorted(link.edges, cells.values), link.by_row
        ridge = self._offset_ridge(penalty)
        curvature = max(len(link.edges), 1)
        descent = ProximalDescent(cells, start, settings["max_rank"], ridge, rng, None, curvature)
        counts = cells.counts[0][:, None]

        def pull_on_scores(z: np.ndarray) -> np.ndarray:
            return _hinge(cells, classes, thresholds, z)[1]

        while True:
            descent.advance(pull_on_scores, penalty)
            loss, _, pull = _hinge(cells, classes, thresholds, descent.latent)
            spread = thresholds - thresholds.mean(axis=0)
            estimate = replace(descent.estimate, link=replace(link, by_row=thresholds))
            cost = penalty * estimate.d.sum() + estimate.offset_cost(ridge)
            cost += THRESHOLD_RIDGE * np.square(spread).sum() / 2
            residual = cells.values - estimate.respond(descent.latent, cells.rows)
            yield Iterate(estimate, loss + cost, float(residual @ residual))
            # The curvature is at most the row's count, and steps up to twice Newton's are stable.
            move = (pull - THRESHOLD_RIDGE * spread) / (0.6 * counts + THRESHOLD_RIDGE)
            thresholds = thresholds + move
