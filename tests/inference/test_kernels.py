import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from pymc_lowrank.kernels import RowIndex, cell_products, solve_rows, truncated_normal
from pymc_lowrank.kernels.normals import standard_normals


def regression(rng, count, rank, cells, offset):
    rows, cols = rng.integers(count, size=cells), rng.integers(11, size=cells)
    size = rank + offset
    root = rng.normal(size=(size, size))
    return rows, cols, rng.normal(size=(11, rank)), root @ root.T + size * np.eye(size)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    count=st.integers(1, 40),
    rank=st.integers(1, 70),
    cells=st.integers(1, 900),
    offset=st.booleans(),
    weighted=st.booleans(),
    exact=st.booleans(),
)
def test_rows_solve_their_normal_equations(count, rank, cells, offset, weighted, exact):
    rng = np.random.default_rng([count, rank, cells])
    rows, cols, other, precision = regression(rng, count, rank, cells, offset)
    values, shifts = rng.normal(size=cells), rng.normal(size=11)
    linear = rng.normal(size=(count, len(precision)))
    by_row, by_col = rng.uniform(0.5, 2, count), rng.uniform(0.5, 2, 11)
    by_cell = rng.uniform(0.5, 2, cells) if weighted else np.ones(cells)
    index = RowIndex(rows, cols, count)
    update = solve_rows(
        index, values[index.order], other, precision, linear=linear, shifts=shifts,
        row_weights=by_row, other_weights=by_col, exact=exact,
        cell_weights=by_cell[index.order] if weighted else None,
    )  # fmt: skip

    design = np.column_stack([other[cols], np.ones((cells, int(offset)))])
    targets, weights = values - shifts[cols], by_row[rows] * by_col[cols] * by_cell
    tolerance = {"rtol": 1e-9, "atol": 1e-9} if exact else {"rtol": 2e-3, "atol": 2e-3}
    for i in range(count):
        scaled = design[rows == i].T * weights[rows == i]
        expected = np.linalg.solve(
            precision + scaled @ design[rows == i], linear[i] + scaled @ targets[rows == i]
        )
        np.testing.assert_allclose(update.rows[i], expected, **tolerance)
    terms = np.column_stack([design * update.rows[rows], -targets])
    squares = np.bincount(rows, weights * terms.sum(axis=1) ** 2, count) / by_row
    np.testing.assert_allclose(update.squares, squares, **tolerance)
    np.testing.assert_allclose(update.moments, terms.T * weights @ terms, **tolerance)


@pytest.mark.parametrize("relaxation", [0.0, -0.7])
def test_draws_keep_the_conditional_and_correlate_as_asked(relaxation):
    rng = np.random.default_rng(0)
    count, other, values = 20_000, rng.normal(size=(3, 2)), rng.normal(size=3)
    index = RowIndex(np.repeat(np.arange(count), 3), np.tile(np.arange(3), count), count)
    precision = np.eye(2) + other.T @ other
    mean, root = np.linalg.solve(precision, other.T @ values), np.linalg.cholesky(precision)
    before = rng.normal(size=(count, 2))
    after = solve_rows(
        index, np.tile(values, count), other, np.eye(2), rng=rng, relaxation=relaxation,
        current=mean + before @ np.linalg.inv(root),
    ).rows  # fmt: skip
    both = np.column_stack([before, (after - mean) @ root])
    expected = np.kron([[1, relaxation], [relaxation, 1]], np.eye(2))
    np.testing.assert_allclose(both.T @ both / count, expected, atol=4 * np.sqrt(2 / count))


def test_draws_do_not_depend_on_the_thread_count():
    rng = np.random.default_rng(1)
    rows, cols, other, precision = regression(rng, 3000, 5, 50_000, True)
    index, values = RowIndex(rows, cols, 3000), rng.normal(size=50_000)
    one, three = (
        solve_rows(index, values, other, precision, rng=np.random.default_rng(2), threads=threads)
        for threads in (1, 3)
    )
    assert index.bounds.size > 3
    for first, second in zip(one, three, strict=True):
        np.testing.assert_array_equal(first, second)


def test_nearly_noiseless_rows_fall_back_to_double_precision():
    rng = np.random.default_rng(3)
    rows, cols, other, precision = regression(rng, 9, 3, 200, False)
    truth, index = rng.normal(size=(9, 3)), RowIndex(rows, cols, 9)
    values = cell_products(truth, other, rows, cols)[index.order]
    update = solve_rows(index, values, other, precision, row_weights=1e12)
    np.testing.assert_allclose(update.rows, truth, atol=1e-9)


@pytest.mark.parametrize("rank", [1, 8, 21])
def test_cell_products_pick_cells_of_the_product(rank):
    rng = np.random.default_rng(rank)
    left, right = rng.normal(size=(7, rank)), rng.normal(size=(5, rank))
    rows, cols = rng.integers(7, size=70_000), rng.integers(5, size=70_000)
    np.testing.assert_allclose(cell_products(left, right, rows, cols), (left @ right.T)[rows, cols])
    with pytest.raises(IndexError):
        cell_products(left, right, np.array([-1]), np.array([0]))


@pytest.mark.parametrize(
    ("lower", "upper"),
    [
        (-np.inf, np.inf), (-1, 0.5), (-3, 2), (-0.1, 4), (0, np.inf), (0.5, 3), (2, 2.3),
        (40, np.inf), (-np.inf, -300), (-50.01, -50), (1e-9, 2e-9),
    ],
)  # fmt: skip
def test_truncated_normals_follow_their_distribution(lower, upper):
    rng = np.random.default_rng(4)
    draws = truncated_normal(rng, np.full(20_000, 3.0), 2.0, 3 + 2 * lower, 3 + 2 * upper)
    assert stats.kstest((draws - 3) / 2, stats.truncnorm(lower, upper).cdf).pvalue > 1e-4


def test_bulk_normals_are_standard_and_independent():
    draws = standard_normals(np.random.default_rng(0), 200_001, np.float32)
    assert stats.kstest(draws, "norm").pvalue > 1e-3
    first, second = draws[:100_000], draws[100_001:]
    for power in 1, 2:
        assert abs(np.corrcoef(first**power, second**power)[0, 1]) < 4 / 100_000**0.5


def test_no_two_rows_share_a_random_number():
    rng = np.random.default_rng(0)
    index = RowIndex(rng.integers(1003, size=300_000), np.zeros(300_000, int), 1003)
    assert len(index.bounds) > 3
    update = solve_rows(index, np.zeros(300_000), np.zeros((1, 3)), np.eye(3), rng=rng, exact=True)
    assert len(np.unique(update.rows)) == update.rows.size
