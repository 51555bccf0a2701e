"""Choosing a rank and a penalty on held-out cells, each fit starting from a neighbour."""

from collections.abc import Callable
from dataclasses import dataclass
from math import log, nan
from typing import Any

import pandas as pd

from pymc_lowrank.baselines.cells import ScaledCells
from pymc_lowrank.baselines.estimate import Estimate

type Settings = dict[str, Any]

RANKS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 32, 48, 64, 96, 128)
# Ranks tried in vain before the search stops.
PATIENCE = 3
PENALTY_RATIO = 0.7
# Penalties stay between these multiples of the one that leaves nothing.
PENALTY_RANGE = 1e-6, 4.0
TINY_PENALTY = 1 / 30
# A smaller relative gain in held-out error is not worth another step.
LEAST_GAIN = 2e-4


@dataclass(frozen=True)
class Solution:
    """An estimate, the settings that gave it, and every iteration on the way from zero."""

    estimate: Estimate
    settings: Settings
    history: list[dict[str, float]]
    converged: bool


@dataclass(frozen=True)
class _Trial:
    solution: Solution
    rmse: float

    def beats(self, other: "_Trial") -> bool:
        return self.rmse < other.rmse * (1 - LEAST_GAIN) - 1e-6


class Search:
    """A local search over settings.

    Parameters
    ----------
    solve : callable
        Fits the training cells, given settings and a solution to start from (or None).
    validation : ScaledCells
    top_penalty : float or None
        About the least penalty that leaves no component. None if the penalty is not searched.
    """

    def __init__(
        self,
        solve: Callable[[Settings, Solution | None], Solution],
        validation: ScaledCells,
        top_penalty: float | None,
    ) -> None:
        self._solve, self._validation, self._top_penalty = solve, validation, top_penalty
        self._log: list[Settings] = []
        self._best: _Trial | None = None

    @property
    def best(self) -> Solution:
        """The best solution so far."""
        assert self._best is not None
        return self._best.solution

    @property
    def best_penalty(self) -> float:
        """The best solution's penalty, refined by a parabola through it and its neighbours."""
        best = self.best.settings
        errors = {
            round(log(trial["penalty"] / best["penalty"], PENALTY_RATIO), 3): trial["rmse"]
            for trial in self._log
            if all(trial[name] == best[name] for name in best if name != "penalty")
        }
        larger, here, smaller = (errors.get(place, nan) for place in (-1, 0, 1))
        if not (bend := larger - 2 * here + smaller) > 0:
            return best["penalty"]
        return best["penalty"] * PENALTY_RATIO ** min(max((larger - smaller) / (2 * bend), -1), 1)

    @property
    def table(self) -> pd.DataFrame:
        """Every trial in order."""
        return pd.DataFrame(self._log)

    def grow(self, settings: Settings, name: str, limit: int) -> None:
        """Raise the rank, which `settings` calls `name`, for as long as that helps."""
        start, failures = None, 0
        for rank in sorted({min(rank, limit) for rank in RANKS}):
            leader = self._best
            here = self.walk(settings | {name: rank}, start)
            if self._best is leader:
                here = self._leap(here)
            start, settings = here.solution, here.solution.settings
            failures = failures + 1 if self._best is leader else 0
            if failures == PATIENCE:
                break

    def walk(self, settings: Settings, start: Solution | None = None) -> _Trial:
        """Try these settings, then move the penalty down or up for as long as that helps."""
        first = here = self._try(settings, start)
        if self._top_penalty is not None:
            low, high = (self._top_penalty * bound for bound in PENALTY_RANGE)
            for ratio in (PENALTY_RATIO, 1 / PENALTY_RATIO):
                while low <= (penalty := here.solution.settings["penalty"] * ratio) <= high:
                    trial = self._try(settings | {"penalty": penalty}, here.solution)
                    if not trial.beats(here):
                        break
                    here = trial
                if here is not first:
                    break
        if self._best is None or here.beats(self._best):
            self._best = here
        return here

    def _leap(self, here: _Trial) -> _Trial:
        """Try a far larger penalty. The error is too flat at a tiny one to lead back up."""
        settings, top = here.solution.settings, self._top_penalty
        if top is None or settings["penalty"] > TINY_PENALTY * top:
            return here
        trial = self._try(settings | {"penalty": (settings["penalty"] * top) ** 0.5}, self.best)
        return self.walk(trial.solution.settings, trial.solution) if trial.beats(here) else here

    def _try(self, settings: Settings, start: Solution | None) -> _Trial:
        solution = self._solve(settings, start)
        rmse = solution.estimate.rmse(self._validation)
        self._log.append(settings | {"rmse": rmse, "converged": solution.converged})
        return _Trial(solution, rmse)
