"""A margin's methods describe one distribution, and so do those of the unordered family."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from pymc_lowrank import Observations
from pymc_lowrank.data.support import Support
from pymc_lowrank.kernels import contests
from pymc_lowrank.likelihoods import choice
from pymc_lowrank.likelihoods.knots import lay_out

RNG = np.random.default_rng(0)
T = RNG.normal(size=300)
COLUMNS = {
    "signed": T,
    "positive": np.exp(T),
    "whole, piled at both ends": np.round(30 + 60 * T).clip(0, 52),
    "zeros": np.expm1(T.clip(0)),
    "inner pile": T * (abs(T) > 0.6),
    "share": stats.norm.cdf(T),
    "counts": RNG.poisson(np.exp(2 + T)),
    "rounded": (5 * T).round(),
    "levels": np.array([0, 0.5, 2, 10])[np.digitize(T, [-1, 0, 1])],
    "classes": np.array([*"abcd"])[np.digitize(T, [-1, 0, 1])],
}


def cells(column, z, draws=40, seed=0, spread=0.2):
    """Give a cell of a table's first column for each z, under draws that differ a little."""
    rng = np.random.default_rng(seed)
    table = Observations.from_matrix(pd.DataFrame({"v": column, "w": np.resize(T, len(column))}))
    treatment = choice.treat(table, "variables", {"v": "auto"}, None, screens=False, keeps_all=True)
    family = choice.family_of(treatment)
    tables = choice.tables_of(family, treatment, table, "column")
    given = {name: np.broadcast_to(v, (draws, *v.shape)) for name, (_, v) in tables.items()}
    given["margin_weights"] = rng.dirichlet([20, 5, 10, 2], (draws, len(tables["margin_sizes"][1])))
    owners, cols = treatment.expand(np.zeros(len(z), int))
    centres = np.array(z)[owners][:, None] * np.cos(cols)[:, None] + spread * rng.normal(
        size=(len(cols), draws)
    )
    sd = 0.6 * np.exp(spread * rng.normal(size=(1, draws)))
    return family(
        centres, sd, np.zeros((1, 1)), np.ones((1, 1)), given, cols
    ), treatment.quantities[0].support


@pytest.mark.parametrize("name", COLUMNS)
def test_draws_follow_the_cdf_and_have_the_summary_s_moments_and_quantiles(name):
    at, _ = cells(COLUMNS[name], [-1.5, 0.2, 1.2])
    rng = np.random.default_rng(1)
    x = np.stack([at.sample(rng) for _ in range(300)])
    pit = np.array([rng.uniform(at.below(draw), at.cdf(draw)) for draw in x[:40]])
    assert stats.kstest(pit.ravel(), "uniform").pvalue > 1e-3
    mean, sd, *limits = at.summary([0.05, 0.5, 0.95]).T
    pooled = x.transpose(1, 0, 2).reshape(3, -1)
    assert (abs(pooled.mean(axis=1) - mean) < 0.05 * sd).all()
    np.testing.assert_allclose(pooled.std(axis=1), sd, rtol=0.2)
    np.testing.assert_allclose(at.mean().mean(axis=1), mean, atol=0.03 * sd.max())
    for q, limit in zip([0.05, 0.5, 0.95], limits, strict=True):
        assert (at.below(limit).mean(axis=1) < q + 2e-3).all()
        assert (at.cdf(limit).mean(axis=1) > q - 2e-3).all()


@pytest.mark.parametrize("name", COLUMNS)
def test_the_density_and_the_masses_add_up_to_one(name):
    at, support = cells(COLUMNS[name], [0.3], draws=1)

    def density(values):
        return np.exp(
            at.logpdf(np.array(values, float)[None])
            if len(values) == 1
            else [at.logpdf([v]) for v in values]
        ).ravel()

    if support.levels or support.step:
        values = support.levels or np.arange(
            max(support.lower, -60), min(support.upper + 1, 1500 if support.lower == 0 else 60)
        )
        assert density(values).sum() == pytest.approx(1, abs=1e-4)
    else:
        knots = np.unique(
            [*at.given["margin_knots"][0, 0], *np.clip([-9, 9], *at.given["margin_bounds"][0, 0])]
        )
        pieces = (integrate.fixed_quad(density, a, b, n=6)[0] for a, b in pairwise(knots))
        assert sum(pieces) + density(support.piles).sum() == pytest.approx(1, abs=1e-3)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    st.lists(
        st.integers(-3, 30) | st.floats(-5, 1e9, width=32), min_size=2, max_size=40, unique=True
    ),
    st.lists(st.integers(1, 30), min_size=1, max_size=5),
    st.sampled_from([1.0, -1.0, 1e-9]),
)
@example([0, 1], [1, 2], 1.0)
@example([1, 100], [2, 1], 1.0)
@example([-1, 1e-45, 1], [2, 1], -1.0)
@example([1e-38, 9], [1], -1.0)
@example([0, 1, -1e-38], [1], 1.0)
@example([0, 1, -1, 2, -2, 3, -3, 4, 5, 6, 7, -1e-38, 8], [6, 4], 1.0)
def test_any_column_gets_a_margin_that_rises_and_gives_its_own_values_a_density(
    distinct, counts, unit
):
    column = unit * np.repeat(np.array(distinct, float), np.resize(counts, len(distinct)))
    at, support = cells(column, [-9, 0, 9] + [0] * len(distinct), draws=2)
    assert (np.diff(at.given["margin_candidates"][0], axis=1) >= -1e-9).all()
    assert np.isfinite(at.logpdf(np.r_[column[:1].repeat(3), unit * np.array(distinct)])).all()
    x, mean = at.sample(np.random.default_rng(0)), at.average()
    assert support.lower <= min(x.min(), mean.min()) and max(x.max(), mean.max()) <= support.upper
    assert np.isfinite(x).all() and (not support.is_whole or (x == x.round()).all())


@pytest.mark.parametrize(
    "scores", [[0.0, 0.0], [1.0, -0.5, 0.3, 2.0], [-7.0, 1.0, 1.2], [0.0] * 50]
)
def test_a_winner_s_probability_and_its_draws_are_exact(scores):
    scores, starts, first = np.array([scores]), np.array([0, len(scores)]), np.zeros(1, np.intp)

    def density(y):
        return stats.norm.pdf(y - scores[0, 0]) * stats.norm.cdf(y - scores[0, 1:]).prod()

    chance = integrate.quad(density, -15, 15, epsabs=0)[0]
    assert contests.log_chances(scores, starts, first).item() == pytest.approx(
        np.log(chance), abs=1e-3
    )
    assert contests.chances(scores, starts)[0, 0] == pytest.approx(chance, abs=1e-4)
    drawn = contests.draw_contests(
        np.random.default_rng(0), scores.repeat(4000, axis=0), starts, first
    )
    assert not drawn.argmax(axis=1).any()
    mean = integrate.quad(lambda y: y * density(y), -15, 15, epsabs=0)[0] / chance
    assert abs(drawn[:, 0].mean() - mean) < 4 * stats.sem(drawn[:, 0])


def test_beyond_the_data_every_margin_goes_on_as_the_normal_scores_do():
    values = np.exp(np.random.default_rng(0).normal(size=200))
    margins = lay_out([values], [Support(lower=0.0)])
    last, tail = np.diff(margins.candidates[0, -3:], axis=0)
    assert margins.knots[0, -2] == values.max()
    assert last.max() > 10 * last[0]
    np.testing.assert_allclose(tail, last[0])
