"""Predictions from draws that stay on disk."""

import tracemalloc

import numpy as np
import pytest
import xarray as xr
from traces import fake_trace

from pymc_lowrank.results import posterior, trace
from pymc_lowrank.results.fit import Fit
from pymc_lowrank.results.fold_in import sampler

CALLS = {
    "predict": lambda fit: fit.predict(np.arange(0, 400, 7), 3),
    "unknown": lambda fit: fit.predict("new", [0, 1], unknown="prior"),
    "impute": lambda fit: fit.impute(),
    "imputations": lambda fit: fit.imputations(2, random_seed=0),
    "top_n": lambda fit: fit.top_n(3, [5, 399]),
    "new row": lambda fit: fit.fold_in({0: 1.0, 4: 2.0}).impute(),
    "new column": lambda fit: fit.fold_in({0: 1.0, 399: 2.0}, "col").impute(),
}


@pytest.fixture(scope="module")
def fits(tmp_path_factory):
    idata, data = fake_trace(shape=(400, 10), rank=64, draws=32)
    draws = idata["posterior"].to_dataset().transpose("chain", "draw", "component", ...)
    idata["posterior"] = draws  # components first, as in the spectral models
    folder = tmp_path_factory.mktemp("draws")
    chunks = {"U": {"chunks": (1, 1, 64, 400), "compressors": None}}
    draws[["U"]].to_zarr(folder, encoding=chunks, consolidated=False)
    lazy = xr.open_dataset(folder, engine="zarr", consolidated=False, cache=False)
    on_disk = idata.copy()
    on_disk["posterior"] = draws.assign(U=lazy["U"])
    return Fit(idata, data), Fit(on_disk, data)


@pytest.mark.parametrize("call", CALLS)
def test_draws_on_disk_give_the_same_answer_without_being_loaded(fits, call, monkeypatch):
    monkeypatch.setattr(trace, "_BLOCK_BYTES", 1 << 19)
    monkeypatch.setattr(posterior, "_PASS_BYTES", 1 << 19)
    monkeypatch.setattr(sampler, "_BLOCK", 1 << 16)
    in_memory, on_disk = fits
    wanted = CALLS[call](in_memory)
    tracemalloc.start()
    try:
        result = CALLS[call](on_disk)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(result, wanted, atol=1e-9)
    assert peak < in_memory.idata["posterior"]["U"].nbytes / 2
