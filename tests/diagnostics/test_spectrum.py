import tracemalloc

import numpy as np
import pytest
import xarray as xr
from diagnostics.planted import planted, products
from hypothesis import given, settings
from hypothesis import strategies as st
from traces import fake_trace

from pymc_lowrank import diagnostics
from pymc_lowrank.diagnostics.spectrum import balanced, product_values
from pymc_lowrank.diagnostics.threshold import signal_and_noise
from pymc_lowrank.results.posterior import Posterior


@settings(max_examples=40, derandomize=True, deadline=None)
@given(*[st.integers(1, 9)] * 3, st.integers(0, 12), st.integers(0, 100))
def test_small_factorisations_agree_with_the_dense_svd(m, n, rank, decades, seed):
    rng = np.random.default_rng(seed)
    left = rng.normal(size=(m, rank)) * np.logspace(0, -decades, rank)
    right = rng.normal(size=(n, rank))
    dense = left @ right.T
    expected = np.pad(np.linalg.svd(dense, compute_uv=False), (0, rank))[:rank]
    np.testing.assert_allclose(product_values(left, right), expected, atol=1e-6 * expected[0])
    u, v = balanced(left, right)
    np.testing.assert_allclose(u @ v.T, dense, atol=1e-6 * expected[0])


def test_singular_values_are_those_of_each_draws_matrix():
    idata, *_ = planted(draws=5)
    found = diagnostics.singular_values(idata)
    assert found.dims == ("chain", "draw", "component")
    expected = np.linalg.svd(products(idata), compute_uv=False)[..., :5]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_offsets_take_the_means_and_values_come_in_the_datas_units():
    idata, _ = fake_trace(constants={"scale": ("col", np.full(9, 7.0))})
    draws = idata["posterior"].to_dataset()
    z = (draws.U * draws.d * draws.V).sum("component").transpose(..., "row", "col")
    z = z - z.mean("row")
    expected = 7 * np.linalg.svd(z - z.mean("col"), compute_uv=False)[..., :3]
    np.testing.assert_allclose(diagnostics.singular_values(idata), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("values", "sigma", "expected"),
    [
        ((60, 40, 25, 0.5, 0.1), 1, 3),
        ((5000, 20, 3, 1e-9), 1, 2),
        ((3, 1, 1e-6), 1, 0),
        ((60, 40, 1e-5, 1e-7), 1e-5, 2),
    ],
)
def test_rank_counts_what_stands_above_the_noise(values, sigma, expected):
    found = diagnostics.rank(planted(values, sigma=sigma, draws=10)[0])
    assert int(found) == expected
    assert found.probabilities[expected] == 1
    assert found.inferred and not found.fills_truncation


def test_a_component_at_the_threshold_splits_the_posterior():
    edge = 1.5 * (40 * 30) ** 0.25
    probabilities = diagnostics.rank(planted((60, edge, 0.1), spread=0.005)[0]).probabilities
    assert probabilities[[1, 2]].min() > 0.25
    assert probabilities.sum() == pytest.approx(1)


def test_the_ratio_rule_cuts_at_the_largest_gap_even_between_dead_components():
    assert diagnostics.rank(planted(draws=5)[0], rule="ratio").estimate == 3
    misleading, *_ = planted((60, 40, 1, 1e-4), draws=5)
    assert diagnostics.rank(misleading, rule="ratio").estimate == 3
    assert diagnostics.rank(misleading).estimate == 2


def test_a_component_that_lives_on_unobserved_rows_is_not_counted():
    observed = np.ones((40, 30), bool)
    observed[:10] = False
    idata, *_ = planted((60, 0.1), observed=observed, rotate=False, draws=5)
    idata["posterior"]["U"].values[..., :10, 1] = 100 * np.random.default_rng(0).normal(size=10)
    assert diagnostics.singular_values(idata).min() > 20
    assert diagnostics.rank(idata).estimate == 1


def test_a_full_truncation_is_reported_unless_the_matrix_has_no_more_room():
    assert diagnostics.rank(planted((60, 40, 25), draws=1)[0]).fills_truncation
    idata, *_ = planted((60, 40, 25), draws=2, sigma=0.01)
    idata["posterior"] = idata["posterior"].to_dataset().isel(col=slice(3))
    idata["constant_data"]["col_index"].values[:] %= 3
    found = diagnostics.rank(idata)
    assert found.estimate == 3 and not found.fills_truncation


def test_pmf_says_that_it_infers_no_rank():
    found = diagnostics.rank(planted(traits=("normal", "fixed_rank"), draws=2)[0])
    assert (found.estimate, found.inferred, found.fills_truncation) == (5, False, False)
    assert "does not infer" in repr(found)


def test_heavy_tails_move_the_threshold_by_their_fisher_information():
    idata, *_ = planted(draws=10)
    normal = signal_and_noise(Posterior(idata))[1]
    idata, *_ = planted(draws=10, traits=["student_t"])
    idata["posterior"]["nu"] = xr.full_like(idata["posterior"]["sigma"], 3.0)
    ratios = signal_and_noise(Posterior(idata))[1] / normal
    assert abs(ratios.mean() - np.sqrt((3 + 3) / (3 + 1))) < 4 * ratios.std() / np.sqrt(20)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((30, 20, 1, 0.8, 0.6, 0.5), 2),
        ((30, 1, 0.8, 1e-3), 3),  # small ones that stand clear of the rest
        ((60, 20, 15, 12), 4),  # too large for the prior to explain
    ],
)
def test_a_bulk_that_the_wishart_prior_holds_up_is_not_counted(values, expected):
    idata, *_ = planted(values, sigma=0.01, draws=3)
    assert diagnostics.rank(idata).estimate == sum(value > 0.1 for value in values)
    idata["posterior"]["U_precision"] = idata["posterior"]["sigma"]
    assert diagnostics.rank(idata).estimate == expected


def test_a_summary_builds_no_dense_matrix():
    observed = np.zeros((4000, 3000), bool)
    observed[np.arange(4000), np.arange(4000) % 3000] = True
    idata, *_ = planted((900, 1), shape=observed.shape, observed=observed, draws=10)
    diagnostics.summary(planted(draws=10)[0])  # Imports and compiles.
    tracemalloc.start()
    diagnostics.summary(idata)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < observed.size


def test_bad_input_is_named():
    with pytest.raises(TypeError, match="not ndarray"):
        diagnostics.rank(np.ones((3, 3)))
    with pytest.raises(ValueError, match="not the trace of a low-rank model"):
        diagnostics.rank(xr.DataTree())
    idata, *_ = planted(draws=2)
    with pytest.raises(ValueError, match="rule must be"):
        diagnostics.rank(idata, rule="gap")
    idata["posterior"]["U"].values[0, 0, 0, 0] = np.nan
    with pytest.raises(ValueError, match="not finite"):
        diagnostics.rank(idata)
