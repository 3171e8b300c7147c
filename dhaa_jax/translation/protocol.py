"""What every route offers: one model's `Pipeline`, a `Pivot` through English, or `AutoSource`.

`routes.py` opens the route that a name stands for.
"""

import threading
from abc import ABC, abstractmethod
from typing import Any, Unpack

from dhaa_jax.translation.options import TranslationOptions
from dhaa_jax.translation.results import LineResult


class Route(ABC):
    """A way to translate lines, with one model or with several. Threads may share a route."""

    @abstractmethod
    def results(
        self,
        lines: list[str],
        *,
        n_best: int | None = None,
        align: bool = False,
        stop: threading.Event | None = None,
        **options: Unpack[TranslationOptions],
    ) -> list[LineResult]:
        """Return each line's translation with all its details.

        Bad options raise `DhaaError` even if there are no lines. Once another thread sets `stop`,
        the call raises `CancelledError`.
        """

    def records(self, lines: list[str], **options: Any) -> list[Any]:
        """Return the `results` as dictionaries; see `Translator.records`."""
        listed = options.get("n_best") is not None
        return [result.record(listed) for result in self.results(lines, **options)]
