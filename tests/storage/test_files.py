"""The file itself, on traces made by hand."""

import signal
import subprocess
import sys

import arviz as az
import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from traces import fake_trace

import pymc_lowrank as plr
from pymc_lowrank import storage


def made_up(likelihood="normal", **options):
    return plr.Fit(*fake_trace(likelihood, **options))


@pytest.fixture
def path(tmp_path):
    made_up().save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


@pytest.mark.parametrize("likelihood", ["normal", "student_t", "binary", "ordinal", "monotone"])
def test_a_loaded_fit_has_the_same_trace_and_predictions(likelihood, tmp_path):
    fit = made_up(likelihood)
    fit.save(tmp_path / "fit.nc")
    back = plr.load(tmp_path / "fit.nc")
    xr.testing.assert_identical(back.idata, fit.idata)
    pd.testing.assert_frame_equal(
        back.predict(range(9), 3), fit.predict(range(9), 3), check_exact=True
    )
    np.testing.assert_array_equal(back.impute(), fit.impute())


@pytest.mark.parametrize(
    "rows",
    [
        pd.Index([*range(10), "0", "a/b\0"]),
        pd.date_range("2020", periods=12, tz="Asia/Tokyo"),
        pd.period_range("2020", periods=12, freq="M"),
        pd.MultiIndex.from_product([["a", "b"], range(6)], names=["site", "visit"]),
    ],
)
def test_labels_keep_their_types_and_arviz_opens_the_file(rows, tmp_path):
    idata, data = fake_trace()
    idata["posterior"].coords["row"] = "row", rows.to_flat_index()
    fit = plr.Fit(idata, plr.Observations(data.rows, data.cols, data.values, rows, [*"abcdefghi"]))
    fit.save(tmp_path / "fit.nc")
    back = plr.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(back.impute(), fit.impute())
    xr.testing.assert_identical(back.idata, idata)
    with az.from_netcdf(tmp_path / "fit.nc") as opened:
        np.testing.assert_array_equal(opened["posterior"]["U"], idata["posterior"]["U"])


def test_large_draws_are_written_in_pieces_and_read_only_when_used(tmp_path, monkeypatch):
    fit, path = made_up(), tmp_path / "fit.nc"
    monkeypatch.setattr(storage, "_PIECE_BYTES", 1000)
    monkeypatch.setattr(storage, "fits_in_memory", lambda size: False)
    fit.save(path)
    back = plr.load(path)
    assert not back.idata["posterior"]["U"].variable._in_memory
    back.save(path)  # over the file that it is reading
    for other in back, plr.load(path):
        pd.testing.assert_frame_equal(other.predict(range(9), 3), fit.predict(range(9), 3))


@pytest.mark.parametrize("share", [0.001, 0.3, 0.999])
def test_a_truncated_file_is_named_as_such(path, share):
    whole = path.read_bytes()
    path.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(ValueError, match="cut short or damaged"):
        plr.load(path)


@pytest.mark.parametrize("contents", [b"", b"user,item,rating\n", b"\x80\x04N."])
def test_a_file_of_another_kind_is_refused(path, contents):
    path.write_bytes(contents)
    with pytest.raises(ValueError, match="not a saved fit"):
        plr.load(path)


def test_a_plain_trace_is_refused_with_the_way_to_read_it(path):
    fake_trace()[0].to_netcdf(path)
    with pytest.raises(ValueError, match=r"Fit\(arviz.from_netcdf"):
        plr.load(path)


def test_a_newer_format_asks_for_an_upgrade(path):
    with h5netcdf.File(path, "a") as file:
        file.attrs["pymc_lowrank_format"] = storage.FORMAT + 1
    with pytest.raises(ValueError, match="Upgrade"):
        plr.load(path)


def test_bad_destinations_are_named(tmp_path):
    with pytest.raises(IsADirectoryError, match="is a folder"):
        made_up().save(tmp_path)
    with pytest.raises(FileNotFoundError, match="no folder"):
        made_up().save(tmp_path / "absent" / "fit.nc")


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path):
    before, fit = path.read_bytes(), made_up(seed=1)
    fit.idata["posterior"].attrs["note"] = object()
    with pytest.raises(TypeError, match="HDF5"):
        fit.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_again_keeps_links_and_permissions(path):
    path.chmod(0o600)
    (link := path.with_name("latest.nc")).symlink_to(path)
    made_up(draws=5).save(link)
    assert link.is_symlink()
    assert plr.load(path).posterior.draws == 5
    assert path.stat().st_mode & 0o777 == 0o600


KILLED_WHILE_SAVING = """
import os, signal, sys
import pymc_lowrank as plr
from pymc_lowrank import storage

storage._PIECE_BYTES = 1000
storage._write_in_pieces = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
plr.load(sys.argv[1]).save(sys.argv[1])
"""


def test_a_kill_in_the_middle_of_a_save_leaves_the_last_good_file(path):
    before = path.read_bytes()
    child = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, path])
    assert child.returncode == -signal.SIGKILL
    assert len(list(path.parent.glob("*.partial"))) == 1
    assert path.read_bytes() == before
