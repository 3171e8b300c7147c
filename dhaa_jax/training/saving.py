"""Locking a run's folder, and writing its checkpoints in the background while the steps go on."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

from dhaa_jax.model.model import Model
from dhaa_jax.storage import checkpoint
from dhaa_jax.storage.history import History
from dhaa_jax.storage.run_folder import RunFolder
from dhaa_jax.text.files.writing import locked
from dhaa_jax.training import hosts
from dhaa_jax.training.trainer import Trainer


class Saver:
    """Writes to a run's folder, one checkpoint at a time. On any host but the leader it is idle.

    Every host must call `save` and `wait` at the same steps.
    """

    def __init__(self, run: RunFolder) -> None:
        self._run, self._resources = run, ExitStack()
        self._check_lock: Callable[[], None] | None = None
        self._history: History | None = None
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def lock(self) -> None:
        """Create and lock the folder. A later call raises if the folder has been replaced."""
        if self._check_lock:
            self._check_lock()
        elif hosts.is_leader():
            self._check_lock = self._resources.enter_context(locked(self._run.path))

    def open_log(self, rows: list[dict[str, Any]]) -> None:
        """Start the log of metrics again, with the `rows` that the run has so far."""
        if hosts.is_leader():
            self._history = self._resources.enter_context(closing(History(self._run.path, rows)))

    @property
    def has_failed(self) -> bool:
        """Whether the last checkpoint could not be written, in which case `wait` raises."""
        return bool(self._writing and self._writing.done() and self._writing.exception())

    def log(self, row: dict[str, Any]) -> None:
        """Append a row of metrics."""
        if self._history:
            self.lock()
            self._history.append(row)

    def save(self, trainer: Trainer, model: Model, best: Model | None = None) -> None:
        """Copy the trainer's state, with its `model`, and start to write it and any `best`."""
        self.wait()
        arrays, record = trainer.checkpoint(model)
        if self._history:
            self._writing = self._thread.submit(self._write, self._history, arrays, record, best)

    def _write(
        self, history: History, arrays: dict[str, Any], record: dict[str, Any], best: Model | None
    ) -> None:
        self.lock()
        step, rows = record["standing"]["step"], record["standing"]["history"]
        if best:  # It goes first, so that no checkpoint names a best model that is not there.
            self._run.save_best(best)
        checkpoint.save(self._run.latest, step, arrays, record)
        self._run.first_save.unlink(missing_ok=True)
        if rows and rows[-1]["step"] == step and "valid_loss" in rows[-1]:
            history.draw(rows)

    def wait(self) -> None:
        """Wait until the last checkpoint is whole. If it failed, every host raises."""
        writing, self._writing = self._writing, None
        with hosts.fail_together():
            if writing:
                writing.result()

    def close(self) -> None:
        """Let a checkpoint that is under way finish, and release the files and the lock."""
        self._thread.shutdown()
        self._resources.close()
