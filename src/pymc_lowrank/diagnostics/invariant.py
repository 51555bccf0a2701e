"""Quantities that the factors' signs, order and rotation do not change."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_lowrank._checks import check_count
from pymc_lowrank.diagnostics.likelihood import map_log_likelihood
from pymc_lowrank.diagnostics.ranks import rank
from pymc_lowrank.diagnostics.source import (
    as_posterior,
    by_draw,
    latent_scale,
    some_cells,
    value_scale,
)
from pymc_lowrank.diagnostics.spectrum import spectra, typical_noise
from pymc_lowrank.results.extra import Extra
from pymc_lowrank.results.posterior import Posterior
from pymc_lowrank.results.trace import ALL

CELLS, LEADING, LIKELIHOOD_CELLS = 40, 5, 10_000
MCEM_STATS = "mcem_sigma", "mcem_a", "mcem_b"


def frozen_by_mcem(posterior: Posterior) -> list[str]:
    """Name the variables that Monte Carlo EM fixed, in each chain at a value of its own."""
    stats: Any = posterior.idata.children.get("sample_stats", {})
    ran = (name for name in MCEM_STATS if name in stats and stats[name].notnull().any())
    return [name.removeprefix("mcem_") for name in ran]


def _parameters(posterior: Posterior, components: int) -> dict[str, xr.DataArray]:
    """Follow the noise, the likelihood's own parameters and the leading singular values."""
    found, cells = {}, posterior.at_observed(some_cells(posterior, 1000), extra=0)
    if "draw" in posterior.variable("sigma").dims and "sigma" not in frozen_by_mcem(posterior):
        found["sigma"] = by_draw(posterior, typical_noise(posterior) * value_scale(posterior))
    if any("draw" in posterior.variable(name).dims for name in cells.parameters):
        for name, values in cells.invariants().items():
            entries = {f"{name}_{i}": np.arange(1, n + 1) for i, n in enumerate(values.shape[1:])}
            found |= {name: by_draw(posterior, values, **entries)} if values.size else {}
    values = spectra(posterior)[:, :components] * latent_scale(posterior)
    values /= np.reshape(cells.yardstick(), (-1, 1))
    found["singular_value"] = by_draw(posterior, values, component=np.arange(1, components + 1))
    return found


def _predictions(posterior: Posterior, cells: int, extra: Extra) -> xr.DataArray:
    """Follow some observed cells, and as many from anywhere in the matrix."""
    data, rng = posterior.fitted, np.random.default_rng(0)
    seen = some_cells(posterior, -(-cells // 2))
    every_row, every_col = map(np.arange, data.shape)
    candidates = every_row, every_col[posterior.treatment.is_modelled(every_col)]
    rows, cols = (
        np.append(positions[seen], own[rng.integers(len(own), size=cells - len(seen))])
        for positions, own in zip((data.rows, data.cols), candidates, strict=True)
    )
    means = posterior.at(rows, cols, ALL, extra).mean().T
    followed = by_draw(posterior, means, cell=np.arange(cells))
    return followed.assign_attrs(row_positions=rows, col_positions=cols)


def _log_likelihood(posterior: Posterior, most: int | None, extra: Extra) -> xr.DataArray:
    cells, totals = some_cells(posterior, most), {}

    def add(log_likelihood: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        totals[numbers[0]] = log_likelihood.sum(axis=0)
        return numbers

    map_log_likelihood(posterior, add, cells, extra)
    # In a fixed order, so that the sum does not depend on the threads.
    total = np.sum([totals[first] for first in sorted(totals)], axis=0)
    return by_draw(posterior, total).assign_attrs(cells=len(cells))


def _named(posterior: Posterior, var_names: str | Sequence[str]) -> dict[str, xr.DataArray]:
    draws = posterior.idata["posterior"].to_dataset()
    names = [var_names] if isinstance(var_names, str) else list(var_names)
    if lacking := [name for name in names if name not in draws.data_vars]:
        raise KeyError(f"The posterior has no {lacking[0]!r}. It has {', '.join(map(str, draws))}.")
    taken = {"component", "cell", "row", "col"}
    return {
        name: draws[name].rename({dim: f"{name}_{dim}" for dim in taken & set(draws[name].dims)})
        for name in names
    }


def invariants(
    fit: Any,
    *,
    components: int | None = None,
    cells: int = CELLS,
    max_cells: int | None = LIKELIHOOD_CELLS,
    var_names: str | Sequence[str] = (),
    extra: Extra = None,
) -> xr.DataTree:
    """Collect the draws of what the data can determine, for ArviZ's convergence diagnostics.

    Parameters
    ----------
    fit : Fit or DataTree
    components : int, optional
        How many leading singular values to follow. By default the rank, from 1 up to 5.
    cells : int
        How many predicted cells to follow. They are the same for every fit of the data.
    max_cells : int or None
        The log-likelihood is summed over at most this many observations. None means all.
    var_names : str or list of str
        Variables of the trace to add, such as the coefficients of hand-written terms.
    extra : function or number, optional
        Hand-written terms; see `Fit.predict`. Without it, a model that has such terms gets no
        log-likelihood, and its predictions leave them out.

    Returns
    -------
    DataTree
        Its posterior group has `sigma` unless that is fixed, `singular_value`, `log_likelihood`
        and `prediction`, and `nu` or `cutpoint_gap` if the likelihood has them. With a noise level
        for each row or column, `sigma` is their geometric mean over the observations.
    """
    posterior = as_posterior(fit)
    if components is None:
        components = leading(rank(posterior).estimate)
    check_count("components", components, most=posterior.truncation)
    check_count("cells", cells)
    partial = extra is None and posterior.needs_extra
    found = _named(posterior, var_names) | _parameters(posterior, components)
    if not partial:
        found["log_likelihood"] = _log_likelihood(posterior, max_cells, extra)
    found["prediction"] = _predictions(posterior, cells, 0 if partial else extra)
    return xr.DataTree.from_dict({"posterior": xr.Dataset(found)})


def leading(estimate: int) -> int:
    """Choose how many singular values to follow at this rank."""
    return min(max(estimate, 1), LEADING)
