"""Machines unlike the developer's: read-only, in containers, short of processes, or upgraded."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from threadpoolctl import threadpool_info, threadpool_limits

import pymc_lowrank as plr
from pymc_lowrank import _cgroups, _jit, _memory, _threads
from pymc_lowrank.runs import defaults

pytestmark = pytest.mark.filterwarnings("ignore::pymc_lowrank.ConvergenceWarning")

PACKAGE = Path(plr.__file__).parent
TABLE = plr.synthetic.low_rank(1200, 12, 2, random_seed=0).matrix
RUN = {"max_rank": 2, "tune": 5, "draws": 30, "sweeps": 1, "random_seed": 1, "progressbar": False}


def python(code, folder, **environment):
    environment = os.environ | {"PYTHONPATH": str(folder)} | environment
    child = subprocess.run([sys.executable, "-Bc", code], env=environment, capture_output=True)
    assert child.returncode == 0, child.stderr.decode()
    return child.stdout.decode().split()


def test_a_kernel_is_compiled_again_when_a_file_that_it_calls_changes(tmp_path):
    (package := tmp_path / "made_up").mkdir()
    shutil.copy(PACKAGE / "_jit.py", package)
    head = "from made_up._jit import cached_njit\n"
    (package / "inner.py").write_text(
        f"{head}from made_up.far import N\n@cached_njit()\ndef g(): return N"
    )
    (package / "outer.py").write_text(
        f"{head}from made_up import inner\ng = inner.g\n@cached_njit()\ndef f(): return g()"
    )
    code, found = "from made_up.outer import f; print(f(), len(f.stats.cache_hits))", []
    for value in 1, 1, 2:
        (package / "far.py").write_text(f"N = {value}")
        found.append(python(code, tmp_path))
    assert found == [["1", "0"], ["1", "1"], ["2", "0"]]


def test_every_cached_kernel_is_keyed_on_what_it_imports():
    sources = [path for path in PACKAGE.rglob("*.py") if path.name != "_jit.py"]
    assert [path.name for path in sources if "cache=True" in path.read_text("utf-8")] == []
    assert "pymc_lowrank.kernels.simd" in _jit._imports("pymc_lowrank.kernels.index")


@pytest.mark.skipif(os.name != "posix", reason="it moves the home folder")
def test_it_imports_and_compiles_with_no_folder_to_write_to(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / PACKAGE.name, ignore=lambda *_: ["__pycache__"])
    # A file in a folder's place stops even root.
    for folder in {path.parent for path in copy.rglob("*.py")}:
        (folder / "__pycache__").touch()
    code = """
