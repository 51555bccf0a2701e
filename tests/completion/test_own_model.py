"""Models written by hand, with a variable that is left to PyMC."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_lowrank as plr
from pymc_lowrank.runs import defaults

pytestmark = pytest.mark.filterwarnings("ignore::pymc_lowrank.ConvergenceWarning")

BASE = plr.synthetic.low_rank(25, 15, 1, noise=0.3, missing=0.2, random_seed=1).train
COVARIATE = np.random.default_rng(0).normal(size=len(BASE))
DATA = plr.Observations(BASE.rows, BASE.cols, BASE.values + 2 * COVARIATE, range(25), range(15))
USUAL = {"tune": 100, "sweeps": 1, "random_seed": 1, "progressbar": False}


def regression(data):
    with pm.Model() as model:
        cells = plr.models.Cells(data, max_rank=2, standardize=False)
        pm.Normal("U", dims=("row", "component"))
        pm.Normal("V", dims=("col", "component"))
        term = pm.Deterministic("term", pm.Normal("slope", 0, 5) * COVARIATE, dims="cell")
        cells.observe(cells.product() + term)
    return model


@pytest.fixture(scope="module")
def fit():
    return plr.complete(DATA, regression, draws=60, cores=1, **USUAL)


def test_the_extra_variable_is_sampled_and_its_term_for_each_cell_is_not_kept(fit):
    slope = fit.idata["posterior"]["slope"]
    assert abs(slope.mean() - 2) < 4 * slope.std() < 0.2
    assert "diverging" in fit.idata["sample_stats"]
    assert "term" not in fit.idata["posterior"]


def test_on_threads_and_through_a_file_it_makes_the_same_draws(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(defaults, "SMALL_SWEEP_SECONDS", 0)
    plr.complete(DATA, fit.model, draws=30, cores=2, **USUAL).save(tmp_path / "fit.nc")
    loaded = plr.load(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="model="):
        loaded.extend()
    longer = loaded.extend(model=fit.model, progressbar=False)
    xr.testing.assert_equal(longer.idata["posterior"], fit.idata["posterior"])


def test_a_model_of_other_data_or_of_another_kind_is_refused(fit):
    with pytest.raises(ValueError, match="other data"):
        plr.complete(BASE, fit.model)
    with pytest.raises(ValueError, match="not made by `Cells"):
        plr.complete(DATA, pm.Model())
    with pytest.raises(TypeError, match="noise, max_rank cannot be applied"):
        plr.complete(DATA, fit.model, max_rank=3, noise="row")


def plain(finish, factor=pm.Normal, **sigma):
    def build(data):
        with pm.Model() as model:
            cells = plr.models.Cells(data, max_rank=1, noise="shared")
            factor("U", 0, 1, dims=("row", "component"))
            pm.Normal("V", dims=("col", "component"))
            pm.HalfNormal("sigma", **sigma)
            cells.observe(finish(cells.product()))
        return model

    return build


def short(model, **options):
    return plr.complete(BASE, model, draws=20, cores=1, **USUAL | options)


@pytest.mark.parametrize(
    "finish", [lambda z: z + 0, lambda z: sum([z]), lambda z: z - np.zeros(len(BASE))]
)
def test_adding_zero_changes_nothing(finish):
    np.testing.assert_array_equal(short(plain(finish)).impute(), short(plain(lambda z: z)).impute())


def test_a_term_that_is_the_same_in_every_cell_is_predicted_without_being_passed():
    fit = short(plain(lambda z: z + 0.25))
    np.testing.assert_allclose(fit.impute(), fit.impute(extra=0.25))
    assert "log_likelihood" in fit.summary().table.index


def test_nuts_takes_a_model_whose_factors_the_step_does_not_know(caplog):
    def tied(name, mean, sd, dims):
        factors = pm.Laplace(name, mean, sd, dims=dims)
        pm.Potential("tie", -(factors.mean() ** 2))

    with caplog.at_level("INFO", "pymc.lowrank"):
        fit = short(plain(lambda z: z, tied), chains=1)
    assert "NUTS samples this model" in caplog.text and "diverging" in fit.idata["sample_stats"]
    errors = fit.predict(*BASE.cell_labels)["mean"] - BASE.values
    assert errors.std() < 0.4 < BASE.values.std()


def test_a_start_drawn_from_the_prior_follows_the_seed():
    model = plain(lambda z: z, initval="prior")
    first, second = (short(model, tune=0).idata["posterior"] for _ in range(2))
    xr.testing.assert_equal(first, second)
