"""The joint-distribution test: sweeps given x must leave the law of (variables, x) as it was.

Each replicate starts from its own exact draw of the model, so the changes in any statistic are
independent, with mean zero, however slowly the chain mixes.
"""

import os
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.stats import rankdata
from small_models import (
    OWN,
    SPECTRA,
    Geometric,
    adaptive,
    bounded_spectrum,
    bpmf,
    by_hand,
    component_first,
    gamma_spectrum,
    mixed_sides,
    mixture,
    near,
    non_centred_spectrum,
    pmf,
    pymc_fields,
    relaxed,
    ring,
    small_model,
    small_table,
)

from pymc_lowrank._threads import single_threaded_blas
from pymc_lowrank.graphs.evaluation import Formula
from pymc_lowrank.inference import LowRankGibbs
from pymc_lowrank.inference.gibbs import classes, gauge, neighbours, spectrum, stand_ins
from pymc_lowrank.inference.gibbs.regression import CorrectedRegression
from pymc_lowrank.inference.gibbs.symbols import Symbols
from pymc_lowrank.inference.gibbs.walks import Walk
from pymc_lowrank.kernels import blocks
from pymc_lowrank.likelihoods import categorical, margin, negative_binomial, poisson, replicated
from pymc_lowrank.models import priors
from pymc_lowrank.models.structure import Structure

pytestmark = pytest.mark.slow

# About 3,000 statistics are checked in all; by chance one would pass this once in 50 runs.
LIMIT = 4.5
REPLICATES = int(os.environ.get("JOINT_TEST_REPLICATES", 1000))


def quantities(state, sweep, x, log_priors):
    """Give each variable, its log prior given its parents, and the fit to x."""
    cells, x = sweep.likelihood.cells(state, sweep.latent(state, 1)[:, None]), x[:, None]
    cells = getattr(cells, "single", type(cells))(**vars(cells))  # one of a cell's replicates
    found = {name: value for name, value in state.items() if "." not in name}
    found |= {f"logp {name}": v for name, v in zip(list(found), log_priors(state), strict=True)}
    if cells.table_names:
        return found | {"z": cells.z, "fit": cells.logpdf(x), "rank": cells.cdf(x) - 0.5}
    z, x = cells.centre() if cells.is_scaled else cells.z, (x - cells.loc) / cells.scale
    return found | {"z": z, "error": (z - x) / cells.sd, "agreement": z * x}


def whole_sweep(sweep, state, rng):
    sweep(state, rng, 1)
    # Again without the step on d, which would hide what the rows' update did to it.
    for side, targets in enumerate(sweep.likelihood.targets(state, rng, 1)):
        sweep._update_side(state, side, targets, False, rng, 1)
    if targets.finish:
        targets.finish(sweep.likelihood.cells(state, sweep.latent(state, 1)[:, None]))


def collapse_alone(sweep, state, rng, repeats=1):
    for _ in range(repeats):
        sweep._collapse(state, sweep.likelihood.targets(state, rng, 1), 0.0, rng)


def gauge_alone(sweep, state, rng):
    hidden = sweep.likelihood.cells(state, sweep.latent(state, 1)[:, None]).hidden(
        sweep.likelihood.x
    )
    for _ in range(3):
        gauge.move_gauge(sweep.latent, sweep.noise, hidden, state, rng)


@single_threaded_blas()  # or its spinning threads hold up the other test worker
def drift(model, replicates=REPLICATES, move=whole_sweep, moved=None, **options):
    """Return how many standard errors each statistic moves by."""
    step = LowRankGibbs(model=model, **options)
    sweep, rng, symbols = step._sweep, np.random.default_rng(1), Symbols(Structure(model))
    log_priors = Formula([symbols.logp(rv) for rv in model.free_RVs])
    draws = pm.draw([*model.free_RVs, model["x"]], replicates, random_seed=2, mode="FAST_COMPILE")
    records = []
    with np.errstate(all="ignore"):
        for *values, x in zip(*draws, strict=True):
            state = dict(zip(map(str, model.free_RVs), values, strict=True))
            sweep.likelihood.observe(x)
            records.append(quantities(state, sweep, x, log_priors))
            move(sweep, state, rng)
            records.append(quantities(state, sweep, x, log_priors))
    scores = {}
    for name in records[0]:
        values = np.reshape([record[name] for record in records], (2 * replicates, -1))
        # Ranks tame heavy tails, and treat the two ends of a replicate alike.
        for kind, series in ("value", values), ("size", np.abs(values)):
            ranks = rankdata(series.round(9), axis=0).mean(axis=1)
            changes = ranks[1::2] - ranks[::2]
            assert changes.any() or name not in (moved or step.methods), f"{name} never moved"
            if changes.any():
                scores[f"{name}: {kind}"] = changes.mean() / changes.std() * replicates**0.5
    return scores


