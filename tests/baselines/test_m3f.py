import numpy as np
import pytest
from scipy.optimize import minimize

from pymc_lowrank.baselines import M3F, SoftImpute
from pymc_lowrank.baselines.m3f import THRESHOLD_RIDGE
from pymc_lowrank.synthetic import low_rank


def ratings(m, n, seed):
    """Five levels, with each row's own uneven thresholds."""
    data = low_rank(m, n, 2, noise=0.3, missing=0.4, random_seed=seed)
    thresholds = np.sort(np.random.default_rng(seed).normal(size=(m, 1, 4)))
    full = 1.0 + (data.noisy[..., None] > thresholds).sum(axis=-1)
    return full, np.where(data.observed, full, np.nan)


def test_reaches_the_optimum_of_the_published_objective():
    (m, n), rank, penalty = (12, 10), 6, 2.0
    _, matrix = ratings(m, n, 0)
    signs = np.where(matrix[..., None] > np.arange(1, 5), 1, -1)

    def objective(flat):
        u, v, thresholds = np.split(flat, [m * rank, (m + n) * rank])
        z, thresholds = u.reshape(m, -1) @ v.reshape(n, -1).T, thresholds.reshape(m, 1, 4)
        margins = (signs * (z[..., None] - thresholds))[~np.isnan(matrix)]
        hinge = np.where(margins < 0, 0.5 - margins, np.maximum(1 - margins, 0) ** 2 / 2)
        spread = THRESHOLD_RIDGE * np.square(thresholds - thresholds.mean(axis=0)).sum()
        return hinge.sum() + (penalty * (u @ u + v @ v) + spread) / 2

    start = np.random.default_rng(0).normal(0, 0.3, (m + n) * rank + 4 * m)
    best = minimize(objective, start, method="L-BFGS-B", options={"maxfun": 10**5}).fun
    fit = M3F(penalty, max_rank=rank, offsets=False, tol=1e-9, random_seed=0).fit(matrix)
    assert fit.history_["objective"].iloc[-1] == pytest.approx(best, rel=1e-4)


def test_beats_least_squares_when_rows_use_the_scale_differently():
    full, matrix = ratings(100, 120, 1)
    margin, squares = (
        np.abs(method(random_seed=0).fit(matrix).impute() - full).mean()
        for method in (M3F, SoftImpute)
    )
    assert margin < 0.8 * squares


def test_rounded_predictions_are_levels_and_the_others_lie_between_them():
    _, matrix = ratings(40, 30, 2)
    rounded, expected = (
        M3F(2.0, max_rank=2, rounded=option, random_seed=0).fit(matrix).impute()
        for option in (True, False)
    )
    assert set(rounded.round(9).ravel()) == {1, 2, 3, 4, 5}
    assert expected.min() >= 1 - 1e-9 and expected.max() <= 5 + 1e-9
    assert 0 < np.abs(rounded - expected).mean() < 0.2


def test_continuous_data_is_cut_into_levels():
    data = low_rank(40, 30, 2, noise=0.1, random_seed=3)
    completed = M3F(1.0, max_rank=2, max_levels=6, rounded=True).fit(data.matrix).impute()
    assert len(np.unique(completed[~data.observed])) == 6
    assert np.corrcoef(completed[~data.observed], data.truth[~data.observed])[0, 1] > 0.85
