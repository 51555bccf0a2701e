"""Extending, checkpoints, and saved fits in another process."""

import pickle
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pymc_lowrank as plr
from pymc_lowrank.results import storage
from pymc_lowrank.runs import defaults

pytestmark = pytest.mark.filterwarnings("ignore::pymc_lowrank.ConvergenceWarning")

TABLE = plr.synthetic.low_rank(25, 15, 2, noise=0.3, missing=0.3, random_seed=1).matrix
USUAL = {"max_rank": 4, "tune": 10, "draws": 6, "random_seed": 1, "progressbar": False}
PRIORS = {"d": lambda name, dims: pm.HalfCauchy(name, 5, dims=dims)}


def quick(data=TABLE, **options):
    return plr.complete(data, **USUAL | options)


def assert_same_run(one, other):
    for group in "posterior", "sample_stats", "warmup_sample_stats":
        xr.testing.assert_equal(one.idata[group], other.idata[group])


def test_50_draws_and_then_50_more_equal_100():
    first = quick(draws=50)
    assert_same_run(first.extend(50, progressbar=False), quick(draws=100))
    assert_same_run(first, quick(draws=50))


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (TABLE, {"model": "relaxed", "likelihood": "student_t"}),
        (TABLE, {"model": "bpmf", "row_features": pd.DataFrame({"kind": [*"abcde"] * 5})}),
        (TABLE, {"model": "pmf", "likelihood": "monotone"}),
        (TABLE, {"scheme": "elementwise", "hyperparameters": "mcem"}),
        (TABLE.clip(None, 1), {"upper": 1, "mask_features": True}),
        (TABLE.clip(-1, 2).round(), {"likelihood": "ordinal"}),
        (np.sign(TABLE), {"likelihood": "binary"}),
    ],
    ids=["student_t", "features", "monotone", "mcem", "censored", "ordinal", "binary"],
)
def test_a_saved_fit_extends_as_if_it_had_never_stopped(data, options, tmp_path):
    quick(data, draws=3, **options).save(tmp_path / "fit.nc")
    assert_same_run(plr.load(tmp_path / "fit.nc").extend(progressbar=False), quick(data, **options))


def test_a_fit_with_custom_priors_asks_for_them_to_extend(tmp_path):
    quick(draws=3, priors=PRIORS).save(tmp_path / "fit.nc")
    loaded = plr.load(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="priors="):
        loaded.extend()
    with pytest.raises(TypeError, match="cannot change noise"):
        loaded.extend(priors=PRIORS, noise="row")
    with pytest.raises(ValueError, match=r"not the model that was sampled.*gamma"):
        loaded.extend(priors={})
    assert_same_run(loaded.extend(priors=PRIORS, progressbar=False), quick(priors=PRIORS))


def test_a_trace_without_sampler_state_cannot_be_extended():
    with pytest.raises(ValueError, match="no sampler state"):
        plr.Fit(quick().idata.drop_nodes("sampler_state")).extend()


KILLED = f"""
import os, signal, sys
import numpy as np
import pymc_lowrank as plr
from pymc_lowrank.results.storage import fit_file

os.chdir(sys.argv[1])
np.save("predicted.npy", plr.load("custom.nc").predict(range(15), 3))
write, count = fit_file._write, iter(range(1, 100))

def write_until_killed(file, groups):
    write(file, groups)
    if next(count) == 5:
        file.truncate(5000)
        os.kill(os.getpid(), signal.SIGKILL)

fit_file._write = write_until_killed
plr.complete(np.load("table.npy"), checkpoint="run.nc", checkpoint_every=0, **{USUAL | {"tune": 2}})
"""


@pytest.fixture(scope="module")
def other_process(tmp_path_factory):
    """Let one child predict from a saved fit, then be killed while it writes a checkpoint."""
    folder = tmp_path_factory.mktemp("child")
    np.save(folder / "table.npy", TABLE)
    quick(priors=PRIORS).save(folder / "custom.nc")
    assert subprocess.run([sys.executable, "-c", KILLED, folder]).returncode == -signal.SIGKILL
    return folder


def test_a_new_process_predicts_identically_without_the_priors(other_process):
    expected = quick(priors=PRIORS).predict(range(15), 3)
    np.testing.assert_array_equal(np.load(other_process / "predicted.npy"), expected)


def test_a_kill_during_a_checkpoint_loses_one_interval_and_the_same_call_goes_on(other_process):
    path, whole = other_process / "run.nc", quick(tune=2)
    left = plr.load(path)
    assert left.posterior.draws == 2
    assert_same_run(left.extend(progressbar=False), whole)
    assert_same_run(quick(tune=2, checkpoint=path), whole)
    assert_same_run(plr.load(path), whole)


