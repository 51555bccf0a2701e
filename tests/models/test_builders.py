"""The builders as plain PyMC models, and what they say to bad arguments."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

from pymc_lowrank import Observations, models, synthetic
from pymc_lowrank.graphs.evaluation import Formula, start_point

DATA = synthetic.low_rank(12, 9, 2, noise=0.3, missing=0.3, random_seed=0)
FRAME = pd.DataFrame(50 + 10 * DATA.matrix, list("abcdefghijkl"), list("rstuvwxyz"))
# Interpreting these tiny graphs is quicker than compiling them.
PYTHON = {"compile_kwargs": {"mode": "FAST_COMPILE"}}


@pytest.mark.parametrize("builder", models.BUILDERS.values())
def test_pymc_s_own_tools_work_in_the_data_s_units(builder):
    with builder(FRAME, 3, likelihood="normal") as model:
        prior = pm.sample_prior_predictive(50, random_seed=1, **PYTHON)
        options = {"progressbar": False, **PYTHON}
        idata = pm.sample(20, tune=60, chains=1, random_seed=1, quiet=True, **options)
        again = pm.sample_posterior_predictive(idata, random_seed=1, **options)
        pm.compute_log_likelihood(idata, **options)
    seen = idata.observed_data.x.values
    assert abs(prior.prior_predictive.x.median() - 50) < 10
    assert np.corrcoef(again.posterior_predictive.x.mean(("chain", "draw")), seen)[0, 1] > 0.9
    assert list(idata.posterior.row.values) == list(FRAME.index)

    draw, data = idata.posterior.to_dataset().isel(chain=0, draw=-1), idata.constant_data
    z = (draw.U * draw.get("d", 1) * draw.V).sum("component") + draw.row_offset + draw.col_offset
    noise = draw.sigma / np.sqrt(draw.row_noise * draw.col_noise)
    mean, sd = xr.broadcast(data["loc"] + data.scale * z, data.scale * noise)
    cells = {"row": data.row_index, "col": data.col_index}
    expected = stats.norm.logpdf(seen, mean.isel(cells), sd.isel(cells))
    np.testing.assert_allclose(idata.log_likelihood.x[0, -1], expected)
    assert not any("cell" in model.named_vars_to_dims.get(v.name, ()) for v in model.unobserved_RVs)


def test_the_paper_s_model_has_the_paper_s_variables_and_the_raw_data():
    model = models.adaptive_spectral(FRAME, 3, defaults="paper")
    assert {rv.name for rv in model.free_RVs} == {"a", "b", "gamma", "d", "U", "V", "sigma"}
    assert (model["loc"].get_value() == 0).all()
    assert (model["scale"].get_value() == 1).all()


def test_priors_follow_the_size_of_raw_data():
    def start(size):
        return start_point(models.adaptive_spectral(size * FRAME, 3, standardize=False))

    small, large = start(1), start(1000)
    for name in ("d_log__", "sigma_log__", "row_offset_sd_log__"):
        np.testing.assert_allclose(large[name] - small[name], np.log(1000))


def test_the_rank_is_capped_at_the_smaller_side():
    assert len(models.bpmf(FRAME, 100).coords["component"]) == 9


class Declared:
    """A prior in the style of pymc-extras."""

    def create_variable(self, name):
        return pm.Gamma(name, 6, 2, dims="component")


@pytest.mark.parametrize(
    "prior",
    [
        Declared(),
        lambda name, dims: pm.Gamma(name, 6, 2, dims=dims),
        lambda n: pm.Gamma(n, 6, 2, shape=2),
        3,
    ],
)
def test_a_prior_is_an_object_a_function_or_a_number(prior):
    model = models.adaptive_spectral(FRAME, 2, priors={"d": prior})
    (d,) = Formula(model.replace_rvs_by_values([model["d"]]))(start_point(model))
    np.testing.assert_allclose(d, [3, 3])
    assert tuple(model.named_vars_to_dims["d"]) == ("component",)
    assert "gamma" not in model.named_vars


@pytest.mark.parametrize(
    "options, message",
    [
        ({"priors": {"sigam": 1}}, "Did you mean 'sigma'"),
        ({"priors": {"d": lambda name: pm.HalfNormal(name)}}, "dims="),
        ({"priors": {"d": pm.HalfNormal.dist()}}, "function such as"),
        ({"priors": {"d": lambda name: None}}, "must return"),
        ({"max_rank": 0}, "max_rank"),
        ({"noise": "rows"}, "noise must be one of"),
        ({"likelihood": "gaussian"}, "likelihood must be one of"),
        ({"likelihood": "binary"}, "two distinct values"),
        ({"likelihood": "ordinal"}, "2 to 50 distinct"),
        ({"likelihood": "monotone", "upper": 1000}, "Censoring goes with"),
        ({"upper": 50}, "row 'a', column .* beyond its upper limit"),
        ({"lower": [1, 2]}, "lower has shape"),
        ({"upper": {"rr": 1000}}, "Unknown column label 'rr'"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        models.adaptive_spectral(FRAME, **options)


def test_limits_mean_the_same_however_they_are_given():
    caps = pd.Series(np.linspace(50, 60, 9), FRAME.columns).mask(FRAME.columns == "t")
    capped = FRAME.clip(upper=caps, axis=1)
    obs, table = Observations.from_matrix(capped), capped.isna() * 0 + caps

    def logp(upper, data=capped):
        model = models.pmf(data, 2, upper=upper)
        return Formula([model.logp()]).one(start_point(model))

    expected = logp(caps.to_numpy())
    assert abs(expected - logp(None)) > 1
    forms = (
        caps[::-1],
        caps.dropna().to_dict(),
        table.iloc[::-1],
        table.to_numpy(),
        caps.values[obs.cols],
    )
    assert [logp(form) for form in forms] == pytest.approx([expected] * 5)
    assert logp(caps, capped.astype("float32")) == pytest.approx(expected, rel=1e-5)


def test_a_hand_written_model_must_hold_the_product():
    with pm.Model():
        cells = models.Cells(FRAME, 2)
        with pytest.raises(ValueError, match="needs a variable 'U'"):
            cells.product()
        pm.Normal("U", dims=("row", "component"))
        pm.Normal("V", dims=("col", "component"))
        with pytest.raises(ValueError, match="one term"):
            cells.observe(2 * cells.product())
