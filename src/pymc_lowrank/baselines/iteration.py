"""Following an iteration until it settles, runs out of steps or diverges."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from pymc_lowrank.baselines.cells import ScaledCells
from pymc_lowrank.baselines.estimate import Estimate, root_mean_square
from pymc_lowrank.data.observations import Observations

# MMC refits its link at each step, which on noisy data keeps the objective rippling for ever. Its
# trend is then measured between two runs of this length, if the ripple is below this many `tol`.
TREND_WINDOW, RIPPLE = 25, 300


class DivergenceError(ArithmeticError):
    """An iteration moved away from any solution."""


class Iterate(NamedTuple):
    """The state after one iteration. `squares` is the sum of squared training residuals."""

    estimate: Estimate
    objective: float
    squares: float
    final: bool = False


class Stopping(NamedTuple):
    """Stop once the objective has changed by less than `tol` a step for `window` steps."""

    tol: float
    window: int
    max_iter: int

    def settled(self, objectives: list[float], floor: float) -> bool:
        """Tell whether the objective is still, or has only a slight ripple and no trend left."""
        limit = self.tol * (objectives[-1] + floor)
        recent = objectives[-self.window - 1 :]
        if len(recent) > self.window and np.ptp(recent) <= self.window * limit:
            return True
        if len(objectives) < 2 * TREND_WINDOW:
            return False
        halves = np.reshape(objectives[-2 * TREND_WINDOW :], (2, -1))
        trend = np.ptp(halves.mean(axis=1)) / TREND_WINDOW
        return bool(trend <= limit / 2 and np.ptp(halves) <= RIPPLE * limit)


class Watch(NamedTuple):
    """Cells whose error is followed in the data's units."""

    rows: np.ndarray
    cols: np.ndarray
    centred: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, monitor: Any, train: Observations, loc: np.ndarray, scale: np.ndarray) -> Self:
        """Line the cells of `monitor` up with the training data, by label."""
        cells = Observations.coerce(monitor)
        rows, cols = train.locate(*cells.cell_labels)
        return cls(rows, cols, cells.values - loc[cols], scale[cols])

    def rmse(self, estimate: Estimate) -> float:
        """Measure an estimate's error."""
        return root_mean_square(self.scale * estimate.at(self.rows, self.cols) - self.centred)


def follow(
    iterates: Iterator[Iterate], cells: ScaledCells, stopping: Stopping, watch: Watch | None
) -> tuple[Estimate, list[dict[str, float]], bool]:
    """Return the last estimate, a line for each iteration, and whether it converged."""
    energy = float(cells.values @ cells.values)
    # Noiseless data has an objective near zero, where a relative change means little.
    floor = 1e-3 * energy
    # A bounded link keeps the objective finite however far the factors run.
    largest_spectrum = 1e12 * energy * cells.shape[0] * cells.shape[1]
    history: list[dict[str, float]] = []
    objectives: list[float] = []
    for estimate, objective, squares, final in islice(iterates, stopping.max_iter):
        line = {"rank": len(estimate.d), "objective": objective}
        line["train_rmse"] = (squares / len(cells)) ** 0.5
        history.append(line if watch is None else line | {"monitor_rmse": watch.rmse(estimate)})
        objectives.append(objective)
        bounded = objective <= 10 * max(objectives[0], energy)
        if not (bounded and estimate.d @ estimate.d <= largest_spectrum):
            raise DivergenceError(
                f"The fit diverged at iteration {len(history)}. "
                "Use a smaller step, or leave it to be chosen."
            )
        if final or stopping.settled(objectives, floor):
            return estimate, history, True
    return estimate, history, False
