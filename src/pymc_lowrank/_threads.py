"""Threads for kernels that release the GIL.

Numba's own threading layers can hang after a fork, and PyMC forks. A plain pool per process cannot.
"""

import math
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from pymc_lowrank import _cgroups

_CORES: ContextVar[int | None] = ContextVar("cores", default=None)


@cache
def _quota() -> float:
    return _cgroups.cores()


def available_cores() -> int:
    """Count the cores that this process may use, or that `using_cores` has allowed it."""
    if cores := _CORES.get():
        return cores
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # joblib gives each of its workers a share of the machine through this variable.
    share = int(os.environ.get("NUMBA_NUM_THREADS") or own)
    return max(math.ceil(min(own, share, _quota())), 1)


@contextmanager
def using_cores(cores: int | None) -> Iterator[None]:
    """Make this the default number of threads in a block. None changes nothing."""
    token = _CORES.set(cores or _CORES.get())
    try:
        yield
    finally:
        _CORES.reset(token)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(os.cpu_count() or 1, 4), thread_name_prefix=f"lowrank-{process}")


def run_chunks(work: Callable[[int], object], chunks: int, threads: int | None = None) -> None:
    """Call ``work(0)`` to ``work(chunks - 1)`` on up to `threads` threads, this one included."""
    remaining = iter(range(chunks))

    def drain() -> None:
        for chunk in remaining:
            work(chunk)

    def assist(helper: Future) -> None:
        if helper.set_running_or_notify_cancel():
            try:
                helper.set_result(drain())  # type: ignore[func-returns-value]
            except BaseException as error:
                helper.set_exception(error)

    # Futures of our own, since the pool queues the work even if it then cannot start a thread.
    helpers: list[Future] = [Future() for _ in range(min(threads or available_cores(), chunks) - 1)]
    for helper in helpers:
        with suppress(RuntimeError):
            _pool(os.getpid()).submit(copy_context().run, assist, helper)
    drain()
    for helper in helpers:
        # A task that is still queued has no work left to take, and waiting for it could deadlock.
        if not helper.cancel():
            helper.result()


def run_spans(
    work: Callable[[int, int], object], size: int, threads: int | None = None, span: int = 1 << 16
) -> None:
    """Call ``work(start, stop)`` over fixed spans of ``range(size)``."""
    run_chunks(lambda i: work(i * span, min((i + 1) * span, size)), -(-size // span), threads)


class _BlasLimit:
    """Holds BLAS to one thread for as long as any thread of this process asks for it.

    threadpoolctl lets one thread at a time change OpenBLAS, from its first change until it leaves
    a `with` block. So the first user keeps a block open, and hands over if others outlast it.
    """

    def __init__(self) -> None:
        self._blas = ThreadpoolController().select(user_api="blas")
        self._lock, self._users = threading.Lock(), 0
        self._handed_over: Any = None

    @contextmanager
    def held(self) -> Iterator[None]:
        block = ExitStack()
        with self._lock:
            if is_first := not self._users:
                block.enter_context(self._blas.limit(limits=1))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                block.close()
                if is_first and self._users:
                    self._handed_over = self._blas.limit(limits=1)
                    self._give_up_control()
                elif not (is_first or self._users):
                    self._handed_over.restore_original_limits()
                    self._give_up_control()

    def _give_up_control(self) -> None:
        with self._blas.limit():
            pass


_LIMITS: dict[int, _BlasLimit] = {}


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS's spinning threads off the kernels' cores, and its sums in one order."""
    with (_LIMITS.get(os.getpid()) or _LIMITS.setdefault(os.getpid(), _BlasLimit())).held():
        yield
