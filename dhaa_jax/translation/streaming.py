"""Reading lines as they arrive, in order and in bounded memory."""

import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from dhaa_jax.text.files.reading import open_file, read_lines


def input_lines(file: Path | None, encoding: str) -> Iterator[str]:
    """Yield the lines of a file, or of standard input if `file` is None or `-`."""
    if file is None or str(file) == "-":
        # Not sys.stdin: Python cannot shut down while a thread is blocked reading that.
        with open(sys.stdin.fileno(), "rb", closefd=False) as stream:
            yield from read_lines(stream, "standard input", encoding)
    else:
        with open_file(file) as opened:
            yield from read_lines(opened.stream, opened.name, encoding)


class LineFeed:
    """Lines that a thread reads up to `limit` ahead. Iterating gives all that have arrived."""

    def __init__(self, lines: Iterable[str], limit: int) -> None:
        self._limit, self._changed = limit, threading.Condition()
        self._waiting: list[str] = []
        self._has_ended = False
        self._error: Exception | None = None
        threading.Thread(target=self._read, args=(lines,), daemon=True).start()

    def _read(self, lines: Iterable[str]) -> None:
        error = None
        try:
            for line in lines:
                with self._changed:
                    while len(self._waiting) == self._limit:
                        self._changed.wait()
                    self._waiting.append(line)
                    if len(self._waiting) == 1:
                        self._changed.notify()
        except Exception as raised:  # `take` raises it again, after the lines before it.
            error = raised
        with self._changed:
            self._has_ended, self._error = True, error
            self._changed.notify()

    @property
    def waiting(self) -> int:
        """The number of lines that have been read and not yet taken."""
        return len(self._waiting)

    def take(self, most: int | None = None) -> list[str]:
        """Take the lines that have arrived, waiting only while there are none; at the end, none."""
        with self._changed:
            while not (self._waiting or self._has_ended):
                self._changed.wait(0.2)  # On Windows, Ctrl-C does not interrupt a wait.
            if self._error and not self._waiting:
                raise self._error
            lines = self._waiting[:most]
            del self._waiting[:most]
            self._changed.notify()
            return lines

    def __iter__(self) -> Iterator[list[str]]:
        return iter(self.take, [])
