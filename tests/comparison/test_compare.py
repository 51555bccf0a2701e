import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

import pymc_lowrank as plr
from pymc_lowrank._warnings import ConvergenceWarning
from pymc_lowrank.baselines import SoftImpute
from pymc_lowrank.comparison import FailedFitWarning
from pymc_lowrank.comparison.folds import Folds

DATA = plr.synthetic.low_rank(40, 30, 2, noise=0.3, missing=0.3, random_seed=0).train
SHORT = {"max_rank": 4, "chains": 1, "tune": 60, "draws": 60}
SOFT = SoftImpute(1.0, max_rank=2)


class Constant:
    """Predicts one number. Raises `error` if the training data lacks the first observation."""

    def __init__(self, value=0.0, error=None):
        self.value, self.error = value, error

    def fit(self, data):
        if self.error and data.values[0] != DATA.values[0]:
            raise self.error

    def predict(self, rows, cols):
        return np.full(len(rows), self.value)


def compare(methods, folds=3, **options):
    return plr.compare(methods, DATA, folds, **{"random_seed": 0, "progressbar": False} | options)


def test_models_priors_and_baselines_share_one_table():
    methods = {
        "named": "adaptive",
        "prior": {"model": "adaptive", "priors": {"d": plr.models.priors.half_normal}},
        "written": lambda train: plr.models.pmf(train, 1),
        "baseline": SOFT,
    }
    with pytest.warns(ConvergenceWarning, match="'named'") as caught:
        table = compare(methods, 2, prob=0.8, **SHORT)
    assert sum(each.category is ConvergenceWarning for each in caught) == 1
    assert not hasattr(SOFT, "rank_") and SOFT.random_seed is None
    assert table.index.tolist() == list(methods) and table["rank"].tolist() == [2, 2, 1, 2]
    assert (table["folds"] == 2).all() and (table["seconds"] > 0).all()
    assert table["rmse"].idxmax() == table["log_density"].idxmin() == "written"
    assert table["coverage"][:2].between(0.7, 0.9).all()
    assert table.loc["baseline", ["log_density", "coverage"]].isna().all()
    assert table["log_density_diff"].max() == 0 == table["rmse_diff"].min()


def test_scores_and_paired_errors_equal_a_calculation_by_hand():
    tests = [np.arange(100), np.arange(len(DATA)) % 4 == 0, np.arange(500, 700)]
    table = compare({"zero": Constant(0), "one": Constant(1)}, tests, reference="one")
    held = [DATA.values[test] for test in tests]
    zero, one = (np.array([np.sqrt(np.mean((x - c) ** 2)) for x in held]) for c in (0, 1))
    expected = {
        "rmse": zero.mean(),
        "nmae": np.mean([np.abs(x).mean() for x in held]) / np.ptp(DATA.values),
        "rmse_diff": (zero - one).mean(),
        "rmse_diff_se": (zero - one).std(ddof=1) / 3**0.5,
    }
    assert table.loc["zero", list(expected)].to_dict() == pytest.approx(expected)
    np.testing.assert_allclose(pd.DataFrame(table.attrs["fits"])["rmse"], [*zero, *one])


def test_a_method_s_scores_do_not_depend_on_its_company():
    alone, together = compare({"a": SOFT}), compare({"b": Constant(), "a": SOFT})
    assert alone.loc["a", "rmse"] == together.loc["a", "rmse"]
    assert alone.loc["a", "rmse"] != compare({"a": SOFT}, random_seed=1).loc["a", "rmse"]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3))), st.integers(2, 4))
def test_every_observation_is_tested_once_and_never_on_a_cell_seen_in_training(cells, count):
    rows, cols = np.array([(0, 0), (1, 1), (2, 2), (3, 3), *cells]).T
    data = plr.Observations(rows, cols, np.arange(len(rows)), range(4), range(4))
    folds = Folds.of(data, count, np.random.default_rng(0))
    splits = [folds.split(fold) for fold in range(count)]
    assert sorted(np.concatenate([test.values for _, test in splits])) == list(data.values)
    for train, test in splits:
        assert len(train) + len(test) == len(data)
        assert not set(4 * train.rows + train.cols) & set(4 * test.rows + test.cols)


def test_a_failed_fit_loses_only_itself():
    methods = {
        "flaky": Constant(0, MemoryError("too big")),
        "misspelt": {"model": "bpmf", "nosie": "row"},
        "not a number": Constant(np.nan),
        "sound": Constant(1),
    }
    with pytest.warns(FailedFitWarning, match=r"'flaky' on 1 of 3 folds \(MemoryError: too big\)"):
        table = compare(methods)
    assert table["folds"].tolist() == [2, 0, 0, 3] and "nosie" in table.loc["misspelt", "error"]
    assert table.loc["sound", "rmse"] == compare({"sound": Constant(1)}).loc["sound", "rmse"]
    fits = pd.DataFrame(table.attrs["fits"]).pivot(index="fold", columns="method", values="rmse")
    assert table.loc["flaky", "rmse_diff"] == pytest.approx((fits.flaky - fits.sound).mean())


