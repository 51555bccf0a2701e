"""Traces with a known spectrum and independent draws, each in an arbitrary basis."""

import numpy as np
import xarray as xr
from scipy.stats import ortho_group


def orthonormal(rng, size, count):
    """Return orthonormal columns with zero mean."""
    columns = rng.normal(size=(size, count))
    return np.linalg.qr(columns - columns.mean(axis=0))[0]


def planted(
    values=(60, 40, 25, 0.5, 0.1), *, shape=(40, 30), chains=2, draws=200, sigma=1.0, spread=0.02,
    rotate=True, observed=None, traits=("normal",), seed=0,
):  # fmt: skip
    """Return (idata, row vectors, column vectors). The first two do not depend on `rotate`."""
    rng, (m, n), rank = np.random.default_rng(seed), shape, len(values)
    left, right = orthonormal(rng, m, rank), orthonormal(rng, n, rank)
    rows, cols = np.nonzero(np.ones(shape) if observed is None else observed)
    x = (left * values @ right.T)[rows, cols] + sigma * rng.normal(size=len(rows))
    noise = sigma * np.exp(0.02 * rng.normal(size=(chains, draws)))
    u, v = (
        (side + spread * rng.normal(size=(chains, draws, *side.shape))) * np.sqrt(values)
        for side in (left, right)
    )
    if rotate:
        turns = ortho_group.rvs(rank, chains * draws, rng).reshape(chains, draws, rank, rank)
        stretch = rng.uniform(0.5, 2, (chains, draws, 1, rank))
        u, v = u @ turns * stretch, v @ turns / stretch
    sample = "chain", "draw"
    posterior = {
        "U": ((*sample, "row", "component"), u),
        "V": ((*sample, "col", "component"), v),
        "sigma": (sample, noise),
    }
    coords = {"chain": range(chains), "draw": range(draws)}
    coords |= {"row": [f"r{i}" for i in range(m)], "col": [f"c{j}" for j in range(n)]}
    constants = {"row_index": ("cell", rows), "col_index": ("cell", cols)}
    constants |= {"loc": ("col", np.zeros(n)), "scale": ("col", np.ones(n))}
    constants["traits"] = ("trait", np.ones(len(traits)))
    groups = {
        "posterior": xr.Dataset(posterior, coords),
        "constant_data": xr.Dataset(constants, {"trait": list(traits)}),
        "observed_data": xr.Dataset({"x": ("cell", x)}),
    }
    return xr.DataTree.from_dict(groups), left, right


def products(idata):
    """Return every draw's matrix, as chains x draws x rows x columns."""
    draws = idata["posterior"]
    return draws["U"].values @ draws["V"].values.swapaxes(-1, -2)


def with_mcem(idata, tune=20):
    """Freeze sigma at another value in each chain, and record the path there."""
    sigma = idata["posterior"]["sigma"]
    sigma.values[:] = 1 + 0.3 * np.arange(len(sigma))[:, None]
    stats = {"mcem_sigma": sigma, "mcem_a": sigma * 2, "mcem_b": sigma * np.nan}
    idata["sample_stats"] = xr.Dataset(stats)
    path = xr.Dataset(stats).isel(draw=slice(tune))
    idata["warmup_sample_stats"] = path * (1 + 0.8 ** path["draw"])
    return idata
