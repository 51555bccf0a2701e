import gc

import numpy as np
import pytest
import xarray as xr

from pymc_lowrank import _memory
from pymc_lowrank.results.draw_store import DrawStore

TEMPLATE = xr.Dataset({"big": ("row", np.zeros(2000, np.float32)), "small": 0.0})


def filled(count, step=1, **options):
    store = DrawStore(TEMPLATE, chains=2, capacity=8, **options)
    for chain, draw in np.ndindex(2, count):
        store.append(chain, {"big": np.full(2000, 10 * chain + draw), "small": draw})
    store.thin(step)
    return store.to_dataset()


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize(("count", "step", "latest"), [(3, 1, [0, 1, 2]), (8, 3, [1, 4, 7])])
def test_thinning_keeps_the_last_draw(count, step, latest, on_disk, tmp_path):
    draws = filled(count, step, scratch=tmp_path if on_disk else None)
    latest = np.array(latest)
    np.testing.assert_array_equal(draws["small"], [latest, latest])
    np.testing.assert_array_equal(draws["big"][..., -1], [latest, 10 + latest])
    assert draws["big"].dtype == np.float32


def test_draws_go_to_disk_when_memory_is_short_and_the_files_go_with_them(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(_memory, "available", lambda: 100_000)
    draws = filled(4)
    gc.collect()
    assert len(list(tmp_path.iterdir())) == 1
    assert draws["big"][1, 3, 0] == 13
    del draws
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_draws_too_large_for_the_disk_are_refused_with_their_size():
    with pytest.raises(MemoryError, match=r"would take 16,016.0 TB"):
        DrawStore(TEMPLATE, chains=2, capacity=10**12)


def test_a_lost_chunk_raises_and_a_draw_of_zeros_does_not(tmp_path):
    draws = filled(3, scratch=tmp_path)
    assert not draws["big"][0, 0].values.any()
    next(tmp_path.glob("*/big/c/1/2/0")).unlink()
    with pytest.raises(Exception, match="not found"):
        draws["big"][1, 2].to_numpy()
