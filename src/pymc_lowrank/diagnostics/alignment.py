"""Factors turned to one orientation in every draw, so that they can be averaged and read."""

from typing import Any, Literal

import numpy as np
import xarray as xr

from pymc_lowrank import _memory
from pymc_lowrank.diagnostics.ranks import live_components
from pymc_lowrank.diagnostics.source import as_posterior, by_draw, labels, latent_unit, thinned
from pymc_lowrank.diagnostics.spectrum import balanced, centred, is_centred, over_draws
from pymc_lowrank.inference.posterior import Posterior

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


def _turned(
    posterior: Posterior, left: np.ndarray, right: np.ndarray, reference: np.ndarray | None
) -> np.ndarray:
    """Stack a draw's balanced factors, and rotate them as near to the reference as they go."""
    stacked = np.vstack(balanced(*map(centred, (left, right), is_centred(posterior))))
    if reference is None:
        return stacked
    # All components take part, since the last live one may swap with the first dead one.
    return stacked @ _nearest_orthogonal(stacked.T @ reference)


def _reference(posterior: Posterior, components: int) -> np.ndarray:
    """Find the mean that some draws have once aligned to it, on its principal axes."""
    first = (side[0] for side in posterior.factors(slice(0, 1)))
    reference = _turned(posterior, next(first), next(first), None)[:, :components]
    for _ in range(_ROUNDS):
        turned = over_draws(
            posterior,
            lambda left, right, _, target=reference: _turned(posterior, left, right, target),  # type: ignore[misc]
            thinned(posterior, _REFERENCE_DRAWS),
        )
        reference = np.vstack(balanced(*np.split(np.mean(turned, axis=0), posterior.shape[:1])))
    return reference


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
    if rotation not in ("principal", "varimax"):
        raise ValueError(f'rotation must be "principal" or "varimax", not {rotation!r}.')
    posterior = as_posterior(fit)
    components, (m, n) = live_components(posterior, components), posterior.shape
    shape, dtype = (posterior.samples, m + n, components), posterior.factor_dtype
    _memory.require(
        np.prod(shape, dtype=float) * dtype.itemsize,
        f"{posterior.samples:,} draws of {components} aligned components",
        "Ask for fewer components, or thin the draws.",
    )
    reference = _reference(posterior, components)
    size = np.sqrt(np.mean(reference[:m] ** 2, axis=0))
    size[size == 0] = 1
    loadings = reference[m:] * size
    turn = _varimax(loadings) if rotation == "varimax" else np.eye(components)
    turn = turn[:, np.argsort(-np.linalg.norm(loadings @ turn, axis=0), kind="stable")]
    loadings = loadings @ turn
    turn *= np.where(loadings.max(axis=0) < -loadings.min(axis=0), -1, 1)
    for_scores, for_loadings = turn / size[:, None], turn * size[:, None] * latent_unit(posterior)
    out = np.empty(shape, dtype)

    def store(left: np.ndarray, right: np.ndarray, sample: int) -> None:
        turned = _turned(posterior, left, right, reference)
        out[sample, :m], out[sample, m:] = turned[:m] @ for_scores, turned[m:] @ for_loadings

    over_draws(posterior, store)
    numbers = np.arange(1, components + 1)
    factors = {
        "score": by_draw(posterior, out[:, :m], row=labels(posterior, "row"), component=numbers),
        "loading": by_draw(posterior, out[:, m:], col=labels(posterior, "col"), component=numbers),
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(factors)})
