import multiprocessing
import os
import signal
import sys
import warnings
from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pymc_lowrank as plr
from pymc_lowrank.inference.chains import Chain
from pymc_lowrank.runs import defaults, model_choice

pytestmark = pytest.mark.filterwarnings("ignore::pymc_lowrank.ConvergenceWarning")

DATA = plr.synthetic.low_rank(40, 30, 3, noise=0.3, missing=0.3, random_seed=1)


@pytest.fixture(autouse=True)
def fork_however_short_the_run(monkeypatch):
    monkeypatch.setattr(defaults, "FORK_COST_SECONDS", 0)


def quick(data=DATA.matrix, **options):
    usual = {"max_rank": 5, "tune": 20, "draws": 10, "random_seed": 1, "progressbar": False}
    return plr.complete(data, **usual | options)


def assert_same_draws(one, other):
    xr.testing.assert_equal(one.idata["posterior"], other.idata["posterior"])


def test_with_no_options_it_converges_quietly_and_finds_the_matrix_and_its_rank():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit = plr.complete(DATA.matrix, random_seed=1, progressbar=False)
    assert fit.rank == 3
    assert fit.summary().converged
    assert np.std((fit.impute() - DATA.truth)[~DATA.observed]) < 0.3
    assert fit.idata["posterior"]["U"].dtype == np.float32


def test_a_table_of_few_noisy_columns_converges_in_its_first_pass():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 5))
    table += rng.normal(size=table.shape) * [0.3, 0.5, 0.7, 1.0, 1.3]
    table[rng.random(table.shape) < 0.1] = np.nan
    fit = plr.complete(table, random_seed=1, progressbar=False)
    assert fit.summary().converged
    assert fit.idata["posterior"].attrs["sweeps"] == 3


@pytest.mark.skipif(sys.platform != "linux", reason="chains are forked on Linux alone")
@pytest.mark.parametrize(
    ("fail", "error"),
    [(lambda: 1 / 0, ZeroDivisionError), (lambda: os._exit(1), ChildProcessError)],
)
def test_a_failure_in_a_forked_chain_is_raised_and_leaves_no_process(fail, error, monkeypatch):
    advance, parent, before = Chain.advance, os.getpid(), multiprocessing.active_children()

    def advance_or_fail(chain, sweeps):
        advance(chain, sweeps) if os.getpid() == parent else fail()

    monkeypatch.setattr(Chain, "advance", advance_or_fail)
    with pytest.raises(error):
        quick(cores=2)
    assert set(multiprocessing.active_children()) <= set(before)


def test_a_run_far_too_short_warns_the_caller_with_the_verdict():
    with pytest.warns(plr.ConvergenceWarning) as caught:
        fit = quick(tune=0)
    assert [str(warning.message) for warning in caught] == [fit.summary().verdict]
    assert caught[0].filename == __file__


@pytest.mark.parametrize("model", ["adaptive", "bpmf"])
def test_the_draws_depend_on_the_seed_and_not_on_the_cores(model, monkeypatch):
    monkeypatch.setattr(defaults, "SMALL_SWEEP_SECONDS", 0)
    one = quick(model=model, chains=3, cores=1)
    for cores, fork_under in product((2, 7), (0, np.inf)):
        monkeypatch.setattr(defaults, "FORK_UNDER_SECONDS", fork_under)
        assert_same_draws(quick(model=model, chains=3, cores=cores), one)
    sigma = one.idata["posterior"]["sigma"].values
    assert not np.isin(sigma[0], sigma[1]).any()
    assert not np.isin(sigma, quick(model=model, random_seed=2).idata["posterior"]["sigma"]).any()


def test_an_unseeded_run_can_be_repeated_from_the_seed_that_it_records():
    fit = quick(random_seed=None)
    assert_same_draws(quick(random_seed=fit.idata["posterior"].attrs["random_seed"]), fit)


def test_the_trace_is_laid_out_as_pm_sample_lays_it_out():
    fit = quick(pd.DataFrame(DATA.matrix).rename(columns=str), model="bpmf")
    theirs = pm.sample(10, tune=2, chains=2, cores=1, model=fit.model, quiet=True)
    for group in "observed_data", "constant_data":
        for name, variable in theirs[group].data_vars.items():
            np.testing.assert_array_equal(fit.idata[group][name], variable)
    layouts = [
        {name: dict(variable.sizes) for name, variable in trace["posterior"].data_vars.items()}
        for trace in (fit.idata, theirs)
    ]
    assert layouts[0] == layouts[1]
    assert list(fit.idata["posterior"]["col"]) == list(theirs["posterior"]["col"])


