"""A family that the user writes, and a distribution that is not written as one."""

import gc
import pickle

import numpy as np
import pymc as pm
import pytest
from pymc.sampling.mcmc import assign_step_methods
from scipy import special, stats
from small_models import Geometric

import pymc_lowrank as plr

pytestmark = pytest.mark.filterwarnings("ignore::pymc_lowrank.ConvergenceWarning")

MADE, RNG = plr.synthetic.low_rank(60, 30, 1, missing=0.3, random_seed=0), np.random.default_rng(0)
RUN = {"max_rank": 3, "tune": 100, "draws": 50, "chains": 1, "random_seed": 1, "progressbar": False}
TRIALS = np.where(MADE.observed, RNG.geometric(special.expit(-1 - MADE.truth)), np.nan)


class Gamma(plr.likelihoods.Family):
    name, parameters = "gamma", ("shape",)

    @classmethod
    def declare(cls, cells):
        pm.LogNormal("shape", 1, 1)

    def distribution(self):
        return pm.Gamma.dist(self.given["shape"], self.given["shape"] * pm.math.exp(-self.z))

    def law(self):
        return stats.gamma(self.given["shape"], scale=np.exp(self.z) / self.given["shape"])


def test_it_gets_all_that_a_built_in_family_has(tmp_path):
    values = RNG.gamma(6, np.exp(0.7 * MADE.truth) / 6)
    table = np.where(MADE.observed, values, np.nan)
    fit = plr.complete(table[:50], likelihood=Gamma, **RUN)
    shape = fit.idata["posterior"]["shape"]
    assert fit.rank == 1 and abs(shape.mean() - 6) < 4 * shape.std() < 2
    assert "shape" in fit.summary().table.index

    new, hidden = fit.fold_in(table[50:]), np.nonzero(~MADE.observed[50:])
    assert np.std(np.log(new.impute()[hidden]) - 0.7 * MADE.truth[50:][hidden]) < 0.25
    ends = new.predict(*hidden)
    levels = new.posterior.at(*hidden).cdf(ends["upper"]).mean(axis=1)
    np.testing.assert_allclose(levels, 0.95, atol=1e-4)
    scores = plr.diagnostics.score(fit, np.where(MADE.observed, np.nan, values)[:50])
    assert abs(scores["coverage"] - 0.9) < 3.5 * np.sqrt(0.09 / (~MADE.observed[:50]).sum())

    fit.save(tmp_path / "fit.nc")
    for back in plr.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit)):
        np.testing.assert_array_equal(back.impute(), fit.impute())
        assert back.extend(1, progressbar=False).posterior.draws == 51


def test_a_file_asks_for_its_family_to_be_defined_again(tmp_path):
    def save():
        class Fleeting(Geometric):
            name = "fleeting"

        fit = plr.complete(TRIALS, likelihood=Fleeting, **RUN | {"tune": 2, "draws": 2})
        fit.save(tmp_path / "fit.nc")
        Fleeting.name = "renamed"

    save()
    gc.collect()
    loaded = plr.load(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="defined or imported, not 'fleeting'"):
        loaded.impute()


def test_it_cannot_take_the_name_of_a_built_in_family():
    class Impostor(Geometric):
        name = "poisson"

    with pytest.raises(ValueError, match="needs a `name` that no built-in"):
        plr.models.pmf(TRIALS, 1, likelihood=Impostor)


def test_an_unknown_distribution_goes_to_nuts_and_is_never_read_as_a_normal():
    data = plr.Observations.from_matrix(TRIALS[:6, :5])
    with pm.Model() as model:
        cells = plr.models.Cells(data, 1)
        pm.Normal("U", dims=("row", "component"))
        pm.Normal("V", dims=("col", "component"))
        pm.Gumbel("x", cells.product(), pm.HalfNormal("sigma"), observed=data.values)
        prior = pm.sample_prior_predictive(2, compile_kwargs={"mode": "FAST_COMPILE"})
    assert [step.name for step in assign_step_methods(model)[1]] == ["nuts"]
    with pytest.raises(ValueError, match=r"not a family that this package knows.* with NUTS"):
        plr.complete(data, model)
    prior["posterior"] = prior["prior"].copy()
    with pytest.raises(ValueError, match="observed distribution was not made by"):
        plr.Fit(prior)


def test_a_law_that_is_not_the_model_s_distribution_is_refused():
    class Mirrored(Geometric):
        name = "mirrored"

        def law(self):
            return stats.geom(special.expit(self.z))

    with pytest.raises(ValueError, match="`law` of Mirrored and its `distribution` give different"):
        plr.complete(TRIALS, likelihood=Mirrored, **RUN)
