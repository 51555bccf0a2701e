"""Factors turned to one orientation in every draw, so that they can be averaged and read."""

from typing import Any, Literal

import numpy as np
import xarray as xr

from pymc_lowrank import _memory
from pymc_lowrank._checks import check_choice
from pymc_lowrank.diagnostics.ranks import live_components
from pymc_lowrank.diagnostics.source import as_posterior, by_draw, labels, latent_scale, thinned
from pymc_lowrank.diagnostics.spectrum import balanced, centred, is_centred, over_draws
from pymc_lowrank.results.posterior import Posterior

_REFERENCE_DRAWS, _ROUNDS = 30, 3


def _nearest_orthogonal(matrix: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


def _varimax(loadings: np.ndarray) -> np.ndarray:
    """Return the rotation that makes the squared loadings vary most."""
    rotation = np.eye(loadings.shape[1])
    for _ in range(500):
        turned, before = loadings @ rotation, rotation
        rotation = _nearest_orthogonal(loadings.T @ (turned**3 - turned * (turned**2).mean(axis=0)))
        if np.abs(rotation - before).max() < 1e-8:
            break
    return rotation


def _stacked(posterior: Posterior, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Put a draw's balanced row factors on top of its column factors."""
    return np.vstack(balanced(*map(centred, (left, right), is_centred(posterior))))


def _towards(stacked: np.ndarray, reference: np.ndarray) -> np.ndarray:
    # All components take part, since the last live one may swap with the first dead one.
    return stacked @ _nearest_orthogonal(stacked.T @ reference)


def _reference(posterior: Posterior, components: int) -> np.ndarray:
    """Find the mean that some draws have once they are aligned to it."""
    left, right = posterior.factors(slice(0, 1))
    reference = _stacked(posterior, left[0], right[0])[:, :components]

    def turned(left: np.ndarray, right: np.ndarray, _: int) -> np.ndarray:
        return _towards(_stacked(posterior, left, right), reference)

    for _ in range(_ROUNDS):
        reference = np.mean(over_draws(posterior, turned, thinned(posterior, _REFERENCE_DRAWS)), 0)
    return reference


def _orientation(rows: np.ndarray, cols: np.ndarray, varimax: bool) -> tuple[np.ndarray, ...]:
    """Return the matrices that turn these mean factors into scores and into loadings."""
    stacked = np.vstack([rows, cols])
    principal = _nearest_orthogonal(stacked.T @ np.vstack(balanced(rows, cols)))
    size = np.sqrt(np.mean((rows @ principal) ** 2, axis=0))
    size[size == 0] = 1
    loadings = cols @ principal * size
    turn = _varimax(loadings) if varimax else np.eye(len(size))
    turn = turn[:, np.argsort(-np.linalg.norm(loadings @ turn, axis=0), kind="stable")]
    loadings = loadings @ turn
    turn *= np.where(loadings.max(axis=0) < -loadings.min(axis=0), -1, 1)
    return principal / size @ turn, principal * size @ turn


def aligned_factors(
    fit: Any,
    components: int | None = None,
    *,
    rotation: Literal["principal", "varimax"] = "principal",
) -> xr.DataTree:
    """Align the factors of all draws and chains, by orthogonal Procrustes to their own mean.

    Intervals from the result describe the factors in this one orientation.

    Parameters
    ----------
    fit : Fit or DataTree
    components : int, optional
        How many to keep. By default, the inferred rank.
    rotation : "principal" or "varimax"
        The orientation: principal axes, or the one where each component loads on few columns.

    Returns
    -------
    DataTree
        Its posterior group has `score` (row, component), whose posterior mean has a mean square
        of one, and `loading` (col, component), in the units of `singular_values`. Their product is
        the low-rank part. Components come largest first, each with its largest loading positive.
    """
    check_choice("rotation", rotation, ("principal", "varimax"))
    posterior = as_posterior(fit)
    components, (m, n) = live_components(posterior, components), posterior.shape
    shape, dtype = (posterior.samples, m + n, components), posterior.factor_dtype
    _memory.require(
        np.prod(shape, dtype=float) * dtype.itemsize,
        f"{posterior.samples:,} draws of {components} aligned components",
        "Ask for fewer components, or thin the draws.",
    )
    reference, out = _reference(posterior, components), np.empty(shape, dtype)

    def store(left: np.ndarray, right: np.ndarray, sample: int) -> None:
        out[sample] = _towards(_stacked(posterior, left, right), reference)

    over_draws(posterior, store)
    mean = out.mean(axis=0, dtype=np.float64)
    for_scores, for_loadings = _orientation(mean[:m], mean[m:], rotation == "varimax")
    for_loadings = for_loadings * latent_scale(posterior)
    for draw in out:
        draw[:m], draw[m:] = draw[:m] @ for_scores, draw[m:] @ for_loadings
    numbers = np.arange(1, components + 1)
    factors = {
        "score": by_draw(posterior, out[:, :m], row=labels(posterior, "row"), component=numbers),
        "loading": by_draw(posterior, out[:, m:], col=labels(posterior, "col"), component=numbers),
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(factors)})
