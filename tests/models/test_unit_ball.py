import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from pymc_lowrank.graphs.evaluation import Formula
from pymc_lowrank.models import UnitBall
from pymc_lowrank.models.unit_ball import UnitBallTransform

y, transform = pt.dvector("y"), UnitBallTransform()
INTO_BALL = Formula([transform.backward(y), transform.log_jac_det(y)])
OUT_OF_BALL = Formula([transform.forward(y)])


@pytest.mark.parametrize("n", [1, 3, 40])
def test_draws_fill_the_ball_evenly(n):
    draws = pm.draw(UnitBall.dist(n, size=4000), random_seed=1, mode="FAST_COMPILE")
    assert stats.kstest(np.linalg.norm(draws, axis=1) ** n, "uniform").pvalue > 1e-3
    half = (n + 1) / 2
    assert stats.kstest((draws[:, 0] + 1) / 2, stats.beta(half, half).cdf).pvalue > 1e-3


def test_the_density_is_one_over_the_volume_inside_and_zero_outside():
    logp = pm.logp(UnitBall.dist(shape=(2, 3)), np.array([[0.5, 0.5, 0.5], [0.6, 0.6, 0.6]]))
    np.testing.assert_allclose(np.exp(Formula([logp]).one({})), [3 / (4 * np.pi), 0])


def test_the_dimension_is_required():
    with pytest.raises(ValueError, match="n, shape or dims"):
        UnitBall.dist()


@settings(max_examples=50, deadline=None, derandomize=True)
@given(arrays(float, st.integers(1, 5), elements=st.floats(-1.2, 1.2)))
def test_the_transform_inverts_and_has_its_jacobian(point):
    inside, log_jacobian = INTO_BALL({"y": point})
    assert inside @ inside < 1
    np.testing.assert_allclose(OUT_OF_BALL.one({"y": inside}), point, atol=1e-9)
    steps = 1e-5 * np.eye(len(point))
    slopes = [
        (INTO_BALL.one({"y": point + h}) - INTO_BALL.one({"y": point - h})) / 2e-5 for h in steps
    ]
    assert np.linalg.slogdet(slopes)[1] == pytest.approx(log_jacobian, abs=1e-5)
