"""A trace says what model it holds, and is never read by guessing from its names."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from small_models import adaptive, bpmf, mixed_sides, non_centred_spectrum, pmf, small_model

import pymc_lowrank as plr

pytestmark = pytest.mark.filterwarnings("ignore::pymc_lowrank.ConvergenceWarning")

RUN = {"tune": 5, "draws": 6, "sweeps": 1, "random_seed": 1, "progressbar": False, "cores": 1}
MADE = plr.synthetic.low_rank(40, 25, 2, noise=0.3, missing=0.3, random_seed=0)
CASES = {
    "student-t": (pmf, {"likelihood": "student_t", "real_defaults": True, "noise": "both"}),
    "ordinal": (bpmf, {"likelihood": "ordinal"}),
    "monotone": (pmf, {"likelihood": "monotone"}),
    "features": (adaptive, {"features": True}),
    "computed-spectrum": (adaptive, {"priors": {"d": non_centred_spectrum}}),
}


def sampled(model):
    family, named = model["x"].tag.likelihood[0], model.named_vars
    values = family.decode(model.rvs_to_values[model["x"]].data, lambda n: named[n].get_value())
    cells = (named[f"{dim}_index"].get_value() for dim in ("row", "col"))
    data = plr.Observations(*cells, values, model.coords["row"], model.coords["col"])
    return plr.complete(data, model, **RUN)


def keeping(fit, names):
    idata = fit.idata.copy()
    idata["posterior"] = idata["posterior"].to_dataset()[list(names)]
    return idata


@pytest.mark.parametrize("case", CASES)
def test_deterministics_that_were_left_out_are_rebuilt(case):
    builder, options = CASES[case]
    fit = sampled(model := small_model(builder, **options))
    assert model.deterministics
    bare = plr.Fit(keeping(fit, map(str, model.free_RVs)))
    for call in (
        lambda fit: fit.predict(range(4), 1),
        lambda fit: fit.predict(99, 1, unknown="prior"),
        lambda fit: fit.impute(),
    ):
        np.testing.assert_allclose(call(bare), call(fit), atol=1e-4)


@pytest.mark.parametrize("name", ["d", "row_offset", "col_noise", "nu_excess"])
def test_a_free_variable_that_was_left_out_is_named(name):
    model = small_model(adaptive, likelihood="student_t", real_defaults=True)
    kept = {str(rv) for rv in model.free_RVs} - {name}
    with pytest.raises(ValueError, match=f"no '{name}'.*`var_names`"):
        plr.Fit(keeping(sampled(model), kept))


def test_what_only_new_rows_need_is_asked_for_only_then():
    fit = sampled(model := small_model(bpmf))
    bare = plr.Fit(keeping(fit, {str(rv) for rv in model.free_RVs} - {"U_precision"}))
    np.testing.assert_array_equal(bare.impute(), fit.impute())
    with pytest.raises(ValueError, match="no 'U_precision'"):
        bare.predict(99, 1, unknown="prior")


def test_pm_sample_carries_the_description_with_any_var_names():
    model = small_model(pmf, likelihood="ordinal")
    options = {"tune": 2, "chains": 1, "random_seed": 1, "model": model, "quiet": True}
    whole, bare = (
        plr.Fit(pm.sample(3, var_names=names, compute_convergence_checks=False, **options))
        for names in (None, [rv.name for rv in model.free_RVs])
    )
    assert "cutpoints" not in bare.idata["posterior"]
    pd.testing.assert_frame_equal(bare.probabilities(0, 1), whole.probabilities(0, 1))


def written(extra_names=(), mean=0.0):
    def build(data):
        with pm.Model() as model:
            cells = plr.models.Cells(data, 2, standardize=False)
            pm.MvNormal("U", np.full(2, mean), 1e-2 * np.eye(2), dims=("row", "component"))
            pm.Normal("V", dims=("col", "component"))
            for name in extra_names:
                pm.Data(name, 3.0)
            cells.observe(cells.product())
        return model

    return build


def test_a_variable_of_the_user_s_may_have_any_family_s_name():
    names = "nu", "link", "cutpoints", "upper", "U_mean"
    plain, named = (plr.complete(MADE.matrix, written(n), **RUN) for n in ((), names))
    cells = [0, 99], 3
    pd.testing.assert_frame_equal(*(f.predict(*cells, unknown="prior") for f in (plain, named)))


def test_new_rows_get_the_prior_that_the_graph_states():
    fit = plr.complete(MADE.matrix, written(mean=5.0), **RUN | {"draws": 200})
    new = fit.fold_in(np.full((1, 25), np.nan)).posterior.values("U")
    assert new.mean() == pytest.approx(5, abs=0.02) and new.std() == pytest.approx(0.1, rel=0.15)


@pytest.mark.parametrize("in_ball", "UV")
def test_a_ball_may_face_a_gaussian(in_ball):
    model = mixed_sides(MADE.matrix[:32], 2, in_ball)
    fit = plr.complete(MADE.matrix[:32], model, **RUN | {"tune": 100, "draws": 50})
    assert sorted(fit.posterior.description.sides.values()) == ["ball", "isotropic normal"]
    assert fit.rank == 2 and "diverging" not in fit.idata["sample_stats"]
    filled = np.vstack([fit.impute(), fit.impute_new(MADE.matrix[32:])])
    assert np.std((filled - MADE.truth)[~MADE.observed]) < 0.25
