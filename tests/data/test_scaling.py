"""The choice between one scale and one for each column."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_lowrank import Observations, synthetic
from pymc_lowrank.data.scaling import column_scaling

MATRIX = synthetic.low_rank(80, 12, 3, random_seed=0).matrix
UNITS = np.logspace(-3, 3, 12)


def scaling(matrix, standardize=True):
    return column_scaling(Observations.from_matrix(matrix), standardize)


def test_columns_in_one_unit_share_the_overall_mean_and_sd():
    loc, scale = scaling(MATRIX)
    np.testing.assert_allclose(loc, np.nanmean(MATRIX))
    np.testing.assert_allclose(scale, np.nanstd(MATRIX))


def test_sparse_ratings_are_not_taken_for_different_units():
    data = synthetic.power_law(300, 2000, 8000, 3, exponent=1, random_seed=0)
    stars = np.clip(np.round(3.5 + data.values), 1, 5)
    loc, scale = column_scaling(Observations(data.rows, data.cols, stars, range(300), range(2000)))
    assert np.ptp(loc) == np.ptp(scale) == 0


@pytest.mark.parametrize(
    "matrix", [MATRIX * UNITS, MATRIX + 2000 * np.eye(12)[3], MATRIX * (1 + 99 * np.eye(12)[3])]
)
def test_columns_in_different_units_get_their_own(matrix):
    loc, scale = scaling(matrix)
    np.testing.assert_allclose(loc, np.nanmean(matrix, axis=0))
    np.testing.assert_allclose(scale, np.nanstd(matrix, axis=0, ddof=1))
    assert np.ptp(scaling(matrix, "global")[1]) == 0


def test_quiet_columns_of_a_wide_table_count_only_if_they_stand_apart_from_the_others():
    matrix = np.random.default_rng(0).normal(size=(30, 100))
    assert np.ptp(scaling(matrix * np.r_[0.01, np.ones(99)])[1]) > 0
    shading = matrix * np.r_[np.geomspace(0.01, 1, 10), np.ones(90)]
    assert np.ptp(scaling(shading)[1]) == 0 < np.ptp(scaling(shading[:, :40])[1])


def test_an_outlier_is_not_taken_for_a_different_unit():
    matrix = MATRIX.copy()
    matrix[0, 3] = 1e4
    assert np.ptp(scaling(matrix)[1]) == 0


def test_a_column_of_mostly_zeros_shows_its_unit():
    matrix = MATRIX.copy()
    matrix[:, 3] = 1e4 * (np.arange(80) < 5)
    assert scaling(matrix)[1][3] > 1000


def test_a_column_with_few_values_borrows_its_scale():
    matrix = MATRIX.copy()
    matrix[:, :2] = np.nan
    matrix[:2, 0] = 1, 1.001
    scale = scaling(matrix, "column")[1]
    assert scale[0] > 10 * np.nanstd(matrix[:, 0], ddof=1)
    assert scale[1] == pytest.approx(np.median(scale[2:]), rel=0.2)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_few_values_are_enough_to_show_a_very_different_unit(unit):
    matrix = MATRIX.copy()
    matrix[:, 0] = np.nan
    matrix[:6, 0] = unit * np.arange(6)
    assert scaling(matrix)[1][0] == pytest.approx(np.nanstd(matrix[:, 0], ddof=1), rel=0.3)


@pytest.mark.parametrize("standardize", [True, "global", "column"])
@pytest.mark.parametrize("value", [0, 0.1, -1e300])
def test_a_constant_matrix_is_centred_exactly_with_a_positive_scale(value, standardize):
    loc, scale = scaling(np.full((7, 3), value), standardize)
    assert (loc == value).all()
    assert (scale > 0).all()


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(-200, 200), st.floats(-1e3, 1e3), st.booleans())
def test_the_scaling_follows_a_change_of_units(power, shift, apart):
    matrix, factor = MATRIX * (UNITS if apart else 1), 10.0**power
    (loc, scale), moved = scaling(matrix), scaling(factor * (matrix + shift))
    np.testing.assert_allclose(moved[0] / factor, loc + shift, atol=1e-9)
    np.testing.assert_allclose(moved[1] / factor, scale, rtol=1e-6)


def test_standardizing_can_be_switched_off_but_not_misspelt():
    assert [part.tolist() for part in scaling([[5, 9]], False)] == [[0, 0], [1, 1]]
    with pytest.raises(ValueError, match="not 'columns'"):
        scaling(MATRIX, "columns")
