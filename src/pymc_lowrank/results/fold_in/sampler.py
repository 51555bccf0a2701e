"""Drawing new rows from their conditional under each posterior draw."""

from itertools import pairwise
from math import ceil

import numpy as np
import pandas as pd
import xarray as xr

from pymc_lowrank import _memory
from pymc_lowrank._threads import (
    available_cores,
    run_chunks,
    run_spans,
    single_threaded_blas,
    using_cores,
)
from pymc_lowrank.data.limits import SIDES, limit_at
from pymc_lowrank.data.notices import warn_of_suspects
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.likelihoods import Family
from pymc_lowrank.likelihoods.replicated import SHARE, effective_weights
from pymc_lowrank.models.formulas import ROW, Axis
from pymc_lowrank.results.extra import Extra
from pymc_lowrank.results.fold_in import moves, narrow, noise
from pymc_lowrank.results.fold_in.columns import with_new_columns
from pymc_lowrank.results.fold_in.entries import EntryRegressions
from pymc_lowrank.results.fold_in.narrow import NarrowChains, is_narrow
from pymc_lowrank.results.fold_in.prior import RowPrior
from pymc_lowrank.results.fold_in.regression import ClassRegressions, Regressions
from pymc_lowrank.results.fold_in.residuals import as_noise
from pymc_lowrank.results.posterior import Posterior

# Numbers held at once for one block of draws.
_BLOCK = 1 << 22
_BRIEF_SAMPLES = 256
_PILOTS, _PILOT_CELLS = 48, 1 << 15