def test_options_reach_the_builder_and_the_step():
    fit = quick(likelihood="student_t", noise="row", offsets=False)
    assert {"nu", "row_noise"} <= set(fit.idata["posterior"])
    assert not {"col_noise", "row_offset"} & set(fit.idata["posterior"])
    em = quick(hyperparameters="mcem", scheme="elementwise")
    assert np.ptp(em.idata["warmup_sample_stats"]["mcem_sigma"].values[0]) > 0
    assert np.ptp(em.idata["posterior"]["sigma"].values[0]) == 0


class TestGrowth:
    @pytest.fixture(autouse=True)
    def small_truncations(self, monkeypatch):
        monkeypatch.setattr(defaults, "TRUNCATIONS", (2, 4, 8))
        monkeypatch.setattr(defaults, "SMALL_CELLS", 0)

    @staticmethod
    def fit(rank, **options):
        data = plr.synthetic.low_rank(60, 50, rank, noise=0.1, missing=0.1, random_seed=2)
        return quick(data.matrix, **{"max_rank": None, "tune": 100} | options)

    @pytest.mark.parametrize(("rank", "truncation"), [(1, 2), (3, 4), (5, 8)])
    def test_the_truncation_grows_until_the_data_leaves_room(self, rank, truncation):
        fit = self.fit(rank)
        assert (fit.rank, fit.posterior.truncation) == (rank, truncation)

    def test_it_also_grows_when_only_the_draws_show_the_need(self, monkeypatch):
        monkeypatch.setattr(defaults, "needs_more", lambda rank: False)
        assert self.fit(3).posterior.truncation == 4

    @pytest.mark.parametrize("seen_while_tuning", [True, False])
    def test_without_memory_for_more_components_it_keeps_those_it_has(
        self, seen_while_tuning, monkeypatch
    ):
        build = model_choice.build

        def build_if_small(observations, options, truncation):
            if truncation > 2:
                raise MemoryError("no room")
            return build(observations, options, truncation)

        monkeypatch.setattr(model_choice, "build", build_if_small)
        monkeypatch.setattr(defaults, "needs_more", lambda rank: seen_while_tuning)
        with pytest.warns(plr.TruncationWarning, match="fills all 2"):
            assert_same_draws(self.fit(3), self.fit(3, max_rank=2))

    def test_it_says_when_the_cap_binds(self):
        with pytest.warns(plr.TruncationWarning, match="fills all 8"):
            assert self.fit(9).posterior.truncation == 8

    @pytest.mark.parametrize("options", [{"model": "pmf"}, {"max_rank": 2}])
    def test_pmf_and_a_given_rank_never_grow(self, options):
        assert self.fit(5, **options).posterior.truncation == 2


@pytest.mark.parametrize(("rank", "truncation"), [(5, 8), (7, 16)])
def test_a_small_table_keeps_few_components_only_with_room_to_spare(rank, truncation):
    data = plr.synthetic.low_rank(60, 50, rank, noise=0.1, missing=0.1, random_seed=2)
    assert quick(data.matrix, max_rank=None, tune=60).posterior.truncation == truncation


