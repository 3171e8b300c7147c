"""Token ids in a temporary file, of which memory holds only what is being read."""

import mmap
from tempfile import TemporaryFile

import numpy as np

from dhaa_jax.data.pair_file import no_room
from dhaa_jax.text.tokens import TokenIds

_WINDOW = 2**24  # the ids that are mapped in at once


class MappedIds(TokenIds):
    """Made by `IdWriter`."""

    def __init__(self, mapping: mmap.mmap, lengths: np.ndarray) -> None:
        super().__init__(np.frombuffer(mapping, np.int32), lengths)
        self._mapping = mapping

    def take(self, index: np.ndarray) -> TokenIds:
        """It reads through the file once, and lets go of each window's pages."""
        order = np.argsort(index, kind="stable")
        windows = self.starts[index[order]] // _WINDOW
        parts = []
        for inside in np.split(index[order], np.flatnonzero(np.diff(windows)) + 1):
            parts.append(super().take(inside))
            if hasattr(mmap, "MADV_DONTNEED"):
                self._mapping.madvise(mmap.MADV_DONTNEED)
        return TokenIds.joined(parts).take(np.argsort(order))


class IdWriter:
    """Gathers sentences, a chunk at a time."""

    def __init__(self) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        self._lengths: list[np.ndarray] = []

    def add(self, sentences: TokenIds) -> None:
        """Append them."""
        try:
            self._file.write(sentences.ids.astype(np.int32).tobytes())
            self._file.flush()
        except OSError as error:
            raise no_room(error) from None
        self._lengths.append(sentences.lengths)

    def finish(self) -> TokenIds:
        """All of them. The file lasts as long as the result."""
        with self._file as file:
            if not file.tell():
                return TokenIds.of([])
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return MappedIds(mapping, np.concatenate(self._lengths))
