"""The file itself, on traces made by hand."""

import errno
import os
import pickle
import shutil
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
from pymc_lowrank.results import storage
from pymc_lowrank.results.storage import fit_file, streams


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
    monkeypatch.setattr(fit_file, "_PIECE_BYTES", 1000)
    monkeypatch.setattr(fit_file, "fits_in_memory", lambda size: False)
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


def test_a_newer_format_asks_for_an_upgrade(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(fit_file, "FORMAT", storage.FORMAT + 1)
        made_up().save(path)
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
from pymc_lowrank.results.storage import fit_file

fit_file._PIECE_BYTES = 1000
fit_file._write_in_pieces = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
plr.load(sys.argv[1]).save(sys.argv[1])
"""


def test_a_kill_in_the_middle_of_a_save_leaves_the_last_good_file(path):
    before = path.read_bytes()
    child = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, path])
    assert child.returncode == -signal.SIGKILL
    assert len(list(path.parent.glob("*.partial"))) == 1
    assert path.read_bytes() == before


@pytest.fixture
def lazily(monkeypatch):
    monkeypatch.setattr(fit_file, "fits_in_memory", lambda size: False)


def test_a_file_that_arviz_has_open_is_loaded_as_it_is_now(path):
    with az.from_netcdf(path):
        made_up(draws=5).save(path)
        assert plr.load(path).posterior.draws == 5


def test_draws_left_in_a_file_stay_its_own_when_another_fit_takes_the_path(path, lazily):
    with xr.set_options(file_cache_maxsize=1):
        back = plr.load(path)
        made_up(seed=1).save(path)
        az.from_netcdf(path).close()  # would push the first out of xarray's cache
        np.testing.assert_array_equal(back.impute(), made_up().impute())


def test_draws_left_in_a_file_that_is_then_overwritten_in_place_raise(path, lazily):
    back = plr.load(path)
    made_up(seed=1).save(other := path.with_name("other.nc"))
    shutil.copyfile(other, path)
    with pytest.raises(OSError, match="was overwritten"):
        back.impute()


def test_a_pickle_holds_the_draws_that_were_left_in_a_file(path, lazily):
    pickled = pickle.dumps(plr.load(path))
    path.unlink()
    np.testing.assert_array_equal(pickle.loads(pickled).impute(), made_up().impute())


def test_a_file_that_another_program_has_locked_is_loaded(path):
    fcntl = pytest.importorskip("fcntl")
    with path.open("r+b") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert plr.load(path).posterior.draws == 20


def test_a_zeroed_block_anywhere_is_refused(path):
    whole = path.read_bytes()
    for at in np.linspace(0, len(whole) - 512, 40).astype(int):
        if any(whole[at : at + 512]):
            path.write_bytes(whole[:at] + bytes(512) + whole[at + 512 :])
            with pytest.raises(ValueError, match="damaged"):
                plr.load(path)


def test_a_file_that_another_program_has_edited_is_refused(path):
    with h5netcdf.File(path, "a") as file:
        file["posterior"]["sigma"][0] = 1.0
    with pytest.raises(ValueError, match="checksum"):
        plr.load(path)


def test_a_failure_to_read_is_not_called_damage(path, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(xr, "open_datatree", fail)
    with pytest.raises(OSError, match="Input/output"):
        plr.load(path)


DISK_FILLS = """
import os, resource, sys
import pymc_lowrank as plr
from pymc_lowrank.results.storage import fit_file

fit, size = plr.load(sys.argv[1]), os.path.getsize(sys.argv[1])
for fit_file._PIECE_BYTES in 1000, 10**9:
    for room in 100, size // 4, size // 2, size - 9000:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, -1))
        try:
            fit.save(sys.argv[1])
        except OSError as error:
            print(error.errno)
"""


@pytest.mark.skipif(os.name != "posix", reason="it limits the size of files")
def test_a_disk_that_fills_at_any_point_raises_and_leaves_the_old_file(path):
    before = path.read_bytes()
    child = subprocess.run([sys.executable, "-c", DISK_FILLS, path], capture_output=True, text=True)
    assert (child.returncode, child.stdout.split()) == (0, [str(errno.EFBIG)] * 8)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_ctrl_c_while_saving_is_raised_and_leaves_the_old_file(path, monkeypatch):
    before, write, presses = path.read_bytes(), streams.Writer.write, [signal.SIGINT]

    def press_and_write(self, data):
        if presses:
            os.kill(os.getpid(), presses.pop())
        return write(self, data)

    monkeypatch.setattr(streams.Writer, "write", press_and_write)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        made_up(seed=1).save(path)
    signal.signal(signal.SIGINT, usual)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
