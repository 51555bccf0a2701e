"""What a user sees and does during a run: notices, the progress bar and Ctrl-C."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, Self

import rich.console
from numba.core import event
from rich import progress
from rich.live import Live
from rich.padding import Padding

from pymc_lowrank._threads import single_threaded_blas, using_cores
from pymc_lowrank.models.precision import double_precision

# Under PyMC's logger, so that it is shown and silenced along with PyMC's own messages.
log = logging.getLogger("pymc.lowrank")


class _NotebookDisplay(Live):
    """Redraws one output of a Jupyter cell. Rich's own display would need ipywidgets."""

    _output: Any = None

    def refresh(self) -> None:
        from IPython.display import display

        shown = Padding(self.get_renderable(), 0)  # which, unlike a Group, Jupyter can draw
        if self._output is None:
            self._output = display(shown, display_id=True)
        else:
            self._output.update(shown)

    def stop(self) -> None:
        if self.is_started:
            self.refresh()
        super().stop()


def progress_bar(enabled: bool) -> progress.Progress:
    """Make the package's progress bar, which writes to standard error or to a notebook."""
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=rich.console.Console(stderr=True),
        refresh_per_second=4,
        redirect_stdout=False,
        disable=not enabled,
    )
    if bar.console.is_jupyter:
        bar.live = _NotebookDisplay(
            console=bar.console,
            get_renderable=bar.get_renderable,
            redirect_stdout=False,
            redirect_stderr=False,
        )
    return bar


class _CompileNotice(event.Listener):
    """Says once that Numba is compiling. Loading from its cache sends no event."""

    given = False

    def on_start(self, event: event.Event) -> None:
        if not _CompileNotice.given and "pymc_lowrank" in str(event.data["dispatcher"].__module__):
            _CompileNotice.given = True
            log.info("Compiling the sampler. This happens once; later runs load it from disk.")

    def on_end(self, event: event.Event) -> None:
        pass


class Console:
    """The context of a run. The first Ctrl-C only sets `interrupted`; a second one is raised."""

    def __init__(self, progressbar: bool, cores: int | None = None) -> None:
        self.interrupted, self._cores = False, cores
        self._stack = ExitStack()
        self._bar = progress_bar(progressbar)

    def __enter__(self) -> Self:
        self._stack.enter_context(event.install_listener("numba:compile", _CompileNotice()))
        # The cores go to the chains. BLAS on several threads would also add in another order.
        self._stack.enter_context(single_threaded_blas())
        self._stack.enter_context(using_cores(self._cores))
        self._stack.enter_context(double_precision())
        self._stack.callback(self._bar.live.stop)
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._interrupt)
            self._stack.callback(signal.signal, signal.SIGINT, signal.default_int_handler)
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.close()

    def _interrupt(self, *_: Any) -> None:
        if self.interrupted:
            raise KeyboardInterrupt
        self.interrupted = True
        log.info("Stopping after this draw. Press Ctrl-C again to discard the run.")

    def count(self, total: int, description: str) -> Iterator[None]:
        """Yield `total` times under a progress bar, or until interrupted."""
        if not total or self.interrupted:
            return
        task = self._bar.add_task(description, total=total)
        self._bar.start()
        for _ in range(total):
            if self.interrupted:
                break
            yield
            self._bar.advance(task)
        self._bar.stop()
        self._bar.remove_task(task)
