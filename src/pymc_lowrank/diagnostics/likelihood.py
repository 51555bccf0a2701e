"""Pointwise log-likelihood, and leave-one-out cross-validation through ArviZ."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_lowrank import _memory
from pymc_lowrank.diagnostics.source import as_posterior, by_draw, some_cells
from pymc_lowrank.likelihoods import Family
from pymc_lowrank.results.extra import Extra
from pymc_lowrank.results.posterior import Posterior
from pymc_lowrank.results.trace import ALL

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDDataLOO

MAX_CELLS = 5000
_EFFICIENCY_CELLS = 50
_LEAST_DRAWS = 50


def map_log_likelihood(
    posterior: Posterior,
    function: Callable[[np.ndarray, np.ndarray], np.ndarray],
    cells: np.ndarray,
    extra: Extra,
    threads: int | None = None,
) -> np.ndarray:
    """Gather ``function(log-likelihood as cells x samples, cell numbers)`` over training cells."""
    data = posterior.fitted
    if not (extra is None or callable(extra) or np.ndim(extra) == 0):
        raise TypeError("`extra` must be a number, or a function of (row labels, column labels).")

    def piece(at: Family, part: np.ndarray) -> np.ndarray:
        numbers = cells[part]
        recorded = posterior.censor(at, *posterior.limits(numbers))
        return function(recorded.logpdf(data.values[numbers]), numbers)

    return posterior.map(piece, data.rows[cells], data.cols[cells], ALL, extra, threads)


def _likelihoods(posterior: Posterior, cells: np.ndarray, extra: Extra) -> xr.DataArray:
    """Return the likelihood of a few cells, whose mixing sets the length of the PSIS tail."""
    few = cells[:: -(-len(cells) // _EFFICIENCY_CELLS)]
    values = map_log_likelihood(posterior, lambda values, _: values, few, extra).T
    return by_draw(posterior, np.exp(values - values.max(axis=0)), followed=few)


def log_likelihood(
    fit: Any, *, max_cells: int | None = MAX_CELLS, random_seed: Any = 0, extra: Extra = None
) -> xr.DataTree:
    """Compute the pointwise log-likelihood in the data's units, for `az.loo` and `az.compare`.

    Parameters
    ----------
    fit : Fit or DataTree
    max_cells : int or None
        With more observations than this, take a random sample of them. None means all.
    random_seed : int
        Picks the sample. Models of the same data get the same cells from the same seed.
    extra : function or number, optional
        Hand-written terms; see `Fit.predict`.

    Returns
    -------
    DataTree
        Groups log_likelihood and observed_data hold `x`, with the observations' numbers as the
        coordinate `cell`. A small posterior group stands in for the factors, since ArviZ takes
        the sampler's efficiency from there.
    """
    posterior = as_posterior(fit)
    cells = some_cells(posterior, max_cells, random_seed)
    what = f"The log-likelihood of {len(cells):,} cells under {posterior.samples:,} draws"
    _memory.require(16 * len(cells) * posterior.samples, what, "Lower max_cells, or use loo().")
    values = map_log_likelihood(posterior, lambda values, _: values, cells, extra)
    observed = posterior.fitted.values[cells]
    groups = {
        "posterior": xr.Dataset({"likelihood": _likelihoods(posterior, cells, extra)}),
        "log_likelihood": xr.Dataset({"x": by_draw(posterior, values.T, cell=cells)}),
        "observed_data": xr.Dataset({"x": ("cell", observed)}, {"cell": cells}),
    }
    return xr.DataTree.from_dict(groups)


def loo(
    fit: Any, *, max_cells: int | None = MAX_CELLS, random_seed: Any = 0, extra: Extra = None
) -> "ELPDDataLOO":
    """Run ArviZ's PSIS-LOO a few cells at a time, never holding the whole log-likelihood.

    The arguments are those of `log_likelihood`. It warns if any Pareto k is too high.

    Returns
    -------
    ELPDData
        As from `az.loo`, and fit for `az.compare`. Its sums are over the cells taken, so
        ``elpd / n_data_points`` estimates the log density of one held-out value.
    """
    from arviz_stats.base import array_stats
    from arviz_stats.utils import ELPDDataLOO

    posterior = as_posterior(fit)
    if posterior.samples < _LEAST_DRAWS:
        raise ValueError(f"LOO needs at least {_LEAST_DRAWS} draws, not {posterior.samples}.")
    cells = some_cells(posterior, max_cells, random_seed)
    ess = array_stats.ess(_likelihoods(posterior, cells, extra).values, 0, 1, method="mean")
    efficiency = 1.0 if posterior.chains == 1 else ess.mean() / posterior.samples

    def smooth(values: np.ndarray, _: np.ndarray) -> np.ndarray:
        # ArviZ refuses a cell that every draw finds certain, such as one far past a limit.
        found, varies = np.zeros((len(values), 3)), np.ptp(values, axis=1) > 1e-9
        found[:, 0] = values[:, 0]
        if varies.any():
            with np.errstate(all="ignore"):
                smoothed = array_stats.loo(values[varies, None], r_eff=efficiency)
            found[varies] = np.column_stack(smoothed)
        found[np.isnan(found[:, 1]), 1] = np.inf  # a tail too heavy to fit at all
        return found

    # One thread: the smoothing is a Python loop over cells.
    elpd, k, p = map_log_likelihood(posterior, smooth, cells, extra, threads=1).T
    total, error, parameters, _ = array_stats.loo_summary(elpd, p)
    good_k = min(1 - 1 / np.log10(posterior.samples), 0.7)
    if bad := np.count_nonzero(k > good_k):
        warnings.warn(
            f"Pareto k is above {good_k:.2f} for {bad:,} of {len(cells):,} cells, and LOO is too "
            "optimistic about those. They are usually in rows or columns with few observations "
            "for the rank. If they are many, hold cells out and use score().",
            stacklevel=2,
        )
    return ELPDDataLOO(
        elpd=float(total),
        se=float(error),
        p=float(parameters),
        n_samples=posterior.samples,
        n_data_points=len(cells),
        scale="log",
        warning=bool(bad),
        good_k=good_k,
        elpd_i=xr.DataArray(elpd, {"cell": cells}, name="elpd_i"),
        pareto_k=xr.DataArray(k, {"cell": cells}, name="pareto_k"),
    )
