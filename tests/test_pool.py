import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pymc_lowrank import pool


def test_the_rules_match_a_case_worked_by_hand():
    # Within 0.04, between 0.04 × 4/3, so 4/7 of the variance is due to the holes.
    line = pool([1.0, 1.2, 0.8], [0.03, 0.04, 0.05], df=10).iloc[0]
    large, observed = 2 / (4 / 7) ** 2, 11 / 13 * 10 * 3 / 7
    assert line["se"] ** 2 == pytest.approx(0.04 * 7 / 3)
    assert line["missing_information"] == pytest.approx(4 / 7)
    assert line["df"] == pytest.approx(large * observed / (large + observed))
    assert line["upper"] == pytest.approx(1 + stats.t.ppf(0.975, line["df"]) * line["se"])
    assert pool([1.0, 1.2, 0.8], [0.04] * 3)["df"].item() == pytest.approx(large)


def test_with_nothing_missing_it_is_the_analysis_itself():
    line = pool([2.0] * 5, [0.25] * 5).iloc[0]
    assert line["df"] == np.inf and line["lower"] == pytest.approx(2 - 1.959964 / 2)
    assert line["p_value"] == pytest.approx(2 * stats.norm.sf(4))


def test_series_are_matched_by_label_and_covariance_matrices_give_their_diagonals():
    estimates = [pd.Series({"a": 1.0 + k, "b": -k}) for k in range(3)]
    expected = pool(np.array(estimates), [[0.1, 0.2]] * 3).set_axis(["a", "b"])
    covariance = pd.DataFrame([[0.2, 0.05], [0.05, 0.1]], ["b", "a"], ["b", "a"])
    for variances in [pd.Series({"b": 0.2, "a": 0.1})] * 3, [covariance] * 3, [[0.1, 0.2]] * 3:
        pd.testing.assert_frame_equal(pool(estimates, variances), expected)


@pytest.mark.parametrize(
    ("estimates", "variances", "message"),
    [
        ([1.0], [1.0], "at least two"),
        ([1.0, 2.0], [1.0], "same imputations"),
        ([1.0, np.nan], [1.0, 1.0], "finite"),
        ([1.0, 2.0], [1.0, -1.0], "not negative"),
    ],
)
def test_results_that_cannot_be_pooled_are_refused(estimates, variances, message):
    with pytest.raises(ValueError, match=message):
        pool(estimates, variances)
