"""Angles among the factors, and between them and a known truth."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import linalg

from pymc_lowrank.data.labels import find
from pymc_lowrank.diagnostics.ranks import RANK_DRAWS, live_components
from pymc_lowrank.diagnostics.source import as_posterior, labels, thinned
from pymc_lowrank.diagnostics.spectrum import DIMS, balanced, centred, is_centred, over_draws
from pymc_lowrank.results.posterior import Posterior


def gram(fit: Any, components: int | None = None) -> xr.DataArray:
    """Measure how near to orthonormal the live factors are, as sampled and with no alignment.

    Parameters
    ----------
    fit : Fit or DataTree
    components : int, optional
        How many of each draw's largest components to take. By default, the inferred rank.

    Returns
    -------
    DataArray
        ``U.T @ U`` and ``V.T @ V`` for up to 200 draws, with dims sample, side, component and
        component_bis. Signs are arbitrary, so take ``abs`` before averaging. Factors that
        are not in the unit ball have no set length, and get cosines.
    """
    posterior = as_posterior(fit)
    components = live_components(posterior, components)

    def products(left: np.ndarray, right: np.ndarray, sample: int) -> list[np.ndarray]:
        sizes = np.linalg.norm(left, axis=0) * np.linalg.norm(right, axis=0)
        live = np.argsort(-sizes)[:components]
        sides = [posterior.values(name, slice(sample, sample + 1))[0][:, live] for name in "UV"]
        for i, dim in enumerate(DIMS):
            if posterior.description.sides[dim] != "ball":
                sides[i] = sides[i] / np.linalg.norm(sides[i], axis=0).clip(1e-30)
        return [side.T @ side for side in sides]

    draws, numbers = thinned(posterior, RANK_DRAWS), np.arange(1, components + 1)
    coords = {"sample": np.arange(posterior.samples)[draws], "side": list(DIMS)}
    coords |= {"component": numbers, "component_bis": numbers}
    values = np.array(over_draws(posterior, products, draws), np.float64)
    return xr.DataArray(values, coords, list(coords), name="gram")


def _ordered(posterior: Posterior, table: Any, *dims: str) -> np.ndarray:
    """Put a table's first axes in the fit's order, by label if it has labels."""
    values = np.asarray(table, np.float64)
    if values.ndim != 2 or not np.isfinite(values).all():
        raise ValueError("The truth must be two-dimensional and finite.")
    for axis, dim in enumerate(dims):
        wanted = labels(posterior, dim)
        if isinstance(table, pd.DataFrame):
            values = values.take(find(table.axes[axis].to_flat_index(), wanted, dim), axis)
        elif values.shape[axis] != len(wanted):
            raise ValueError(
                f"The truth has shape {values.shape}, which does not suit a fit of "
                f"{posterior.shape}. Pass the matrix, or a tuple of its row and column factors."
            )
    return values


def _true_bases(posterior: Posterior, truth: Any) -> list[np.ndarray]:
    """Return bases of the truth's two subspaces, scaled and centred as the model's are."""
    if isinstance(truth, tuple) and len(truth) == 2:
        left, right = (_ordered(posterior, *pair) for pair in zip(truth, DIMS, strict=True))
    else:
        vectors, values, right = np.linalg.svd(_ordered(posterior, truth, *DIMS), False)
        left, right = vectors * values, right.T
    right = right / posterior.constant("scale")[:, None]
    sides = balanced(*map(centred, (left, right), is_centred(posterior)))
    values = np.linalg.norm(sides[0], axis=0) * np.linalg.norm(sides[1], axis=0)
    live = values > 1e-6 * values[0]
    if not 0 < live.sum() <= posterior.truncation:
        raise ValueError(
            f"The truth has rank {live.sum()}, and the fit has {posterior.truncation} components. "
            "Pass the matrix without its noise."
        )
    return [side[:, live] for side in sides]


def subspace_angles(fit: Any, truth: Any) -> xr.DataArray:
    """Compute the principal angles between the true subspaces and each draw's leading ones.

    Parameters
    ----------
    fit : Fit or DataTree
    truth : matrix, or tuple of two
        The matrix without noise, or its (row factors, column factors). A DataFrame is matched by
        label. Its rank sets the number of angles.

    Returns
    -------
    DataArray
        Degrees, largest first, for up to 200 draws, with dims sample, side and angle. Zero means
        recovered and 90 means missed.
    """
    posterior = as_posterior(fit)
    bases = _true_bases(posterior, truth)
    size = bases[0].shape[1]

    def angles(left: np.ndarray, right: np.ndarray, _: int) -> np.ndarray:
        found = np.full((2, size), np.pi / 2)  # for directions that the draw lacks altogether
        sides = balanced(*map(centred, (left, right), is_centred(posterior)))
        for out, side, basis in zip(found, sides, bases, strict=True):
            own = linalg.subspace_angles(side[:, :size], basis) if side.any() else []
            out[size - len(own) :] = own
        return np.degrees(found)

    draws = thinned(posterior, RANK_DRAWS)
    coords = {"sample": np.arange(posterior.samples)[draws], "side": list(DIMS)}
    coords["angle"] = np.arange(1, size + 1)
    return xr.DataArray(over_draws(posterior, angles, draws), coords, list(coords), name="degrees")
