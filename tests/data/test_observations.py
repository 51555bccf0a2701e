"""Reading the user's tables, and writing them back."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import sparse

from pymc_lowrank import Observations

PLAIN = np.array([[1, np.nan, 0], [0, 1, np.nan]])
SEEN = ~np.isnan(PLAIN)
STORED = sparse.coo_array((PLAIN[SEEN], np.nonzero(SEEN)), PLAIN.shape)


def cells(data):
    return list(zip(data.rows, data.cols, data.values, strict=True))


def long(rows=("a", "b"), cols=(1, 2), values=(1.0, 2.0), **options):
    frame = pd.DataFrame({"user": rows, "item": cols, "rating": values})
    return Observations.from_long(frame, row="user", col="item", value="rating", **options)


FORMS = {
    "list with None": [[1, None, 0], [0, 1, None]],
    "float32": PLAIN.astype(np.float32),
    "column-major": np.asfortranarray(PLAIN),
    "masked integers": np.ma.masked_array(np.where(SEEN, PLAIN, 99).astype(int), ~SEEN),
    "masked infinities": np.ma.masked_invalid(np.where(SEEN, PLAIN, np.inf)),
    "objects": pd.DataFrame([[Decimal(1), pd.NA, False], [0, True, None]]),
    "numbers as text": pd.DataFrame([["1", "", "0"], [" 0", "1.0", "NaN"]]),
    "DataArray": xr.DataArray(PLAIN),
    "sparse with NaN": sparse.coo_array((PLAIN.ravel(), np.indices((2, 3)).reshape(2, -1))),
    "csr_matrix": sparse.csr_matrix(STORED),
    "dia": sparse.dia_array(([[0, 0, 0], [1, 1, 0], [0, 0, 0]], [-1, 0, 2]), (2, 3)),
    **{name: STORED.asformat(name) for name in ("coo", "csr", "csc", "lil", "dok")},
    **{
        dtype: pd.DataFrame(PLAIN).astype(dtype)
        for dtype in ("float64", "Float64", "Int8", "boolean", "category", "Sparse[float]")
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_every_kind_of_table_reads_as_the_plain_array_with_its_zeros(form):
    data = Observations.from_matrix(FORMS[form])
    assert data.shape == (2, 3)
    assert cells(data) == [(0, 0, 1), (0, 2, 0), (1, 0, 0), (1, 1, 1)]


@pytest.mark.parametrize("form", FORMS)
def test_a_filled_table_has_the_type_given_and_reads_back_whole(form):
    # Booleans and categories can hold only their own levels.
    filler = 0 if form in ("objects", "boolean", "category") else 7
    table = Observations.from_matrix(FORMS[form]).fill(np.full((2, 3), filler))
    assert type(table) is (np.ndarray if isinstance(FORMS[form], list) else type(FORMS[form]))
    assert Observations.from_matrix(table).values.tolist() == [
        1,
        filler + (form == "category"),
        0,
        0,
        1,
        filler,
    ]


def test_a_cell_given_twice_is_two_observations_and_is_filled_with_their_mean():
    twice = sparse.coo_array(([1.0, 4.0], ([0, 0], [0, 0])), (1, 1))
    unmerged = sparse.csr_array(([1.0, 4.0], [0, 0], [0, 2]), (1, 1))
    tables = map(Observations.from_matrix, (twice, unmerged))
    for data in (*tables, long(["a", "a"], [1, 1], [1.0, 4.0])):
        assert cells(data) == [(0, 0, 1), (0, 0, 4)]
        assert Observations.from_matrix(data.fill([[9.0]])).values == [2.5]


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(["b", "a"], name="who"),
        pd.date_range("2020", periods=2, tz="UTC"),
        pd.MultiIndex.from_tuples([("x", 1), ("x", 0)], names=["site", "day"]),
        pd.CategoricalIndex(["low", "high"]),
        pd.Index([10, "10"]),
    ],
)
def test_labels_of_any_type_are_kept_and_found(index):
    frame = pd.DataFrame(PLAIN, index, list("zyx"))
    data = Observations.from_matrix(frame)
    pd.testing.assert_frame_equal(data.fill(np.zeros((2, 3))), frame.fillna(0))
    assert [part.tolist() for part in data.locate(index[1], ["x", "z"])] == [[1, 1], [2, 0]]
    assert data.to_frame()["row"][0] == index[0]


def test_a_data_array_keeps_its_name_dims_and_coordinates():
    array = xr.DataArray(PLAIN, {"drug": list("xyz")}, ("line", "drug"), "ic50")
    filled = Observations.from_matrix(array).fill(np.zeros((2, 3)))
    xr.testing.assert_identical(filled, array.fillna(0))


def test_a_line_without_a_value_or_a_declared_label_adds_an_empty_row():
    assert (long(values=[1, pd.NA]).shape, len(long(values=[1, pd.NA]))) == ((2, 2), 1)
    data = long(row_labels=["c", "b", "a"])
    assert (data.shape, data.rows.tolist()) == ((3, 2), [2, 1])


@pytest.mark.parametrize("dtype", ["category", "Int64", "object", "uint8"])
def test_long_labels_of_any_dtype_are_the_plain_ones(dtype):
    data = long(cols=pd.Series([20, 10], dtype=dtype))
    pd.testing.assert_index_equal(data.col_labels, pd.Index([10, 20], name="item"))


def wide(cell=1.0, index=("a", "b"), columns=("x", "y")):
    return Observations.from_matrix(pd.DataFrame([[1.0, 2.0], [3.0, cell]], index, columns))


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda: wide(np.inf), "row 'b', column 'y' holds inf"),
        (lambda: wide("n/a"), "row 'b', column 'y' holds 'n/a'"),
        (lambda: wide(1j), "row 'b', column 'y' holds a complex"),
        (lambda: wide(pd.Timestamp("2020")), "row 'b', column 'y' holds Timestamp"),
        (lambda: wide(index=["a", None]), "row label at position 1 is missing"),
        (lambda: wide(columns=["x", "x"]), "column label 'x' is repeated"),
        (lambda: long(values=[1, -np.inf]), "row 'b', column 2 holds -inf"),
        (lambda: long(values=[1, "good"]), "'rating' at row 'b', column 2 holds 'good'"),
        (lambda: long(values=pd.to_datetime(["2020", "2021"])), "not a number"),
        (lambda: long(rows=["a", None]), "'user' has a missing label, on line 1"),
        (lambda: long(row_labels=["a"]), "holds 'b', not among the labels"),
        (lambda: long(values=[np.nan, np.nan]), "Nothing is observed"),
        (lambda: Observations.from_long(pd.DataFrame({"a": []}), "a", "b", "c"), "named 'b'"),
        (lambda: Observations.from_matrix(np.full((2, 2), np.nan)), "Nothing is observed"),
        (lambda: Observations.from_matrix(pd.DataFrame()), "Nothing is observed"),
        (lambda: Observations.from_matrix(sparse.csr_array((2, 2))), "Nothing is observed"),
        (lambda: Observations.from_matrix(sparse.csr_array([[0, np.inf]])), "row 0, column 1"),
        (lambda: Observations.from_matrix([1.0, 2.0]), "1 dimensions"),
        (lambda: Observations([2], [0], [1.0], ["ab"], [0]), "between 0 and 0"),
        (lambda: wide().split(1.5), "leaves one part empty"),
    ],
)
def test_bad_input_is_refused_naming_the_cell_or_column(read, message):
    with pytest.raises(ValueError, match=message):
        read()


@pytest.mark.parametrize(
    ("row", "col", "hint"),
    [
        ("alice", "10", "column label '10'. Did you mean 10\\? Labels match by type"),
        ("Alice ", 10, "Did you mean 'alice'"),
        ("alicia", 10, "Did you mean 'alice'"),
        ("alice", [7, 8], "7 \\(and 1 more\\). The labels begin 10, 20"),
    ],
)
def test_an_unknown_label_gets_a_hint(row, col, hint):
    with pytest.raises(KeyError, match=hint):
        long(["alice", "bob"], [10, 20]).locate(row, col)


def test_the_observations_are_a_snapshot_that_cannot_be_changed():
    matrix = np.ones((2, 2))
    data = Observations.from_matrix(matrix)
    matrix[:] = 5
    for copy in data, pickle.loads(pickle.dumps(data)):
        assert (copy.values == 1).all()
        with pytest.raises(ValueError, match="read-only"):
            copy.values[0] = 0


def test_a_huge_sparse_matrix_is_never_made_dense():
    data = Observations.from_matrix(sparse.coo_array(([1.0], ([10**9 - 1], [5])), (10**9, 10**9)))
    assert data.locate(10**9 - 1, 5) == (data.rows, data.cols)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(
    arrays.arrays(
        float,
        arrays.array_shapes(min_dims=2, max_dims=2),
        elements=st.floats(allow_infinity=False),
    ).filter(lambda matrix: (~np.isnan(matrix)).sum() > 1)
)
def test_no_value_is_changed_or_lost_by_filling_splitting_or_listing(matrix):
    data = Observations.from_matrix(matrix)
    np.testing.assert_array_equal(data.fill(np.full(matrix.shape, np.nan)), matrix)
    train, test = data.split(0.5, random_seed=0)
    assert sorted(cells(train) + cells(test)) == cells(data)
    labels = {"row_labels": data.row_labels, "col_labels": data.col_labels}
    listed = Observations.from_long(data.to_frame(), "row", "col", "value", **labels)
    assert cells(listed) == cells(data)
