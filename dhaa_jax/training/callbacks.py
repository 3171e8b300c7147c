"""How a run tells of itself."""

import threading
from typing import Any

from dhaa_jax.corpus.corpus import Corpus
from dhaa_jax.corpus.splits import Splits
from dhaa_jax.training.trainer import Trainer


class Callbacks:
    """Called as a run goes on; setting `stop` ends it. This base class does nothing."""

    def __init__(self) -> None:
        self.stop = threading.Event()

    def preparing(self, task: str, done: int, total: int | None) -> None:
        """Some of the data is ready."""

    def chose(self, settings: dict[str, Any]) -> None:
        """These were chosen to suit `train.minutes`."""

    def planned(self, steps: int) -> None:
        """So many steps fit in them."""

    def started(self, trainer: Trainer, corpus: Corpus, splits: Splits) -> None:
        """Steps begin, from 0 or from a checkpoint."""

    def stepped(self, trainer: Trainer) -> None:
        """A step was taken."""

    def validated(self, row: dict[str, Any], best: bool, note: str | None) -> None:
        """`row` was added to the metrics."""
