"""Tiny models with tame priors, on which a sampler's errors show and NUTS works."""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

from pymc_lowrank import Observations, likelihoods, models
from pymc_lowrank.models import priors


class Geometric(likelihoods.Family):
    """A user's own family: trials up to the first success, with log odds -z."""

    name = "geometric"

    def distribution(self):
        return pm.Geometric.dist(pm.math.sigmoid(-self.z))

    def law(self):
        return stats.geom(special.expit(-self.z))


COUNTS = ("poisson", "negative_binomial", Geometric)


def near(centre, spread=0.3):
    return lambda name, dims: pm.LogNormal(name, np.log(centre), spread, dims=dims)


def table(likelihood, shape, replicate, count_size=2, seed=0):
    """Return a rank-one table with holes, an empty row and perhaps a replicate."""
    rng = np.random.default_rng(seed)
    m, n = shape
    rows, cols = np.nonzero(rng.random((m - 1, n)) < 0.85)
    if replicate:
        rows, cols = np.append(rows, rows[0]), np.append(cols, cols[0])
    z = np.outer(rng.normal(size=m), rng.normal(size=n))[rows, cols]
    values = 1.5 * z + 0.5 * rng.normal(size=len(z))
    if likelihood in ("binary", "ordinal"):
        values = pd.qcut(values, 2 if likelihood == "binary" else 4, labels=False)
    if likelihood in COUNTS:
        values = np.ceil(np.exp(values / 2) * count_size)
    return Observations(rows, cols, values, range(m), range(n))


def small_model(
    builder,
    rank=2,
    shape=(4, 3),
    censored=False,
    features=False,
    replicate=True,
    times=None,
    **options,
):
    """Build a model, with narrow priors wherever `options` gives none, unless `real_defaults`."""
    data = table(options.get("likelihood"), shape, replicate, options.pop("count_size", 2))
    if censored:
        lower, upper = np.quantile(data.values, [0.15, 0.7])
        values = np.clip(data.values, lower, upper)
        data = Observations(data.rows, data.cols, values, data.row_labels, data.col_labels)
        options |= {"lower": lower, "upper": upper}
    if times is not None:
        data = Observations(data.rows, data.cols, data.values, data.row_labels, times)
        data = data.subset(
            (data.cols != 3) & (data.cols < len(times) - 2)
        )  # a blackout, a forecast
    if features:
        rng = np.random.default_rng(1)
        options |= {"row_features": rng.normal(size=(shape[0], 2))}
        options |= {"col_features": rng.normal(size=(shape[1], 1))}
    return _tamed(
        builder, data, rank, {"likelihood": "normal", "columns": "shared", "time": None} | options
    )


def _tamed(builder, data, rank, options):
    chosen, narrow = options.pop("priors", {}), not options.pop("real_defaults", False)
    options = {"noise": "shared" if narrow else None} | options
    present = builder(data, rank, priors=chosen, **options)
    tame = {
        "a": near(5), "b": near(12), "rate": near(0.4), "sigma": near(0.6), "nu": near(4),
        "factor_sd": near(0.8), "U_coef_sd": near(1), "V_coef_sd": near(1),
        "cutpoint_gaps": near(1), "first_cutpoint": lambda name: pm.Normal(name, -1, 0.5),
    }  # fmt: skip
    for dim in ("row", "col"):
        tame |= {f"{dim}_offset_sd": near(0.4), f"{dim}_offset_coef_sd": near(0.4)}
        tame |= {f"{dim}_noise_shape": near(4)}
    for name in ("U", "V", "row_offset", "col_offset", "row_residual", "col_residual"):
        tame |= {f"{name}_start_sd": near(1.5), f"{name}_step_shape": near(4)}
    for dim in ("row", "col"):
        tame |= {f"{dim}_residual_sd": near(0.5), f"{dim}_residual_shape": near(4)}
        tame |= {f"{dim}_residual_spell_sd": near(0.5)}
    if builder is mixture:
        tame |= {"b": near(4), "U_class_closeness": lambda name: pm.Gamma(name, 6, 6)}
    random = [variable.name for variable in present.unobserved_RVs]
    tame = {name: prior for name, prior in tame.items() if name in random and narrow}
    return builder(data, rank, priors=tame | chosen, **options)


def gamma_spectrum(name, dims):
    return pm.Gamma(name, 6, 6 / pm.LogNormal("d_mean", 1, 0.3), dims=dims)


def bounded_spectrum(name, dims):
    return pm.Uniform(name, 1, 4, dims=dims)


def non_centred_spectrum(name, dims):
    return pm.LogNormal("d_size", 1, 0.3) * pm.HalfNormal("d_raw", dims=dims)


def by_hand(data, max_rank, covariate=False, **options):
    """Write a model from the parts, with a shared sd, a mean, and perhaps a cell covariate."""
    with pm.Model() as model:
        cells = models.Cells(data, max_rank, **options)
        sd = pm.LogNormal("sd", -0.3, 0.3, dims="component")
        mean = pm.Normal("mean", 0.3, 0.5, dims="component")
        pm.Normal("U", mean + 0.2, sd, dims=("row", "component"))
        pm.MvNormal("V", np.ones(2), [[1, 0.5], [0.5, 1]], dims=("col", "component"))
        z = cells.product() + cells.offsets()
        if covariate:
            z -= pm.Normal("beta") * np.cos(np.arange(len(data)))
        cells.observe(z)
    return model


