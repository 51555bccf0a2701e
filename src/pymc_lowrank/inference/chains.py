"""Several chains of one model, moved together on threads or in forks.

Unlike `pm.sample` this shares one copy of the data between chains, can thin, and can stop and go on
from any draw. The steps are the ones that `pm.sample` would use.
"""

import copy
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, Literal

import numpy as np
import pymc as pm
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods.compound import CompoundStep, flatten_steps
from pymc.step_methods.state import DataClassState
from pymc.util import RandomGeneratorState, get_state_from_generator, random_generator_from_state

from pymc_lowrank._threads import run_chunks
from pymc_lowrank.graphs.evaluation import start_point
from pymc_lowrank.inference.forks import Fork
from pymc_lowrank.inference.gibbs.step import LowRankGibbs
from pymc_lowrank.inference.gibbs.symbols import Point
from pymc_lowrank.models.structure import UnsupportedModelError, is_marked

type Sharing = Literal["turns", "threads", "forks"]


def other_model(differences: list[str]) -> ValueError:
    """Make the error for going on from a trace under a model that did not make it."""
    return ValueError(
        f"This is not the model that was sampled: they differ in {', '.join(differences)}. Go on "
        "with the priors or the function that built that model, or start a new fit (and a new "
        "checkpoint) for this one."
    )


