"""The singular values and vectors of each draw, from its factors' small Gram matrices."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from pymc_lowrank._threads import run_chunks, single_threaded_blas
from pymc_lowrank.data.kinds import VARIABLES
from pymc_lowrank.diagnostics.source import as_posterior, by_draw, latent_scale
from pymc_lowrank.results.posterior import Posterior
from pymc_lowrank.results.trace import ALL

DIMS = "row", "col"
_SOME_ROWS = 2000


def over_draws(
    posterior: Posterior,
    function: Callable[[np.ndarray, np.ndarray, int], Any],
    draws: slice = ALL,
) -> list[Any]:
    """Gather ``function(left factors, right factors, sample number)``, in bounded memory."""
    blocks = posterior.blocks(draws)
    results: list[list[Any]] = [[] for _ in blocks]

    def work(i: int) -> None:
        numbers = range(posterior.samples)[blocks[i]]
        results[i] += map(function, *posterior.factors(blocks[i]), numbers)

    # These matrices are too thin for BLAS threads to pay.
    with single_threaded_blas():
        run_chunks(work, len(blocks), posterior.cores)
    return [result for block in results for result in block]


def is_centred(posterior: Posterior) -> tuple[bool, bool]:
    """Say whether offsets can take over the mean of the row factors, and of the column factors."""
    return "col_offset" in posterior, "row_offset" in posterior


def largest_rank(posterior: Posterior) -> int:
    """Return the highest rank that the matrix can have once it is centred."""
    return int(min(np.subtract(posterior.shape, is_centred(posterior))))


def centred(factors: np.ndarray, centre: bool, weights: np.ndarray | None = None) -> np.ndarray:
    """Copy one side's factors in double precision, centred and weighted if so asked."""
    side = factors.astype(np.float64)
    if centre:
        share = np.ones(len(side)) if weights is None else weights
        side -= share @ side / share.sum()
    if weights is not None:
        side *= np.sqrt(weights)[:, None]
    return side


def _root(side: np.ndarray) -> np.ndarray:
    """Return a small R with ``R.T @ R == side.T @ side``, even if that is singular."""
    gram = side.T @ side
    if not np.isfinite(gram).all():
        raise ValueError("The trace holds factors that are not finite.")
    # Live and dead components differ by many orders of magnitude, so factor the cosines.
    norms = np.sqrt(np.maximum(gram.diagonal(), np.finfo(float).tiny))
    cosines = gram / norms / norms[:, None]
    cosines.flat[:: len(gram) + 1] += 1e-15 * len(gram)
    try:
        return np.linalg.cholesky(cosines, upper=True) * norms
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(cosines)
        return np.sqrt(values.clip(0))[:, None] * vectors.T * norms


def product_values(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the singular values of ``left @ right.T``, largest first."""
    return np.linalg.svd(_root(left) @ _root(right).T, compute_uv=False)


def _common_values(left: np.ndarray, right: np.ndarray, noise: float) -> np.ndarray:
    """Return the singular values of what the columns share, given their noise level.

    A component of a single column cannot be told from that column's noise. So each column is
    measured against all that the others leave unexplained, as in Guttman's image analysis.
    """
    loadings = right @ _root(left).T / (noise * np.sqrt(len(left)))
    basis, sizes, _ = np.linalg.svd(loadings, full_matrices=False)
    leverages = np.minimum(basis**2 @ (sizes**2 / (1 + sizes**2)), 1.0)
    basis, sizes, _ = np.linalg.svd(np.sqrt(1 - leverages)[:, None] * loadings, full_matrices=False)
    excess = np.linalg.eigvalsh(np.diag(sizes**2) - basis.T * leverages @ basis)[::-1]
    return noise * np.sqrt(len(left) * excess.clip(1e-12))


def _without_strays(rows: np.ndarray) -> np.ndarray:
    """Pull in the far rows of a mixture, which can give a few noisy ones a component each."""
    low, high = np.quantile(rows[:: 1 + len(rows) // _SOME_ROWS], [0.05, 0.95], axis=0)
    return rows.clip(2 * low - high, 2 * high - low)


def balanced(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Refactor ``left @ right.T`` as its singular vectors, each times the root of its value."""
    left_root, right_root = _root(left), _root(right)
    p, values, q = np.linalg.svd(left_root @ right_root.T)
    live = values > 1e-12 * values[0]
    shrink = np.divide(1, np.sqrt(values), np.zeros_like(values), where=live)
    return left @ (right_root.T @ q.T * shrink), right @ (left_root.T @ p * shrink)


def noise_precisions(posterior: Posterior, dim: str, draws: slice) -> np.ndarray:
    """Return each row's or column's own noise precision, as samples x rows."""
    if f"{dim}_noise" in posterior:
        precision = posterior.values(f"{dim}_noise", draws).astype(np.float64)
        if dim == "col" and not posterior.treatment.is_one_to_one:  # Levels take their first one's.
            sources = posterior.treatment.sources(posterior.observations.shape[1])
            return precision[:, sources.searchsorted(sources)]
        return precision
    return np.ones((1, posterior.shape[DIMS.index(dim)]))


def _typical(precision: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.exp(np.log(precision) @ counts / counts.sum())


def typical_noise(posterior: Posterior, draws: slice = ALL) -> np.ndarray:
    """Return the geometric mean of the noise scale over the observed cells: sigma, if shared."""
    sigma = posterior.values("sigma", draws).astype(np.float64)
    for dim, counts in zip(DIMS, posterior.matrix.counts, strict=True):
        sigma /= np.sqrt(_typical(noise_precisions(posterior, dim, draws), counts))
    return sigma


def spectra(posterior: Posterior, draws: slice = ALL, weighted: bool = False) -> np.ndarray:
    """Return the singular values on the working scale, as samples x components."""
    centre = is_centred(posterior)

    def weights(side: int, sample: int) -> np.ndarray | None:
        if not weighted:
            return None
        own = noise_precisions(posterior, DIMS[side], slice(sample, sample + 1))[0]
        seen = posterior.matrix.counts[side]
        return seen / seen[seen > 0].mean() * own / _typical(own, seen)

    def values(left: np.ndarray, right: np.ndarray, sample: int) -> np.ndarray:
        if weighted and posterior.description.sides["row"] == "mixture":
            left = _without_strays(left)
        sides = (
            centred(left, centre[0], weights(0, sample)),
            centred(right, centre[1], weights(1, sample)),
        )
        if weighted and posterior.treatment.kind == VARIABLES:
            return _common_values(*sides, typical_noise(posterior, slice(sample, sample + 1))[0])
        return product_values(*sides)

    return np.array(over_draws(posterior, values, draws))


def singular_values(fit: Any, *, weighted: bool = False) -> xr.DataArray:
    """Compute each draw's singular values, never forming the matrix.

    They are those of the low-rank part, less the row and column means that offsets can explain.
    They are in the data's units unless the columns were scaled apart or there is a link.

    Parameters
    ----------
    fit : Fit or DataTree
    weighted : bool
        Weight each row and column by its number of observations and its noise precision, as `rank`
        does. This changes nothing if all are alike, but for a table of variables it also leaves out
        whatever belongs to a single column.

    Returns
    -------
    DataArray
        With dims chain, draw and component. ``az.eti`` or ``az.hdi`` of it gives intervals.
    """
    posterior = as_posterior(fit)
    values = spectra(posterior, weighted=weighted) * latent_scale(posterior)
    components = np.arange(1, posterior.truncation + 1)
    return by_draw(posterior, values, component=components).rename("singular_value")
