import arviz as az
import numpy as np
import pytest
from diagnostics.planted import planted, products, with_mcem
from scipy import stats
from traces import fake_trace

from pymc_lowrank import diagnostics


def test_rotations_change_no_invariant():
    plain, turned = (diagnostics.invariants(planted(rotate=r, draws=20)[0]) for r in (False, True))
    assert set(plain["posterior"]) == {"sigma", "singular_value", "log_likelihood", "prediction"}
    for name, values in plain["posterior"].items():
        np.testing.assert_allclose(turned["posterior"][name], values, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("change", ["signs", "order", "rotation"])
def test_chains_that_differ_by_a_symmetry_raise_no_alarm(change):
    idata, *_ = planted(rotate=False)
    turn = {
        "signs": np.diag([-1, 1, -1, 1, -1]),
        "order": np.eye(5)[::-1],
        "rotation": stats.ortho_group.rvs(5, random_state=0),
    }[change]
    for name in "UV":
        idata["posterior"][name].values[1] @= turn
    assert az.rhat(idata["posterior"]["U"].isel(row=slice(4))).max() > 1.5
    summary = diagnostics.summary(idata)
    assert summary.converged
    assert summary.verdict.startswith("Converged")


def test_the_statistics_are_arvizs():
    summary = diagnostics.summary(planted()[0])
    theirs = az.summary(summary.invariants, round_to="none")
    for column in "mean", "ess_bulk", "r_hat":
        np.testing.assert_allclose(summary.table[column], theirs.loc[summary.table.index, column])
    assert summary.max_rhat == pytest.approx(theirs["r_hat"].max())
    assert summary.min_ess == pytest.approx(theirs["ess_bulk"].min())


def test_the_log_likelihood_is_the_sum_over_the_observations():
    idata, *_ = planted()
    z, sigma = products(idata).reshape(2, 200, -1), idata["posterior"]["sigma"].values[..., None]
    expected = stats.norm.logpdf(idata["observed_data"]["x"], z, sigma).sum(axis=-1)
    found = diagnostics.invariants(idata)["posterior"]["log_likelihood"]
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("stuck", [[1], [0, 1]])
def test_a_stuck_chain_is_named(stuck):
    idata, *_ = planted()
    for variable in idata["posterior"].values():
        variable.values[stuck] = variable.values[0, 0]
    summary = diagnostics.summary(idata)
    assert not summary.converged
    assert f"Chain {stuck[0]} is stuck" in summary.verdict


def test_chains_in_different_modes_are_told_from_slow_ones():
    idata, *_ = planted()
    idata["posterior"]["U"].values[1] *= 1.5
    assert "settled in different places" in diagnostics.summary(idata).verdict


def test_a_slow_sigma_fails_and_the_predictions_are_vouched_for():
    idata, *_ = planted()
    idata["posterior"]["sigma"].values[:] = np.repeat(idata["posterior"]["sigma"][:, :25], 8, 1)
    summary = diagnostics.summary(idata)
    assert not summary.converged
    assert "sigma has" in summary.verdict
    assert "predicted cells pass" in summary.verdict


@pytest.mark.parametrize(("chains", "draws"), [(1, 1), (2, 3), (1, 9), (2, 15)])
def test_a_run_far_too_short_fails(chains, draws):
    summary = diagnostics.summary(planted(chains=chains, draws=draws)[0])
    assert not summary.converged
    assert summary.min_ess < 100
    assert "too few" in repr(summary) or "times as long" in summary.verdict


def test_one_chain_passes_if_steady_and_fails_if_drifting():
    idata, *_ = planted(chains=1, draws=401)
    summary = diagnostics.summary(idata)
    assert summary.converged and "one chain" in summary.verdict
    idata["posterior"]["sigma"].values[:] += np.linspace(0, 0.1, 401)
    assert diagnostics.summary(idata).max_rhat > 1.2


def test_values_frozen_by_mcem_stay_out_of_the_verdict():
    idata = with_mcem(planted()[0])
    summary = diagnostics.summary(idata)
    assert summary.converged
    assert "sigma" not in summary.table.index
    assert "froze sigma, a," in summary.verdict
    del idata["sample_stats"]
    assert not diagnostics.summary(idata).converged


def test_a_full_truncation_gets_advice_but_is_no_fault_of_mixing():
    summary = diagnostics.summary(planted((60, 40, 25))[0])
    assert summary.converged and "raise max_rank" in summary.verdict


@pytest.mark.parametrize(
    ("likelihood", "own"),
    [
        ("student_t", {"sigma", "nu"}),
        ("monotone", {"sigma"}),
        ("binary", set()),
        ("ordinal", {"cutpoint_gap"}),
    ],
)
def test_each_likelihood_adds_its_own_parameters(likelihood, own):
    summary = diagnostics.summary(fake_trace(likelihood, draws=200)[0])
    assert set(summary.invariants["posterior"]) == own | {
        "singular_value",
        "log_likelihood",
        "prediction",
    }
    assert summary.converged


def test_sigma_is_unmoved_by_a_trade_with_the_rows_noise_levels():
    idata, _ = fake_trace()
    before = diagnostics.invariants(idata)["posterior"]["sigma"]
    idata["posterior"]["sigma"].values[1] *= 3
    idata["posterior"]["row_noise"].values[1] *= 9
    np.testing.assert_allclose(diagnostics.invariants(idata)["posterior"]["sigma"], before)


def test_stretching_an_ordinal_models_latent_scale_changes_no_invariant():
    idata, _ = fake_trace("ordinal")
    before = diagnostics.invariants(idata)["posterior"]
    for name in "d", "row_offset", "col_offset", "cutpoints":
        idata["posterior"][name].values[1] *= 2
    idata["posterior"]["col_noise"].values[1] /= 4
    for name, values in diagnostics.invariants(idata)["posterior"].items():
        np.testing.assert_allclose(values, before[name], rtol=1e-6)


def test_hand_written_terms_are_checked_on_request():
    idata, *_ = planted(traits=("normal", "extra_terms"))
    name = "<b>slope"
    idata["posterior"][name] = idata["posterior"]["sigma"] + idata["posterior"]["chain"]
    summary = diagnostics.summary(idata)
    assert summary.converged and "Hand-written terms were not checked" in summary.verdict
    summary = diagnostics.summary(idata, var_names=name, extra=0)
    assert not summary.converged and name in summary.verdict
    assert name not in summary._repr_html_()
    with pytest.raises(KeyError, match="has no 'slop'"):
        diagnostics.summary(idata, var_names=["slop"])
