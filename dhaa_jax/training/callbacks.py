"""The hooks through which a training run reports its progress, and is stopped."""

import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

import jax

from dhaa_jax.training.trainer import Trainer

T = TypeVar("T")
_POLL_SECONDS = 0.1


class Interrupted(Exception):
    """Raised by `Callbacks.wait_for` to make the run save the steps that it has taken, and end."""


class Callbacks:
    """Hooks that do nothing until they are overridden. Setting `stop` saves and ends the run."""

    def __init__(self) -> None:
        self.stop = threading.Event()

    def wait_for(self, work: Callable[[], T]) -> T:
        """Do slow work that a resumed run can repeat: preparing data, compiling or validating."""
        return work()

    def preparing(self, task: str, done: int, total: int | None) -> None:
        """Called as the data is read, tokenised and otherwise prepared."""

    def note(self, message: str) -> None:
        """Called with a line for the user, such as the settings that were chosen."""

    def started(self, trainer: Trainer, summary: list[str]) -> None:
        """Called before the first step of a new or resumed run, with some lines on its data."""

    def stepped(self, trainer: Trainer) -> None:
        """Called after each training step."""

    def validated(self, row: dict[str, Any], best: bool, note: str | None) -> None:
        """Called after each validation, with its row of metrics."""


class InterruptibleCallbacks(Callbacks):
    """Callbacks whose `interrupt` stops a run at once, even while it is compiling.

    XLA's compiler cannot be cancelled, and Python handles no signal while the main thread is inside
    it. So slow work runs in another thread, which the run can abandon. Several hosts must all stop
    at the same step, so they finish their work first.
    """

    def __init__(self) -> None:
        super().__init__()
        self._interrupted = False
        self._worker: threading.Thread | None = None

    def interrupt(self) -> None:
        """Make the run save and end, without waiting for slow work."""
        self._interrupted = True
        self.stop.set()

    def wait_for(self, work: Callable[[], T]) -> T:
        if jax.process_count() > 1:
            return work()
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

        if not self._interrupted:
            self._worker = threading.Thread(target=run, daemon=True)
            self._worker.start()
        while not self._interrupted:
            if wait([future], _POLL_SECONDS).done:
                self._worker = None
                return future.result()
        raise Interrupted

    def exit_if_busy(self, status: int) -> None:
        """End the process now if abandoned work still runs, which could crash Python's exit."""
        if self._worker and self._worker.is_alive():
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)
