"""What every diagnostic starts from: the trace, and fixed subsets of its draws and cells."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_lowrank._checks import check_count
from pymc_lowrank.results.posterior import Posterior


def as_posterior(fit: Any) -> Posterior:
    """Accept the result of `complete`, of `Fit.fold_in` or of `pm.sample`."""
    if isinstance(fit, xr.DataTree):
        return Posterior(fit)
    posterior = getattr(fit, "posterior", fit)
    if not isinstance(posterior, Posterior):
        raise TypeError(
            "Expected the result of complete() or the DataTree of pm.sample(), "
            f"not {type(fit).__name__}."
        )
    return posterior


def thinned(posterior: Posterior, most: int) -> slice:
    """Pick at most this many evenly spaced samples, from all chains."""
    # An odd step, because over-relaxed draws alternate about the mean.
    return slice(None, None, -(-posterior.samples // most) | 1)


def some_cells(posterior: Posterior, most: int | None, random_seed: Any = 0) -> np.ndarray:
    """Pick the numbers of at most this many training cells, the same for any model of the data."""
    size = len(posterior.fitted)
    if most is None or size <= check_count("max_cells", most):
        return np.arange(size)
    return np.sort(np.random.default_rng(random_seed).choice(size, most, replace=False))


def value_scale(posterior: Posterior) -> float:
    """Return the size of one working unit in the data's, or 1 if it differs between columns."""
    scale = posterior.constant("scale")
    return 1.0 if np.ptp(scale) else float(scale[0])


def latent_scale(posterior: Posterior) -> float:
    """Return `value_scale` for the latent matrix, which has no units if it goes through a link.

    Margins are laid out so that it has the data's units where they are straight.
    """
    family = posterior.family
    return value_scale(posterior) if family.is_linear or family.table_names else 1.0


def labels(posterior: Posterior, dim: str) -> pd.Index:
    """Return the factors' labels along "row" or "col", fit to be a coordinate."""
    data = posterior.matrix
    return (data.row_labels if dim == "row" else data.col_labels).to_flat_index().rename(dim)


def by_draw(posterior: Posterior, values: np.ndarray, **coords: Any) -> xr.DataArray:
    """Label an array that has all samples on its first axis, and one axis for each coordinate."""
    group = posterior.idata["posterior"]
    coords = {"chain": group["chain"].values, "draw": group["draw"].values, **coords}
    shape = posterior.chains, posterior.draws, *values.shape[1:]
    return xr.DataArray(values.reshape(shape), coords, list(coords))