def fold_in(
    posterior: Posterior,
    prior: RowPrior,
    new: Observations,
    rng: np.random.Generator,
    *,
    features: np.ndarray | None,
    limits: dict[str, xr.Variable],
    extra: Extra,
    sweeps: int | None = None,
    means: bool = False,
) -> Posterior:
    """Return the posterior with one side replaced by new rows or columns.

    Parameters
    ----------
    posterior : Posterior
    prior : RowPrior
        The prior of the side that is new.
    new : Observations
        The new data. Its other side has the model's own labels.
    rng : numpy.random.Generator
    features : ndarray or None
        The features of each new row.
    limits : dict
        The new data's "lower" and "upper" censoring limits.
    extra : number, array, DataArray, function or None
        Hand-written terms at the new observations.
    sweeps : int, optional
        Updates under each draw. By default, as many as the likelihood needs.
    means : bool
        Make each row's result depend on that row alone. Where the likelihood is conjugate, that is
        each draw's conditional mean, which is good for nothing but means.
    """
    is_row, posterior = prior.axis == ROW, as_noise(posterior, prior.axis)
    posterior = (
        posterior.replace({}, new)
        if is_row
        else with_new_columns(posterior, new, prior.trace.matrix)
    )
    warn_of_suspects(posterior.treatment, new)
    job = _NewRows(posterior, prior, features, limits, extra, sweeps, means)
    job.start_noise(rng)
    count, samples = job.precisions.shape[::-1]
    step = posterior.draws if job.narrow else job.draws_in_a_block()
    sources = rng.spawn(ceil(samples / step))
    threads = posterior.cores or available_cores()

    def work(start: int, stop: int) -> None:
        job.update(slice(start, stop), 0, count, sources[start // step])

    with single_threaded_blas(), using_cores(1):  # threads are used across blocks of draws, or rows
        if means and not job.is_conjugate:
            run_chunks(job.update_apart, count, threads)
        else:
            run_spans(work, samples, threads, step)
    variables = prior.variables(job.drawn, job.precisions)
    return posterior.replace(variables | (limits if posterior.description.is_censored else {}), new)


class _NewRows:
    """The latent cells of the new rows, sorted by row, and the rows as they are `drawn`."""

    def __init__(
        self,
        posterior: Posterior,
        prior: RowPrior,
        features: np.ndarray | None,
        limits: dict[str, xr.Variable],
        extra: Extra,
        sweeps: int | None,
        means: bool,
    ) -> None:
        self._posterior, self._prior, self._means = posterior, prior, means
        new, matrix, treatment = posterior.observations, posterior.matrix, posterior.treatment
        cells = matrix if prior.axis == ROW else matrix.transpose()
        (count, self._width), samples = cells.shape, posterior.samples
        what = f"{samples:,} draws of {count:,} new {prior.axis.dim}s"
        _memory.require(32 * samples * count * prior.size, what, "Fold them in a batch at a time.")
        self.drawn, self.precisions = prior.mean(count, features), np.ones((samples, count))

        order = np.lexsort((cells.cols, cells.rows))
        self._rows, self._partners, self._cols = (
            cells.rows[order],
            cells.cols[order],
            matrix.cols[order],
        )
        self._values, self._x = (
            matrix.values[order],
            posterior.family.encode(matrix, posterior.constant)[order, None],
        )
        source = np.arange(len(new))[treatment.shown(new)][
            treatment.expand(posterior.fitted.cols)[0]
        ][order]
        lower, upper = self._limits = [limit_at(limits[side], new.cols)[source] for side in SIDES]
        terms = posterior.extra_terms(extra, new.rows, new.cols)
        self._shifts = terms(source).T if terms else None
        loc, scale = (posterior.constant(name)[self._cols] for name in ("loc", "scale"))
        self._y = (np.clip(self._values, lower, upper) - loc) / scale
        self._discount = np.ones(len(order))
        if SHARE in posterior and new.has_replicates:
            self._discount = effective_weights(
                self._rows, self._partners, posterior.values(SHARE).mean()
            )

        self._is_gaussian = posterior.family.targets == "data" and prior.is_gaussian
        self.is_conjugate = (
            self._is_gaussian and ((lower < self._values) & (self._values < upper)).all()
        )
        is_plain = self._shifts is None and not new.has_replicates
        self.narrow = (
            NarrowChains(posterior, prior) if is_plain and is_narrow(posterior, prior) else None
        )
        usual = narrow.SWEEPS if self.narrow else posterior.family.fold_in_sweeps
        self._sweeps = sweeps or (1 if self.is_conjugate else usual)

    def draws_in_a_block(self) -> int:
        (samples, count, size), cells = self.drawn.shape, len(self._rows)
        footprint = 4 * cells + (count + min(cells, self._width)) * size
        footprint += (not self._prior.is_gaussian) * count * (size**2 + 2 * self._width)
        # An even number of blocks, whatever the machine, so that a seed gives one answer.
        return ceil(samples / (2 * ceil(samples * footprint / (2 * _BLOCK))))

    def _cells(self, first: int, last: int) -> slice:
        return slice(*self._rows.searchsorted([first, last]))

    def _regress(self, draws: slice, first: int, last: int) -> Regressions:
        """Set up the new rows from `first` up to `last`."""
        part, mean = self._cells(first, last), self.drawn[draws, first:last]
        known = np.zeros((len(mean), 1)) if self._shifts is None else self._shifts[draws, part]
        other = ClassRegressions if self._prior.has_classes else EntryRegressions
        kind = Regressions if self._prior.is_gaussian else other
        return kind(self._prior, mean, self._rows[part] - first, self._partners[part], known, draws)

    def start_noise(self, rng: np.random.Generator) -> None:
        """Start the rows' noise levels, if they have any."""
        if not self._prior.has_noise:
            return
        shape, (samples, count) = self._prior.noise_shape(), self.precisions.shape
        if not (self._is_gaussian and len(self._rows)):
            if not self._means:
                self.precisions = rng.gamma(shape, 1 / shape, self.precisions.shape)
            return
        # A row's noise level is much the same under all draws, so a few can burn it in for all.
        # They are the same few for any batch of rows, and the rows are taken in blocks.
        pilots = slice(None, None, ceil(samples / _PILOTS))
        for first, last in pairwise(
            np.unique([0, *self._rows[::_PILOT_CELLS][1:], count]).tolist()
        ):
            part, problem = self._cells(first, last), self._regress(pilots, first, last)
            squares, discount = noise.pilot(
                problem, self._y[part], shape[pilots], None if self._means else rng
            )
            self._discount[part] *= discount
            if not self._means:
                squares = np.resize(squares, (samples, last - first))
                self.precisions[:, first:last] = noise.draw_precisions(problem, shape, squares, rng)

    def update(self, draws: slice, first: int, last: int, rng: np.random.Generator) -> None:
        """Draw some of the rows under some of the draws."""
        prior, part, own = self._prior, self._cells(first, last), (draws, slice(first, last))
        is_mean = self._means and self.is_conjugate
        if self.narrow:
            cells = self._rows[part] - first, self._cols[part], self._x[part]
            white, self.precisions[own] = self.narrow(rng, draws, cells, last - first, self._sweeps)
        elif part.start == part.stop and prior.is_gaussian:
            white = _antithetic(rng, self.drawn[own].shape) * (not is_mean)
        else:
            problem, distribution = (
                self._regress(draws, first, last),
                self._posterior.distribution(draws),
            )
            problem.precision *= self._discount[part]
            shape = prior.noise_shape(draws) if prior.has_noise else None

            def at(z: np.ndarray, sd: np.ndarray) -> Family:
                true, limits = (
                    distribution(z.T, sd.T, self._cols[part]),
                    (side[part] for side in self._limits),
                )
                return true if self.is_conjugate else self._posterior.censor(true, *limits)

            if is_mean:
                white = moves.conditional_mean(problem, self._y[part], shape)
            else:
                white, self.precisions[own] = moves.run_chain(
                    problem, at, self._x[part], self.precisions[own], shape, self._sweeps, rng
                )
        self.drawn[own] += prior.colour(white, draws)

    def update_apart(self, row: int) -> None:
        """Draw one row under all draws, with its own data as the seed."""
        part, samples = self._cells(row, row + 1), len(self.drawn)
        rng = np.random.default_rng([*self._partners[part], *self._values[part].view(np.uint64)])
        if not (self.narrow and "copies" in self._posterior.idata["posterior"].attrs):
            return self.update(slice(0, samples), row, row + 1, rng)
        # The copies of a draw are taken side by side, as if they were rows.
        copies, cols = narrow.COPIES, self._cols[part]
        cells = (
            np.arange(copies).repeat(len(cols)),
            np.tile(cols, copies),
            np.tile(self._x[part], (copies, 1)),
        )
        white, precisions = self.narrow(
            rng, slice(0, samples, copies), cells, copies, 2 * self._sweeps
        )
        self.precisions[:, row] = precisions.ravel()
        self.drawn[:, row : row + 1] += self._prior.colour(white.reshape(samples, 1, -1))


def briefly(posterior: Posterior, axis: Axis) -> xr.DataTree:
    """Thin a trace, for when each new row takes a chain of its own under each draw."""
    groups = {name: posterior.idata[name].to_dataset() for name in ("posterior", "constant_data")}
    copies = narrow.COPIES if is_narrow(posterior, RowPrior(posterior, axis)) else 1
    kept = np.arange(0, posterior.draws, ceil(posterior.samples * copies / _BRIEF_SAMPLES))
    groups["posterior"] = groups["posterior"].isel(draw=kept.repeat(copies)).drop_vars("draw")
    groups["posterior"].attrs = {"copies": copies} if copies > 1 else {}
    return xr.DataTree.from_dict(groups)


def with_unseen(posterior: Posterior, prior: RowPrior, features: np.ndarray | None) -> Posterior:
    """Return the posterior with one side replaced by a single row that has no data."""
    labels = [posterior.observations.row_labels, posterior.observations.col_labels]
    labels[prior.axis != ROW] = pd.Index(["unknown"])
    none = np.empty(0, np.int32)
    new = Observations(none, none, none, labels[0], labels[1], allow_empty=True)
    rng = np.random.default_rng(int(prior.axis != ROW))
    limits = {side: xr.Variable((), sign * np.inf) for side, sign in SIDES.items()}
    return fold_in(posterior, prior, new, rng, features=features, limits=limits, extra=0.0)


def _antithetic(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Draw normals in opposite pairs of samples, so that they add little noise to a mean."""
    white = rng.standard_normal(shape)
    white[1::2] = -white[:-1:2]
    return white