def test_a_run_that_grows_and_lengthens_goes_on_exactly_from_any_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(defaults, "TRUNCATIONS", (1, 4))
    monkeypatch.setattr(defaults, "SMALL_CELLS", 0)
    monkeypatch.setattr(defaults, "_DRAWS", (2, 4))
    monkeypatch.setattr(defaults, "_HOPELESS_ESS", 0)
    monkeypatch.setattr(defaults, "plan", lambda *_: defaults.Plan(30, 4, 1, 4, spare=6))
    options = {"max_rank": None, "tune": None, "draws": None}
    calls, save = iter(range(1000)), storage.save

    def keep_some(path, *contents):
        # While tuning at either truncation, in the first pass, and in the second.
        if (number := next(calls)) in (5, 40, 61, 64):
            save(tmp_path / f"{number}.nc", *contents)

    with monkeypatch.context() as patch:
        patch.setattr(storage, "save", keep_some)
        whole = quick(checkpoint=tmp_path / "run.nc", checkpoint_every=0, **options)
    assert (whole.posterior.truncation, whole.idata["posterior"].attrs["sweeps"]) == (4, 3)
    paths = list(tmp_path.iterdir())
    assert len(paths) == 4
    for path in paths:
        assert_same_run(quick(checkpoint=path, **options), whole)


def changed_scale(name, dims):
    return pm.HalfCauchy(name, 5.01, dims=dims)


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        (PRIORS, {"d": changed_scale}, "d"),
        (PRIORS, {"d": lambda name, dims: pm.HalfNormal(name, 5, dims=dims)}, "d"),
        (PRIORS | {"sigma": 0.5}, PRIORS | {"sigma": 0.6}, "sigma"),
        (
            {"sigma": lambda name: 0.1 + pm.HalfNormal("excess")},
            {"sigma": lambda name: 0.2 + pm.HalfNormal("excess")},
            "sigma",
        ),
    ],
)
def test_a_changed_prior_is_refused_by_a_checkpoint_and_by_extend(before, after, named, tmp_path):
    quick(priors=before, checkpoint=(path := tmp_path / "run.nc"))
    saved, message = path.read_bytes(), f"not the model that was sampled: they differ in {named}\\."
    with pytest.raises(ValueError, match=message):
        quick(priors=after, checkpoint=path)
    with pytest.raises(ValueError, match=message):
        plr.load(path).extend(priors=after)
    assert path.read_bytes() == saved


def with_term(slope=1.0, correlation=0.5):
    def build(data):
        with pm.Model() as model:
            cells = plr.models.Cells(data, 2)
            covariance = np.array([[1, correlation], [correlation, 1]])
            pm.MvNormal("U", np.zeros(2), covariance, dims=("row", "component"))
            pm.Normal("V", dims=("col", "component"))
            cells.observe(cells.product() + slope * np.cos(np.arange(len(data))))
        return model

    return build


def test_a_changed_term_or_covariance_in_a_hand_written_model_is_refused():
    fit = quick(model=with_term(), max_rank=None)
    with pytest.raises(ValueError, match="differ in term 0 of z"):
        fit.extend(model=with_term(slope=1.1))
    with pytest.raises(ValueError, match="differ in U's covariance"):
        fit.extend(model=with_term(correlation=0.4))
    assert fit.extend(1, model=with_term(), progressbar=False).posterior.draws == 7


def test_a_pickled_fit_predicts_and_extends_with_its_lambdas():
    fit = quick(priors=PRIORS)
    new = fit.fold_in(TABLE[:2])
    back, new_back = pickle.loads(pickle.dumps((fit, new)))
    np.testing.assert_array_equal(back.impute(), fit.impute())
    np.testing.assert_array_equal(new_back.impute(), new.impute())
    assert_same_run(back.extend(2, progressbar=False), quick(priors=PRIORS, draws=8))


def test_a_checkpoint_of_another_run_or_another_file_is_left_alone(tmp_path):
    quick(checkpoint=(path := tmp_path / "run.nc"))
    before = path.read_bytes()
    with pytest.raises(ValueError, match="differs from this one in: max_rank, data"):
        quick(TABLE + 1, max_rank=3, checkpoint=path)
    assert path.read_bytes() == before
    path.write_text("notes")
    with pytest.raises(ValueError, match="not a saved fit"):
        quick(checkpoint=path)
    assert path.read_text() == "notes"


def test_a_checkpoint_that_cannot_be_written_does_not_end_the_run(tmp_path, monkeypatch, caplog):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(storage.fit_file, "_write", full)
    assert_same_run(quick(checkpoint=tmp_path / "run.nc", checkpoint_every=0), quick())
    assert "No space left" in caplog.text
