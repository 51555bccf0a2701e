"""One run of the sampler: tuning, drawing, checkpoints, and going on from where it stopped."""

import dataclasses
import math
import time
from contextlib import closing
from typing import Any

import pymc as pm
import xarray as xr

from pymc_lowrank import diagnostics
from pymc_lowrank._checks import check_counts
from pymc_lowrank._threads import available_cores
from pymc_lowrank._warnings import ConvergenceWarning, TruncationWarning, warn
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.inference.chains import Chain, Chains, Sharing, other_model
from pymc_lowrank.inference.forks import can_fork
from pymc_lowrank.inference.recorder import Recorder
from pymc_lowrank.models.defaults import choices_of
from pymc_lowrank.results import storage
from pymc_lowrank.results.draw_store import DrawStore, Folder
from pymc_lowrank.results.posterior import Posterior
from pymc_lowrank.results.storage import plain_data
from pymc_lowrank.runs import defaults, fingerprint, model_choice
from pymc_lowrank.runs.console import Console, log
from pymc_lowrank.runs.cost import field_lengths, sweep_seconds

STATE_GROUP = "sampler_state"
# In a checkpoint of a finished run, the run with more components that has yet to replace it.
LARGER_GROUP = "larger_run"
_DRAWN = "posterior", "sample_stats"
# A step of PyMC's, such as NUTS, evaluates the likelihood many times over.
_COST_WITH_OTHER_STEPS = 10


@dataclasses.dataclass
class Resources:
    """The arguments of `complete` that have no effect on the draws."""

    cores: int | None
    checkpoint: storage.FilePath | None
    checkpoint_every: float
    scratch: Folder

    def __post_init__(self) -> None:
        check_counts(cores=self.cores)
        if not self.checkpoint_every >= 0:
            raise ValueError(f"checkpoint_every is in seconds, not {self.checkpoint_every!r}.")
        if self.checkpoint is not None:
            self.checkpoint = storage.check_destination(self.checkpoint)


def saved_state(idata: xr.DataTree) -> dict[str, Any]:
    """Read where the run behind a trace stopped."""
    if STATE_GROUP not in idata.children:
        raise ValueError("This trace has no sampler state. Only a fit from `complete` can go on.")
    return plain_data.unpack(idata[STATE_GROUP].to_dataset())


def _tree(groups: dict[str, xr.Dataset]) -> xr.DataTree:
    return xr.DataTree.from_dict({name: group for name, group in groups.items() if group})


