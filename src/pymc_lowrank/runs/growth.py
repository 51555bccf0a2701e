"""Raising the truncation while the data fills it, without ever being left with no draws."""

import traceback
from collections.abc import Callable
from typing import NamedTuple

import pymc as pm
import xarray as xr

from pymc_lowrank import diagnostics
from pymc_lowrank.runs import defaults
from pymc_lowrank.runs.console import Console, log
from pymc_lowrank.runs.run import LARGER_GROUP, Run, saved_state


class Outcome(NamedTuple):
    """A model, its trace and, if they have been made, the checks of that trace."""

    model: pm.Model
    trace: xr.DataTree
    summary: diagnostics.Summary | None


def _truncation(trace: xr.DataTree) -> int:
    return saved_state(trace)["truncation"]


def grow(
    build: Callable[[int], pm.Model],
    new_run: Callable[[pm.Model], Run],
    truncations: list[int],
    seed: int,
    checkpoint: xr.DataTree | None,
    console: Console,
) -> Outcome:
    """Run each truncation in turn, until one leaves the data room to spare.

    A finished run is kept until the next one has made its own first pass. It is the result if that
    one is interrupted or runs out of memory.
    """
    finished, resumed, tuned = None, checkpoint, None
    if checkpoint is not None and LARGER_GROUP in checkpoint.children:
        finished, resumed = checkpoint.drop_nodes(LARGER_GROUP), checkpoint.children[LARGER_GROUP]
    if resumed is not None:
        reached = _truncation(resumed)
        seed, truncations = saved_state(resumed)["seed"], [t for t in truncations if t > reached]
        truncations.insert(0, reached)

    def attempt(truncation: int, can_grow: bool) -> Outcome | xr.DataTree | None:
        """Return the outcome, or the trace of a run that needs more components, or None."""
        run = new_run(build(truncation))
        run.smaller = finished
        run.start(seed) if resumed is None else run.resume(resumed)
        run.tune()
        can_grow &= not console.interrupted
        if can_grow and not len(run) and defaults.needs_more(run.present_rank()):
            return run.trace()
        summary = run.draw_until_converged(can_grow)
        if can_grow and summary and summary.rank.fills_truncation and not console.interrupted:
            return run.trace()
        if run.smaller is not None:
            run.checkpoint()
            return None
        return Outcome(run.model, run.finish(), summary)

    while True:
        truncation, *truncations = truncations
        try:
            result = attempt(truncation, bool(truncations))
        except KeyboardInterrupt:
            if finished is None:
                raise
            result, console.interrupted = None, True
        except MemoryError as error:
            if finished is None and tuned is None:
                raise
            log.warning("%d components do not fit in memory: %s", truncation, error)
            traceback.clear_frames(error.__traceback__)  # frees the failed run
            if tuned is not None:
                resumed, truncations, tuned = tuned, [_truncation(tuned)], None
                continue
            result = None
        if isinstance(result, Outcome):
            return result
        if result is None:
            assert finished is not None
            log.info("Keeping the finished run with %d components.", _truncation(finished))
            finished["posterior"].attrs["interrupted"] = int(console.interrupted)
            return Outcome(build(_truncation(finished)), finished, None)
        finished, tuned = (result, None) if "posterior" in result.children else (finished, result)
        resumed = None
        log.info("%d components are too few. Starting again with %d.", truncation, truncations[0])