import pymc_lowrank as plr
from pymc_lowrank.kernels import index
print(plr.__file__, index.RowIndex(*[plr.Observations.from_matrix([[1.0]]).rows] * 2, 1).order)
"""
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], os.devnull)
    assert python(code, tmp_path, **nowhere) == [str(copy / "__init__.py"), "[0]"]


CONTAINERS = {
    "version 2": (
        "0::/job/step",
        {
            "job/cpu.max": "100000 100000",
            "job/step/cpu.max": "max 100000",
            "job/memory.max": "1000000",
            "job/memory.current": "700000",
            "job/memory.stat": "anon 500000\ninactive_file 150000\nactive_file 50000",
            "job/step/memory.max": "max",
        },
    ),
    "version 1, seen from inside": (
        "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc",
        {
            "cpu,cpuacct/cpu.cfs_quota_us": "50000",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "1000000",
            "memory/memory.usage_in_bytes": "700000",
            "memory/memory.stat": "total_inactive_file 200000",
        },
    ),
}


@pytest.mark.parametrize(("membership", "files"), CONTAINERS.values(), ids=CONTAINERS)
def test_a_container_s_limits_are_seen(membership, files, tmp_path, monkeypatch):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(_cgroups, "MOUNT", tmp_path)
    monkeypatch.setattr(_cgroups, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(_threads, "_quota", _cgroups.cores)
    assert (_threads.available_cores(), _memory.available()) == (1, 500_000)


def test_a_joblib_worker_takes_only_its_share():
    joblib = pytest.importorskip("joblib")
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)([joblib.delayed(_threads.available_cores)()]) == [1]


@pytest.mark.parametrize("refused", ["fork", "thread"])
def test_a_fit_goes_on_without_the_processes_or_threads_that_it_is_refused(refused, monkeypatch):
    def refuse(*_):
        raise BlockingIOError("try again") if refused == "fork" else RuntimeError("no new thread")

    expected = plr.complete(TABLE, cores=1, **RUN)
    monkeypatch.setattr(defaults, "FORK_COST_SECONDS", 0)
    monkeypatch.setattr(_threads, "_pool", lambda process: ThreadPoolExecutor(1))
    monkeypatch.setattr(
        *((os, "fork") if refused == "fork" else (threading.Thread, "start")), refuse
    )
    fit = plr.complete(TABLE, cores=2, **RUN)
    xr.testing.assert_equal(fit.idata["posterior"], expected.idata["posterior"])


def test_one_core_means_no_threads_in_anything_that_a_fit_does(monkeypatch):
    def work_of_a_fit(cores):
        fit = plr.complete(TABLE, cores=cores, **RUN)
        fit.summary(), fit.impute(), fit.top_n(1), fit.imputations(2), fit.fold_in(TABLE[:9])
        plr.diagnostics.score(fit, TABLE), fit.extend(1, progressbar=False)
        methods = {"baseline": plr.baselines.SoftImpute(5.0), "model": "pmf"}
        plr.compare(methods, TABLE, 2, cores=cores, **RUN)

    calls, pool = [], _threads._pool
    monkeypatch.setattr(_threads, "_pool", lambda process: calls.append(process) or pool(process))
    work_of_a_fit(1)
    assert not calls
    work_of_a_fit(2)
    assert calls


def blas_threads():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


@pytest.fixture
def two_threads():
    if min(usual := blas_threads()) < 2:
        pytest.skip("BLAS has one thread already")
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        yield first, second, usual


def test_overlapping_fits_hold_blas_to_one_thread_and_then_give_it_back(two_threads):
    first, second, usual = two_threads
    blocks = {thread: _threads.single_threaded_blas() for thread in (first, second)}
    for thread, block in blocks.items():
        thread.submit(block.__enter__).result()
    for thread, block in blocks.items():
        assert blas_threads() == {1}
        thread.submit(block.__exit__, None, None, None).result()
    assert blas_threads() == usual


def test_a_fit_leaves_the_user_s_own_limits_working_on_other_threads(two_threads):
    def limited():
        with threadpool_limits(1):
            return blas_threads()

    first, second, usual = two_threads
    first.submit(plr.complete, TABLE, **RUN).result()
    assert second.submit(limited).result() == {1}
    assert blas_threads() == usual


def test_negative_n_jobs_counts_back_from_all_cores():
    imputer = pytest.importorskip("pymc_lowrank.sklearn").LowRankImputer
    with _threads.using_cores(3):
        fitted = imputer("pmf", 1, draws=4, tune=2, n_jobs=-2).fit(TABLE[:30])
    assert fitted.fit_.posterior.cores == 2
    assert np.isfinite(fitted.transform(TABLE[:30])).all()


def test_a_notebook_without_ipywidgets_gets_a_bar_and_no_warning(monkeypatch, recwarn):
    display = pytest.importorskip("IPython.display")
    shown = []

    class Output:
        def __init__(self, bar, display_id):
            self.update(bar)

        def update(self, bar):
            shown.append(bar._repr_mimebundle_([], [])["text/plain"])

    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setattr(display, "display", lambda bar, **k: Output(bar, **k) if k else None)
    plr.complete(TABLE[:30], **RUN | {"progressbar": True})
    assert "30/30" in shown[-1]
    assert not [warning for warning in recwarn if "ipywidgets" in str(warning.message)]
