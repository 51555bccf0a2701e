"""The diagnostics on real runs of the sampler."""

import warnings

import numpy as np
import pymc as pm
import pytest

import pymc_lowrank as plr
from pymc_lowrank import diagnostics, synthetic

DATA = synthetic.low_rank(80, 60, 3, noise=0.5, missing=0.4, random_seed=0)


def short_fit(data, model="adaptive", **options):
    options = {"max_rank": 8, "tune": 150, "draws": 20, "chains": 1} | options
    with warnings.catch_warnings(action="ignore", category=plr.ConvergenceWarning):
        return plr.complete(data, model, random_seed=0, progressbar=False, **options)


def sample(model, draws, tune, **options):
    options |= {"chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}
    return pm.sample(draws, tune=tune, model=model, compute_convergence_checks=False, **options)


@pytest.mark.parametrize("model", plr.models.BUILDERS)
def test_every_model_is_read_from_a_plain_trace(model):
    idata = sample(plr.models.BUILDERS[model](DATA.train, 6), 50, 120)
    summary = diagnostics.summary(idata)
    assert summary.rank.inferred == (model != "pmf")
    assert summary.rank.estimate == (6 if model == "pmf" else 3)
    assert diagnostics.subspace_angles(idata, DATA.truth).mean() < 15
    leading = diagnostics.singular_values(idata).mean(("chain", "draw"))[:3]
    np.testing.assert_allclose(leading, np.linalg.svd(DATA.truth, compute_uv=False)[:3], rtol=0.1)
    assert abs(diagnostics.score(idata, DATA.test)["coverage"] - 0.9) < 0.04


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (synthetic.low_rank(80, 60, 0, random_seed=0).matrix, 0),
        (synthetic.low_rank(80, 60, 3, noise=0, random_seed=0).matrix, 3),
        (synthetic.power_law(300, 200, 8000, 3, noise=0.5, exponent=0.9, random_seed=0), 3),
    ],
    ids=["pure noise", "noiseless", "power law"],
)
def test_the_rank_is_found_in_hard_cases(data, expected):
    assert short_fit(data).rank == expected


def test_bpmf_finds_the_rank_of_data_with_little_noise():
    data = synthetic.low_rank(60, 40, 3, noise=0.02, missing=0.3, random_seed=0)
    assert short_fit(data.matrix, "bpmf", max_rank=16).rank == 3


def test_the_log_likelihood_is_pymcs():
    fit = short_fit(DATA.matrix, likelihood="student_t", noise="row", tune=10, draws=3)
    theirs = pm.compute_log_likelihood(fit.idata.copy(), model=fit.model, progressbar=False)
    ours = diagnostics.log_likelihood(fit, max_cells=None)
    np.testing.assert_allclose(
        ours["log_likelihood"]["x"], theirs["log_likelihood"]["x"], atol=1e-3
    )


def test_mcem_is_recognised_in_a_plain_trace():
    model = plr.models.adaptive_spectral(DATA.train, 6)
    step = plr.inference.LowRankGibbs(hyperparameters="mcem", model=model)
    summary = diagnostics.summary(sample(model, 10, 30, step=step))
    assert "sigma" not in summary.table.index
    assert "froze sigma, a, b" in summary.verdict


def test_complete_warns_when_and_only_when_the_summary_fails():
    options = {"max_rank": 4, "random_seed": 0, "progressbar": False}
    with warnings.catch_warnings(action="error", category=plr.ConvergenceWarning):
        assert plr.complete(DATA.matrix, **options).summary().converged
    with pytest.warns(plr.ConvergenceWarning, match="Not converged"):
        assert not plr.complete(DATA.matrix, tune=2, draws=20, **options).summary().converged
