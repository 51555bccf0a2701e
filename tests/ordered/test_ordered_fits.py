"""Fits of series in time, and of rows on a graph."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import sparse

import pymc_lowrank as plr
from pymc_lowrank import diagnostics
from pymc_lowrank.sklearn import LowRankImputer

pytestmark = pytest.mark.filterwarnings("ignore::pymc_lowrank.ConvergenceWarning")

RUN = {"max_rank": 3, "tune": 100, "draws": 100, "sweeps": 1, "chains": 1}
RUN |= {"random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module")
def table():
    """Sixteen series of 20 weeks: a weekly factor, a wandering one, and a drift of their own."""
    rng, days = np.random.default_rng(0), pd.date_range("2021-01-04", periods=140)
    factors = [np.tile([0, 1, 1, 2, 0, -2, -2.0], 20), 0.2 * rng.normal(size=140).cumsum()]
    own = np.zeros((16, 140))
    for t in range(1, 140):
        own[:, t] = 0.9 * own[:, t - 1] + 0.2 * rng.normal(size=16)
    values = rng.normal(size=(16, 2)) @ factors + own + 0.1 * rng.normal(size=own.shape)
    return pd.DataFrame(values, [f"s{i}" for i in range(16)], days)


@pytest.fixture(scope="module")
def parts(table):
    past, future = plr.Observations.from_matrix(table).split(0.05, blocks="last")
    return *past.split(0.25, 0, blocks="W"), future


@pytest.fixture(scope="module")
def fit(parts):
    return plr.complete(parts[0], **RUN)


def test_empty_future_columns_are_forecasts(fit, parts):
    assert "columns in time, with lags 1, 2, 3, 6, 7, 8, 9" in repr(fit)
    scores = diagnostics.score(fit, parts[2])
    assert scores["rmse"] < 0.4 * parts[2].values.std()
    assert 0.8 < scores["coverage"] < 0.99


def test_totals_of_hidden_weeks_have_honest_intervals_only_with_the_residual(fit, parts):
    def coverage(fit):
        totals = diagnostics.score_blocks(fit, parts[1], "W")
        assert set(totals["cells"]) == {7}
        return totals["total"].between(totals["lower"], totals["upper"]).mean()

    assert coverage(fit) > 0.8
    assert coverage(plr.complete(parts[0], time=None, **RUN)) < 0.7
    diagnostics.plot_calibration(fit, parts[1], blocks="W")
    plt.close("all")


def test_every_way_of_predicting_has_the_residual(fit, parts):
    test, posterior = parts[1], fit.posterior
    means = fit.predict(*test.cell_labels)["mean"]
    np.testing.assert_allclose(fit.impute().to_numpy()[test.rows, test.cols], means, atol=0.02)
    draws = fit.idata["posterior"].to_dataset().isel(chain=0, draw=0)
    z = (draws.U * draws.d * draws.V).sum("component") + draws.row_offset + draws.col_offset
    z = (z + draws.col_residual).transpose("row", "col").values[test.rows, test.cols]
    np.testing.assert_allclose(posterior.at(test.rows, test.cols).z[:, 0], z, atol=1e-4)


def test_sensors_in_columns_and_dates_out_of_order_do_as_well(table, fit, parts):
    tall = parts[0].fill(np.full(table.shape, np.nan)).T.sample(frac=1, random_state=0)
    turned = plr.complete(tall, **RUN)
    assert (turned.options["time"], turned.columns.attrs["kind"]) == ("row", "variables")
    error = diagnostics.score(turned, parts[1].transpose())["rmse"]
    assert error < 1.2 * diagnostics.score(fit, parts[1])["rmse"]


def test_mixed_columns_with_dates_follow_time(table):
    frame = table.T.iloc[:, :3].assign(
        site=np.resize([*"aaaaaaaabbbbbbbbcccccccc"], 140), is_open=np.arange(140) % 7 < 5
    )
    holes = np.random.default_rng(0).random(frame.shape) < 0.15
    filled = plr.complete(frame.mask(holes), **RUN).impute()
    assert (filled["site"] == frame["site"])[holes[:, 3]].mean() > 0.7  # a third, by chance
    assert (filled["is_open"] == frame["is_open"])[holes[:, 4]].mean() > 0.9


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_few_times_are_enough(table, count):
    run = RUN | {"tune": 5, "draws": 5}
    fit = plr.complete(table.iloc[:, :count], time="col", **run)
    assert np.isfinite(fit.predict("s0", table.columns[0])).all(axis=None)


def test_a_longer_gap_between_dates_gives_a_wider_interval():
    rng = np.random.default_rng(0)
    days = np.cumsum(rng.choice([1, 1, 1, 20], 120))
    values = (rng.normal(size=(8, 120)) * np.sqrt(np.diff(days, prepend=0))).cumsum(axis=1)

    def width(gap):
        labels = pd.Timestamp("2020") + pd.to_timedelta([*days, days[-1] + gap], "D")
        frame = pd.DataFrame(np.c_[values, np.full(8, np.nan)], columns=labels)
        fit = plr.complete(frame, likelihood="normal", **RUN)
        return fit.predict(range(8), labels[-1])["sd"].median()

    assert 2.5 < width(20) / width(1) < 7  # a random walk's is 4.5


def test_a_fit_in_time_is_saved_and_goes_on(fit, parts, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded, cells = plr.load(tmp_path / "fit.nc"), parts[2].cell_labels
    pd.testing.assert_frame_equal(loaded.predict(*cells), fit.predict(*cells))
    both = (own.extend(2, progressbar=False).predict(*cells) for own in (loaded, fit))
    pd.testing.assert_frame_equal(*both)


def test_new_series_and_new_times_fold_in_with_the_residual_as_noise(table, fit):
    series = (table.iloc[0] - 0.5 * table.iloc[1]).iloc[:133].rename("new")
    found = fit.fold_in(series.iloc[::2]).predict("new", series.index[1::2])
    assert np.std(found["mean"].to_numpy() - series.iloc[1::2]) < 0.6 * series.std()
    assert series.iloc[1::2].between(*found[["lower", "upper"]].T.values).mean() > 0.7
    day = table.iloc[:, [75]].set_axis(["later"], axis=1)
    found = fit.fold_in(day.iloc[:10], "col").predict(day.index[10:], "later")
    assert np.std(found["mean"].to_numpy() - day["later"].iloc[10:]) < 0.6 * day["later"].std()
    assert np.isfinite(fit.predict("s0", pd.Timestamp("2030"), unknown="prior")).all(axis=None)


def test_compare_forecasts_last_periods(table):
    methods = {"time": {}, "none": {"time": None}}
    run = RUN | {"tune": 40, "draws": 20}
    scores = plr.compare(methods, table.iloc[:, :56], folds=2, blocks="last", **run)
    assert scores.loc["time", "rmse"] < 0.6 * scores.loc["none", "rmse"]


def test_the_imputer_never_assumes_time(table):
    options = {"columns": "shared"}
    imputer = LowRankImputer(max_rank=2, draws=4, tune=4, options=options).fit(table.T)
    assert imputer.fit_.options["time"] is None


def test_a_model_by_hand_is_the_builder_s_and_has_prior_draws(table):
    with pm.Model() as model:
        cells = plr.models.Cells(table.iloc[:3, :20], 2, likelihood="normal")
        plr.models.UnitBall("U", dims=("component", "row"))
        cells.field("V")
        pm.Exponential("d", 1, dims="component")
        cells.observe(cells.product() + cells.offsets() + cells.residuals())
        assert np.isfinite(pm.draw(model["x"], 3, random_seed=0, mode="FAST_COMPILE")).all()
        assert {*plr.inference.LowRankGibbs().methods} == {rv.name for rv in model.free_RVs}
    assert {"col_residual", "col_offset_rho"} <= {*model.named_vars}


def test_a_graph_fills_rows_that_have_no_data_and_is_saved(tmp_path):
    rng, angles = np.random.default_rng(0), np.linspace(0, 4 * np.pi, 80)
    truth = np.c_[np.sin(angles), np.cos(angles)] @ rng.normal(size=(2, 15))
    order = rng.permutation(80)
    graph, truth = sparse.eye_array(80, k=1).tocsr()[order][:, order], truth[order]
    seen = np.where(np.arange(80)[:, None] < 20, np.nan, truth + 0.2 * rng.normal(size=(80, 15)))
    fit = plr.complete(seen, row_graph=graph, columns="shared", **RUN)
    assert np.std(fit.impute()[:20] - truth[:20]) < 0.4 * truth.std()
    fit.save(tmp_path / "fit.nc")
    assert plr.load(tmp_path / "fit.nc").extend(1, progressbar=False).posterior.draws == 101


def test_time_and_a_graph_on_one_side_are_refused(table):
    with pytest.raises(ValueError, match="but not both"):
        plr.models.pmf(table, time="col", col_graph=np.ones((140, 140)))
