"""The answer does not depend on how a table was written down, or on a few odd rows or cells."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from patients import LEFT_OUT, patients

import pymc_lowrank as plr
from pymc_lowrank import DataWarning, Observations

pytestmark = [
    pytest.mark.filterwarnings("ignore::pymc_lowrank.ConvergenceWarning"),
    pytest.mark.filterwarnings("error::pymc_lowrank.DataWarning"),
]
RUN = {"tune": 100, "draws": 120, "sweeps": 1, "chains": 1, "random_seed": 1, "progressbar": False}
STEADY = {"max_rank": 3, "draws": 200, "sweeps": 3}
FEW = settings(
    max_examples=3, deadline=None, derandomize=True, database=None, phases=[Phase.generate]
)
TABLE = patients(90)[0].drop(columns=LEFT_OUT)


def complete(data, **options):
    return plr.complete(data, **{"max_rank": 6, "cores": 1} | RUN | options)


def low_rank(shape, rank, noise, seed=0, missing=0.2):
    """Return a table, and the positions of its holes."""
    rng = np.random.default_rng(seed)
    whole = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))
    return whole + noise * rng.normal(size=shape), rng.random(shape) < missing


def judge(fit, whole, holes):
    """Give the errors of the holes' means, and whether their intervals cover them."""
    predicted, true = fit.predict(*np.nonzero(holes)), whole[holes]
    inside = (predicted["lower"] <= true) & (true <= predicted["upper"])
    return (predicted["mean"] - true).to_numpy(), inside.to_numpy()


def rms(values):
    return np.sqrt(np.mean(values**2))


@cache
def usual():
    return complete(TABLE, **STEADY)


def assert_same_answer(fit, name="weight", back=lambda x: x):
    """Two runs differ by Monte Carlo error, which is a small share of a cell's sd."""
    rows = TABLE.index[TABLE[name].isna()]
    ours, theirs = usual().predict(rows, name), fit.predict(rows, name)
    assert rms((back(theirs["mean"]) - ours["mean"]) / ours["sd"]) < 0.2
    width = abs(back(theirs["upper"]) - back(theirs["lower"])) / (ours["upper"] - ours["lower"])
    assert 0.88 < width.mean() < 1.14


@FEW
@given(st.lists(st.floats(-12, 12), min_size=3, max_size=3))
def test_a_column_s_unit_changes_nothing(powers):
    units = pd.Series(10.0 ** np.array(powers) * np.pi, ["weight", "bilirubin", "cost"])
    fit = complete(TABLE.assign(**TABLE[units.index] * units), **STEADY)
    assert fit.columns["family"].equals(usual().columns["family"])
    assert_same_answer(fit, back=lambda x: x / units["weight"])


@FEW
@given(st.permutations(range(len(TABLE))), st.permutations(range(TABLE.shape[1])))
def test_the_order_of_rows_and_columns_changes_nothing(rows, cols):
    assert_same_answer(complete(TABLE.iloc[rows, cols], **STEADY))


@FEW
@given(st.floats(-1e12, 1e12), st.integers(0, TABLE.shape[1]))
def test_an_added_constant_id_or_empty_column_changes_no_digit(constant, place):
    table = TABLE.copy()
    for name, column in {"batch": constant, "id": range(len(table)), "blank": np.nan}.items():
        table.insert(place, name, column)
    with pytest.warns(DataWarning, match=r"stay missing: 'blank' \(empty\)\."):
        filled = complete(table, **STEADY).impute()
    pd.testing.assert_frame_equal(filled[TABLE.columns], usual().impute(), check_exact=True)
    pd.testing.assert_frame_equal(
        filled.drop(columns=TABLE.columns), table.drop(columns=TABLE.columns)
    )


@FEW
@given(st.floats(-1e6, 1e6), st.sampled_from([-1, 1]))
def test_given_the_same_bounds_a_column_s_origin_and_sign_change_nothing(origin, sign):
    table = TABLE.assign(bilirubin=origin + sign * TABLE["bilirubin"])
    bounds = {"bilirubin": tuple(sorted([origin, sign * np.inf]))}
    fit = complete(table, bounds=bounds, **STEADY)
    assert_same_answer(fit)
    assert_same_answer(fit, "bilirubin", lambda x: sign * (x - origin))