def mixed_sides(data, max_rank, in_ball="U", **options):
    """Put one side in the unit ball and make the other Gaussian."""
    with pm.Model() as model:
        cells = models.Cells(data, max_rank, **options)
        for name, dim in ("U", "row"), ("V", "col"):
            if name == in_ball:
                models.UnitBall(name, dims=("component", dim))
            else:
                pm.Normal(name, 0.3, 0.8, dims=(dim, "component"))
        pm.Gamma("d", 3, 1.5, dims="component")
        cells.observe(cells.product() + cells.offsets())
    return model


def ring(size):
    """Return a graph with a ring, a chord and one lone point."""
    graph = np.pad(np.roll(np.eye(size - 1), 1, axis=1), (0, 1))
    graph[0, 2] = 3
    return graph + graph.T


def non_centred(name, dims):
    raw = pm.Normal(f"{name}_raw", dims=dims)
    return (
        raw * pm.HalfCauchy(f"{name}_local", 0.5, dims=dims) * near(1)(f"{name}_size", "component")
    )


def with_potential(name, dims):
    factors = pm.Normal(name, 0, 1, dims=dims)
    pm.Potential(f"{name}_pull", -0.7 * pm.math.abs(factors - 0.4).sum())
    return factors


OWN = {
    "logistic": lambda name, dims: pm.Logistic(
        name, 0.2, near(0.5)(f"{name}_s", "component"), dims=dims
    ),
    "beta": lambda name, dims: pm.Beta(name, 2, 3, dims=dims),
    "truncated": lambda name, dims: pm.TruncatedNormal(
        name, 0.5, 1, lower=-0.3, upper=2, dims=dims
    ),
    "half-normal": priors.half_normal,
    "non-centred": non_centred,
    "simplex": lambda name, dims: pm.Dirichlet(name, np.array([1.5, 2.5, 1]), dims=dims),
    "mv-student-t": lambda name, dims: pm.MvStudentT(
        name, 4, mu=np.ones(3), scale=np.eye(3) + 0.5, dims=dims
    ),
}


def component_first(data, max_rank, **options):
    """Write a horseshoe by hand, laid out as the ball beside it is."""
    with pm.Model() as model:
        cells, dims = models.Cells(data, max_rank, **options), ("component", "col")
        models.UnitBall("U", dims=("component", "row"))
        overall = pm.HalfCauchy("overall", 0.5, dims="component")
        pm.Normal("V", 0, overall[:, None] * pm.HalfCauchy("local", 1, dims=dims), dims=dims)
        pm.Gamma("d", 3, 1.5, dims="component")
        cells.observe(cells.product() + cells.offsets())
    return model


def pymc_fields(data, max_rank, kind, **options):
    """Put one of PyMC's own fields on V."""
    with pm.Model() as model:
        cells, first = models.Cells(data, max_rank, **options), ("component", "col")
        pm.Normal("U", dims=("row", "component"))
        start = pm.Normal.dist(0.3, 1.2)
        sd = kind == "mv-walk" or pm.LogNormal("sd", -0.5, 0.3, dims="component")
        if kind == "walk":
            drift = pm.Normal("drift", 0.2, 0.3, dims="component")
            pm.GaussianRandomWalk("V", drift, sd, init_dist=start, dims=first)
            pm.GaussianRandomWalk("col_offset", 0.1, 0.4, init_dist=start, dims="col")
        elif kind == "ar":
            model.add_coord("lag", range(3))
            rho = pm.Normal("rho", 0.3, 0.3, dims=("component", "lag"))
            pm.AR("V", rho, sd, constant=True, ar_order=2, init_dist=start, dims=first)
        elif kind == "beta-ar":
            pm.AR("V", pm.Beta("rho", 3, 2)[None], sd, ar_order=1, init_dist=start, dims=first)
        elif kind == "mv-walk":
            model.add_coord("component_bis", range(2))
            tau = pm.Wishart("tau", 6, np.eye(2) / 3, dims=("component", "component_bis"))
            start = pm.MvNormal.dist([0.3, 0], [[1, 0.6], [0.6, 1.5]])
            pm.MvGaussianRandomWalk("V", np.zeros(2), tau=tau, init_dist=start, dims=first[::-1])
        elif kind == "car":
            graph = ring(data.shape[1] + 1)[:-1, :-1]
            pm.CAR(
                "V", np.zeros(len(graph)), graph, pm.Beta("alpha", 3, 2), sd[0] ** -2, dims=first
            )
        cells.observe(cells.product() + cells.offsets())
    return model


def mixed_frame(rows=10):
    """Return a table with a column of every kind, and a few holes."""
    rng = np.random.default_rng(2)
    frame = pd.DataFrame(
        {
            "skewed": np.exp(rng.normal(size=rows)),
            "piled": np.resize([0, 0.7, 0, 2.9, 1.3, 0, 0.2, 0, 5.3, 0.94], rows),
            "whole": np.resize([3, 5, 4, 4, 9, 7, 12, 6], rows),
            "yes": np.resize([True, False, False], rows),
            "stage": pd.Categorical(np.resize([*"abcb"], rows), ordered=True),
            "site": np.resize([*"xyzzy"], rows),
        }
    )
    return frame.mask(np.eye(*frame.shape, -2, dtype=bool))


def small_table(builder, columns=None, rows=10, rank=2, **options):
    """Build a model of some columns of `mixed_frame`, with narrow priors unless told otherwise."""
    frame = mixed_frame(rows)
    data = Observations.from_matrix(frame[columns or frame.columns])
    options = {"columns": "variables", "outliers": "keep", "noise": "both"} | options
    return _tamed(builder, data, rank, options)


adaptive, relaxed, bpmf, pmf, mixture = models.BUILDERS.values()
SPECTRA = {
    "half-normal": {"d": priors.half_normal},
    "horseshoe": {"d": priors.horseshoe},
    "multiplicative-gamma": {"d": priors.multiplicative_gamma},
}
