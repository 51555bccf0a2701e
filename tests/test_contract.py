"""What every model and every baseline promises, and what every model and likelihood adds."""

import copy
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest

import pymc_lowrank as plr
from pymc_lowrank import baselines

pytestmark = pytest.mark.filterwarnings("ignore::pymc_lowrank._warnings.ConvergenceWarning")

MODELS = ["adaptive", "relaxed", "bpmf", "pmf", "mixture"]
BASELINES = {
    "MMC-c": (baselines.MMC, {"rank": 2}),
    "MMC-LS": (baselines.MMC, {"rank": 2, "method": "least-squares"}),
    "MMC-1": (baselines.MMC, {"rank": 2, "method": "one-step"}),
    "SoftImpute": (baselines.SoftImpute, {"penalty": 2.0}),
    "HASI": (baselines.HASI, {"penalty": 2.0}),
    "M3F": (baselines.M3F, {"penalty": 1.0, "max_rank": 4}),
    "RelaxedMAP": (baselines.RelaxedMAP, {"penalty": 2.0, "max_rank": 4}),
}

MADE = plr.synthetic.low_rank(60, 30, 2, noise=0.4, missing=0.4, random_seed=0)
# Labels that are out of order, and that differ from the positions.
USERS, ITEMS = pd.Index([f"user {i}" for i in range(60, 0, -1)]), pd.Index(range(300, 0, -10))
STARS = pd.DataFrame(np.clip(np.round(3 + MADE.noisy), 1, 5), USERS, ITEMS)
# The last row and the last column have no data.
SEEN = np.pad(MADE.observed[:-1, :-1], (0, 1))
HELD = np.nonzero(np.pad(~MADE.observed[:-1, :-1], (0, 1)))
TRAIN, TEST = STARS.where(SEEN), (USERS[HELD[0]], ITEMS[HELD[1]])


def fit(name, data, **options):
    if name in BASELINES:
        kind, settings = BASELINES[name]
        return kind(random_seed=1, **settings).fit(data)
    short = {"max_rank": 4, "draws": 50, "tune": 50, "chains": 1, "sweeps": 1}
    return plr.complete(data, model=name, random_seed=1, progressbar=False, **short | options)


@cache
def fitted(name):
    return fit(name, TRAIN)


def means(predictor, rows=TEST[0], cols=TEST[1], **options):
    result = predictor.predict(rows, cols, **options)
    return result["mean"].to_numpy() if isinstance(result, pd.DataFrame) else result


def rmse(predicted, actual):
    return np.sqrt(np.mean((np.asarray(predicted) - actual) ** 2))


def test_no_model_or_baseline_is_left_out():
    exported = {value for value in vars(baselines).values() if isinstance(value, type)}
    kinds = {kind for kind in exported if issubclass(kind, baselines.Baseline)}
    assert kinds - {baselines.Baseline} == {kind for kind, _ in BASELINES.values()}
    assert set(MODELS) == set(plr.models.BUILDERS)


@pytest.mark.parametrize("name", [*MODELS, *BASELINES])
class TestEveryMethod:
    def test_it_predicts_held_out_cells_far_better_than_their_mean(self, name):
        actual = STARS.to_numpy()[HELD]
        assert rmse(means(fitted(name)), actual) < 0.7 * actual.std()

    def test_predictions_follow_the_order_asked_for(self, name):
        picked = [5, 0, 5, 90]
        some = means(fitted(name), TEST[0][picked], TEST[1][picked])
        np.testing.assert_allclose(some, means(fitted(name))[picked], atol=1e-6)
        assert means(fitted(name), TEST[0][5], TEST[1][5]) == pytest.approx(some[:1], abs=1e-6)
        assert means(fitted(name), [], []).shape == (0,)

    def test_impute_keeps_labels_and_observed_cells_and_agrees_with_predict(self, name):
        table = fitted(name).impute()
        pd.testing.assert_frame_equal(table.where(SEEN), TRAIN, check_exact=True)
        np.testing.assert_allclose(table.to_numpy()[HELD], means(fitted(name)), atol=1e-4)

    def test_a_row_or_column_without_data_gets_a_plausible_value(self, name):
        table = fitted(name).impute()
        assert table.iloc[-1].between(1, 5).all()
        assert table.iloc[:, -1].between(1, 5).all()

    def test_one_seed_gives_one_answer_and_the_caller_s_array_is_left_alone(self, name):
        array = TRAIN.to_numpy(copy=True)
        again = fit(name, array)
        np.testing.assert_array_equal(again.impute(), fitted(name).impute().to_numpy())
        np.testing.assert_array_equal(array, TRAIN.to_numpy())
        assert array.flags.writeable

    def test_the_answer_is_in_the_data_s_units(self, name):
        # A power of two changes no digit of the standardized data.
        np.testing.assert_allclose(
            means(fit(name, TRAIN * 2.0**20)) / 2**20, means(fitted(name)), atol=0.1
        )

    def test_an_unknown_label_gets_a_hint_or_on_request_the_prior(self, name):
        with pytest.raises(KeyError, match="Did you mean 10"):
            fitted(name).predict("user 2", "10")
        prior = means(fitted(name), ["new", "user 2", "new"], [20, 11, 11], unknown="prior")
        assert ((prior > 1) & (prior < 5)).all()

    def test_changing_a_result_does_not_change_the_fit(self, name):
        before = copy.deepcopy(fitted(name).impute())
        table = fitted(name).impute()
        table.iloc[:] = 0.0
        pd.testing.assert_frame_equal(fitted(name).impute(), before)


