"""What every route offers: one model's `Pipeline`, a `Pivot` through English, or `AutoSource`.

`routes.py` opens the route that a name stands for.
"""

from abc import ABC, abstractmethod
from typing import Any

from dhaa_jax.model.model import Languages
from dhaa_jax.translation.results import LineResult


class Route(ABC):
    """A way to translate lines, with one model or with several. Threads may share a route."""

    languages: Languages  # The source's name is empty if it is to be detected.

    @abstractmethod
    def results(self, lines: list[str], **options: Any) -> list[LineResult]:
        """Return each line's translation.

        The options are those of `make_request`, with `detailed` true by default. Bad options raise
        `DhaaError` even if there are no lines. The option `stop` is an event: once another thread
        sets it, the call raises `CancelledError`.
        """

    def record(self, result: LineResult, with_n_best: bool) -> Any:
        """Return one of this route's results as a dictionary; see `Translator.records`."""
        return result.record(with_n_best)

    def records(self, lines: list[str], **options: Any) -> list[Any]:
        """Return the `results` as dictionaries."""
        with_n_best = options.get("n_best") is not None
        return [self.record(result, with_n_best) for result in self.results(lines, **options)]
