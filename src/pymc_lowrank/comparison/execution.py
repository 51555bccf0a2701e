"""Running trials here, on an executor or on a Dask cluster."""

import warnings
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError, Future, as_completed
from functools import partial
from typing import Any

from pymc_lowrank.comparison.folds import Folds
from pymc_lowrank.comparison.trial import Trial, run


def outcomes(
    trials: list[Trial], folds: Folds, executor: Any
) -> Generator[tuple[int, dict[str, Any]]]:
    """Yield each trial's position and scores, or error, as it ends. Closing cancels the rest."""
    if executor is None:
        for position, trial in enumerate(trials):
            yield position, _attempt(partial(run, trial, folds))
        return
    executor, data = _share(executor, folds)
    futures: dict[Future, int] = {}
    try:
        for position, trial in enumerate(trials):
            futures[_submit(executor, trial, data)] = position
        for future in as_completed(futures):
            yield futures[future], _attempt(future.result)
    finally:
        for future in futures:
            future.cancel()


def _attempt(result: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    try:
        return result()
    except (Exception, CancelledError) as error:
        return {"error": f"{type(error).__name__}: {error}"}


def _submit(executor: Any, trial: Trial, data: Any) -> Future:
    try:
        return executor.submit(run, trial, data)
    except Exception as error:  # The pool broke, or this method cannot be sent.
        failed: Future = Future()
        failed.set_exception(error)
        return failed


def _share(executor: Any, folds: Folds) -> tuple[Any, Any]:
    """Return an executor and what to pass it for the data. A Dask cluster gets the data once."""
    client = getattr(executor, "_client", executor)
    if not hasattr(client, "get_executor"):
        return executor, folds
    with warnings.catch_warnings():
        # Unlike scattered data, a task's result can be made again if its workers are killed.
        warnings.filterwarnings("ignore", "Sending large graph")
        data = client.submit(_hold, folds, pure=False)
    return client.get_executor(pure=False) if client is executor else executor, data


def _hold(folds: Folds) -> Folds:
    return folds