RNG, RATES = np.random.default_rng(0), 30 * np.exp(0.4 * MADE.truth)
LIKELIHOODS = {
    "normal": (MADE.noisy, {"likelihood": "normal", "noise": "shared"}),
    "uneven noise": (MADE.noisy, {"likelihood": "normal"}),
    "margin": (np.exp(MADE.noisy / 4), {}),
    "stars": (STARS.to_numpy(), {}),
    "student_t": (MADE.noisy, {"likelihood": "student_t"}),
    "censored": (MADE.noisy, {"upper": 1.0}),
    "binary": (MADE.noisy > 0, {"likelihood": "binary"}),
    "ordinal": (STARS.to_numpy(), {"likelihood": "ordinal"}),
    "monotone": (
        np.tanh(MADE.truth) + (MADE.noisy - MADE.truth) / 4,
        {"likelihood": "monotone", "noise": "col"},
    ),
    "poisson": (RNG.poisson(RATES), {"likelihood": "poisson"}),
    # With rates further apart, the long tail of one cell's mean would rule the RMSE.
    "negative_binomial": (
        RNG.poisson(30 * np.exp(0.25 * MADE.truth) * RNG.gamma(20, 1 / 20, RATES.shape)),
        {"likelihood": "negative_binomial", "draws": 100, "sweeps": 3},
    ),
}


def test_no_family_is_left_out():
    # Unordered classes have no mean. Their promises are tested in `tables`.
    assert {family.name for family in plr.likelihoods.BUILT_IN} <= {*LIKELIHOODS, "categorical"}


@pytest.mark.parametrize(
    ("name", "likelihood"), sorted({*product(MODELS, LIKELIHOODS)} - {("mixture", "monotone")})
)
def test_every_model_and_likelihood_predicts_old_and_new_rows_and_columns(name, likelihood):
    values, options = LIKELIHOODS[likelihood]
    recorded = np.where(MADE.observed, np.minimum(values, options.get("upper", np.inf)), np.nan)
    table, actual = pd.DataFrame(recorded), values.astype(float)
    # PMF cannot shrink spare components away, so its intervals are right only at the true rank.
    old = fit(name, table.iloc[:45, :24], tune=100, max_rank=2 if name == "pmf" else 4, **options)
    rows, cols = old.fold_in(table.iloc[45:, :24]), old.fold_in(table.iloc[:45, 24:], "col")
    counts, coverages = [], []
    for predictor in old, rows, cols:
        filled = predictor.impute()
        i, j = np.nonzero(table.loc[filled.index, filled.columns].isna())
        cells = filled.index[i], filled.columns[j]
        predicted, wanted = predictor.predict(*cells), actual[cells]
        assert rmse(predicted["mean"], wanted) < 0.85 * wanted.std()
        held = pd.DataFrame(actual).loc[filled.index, filled.columns].where(table.isna())
        counts.append(len(wanted))
        coverages.append(plr.diagnostics.score(predictor, held)["coverage"])
        # An interval that ends on whole levels holds at least its probability.
        inside = ((predicted["lower"] <= wanted) & (wanted <= predicted["upper"])).mean()
        assert inside > 0.9 - 3.5 * np.sqrt(0.09 / len(wanted))
        np.testing.assert_allclose(filled.to_numpy()[i, j], predicted["mean"], 1e-5, 1e-4)
        top = predictor.top_n(2)
        np.testing.assert_allclose(top["score"], means(predictor, top.row, top.col), 1e-5, 1e-4)
        first, second = predictor.imputations(2, random_seed=0)
        assert (first != second).to_numpy().sum() == (first != second).to_numpy()[i, j].sum() > 0
    assert abs(np.average(coverages, weights=counts) - 0.9) < 3.5 * np.sqrt(0.09 / sum(counts))


@pytest.mark.parametrize(
    ("name", "axis"), sorted({*product(MODELS, ["row", "col"])} - {("mixture", "row")})
)
def test_features_predict_a_row_or_column_with_no_observations(name, axis):
    features = pd.DataFrame(np.linalg.svd(MADE.truth)[0][:, :2], USERS, ["age", "income"])
    table = pd.DataFrame(MADE.matrix, USERS, ITEMS).iloc[:55]
    table.iloc[50:] = np.nan

    def turn(frame):
        return frame if axis == "row" else frame.T

    old = fit(name, turn(table), tune=150, **{f"{axis}_features": features.iloc[54::-1]})
    new = old.fold_in(axis=axis, features=features.iloc[55:, ::-1])
    for filled, truth in (
        (turn(old.impute())[50:], MADE.truth[50:55]),
        (turn(new.impute()), MADE.truth[55:]),
    ):
        assert rmse(filled, truth) < 0.4 * truth.std()
