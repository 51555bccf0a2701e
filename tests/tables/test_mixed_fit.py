"""A raw frame goes in, and every method gives back values that could be in it."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
from patients import LEFT_OUT, patients

import pymc_lowrank as plr
from pymc_lowrank.graphs.evaluation import Formula
from pymc_lowrank.results.storage.plain_data import unpack
from pymc_lowrank.sklearn import LowRankImputer

pytestmark = [
    pytest.mark.filterwarnings("ignore::pymc_lowrank.ConvergenceWarning"),
    pytest.mark.filterwarnings("error::pymc_lowrank.DataWarning"),
]

HOLED, WHOLE = patients()
NEW, NEW_WHOLE = (table.add_prefix("new ", axis=0) for table in patients(80, seed=1))
NUMBERS, CLASSES = ["weight", "bilirubin", "cost", "visits"], ["sex", "smoker", "stage", "ward"]
RUN = {"tune": 100, "draws": 100, "sweeps": 1, "random_seed": 1, "progressbar": False, "cores": 1}
TINY = RUN | {"tune": 5, "draws": 4, "chains": 1, "max_rank": 2}


@pytest.fixture(scope="module")
def fit():
    return plr.complete(HOLED, max_rank=5, **RUN)


def assert_legal(table):
    assert table.notna().all(axis=None)
    assert (table["weight"] > 0).all() and (table["bilirubin"] > 0).all()
    assert (table["cost"] >= 0).all() and (table["visits"] >= 0).all()
    for name in CLASSES:
        assert set(table[name]) <= set(WHOLE[name])


def assert_accurate(filled, holed, whole):
    for name in NUMBERS:
        true = whole[name][holed[name].isna()].astype(float)
        error, plain = (abs(guess - true).mean() for guess in (filled[name], holed[name].mean()))
        assert error < 0.85 * plain, name
    holes = holed[CLASSES].isna()
    assert ((filled[CLASSES] != whole[CLASSES]) & holes).sum(axis=None) < 0.36 * holes.sum(
        axis=None
    )


def test_each_column_gets_the_family_that_its_dtype_and_values_call_for(fit):
    columns = fit.columns
    assert columns.attrs["kind"] == "variables" and fit.options["model"] == "mixture"
    assert columns["family"].dropna().to_dict() == {
        "weight": "continuous", "bilirubin": "continuous", "cost": "continuous",
        "visits": "integer", "sex": "binary", "smoker": "binary", "stage": "ordinal",
        "ward": "categorical",
    }  # fmt: skip
    assert columns["left_out"].dropna().tolist() == ["ID", "ID or free text", "dates", "constant"]
    assert columns.loc["stage", "levels"] == ["mild", "moderate", "severe"]
    assert columns.loc["cost", ["lower", "upper"]].tolist() == [0, np.inf]
    assert "row_offset" not in fit.idata["posterior"] and "4 left out" in repr(fit)


def test_impute_keeps_what_was_there_and_fills_the_rest_well(fit):
    filled = fit.impute()
    assert_legal(filled)
    assert_accurate(filled, HOLED, WHOLE)
    pd.testing.assert_frame_equal(filled.where(HOLED.notna()), HOLED.astype({"visits": float}))
    means = fit.predict(HOLED.index[HOLED["cost"].isna()], "cost")["mean"]
    np.testing.assert_allclose(filled["cost"][HOLED["cost"].isna()], means)


def test_imputations_are_legal_values_in_the_table_s_dtypes(fit):
    tables = fit.imputations(20, random_seed=0)
    for table in tables:
        assert_legal(table)
        pd.testing.assert_frame_equal(table.where(HOLED.notna()), HOLED)
    drawn = pd.concat([table[HOLED["cost"].isna()] for table in tables])
    assert abs((drawn["cost"] == 0).mean() - (WHOLE["cost"] == 0).mean()) < 0.15


def test_held_out_cells_are_scored_by_kind_and_covered(fit):
    test = WHOLE.where(HOLED.isna())
    scores, cells = plr.diagnostics.score(fit, test), plr.diagnostics.score_cells(fit, test)
    assert 0.83 < scores["coverage"] < 0.96 and scores["scaled_rmse"] < 0.8
    wrong = (fit.impute() != WHOLE)[CLASSES].sum(axis=None) / HOLED[CLASSES].isna().sum(axis=None)
    assert scores["error_rate"] == pytest.approx(wrong)
    wards = cells[cells["col"] == "ward"]
    assert set(wards["value"]) == set(WHOLE["ward"]) and wards["mean"].isna().all()
    chances = fit.probabilities(wards["row"], "ward")
    own = chances.to_numpy()[np.arange(len(wards)), chances.columns.get_indexer(wards["value"])]
    np.testing.assert_allclose(np.exp(wards["log_density"]), own, atol=1e-3)


def test_probabilities_are_labelled_by_level_across_columns(fit):
    chances = fit.probabilities("p1", ["ward", "smoker", "stage"])
    assert list(chances) == ["east", "north", "west", False, True, "mild", "moderate", "severe"]
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert (chances.to_numpy()[0, 3:] == 0).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.predict("p1", "ward"), "Use `probabilities`"),
        (lambda fit: fit.predict("p1", "notes"), r"left out of the model \(ID or free text\)"),
        (lambda fit: fit.probabilities("p1", "weight"), "'weight' has no levels"),
        (lambda fit: fit.sample("p1", "ward", noise=False), "no expected value"),
        (lambda fit: fit.fold_in(NEW.assign(weight="heavy")), "knows it as a column of numbers"),
        (lambda fit: fit.predict("p1", "age", unknown="prior"), "units of its own"),
        (lambda fit: plr.baselines.SoftImpute().fit(HOLED), "SoftImpute needs numbers"),
    ],
)
def test_a_question_that_a_column_cannot_answer_is_refused(fit, call, message):
    with pytest.raises(ValueError, match=message):
        call(fit)


def test_sample_is_joint_keeps_observed_cells_and_agrees_with_predict(fit):
    drawn = fit.sample(HOLED.index, "weight", random_seed=0)
    assert drawn.shape == (200, len(HOLED)) and drawn.columns[3] == ("p3", "weight")
    holes = HOLED["weight"].isna().to_numpy()
    assert (drawn.loc[:, ~holes] == HOLED["weight"].dropna().to_numpy()).all(axis=None)
    predicted = fit.predict(HOLED.index[holes], "weight")
    np.testing.assert_allclose(drawn.loc[:, holes].mean(), predicted["mean"], atol=3)
    assert drawn.loc[:, holes].std().mean() == pytest.approx(predicted["sd"].mean(), 0.05)
    assert abs(drawn.mean(axis=1).mean() - WHOLE["weight"].mean()) < 3.5 * drawn.mean(axis=1).std()
    row = HOLED.index[HOLED["ward"].isna()][0]
    twice = fit.sample(row, ["ward", "ward", "smoker"], 50, random_seed=0)
    assert (twice.iloc[:, 0] == twice.iloc[:, 1]).all() and set(twice.iloc[:, 0]) <= set(
        WHOLE["ward"]
    )


def test_new_rows_are_completed_in_any_column_order_and_any_batch(fit):
    folded = fit.fold_in(NEW.iloc[:, ::-1])
    assert_accurate(folded.impute(), NEW, NEW_WHOLE)
    assert_legal(folded.imputations(1)[0])
    assert 0.8 < plr.diagnostics.score(folded, NEW_WHOLE.where(NEW.isna()))["coverage"] <= 1
    filled = fit.impute_new(NEW)
    assert_accurate(filled, NEW, NEW_WHOLE)
    pd.testing.assert_frame_equal(filled[LEFT_OUT], NEW[LEFT_OUT])
    pd.testing.assert_frame_equal(fit.impute_new(NEW[5:7]), filled[5:7], check_dtype=False)


def test_a_row_that_is_folded_in_again_gets_its_fitted_predictions_back(fit):
    """Its own cells hardly moved the columns, so the two ways sample nearly one distribution."""
    rows = HOLED.index[HOLED["bilirubin"].isna()]
    fitted = fit.predict(rows, "bilirubin")
    # An extra term sends the rows through the chains that serve every family.
    for options in {}, {"extra": 0}:
        again = fit.fold_in(HOLED.loc[rows], **options).predict(rows, "bilirubin")
        gaps = np.log(again[["lower", "upper"]] / fitted[["lower", "upper"]])
        assert gaps.abs().mean().max() < 0.15 and gaps.mean().abs().max() < 0.08


def test_new_rows_with_an_unknown_level_or_a_code_are_named_and_returned_as_they_are(fit):
    row = NEW_WHOLE[:1].assign(ward="south", weight=-999.0, sex=None)
    with pytest.warns(plr.DataWarning, match="-999 at row 'new p0'.*'south' at row"):
        filled = fit.impute_new(row)
    assert filled["ward"].item() == "south" and filled["weight"].item() == -999
    assert filled["sex"].item() in ("male", "female")


def test_a_new_column_gets_a_margin_of_its_own(fit):
    dose = 1e6 * WHOLE["bilirubin"].rename("dose")
    filled = fit.fold_in(dose[:160].to_frame(), axis="col").impute()["dose"][160:]
    assert (filled > 0).all() and np.corrcoef(np.log(filled), np.log(dose[160:]))[0, 1] > 0.7


def test_a_saved_a_pickled_and_a_bare_trace_all_give_the_same_table(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded, filled = plr.load(tmp_path / "fit.nc"), fit.impute()
    for other in loaded, pickle.loads(pickle.dumps(fit)):
        pd.testing.assert_frame_equal(other.impute(), filled)
    assert loaded.extend(2, progressbar=False).columns.equals(fit.columns)
    bare = plr.Fit(fit.idata).impute()
    np.testing.assert_allclose(bare[NUMBERS], filled[NUMBERS])
    assert bare["ward"].tolist() == filled["ward"].tolist()


def test_the_model_s_own_density_is_the_one_that_predictions_use(fit):
    point = unpack(fit.idata["sampler_state"].to_dataset())["chains"][0]["point"]
    (density,) = Formula(fit.model.logp([fit.model["x"]], sum=False))(point)
    at = fit.posterior.at_observed(draws=slice(99, 100))
    np.testing.assert_allclose(at.logpdf(fit.posterior.fitted.values)[:, 0], density, atol=2e-3)


def test_the_diagnostics_run_on_a_mixed_table(fit):
    assert plr.diagnostics.aligned_factors(fit)["posterior"]["col"].values[-1] == "ward=west"
    assert fit.rank in (2, 3) and set(fit.top_n(9)["col"]) == {*NUMBERS, "smoker"}
    with warnings.catch_warnings(action="ignore"):
        assert np.isfinite(plr.diagnostics.loo(fit, max_cells=200).elpd)
    plr.diagnostics.plot_completion(fit)


def test_pm_sample_picks_the_gibbs_step_and_its_predictive_draws_are_legal():
    with plr.models.mixture(HOLED[:40], 2):
        options = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
        idata = pm.sample(3, tune=3, chains=1, compute_convergence_checks=False, **options)
        drawn = pm.sample_posterior_predictive(idata, **options)["posterior_predictive"]["x"]
    assert "tree_depth" not in idata["sample_stats"] and drawn.min() >= 0
    assert set(plr.Fit(idata).imputations(1)[0]["ward"]) == set(WHOLE["ward"])


def test_families_and_bounds_can_be_named_by_column():
    named = {
        "visits": "negative_binomial",
        "weight": "student_t",
        "stage": "categorical",
        "sex": None,
    }
    fit = plr.complete(HOLED, likelihood=named, bounds={"cost": (0, 1e5)}, max_rank=3, **RUN)
    assert fit.columns["family"][list(named)].fillna("").tolist() == [*list(named.values())[:3], ""]
    assert fit.columns.loc["cost", "upper"] == 1e5
    filled, table = fit.impute().fillna({"sex": WHOLE["sex"]}), fit.imputations(1)[0]
    assert_accurate(filled, HOLED, WHOLE)
    assert table["visits"].dtype == "Int64" and table["sex"].isna().any()
    assert_legal(fit.impute_new(NEW[:9]).fillna({"sex": "male"}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"likelihood": {"ward": "ordinal"}}, "holds text.*CategoricalDtype"),
        ({"likelihood": {"weight": "integer"}}, "not whole"),
        ({"likelihood": {"weight": "categorical"}}, "it may have 50"),
        ({"likelihood": {"cost": "poisson"}}, "is for counts"),
        ({"likelihood": {"weight": "monotone"}}, "for a whole matrix"),
        ({"likelihood": {"wieght": "normal"}}, "Did you mean 'weight'"),
        ({"bounds": {"weight": (0, 50)}}, "beyond its bounds"),
        ({"columns": "shared"}, "does not go with unordered text"),
        ({"columns": "mixed"}, "columns must be one of"),
    ],
)
def test_an_override_that_cannot_hold_is_refused(options, message):
    with pytest.raises((ValueError, KeyError), match=message):
        plr.complete(HOLED, **options, **TINY)


def test_a_polars_frame_comes_back_with_its_schema():
    frame = pl.DataFrame(
        {
            name: column.astype(object).where(column.notna(), None).tolist()
            for name, column in HOLED.items()
        }
    ).cast(
        {
            "stage": pl.Enum(["mild", "moderate", "severe"]),
            "ward": pl.Categorical,
            "visit": pl.Date,
            "visits": pl.Int16,
        }
    )
    fit = plr.complete(frame, **TINY)
    table = fit.imputations(1)[0]
    assert table.schema == frame.schema and not table.null_count().sum_horizontal().item()
    assert table.select(LEFT_OUT).equals(frame.select(LEFT_OUT))
    assert fit.columns.loc["stage", "family"] == "ordinal"


def test_compare_scores_a_mixed_table_on_its_numbers_and_its_classes():
    methods = {"one": {"max_rank": 1}, "three": {"max_rank": 3}}
    table = plr.compare(methods, HOLED, 2, **RUN | {"tune": 40, "draws": 30, "chains": 1})
    assert (table["folds"] == 2).all() and np.isfinite(table["error_rate_diff_se"]).all()
    assert table["scaled_rmse"].idxmin() == table["log_density"].idxmax() == "three"


def test_the_imputer_returns_the_same_kind_of_table_with_no_nan():
    given = NEW.assign(empty=np.nan)
    given.loc[given.index[:2], LEFT_OUT] = None
    imputer = LowRankImputer(max_rank=4, draws=50, tune=60, chains=1, random_state=0)
    filled = imputer.fit(HOLED.assign(empty=np.nan)).transform(given)
    assert_legal(filled)
    assert_accurate(filled, NEW, NEW_WHOLE)
    assert filled.index.equals(NEW.index) and filled["stage"].dtype == WHOLE["stage"].dtype
    assert (filled["year"] == 2024).all() and (filled["empty"] == 0).all()
