"""Files from earlier versions must go on loading. `saved_fits.py` says how they were made."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import saved_fits
import xarray as xr

import pymc_lowrank as plr
from pymc_lowrank.results import storage

pytestmark = pytest.mark.filterwarnings("ignore::pymc_lowrank.ConvergenceWarning")

HERE = Path(__file__).parent
VERSIONS = range(1, storage.FORMAT + 1)


def extract(version, case, folder):
    with zipfile.ZipFile(HERE / f"format-{version}.zip") as archive:
        expected = json.loads(archive.read("expected.json"))[case]
        return archive.extract(f"{case}.nc", folder), expected


def saved_cases():
    for version in VERSIONS:
        with zipfile.ZipFile(HERE / f"format-{version}.zip") as archive:
            yield from ((version, case) for case in json.loads(archive.read("expected.json")))


@pytest.mark.slow
@pytest.mark.parametrize(("version", "case"), list(saved_cases()))
def test_a_saved_fit_predicts_as_it_did_and_extends_under_its_own_model(version, case, tmp_path):
    path, expected = extract(version, case, tmp_path)
    fit, (data, _, code) = plr.load(path), saved_fits.CASES[case]
    np.testing.assert_allclose(saved_fits.predictions(fit), expected["predictions"], 1e-4, 1e-4)
    assert list(fit.observations.row_labels) == list(plr.Observations.coerce(data).row_labels)

    longer = fit.extend(1, progressbar=False, **code)
    kept = longer.idata["posterior"].to_dataset().isel(draw=slice(-1))
    xr.testing.assert_equal(kept, fit.idata["posterior"].to_dataset())
    assert saved_fits.log_density(longer.model, fit) == pytest.approx(expected["log_density"])


@pytest.mark.parametrize("case", ["adaptive-student_t", "bpmf-features", "own-builder"])
def test_an_old_checkpoint_goes_on_under_its_own_model_and_is_saved_with_it(case, tmp_path):
    path, expected = extract(1, case, tmp_path)
    old, (data, options, code) = plr.load(path), saved_fits.CASES[case]
    plr.complete(data, **saved_fits.RUN, **options, **code, checkpoint=path)
    longer = plr.load(path).extend(1, progressbar=False, **code)
    assert saved_fits.log_density(longer.model, old) == pytest.approx(expected["log_density"])


def test_an_old_fit_refuses_a_model_that_was_built_with_other_hyperpriors(tmp_path):
    as_then = {"likelihood": "normal", "noise": "shared"}
    old = plr.load(extract(1, "own-builder", tmp_path)[0])
    with pytest.raises(ValueError, match=r"differ in a, b\. Go on with .* the function"):
        old.extend(model=plr.models.adaptive_spectral(saved_fits.TABLE, 2, **as_then))


def test_the_first_file_ever_written_keeps_its_labels_and_predictions():
    fit = plr.load(HERE / "format-1.nc")
    dates, names = pd.date_range("2020-01-01", periods=8, tz="UTC", unit="s"), ["a", "b", "c", 4, 5]
    expected = np.loadtxt(HERE / "format-1.txt")
    np.testing.assert_allclose(fit.predict(dates[:5], names), expected, atol=1e-3)
    pd.testing.assert_index_equal(fit.impute().index, dates)
    pd.testing.assert_index_equal(fit.impute().columns, pd.Index(names))
    assert fit.extend(2, progressbar=False).posterior.draws == 12
