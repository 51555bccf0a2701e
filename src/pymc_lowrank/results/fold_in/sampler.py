"""Drawing new rows from their conditional under each posterior draw."""

from itertools import pairwise
from math import ceil

import numpy as np
import pandas as pd
import xarray as xr

from pymc_lowrank import _memory
from pymc_lowrank._threads import available_cores, run_spans, single_threaded_blas, using_cores
from pymc_lowrank.data.limits import SIDES, limit_at
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.data.scaling import is_by_column
from pymc_lowrank.likelihoods import Family
from pymc_lowrank.models.formulas import ROW
from pymc_lowrank.results.extra import Extra
from pymc_lowrank.results.fold_in import moves, noise
from pymc_lowrank.results.fold_in.prior import RowPrior
from pymc_lowrank.results.fold_in.regression import Regressions
from pymc_lowrank.results.posterior import Posterior

# Numbers held at once for one block of draws.
_BLOCK = 1 << 22
# Normal noise is conjugate, and one sweep is enough. The other likelihoods need a short chain.
_SWEEPS = 40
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
        Where the likelihood is conjugate, take each draw's conditional mean. The result is then
        free of randomness, and good for nothing but means.
    """
    cells = new if prior.axis == ROW else new.transpose()
    count, samples = cells.shape[0], posterior.samples
    what = f"{samples:,} draws of {count:,} new {prior.axis.dim}s"
    _memory.require(24 * samples * count * prior.size, what, "Fold them in a batch at a time.")
    posterior = posterior.replace({} if prior.axis == ROW else _column_units(prior.trace, new), new)

    order = np.argsort(cells.rows, kind="stable")
    rows, partners, values = cells.rows[order], cells.cols[order], cells.values[order]
    lower, upper = (limit_at(limits[side], new.cols)[order] for side in SIDES)
    terms = posterior.extra_terms(extra, new.rows, new.cols)
    shifts = terms(order).T if terms else np.zeros((samples, 1))
    drawn, precisions = prior.mean(count, features), np.ones((samples, count))
    footprint = 4 * len(rows) + (count + min(len(rows), cells.shape[1])) * prior.size
    # An even number of blocks, whatever the machine, so that a seed gives one answer.
    step = ceil(samples / (2 * ceil(samples * footprint / (2 * _BLOCK))))
    x, cols = posterior.family.encode(new, posterior.constant)[order, None], new.cols[order]
    y = (np.clip(values, lower, upper) - posterior.constant("loc")[cols]) / posterior.constant(
        "scale"
    )[cols]
    is_gaussian = posterior.family.targets == "data"
    is_conjugate = is_gaussian and ((lower < values) & (values < upper)).all()
    means = means and bool(is_conjugate)

    def regress(draws: slice, first: int = 0, last: int = count) -> Regressions:
        """Set up the new rows from `first` up to `last`."""
        part = slice(*rows.searchsorted([first, last]))
        known, mean = shifts[draws, part] if terms else shifts[draws], drawn[draws, first:last]
        return Regressions(prior, mean, rows[part] - first, partners[part], known, draws)

    def update(draws: slice, rng: np.random.Generator) -> np.ndarray:
        """Run a chain under each of these draws. It leaves its noise levels in `precisions`."""
        problem, distribution = regress(draws), posterior.distribution(draws)
        problem.precision *= discount
        shape = prior.noise_shape(draws) if prior.has_noise else None
        if means:
            return moves.conditional_mean(problem, y, shape)

        def at(z: np.ndarray, sd: np.ndarray) -> Family:
            true = distribution(z.T, sd.T, cols)
            return true if is_conjugate else posterior.censor(true, lower, upper)

        length = sweeps or (1 if is_conjugate else _SWEEPS)
        white, precisions[draws] = moves.run_chain(
            problem, at, x, precisions[draws], shape, length, rng
        )
        return white

    discount = np.ones(len(rows))
    if prior.has_noise and is_gaussian and len(rows):
        # A row's noise level is much the same under all draws, so a few can burn it in for all.
        # They are the same few for any batch of rows, and the rows are taken in blocks.
        pilots = slice(None, None, ceil(samples / _PILOTS))
        shape, edges = prior.noise_shape(), np.unique([0, *rows[::_PILOT_CELLS][1:], count])
        for first, last in pairwise(edges.tolist()):
            part = slice(*rows.searchsorted([first, last]))
            problem = regress(pilots, first, last)
            squares, discount[part] = noise.pilot(
                problem, y[part], shape[pilots], None if means else rng
            )
            squares = np.resize(squares, (samples, last - first))
            precisions[:, first:last] = noise.draw_precisions(problem, shape, squares, rng)
    elif prior.has_noise:
        precisions = rng.gamma(prior.noise_shape(), 1 / prior.noise_shape(), precisions.shape)
    sources = rng.spawn(ceil(samples / step))

    def work(start: int, stop: int) -> None:
        draws, rng = slice(start, stop), sources[start // step]
        white = (
            update(draws, rng) if len(rows) else _antithetic(rng, drawn[draws].shape) * (not means)
        )
        drawn[draws] += prior.colour(white, draws)

    threads = posterior.cores or available_cores()
    with single_threaded_blas(), using_cores(1):  # threads are used across blocks of draws
        run_spans(work, samples, threads, step)

    variables = prior.variables(drawn, precisions)
    if posterior.description.is_censored:
        variables |= limits
    return posterior.replace(variables, new)


def with_unseen(posterior: Posterior, prior: RowPrior, features: np.ndarray | None) -> Posterior:
    """Return the posterior with one side replaced by a single row that has no data."""
    labels = [posterior.observations.row_labels, posterior.observations.col_labels]
    labels[prior.axis != ROW] = pd.RangeIndex(1)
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


def _column_units(posterior: Posterior, new: Observations) -> dict[str, xr.Variable]:
    """Scale new columns as the model's own were: all alike, or each by its own values."""
    loc, scale, count = posterior.constant("loc"), posterior.constant("scale"), new.shape[1]
    if is_by_column(loc, scale):
        old = posterior.observations
        cells = ((old.rows, new.rows), (old.cols + count, new.cols), (old.values, new.values))
        rows, cols, values = map(np.concatenate, cells)
        labels = pd.RangeIndex(max(old.shape[0], new.shape[0])), pd.RangeIndex(count + old.shape[1])
        loc, scale = posterior.family.scaling(Observations(rows, cols, values, *labels), "column")
    return {k: xr.Variable("col", np.resize(v, count)) for k, v in [("loc", loc), ("scale", scale)]}