def assert_no_drift(model, **options):
    assert {key: z for key, z in drift(model, **options).items() if not abs(z) < LIMIT} == {}


@pytest.mark.parametrize("scheme", ["blocked", "elementwise"])
@pytest.mark.parametrize("builder", [adaptive, relaxed, bpmf, pmf])
def test_each_model_and_scheme_keeps_the_joint_distribution(builder, scheme):
    assert_no_drift(small_model(builder), scheme=scheme)


VARIANTS = {
    "paper": (adaptive, {"offsets": False, "standardize": False}),
    "half-normal": (adaptive, {"priors": SPECTRA["half-normal"], "noise": "row"}),
    "horseshoe": (adaptive, {"priors": SPECTRA["horseshoe"]}),
    "multiplicative-gamma": (adaptive, {"priors": SPECTRA["multiplicative-gamma"], "rank": 3}),
    "bounded-spectrum": (adaptive, {"priors": {"d": bounded_spectrum}}),
    "computed-spectrum": (adaptive, {"priors": {"d": non_centred_spectrum}}),
    "ard-features": (pmf, {"priors": {"factor_sd": priors.ard}, "features": True}),
    "bpmf-features": (bpmf, {"features": True, "noise": "col"}),
    "ball-features": (adaptive, {"features": True, "noise": "both"}),
    "ball-features-any-prior": (adaptive, {"features": True, "priors": {"d": gamma_spectrum}}),
    "student-t": (relaxed, {"likelihood": "student_t", "noise": "both"}),
    "censored": (pmf, {"censored": True}),
    "censored-student-t": (adaptive, {"censored": True, "likelihood": "student_t"}),
    "binary": (bpmf, {"likelihood": "binary"}),
    "ordinal": (adaptive, {"likelihood": "ordinal", "noise": "both"}),
    "monotone": (adaptive, {"likelihood": "monotone", "priors": {"d": gamma_spectrum}}),
    "monotone-bpmf": (bpmf, {"likelihood": "monotone", "noise": "row"}),
    "by-hand": (by_hand, {"covariate": True}),
    "ball-and-gaussian": (mixed_sides, {"noise": "col"}),
    "gaussian-and-ball": (mixed_sides, {"in_ball": "V"}),
    "poisson": (adaptive, {"likelihood": "poisson", "priors": {"a": near(20), "b": near(30)}}),
    "poisson-any-prior": (adaptive, {"likelihood": "poisson", "priors": {"d": gamma_spectrum}}),
    # With wider factors, the prior would draw counts beyond the stated limit.
    "poisson-features": (
        pmf,
        {"likelihood": "poisson", "features": True, "priors": {"factor_sd": near(0.5)}},
    ),
    "negative-binomial": (adaptive, {"likelihood": "negative_binomial", "noise": "both"}),
    "negative-binomial-pmf": (pmf, {"likelihood": "negative_binomial"}),
    "large-counts": (relaxed, {"likelihood": "negative_binomial", "count_size": 300}),
    "mixture": (mixture, {"noise": "both"}),
    "mixture-poisson": (
        mixture,
        {"likelihood": "poisson", "priors": {"a": near(20), "b": near(8)}},
    ),
    "shared-margin": (adaptive, {"likelihood": "continuous", "shape": (6, 4), "outliers": "keep"}),
    "own-family": (pmf, {"likelihood": Geometric}),
    "defaults-adaptive": (adaptive, {"real_defaults": True, "replicate": False}),
    "defaults-relaxed": (relaxed, {"real_defaults": True, "likelihood": "student_t"}),
    "defaults-bpmf": (bpmf, {"real_defaults": True, "features": True, "noise": "both"}),
    "defaults-pmf": (pmf, {"real_defaults": True, "likelihood": "ordinal"}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_prior_and_likelihood_keeps_the_joint_distribution(variant):
    builder, options = VARIANTS[variant]
    assert_no_drift(small_model(builder, **options))


FACTORS = {
    "horseshoe": (adaptive, {"priors": {"V": priors.horseshoe}}),
    "laplace-student-t": (relaxed, {"priors": {"U": priors.laplace, "V": priors.student_t}}),
    "spike-and-slab": (pmf, {"priors": {"V": priors.spike_and_slab}, "noise": "both"}),
    "non-negative": (adaptive, {"priors": dict.fromkeys("UV", priors.non_negative)}),
    "bounded": (bpmf, {"priors": {"U": OWN["truncated"], "V": OWN["half-normal"]}}),
    "any-density": (adaptive, {"priors": {"U": OWN["beta"], "V": OWN["logistic"]}}),
    "whole-rows": (relaxed, {"priors": {"U": OWN["simplex"], "V": OWN["mv-student-t"]}, "rank": 3}),
    "non-centred": (bpmf, {"priors": {"V": OWN["non-centred"]}, "likelihood": "ordinal"}),
    "tied-to-the-spectrum": (
        relaxed,
        {
            "priors": {
                "V": lambda name, dims: pm.Laplace(
                    name, 0, pm.modelcontext(None)["d"] ** -0.5, dims=dims
                )
            }
        },
    ),
    "component-first": (component_first, {}),
    "poisson": (
        pmf,
        {"priors": {"V": OWN["beta"], "factor_sd": near(0.5)}, "likelihood": "poisson"},
    ),
    "in-time": (adaptive, {"priors": {"U": priors.spike_and_slab}, "time": "col"}),
    "spike-and-slab-spectrum": (adaptive, {"priors": {"d": priors.spike_and_slab}}),
    "cumulative-shrinkage": (adaptive, {"priors": {"d": priors.cumulative_shrinkage}, "rank": 3}),
}


def assert_all_gibbs_and_no_drift(builder, options):
    model = small_model(builder, **options)
    assert Structure(model).variables == model.free_RVs
    assert_no_drift(model)


@pytest.mark.parametrize("case", FACTORS)
def test_each_prior_on_the_factors_keeps_the_joint_distribution(case):
    assert_all_gibbs_and_no_drift(*FACTORS[case])


# Uneven, out of order, and long enough for a week to be a season.
DAYS = pd.to_datetime("2020-01-01") + pd.to_timedelta([0, 2, 1, *range(3, 9), *range(11, 18)], "D")
IN_TIME = {"time": "col", "shape": (4, 8), "times": range(8)}
FIELDS = {
    "adaptive": (adaptive, IN_TIME | {"noise": "both", "features": True}),
    "seasons": (adaptive, {"time": "auto", "shape": (3, len(DAYS)), "times": DAYS}),
    "bpmf-features": (bpmf, IN_TIME | {"features": True, "likelihood": "student_t"}),
    "both": (relaxed, {"time": "both", "shape": (5, 4)}),
    "rows-ordinal": (pmf, {"time": "row", "shape": (6, 3), "likelihood": "ordinal"}),
    "poisson": (pmf, IN_TIME | {"likelihood": "poisson", "priors": {"factor_sd": near(0.2)}}),
    "monotone": (bpmf, IN_TIME | {"likelihood": "monotone"}),
    "graphs": (
        bpmf,
        {"shape": (6, 5), "row_graph": ring(6), "col_graph": ring(5), "features": True},
    ),
    "graph-and-ball": (adaptive, {"shape": (6, 3), "row_graph": ring(6)}),
    **{
        f"pymc-{kind}": (pymc_fields, {"kind": kind, "shape": (3, 7), "times": range(7)})
        # PyMC draws a CAR with the square of its precision, so that one is checked against NUTS.
        for kind in ("walk", "ar", "beta-ar", "mv-walk")
    },
}


@pytest.mark.parametrize("case", FIELDS)
def test_each_markov_field_keeps_the_joint_distribution(case):
    assert_all_gibbs_and_no_drift(*FIELDS[case])


def test_blocks_of_components_keep_it_in_time_too(monkeypatch):
    monkeypatch.setattr(blocks, "LARGEST_JOINT", 2)
    monkeypatch.setattr(blocks, "BLOCK", 2)
    assert_no_drift(small_model(adaptive, rank=3, **IN_TIME), replicates=400)


def test_the_element_wise_scheme_keeps_it_in_time_too():
    assert_no_drift(small_model(adaptive, **IN_TIME), scheme="elementwise")


def test_the_test_catches_scales_that_ignore_their_own_prior(monkeypatch):
    right = Walk.propose
    monkeypatch.setattr(Walk, "propose", lambda *given: ((found := right(*given))[0], found[1] + 3))
    model = small_model(adaptive, priors={"V": priors.horseshoe})
    assert max(map(abs, drift(model).values())) > LIMIT


def test_the_test_catches_neighbours_that_are_drawn_at_once(monkeypatch):
    monkeypatch.setattr(neighbours, "colour", lambda indptr, _: np.zeros(len(indptr) - 1, int))
    assert max(map(abs, drift(small_model(adaptive, **IN_TIME), 400).values())) > LIMIT


@pytest.mark.parametrize("builder, chosen", [(bpmf, {}), (adaptive, {"d": gamma_spectrum})])
def test_blocks_of_components_keep_the_joint_distribution(builder, chosen, monkeypatch):
    monkeypatch.setattr(blocks, "LARGEST_JOINT", 2)
    monkeypatch.setattr(blocks, "BLOCK", 2)
    assert_no_drift(small_model(builder, rank=3, priors=chosen))


ALWAYS = ["U", "V", "row_offset", "col_offset"]
COLLAPSED = {
    "adaptive": (adaptive, {"noise": "col"}, ["d", "sigma", "row_offset_sd", "col_noise"]),
    "wide": (relaxed, {"noise": "row", "shape": (3, 5)}, ["col_offset_sd", "row_noise"]),
    "any-prior": (adaptive, {"priors": SPECTRA["horseshoe"], "offsets": False}, ["d", "sigma"]),
    "bpmf": (bpmf, {"noise": "col"}, ["sigma", "row_offset_sd", "col_noise"]),
    "features": (bpmf, {"features": True, "noise": "both", "likelihood": "student_t"}, ["sigma"]),
    "mixture": (mixture, {"noise": "both", "priors": {"d": gamma_spectrum}}, ["d", "col_noise"]),
    "bpmf-wide-ordinal": (bpmf, {"likelihood": "ordinal", "shape": (3, 5)}, ["col_offset_sd"]),
}


def rows_integrated_out(case):
    builder, options, moved = COLLAPSED[case]
    model = small_model(builder, replicate=False, **options)
    return {"model": model, "move": collapse_alone, "moved": ALWAYS + moved}


@pytest.mark.parametrize("case", COLLAPSED)
def test_integrating_the_rows_out_keeps_the_joint_distribution(case):
    assert_no_drift(**rows_integrated_out(case))


def test_the_test_catches_stand_in_priors_that_are_not_corrected(monkeypatch):
    monkeypatch.setattr(stand_ins, "accept", lambda rng, log_ratio: True)
    often = rows_integrated_out("any-prior") | {"move": partial(collapse_alone, repeats=2)}
    assert max(map(abs, drift(**often).values())) > LIMIT


def test_the_test_catches_a_wrong_shape_in_the_scale_mixture(monkeypatch):
    right = spectrum.ExponentialSpectrum.draw_precision

    def one_dimension_short(self, state, size, rng):
        return right(self, state, size - 1, rng)

    monkeypatch.setattr(spectrum.ExponentialSpectrum, "draw_precision", one_dimension_short)
    assert max(map(abs, drift(small_model(adaptive)).values())) > LIMIT


def test_the_test_catches_rows_that_ignore_a_general_prior(monkeypatch):
    def flat(self, state, size):
        return 0.0, np.full(len(state["d"]), (size + 1) / 2)

    monkeypatch.setattr(spectrum.FreeSpectrum, "_density_and_shapes", flat)
    model = small_model(adaptive, priors={"d": gamma_spectrum})
    assert max(map(abs, drift(model).values())) > LIMIT


def test_a_poor_proposal_is_corrected_and_the_test_catches_it_if_not(monkeypatch):
    monkeypatch.setattr(poisson.Poisson, "expansion", lambda self, x, _: (x - 1.0 + 0 * self.z, 0))
    model = small_model(relaxed, likelihood="poisson", priors={"rate": 0.7})
    assert_no_drift(model)
    monkeypatch.setattr(CorrectedRegression, "gains", lambda self, old, new: np.zeros(len(old)))
    assert max(map(abs, drift(model).values())) > LIMIT


def test_the_test_catches_polya_gamma_weights_that_ignore_their_tilt(monkeypatch):
    right = negative_binomial.polya_gamma
    monkeypatch.setattr(negative_binomial, "polya_gamma", lambda rng, h, z: right(rng, h, 0 * z))
    model = small_model(pmf, likelihood="negative_binomial")
    assert max(map(abs, drift(model).values())) > LIMIT


TABLES = {
    "mixture": (mixture, {}),
    "adaptive": (adaptive, {"noise": "col"}),
    "defaults": (mixture, {"real_defaults": True, "columns": ["skewed", "yes", "site"]}),
    "counts": (
        pmf,
        {
            "likelihood": {"whole": "negative_binomial", "piled": "student_t"},
            "priors": {"factor_sd": near(0.5)},
        },
    ),
}


@pytest.mark.parametrize("case", TABLES)
def test_a_table_of_mixed_columns_keeps_the_joint_distribution(case):
    builder, options = TABLES[case]
    assert_no_drift(small_table(builder, **options))


@pytest.mark.parametrize("builder", [mixture, adaptive])
def test_the_collapsed_move_on_hidden_values_keeps_the_joint_distribution(builder):
    moved = ["U", "V", "col_offset", "col_noise", "margin_weights", "sigma"]
    assert_no_drift(small_table(builder), move=collapse_alone, moved=moved)


@pytest.mark.parametrize("builder", [mixture, adaptive, bpmf])
def test_rescaling_and_shifting_classes_keeps_the_joint_distribution(builder):
    model = small_table(builder, ["skewed", "yes", "site"])
    assert_no_drift(model, move=gauge_alone, moved=["V", "col_offset", "col_noise"])


def test_flipping_blocks_that_share_nothing_keeps_the_joint_distribution():
    seen = np.kron(np.eye(2), np.ones((6, 2))) > 0
    table = np.where(seen, np.random.default_rng(0).normal(size=seen.shape), np.nan)
    model = relaxed(table, 2, likelihood="normal", priors={"rate": 0.4, "sigma": near(0.6)})
    assert LowRankGibbs(model=model)._sweep._flips._blocks
    assert_no_drift(model)


def targets_alone(sweep, state, rng):
    for _ in range(3):
        targets = sweep.likelihood.targets(state, rng, 1)
        sweep._update_side(state, 1, targets[1], False, rng, 1)


def test_the_test_catches_margins_that_take_the_noise_for_larger(monkeypatch):
    def doubled(rng, margins, weights, prior, starts, cells):
        return right(rng, margins, weights, prior, starts, (*cells[:3], 4 * cells[3]))

    right = margin.kernel.update
    monkeypatch.setattr(margin.kernel, "update", doubled)
    model = small_table(pmf, ["skewed", "piled"], rows=16)
    assert max(map(abs, drift(model, 400, targets_alone, ["V"]).values())) > LIMIT


def test_the_test_catches_levels_that_are_drawn_without_their_rivals(monkeypatch):
    def one_by_one(rng, scores, starts, winners):
        is_winner = np.isin(np.arange(scores.size), starts[:-1] + winners)
        return np.abs(scores + rng.standard_normal(scores.shape)) * (2 * is_winner - 1)

    monkeypatch.setattr(categorical.contests, "draw_contests", one_by_one)
    model = small_table(pmf, ["skewed", "site"])
    assert max(map(abs, drift(model, 400, targets_alone, ["V"]).values())) > LIMIT


def test_the_test_catches_classes_that_are_drawn_at_random(monkeypatch):
    monkeypatch.setattr(
        classes, "choose", lambda scores, rng: rng.integers(10, size=scores.shape[1])
    )
    assert max(map(abs, drift(small_model(mixture), 400).values())) > LIMIT


def test_the_test_catches_replicates_whose_share_ignores_their_scatter(monkeypatch):
    right = replicated._move_share
    monkeypatch.setattr(
        replicated, "_move_share", lambda s, p, n, b, w, rng: right(s, p, n, b, 0 * w, rng)
    )
    assert max(map(abs, drift(small_model(pmf), 400).values())) > LIMIT