def test_a_large_constant_in_an_array_is_left_out():
    whole, holes = low_rank((200, 20), 3, 0.5)
    fit = complete(np.c_[np.where(holes, np.nan, whole), np.full(200, 20240101.0)])
    assert fit.rank == 3 and rms(judge(fit, whole, holes)[0]) < 0.62


def test_narrow_columns_in_a_wide_table_get_intervals_of_their_own_size():
    whole, holes = low_rank((30, 80), 3, 0.5)
    whole *= np.r_[np.ones(70), np.full(10, 0.01)] / whole.std(axis=0)
    fit = complete(np.where(holes, np.nan, whole))
    predicted = fit.predict(*np.nonzero(holes & (np.arange(80) >= 70)))
    assert (predicted["upper"] - predicted["lower"]).median() < 0.02


@pytest.mark.parametrize("shape", [(200, 30), (80, 60)], ids=["variables", "shared"])
def test_a_few_rough_rows_keep_the_rank_and_are_covered(shape):
    is_rough = np.arange(shape[0]) < shape[0] / 10
    whole, holes = low_rank(shape, 3, np.where(is_rough, 0.5, 0.05)[:, None])
    fit = complete(np.where(holes, np.nan, whole), max_rank=8)
    assert (
        fit.rank == 3 and judge(fit, whole, holes)[1][is_rough[np.nonzero(holes)[0]]].mean() > 0.8
    )


def test_a_total_column_spoils_no_other_column_and_is_itself_exact():
    whole, holes = low_rank((300, 10), 2, 0.5)
    with_total = np.c_[whole, whole[:, :3].sum(axis=1)]
    more_holes = np.c_[holes, np.arange(300) % 5 == 0]
    plain = complete(np.where(holes, np.nan, whole), max_rank=8)
    fit = complete(np.where(more_holes, np.nan, with_total), max_rank=8, sweeps=3)
    others = holes & (np.arange(10) >= 3)
    (errors, inside), before = judge(fit, whole, others), judge(plain, whole, others)[0]
    assert rms(errors) < 1.04 * rms(before) and 0.86 < inside.mean() < 0.94
    alone = (
        holes
        & (np.arange(10) < 3)
        & ((holes[:, :3].sum(axis=1) == 1) & ~more_holes[:, -1])[:, None]
    )
    assert rms(judge(fit, whole, alone)[0]) < 0.1


def test_a_row_with_a_wrong_total_is_named_and_its_holes_keep_their_order_of_magnitude():
    whole, holes = low_rank((300, 9), 2, 0.5, missing=0.1)
    whole[:, 8] = whole[:, :3].sum(axis=1)
    whole[0, 8] += 3 * whole[:, 8].std()
    holes[0] = np.arange(9) == 5
    table = np.where(holes, np.nan, whole)
    with pytest.warns(DataWarning, match="as a wrong total does: 0\\. "):
        fit = complete(table, max_rank=8, sweeps=3)
    for predictor in fit, fit.fold_in(table[:1]):
        assert predictor.predict(0, 5)["sd"].item() < 5 * whole[:, 5].std()


def test_one_careless_row_is_no_contradiction():
    whole, holes = low_rank((300, 20), 2, np.r_[6.0, np.full(299, 0.5)][:, None])
    fit = complete(np.where(holes, np.nan, whole), model="adaptive")
    assert fit.idata["posterior"]["row_noise"][..., 0].mean() < 0.1
    assert not fit.posterior.contradictory_rows().size


def replicates(count, noise):
    whole, holes = low_rank((40, 30), 2, 0.3, missing=0.25)
    rows, cols = (positions.repeat(count) for positions in np.nonzero(~holes))
    values = whole[rows, cols] + noise * np.random.default_rng(1).normal(size=len(rows))
    return Observations(rows, cols, values, range(40), range(30)), whole, holes


def test_triplicates_keep_the_rank_and_the_coverage():
    data, whole, holes = replicates(3, 0.05)
    fit = complete(data, max_rank=8, sweeps=3)
    assert fit.rank == 2 and 0.86 < judge(fit, whole, holes)[1].mean() < 0.95
    assert fit.idata["posterior"]["measurement_share"].mean() == pytest.approx(0.027, 0.3)


def test_lines_that_a_join_has_doubled_count_once():
    with pytest.warns(DataWarning, match="counted once"):
        doubled = complete(replicates(2, 0.0)[0], draws=5)
    pd.testing.assert_frame_equal(
        doubled.impute(), complete(replicates(1, 0.0)[0], draws=5).impute()
    )


