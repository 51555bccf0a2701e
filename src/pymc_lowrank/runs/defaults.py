"""What `complete` does when it is not told: how many components, and how long to run.

Nothing here reads the clock or the machine, so a seed gives the same run everywhere.
"""

from dataclasses import dataclass

from pymc_lowrank.data.observations import Observations
from pymc_lowrank.diagnostics import Rank

# With max_rank=None, the truncations tried in turn while the data fills them.
TRUNCATIONS = (32, 64, 128)
# A small table tries fewer first: spare components are what mixes slowly there. It must leave a
# quarter of them unused, as room for components too weak to count towards the rank.
SMALL_CELLS, SMALL_TRUNCATIONS = 30_000, (8, 16)

# Sampling is planned to take at most this long, as `sweep_seconds` predicts it.
BUDGET_SECONDS = 42.0
_DRAWS_BYTES = 500e6
_DRAWS, _TUNE = (100, 400), (100, 300)
_SMALL_TUNE = 200
# The sweeps between draws are a power of this. Over-relaxed rows swing back after an even number.
_SPACING, _MOST_SWEEPS = 3, 27
# A longer run aims for the first effective sample size, if the budget promises at least the second.
_AIM_ESS, _HOPELESS_ESS = 170, 80
# Shorter sweeps are mostly Python, so threads would only queue for the interpreter. Problems this
# small also settle sooner, and get less tuning.
SMALL_SWEEP_SECONDS = 6e-3
# Up to this time a sweep, forked chains beat threads, which would wait for the GIL.
FORK_UNDER_SECONDS = 25e-3
# Work shorter than this does not repay starting a fork.
FORK_COST_SECONDS = 0.7


def truncations(observations: Observations, model: str | None, max_rank: int | None) -> list[int]:
    """List the numbers of components to try in turn."""
    if max_rank or model in (None, "pmf") or observations.is_constant:
        wanted = [max_rank or TRUNCATIONS[0]]
    else:
        small = SMALL_TRUNCATIONS if len(observations) < SMALL_CELLS else ()
        wanted = [*TRUNCATIONS, *(rank for rank in small if 2 * rank <= min(observations.shape))]
    return sorted({min(rank, *observations.shape) for rank in wanted})


def needs_more(rank: Rank) -> bool:
    """Tell whether to go on to the next of the `truncations`."""
    is_small = rank.truncation in SMALL_TRUNCATIONS
    return rank.fills_truncation or (is_small and rank.estimate > 0.75 * rank.truncation)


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
        The most draws to hold.
    spare : int
        Further sweeps that may be spent if the chains have not converged.
    """

    tune: int
    draws: int
    sweeps: int
    keep: int
    spare: int = 0

    def lengthen(self, held: int, ess: float) -> bool:
        """Plan more draws, if able, after `held` whose effective number is `ess`.

        With no room for enough of them it raises `sweeps`, and the held ones must be thinned to it.
        """
        done = held * self.sweeps
        is_hopeless = ess * (1 + self.spare / done) < _HOPELESS_ESS
        wanted = min(done * max(_AIM_ESS / max(ess, 1) - 1, 0.75), self.spare)
        sweeps = self.sweeps
        if (self.keep - held) * sweeps < done / 4:
            sweeps, held = _SPACING * sweeps, -(-held // _SPACING)
        draws = min(int(wanted / sweeps), self.keep - held)
        # Thinning must not leave few draws, and a little more would change nothing.
        is_worthwhile = held + draws >= max(self.keep / 2, _DRAWS[0]) and draws * sweeps >= done / 8
        if is_hopeless or sweeps > _MOST_SWEEPS or not is_worthwhile:
            return False
        self.draws, self.sweeps = draws, sweeps
        self.spare -= draws * sweeps
        return True


def plan(
    seconds: float, draw_bytes: int, tune: int | None, draws: int | None, sweeps: int | None
) -> Plan:
    """Fill in the lengths that were not given, from the cost of one sweep and of one draw.

    The defaults do not depend on `draws`, so that a short run is the start of a longer one.
    """
    budget = BUDGET_SECONDS / seconds
    is_small = seconds < SMALL_SWEEP_SECONDS
    usual_tune = _SMALL_TUNE if is_small else _clip(budget / 4, *_TUNE)
    left = budget - usual_tune
    most_draws = _clip(_DRAWS_BYTES / (2 * draw_bytes), *_DRAWS)
    usual_sweeps = _SPACING if left >= _SPACING * _DRAWS[0] else 1
    usual_draws = _clip(left / usual_sweeps, _DRAWS[0], most_draws)
    keep = draws or usual_draws
    automatic = draws is None and sweeps is None
    spare = int(budget) - usual_tune - keep * usual_sweeps if automatic else 0
    return Plan(usual_tune if tune is None else tune, keep, sweeps or usual_sweeps, keep, spare)


def _clip(count: float, least: int, most: int) -> int:
    return min(max(10 * int(count / 10), least), most)
