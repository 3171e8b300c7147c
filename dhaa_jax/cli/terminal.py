"""Terminal output. A user's text is never interpreted as markup or as control codes."""

import errno
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Self

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_SECONDS_BETWEEN_LINES = 20


def printable(text: str) -> str:
    """The text with control characters spelled out."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def say(message: str) -> None:
    """Print one line on standard error."""
    print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def flushing_output() -> Iterator[None]:
    """Flush what a block writes to standard output, and end the command quietly if nobody reads it.

    Click does that for a broken pipe, which Windows reports as an invalid argument.
    """
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        if error.errno == errno.EINVAL:
            raise BrokenPipeError(errno.EPIPE, error.strerror) from None
        raise


def show_table(rows: Iterable[Iterable[str]]) -> None:
    """Print rows of cells on standard output, in columns."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def clock(seconds: float) -> str:
    """A duration as H:MM:SS."""
    return str(timedelta(seconds=round(seconds)))


class Bar:
    """A progress bar on a terminal. In a log, it prints a line for each task and every 20 s."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._said, self._said_at = "", time.monotonic()

    def __enter__(self) -> Self:
        if self._live:
            from rich.console import Console  # slow to import
            from rich.progress import BarColumn, Progress, TextColumn

            self._display = Progress(
                TextColumn("{task.description}", markup=False),
                BarColumn(bar_width=None),
                TextColumn("{task.fields[detail]}", markup=False),
                console=Console(stderr=True),
                transient=True,
                refresh_per_second=4,
                redirect_stdout=False,
            )
            self._task = self._display.add_task("", total=None, detail="")
            self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._display.stop()

    def show(self, task: str, done: float, total: float | None, detail: str | None = None) -> None:
        """Update the bar. This method is a `Progress` callback."""
        if detail is None:
            detail = f"{done:,}" + (f" of {total:,}" if total else "") if done else ""
        now = time.monotonic()
        if self._live:
            self._display.tasks[0].total = total
            self._display.update(self._task, description=task, completed=done, detail=detail)
        elif now - self._said_at > (_SECONDS_BETWEEN_LINES if task == self._said else 1):
            self._said, self._said_at = task, now
            say(f"{task} {detail}".rstrip())