def test_ctrl_c_keeps_the_fits_so_far():
    methods = {"first": Constant(), "second": Constant(0, KeyboardInterrupt()), "third": SOFT}
    with pytest.warns(FailedFitWarning, match=r"'third' on 3 of 3 folds \(Interrupted\)"):
        table = compare(methods)
    assert table.loc["first", "folds"] == 3 and table.loc["second", "folds"] < 3


def test_a_sampler_cut_short_by_ctrl_c_is_not_scored(monkeypatch):
    def cut_short(*arguments, **options):
        fit = plr.complete(*arguments, **options)
        fit.idata["posterior"].attrs["interrupted"] = 1
        return fit

    monkeypatch.setattr("pymc_lowrank.comparison.trial.complete", cut_short)
    with pytest.warns(FailedFitWarning):
        table = compare({"first": SOFT, "second": "pmf", "third": SOFT}, **SHORT)
    assert table["folds"].tolist() == [3, 0, 0]


def test_the_progress_bar_counts_fits(capsys):
    compare({"a": Constant(), "b": Constant()}, progressbar=True)
    assert "6/6" in capsys.readouterr().err
    compare({"a": Constant()})
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"methods": ["adaptive"]}, TypeError, "must be a dict"),
        ({"methods": {"a": "adaptve"}}, ValueError, "must be one of"),
        ({"methods": {"a": SoftImpute}}, TypeError, "Pass an instance"),
        ({"methods": {"a": {"checkpoint": "run.nc"}}}, TypeError, "checkpoint"),
        ({"folds": 1}, ValueError, "between 2 and"),
        ({"folds": 0.2}, TypeError, "whole number"),
        ({"folds": []}, ValueError, "no test set"),
        ({"folds": [[True, False]]}, ValueError, "Test set 0 must be a mask"),
        ({"folds": [[0], np.arange(len(DATA))]}, ValueError, "Test set 1 must hold some"),
        ({"reference": "b"}, ValueError, "not among"),
        ({"prob": 90}, ValueError, "prob must"),
        ({"executor": 4}, TypeError, "executor must"),
    ],
)
def test_a_mistake_is_refused_before_any_fit(arguments, error, message):
    with pytest.raises(error, match=message):
        compare(**{"methods": {"a": Constant()}} | arguments)


def test_a_model_that_has_seen_all_the_data_is_refused():
    with pytest.raises(TypeError, match="has seen the test cells"):
        compare({"leaky": plr.models.pmf(DATA, 2)})


def test_the_plot_shows_means_with_paired_errors_and_names_as_text():
    table = compare({r"$\oops$": Constant(), ("rank", 2): SOFT})
    ax = Figure().subplots()
    plr.comparison.plot(table, ax=ax)
    with warnings.catch_warnings(action="error"):
        ax.figure.draw_without_rendering()
    points, _, (bars,) = ax.containers[0]
    np.testing.assert_allclose(points.get_xdata().astype(float), table["rmse"])
    widths = [np.ptp(segment[:, 0]) for segment in bars.get_segments()]
    np.testing.assert_allclose(widths, 4 * table["rmse_diff_se"])
    assert [label.get_text() for label in ax.get_yticklabels()] == [r"$\oops$", "('rank', 2)"]


@pytest.mark.filterwarnings("ignore::pymc_lowrank.ConvergenceWarning")
def test_a_name_and_its_builder_score_alike_and_the_table_says_what_else_differs():
    methods = {
        "name": "adaptive",
        "builder": lambda train: plr.models.adaptive_spectral(train, 4),
        "prior": {"model": "adaptive", "priors": {"d": plr.models.priors.horseshoe}},
        "noise": {"model": "adaptive", "noise": "shared"},
        "baseline": SOFT,
    }
    table = compare(methods, 2, **SHORT | {"tune": 5, "draws": 5})
    assert table["log_density"]["name"] == table["log_density"]["builder"]
    assert table["options"].tolist() == [
        "noise=both, prior on d=default",
        "noise=both, prior on d=default",
        "noise=both, prior on d=horseshoe",
        "noise=shared, prior on d=default",
        "",
    ]


@pytest.mark.filterwarnings("ignore::pymc_lowrank.ConvergenceWarning")
def test_limits_for_each_observation_follow_it_into_training_and_test():
    by_column = np.linspace(0, 1, 30)
    table = np.minimum(DATA.fill(np.full(DATA.shape, np.nan)), by_column)
    forms = by_column, by_column[DATA.cols], np.broadcast_to(by_column, DATA.shape)
    methods = {number: {"upper": limit} for number, limit in enumerate(forms)}
    quick = SHORT | {"tune": 5, "draws": 5, "random_seed": 0, "progressbar": False}
    found = plr.compare(methods, table, 2, **quick)
    assert found["folds"].tolist() == [2] * 3 and found["log_density"].nunique() == 1

    train, test = plr.Observations.from_matrix(table).split(0.3, 0)
    fits = [plr.complete(train, upper=u, **quick) for u in (by_column, forms[2])]
    assert plr.diagnostics.score(fits[0], test).equals(plr.diagnostics.score(fits[1], test))
    with pytest.raises(ValueError, match="`upper` limits vary by cell"):
        plr.diagnostics.score(plr.complete(train, upper=by_column[train.cols], **quick), test)
