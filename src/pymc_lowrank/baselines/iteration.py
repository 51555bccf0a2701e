"""Following an iteration until it settles, runs out of steps or diverges."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from pymc_lowrank.baselines.estimate import Cells, Estimate, root_mean_square
from pymc_lowrank.observations import Observations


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
        rows, cols = train.locate(cells.row_labels[cells.rows], cells.col_labels[cells.cols])
        return cls(rows, cols, cells.values - loc[cols], scale[cols])

    def rmse(self, estimate: Estimate) -> float:
        """Measure an estimate's error."""
        return root_mean_square(self.scale * estimate.at(self.rows, self.cols) - self.centred)


def follow(
    iterates: Iterator[Iterate], cells: Cells, stopping: Stopping, watch: Watch | None
) -> tuple[Estimate, list[dict[str, float]], bool]:
    """Return the last estimate, a line for each iteration, and whether it converged."""
    energy = float(cells.values @ cells.values)
    # Noiseless data has an objective near zero, where a relative change means little.
    floor = 1e-3 * energy
    # A bounded link keeps the objective finite however far the factors run.
    largest_spectrum = 1e12 * energy * cells.shape[0] * cells.shape[1]
    history: list[dict[str, float]] = []
    for estimate, objective, squares, final in islice(iterates, stopping.max_iter):
        line = {"rank": len(estimate.d), "objective": objective}
        line["train_rmse"] = (squares / len(cells)) ** 0.5
        history.append(line if watch is None else line | {"monitor_rmse": watch.rmse(estimate)})
        bounded = objective <= 10 * max(history[0]["objective"], energy)
        if not (bounded and estimate.d @ estimate.d <= largest_spectrum):
            raise DivergenceError(
                f"The fit diverged at iteration {len(history)}. "
                "Use a smaller step, or leave it to be chosen."
            )
        recent = [line["objective"] for line in history[-stopping.window - 1 :]]
        limit = stopping.tol * stopping.window * (objective + floor)
        if final or (len(recent) > stopping.window and np.ptp(recent) <= limit):
            return estimate, history, True
    return estimate, history, False
