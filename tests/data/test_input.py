"""Awkward tables, all the way through `complete`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import pymc_lowrank as plr

pytestmark = pytest.mark.filterwarnings("ignore::pymc_lowrank._warnings.ConvergenceWarning")

MADE = plr.synthetic.low_rank(40, 16, 2, noise=0.3, missing=0.3, random_seed=0)
MISSING = ~MADE.observed
# Values that are all positive would otherwise be held above zero.
UNBOUNDED = -np.inf, np.inf
QUICK = {"draws": 60, "tune": 60, "chains": 1, "sweeps": 1, "max_rank": 5}


def complete(data, **options):
    return plr.complete(data, random_seed=0, progressbar=False, **QUICK | options)


def all_cells(fit, **options):
    """Predict every cell, as (mean, sd, lower, upper) x rows x columns."""
    shape = fit.observations.shape
    table = fit.predict(*np.indices(shape).reshape(2, -1), **options)
    return table.to_numpy().T.reshape(4, *shape)


def error(table, truth=MADE.truth):
    return np.sqrt(np.mean((np.asarray(table) - truth)[MISSING] ** 2))


@pytest.fixture(scope="module")
def plain():
    return complete(MADE.matrix)


def test_every_kind_of_table_gives_the_same_draws_and_comes_back_in_its_type():
    whole = np.round(MADE.matrix)  # a third of it is zeros
    stored = sparse.coo_array((whole[MADE.observed], np.nonzero(MADE.observed)), whole.shape)
    frame = pd.DataFrame(whole)
    forms = [
        np.ma.masked_array(np.nan_to_num(whole).astype(int), MISSING),
        frame.astype("Int64"),
        frame.astype(object).where(MADE.observed, pd.NA),
        xr.DataArray(whole),
        stored,
        sparse.csc_matrix(stored),
    ]
    short = {"draws": 5, "tune": 5}
    wanted = complete(whole, **short).impute()
    assert (wanted[whole == 0] == 0).all()
    for form in forms:
        table = complete(form, **short).impute()
        assert type(table) is type(form)
        np.testing.assert_array_equal(table.toarray() if sparse.issparse(table) else table, wanted)


def test_booleans_are_fitted_as_zeros_and_ones_and_filled_with_the_likelier():
    flags = pd.DataFrame(MADE.noisy > 0).astype("boolean").mask(MISSING)
    likeliest, means = (
        complete(form, draws=5, tune=5).impute() for form in (flags, flags.astype(float))
    )
    pd.testing.assert_frame_equal(likeliest, (means > 0.5).astype("boolean"))


def test_a_value_equal_to_the_mean_stays_observed():
    fit = complete(np.array([[1, 2, 3], [3, 2, 1], [2, np.nan, 2]]), draws=5, tune=5)
    assert fit.idata["observed_data"]["x"].values.tolist() == [1, 2, 3, 3, 2, 1, 2, 2]


def test_replicates_sharpen_a_cell_and_are_never_summed(plain):
    rows, cols = np.tile(np.nonzero(MADE.observed), 4)
    values = MADE.truth[rows, cols] + np.random.default_rng(0).normal(0, 0.3, len(rows))
    fit = complete(sparse.coo_array((values, (rows, cols)), MADE.truth.shape))
    mean, sd, _, _ = all_cells(fit, noise=False)
    assert error(mean) < 0.75 * error(plain.impute())
    assert sd.mean() < 0.75 * all_cells(plain, noise=False)[1].mean()


def test_an_empty_row_and_column_are_kept_with_wide_intervals():
    matrix = np.pad(MADE.matrix, (0, 1), constant_values=np.nan)
    fit = complete(matrix)
    assert np.isfinite(fit.impute()).all()
    _, sd, lower, upper = all_cells(fit)
    typical = np.median(sd[:-1, :-1])
    assert min(sd[-1].mean(), sd[:, -1].mean()) > 2 * typical
    for line in np.s_[-1, :-1], np.s_[:-1, -1]:
        others = MADE.noisy if line[0] == -1 else MADE.noisy.T
        assert ((lower[line] < others) & (others < upper[line])).mean() > 0.8


@pytest.mark.parametrize("value", [0.0, 7.5])
def test_a_constant_matrix_is_completed_with_its_value(value):
    fit = complete(np.where(MISSING, np.nan, value))
    np.testing.assert_allclose(fit.impute(), value, atol=0.01)
    assert np.isfinite(all_cells(fit)).all()
    assert fit.rank == 0


def test_a_constant_column_does_not_harm_the_others(plain):
    truth = np.where(np.arange(16) == 0, 2.0, MADE.truth)
    table = complete(np.where((np.arange(16) == 0) & MADE.observed, 2.0, MADE.matrix)).impute()
    np.testing.assert_allclose(table[:, 0], 2, atol=0.4)
    assert error(table, truth) < 1.2 * error(plain.impute())


@pytest.mark.parametrize("part", [np.s_[:1], np.s_[:, :1], np.s_[:2, :2]])
def test_a_single_row_or_column_keeps_its_shape(part):
    fit = complete(MADE.matrix[part], max_rank=None)
    assert fit.impute().shape == MADE.matrix[part].shape
    cells = all_cells(fit)
    assert np.isfinite(cells).all()
    assert (cells[2] < cells[3]).all()


def test_a_single_cell_is_enough():
    assert np.isfinite(all_cells(complete([[3.0, np.nan]], max_rank=None))).all()


def test_a_table_with_nothing_missing_comes_back_as_it_is_and_can_be_denoised():
    fit = complete(MADE.noisy)
    np.testing.assert_array_equal(fit.impute(), MADE.noisy)
    assert error(all_cells(fit)[0]) < 0.7 * error(MADE.noisy)


@pytest.mark.parametrize(("factor", "shift"), [(1e6, 1e9), (1e-6, 0)])
def test_other_units_give_the_same_answer_in_those_units(plain, factor, shift):
    fit = complete(factor * MADE.matrix + shift, bounds=UNBOUNDED)
    check_same(all_cells(fit), factor, shift, all_cells(plain))
    assert fit.rank == plain.rank == 2


def test_columns_in_different_units_give_the_same_answer_in_those_units():
    factor, shift = np.logspace(-6, 6, 16), 10.0 * np.arange(16)
    wanted = all_cells(complete(MADE.matrix, columns="variables", draws=200))
    moved = complete(factor * MADE.matrix + shift, bounds=UNBOUNDED, draws=200)
    check_same(all_cells(moved), factor, shift, wanted)
    assert error(wanted[0]) < 0.3


def check_same(cells, factor, shift, wanted):
    # Rounding can send the chains different ways, so they agree to Monte Carlo error only.
    for column in 0, 2, 3:
        gaps = ((cells[column] - shift) / factor - wanted[column]) / wanted[1]
        assert np.sqrt(np.mean(gaps**2)) < 0.2


@pytest.mark.parametrize("model", ["adaptive", "relaxed", "bpmf", "pmf"])
def test_noiseless_data_is_recovered(model):
    table = np.where(MISSING, np.nan, MADE.truth)
    assert (
        error(complete(table, model=model, likelihood="normal", tune=200, draws=20).impute()) < 0.01
    )


def test_a_learned_margin_becomes_straight_on_noiseless_data():
    assert error(complete(np.where(MISSING, np.nan, MADE.truth), tune=500).impute()) < 0.01


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"x": [1, 2], "y": [3, np.inf]}), "row 1, column 'y'"),
        (pd.DataFrame({"x": [1, 2], "y": [3, "?"]}), "row 1, column 'y'"),
        (pd.DataFrame({"x": [1, 2]}, ["a", "a"]), "label 'a' is repeated"),
        (pd.DataFrame({"x": [1, 2]}, ["a", None]), "position 1 is missing"),
        (pd.DataFrame({"x": [np.nan]}), "Nothing is observed"),
    ],
)
def test_bad_input_is_refused_naming_the_cell(frame, message):
    with pytest.raises(ValueError, match=message):
        complete(frame)
