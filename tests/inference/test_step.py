"""The step as PyMC meets it: assignment, seeds, processes, starts and refusals."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymc.sampling.mcmc import assign_step_methods
from scipy import optimize, stats
from small_models import by_hand, small_model

from pymc_lowrank import models, synthetic
from pymc_lowrank.graphs.evaluation import Formula, start_point
from pymc_lowrank.inference import LowRankGibbs
from pymc_lowrank.inference.gibbs import mcem
from pymc_lowrank.inference.gibbs.conditional import Conditional
from pymc_lowrank.inference.gibbs.symbols import Symbols
from pymc_lowrank.models.structure import Structure

QUIET = {"progressbar": False, "compute_convergence_checks": False}
DATA = synthetic.low_rank(40, 30, 2, noise=0.3, random_seed=0)


def assigned(model):
    methods = assign_step_methods(model)[1]
    return {model.values_to_rvs[v].name: m.name for m, values in methods.items() for v in values}


def run(model, draws=40, point=None, **options):
    step, point = LowRankGibbs(model=model, rng=1, **options), point or start_point(model)
    for _ in range(draws):
        point, _ = step.step(point)
    names = [variable.name for variable in model.unobserved_value_vars]
    return dict(zip(names, Formula(model.unobserved_value_vars)(point), strict=True))


@pytest.mark.parametrize("builder", models.BUILDERS.values())
def test_pymc_gives_every_variable_of_a_builder_to_the_step(builder):
    takes_features = builder is not models.mixture
    model = builder(DATA.train, 3, likelihood="student_t", mask_features=takes_features)
    assert set(assigned(model).values()) == {"low_rank_gibbs"}


def test_pymc_keeps_what_the_step_does_not_recognise():
    model = small_model(by_hand, covariate=True)
    methods = assigned(model)
    assert methods.pop("beta") == "nuts"
    assert set(methods.values()) == {"low_rank_gibbs"}
    described = LowRankGibbs(model=model).methods
    assert described.keys() == methods.keys()
    assert (described["U"], described["mean"], described["sd"]) == (
        "blocked Gibbs",
        "conjugate Gibbs",
        "slice",
    )


def test_factors_with_an_unknown_prior_go_to_nuts():
    with pm.Model() as model:
        cells = models.Cells(DATA.train, 2)
        pm.ZeroSumNormal("U", dims=("component", "row"))  # which joins the rows
        pm.Normal("V", dims=("col", "component"))
        cells.observe(cells.product())
    assert set(assigned(model).values()) == {"nuts"}
    with pytest.raises(ValueError, match="U must be a UnitBall"):
        LowRankGibbs(model=model)


def test_a_term_added_to_the_factors_later_is_obeyed_or_refused():
    with models.pmf(DATA.train, 2) as model:
        pm.Potential("smooth", -(model["U"].sum(axis=0) ** 4).sum())
        with pytest.raises(ValueError, match=r"U must .* rows are independent"):
            LowRankGibbs()
    with models.pmf(DATA.train, 2) as model:
        pm.Potential("cap", pm.math.switch(model["U"] < 0.5, 0, -np.inf))
    assert 0.4 < run(model)["U"].max() < 0.5


def test_a_term_added_to_the_spectrum_later_is_obeyed():
    with models.adaptive_spectral(DATA.train, 3) as model:
        pm.Potential("cap", pm.math.switch(model["d"].max() < 12, 0, -np.inf))
    assert 10 < run(model)["d"].max() < 12 < run(models.adaptive_spectral(DATA.train, 3))["d"].max()


def test_a_spectrum_that_can_be_negative_is_refused():
    model = models.adaptive_spectral(DATA.train, 2, priors={"d": models.priors.normal})
    with pytest.raises(ValueError, match="positive"):
        LowRankGibbs(model=model)


def test_a_variable_given_to_the_step_is_never_dropped():
    model = small_model(by_hand, covariate=True)
    with pytest.raises(ValueError, match="no correct update for beta"):
        LowRankGibbs(model.free_RVs, model=model)


def test_variables_kept_from_the_step_are_left_alone():
    model = models.bpmf(DATA.train, 2)
    kept = {"sigma", "row_offset", "U_precision"}
    own = [rv for rv in model.free_RVs if rv.name not in kept]
    after = run(model, vars=own)
    for name, start in start_point(model).items():
        is_kept = (
            model.values_to_rvs[next(v for v in model.value_vars if v.name == name)].name in kept
        )
        assert np.array_equal(after[name], start) == is_kept, name


def test_an_intervention_is_sampled_as_such():
    model = pm.do(models.adaptive_spectral(DATA.train, 3), {"sigma": 100.0})
    assert set(assigned(model).values()) == {"low_rank_gibbs"}
    after = run(model, draws=100)
    product = after["U"].T * after["d"] @ after["V"]
    assert abs(np.corrcoef(product.ravel(), DATA.truth.ravel())[0, 1]) < 0.5


@pytest.mark.parametrize(
    "options, message",
    [({"scheme": "block"}, "scheme"), ({"sweeps": 0}, "sweeps"), ({"threads": 1.5}, "threads")],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        LowRankGibbs(model=models.pmf(DATA.train, 2), **options)


def test_a_given_start_is_kept_and_a_bad_one_is_named():
    model = models.adaptive_spectral(DATA.train, 2, priors={"sigma": 1e-3})
    point = {name: value for name, value in run(model).items() if name in start_point(model)}
    mirrored = point | {name: -point[name] for name in ("U_ball__", "V_ball__")}
    after = run(model, draws=10, point=mirrored)
    assert (np.sum(after["U_ball__"] * point["U_ball__"], axis=1) < 0).all()
    with pytest.raises(ValueError, match="starting value of d"):
        run(model, point=point | {"d_log__": np.array([np.nan, 0])})


def test_one_seed_gives_the_same_draws_in_threads_and_in_processes():
    model = models.adaptive_spectral(synthetic.power_law(300, 200, 60_000, 3, random_seed=0), 4)

    def sample(threads, **options):
        step = LowRankGibbs(model=model, threads=threads)
        idata = pm.sample(
            4, tune=6, chains=2, step=step, model=model, random_seed=1, **QUIET | options
        )
        return idata.posterior.to_dataset()

    # Threads first: a fork after them must not hang.
    first = sample(3, cores=1)
    assert not np.allclose(*first.sigma)
    assert first.equals(sample(1, cores=2, mp_ctx="fork"))
    assert first.equals(sample(2, cores=2, mp_ctx="spawn"))


def test_monte_carlo_em_finds_the_noise_and_then_holds_it():
    with models.adaptive_spectral(DATA.train, 6, defaults="paper"):
        step = LowRankGibbs(scheme="elementwise", hyperparameters="mcem")
        options = {"chains": 1, "discard_tuned_samples": False, "random_seed": 1}
        idata = pm.sample(10, tune=150, step=step, **options, **QUIET)
    for name in ("sigma", "a", "b"):
        path = idata.warmup_sample_stats[f"mcem_{name}"].values[0]
        assert len(set(path[-20:])) == 20
        np.testing.assert_allclose(idata.posterior[name], path[-1])
    assert idata.posterior.sigma.mean() == pytest.approx(0.3, rel=0.1)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(0.05, 30), st.floats(-8, 8), st.integers(0, 1000))
def test_the_m_step_agrees_with_a_numerical_optimiser(shape, log_rate, seed):
    rng = np.random.default_rng(seed)
    draws, squares = rng.gamma(shape, np.exp(-log_rate), (7, 40)), rng.uniform(50, 90, 7)
    window = np.empty(0)
    for gamma, total in zip(draws, squares, strict=True):
        state = {"gamma": gamma, "x.squares": total}
        window = mcem.maximise(state, ["sigma", "a", "b"], 100, window)

    def loss(logs):
        sigma, a, b = np.exp(logs)
        prior = stats.gamma.logpdf(draws[-5:], a, scale=1 / b).mean()
        return np.log(sigma) + squares[-5:].mean() / 200 / sigma**2 - prior

    best = optimize.minimize(loss, [0, np.log(shape), log_rate], method="BFGS", jac="3-point")
    np.testing.assert_allclose([state[k] for k in ("sigma", "a", "b")], np.exp(best.x), rtol=1e-3)


def test_the_m_step_bounds_the_shape_when_all_components_look_alike():
    assert mcem.fit_gamma(2.0, np.log(2.0)) == (mcem.LARGEST_SHAPE, mcem.LARGEST_SHAPE / 2)


@pytest.mark.parametrize(
    "prior, name, expected",
    [
        ("horseshoe", "d", True),
        ("horseshoe", "d_local", True),
        ("multiplicative_gamma", "d_ratio", False),
    ],
)
def test_only_independent_entries_are_sliced_all_at_once(prior, name, expected):
    model = models.adaptive_spectral(DATA.train, 3, priors={"d": getattr(models.priors, prior)})
    assert Conditional(Symbols(Structure(model)), model[name]).is_separable == expected


def test_a_step_that_is_used_again_follows_set_data():
    model = models.pmf(DATA.train, 2, priors={"sigma": 0.3})
    step, options = LowRankGibbs(model=model), {"tune": 5, "chains": 1, "random_seed": 1} | QUIET
    before = pm.sample(5, step=step, model=model, **options).posterior
    pm.set_data({"sigma": 3.0, "loc": np.ones(30)}, model)
    reused, fresh = (
        pm.sample(5, step=each, model=model, **options).posterior
        for each in (step, LowRankGibbs(model=model))
    )
    assert reused.equals(fresh) and not reused.equals(before)


def test_a_prior_that_starts_the_rates_high_does_not_lose_the_signal():
    start_high = {"b": lambda name, scale: pm.LogNormal(name, np.log(scale / 100), 2)}
    model = models.adaptive_spectral(DATA.train, 6, priors=start_high)
    step, start = LowRankGibbs(model=model, sweeps=40), start_point(model)
    for seed in range(8):
        step.setup_chain(np.random.default_rng(seed), 1, 1)
        assert np.exp(step.step(start)[0]["sigma_log__"]) < 0.5