class TestCtrlC:
    @pytest.fixture(autouse=True)
    def as_at_a_terminal(self):
        # A shell starts its background jobs with the signal ignored.
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        yield
        signal.signal(signal.SIGINT, before)

    @staticmethod
    def press_at(monkeypatch, call, times=1):
        advance, calls = Chain.advance, iter(range(10**6))

        def advance_and_press(chain, sweeps):
            for _ in range(times * (next(calls) == call)):
                os.kill(os.getpid(), signal.SIGINT)
            advance(chain, sweeps)

        monkeypatch.setattr(Chain, "advance", advance_and_press)

    # With a fork, each process gets the press, and advances both chains only in a first round.
    @pytest.mark.parametrize(("cores", "call"), [(1, 2 * (20 + 3)), (2, 22 + 3)])
    def test_the_draws_so_far_are_kept_and_the_run_can_be_finished(self, cores, call, monkeypatch):
        if cores > 1 and sys.platform != "linux":
            pytest.skip("chains are forked on Linux alone")
        whole = quick(cores=1)
        self.press_at(monkeypatch, call)
        fit = quick(cores=cores)
        assert fit.posterior.draws == 4
        assert fit.idata["posterior"].attrs["interrupted"]
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        assert_same_draws(fit.extend(progressbar=False), whole)

    def test_while_tuning_it_is_raised_and_a_checkpoint_keeps_the_work(self, monkeypatch, tmp_path):
        whole, path = quick(cores=1), tmp_path / "run.nc"
        self.press_at(monkeypatch, 15)
        with pytest.raises(KeyboardInterrupt):
            quick(cores=1, checkpoint=path)
        with pytest.raises(ValueError, match="before the first draw"):
            plr.load(path)
        assert_same_draws(quick(checkpoint=path), whole)

    def test_draws_that_fill_their_components_are_kept_and_not_started_again(self, monkeypatch):
        monkeypatch.setattr(defaults, "SMALL_TRUNCATIONS", (2,))
        monkeypatch.setattr(defaults, "needs_more", lambda rank: False)
        check = plr.diagnostics.summary

        def press_and_check(posterior):
            monkeypatch.undo()
            os.kill(os.getpid(), signal.SIGINT)
            return check(posterior)

        monkeypatch.setattr(plr.diagnostics, "summary", press_and_check)
        with pytest.warns(plr.TruncationWarning):
            fit = quick(max_rank=None)
        assert (fit.posterior.truncation, fit.posterior.draws) == (2, 10)

    def test_a_finished_run_is_the_result_if_the_larger_one_is_stopped(self, monkeypatch, tmp_path):
        monkeypatch.setattr(defaults, "SMALL_TRUNCATIONS", (2,))
        monkeypatch.setattr(defaults, "needs_more", lambda rank: False)
        options = {"max_rank": None, "cores": 1}
        whole, path = quick(**options), tmp_path / "run.nc"
        self.press_at(monkeypatch, 2 * (20 + 10) + 7)
        with pytest.warns(plr.TruncationWarning):
            fit = quick(checkpoint=path, **options)
        for kept in fit, plr.load(path):
            assert_same_draws(kept, quick(max_rank=2))
        assert_same_draws(quick(checkpoint=path, **options), whole)

    def test_a_second_press_ends_the_run(self, monkeypatch):
        self.press_at(monkeypatch, 2 * (20 + 3), times=2)
        with pytest.raises(KeyboardInterrupt):
            quick(cores=1)


def test_draws_on_disk_predict_as_those_in_memory(tmp_path):
    table = plr.synthetic.low_rank(300, 20, 2, random_seed=1).matrix
    in_memory, on_disk = quick(table), quick(table, scratch=tmp_path)
    assert not on_disk.idata["posterior"]["U"].variable._in_memory
    np.testing.assert_array_equal(on_disk.impute(), in_memory.impute())
    pd.testing.assert_frame_equal(on_disk.predict(range(20), 3), in_memory.predict(range(20), 3))
    assert_same_draws(
        on_disk.extend(3, scratch=tmp_path, progressbar=False), quick(table, draws=13)
    )


def test_the_progress_bar_can_be_switched_off(capsys):
    quick(progressbar=True)
    assert "10/10" in capsys.readouterr().err
    quick()
    assert "10/10" not in capsys.readouterr().err


def test_compiling_is_announced_once(monkeypatch, caplog):
    from numba import njit

    from pymc_lowrank.runs import console

    def kernel(x):
        return x

    kernel.__module__ = "pymc_lowrank.kernel"
    monkeypatch.setattr(console._CompileNotice, "given", False)
    with caplog.at_level("INFO", "pymc.lowrank"), console.Console(progressbar=False):
        njit(lambda x: x)(1)
        assert not caplog.text
        njit(kernel)(1), njit(kernel)(1.0)
    assert caplog.text.count("Compiling") == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "gasr"}, "model must be one of .*'adaptive'"),
        ({"draws": 0}, "draws must be an integer of at least 1"),
        ({"max_rank": 2.5}, "max_rank must be an integer"),
        ({"tune": -1}, "tune must be"),
        ({"chains": 0}, "chains must be"),
        ({"cores": True}, "cores must be"),
        ({"random_seed": -1}, "random_seed must be"),
        ({"checkpoint_every": -1}, "in seconds"),
        ({"scheme": "fast"}, "scheme"),
        ({"drawz": 10}, "drawz"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        quick(**options)


def test_a_request_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"draws would take [\d,.]+ TB"):
        quick(draws=10**11)
    vast = plr.Observations([0], [0], [1.0], pd.RangeIndex(10**9), pd.RangeIndex(10**9))
    with pytest.raises(MemoryError, match=r"would take [\d,.]+ TB"):
        quick(vast, max_rank=32)
