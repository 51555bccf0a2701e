"""The step and NUTS sample one `pm.Model`, and must agree on what does not depend on rotation."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from small_models import (
    OWN,
    SPECTRA,
    adaptive,
    bpmf,
    by_hand,
    mixed_sides,
    mixture,
    pmf,
    pymc_fields,
    relaxed,
    ring,
    small_model,
    small_table,
    with_potential,
)

from pymc_lowrank._threads import single_threaded_blas
from pymc_lowrank.graphs.evaluation import Formula, start_point
from pymc_lowrank.inference import LowRankGibbs
from pymc_lowrank.models import priors

pytestmark = pytest.mark.slow

LIMIT = 4.5
QUIET = {"progressbar": False, "compute_convergence_checks": False, "cores": 1, "chains": 1}
SCALARS = ["sigma", "nu", "a", "rate", "beta", "row_offset_sd", "row_noise_shape", "U_coef_sd"]
VECTORS = ["cutpoints", "col_noise", "margin_weights", "measurement_share", "U_class_closeness"]


def narrow(name, dims):
    return pm.HalfNormal(name, 0.5, dims=dims)


def wide_spike(name, dims):
    """A spike and slab whose spike NUTS can leave."""
    share = pm.Beta("share", 2, 2)
    return pm.NormalMixture(name, [1 - share, share], 0, sigma=[0.3, 1.5], dims=dims)


def non_centred_horseshoe(name, dims, scale):
    """The built-in horseshoe, written without the funnel that NUTS sticks in."""
    return pm.Normal("raw", dims=dims) * scale * pm.HalfCauchy("local", 1, dims=dims)


# Compiling NUTS is most of the cost, so most cases try several things at once.
CASES = {
    "adaptive": (adaptive, {"replicate": False}),  # so that the rows are also integrated out
    "narrow-half-normal": (adaptive, {"priors": {"d": narrow}, "replicate": False}),
    "relaxed-student-t": (relaxed, {"likelihood": "student_t", "noise": "both"}),
    "bpmf-censored": (bpmf, {"censored": True, "features": True}),
    "pmf-binary": (pmf, {"likelihood": "binary"}),
    "ard-monotone": (pmf, {"likelihood": "monotone", "priors": {"factor_sd": priors.ard}}),
    "horseshoe-ordinal": (adaptive, {"likelihood": "ordinal", "priors": SPECTRA["horseshoe"]}),
    "gamma-features": (adaptive, {"features": True, "priors": SPECTRA["multiplicative-gamma"]}),
    "covariate": (by_hand, {"covariate": True}),
    "poisson": (relaxed, {"likelihood": "poisson"}),
    "negative-binomial": (pmf, {"likelihood": "negative_binomial", "noise": "col"}),
    "ball-and-gaussian": (mixed_sides, {}),
    "mixed-columns": (relaxed, {"noise": "col"}),
    "mixture": (mixture, {"rank": 1, "replicate": False}),
    "horseshoe-laplace": (pmf, {"priors": {"U": priors.laplace, "V": priors.horseshoe}, "rank": 1}),
    "slab-student-t": (
        relaxed,
        {"priors": {"U": priors.student_t, "V": wide_spike}, "rank": 1},
    ),
    "non-negative-potential": (pmf, {"priors": {"U": priors.non_negative, "V": with_potential}}),
    "any-density": (
        adaptive,
        {"priors": {"U": OWN["beta"], "V": OWN["logistic"], "d": priors.cumulative_shrinkage}},
    ),
    "time-and-graph": (pmf, {"time": "col", "row_graph": ring(5), "rank": 1, "replicate": False}),
    "pymc-car": (pymc_fields, {"kind": "car"}),
    "default-priors": (pmf, {"real_defaults": True, "shape": (8, 6)}),
}


@cache
def model_of(case):
    builder, options = CASES[case]
    if case == "mixed-columns":
        return small_table(builder, rank=1, **options)
    return small_model(builder, **{"shape": (5, 4)} | options)


def invariants(draws):
    """Give bounded functions of every cell's latent value, and of the identified parameters."""
    product = (draws.U * draws.get("d", 1) * draws.V).sum("component")
    z = (product + draws.get("row_offset", 0) + draws.col_offset).transpose("draw", "row", "col")
    z, product = (cells.values.reshape(draws.sizes["draw"], -1) for cells in (z, product))
    if "link" in draws:
        knots = model_of("ard-monotone")["link_knots"].get_value()
        z = np.array(
            [np.interp(*pair) for pair in zip(z, [knots] * len(z), draws.link, strict=True)]
        )
    parts = [z, z**2, np.log((product**2).mean(axis=1))]
    parts += [draws[name].values.reshape(len(z), -1) for name in SCALARS + VECTORS if name in draws]
    return np.arctan(np.column_stack(parts))


