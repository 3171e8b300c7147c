"""Pairs in a temporary file, so that a corpus need not fit in memory."""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, islice
from tempfile import SpooledTemporaryFile
from typing import Any, TypeAlias

import numpy as np

from dhaa_jax.errors import DhaaError

Pair: TypeAlias = tuple[str, str]

IN_MEMORY = 2**26  # the bytes of text above which a corpus goes to disk
BLOCK = 2**20  # the bytes that are read at once
_BUFFERED_PAIRS = 4096


def temporary_file_error(error: OSError) -> DhaaError:
    """The error for a temporary file that cannot grow."""
    return DhaaError(
        f"the corpus could not be kept in a temporary file: {error.strerror}; set TMPDIR to a "
        "folder with more room"
    )


class PairFile(Sequence[Pair]):
    """A sequence of pairs to fill, and then read in order. No text may hold a tab or line feed."""

    def __init__(self, pairs: Iterable[Pair] = ()) -> None:
        self._file = SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._buffer: list[str] = []
        self._count = 0
        for pair in pairs:
            self.append(pair)

    def _flush(self) -> None:
        try:
            self._file.seek(0, 2)
            self._file.write("".join(self._buffer).encode())
        except OSError as error:
            raise temporary_file_error(error) from None
        self._buffer = []

    def append(self, pair: Pair) -> None:
        """Add a pair at the end."""
        self._buffer.append(f"{pair[0]}\t{pair[1]}\n")
        self._count += 1
        if len(self._buffer) == _BUFFERED_PAIRS:
            self._flush()

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Pair]:
        self._flush()
        self._file.seek(at := 0)
        while block := self._file.read(BLOCK) + self._file.readline():
            at += len(block)
            cells = block.decode().replace("\n", "\t").split("\t")
            yield from zip(cells[:-1:2], cells[1::2], strict=True)
            self._file.seek(at)

    def __getitem__(self, index: Any) -> Any:
        """A pair or a slice. Each call reads the file from its start."""
        chosen = range(len(self))[index]
        if isinstance(chosen, int):
            return next(islice(self, chosen, None))
        return PairFile(islice(self, chosen.start, chosen.stop, chosen.step))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    __hash__ = None  # type: ignore[assignment]


def pairs_at(pairs: Sequence[Pair], index: np.ndarray) -> Iterator[Pair]:
    """Yield the pairs that `index` names, with repeats, in file order and in one pass."""
    times = np.bincount(index, minlength=len(pairs))
    for pair, count in zip(compress(pairs, times), times[times > 0], strict=False):
        yield from [pair] * count
