"""The hooks through which a training run reports its progress."""

import threading
from typing import Any

from dhaa_jax.corpus.corpus import Corpus
from dhaa_jax.corpus.splits import Splits
from dhaa_jax.training.trainer import Trainer


class Callbacks:
    """Hooks that do nothing until they are overridden. Setting `stop` saves and ends the run."""

    def __init__(self) -> None:
        self.stop = threading.Event()

    def preparing(self, task: str, done: int, total: int | None) -> None:
        """Called as the data is read, tokenised and otherwise prepared."""

    def chose(self, settings: dict[str, Any]) -> None:
        """Called with the settings that were chosen to suit `train.minutes`."""

    def planned(self, steps: int) -> None:
        """Called with the number of steps that will fit in `train.minutes`."""

    def started(self, trainer: Trainer, corpus: Corpus, splits: Splits) -> None:
        """Called before the first step of a new or resumed run."""

    def stepped(self, trainer: Trainer) -> None:
        """Called after each training step."""

    def validated(self, row: dict[str, Any], best: bool, note: str | None) -> None:
        """Called after each validation, with its row of metrics."""
