"""Synthetic matrices are what they claim to be."""

import numpy as np
import pytest
from scipy.special import logit

from pymc_lowrank import synthetic


def test_a_low_rank_matrix_has_its_rank_noise_and_missing_share():
    made = synthetic.low_rank(60, 50, 4, noise=0.3, missing=0.7, random_seed=0)
    assert np.linalg.matrix_rank(made.truth) == 4
    assert (made.noisy - made.truth).std() == pytest.approx(0.3, rel=4 / 6000**0.5)
    assert (len(made.train), len(made.test)) == (900, 2100)


def test_steepness_bends_the_same_matrix_through_a_logistic():
    plain, bent = (synthetic.low_rank(9, 8, 2, steepness=c, random_seed=1) for c in (None, 2))
    np.testing.assert_allclose(logit(bent.truth), 2 * plain.truth, atol=1e-8)


def test_power_law_data_has_a_few_popular_rows():
    data = synthetic.power_law(400, 300, 50_000, 5, exponent=1, random_seed=0)
    counts = np.sort(np.bincount(data.rows))[::-1]
    assert (len(data), data.shape) == (50_000, (400, 300))
    assert counts[0] / counts[9] == pytest.approx(10, rel=0.15)
