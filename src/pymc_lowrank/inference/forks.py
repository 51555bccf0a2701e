"""Work repeated in a forked copy of this process, which shares its memory and not its GIL."""

import multiprocessing
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any


def can_fork() -> bool:
    """Tell whether forking is safe and allowed here. It is not in a pool's threads or daemons."""
    is_main = threading.current_thread() is threading.main_thread()
    return sys.platform == "linux" and is_main and not multiprocessing.current_process().daemon


class Fork:
    """A process that calls `work` once for each `begin`. It ends when this one does."""

    def __init__(self, work: Callable[[], Any]) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=self._serve, args=(work, theirs), daemon=True)
        with theirs, warnings.catch_warnings():
            # Python warns of any other thread, but the work takes none of their locks.
            warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
            self._process.start()

    def _serve(self, work: Callable[[], Any], pipe: Connection) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on.
        self._pipe.close()
        with suppress(EOFError, OSError):
            while True:
                pipe.recv_bytes()
                outcome: tuple[Any, Exception | None]
                try:
                    outcome = work(), None
                except Exception as error:
                    outcome = None, error
                pipe.send(outcome)

    def begin(self) -> None:
        """Start the work."""
        with suppress(OSError):  # `result` reports it
            self._pipe.send_bytes(b"")

    def result(self) -> Any:
        """Wait for the work, and return or raise what it did."""
        try:
            result, error = self._pipe.recv()
        except (EOFError, OSError):
            raise ChildProcessError(
                "A chain's process was killed. With cores=1 all chains run in this one."
            ) from None
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        """End the process."""
        self._process.kill()
        self._process.join()
        self._pipe.close()
