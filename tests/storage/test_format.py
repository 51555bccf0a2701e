"""Files from earlier versions must go on loading. Run this file to write one of a new format."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pymc_lowrank as plr
from pymc_lowrank import storage

HERE = Path(__file__).parent
TABLE = pd.DataFrame(
    plr.synthetic.low_rank(8, 5, 1, noise=0.2, missing=0.2, random_seed=0).matrix,
    index=pd.date_range("2020-01-01", periods=8, tz="UTC", unit="s"),
    columns=["a", "b", "c", 4, 5],
)


def predictions(fit):
    return fit.predict(TABLE.index[:5], TABLE.columns)[["mean", "sd", "lower", "upper"]].to_numpy()


@pytest.mark.filterwarnings("ignore::pymc_lowrank.ConvergenceWarning")
@pytest.mark.parametrize("version", range(1, storage.FORMAT + 1))
def test_a_file_of_each_format_loads_and_predicts_as_it_did(version):
    fit = plr.load(HERE / f"format-{version}.nc")
    expected = np.loadtxt(HERE / f"format-{version}.txt")
    np.testing.assert_allclose(predictions(fit), expected, atol=1e-3)
    pd.testing.assert_index_equal(fit.impute().index, TABLE.index)
    pd.testing.assert_index_equal(fit.impute().columns, TABLE.columns)
    assert fit.extend(2, progressbar=False).posterior.draws == 12


if __name__ == "__main__":
    written = plr.complete(TABLE, "adaptive", max_rank=2, tune=50, draws=10, random_seed=1)
    written.save(HERE / f"format-{storage.FORMAT}.nc")
    np.savetxt(HERE / f"format-{storage.FORMAT}.txt", predictions(written), "%.6f")
