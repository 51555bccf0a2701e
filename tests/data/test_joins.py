"""Labels and joins give the clean result if there is one reading, and else say what is wrong."""

import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pymc_lowrank as plr
from pymc_lowrank import Observations
from pymc_lowrank.baselines.cells import ScaledCells
from pymc_lowrank.data.joins import align

pytestmark = [
    pytest.mark.filterwarnings("error::pymc_lowrank.DataWarning"),
    pytest.mark.filterwarnings("ignore::pymc_lowrank.ConvergenceWarning"),
]

RUN = {"max_rank": 2, "tune": 30, "draws": 20, "chains": 1, "random_seed": 1, "progressbar": False}
MATRIX = plr.synthetic.low_rank(20, 4, 1, noise=0.1, missing=0.2, random_seed=0).matrix
AGES = np.arange(20) + 100.5
USERS = pd.Index(range(1, 21), name="user")


class TestFeatureTables:
    @pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
    @pytest.mark.parametrize("column", ["user", "user_id"])
    @pytest.mark.parametrize("labels", [USERS, USERS[:12], "u" + USERS.astype(str)])
    def test_ids_in_a_column_are_joined_on(self, labels, column, library):
        ids = USERS if labels.dtype.kind == "i" else labels
        table = library({column: ids.tolist()[::-1], "age": AGES[::-1].tolist()})
        expected = pd.DataFrame({"age": AGES[: len(labels)]}, labels)
        pd.testing.assert_frame_equal(align(table, labels, "row"), expected)

    def test_line_numbers_that_are_one_off_are_refused(self):
        with pytest.raises(ValueError, match=r"indexed by line number, and has no line 20.*set_"):
            align(pd.DataFrame({"age": AGES}), USERS, "row")

    def test_line_numbers_serve_a_table_that_was_filtered(self):
        found = align(pd.DataFrame({"age": AGES}), pd.Index([7, 3]), "row")
        assert found["age"].tolist() == [AGES[7], AGES[3]]

    def test_two_readings_are_named(self):
        order = np.arange(20)[::-1]
        with pytest.warns(plr.DataWarning, match="column 'place' could be the labels"):
            align(pd.DataFrame({"place": order}), pd.RangeIndex(20), "row")
        with pytest.raises(ValueError, match="'a' and 'b' of row_features could both"):
            align(pd.DataFrame({"a": USERS, "b": order + 1}), USERS, "row")

    def test_labels_with_stray_spaces_are_joined_with_a_warning(self):
        table = pd.DataFrame({"age": [1.0, 2.0]}, ["bo ", "ann"])
        with pytest.warns(plr.DataWarning, match="'bo' was taken for 'bo '"):
            assert align(table, pd.Index(["ann", "bo"]), "row")["age"].tolist() == [2.0, 1.0]

    def test_new_rows_take_their_ids_from_a_column_too(self):
        features = pd.DataFrame({"user": USERS, "age": AGES})
        fit = plr.complete(pd.DataFrame(MATRIX, USERS), row_features=features, **RUN)
        new = pd.DataFrame({"user": [31, 30], "age": [90.0, 130.0]})
        found, expected = (fit.fold_in(features=f).impute() for f in (new, new.set_index("user")))
        pd.testing.assert_frame_equal(found, expected)

    @pytest.mark.parametrize(
        "times",
        [
            pd.date_range("2024-01-01", periods=20, freq="30min"),
            pd.timedelta_range("1h", periods=20, freq="min"),
            pd.period_range("2024-01-01", periods=20, freq="h"),
            pd.date_range("2024-01-01", periods=20).date,
        ],
    )
    def test_times_keep_their_fractions_of_a_day(self, times):
        model = plr.models.pmf(MATRIX, 1, row_features=pd.DataFrame({"at": times}))
        expected = (AGES - AGES.mean()) / AGES.std()
        np.testing.assert_allclose(model["row_features"].get_value()[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize("library", [pl.from_pandas, pa.Table.from_pandas])
class TestOtherLibraries:
    FRAME = pd.DataFrame(MATRIX * [1, 10, 100, 1000], columns=list("abcd"))

    def test_a_table_comes_back_in_its_own_library_and_is_read_by_name(self, library, tmp_path):
        table, expected = library(self.FRAME), plr.complete(self.FRAME, **RUN)
        plr.complete(table, **RUN).save(tmp_path / "fit.nc")
        fit, new = plr.load(tmp_path / "fit.nc"), self.FRAME[["d", "a", "c"]][:3]
        pairs = (
            (fit.impute(), expected.impute()),
            (fit.impute_new(library(new)), expected.impute_new(new)),
        )
        for found, wanted in pairs:
            assert type(found) is type(table)
            pd.testing.assert_frame_equal(found.to_pandas(), wanted)

    def test_a_long_table_comes_back_wide_with_its_row_labels_first(self, library):
        lines = pd.DataFrame({"who": ["bo", "ann", "bo"], "film": [7, 7, 9], "stars": [1, 2, 3.0]})
        filled = Observations.from_long(library(lines), *lines).fill(np.zeros((2, 2)))
        assert filled.to_pandas().to_dict("list") == {
            "who": ["ann", "bo"], "7": [2.0, 1.0], "9": [0.0, 3.0],
        }  # fmt: skip


@pytest.mark.parametrize("twins", [("a", "a "), ("a b", "A  b"), (7, "7"), ("a b", "a\u00a0b")])
def test_labels_that_are_written_in_two_ways_are_named(twins):
    lines = pd.DataFrame({"site": pd.Series(twins, dtype=object), "day": 0, "value": [1.0, 2.0]})
    with pytest.warns(plr.DataWarning, match="differ only by spaces, case or type") as caught:
        Observations.from_long(lines, *lines)
    assert caught[0].filename == __file__
    with pytest.warns(plr.DataWarning, match="The row labels"):
        Observations.from_matrix(lines.set_index("site"))


def test_ids_of_the_wrong_type_are_not_predicted_from_the_prior():
    fit, rows = plr.complete(MATRIX, **RUN), np.arange(20)
    with pytest.warns(plr.DataWarning, match="differs only by type"):
        found = fit.predict(rows.astype(str), 1, unknown="prior")
    pd.testing.assert_frame_equal(found, fit.predict(rows, 1))


def test_an_id_in_another_case_is_named_but_not_matched():
    data = Observations.from_matrix(pd.DataFrame(MATRIX[:2], ["aB", "cd"]))
    with pytest.warns(plr.DataWarning, match="'Ab' was not taken for 'aB'"):
        assert data.locate(["Ab", "new"], 0, strict=False)[0].tolist() == [-1, -1]


@pytest.mark.parametrize("names", [["userId", "movieId", "rating"], ["a", "b", "c"]])
def test_a_long_table_passed_as_a_wide_one_is_named(names):
    lines = (
        plr.synthetic.low_rank(30, 20, 1, random_seed=0).train.to_frame().set_axis(names, axis=1)
    )
    with pytest.warns(plr.DataWarning, match=f"from_long\\(frame, '{names[0]}', '{names[1]}', '"):
        Observations.from_matrix(lines)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.integers(8, 500), st.integers(2, 200), st.integers(0, 1000))
def test_a_wide_table_of_whole_numbers_is_not_taken_for_a_long_one(height, levels, seed):
    table = np.random.default_rng(seed).integers(levels, size=(height, 4))
    assert Observations.from_matrix(table).shape == (height, 4)


def test_data_that_is_all_ones_is_named_and_not_run_for_long():
    ones = np.where(np.isnan(MATRIX), np.nan, 1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = plr.complete(ones, random_seed=1, progressbar=False)
    assert "observed values are equal to 1" in str(caught[0].message)
    assert caught[0].filename == __file__
    assert not any("as long" in str(warning.message) for warning in caught)
    assert fit.posterior.draws * fit.idata["posterior"].attrs["sweeps"] == 100


def test_a_repeated_index_is_refused_with_its_remedy():
    with pytest.raises(ValueError, match=r"reset_index\(drop=True\)"):
        Observations.from_matrix(pd.concat([pd.DataFrame(MATRIX)] * 2))


@pytest.mark.parametrize(
    ("entry", "options", "value"),
    [
        ("2,5", 'decimal=","', 2.5),
        ("0,125", 'decimal=","', 0.125),
        ("3,048", 'thousands=","', 3048),
        ("1,234.5", 'thousands=","', 1234.5),
        ("1.234,5", 'thousands=".", decimal=","', 1234.5),
        ("1 234", 'thousands=" "', 1234),
        ("-", 'na_values="-"', np.nan),
        ("missing", 'na_values="missing"', np.nan),
    ],
)
def test_a_number_that_was_read_as_text_gets_the_option_that_reads_it(entry, options, value):
    def read(**options):
        return pd.read_csv(io.StringIO(f"a;b\n{entry};1\n7;2\n"), sep=";", **options)

    with pytest.raises(ValueError) as refusal:
        Observations.from_matrix(read())
    assert f"`{options}`" in str(refusal.value)
    np.testing.assert_equal(read(**eval(f"dict({options})"))["a"][0], value)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.floats(0.1, 0.9))
def test_the_replicates_of_a_cell_are_never_on_both_sides_of_a_split(seed, share):
    data = plr.synthetic.power_law(8, 6, 150, 1, random_seed=seed)
    cells = ScaledCells(data.rows, data.cols, data.values, data.shape)
    for parts in data.split(share, seed), cells.split(share, np.random.default_rng(seed)):
        train, test = (set(zip(part.rows, part.cols, strict=True)) for part in parts)
        assert train and test and not train & test and sum(map(len, parts)) == len(data)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("id;a\nx;1\n", "`sep=`"),
        ("Results,\nid,a\nx,1\n", "`skiprows=`"),
        ("id,a\nx,1\n,\ny,2\n", "dropna"),
        ("id,a\nx,1\ny,about 2\n", "Correct it"),
        ("id,a\nx,1\ny,<0.5\n", "`lower`"),
    ],
)
def test_a_file_that_was_read_wrongly_gets_its_remedy(text, remedy):
    with pytest.raises(ValueError, match=remedy):
        Observations.from_matrix(pd.read_csv(io.StringIO(text), index_col=0))
