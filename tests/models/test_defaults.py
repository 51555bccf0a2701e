"""One place chooses the defaults, and changing one option changes nothing else."""

import numpy as np
import pymc as pm
import pytensor
import pytest
import xarray as xr

import pymc_lowrank as plr
from pymc_lowrank import models
from pymc_lowrank.models import priors

pytestmark = pytest.mark.filterwarnings("ignore::pymc_lowrank.ConvergenceWarning")

TALL = plr.synthetic.low_rank(30, 8, 2, missing=0.2, random_seed=0).train
RATINGS = plr.synthetic.power_law(120, 80, 2500, 2, exponent=0.8, random_seed=0)
QUIET_RATINGS = plr.synthetic.power_law(200, 150, 12_000, 2, noise=0.05, random_seed=0)
RUN = {"tune": 3, "draws": 2, "sweeps": 1, "chains": 1, "random_seed": 1, "progressbar": False}
CHOSEN = "model", "noise", "mask_features", "offsets", "likelihood", "columns"


def chosen(data, **options):
    fit = plr.complete(data, max_rank=2, **RUN, **options)
    return {name: fit.options[name] for name in CHOSEN}


def by_hand(data):
    with pm.Model() as model:
        cells = models.Cells(data, 2)
        sd = cells.hyperprior("factor_sd", cells.factor_scale)
        pm.Normal("U", 0, sd, dims=("row", "component"))
        pm.Normal("V", 0, sd, dims=("col", "component"))
        cells.observe(cells.product() + cells.offsets())
    return model


@pytest.mark.parametrize("data", [TALL, RATINGS], ids=["tall", "ratings"])
def test_a_name_a_builder_and_a_hand_written_model_make_the_same_draws(data):
    named = plr.complete(data, "pmf", 2, **RUN)
    for model in models.pmf(data, 2), by_hand:
        other = plr.complete(data, model, **RUN)
        xr.testing.assert_equal(other.idata["posterior"], named.idata["posterior"])


@pytest.mark.parametrize(
    ("data", "model", "noise", "mask_features"),
    [
        (TALL, "adaptive", "both", False),
        (
            plr.synthetic.low_rank(8, 90, 2, missing=0.2, random_seed=0).train,
            "adaptive",
            "row",
            False,
        ),
        (
            plr.synthetic.low_rank(150, 8, 2, missing=0.2, random_seed=0).train,
            "mixture",
            "both",
            False,
        ),
        (RATINGS, "bpmf", "both", True),
        (QUIET_RATINGS, "adaptive", "both", False),
    ],
    ids=["tall", "wide", "variables", "ratings", "quiet ratings"],
)
def test_what_auto_picks(data, model, noise, mask_features):
    assert list(chosen(data).values())[:3] == [model, noise, mask_features]


@pytest.mark.parametrize("data", [TALL, RATINGS], ids=["tall", "ratings"])
@pytest.mark.parametrize(
    "change",
    [
        {"likelihood": "student_t"},
        {"likelihood": "monotone"},
        {"noise": "shared"},
        {"offsets": False},
        {"priors": {"sigma": priors.log_normal}},
        {"scheme": "elementwise"},
        {"hyperparameters": "mcem"},
    ],
    ids=lambda change: str(*change),
)
def test_changing_one_option_changes_nothing_else(data, change):
    expected = chosen(data) | {name: change[name] for name in CHOSEN if name in change}
    assert chosen(data, **change) == expected


def test_a_prior_on_the_spectrum_selects_the_adaptive_model_and_says_so(caplog):
    with caplog.at_level("INFO", "pymc.lowrank"):
        found = chosen(RATINGS, priors={"d": priors.horseshoe})
    assert found == chosen(RATINGS) | {"model": "adaptive"}
    assert "Fitting the adaptive model instead" in caplog.text


def test_a_fixed_spectrum_on_ratings_keeps_the_gibbs_step_and_says_what_it_cost(caplog):
    with caplog.at_level("INFO", "pymc.lowrank"):
        assert not chosen(RATINGS, priors={"d": 30.0})["mask_features"]
    assert "mask features are left out" in caplog.text and "NUTS" not in caplog.text


def test_the_paper_s_defaults_turn_every_automatic_choice_off():
    assert list(chosen(RATINGS, defaults="paper").values()) == [
        "adaptive", "shared", False, False, "normal", "shared",
    ]  # fmt: skip
    model = models.adaptive_spectral(TALL, 2, defaults="paper")
    assert [rv.name for rv in model.free_RVs] == ["a", "b", "gamma", "d", "U", "V", "sigma"]
    assert (model["scale"].get_value() == 1).all()
    assert "col_noise" in models.pmf(TALL, 2, defaults="paper", noise="col").named_vars


@pytest.mark.parametrize("rank", [8, 32, 128])
def test_at_most_one_prior_data_set_in_a_hundred_is_far_too_wide(rank):
    data = plr.synthetic.power_law(130, 130, 500, 1, random_seed=0)
    d = pm.draw(models.adaptive_spectral(data, rank)["d"], 20_000, 1, mode="FAST_COMPILE")
    # The factors' lengths are at most one, so this is about the most that the product can spread.
    assert np.mean(np.linalg.norm(d, axis=1) / 130 > 100) <= 0.01


def test_single_precision_changes_nothing_in_complete_and_is_named_elsewhere():
    usual = plr.complete(TALL, "bpmf", 2, **RUN)
    with pytensor.config.change_flags(floatX="float32"):
        single = plr.complete(TALL, "bpmf", 2, **RUN)
        assert single.extend(1, progressbar=False).posterior.draws == 3
        with pytest.raises(ValueError, match="needs floatX='float64'"):
            models.bpmf(TALL, 2)
    xr.testing.assert_equal(single.idata["posterior"], usual.idata["posterior"])
