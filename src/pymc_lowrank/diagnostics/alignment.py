"""Factors turned to one orientation in every draw, so that they can be averaged and read."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment

from pymc_lowrank import _memory
from pymc_lowrank._checks import check_choice
from pymc_lowrank.diagnostics.ranks import live_components
from pymc_lowrank.diagnostics.source import as_posterior, by_draw, labels, latent_scale, thinned
from pymc_lowrank.diagnostics.spectrum import balanced, centred, is_centred, over_draws
from pymc_lowrank.kernels.rotations import nearest_orthogonal, varimax
from pymc_lowrank.models.own_priors import CONSTRAINED, ORIENTED
from pymc_lowrank.results.posterior import Posterior

type Rotation = Literal["auto", "principal", "varimax", "none"]

_REFERENCE_DRAWS, _ROUNDS = 30, 3


def _stacked(posterior: Posterior, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Put a draw's balanced row factors on top of its column factors."""
    return np.vstack(balanced(*map(centred, (left, right), is_centred(posterior))))


def _unturned(posterior: Posterior, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Stack a draw's components as they are, largest first, each as long on both sides."""
    left, right = left.astype(np.float64), right.astype(np.float64)
    first, second = (np.linalg.norm(side, axis=0).clip(1e-150) for side in (left, right))
    ratios = np.sqrt(second / first)
    # The same as `is_centred` does to the rank: a constant may belong to the offsets.
    sides = map(centred, (left, right), is_centred(posterior))
    order = np.argsort(-np.prod([np.linalg.norm(side, axis=0) for side in sides], axis=0))
    return np.vstack([left * ratios, right / ratios])[:, order]


def _matched(stacked: np.ndarray, reference: np.ndarray, may_flip: bool) -> np.ndarray:
    """Pick and order the components that are closest to the reference's."""
    products = reference.T @ stacked
    gains = 2 * (np.abs(products) if may_flip else products) - np.vecdot(stacked.T, stacked.T)
    pairs = linear_sum_assignment(gains, maximize=True)
    return stacked[:, pairs[1]] * np.where(may_flip & (products[pairs] < 0), -1, 1)


def _towards(stacked: np.ndarray, reference: np.ndarray) -> np.ndarray:
    # All components take part, since the last live one may swap with the first dead one.
    return stacked @ nearest_orthogonal(stacked.T @ reference)


def _reference(
    posterior: Posterior, first: np.ndarray, align: Callable[..., np.ndarray]
) -> np.ndarray:
    """Find the mean that some draws have once they are aligned to it."""
    reference, draws = first, thinned(posterior, _REFERENCE_DRAWS)
    for _ in range(_ROUNDS):
        aligned = over_draws(posterior, lambda *draw, to=reference: align(*draw[:2], to), draws)
        reference = np.mean(aligned, axis=0)
    return reference


def _orientation(
    rows: np.ndarray, cols: np.ndarray, rotation: str, may_flip: bool
) -> tuple[np.ndarray, ...]:
    """Return the matrices that turn these mean factors into scores and into loadings."""
    stacked = np.vstack([rows, cols])
    principal = np.eye(rows.shape[1])
    if rotation != "none":
        principal = nearest_orthogonal(stacked.T @ np.vstack(balanced(rows, cols)))
    size = np.sqrt(np.mean((rows @ principal) ** 2, axis=0))
    size[size == 0] = 1
    loadings = cols @ principal * size
    turn = varimax(loadings) if rotation == "varimax" else np.eye(len(size))
    turn = turn[:, np.argsort(-np.linalg.norm(loadings @ turn, axis=0), kind="stable")]
    loadings = loadings @ turn
    turn *= np.where(may_flip & (loadings.max(axis=0) < -loadings.min(axis=0)), -1, 1)
    return principal / size @ turn, principal * size @ turn


def aligned_factors(
    fit: Any,
    components: int | None = None,
    *,
    rotation: Rotation = "auto",
) -> xr.DataTree:
    """Align the factors of all draws and chains to their own mean.

    That is by orthogonal Procrustes, or with no rotation by matching their order and signs.
    Intervals from the result describe the factors in this one orientation.

    Parameters
    ----------
    fit : Fit or DataTree
    components : int, optional
        How many to keep. By default, the inferred rank.
    rotation : {"auto", "principal", "varimax", "none"}
        The orientation: principal axes, the one where each component loads on few columns, or the
        one that was sampled. "auto" is "none" if a sparse, non-negative or other prior of your own
        fixes the orientation, and otherwise "principal".

    Returns
    -------
    DataTree
        Its posterior group has `score` (row, component), whose posterior mean has a mean square
        of one, and `loading` (col, component), in the units of `singular_values`. Their product is
        the low-rank part. Components come largest first, each with its largest loading positive.
    """
    check_choice("rotation", rotation, ("auto", "principal", "varimax", "none"))
    posterior = as_posterior(fit)
    kinds = set(posterior.description.sides.values())
    if rotation == "auto":
        rotation = "none" if kinds.intersection(ORIENTED) else "principal"
    is_bounded = CONSTRAINED in kinds or any(f"{name}_lower" in posterior for name in "UV")
    may_flip = rotation != "none" or not is_bounded
    stack = partial(_unturned if rotation == "none" else _stacked, posterior)

    def align(left: np.ndarray, right: np.ndarray, reference: np.ndarray) -> np.ndarray:
        if rotation == "none":
            return _matched(stack(left, right), reference, may_flip)
        return _towards(stack(left, right), reference)

    components, (m, n) = live_components(posterior, components), posterior.shape
    shape, dtype = (posterior.samples, m + n, components), posterior.factor_dtype
    _memory.require(
        np.prod(shape, dtype=float) * dtype.itemsize,
        f"{posterior.samples:,} draws of {components} aligned components",
        "Ask for fewer components, or thin the draws.",
    )
    first = stack(*(side[0] for side in posterior.factors(slice(0, 1))))[:, :components]
    reference, out = _reference(posterior, first, align), np.empty(shape, dtype)

    def store(left: np.ndarray, right: np.ndarray, sample: int) -> None:
        out[sample] = align(left, right, reference)

    over_draws(posterior, store)
    mean = out.mean(axis=0, dtype=np.float64)
    for_scores, for_loadings = _orientation(mean[:m], mean[m:], rotation, may_flip)
    for_loadings = for_loadings * latent_scale(posterior)
    for draw in out:
        draw[:m], draw[m:] = draw[:m] @ for_scores, draw[m:] @ for_loadings
    numbers = np.arange(1, components + 1)
    factors = {
        "score": by_draw(posterior, out[:, :m], row=labels(posterior, "row"), component=numbers),
        "loading": by_draw(posterior, out[:, m:], col=labels(posterior, "col"), component=numbers),
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(factors)})
