"""Priors on U and V: what the step takes, what they gain, and what reads their draws."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from small_models import OWN, adaptive, small_model

import pymc_lowrank as plr
from pymc_lowrank import diagnostics
from pymc_lowrank.graphs.axes import kept_axes
from pymc_lowrank.models import priors
from pymc_lowrank.models.structure import Structure, UnsupportedModelError

pytestmark = pytest.mark.filterwarnings("ignore::pymc_lowrank.ConvergenceWarning")

RUN = {"max_rank": 5, "tune": 200, "draws": 150, "sweeps": 1, "random_seed": 1}
RUN |= {"progressbar": False, "likelihood": "normal", "noise": "shared", "columns": "shared"}


@pytest.mark.parametrize(
    "expression, rows, components",
    [
        (lambda v: pt.log1p(v**2), [0], [1]),
        (lambda v: pt.exp(v.T) * 2, [1], [0]),
        (lambda v: v.sum(axis=1), [0], None),
        (lambda v: v @ np.ones((3, 3)), [0], None),
        (lambda v: v[:, 1:] - v[:, :-1], [0], None),
        (lambda v: v[1:] - v[:-1], None, None),
        (lambda v: v[::-1] * v, None, None),
        (lambda v: v - v.mean(axis=0), None, [1]),
        (lambda v: v * v.T, None, None),
        (lambda v: v / v.sum(), None, None),
        (lambda v: v[[0, 0, 1]], None, None),
    ],
)
def test_rows_count_as_independent_only_where_they_are(expression, rows, components):
    value = pt.dmatrix()
    assert [kept_axes([expression(value)], value, axis) for axis in (0, 1)] == [rows, components]


def test_a_prior_that_joins_the_rows_is_left_to_nuts():
    def smooth(name, dims):
        factors = pm.Laplace(name, 0, 1, dims=dims)
        pm.Potential("smooth", -((factors[1:] - factors[:-1]) ** 2).sum())
        return factors

    with pytest.raises(UnsupportedModelError, match="cols are independent"):
        Structure(small_model(adaptive, priors={"V": smooth}))


@pytest.fixture(scope="module")
def sparse_truth():
    rng = np.random.default_rng(1)
    loadings = rng.choice([-1.5, 0, 1.5], (90, 3), p=[0.08, 0.84, 0.08])
    truth = rng.normal(size=(50, 3)) @ loadings.T
    table = np.where(
        rng.random(truth.shape) < 0.5, np.nan, truth + 0.6 * rng.normal(size=truth.shape)
    )
    return pd.DataFrame(table).add_prefix("<b>$"), truth, loadings


@pytest.fixture(scope="module")
def horseshoe(sparse_truth):
    return plr.complete(sparse_truth[0], priors={"V": priors.horseshoe}, **RUN)


def test_the_horseshoe_beats_the_normal_prior_on_sparse_loadings(sparse_truth, horseshoe):
    table, truth, _ = sparse_truth
    normal = plr.complete(table, priors={"V": priors.normal}, **RUN)
    errors = [
        np.std((fit.impute().to_numpy() - truth)[table.isna()]) for fit in (horseshoe, normal)
    ]
    assert errors[0] < 0.85 * errors[1]
    assert horseshoe.rank == 3


def test_the_loadings_show_their_support(sparse_truth, horseshoe):
    table, _, truth = sparse_truth
    found = diagnostics.loadings(horseshoe)
    assert ((found["lower"] <= found["mean"]) & (found["mean"] <= found["upper"])).all()
    is_sure = found["sign_probability"].unstack().loc[table.columns].to_numpy() > 0.99
    order = (is_sure.T @ np.abs(truth)).argmax(axis=0)
    assert (is_sure[:, order] != (truth != 0)).sum() <= 2


def test_the_variance_explained_is_that_of_the_truth(sparse_truth, horseshoe):
    table, truth, _ = sparse_truth
    signal = truth.var(axis=0)
    by_column = diagnostics.variance_explained(horseshoe, by="column")
    assert by_column.index.tolist() == table.columns.tolist()
    assert np.abs(by_column.sum(axis=1) - signal / (signal + 0.36)).mean() < 0.07
    whole = diagnostics.variance_explained(horseshoe)
    assert whole.is_monotonic_decreasing
    assert whole.sum() == pytest.approx(signal.sum() / (signal + 0.36).sum(), abs=0.04)


def test_labels_stay_text_in_the_biplot_and_the_html(horseshoe):
    ax = diagnostics.plot_biplot(horseshoe, (1, 3), max_labels=4).viz["plot"].item()
    names = [text for text in ax.texts if text.get_text()]
    assert len(names) == 4 and not any(text.get_parse_math() for text in names)
    plt.close("all")
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["<i>", "b"])
    html = plr.complete(frame, draws=4, tune=4, progressbar=False)._repr_html_()
    assert "&lt;i&gt;" in html and "<i>" not in html and "30 x 2 matrix" in html


def test_a_new_column_is_shrunk_as_the_others_were(sparse_truth, horseshoe, tmp_path):
    horseshoe.save(tmp_path / "fit.nc")
    noise = pd.DataFrame(0.6 * np.random.default_rng(2).normal(size=(8, 12)))
    normal = plr.complete(sparse_truth[0], priors={"V": priors.normal}, **RUN)
    sizes = [
        fit.fold_in(noise, "col").impute()[8:].std(axis=None)
        for fit in (plr.load(tmp_path / "fit.nc"), normal)
    ]
    assert sizes[0] < 0.7 * sizes[1]


def test_non_negative_factors_stay_so_when_aligned_and_folded_in():
    rng = np.random.default_rng(0)
    left, right = (rng.exponential(size=(n, 2)) * (rng.random((n, 2)) < 0.7) for n in (60, 30))
    table = left @ right.T + 0.2 * rng.normal(size=(60, 30))
    chosen = dict.fromkeys("UV", priors.non_negative)
    fit = plr.complete(table[:50], priors=chosen, offsets=False, standardize=False, **RUN)
    aligned = diagnostics.aligned_factors(fit)["posterior"]
    assert fit.rank == 2 and min(aligned["loading"].min(), aligned["score"].min()) >= 0
    means = aligned["loading"].mean(["chain", "draw"]).to_numpy()
    assert np.corrcoef(right.T, means.T)[:2, 2:].max(axis=1).min() > 0.97
    new = fit.fold_in(np.where(np.arange(30) < 15, table[50:], np.nan))
    assert new.posterior.values("U").min() >= 0
    assert np.std(new.impute()[:, 15:] - table[50:, 15:]) < 0.35


def test_rows_on_a_simplex_stay_on_it_and_take_no_new_ones(sparse_truth):
    run = RUN | {"max_rank": 3, "tune": 10, "draws": 5}
    fit = plr.complete(sparse_truth[0], priors={"U": OWN["simplex"]}, **run)
    np.testing.assert_allclose(fit.posterior.values("U").sum(axis=-1), 1, rtol=1e-5)
    with pytest.raises(ValueError, match="constraint joins"):
        fit.fold_in(sparse_truth[0][:1])
