"""What `complete` does when it is not told: how many components, and how long to run.

Nothing here reads the clock or the machine, so a seed gives the same run everywhere.
"""

from dataclasses import dataclass
from typing import Any

from pymc_lowrank.observations import Observations

# With max_rank=None, the truncations tried in turn while the data fills them.
TRUNCATIONS = (32, 64, 128)

# Sampling is planned to take about this long on the two cores that `sweep_seconds` describes.
BUDGET_SECONDS = 38.0
_DRAWS_BYTES = 500e6
_DRAWS, _TUNE = (100, 400), (100, 300)
_MOST_SWEEPS = 27
# A run is lengthened until every invariant has this many effective draws.
ENOUGH_ESS = 200
# Shorter sweeps are mostly Python, and threads would only queue for the interpreter.
THREADS_PAY_ABOVE = 3e-3


def sweep_seconds(observations: Observations, rank: int, options: dict[str, Any]) -> float:
    """Predict the time of one sweep on one core of the machine in docs/timings.md."""
    per_cell = 12e-9 + 38e-12 * rank**2
    per_line = 300e-9 + 20e-9 * rank + 15e-12 * rank**3
    if options.get("mask_features"):
        per_line += 30e-9 * rank
    if options.get("likelihood") == "monotone":
        per_cell += 40e-9 * rank
    elif options.get("likelihood", "normal") != "normal":
        per_cell += 80e-9
    return 1.5e-3 + per_cell * len(observations) + per_line * sum(observations.shape)


@dataclass
class Plan:
    """The work that a run has left, in each chain.

    Attributes
    ----------
    tune : int
        Sweeps to discard.
    draws : int
        Draws to make.
    sweeps : int
        Sweeps for each draw.
    keep : int
        Draws to hold. Later draws push out the earliest.
    spare : int
        Further sweeps that may be spent if the chains have not converged.
    """

    tune: int
    draws: int
    sweeps: int
    keep: int
    spare: int = 0

    def lengthen(self, ess: float) -> bool:
        """Plan to replace draws whose effective number is `ess` by ones further apart, if able."""
        shortfall = 1.5 * ENOUGH_ESS / ess if ess > 0 else 0
        wanted = _odd(min(max(3, shortfall) * self.sweeps + 1, _MOST_SWEEPS))
        affordable = _odd(min(self.spare / self.keep, _MOST_SWEEPS))
        # A pass that leaves too little for a longer one after it may as well take everything.
        sweeps = affordable if affordable < 3 * wanted and affordable < _MOST_SWEEPS else wanted
        if sweeps <= self.sweeps:
            return False
        self.draws, self.sweeps = self.keep, sweeps
        self.spare -= self.keep * sweeps
        return True


def plan(
    seconds: float, draw_bytes: int, tune: int | None, draws: int | None, sweeps: int | None
) -> Plan:
    """Fill in the lengths that were not given, from the cost of one sweep and of one draw.

    The defaults do not depend on `draws`, so that a short run is the start of a longer one.
    """
    budget = min(BUDGET_SECONDS / seconds, 1500)
    usual_tune = _clip(budget / 4, *_TUNE)
    usual_draws = _clip(min(_DRAWS_BYTES / (2 * draw_bytes), budget - usual_tune), *_DRAWS)
    affordable = (budget - usual_tune) / usual_draws
    usual_sweeps = _odd(affordable) if affordable < 9 else 1
    keep = draws or usual_draws
    automatic = draws is None and sweeps is None
    spare = int(budget) - usual_tune - keep * usual_sweeps if automatic else 0
    return Plan(usual_tune if tune is None else tune, keep, sweeps or usual_sweeps, keep, spare)


def _clip(count: float, least: int, most: int) -> int:
    return min(max(10 * int(count / 10), least), most)


def _odd(count: float) -> int:
    """Round down to an odd number: over-relaxed rows swing back after an even one."""
    return max(1, int(count - 1) // 2 * 2 + 1)