@pytest.mark.parametrize("shape", [(100, 10), (40, 50)], ids=["variables", "shared"])
@pytest.mark.parametrize("fault", [-999, 2e4])
def test_a_code_or_a_typo_is_named_kept_and_changes_no_other_cell(shape, fault):
    whole, holes = low_rank(shape, 2, 0.3)
    clean = np.where(holes, np.nan, 20 + whole)
    cells = ([3, 7, 9], [1, 1, 4]) if fault < 0 else ([3], [1])
    clean[cells], dirty = np.nan, clean.copy()
    dirty[cells] = fault
    with pytest.warns(DataWarning, match=f"{fault:g} at row 3, column 1"):
        fit = complete(dirty, draws=5, tune=5)
    expected = complete(clean, draws=5, tune=5).impute()
    expected[cells] = fault
    np.testing.assert_array_equal(fit.impute(), expected)
    assert fit.columns["ignored"].sum() == len(cells[0])
    assert not complete(dirty, outliers="keep", draws=2, tune=2).columns["ignored"].any()


def test_a_typo_too_small_to_be_named_harms_the_other_cells_little():
    whole, holes = low_rank((200, 10), 2, 0.3)
    clean = np.where(holes, np.nan, whole)
    dirty = clean.copy()
    dirty[np.argmax(~holes[:, 0]), 0] = 4.5 * np.nanmax(clean[:, 0])
    first, second = (rms(judge(complete(table), whole, holes)[0]) for table in (clean, dirty))
    assert second < 1.08 * first


def test_columns_that_share_no_row_get_a_warning_and_no_relation():
    rng = np.random.default_rng(0)
    whole = rng.normal(size=(120, 1)) * [1, 1, 1, -1, -1, -1] + 0.4 * rng.normal(size=(120, 6))
    holes = (np.arange(120)[:, None] < 60) == (np.arange(6) < 3)
    with pytest.warns(DataWarning, match="never observed in the same row: 0 and 3"):
        errors, inside = judge(complete(np.where(holes, np.nan, whole)), whole, holes)
    assert rms(errors) < 1.06 * whole.std() and inside.mean() > 0.85


def test_one_margin_keeps_a_matrix_of_amounts_positive_and_ratings_on_their_scale():
    whole, holes = low_rank((60, 40), 2, 0.3)
    years = {"columns": range(1980, 2020)}
    amounts = complete(pd.DataFrame(np.where(holes, np.nan, np.exp(10 + whole)), **years))
    assert amounts.columns.attrs["kind"] == "shared" and amounts.rank == 2
    assert (amounts.imputations(1)[0] > 0).all(axis=None)
    ratio = amounts.impute().to_numpy()[holes] / np.exp(10 + whole[holes])
    assert np.median(np.abs(ratio - 1)) < 0.3
    stars = complete(np.where(holes, np.nan, (3 + whole).round().clip(1, 5)))
    assert set(stars.imputations(1)[0].flat) == {1, 2, 3, 4, 5}
    assert stars.impute().min() >= 1 and stars.impute().max() <= 5


@pytest.mark.parametrize("likelihood", [None, "ordinal"])
def test_ordered_categories_are_filled_with_their_own_levels(likelihood):
    levels = pd.CategoricalDtype(["never", "sometimes", "often"], ordered=True)
    whole, holes = low_rank((60, 8), 1, 0.3)
    answers = pd.DataFrame(levels.categories.to_numpy()[np.digitize(whole, [-0.4, 0.4])]).astype(
        levels
    )
    filled = complete(answers.mask(holes), likelihood=likelihood).impute()
    assert (filled.dtypes == levels).all() and (filled == answers).to_numpy()[holes].mean() > 0.6


def test_a_mixture_finds_a_relation_that_one_gaussian_cannot():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 400)
    whole = np.c_[x, x**2, x] + 0.15 * rng.normal(size=(400, 3))
    holes = (rng.random(400) < 0.25)[:, None] & [False, True, False]
    errors = [
        rms(judge(complete(np.where(holes, np.nan, whole), model=model, sweeps=3), whole, holes)[0])
        for model in ("auto", "adaptive")
    ]
    assert errors[0] < 0.5 * errors[1]