class Chain:
    """One chain: its point, the Gibbs step if the model suits it, and PyMC's other steps."""

    def __init__(self, steps: list[Any], point: Point) -> None:
        self.steps, self.point = steps, point
        # For each statistic's name in the trace: its step, its name there, and its dtype.
        self._stats: dict[str, tuple[int, str, np.dtype]] = {}
        for i, step in enumerate(steps):
            for key, (dtype, shape) in step.stats_dtypes_shapes.items():
                is_clock = key.startswith(("perf_counter", "process_time"))
                if shape in ([], ()) and np.dtype(dtype).kind in "biuf" and not is_clock:
                    self._stats[f"{key}_{i}" if key in self._stats else key] = i, key, dtype
        self.stats = {name: np.zeros((), dtype) for name, (_, _, dtype) in self._stats.items()}

    @property
    def is_all_gibbs(self) -> bool:
        """Whether the Gibbs step samples every variable."""
        return len(self.steps) == 1 and isinstance(self.steps[0], LowRankGibbs)

    def start(self, rng: np.random.Generator, tune: int) -> None:
        """Reset the steps, with `tune` tuning sweeps to come."""
        for step, own in zip(self.steps, rng.spawn(len(self.steps)), strict=True):
            step.setup_chain(own, tune, 1)
            step.tune = True
            if hasattr(step, "reset_tuning"):
                step.reset_tuning()

    def advance(self, sweeps: int) -> None:
        """Update every variable `sweeps` times."""
        # On its own the Gibbs step loops inside, and is spared converting the point each time.
        if self.is_all_gibbs:
            self.steps[0].sweeps, sweeps = sweeps, 1
        for _ in range(sweeps):
            stats = []
            for step in self.steps:
                self.point, (own, *_) = step.step(self.point)
                stats.append(own)
        self.stats = {name: stats[i].get(key, 0) for name, (i, key, _) in self._stats.items()}

    @property
    def state(self) -> dict[str, Any]:
        """All that the next draws depend on, as plain data."""
        steps = [(get_state_from_generator(step.rng), step.sampling_state) for step in self.steps]
        return {"point": self.point, "steps": _to_plain(steps)}

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from a `state` of a chain of the same model."""
        shapes, saved = (
            {name: np.shape(value) for name, value in point.items()}
            for point in (self.point, state["point"])
        )
        if shapes != saved or len(state["steps"]) != len(self.steps):
            differ = sorted({name for name, _ in shapes.items() ^ saved.items()})
            raise other_model(differ or ["their steps"])
        self.point = {name: state["point"][name] for name in self.point}
        for step, (rng, own) in zip(self.steps, state["steps"], strict=True):
            fresh = step.sampling_state
            if isinstance(step, LowRankGibbs) and {*own["var_names"]} == {*fresh.var_names}:
                # The step does not depend on their order.
                own = own | {"var_names": fresh.var_names}
            step.sampling_state = _from_plain(own, fresh)
            step.rng = random_generator_from_state(RandomGeneratorState(*rng))


class Chains(list[Chain]):
    """Independent chains of a model. Their draws do not depend on `cores`.

    Parameters
    ----------
    model : pymc.Model
    count : int
        The number of chains.
    cores : int
        Shared out between the chains, and any that are left between the threads of each.
    **step_options
        For `LowRankGibbs`.

    Attributes
    ----------
    refusal : str or None
        Why the Gibbs step cannot sample the model, if PyMC's steps have had to take all of it.
    """

    def __init__(self, model: pm.Model, count: int, cores: int, **step_options: Any) -> None:
        self._at_once = min(count, cores)
        self._model, self.refusal = model, None
        try:
            gibbs = [LowRankGibbs(model=model, threads=-(-cores // self._at_once), **step_options)]
        except UnsupportedModelError as error:
            # PyMC's automatic choice would make a second Gibbs step, without this one's options.
            if step_options or any(map(is_marked, model.free_RVs)):
                raise
            gibbs, self.refusal = [], error.reason
        start = start_point(model)
        _, others = assign_step_methods(model, gibbs or None)
        for _ in range(count):
            # PyMC's steps keep the point in their compiled functions, so chains cannot share them.
            rest = instantiate_steppers(model, [], others, initial_point=start)
            rest = flatten_steps(CompoundStep(rest) if isinstance(rest, list) else rest)
            self.append(Chain([*map(copy.copy, gibbs), *rest], copy.deepcopy(start)))

    def start(self, seed: int, tune: int) -> None:
        """Give each chain its own generator, with `tune` tuning sweeps to come."""
        for chain, rng in zip(self, np.random.default_rng(seed).spawn(len(self)), strict=True):
            chain.start(rng, tune)
            if "prior" in map(str, self._model.rvs_to_initial_values.values()):
                chain.point = start_point(self._model, rng.integers(2**30).item())
            if self.refusal:
                chain.point = _off_the_saddle(self._model, chain.point, rng)

    def rounds(
        self, sweeps: int, record: Callable[[int, Chain], object], sharing: Sharing
    ) -> Generator[None]:
        """Advance every chain and call ``record(number, chain)``, once for each item taken."""

        def advance(number: int) -> None:
            self[number].advance(sweeps)
            record(number, self[number])

        # The first round compiles, and builds arrays that all chains share, so it is made in turn.
        run_chunks(advance, len(self), 1)
        yield
        while sharing != "forks":
            run_chunks(advance, len(self), self._at_once if sharing == "threads" else 1)
            yield
        yield from self._forked_rounds(sweeps, advance, record)

    def _forked_rounds(
        self, sweeps: int, advance: Callable[[int], None], record: Callable[[int, Chain], object]
    ) -> Generator[None]:
        """Advance a share of the chains here, and copy back the states of the rest from forks."""

        def advance_apart(numbers: list[int]) -> list[tuple]:
            for number in numbers:
                self[number].advance(sweeps)
            return [(number, self[number].state, self[number].stats) for number in numbers]

        own, *others = ([*range(i, len(self), self._at_once)] for i in range(self._at_once))
        with ExitStack() as stack:
            forks = []
            for numbers in others:
                try:
                    forks.append(
                        stack.enter_context(closing(Fork(partial(advance_apart, numbers))))
                    )
                except OSError:  # The system has no room for another process.
                    own += numbers
            while True:
                for fork in forks:
                    fork.begin()
                for number in own:
                    advance(number)
                for number, state, stats in (done for fork in forks for done in fork.result()):
                    self[number].restore(state)
                    self[number].stats = stats
                    record(number, self[number])
                yield

    def stop_tuning(self) -> None:
        """Freeze whatever the steps have been adapting."""
        for chain in self:
            for step in chain.steps:
                step.stop_tuning()


def _off_the_saddle(model: pm.Model, point: Point, rng: np.random.Generator) -> Point:
    """Jitter the variables that start at zero, where the factors' gradient is zero too."""
    return point | {
        value.name: (rng.standard_normal(start.shape) / max(start.shape) ** 0.5).astype(start.dtype)
        for value in model.continuous_value_vars
        if (start := point[value.name]).ndim > 1 and not start.any()
    }


def _to_plain(state: Any) -> Any:
    if isinstance(state, DataClassState):
        return {name: _to_plain(value) for name, value in vars(state).items()}
    if isinstance(state, list | tuple):
        return (list if isinstance(state, list) else tuple)(map(_to_plain, state))
    return state


def _from_plain(plain: Any, like: Any) -> Any:
    """Undo `_to_plain`. The classes come from a fresh step's state, never from a file."""
    if isinstance(like, DataClassState):
        return type(like)(**{key: _from_plain(plain[key], old) for key, old in vars(like).items()})
    return RandomGeneratorState(*plain) if isinstance(like, RandomGeneratorState) else plain