def estimate(draws):
    values = invariants(draws)
    return values.mean(axis=0), array_stats.mcse(values.T[:, None], method="mean")


def disagreement(first, second):
    return np.abs(first[0] - second[0]) / np.hypot(first[1], second[1])


@cache
@single_threaded_blas()
def nuts(case):
    model = model_of(case)
    if case == "horseshoe-laplace":
        chosen = CASES[case][1]["priors"] | {"V": non_centred_horseshoe}
        model = small_model(pmf, 1, (5, 4), priors=chosen)
    rng = np.random.default_rng(0)
    saddle = {name: value for name, value in start_point(model).items() if name[0] in "UV"}
    initvals = {name: value + 0.3 * rng.normal(size=value.shape) for name, value in saddle.items()}
    with model:
        step = pm.NUTS(target_accept=0.85, max_treedepth=6)
        # The step is compiled already. What else `sample` evaluates is not worth compiling.
        options = {"compile_kwargs": {"mode": "FAST_COMPILE"}, "random_seed": 1, **QUIET}
        idata = pm.sample(1200, tune=300, step=step, initvals=initvals, **options)
    assert "tree_depth" in idata.sample_stats
    assert "mcem_sigma" not in idata.sample_stats
    return estimate(idata.posterior.to_dataset().isel(chain=0))


@cache
@single_threaded_blas()
def gibbs(case, scheme="blocked", draws=3000):
    model = model_of(case)
    if case == "covariate":
        idata = pm.sample(draws, tune=300, model=model, random_seed=1, **QUIET)
        assert {"tree_depth", "mcem_sigma"} <= set(idata.sample_stats)
        return estimate(idata.posterior.to_dataset().isel(chain=0))
    step, point = LowRankGibbs(model=model, scheme=scheme, rng=1), start_point(model)
    read, kept = Formula(model.unobserved_value_vars), []
    for _ in range(100 + draws):
        point, _ = step.step(point)
        kept.append(read(point))
    names = [variable.name for variable in model.unobserved_value_vars]
    variables = {
        name: (("draw", *model.named_vars_to_dims.get(name, ())), np.array(values))
        for name, values in zip(names, zip(*kept[100:], strict=True), strict=True)
        if name in model.named_vars
    }
    return estimate(xr.Dataset(variables))


@pytest.mark.parametrize("case", CASES)
def test_the_step_agrees_with_nuts(case):
    both = case in ("adaptive", "relaxed-student-t", "bpmf-censored", "pmf-binary")
    for scheme in ["blocked", "elementwise"][: 1 + both]:
        assert disagreement(gibbs(case, scheme), nuts(case)).max() < LIMIT, scheme
    if case == "narrow-half-normal":
        # The comparison can fail: under the default prior the product is far larger.
        size = 2 * 5 * 4
        default, narrowed = (
            np.array(found)[:, size] for found in (gibbs("adaptive", "blocked"), nuts(case))
        )
        assert disagreement(default, narrowed) > 2 * LIMIT
