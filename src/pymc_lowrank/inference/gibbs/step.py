"""The adapter that makes the sweep a PyMC step method."""

import operator
from collections.abc import Sequence
from multiprocessing import current_process
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.graph.traversal import ancestors
from pytensor.tensor.sharedvar import TensorSharedVariable

from pymc_lowrank._checks import check_choice, check_count, check_counts
from pymc_lowrank._threads import available_cores, single_threaded_blas, using_cores
from pymc_lowrank.graphs.evaluation import start_point
from pymc_lowrank.inference.gibbs import mcem, start
from pymc_lowrank.inference.gibbs.laws import read_law
from pymc_lowrank.inference.gibbs.sweep import Sweep
from pymc_lowrank.inference.gibbs.symbols import Codec, Point, State, Symbols
from pymc_lowrank.models.own_priors import OwnFactors
from pymc_lowrank.models.side_priors import BallFactors
from pymc_lowrank.models.structure import Structure, UnsupportedModelError, is_marked


@dataclass_state
class _TuningState(StepMethodState):
    _age: int | None
    _tuning_draws: int
    _window: np.ndarray


class LowRankGibbs(BlockedStep):
    """A Gibbs step for low-rank models, which `pm.sample` picks by itself.

    Parameters
    ----------
    vars : list of variables, optional
        By default, all that it can sample. `pm.sample` finds methods for the others.
    scheme : {"blocked", "elementwise"}
        Draw whole rows with over-relaxation, or one entry at a time as the GASR paper does.
    hyperparameters : {"sample", "mcem"}
        Sample a, b and σ, or estimate them by Monte Carlo EM while tuning and then hold them.
    sweeps : int
        Sweeps in each draw. An odd number keeps more of the gain from over-relaxation.
    threads : int, optional
        Threads for the row kernel. The draws do not depend on it. By default all cores, or
        a quarter of them when `pm.sample` runs chains in processes of their own.
    model : pymc.Model, optional
    initial_point, compile_kwargs, rng, blocked
        As for any PyMC step.

    Attributes
    ----------
    methods : dict
        How each of the step's variables is updated, by name.

    Raises
    ------
    ValueError
        If the model, or one of `vars`, is not one that it can sample correctly.
    """

    name = "low_rank_gibbs"
    default_tune_steps = 300
    _state_class = _TuningState
    stats_dtypes_shapes: ClassVar[dict] = {
        f"mcem_{name}": (float, []) for name in ("sigma", "a", "b")
    }

    def __new__(cls, vars: Any = None, **kwargs: Any) -> Any:
        """Pass `vars` on only if given: PyMC would take None for a variable."""
        return (
            super().__new__(cls, **kwargs) if vars is None else super().__new__(cls, vars, **kwargs)
        )

    def __init__(
        self,
        vars: Sequence[Any] | None = None,
        *,
        scheme: str = "blocked",
        hyperparameters: str = "sample",
        sweeps: int = 1,
        threads: int | None = None,
        model: pm.Model | None = None,
        initial_point: Point | None = None,
        compile_kwargs: dict | None = None,
        rng: Any = None,
        blocked: bool = True,
    ) -> None:
        check_choice("scheme", scheme, ("blocked", "elementwise"))
        check_choice("hyperparameters", hyperparameters, ("sample", "mcem"))
        check_count("sweeps", sweeps)
        check_counts(threads=threads)
        model = pm.modelcontext(model)
        structure = _read(model, vars)
        if scheme == "elementwise" and (reason := structure.needs_blocks):
            raise UnsupportedModelError(f"the element-wise scheme has no update for {reason}")
        has_ball = any(isinstance(side.prior, BallFactors) for side in structure.sides)
        if has_ball and structure.spectrum is None:
            scheme = "elementwise"  # the blocked scheme moves d, so it needs d's own density
        self.vars = [model.rvs_to_values[rv] for rv in structure.variables]
        self.sweeps, self.threads = sweeps, threads
        self._estimated = mcem.estimated_names(structure) if hyperparameters == "mcem" else []
        self.methods = _describe(structure, scheme, self._estimated)
        self._structure, self._is_elementwise = structure, scheme == "elementwise"
        inputs = ancestors([*model.basic_RVs, *model.potentials, *model.data_vars])
        self._data = [variable for variable in inputs if isinstance(variable, TensorSharedVariable)]
        with single_threaded_blas(), np.errstate(all="ignore"):
            self._read_data(initial_point or start_point(model))
        self.setup_chain(get_random_generator(rng), self.default_tune_steps, 0)

    def _read_data(self, point: Point) -> None:
        """Build the sweep, which indexes the model's data as it is now."""
        symbols = Symbols(self._structure)
        self._codec = Codec(symbols, self._structure.variables)
        state = self._codec.decode(point)
        self._sweep = Sweep(symbols, state, self._is_elementwise, self._estimated)
        self._data_read = self._data_now()

    def _data_now(self) -> list[np.ndarray]:
        return [variable.get_value(borrow=True) for variable in self._data]

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:
        """Claim the variables that `Cells.observe` marked."""
        return Competence.IDEAL if is_marked(var) else Competence.INCOMPATIBLE

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Forget the previous chain."""
        super().setup_chain(rng, tune, draws)
        self.tune, self._tuning_draws, self._is_first = tune > 0, max(tune, 1), True
        # The number of sweeps since the chain made its own start, if it did.
        self._age: int | None = None
        self._window = np.empty(0)

    def step(self, point: Point) -> tuple[Point, list[dict[str, float]]]:
        """Make one draw. After tuning it depends on `point` and the generator alone."""
        is_worker = current_process().name.startswith("worker_chain")
        threads = self.threads or max(available_cores() // (4 if is_worker else 1), 1)
        # Candidates outside a prior's support give NaN, and are refused.
        with single_threaded_blas(), using_cores(threads), np.errstate(all="ignore"):
            # `pm.set_data` puts a new array in the old one's place.
            if any(map(operator.is_not, self._data_read, self._data_now())):
                self._read_data(point)
            state = self._codec.decode(point)
            if self._is_first:
                self._begin(state)
            for _ in range(self.sweeps):
                if self.tune:
                    self._tune(state, threads)
                else:
                    self._sweep(state, self.rng, threads)
            point = self._codec.encode(state, point)
        stats = dict.fromkeys(self.stats_dtypes_shapes, np.nan)
        return point, [stats | {f"mcem_{name}": float(state[name]) for name in self._estimated}]

    def _begin(self, state: State) -> None:
        self._is_first = False
        if invalid := [name for name, value in state.items() if not np.isfinite(value).all()]:
            raise ValueError(f"The starting value of {invalid[0]} is outside its prior's support.")
        start.break_ties(self._sweep, state, self.rng)
        if not any(np.ptp(side.factors(state), axis=0).any() for side in self._sweep.sides):
            if self._estimated and not self.tune:
                raise ValueError(
                    'hyperparameters="mcem" estimates while tuning, so it needs tune > 0.'
                )
            start.disperse(self._sweep.latent, state, self._sweep.likelihood.data_rms, self.rng)
            # Rates left at their prior mean could shrink all components away before any has grown.
            self._sweep.update_rates(state, self.rng)
            self._age = 0

    def _tune(self, state: State, threads: int) -> None:
        if self._age is None:
            self._sweep(state, self.rng, threads)
        else:
            progress = self._age / (self._tuning_draws * self.sweeps)
            start.early_sweep(self._sweep, state, self._age, progress, self.rng, threads)
            self._age += 1
        if self._estimated:
            cells = len(self._sweep.latent.rows)
            self._window = mcem.maximise(state, self._estimated, cells, self._window)


def _read(model: pm.Model, vars: Sequence[Any] | None) -> Structure:
    if vars is None:
        return Structure(model)
    wanted = [model.values_to_rvs[value] for value in get_value_vars_from_user_vars(vars, model)]
    structure = Structure(model, wanted)
    if dropped := [rv.name for rv in wanted if rv not in structure.variables]:
        raise ValueError(
            f"LowRankGibbs has no correct update for {', '.join(dropped)} in this model. Pass "
            "step=LowRankGibbs() to pm.sample: it then takes what it can, and PyMC the rest."
        )
    return structure


def _describe(structure: Structure, scheme: str, estimated: list[str]) -> dict[str, str]:
    family, methods = structure.family, dict.fromkeys(structure.conjugate, "conjugate Gibbs")
    inexact = {"linked": "elliptical slice", "corrected": "blocked, corrected where need be"}.get(
        family.targets
    )
    walked = ["sigma"] * (family.noise == "dispersion")
    if walked:
        methods |= {side.noise: "Metropolis" for side in structure.sides if side.noise is not None}
    if not family.evidence(structure.model.named_vars):
        walked += family.parameters
    for rv, route in structure.hyperparameters.items():
        sampled = "Metropolis" if route in walked else "slice"
        methods[rv] = "Monte Carlo EM" if rv.name in estimated else sampled
    for side in structure.sides:
        methods |= dict.fromkeys(side.parents, "Metropolis")
        for rv in side.prior.variable, *(part.variable for part in side.gaussians):
            methods[rv] = inexact or f"{scheme} Gibbs"
        if isinstance(side.prior, OwnFactors) and not read_law(side.prior):
            methods[side.prior.variable] = "Metropolis on the rows' sufficient statistics"
    if structure.spectrum is not None and (inexact or structure.rate is None):
        methods[structure.spectrum] = "Metropolis" if inexact else "slice, with Metropolis on rows"
    return {rv.name: methods[rv] for rv in structure.variables}


STEP_METHODS.append(LowRankGibbs)
