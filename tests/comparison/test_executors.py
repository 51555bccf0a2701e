import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import get_context

import pandas as pd
import pymc as pm
import pytest

import pymc_lowrank as plr
from pymc_lowrank.baselines import MMC, SoftImpute
from pymc_lowrank.comparison import FailedFitWarning

pytestmark = pytest.mark.filterwarnings("ignore::pymc_lowrank._warnings.ConvergenceWarning")

DATA = plr.synthetic.low_rank(30, 20, 2, noise=0.3, missing=0.3, random_seed=0).train
SOFT = SoftImpute(1.0, max_rank=2)


def methods():
    # Local, so that it has to travel by value like a function typed into a notebook.
    def narrow(name, dims, scale):
        return pm.HalfNormal(name, scale / 2, dims=dims)

    return {
        "prior": {"model": "adaptive", "priors": {"d": narrow}},
        "mmc": MMC(2, tol=1e-3),
    }


def compare(chosen, data=DATA, **options):
    short = {"max_rank": 3, "chains": 1, "tune": 10, "draws": 10}
    table = plr.compare(chosen, data, 2, random_seed=0, progressbar=False, **short | options)
    return table.drop(columns="seconds")


@pytest.fixture(scope="module")
def serial():
    table = compare(methods())
    assert (table["folds"] == 2).all()
    return table


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def fatal():
    class Fatal:
        predict = None

        def fit(self, data):
            os._exit(1)

    return Fatal()


def test_threads_give_the_serial_result(serial):
    with ThreadPoolExecutor(3) as pool:
        pd.testing.assert_frame_equal(compare(methods(), executor=pool), serial, check_exact=True)


def test_a_process_gives_the_serial_result_and_its_death_keeps_what_it_had_finished(serial):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool, pytest.warns(FailedFitWarning):
        table = compare(methods() | {"fatal": fatal()}, executor=pool)
    assert "BrokenProcessPool" in table.loc["fatal", "error"]
    pd.testing.assert_frame_equal(table.drop("fatal"), serial, check_exact=True)


def test_dask_workers_give_the_serial_result(client, serial):
    pd.testing.assert_frame_equal(compare(methods(), executor=client), serial, check_exact=True)
    assert os.getpid() not in client.run(os.getpid).values()


@pytest.mark.parametrize("as_executor", [False, True])
def test_dask_gets_the_data_once_however_many_fits_there_are(client, as_executor, monkeypatch):
    pickled, reduce = [], plr.Observations.__reduce__
    monkeypatch.setattr(
        plr.Observations, "__reduce__", lambda self: pickled.append(self is DATA) or reduce(self)
    )
    executor = client.get_executor() if as_executor else client
    table = compare(dict.fromkeys(range(6), SOFT), executor=executor)
    assert table["folds"].sum() == 12 and sum(pickled) == 1


def test_dask_goes_on_after_losing_a_worker(client, tmp_path):
    class DiesOnce(SoftImpute):
        def fit(self, data):
            with suppress(FileExistsError):
                (tmp_path / "died").touch(exist_ok=False)
                os._exit(1)
            return super().fit(data)

    table = compare({"unlucky": DiesOnce(1.0, max_rank=2), "plain": SOFT}, executor=client)
    assert (tmp_path / "died").exists() and table["folds"].tolist() == [2, 2]
    assert table.loc["unlucky", "rmse"] == table.loc["plain", "rmse"]
