import pickle

import numpy as np
import pandas as pd
import pytest

from pymc_lowrank.synthetic import low_rank

pytest.importorskip("sklearn")
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from pymc_lowrank.sklearn import LowRankImputer

pytestmark = pytest.mark.filterwarnings("ignore::pymc_lowrank._warnings.ConvergenceWarning")

MADE = low_rank(160, 12, 2, noise=0.2, missing=0.3, random_seed=0)
TABLE = pd.DataFrame(MADE.matrix, [f"r{i}" for i in range(160)], list("abcdefghijkl"))
TRAIN, TEST = TABLE[:120], TABLE[120:]
SHORT = {"draws": 50, "tune": 60, "chains": 1, "random_state": 0}


@pytest.fixture(scope="module")
def imputer():
    return LowRankImputer(max_rank=4, **SHORT).fit(TRAIN)


def test_passes_the_checks_of_scikit_learn():
    # The checks make many fits, so this is the model that is quickest to build.
    plain = {"offsets": False, "noise": "shared"}
    imputer = LowRankImputer("pmf", 2, draws=4, tune=2, chains=1, options=plain)
    results = check_estimator(imputer, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_new_rows_are_completed_better_than_by_means_or_neighbours(imputer):
    ours, means, neighbours = (
        np.sqrt(np.mean((each.transform(TEST) - MADE.truth[120:])[TEST.isna()] ** 2))
        for each in (imputer, SimpleImputer().fit(TRAIN), KNNImputer().fit(TRAIN))
    )
    assert imputer.rank_ == 2 and ours < 0.5 * neighbours < 0.5 * means


@pytest.mark.parametrize("dtype", ["float64", "float32", "Float64"])
def test_observed_values_and_the_caller_s_table_are_untouched(imputer, dtype):
    given = TEST.astype(dtype)
    completed, seen = imputer.transform(given), MADE.observed[120:]
    assert completed.dtype == dtype.lower() and np.isfinite(completed).all()
    np.testing.assert_array_equal(completed[seen], TEST.to_numpy(dtype.lower())[seen])
    pd.testing.assert_frame_equal(given, TEST.astype(dtype))


def test_a_row_gets_the_same_values_in_any_batch(imputer, monkeypatch):
    whole = imputer.transform(TEST)
    np.testing.assert_allclose(imputer.transform(TEST[7:8]), whole[7:8], atol=1e-5)
    monkeypatch.setattr("pymc_lowrank.sklearn._BATCH", 16)
    np.testing.assert_allclose(imputer.transform(TEST[::-1])[::-1], whole, atol=1e-5)


def test_an_empty_row_gets_about_the_column_means(imputer):
    completed = imputer.transform(TEST[:1] * np.nan)
    np.testing.assert_allclose(completed[0], TRAIN.mean(), atol=0.5)


def test_a_pipeline_keeps_empty_columns_and_gives_pandas_output():
    pipeline = make_pipeline(LowRankImputer(max_rank=4, **SHORT), StandardScaler())
    pipeline.set_output(transform="pandas").fit(TRAIN.assign(empty=np.nan))
    given = TEST.assign(empty=np.nan)
    result = pipeline.transform(given)
    assert result.index.equals(given.index) and result.columns.equals(given.columns)
    assert np.isfinite(result).all(axis=None)
    assert pipeline[0].fit_.columns.loc["empty", "left_out"] == "empty"


def test_a_grid_search_finds_that_one_component_is_too_few():
    pipeline = make_pipeline(LowRankImputer("pmf", **SHORT), LinearRegression())
    search = GridSearchCV(pipeline, {"lowrankimputer__max_rank": [1, 2]}, cv=2, refit=False)
    search.fit(TABLE, MADE.truth[:, 0] - MADE.truth[:, 1])
    assert search.best_params_ == {"lowrankimputer__max_rank": 2} and search.best_score_ > 0.9


def test_options_reach_the_model():
    answers = (TABLE > 0).astype(float).where(TABLE.notna())
    binary = LowRankImputer(max_rank=2, options={"likelihood": "binary"}, **SHORT)
    chances = binary.fit_transform(answers)[TABLE.isna()]
    assert chances.min() > 0 and chances.max() < 1
    assert np.mean((chances > 0.5) == (MADE.noisy[TABLE.isna()] > 0)) > 0.75


def test_a_used_imputer_survives_pickling(imputer):
    before = imputer.transform(TEST)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(imputer)).transform(TEST), before)
