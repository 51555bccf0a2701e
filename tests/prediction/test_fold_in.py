"""New rows and columns, against importance sampling from their prior."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse, stats
from traces import COUNTS, LIKELIHOODS, every_cell, fake_trace, flat

from pymc_lowrank import Observations
from pymc_lowrank.diagnostics import score_cells
from pymc_lowrank.results.fit import Fit

SEEN = np.array([0, 1, 2, 3, 4, 4])


def one_point(likelihood, gaussian=False, **options):
    """Return a trace whose 1,000 draws are all the same, so that new rows are independent."""
    idata, _ = fake_trace(likelihood, shape=(9, 9), rank=2, draws=1, **options)
    draws = idata["posterior"].to_dataset().isel(chain=[0, 0], draw=[0] * 500)
    draws = draws.assign_coords(chain=[0, 1], draw=range(500))
    if gaussian:
        lead = xr.ones_like(draws.row_offset_sd)
        for name in "UV":
            draws[f"{name}_mean"] = lead * xr.DataArray([0.5, -1.0], dims="component")
            precision = xr.DataArray([[2, 0.9], [0.9, 1]], dims=("component", "component_bis"))
            draws[f"{name}_precision"] = lead * precision
    idata["posterior"] = draws
    return idata


def weighted_prior(idata, values, axis, upper=np.inf):
    """Return z for a new row or column under draws from its prior, and their weights."""
    rng, size = np.random.default_rng(1), 100_000
    names = [*idata["posterior"].data_vars, *idata["constant_data"].data_vars]
    at = {name: flat(idata, name)[0] for name in names}
    own, other, partner = ("U", "V", "col") if axis == "row" else ("V", "U", "row")
    covariance = np.diag((at[own] ** 2).mean(axis=0))
    if f"{own}_precision" in at:
        covariance = np.linalg.inv(at[f"{own}_precision"])
    factors = rng.multivariate_normal(at.get(f"{own}_mean", [0, 0]), covariance, size)
    z = factors * at["d"] @ at[other].T + at[f"{partner}_offset"]
    z += rng.normal(at[f"{axis}_offset_mean"], at[f"{axis}_offset_sd"], (size, 1))
    sd, seen = at["sigma"], z[:, SEEN]
    if "row_noise" in at:
        shape = at[f"{axis}_noise_shape"]
        sd = sd / np.sqrt(rng.gamma(shape, 1 / shape, (size, 1)) * at[f"{partner}_noise"][SEEN])
    if "levels" in at:
        edges, classes = np.r_[-np.inf, at["cutpoints"], np.inf], at["levels"].searchsorted(values)
        terms = stats.norm.cdf(edges[classes + 1], seen, sd) - stats.norm.cdf(
            edges[classes], seen, sd
        )
    elif (name := idata["constant_data"]["trait"].item(0)) in COUNTS:
        means = np.exp(at["loc"][SEEN] + seen)
        law = (
            stats.poisson(means)
            if name == "poisson"
            else stats.nbinom(sd**-2, 1 / (1 + sd**2 * means))
        )
        terms = law.pmf(values)
    else:
        seen = np.interp(seen, at["link_knots"], at["link"]) if "link" in at else seen
        noise = stats.t(at["nu"]) if "nu" in at else stats.norm()
        t = ((np.minimum(values, upper) - at["loc"][SEEN]) / at["scale"][SEEN] - seen) / sd
        terms = np.where(values >= upper, noise.sf(t), noise.pdf(t) / sd)
    weights = terms.prod(axis=1)
    return z, weights / weights.sum()


def check_against_importance_sampling(idata, axis="row", censor=False):
    fit = Fit(idata)
    cells = (0 * SEEN, SEEN) if axis == "row" else (SEEN, 0 * SEEN)
    values = fit.posterior.at(*cells).sample(np.random.default_rng(3))[:, 0]
    upper = np.median(values) if censor else np.inf
    new = sparse.coo_array((values, cells), shape=(1, 9) if axis == "row" else (9, 1))
    folded = fit.fold_in(new, axis, **({"upper": upper} if censor else {})).posterior
    drawn = folded.at(*every_cell(folded)).z.T
    z, weights = weighted_prior(idata, values, axis, upper)
    centre = weights @ z
    for moment in (lambda z: z - centre), (lambda z: (z - centre) ** 2):
        wanted = weights @ moment(z)
        variance = weights**2 @ (moment(z) - wanted) ** 2 + stats.sem(moment(drawn)) ** 2
        assert (np.abs(moment(drawn).mean(axis=0) - wanted) < 4 * np.sqrt(variance)).all()


@pytest.mark.parametrize("uneven_noise", [False, True])
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_a_new_row_is_drawn_from_its_conditional(likelihood, uneven_noise):
    check_against_importance_sampling(one_point(likelihood, uneven_noise=uneven_noise))


@pytest.mark.parametrize("size", [1.0, 6.0])
@pytest.mark.parametrize(
    ("likelihood", "uneven_noise"),
    [("poisson", False), ("negative_binomial", False), ("negative_binomial", True)],
)
def test_a_new_row_of_counts_is_drawn_from_its_conditional(likelihood, uneven_noise, size):
    # Large Poisson counts would leave importance sampling no weight.
    loc = np.full(9, size if likelihood != "poisson" else size / 3 - 1)
    idata = one_point(likelihood, uneven_noise=uneven_noise, constants={"loc": ("col", loc)})
    check_against_importance_sampling(idata)


@pytest.mark.parametrize("axis", ["row", "col"])
def test_gaussian_factors_use_their_learned_mean_and_covariance(axis):
    units = {"loc": ("col", np.full(9, 3.0)), "scale": ("col", np.full(9, 2.0))}
    check_against_importance_sampling(one_point("normal", True, constants=units), axis)


@pytest.mark.parametrize("likelihood", ["normal", "student_t"])
def test_a_censored_value_only_bounds_the_new_row(likelihood):
    idata = one_point(likelihood, traits=["censored"], constants={"upper": ((), 99.0)})
    check_against_importance_sampling(idata, censor=True)


def test_uncertainty_about_the_columns_is_not_taken_for_a_new_row_s_noise():
    idata, _ = fake_trace(shape=(12, 400), draws=100, spread=0.0)
    draws, rng = idata["posterior"].to_dataset(), np.random.default_rng(0)
    error = float(draws.sigma.mean()) * rng.normal(size=draws.col_offset.shape)
    idata["posterior"] = draws.assign(col_offset=draws.col_offset + error)
    idata["posterior"]["row_noise"] = xr.ones_like(draws.row_noise)
    fit = Fit(idata)
    # One draw stands for the truth. Its rows have precision 1; their residuals suggest 1 / 3.
    new = fit.posterior.at(*every_cell(fit.posterior), slice(5, 6)).sample(rng).reshape(12, 400)
    assert 0.8 < fit.fold_in(new).posterior.values("row_noise").mean() < 1.25


@pytest.fixture
def fit():
    idata, data = fake_trace(draws=200)
    labels = [f"r{i}" for i in range(12)], list("abcdefghi")
    return Fit(idata, Observations(data.rows, data.cols, data.values, *labels))


def test_every_form_of_one_new_row_gives_the_same_answer(fit):
    row = {"c": 1.0, "a": 0.0, "f": -2.0}
    array = pd.Series(row).reindex(fit.observations.col_labels).to_numpy()[None]
    long = pd.DataFrame({"who": 0, "what": list(row), "x": row.values()})
    forms = row, pd.Series(row), pd.DataFrame([row]), Observations.from_long(long, *long)
    wanted = fit.fold_in(array).predict(0, ["b", "c"])
    for form in forms:
        np.testing.assert_allclose(fit.fold_in(form).predict(0, ["b", "c"]), wanted, atol=1e-4)


def test_new_rows_are_completed_in_their_own_labels_and_the_fit_is_unchanged(fit):
    before = fit.impute()
    new = pd.DataFrame({"c": [1.0, np.nan], "a": [np.nan, np.nan]}, index=["ann", "bo"])
    folded = fit.fold_in(new)
    table = folded.impute()
    assert (list(table.index), list(table.columns)) == (["ann", "bo"], list("abcdefghi"))
    assert table.loc["ann", "c"] == 1
    assert table.notna().all(axis=None)
    assert "c" not in set(folded.top_n(9, "ann")["col"])
    spread = folded.predict(["ann", "bo"], "c", noise=False)["sd"]
    assert spread[0] < spread[1]
    pd.testing.assert_frame_equal(fit.impute(), before)


def test_imputing_new_rows_agrees_with_drawing_them_and_does_not_depend_on_the_batch(fit):
    new = fit.imputations(1, random_seed=0)[0].mask(np.tri(12, 9, dtype=bool))
    table, folded = fit.impute_new(new), fit.fold_in(new)
    sd = folded.posterior.at(*every_cell(new)).mean().std(axis=1).reshape(new.shape)
    assert (np.abs(table - folded.impute()) < 4 * sd / 400**0.5).all(axis=None)
    for label in "r2", "r11":
        np.testing.assert_allclose(fit.impute_new(new.loc[label]), table.loc[[label]], atol=1e-9)


def test_an_unknown_label_is_predicted_as_a_row_with_no_data(fit):
    rows, cols = ["r1", "new", "r2", "other"], ["a", "b", "?", "?"]
    table = fit.predict(rows, cols, unknown="prior")
    np.testing.assert_allclose(table.iloc[:1], fit.predict("r1", "a"))
    blank = fit.fold_in(pd.DataFrame({"b": [np.nan]})).predict(0, "b")
    np.testing.assert_allclose(table.iloc[1:2], blank)
    assert np.isfinite(table).all(axis=None)
    assert table["sd"][1] > fit.predict(fit.observations.row_labels, "b")["sd"].median()


def test_a_new_column_keeps_its_own_units_where_the_columns_were_scaled_apart(fit):
    values = fit.impute()["a"].iloc[:11]
    plain, large = (fit.fold_in(x, "col").predict("r11", "a") for x in (values, 1e6 * values))
    np.testing.assert_allclose(large, 1e6 * plain, rtol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"data": {"A": 1}}, KeyError, "Did you mean 'a'"),
        ({"data": np.ones((1, 3))}, ValueError, "9 columns, not 3"),
        ({"data": {"a": np.inf}}, ValueError, "column 'a'"),
        ({"data": {"a": 1}, "axis": 0}, ValueError, "axis must be"),
        ({"data": {"a": 1}, "upper": 3}, ValueError, "censoring"),
        ({"data": {"a": 1}, "features": pd.DataFrame([1])}, ValueError, "without row features"),
        ({}, ValueError, "Give the new data"),
    ],
)
def test_new_data_that_does_not_fit_the_model_is_refused(fit, arguments, error, message):
    with pytest.raises(error, match=message):
        fit.fold_in(**arguments)


def test_a_value_that_is_not_a_level_is_refused():
    with pytest.raises(ValueError, match="holds 3, which is not one of the model's levels"):
        Fit(fake_trace("ordinal")[0]).fold_in({0: 3})


def test_impute_new_discounts_uncertain_columns_as_fold_in_does():
    # Wide posteriors, so that the discount is far from one.
    fit = Fit(*fake_trace(shape=(30, 12), rank=2, draws=1000, spread=0.6))
    new = fit.impute()[:6]
    new[:, 6:] = np.nan
    drawn, solved = fit.fold_in(new).impute(), fit.impute_new(new)
    assert np.std((solved - drawn)[:, 6:]) < 0.05 * np.std(drawn[:, 6:])


def test_the_discount_does_not_depend_on_how_the_rows_are_blocked(monkeypatch):
    fit = Fit(*fake_trace(draws=60))
    new = np.where(np.eye(12, 9) + (np.arange(12) == 5)[:, None], np.nan, fit.impute())
    whole = fit.impute_new(new)
    monkeypatch.setattr("pymc_lowrank.results.fold_in.sampler._PILOT_CELLS", 20)
    np.testing.assert_allclose(fit.impute_new(new), whole, atol=1e-8)


@pytest.mark.parametrize("limit", [((), 1.0), ("col", np.linspace(1, 2, 9))])
def test_new_rows_of_a_censored_fit_are_scored_within_its_limits(limit):
    fit = Fit(*fake_trace(traits=["censored"], constants={"upper": limit}))
    new, upper = fit.fold_in(pd.DataFrame({0: [0.5]})), np.broadcast_to(limit[1], 9)
    cells = score_cells(new, pd.DataFrame([upper]))
    beyond = 1 - new.posterior.at(np.zeros(9, int), np.arange(9)).cdf(upper).mean(axis=1)
    np.testing.assert_allclose(np.exp(cells["log_density"]), beyond, atol=1e-9)
    assert (cells["mean"] <= upper).all()
