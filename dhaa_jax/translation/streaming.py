"""Reading lines as they arrive, in order and in bounded memory."""

import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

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
    """An iterator over chunks of lines, which a thread reads up to `limit` lines ahead."""

    def __init__(self, lines: Iterable[str], limit: int) -> None:
        self._limit, self._changed = limit, threading.Condition()
        self._waiting: list[str] = []
        self._end: Exception | None = None
        threading.Thread(target=self._read, args=(lines,), daemon=True).start()

    def _read(self, lines: Iterable[str]) -> None:
        end: Exception = StopIteration()
        try:
            for line in lines:
                with self._changed:
                    while len(self._waiting) == self._limit:
                        self._changed.wait()
                    self._waiting.append(line)
                    if len(self._waiting) == 1:
                        self._changed.notify()
        except Exception as error:  # raised again in the consumer, after the lines before it
            end = error
        with self._changed:
            self._end = end
            self._changed.notify()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> list[str]:
        """The lines that have arrived. It waits only while there are none."""
        with self._changed:
            while not (self._waiting or self._end):
                self._changed.wait(0.2)  # On Windows, Ctrl-C does not interrupt a wait.
            if self._end and not self._waiting:
                raise self._end
            lines, self._waiting = self._waiting, []
            self._changed.notify()
            return lines
