"""Threads for kernels that release the GIL.

Numba's own threading layers can hang after a fork, and PyMC forks. A plain pool per process cannot.
"""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


def available_cores() -> int:
    """Count the cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(available_cores(), 4), thread_name_prefix=f"lowrank-{process}")


def run_chunks(work: Callable[[int], object], chunks: int, threads: int | None = None) -> None:
    """Call ``work(0)`` to ``work(chunks - 1)`` on up to `threads` threads, this one included."""
    remaining = iter(range(chunks))

    def drain() -> None:
        for chunk in remaining:
            work(chunk)

    extra = min(threads or available_cores(), chunks) - 1
    helpers = [_pool(os.getpid()).submit(drain) for _ in range(extra)]
    drain()
    for helper in helpers:
        # A helper still queued has nothing left to do, and waiting for it could deadlock.
        if not helper.cancel():
            helper.result()


def run_spans(
    work: Callable[[int, int], object], size: int, threads: int | None = None, span: int = 1 << 16
) -> None:
    """Call ``work(start, stop)`` over fixed spans of ``range(size)``."""
    run_chunks(lambda i: work(i * span, min((i + 1) * span, size)), -(-size // span), threads)


class _BlasLimit:
    """Holds BLAS to one thread for as long as any thread of this process asks for it."""

    def __init__(self) -> None:
        self.controller = ThreadpoolController()
        self.lock, self.users = threading.Lock(), 0
        self.limiter: Any = None


_LIMITS: dict[int, _BlasLimit] = {}


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS's spinning threads off the kernels' cores, and its sums in one order."""
    limit = _LIMITS.get(os.getpid()) or _LIMITS.setdefault(os.getpid(), _BlasLimit())
    with limit.lock:
        if not limit.users:
            limit.limiter = limit.controller.limit(limits=1, user_api="blas")
        limit.users += 1
    try:
        yield
    finally:
        with limit.lock:
            limit.users -= 1
            if not limit.users:
                limit.limiter.restore_original_limits()