class Run:
    """The chains of one model, their draws so far, and the work that is left.

    Call `start` or `resume`, then `tune` and `draw`.

    Attributes
    ----------
    smaller : xarray.DataTree or None
        A finished run with fewer components, which checkpoints keep until this one has made a pass.
    """

    def __init__(
        self,
        observations: Observations,
        model: pm.Model,
        options: dict[str, Any],
        resources: Resources,
        console: Console,
    ) -> None:
        self.observations, self.model = observations, model
        self.options = options = model_choice.resolved(options, model)
        self._resources, self._console = resources, console
        self._recorder = Recorder(model)
        self.truncation = self._recorder.template.sizes["component"]
        matrix = model_choice.matrix_of(model, observations)
        has_masks = bool(options.get("mask_features"))
        self._sweep_seconds = sweep_seconds(model, matrix, self.truncation, has_masks)
        # A field's sweep is many short calls, so threads would wait for the GIL at any size.
        self._fork_under = math.inf if field_lengths(model) else defaults.FORK_UNDER_SECONDS
        cores = resources.cores or available_cores()
        if self._sweep_seconds < defaults.SMALL_SWEEP_SECONDS:
            cores = min(cores, options["chains"])
        usual = {"scheme": "blocked", "hyperparameters": "sample"}
        unusual = {name: options[name] for name in usual if options[name] != usual[name]}
        self._chains = Chains(model, options["chains"], cores, **unusual)
        if self._chains.refusal:
            log.info("NUTS samples this model, far more slowly, since %s.", self._chains.refusal)
        self.smaller: xr.DataTree | None = None
        self._saved_at = time.monotonic()

    def start(self, seed: int) -> None:
        """Plan a new run."""
        seconds = self._sweep_seconds
        if not self._chains[0].is_all_gibbs:
            seconds *= _COST_WITH_OTHER_STEPS
        if self.observations.is_constant:  # There is nothing to learn, so the least run will do.
            seconds = math.inf
        lengths = (self.options[name] for name in ("tune", "draws", "sweeps"))
        draw_bytes = sum(variable.nbytes for variable in self._recorder.template.values())
        plan = defaults.plan(seconds, draw_bytes, *lengths)
        self._prepare(seed, plan, plan.tune)

    def resume(self, idata: xr.DataTree, plan: defaults.Plan | None = None) -> None:
        """Go on from an earlier trace of the same model, by its own plan or by a new one."""
        state = saved_state(idata)
        self._prepare(state["seed"], plan or defaults.Plan(**state["plan"]), state["tune"])
        for chain, saved in zip(self._chains, state["chains"], strict=True):
            chain.restore(saved)
        if differ := fingerprint.differences(self.model, state):
            raise other_model(differ)
        for group, store in self._stores.items():
            if group in idata.children:
                store.append_all(idata[group].to_dataset())

    def _prepare(self, seed: int, plan: defaults.Plan, tune: int) -> None:
        self.seed, self.plan, self._tune = seed, plan, tune
        self._chains.start(seed, plan.tune)
        count, stats = len(self._chains), xr.Dataset(self._chains[0].stats)
        template, scratch = self._recorder.template, self._resources.scratch
        self._stores = {
            "posterior": DrawStore(template, count, plan.keep, scratch),
            "sample_stats": DrawStore(stats, count, plan.keep),
            "warmup_sample_stats": DrawStore(stats, count, max(tune, 1)),
        }

    def _sharing(self, sweeps: int) -> Sharing:
        """Choose how the chains share the cores for their next sweeps."""
        seconds = self._sweep_seconds
        # PyMC's steps may run on backends that cannot be forked.
        may_fork = can_fork() and self._chains[0].is_all_gibbs
        if may_fork and defaults.FORK_COST_SECONDS / max(sweeps, 1) < seconds < self._fork_under:
            return "forks"
        return "turns" if seconds < defaults.SMALL_SWEEP_SECONDS else "threads"

    def tune(self) -> None:
        """Make the planned sweeps that are to be discarded."""

        def record(number: int, chain: Chain) -> None:
            self._stores["warmup_sample_stats"].append(number, chain.stats)

        with closing(self._chains.rounds(1, record, self._sharing(self.plan.tune))) as rounds:
            for _ in self._console.count(self.plan.tune, f"Tuning, rank up to {self.truncation}"):
                next(rounds)
                self.plan.tune -= 1
                self._checkpoint_if_due()

    def draw(self) -> None:
        """Make the planned draws."""

        def record(number: int, chain: Chain) -> None:
            self._stores["posterior"].append(number, self._recorder.draw(chain.point))
            self._stores["sample_stats"].append(number, chain.stats)

        if not self.plan.tune:
            self._chains.stop_tuning()
        spacing = f", every {self.plan.sweeps} sweeps" if self.plan.sweeps > 1 else ""
        sharing = self._sharing(self.plan.draws * self.plan.sweeps)
        with closing(self._chains.rounds(self.plan.sweeps, record, sharing)) as rounds:
            for _ in self._console.count(self.plan.draws, f"Drawing{spacing}"):
                next(rounds)
                self.plan.draws -= 1
                self._checkpoint_if_due()

    def draw_until_converged(self, can_grow: bool = False) -> diagnostics.Summary | None:
        """Go on drawing while the plan allows. Return the last check, unless interrupted.

        A run that `can_grow` also stops if the data fills its components.
        """
        while True:
            self.draw()
            if not self.plan.draws:
                self.smaller = None
            if self._console.interrupted:
                return None
            summary, sweeps = self._summary(), self.plan.sweeps
            is_over = summary.converged or (can_grow and summary.rank.fills_truncation)
            if is_over or not self.plan.lengthen(len(self), summary.min_ess):
                return summary
            for group in _DRAWN:
                self._stores[group].thin(self.plan.sweeps // sweeps)

    def __len__(self) -> int:
        return len(self._stores["posterior"])

    def present_rank(self) -> diagnostics.Rank:
        """Estimate the rank from where the chains are now."""
        store = DrawStore(self._recorder.template, len(self._chains), 1)
        for number, chain in enumerate(self._chains):
            store.append(number, self._recorder.draw(chain.point))
        groups = {"posterior": store.to_dataset(), **self._recorder.data_groups}
        return diagnostics.rank(Posterior(xr.DataTree.from_dict(groups), self.observations))

    def _summary(self) -> diagnostics.Summary:
        trace = _tree(self._draws() | self._recorder.data_groups)
        return diagnostics.summary(Posterior(trace, self.observations))

    def _draws(self) -> dict[str, xr.Dataset]:
        """Return the draws so far. They are not copied, so further drawing may overwrite them."""
        groups = {name: store.to_dataset() for name, store in self._stores.items() if len(store)}
        if "posterior" in groups:
            groups["posterior"].attrs = {
                "inference_library": "pymc_lowrank",
                "random_seed": self.seed,
                "tuning_steps": self._tune,
                "sweeps": self.plan.sweeps,
                "interrupted": int(self._console.interrupted),
            }
        return groups

    def _state(self) -> dict[str, xr.Dataset]:
        choices = choices_of(self.model)
        state = {
            "defaults": choices and dataclasses.asdict(choices.defaults),
            "fingerprint": fingerprint.take(self.model, self._chains[0].point),
            "seed": self.seed,
            "tune": self._tune,
            "truncation": self.truncation,
            "plan": dataclasses.asdict(self.plan),
            "chains": [chain.state for chain in self._chains],
        }
        return {STATE_GROUP: plain_data.pack(state)}

    def trace(self) -> xr.DataTree:
        """Return the draws so far, with the data and the state to go on from."""
        return _tree(self._draws() | self._recorder.data_groups | self._state())

    def _checkpoint_if_due(self) -> None:
        if time.monotonic() - self._saved_at >= self._resources.checkpoint_every:
            self.checkpoint()

    def checkpoint(self) -> None:
        """Save the run, if it has a checkpoint."""
        if (path := self._resources.checkpoint) is None:
            return
        if self.smaller is None:
            trace = self.trace()
        else:
            trace = self.smaller.assign({LARGER_GROUP: _tree(self._draws() | self._state())})
        try:
            storage.save(path, trace, self.observations, self.options)
        except OSError as error:  # A full disk must not cost the run that is being protected.
            log.warning("The checkpoint %s was not written: %s", path, error)
        self._saved_at = time.monotonic()

    def finish(self) -> xr.DataTree:
        """Write the last checkpoint, and return the trace."""
        self.checkpoint()
        if not len(self):
            raise KeyboardInterrupt("Stopped before the first draw.")
        if self._console.interrupted:
            log.info("Stopped with %d draws a chain. `fit.extend()` goes on from here.", len(self))
        return self.trace()


def warn_of_faults(summary: diagnostics.Summary, options: dict[str, Any]) -> None:
    """Warn if the chains have not converged, or the data fills a truncation that was not given."""
    if not summary.converged:
        warn(summary.verdict, ConvergenceWarning)
    if options["model"] and options["max_rank"] is None and summary.rank.fills_truncation:
        warn(
            f"The data fills all {summary.rank.truncation} components, which is as far as "
            "max_rank=None went, so its rank may be higher. Pass a larger `max_rank`.",
            TruncationWarning,
        )
