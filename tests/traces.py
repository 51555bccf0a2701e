"""Traces made by hand, so that prediction can be tested without sampling.

They have `traits` and no description, so that a test can add a variable by its name alone.
"""

import numpy as np
import xarray as xr
from scipy import stats

from pymc_lowrank import synthetic

LIKELIHOODS = ["normal", "student_t", "monotone", "binary", "ordinal"]
COUNTS = ["poisson", "negative_binomial"]


def fake_trace(
    likelihood="normal", *, shape=(12, 9), rank=3, draws=20, spread=0.2, seed=0, dtype=float,
    uneven_noise=True, traits=(), constants=None,
):  # fmt: skip
    """Return (idata, observations): two chains scattered about one point, in rotated bases."""
    rng = np.random.default_rng(seed)
    m, n = shape

    def around(*size):
        return rng.normal(size=size) + spread * rng.standard_normal((2, draws, *size), dtype)

    def positive(*size):
        return np.exp(0.3 * around(*size))

    signs = rng.choice([-1, 1], (2, draws, 1, rank))
    by_draw = {
        "U": (("row", "component"), (around(m, rank) * signs).astype(dtype)),
        "V": (("col", "component"), (around(n, rank) * signs).astype(dtype)),
        "d": (("component",), positive(rank) / rank**0.5),
        "row_offset": (("row",), around(m)),
        "col_offset": (("col",), around(n)),
        "row_offset_mean": ((), 0.3 * around()),
        "row_offset_sd": ((), positive()),
        "col_offset_mean": ((), 0.3 * around()),
        "col_offset_sd": ((), positive()),
        "sigma": ((), 0.5 * positive()),
    }
    data = synthetic.low_rank(m, n, 2, random_seed=seed).train
    x = data.values
    fixed = {
        "row_index": ("cell", data.rows),
        "col_index": ("cell", data.cols),
        "loc": ("col", rng.normal(size=n)),
        "scale": ("col", rng.uniform(0.5, 2, n)),
        "traits": ("trait", np.ones(1 + len(traits))),
    }
    if uneven_noise:
        by_draw |= {"row_noise": (("row",), positive(m)), "col_noise": (("col",), positive(n))}
        by_draw |= {f"{dim}_noise_shape": ((), 4 * positive()) for dim in ("row", "col")}
    if likelihood == "student_t":
        by_draw["nu"] = ((), 3 + positive())
    elif likelihood == "monotone":
        fixed["link_knots"] = ("knot", np.linspace(-3, 3, 7))
        by_draw["link"] = (("knot",), np.cumsum(positive(7) ** 3, axis=-1) / 2 - 2)
    elif likelihood in COUNTS:
        fixed |= {"loc": ("col", np.ones(n)), "scale": ("col", np.ones(n))}
        if likelihood == "poisson":
            del by_draw["sigma"]
            fixed["sigma"] = (), 1.0
    elif likelihood in ("binary", "ordinal"):
        levels = np.array([0.0, 1.0] if likelihood == "binary" else [1.0, 2.0, 4.0, 5.0])
        x = rng.integers(len(levels), size=len(data))
        data = type(data)(
            data.rows, data.cols, levels[x], data.row_labels, data.col_labels, data.layout
        )
        del by_draw["sigma"]
        fixed |= {"sigma": ((), 1.0), "levels": ("level", levels)}
        fixed |= {"loc": ("col", np.zeros(n)), "scale": ("col", np.ones(n))}
        if likelihood == "binary":
            fixed["cutpoints"] = ("cut", [0.0])
        else:
            by_draw["cutpoints"] = (("cut",), np.cumsum(positive(3), axis=-1) - 2)
    posterior = {name: (("chain", "draw", *dims), v) for name, (dims, v) in by_draw.items()}
    coords = {"chain": [0, 1], "draw": range(draws), "row": range(m), "col": range(n)}
    groups = {
        "posterior": xr.Dataset(posterior, coords),
        "constant_data": xr.Dataset(fixed | (constants or {}), {"trait": [likelihood, *traits]}),
        "observed_data": xr.Dataset({"x": ("cell", x)}),
    }
    return xr.DataTree.from_dict(groups), data


def dense(idata):
    """Return every cell's z and noise scale, as rows x columns x samples, the slow plain way."""
    draws = idata["posterior"].to_dataset()
    z = (draws.U * draws.d * draws.V).sum("component") + draws.row_offset + draws.col_offset
    precision = draws.get("row_noise", 1.0) * draws.get("col_noise", 1.0)
    sd = draws.get("sigma", 1.0) / np.sqrt(precision) + 0 * z
    return tuple(
        v.transpose("row", "col", "chain", "draw").values.reshape(
            z.sizes["row"], z.sizes["col"], -1
        )
        for v in (z, sd)
    )


def every_cell(data):
    """Return the positions of all cells, row by row."""
    return np.indices(data.shape).reshape(2, -1)


def flat(idata, name):
    """Return a variable with one line per sample, whether it is drawn or constant."""
    draws = idata["posterior"]
    samples = draws.sizes["chain"] * draws.sizes["draw"]
    if name in draws:
        return draws[name].values.reshape(samples, *draws[name].shape[2:])
    fixed = idata["constant_data"][name].values
    return np.broadcast_to(fixed, (samples, *fixed.shape))


def _units(idata):
    return (idata["constant_data"][name].values[:, None] for name in ("loc", "scale"))


def expected(idata):
    """Return every cell's expected value, as rows x columns x samples."""
    z, sd = dense(idata)
    if "levels" in idata["constant_data"]:
        levels = idata["constant_data"]["levels"].values
        above = stats.norm.cdf((z[..., None] - flat(idata, "cutpoints")) / sd[..., None])
        return levels[0] + above @ np.diff(levels)
    if "link" in idata["posterior"]:
        links = zip(z.T, flat(idata, "link_knots"), flat(idata, "link"), strict=True)
        z = np.array([np.interp(*link) for link in links]).T
    loc, scale = _units(idata)
    return loc + scale * z


def recorded_cdf(idata, x):
    """Return P(X <= x) for a matrix of values, as rows x columns x samples."""
    z, sd = dense(idata)
    if "levels" in idata["constant_data"]:
        edges = np.pad(flat(idata, "cutpoints"), [(0, 0), (0, 1)], constant_values=np.inf)
        return stats.norm.cdf(
            edges.T[idata["constant_data"]["levels"].values.searchsorted(x)], z, sd
        )
    noise = stats.t(flat(idata, "nu")) if "nu" in idata["posterior"] else stats.norm()
    _, scale = _units(idata)
    return noise.cdf((x[..., None] - expected(idata)) / (scale * sd))
