import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from diagnostics.planted import planted, products

from pymc_lowrank import _memory, diagnostics


def test_aligned_draws_find_the_planted_vectors_and_mix():
    idata, _, right = planted()
    aligned = diagnostics.aligned_factors(idata)["posterior"]
    assert list(aligned["col"][:2]) == ["c0", "c1"]
    expected = right[:, :3] * [60, 40, 25] / np.sqrt(40)
    expected *= np.sign(expected[np.abs(expected).argmax(axis=0), range(3)])
    error = aligned["loading"].std(("chain", "draw")) / np.sqrt(400)
    assert (abs(aligned["loading"].mean(("chain", "draw")) - expected) < 6 * error).all()
    assert az.rhat(aligned["loading"]).max() < 1.05


@pytest.mark.parametrize("rotation", ["principal", "varimax"])
def test_alignment_keeps_each_draws_matrix(rotation):
    idata, *_ = planted((60, 40, 25), draws=10)
    aligned = diagnostics.aligned_factors(idata, rotation=rotation)["posterior"]
    product = aligned["score"].values @ aligned["loading"].values.swapaxes(-1, -2)
    np.testing.assert_allclose(product, products(idata), atol=1e-8)


def test_varimax_finds_groups_of_columns():
    idata, *_ = planted((30, 30, 30), draws=10, spread=0.002)
    groups = np.repeat(np.eye(3), 10, axis=0)
    draws = idata["posterior"]
    draws["V"].values[:] = groups @ np.linalg.pinv(planted((30, 30, 30))[2]) @ draws["V"].values
    aligned = diagnostics.aligned_factors(idata, rotation="varimax")["posterior"]
    loadings = np.sort(abs(aligned["loading"].mean(("chain", "draw"))))
    assert (loadings[:, 1] < 0.05 * loadings[:, 2]).all()


def test_alignment_refuses_what_it_cannot_do(monkeypatch):
    noise, *_ = planted((1, 0.5), draws=3)
    with pytest.raises(ValueError, match="rank is 0"):
        diagnostics.aligned_factors(noise)
    with pytest.raises(ValueError, match="from 1 to 2"):
        diagnostics.aligned_factors(noise, 3)
    monkeypatch.setattr(_memory, "available", lambda: 100)
    with pytest.raises(MemoryError, match="aligned components"):
        diagnostics.aligned_factors(noise, 1)


def test_gram_tells_orthonormal_factors_from_oblique_ones():
    straight = diagnostics.gram(planted(rotate=False, spread=0, draws=3)[0])
    np.testing.assert_allclose(straight, np.broadcast_to(np.eye(3), straight.shape), atol=1e-9)
    oblique = diagnostics.gram(planted(spread=0, draws=3)[0])
    assert abs(oblique - np.eye(3)).max() > 0.3


def test_gram_keeps_the_lengths_of_spectral_factors_and_orders_them_by_size():
    idata, *_ = planted((1, 1, 1), rotate=False, spread=0, draws=3)
    idata["posterior"]["d"] = xr.ones_like(idata["posterior"]["sigma"]) * xr.DataArray(
        [0.1, 50, 90], dims="component"
    )
    idata["posterior"]["U"].values[..., 1] *= 0.9
    found = diagnostics.gram(idata).mean("sample")
    np.testing.assert_allclose(found, [np.diag([1, 0.81]), np.eye(2)], atol=1e-9)


def test_subspace_angles_measure_a_known_tilt():
    idata, left, right = planted(spread=0, draws=3)
    tilted = left[:, :3].copy()
    tilted[:, 0] = np.cos(np.pi / 6) * left[:, 0] + np.sin(np.pi / 6) * left[:, 4]
    labels = (idata["posterior"][dim].values for dim in ("row", "col"))
    table = pd.DataFrame(tilted @ right[:, :3].T, *labels)
    for truth in (tilted, right[:, :3]), table.to_numpy(), table.iloc[::-1, ::-1]:
        angles = diagnostics.subspace_angles(idata, truth).mean("sample")
        np.testing.assert_allclose(angles, [[30, 0, 0], [0, 0, 0]], atol=1e-3)


def test_a_truth_that_does_not_suit_the_fit_is_refused():
    idata, *_ = planted(draws=2)
    with pytest.raises(ValueError, match="does not suit"):
        diagnostics.subspace_angles(idata, np.ones((30, 40)))
    with pytest.raises(ValueError, match="without its noise"):
        diagnostics.subspace_angles(idata, np.random.default_rng(0).normal(size=(40, 30)))
