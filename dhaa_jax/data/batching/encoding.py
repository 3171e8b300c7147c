"""Learning a vocabulary, and encoding pairs as token ids in memory or in a temporary file."""

import mmap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from dhaa_jax.data.corpus.mixture import epoch_members, times_seen
from dhaa_jax.data.corpus.pair_file import Pair, pairs_at, temporary_file_error
from dhaa_jax.errors import DhaaError, warn
from dhaa_jax.model.model import LENGTH_SLACK
from dhaa_jax.model.settings.schema import DataConfig
from dhaa_jax.runtime import Progress, silent
from dhaa_jax.text.tokens import TokenIds
from dhaa_jax.text.vocabulary import Vocabulary

VOCABULARY_SAMPLE = 300_000
_CHUNK = 20_000
WINDOW = 2**24  # the number of ids of a file that are resident in memory at once


@dataclass(frozen=True)
class EncodedPairs:
    """Pairs as token ids. `weights` holds how often an epoch sees each pair; None means once."""

    sources: TokenIds
    targets: TokenIds
    weights: np.ndarray | None = None

    @classmethod
    def joined(cls, parts: Sequence["EncodedPairs"]) -> "EncodedPairs":
        """The pairs of each part in turn, without weights."""
        sources, targets = [part.sources for part in parts], [part.targets for part in parts]
        return cls(TokenIds.joined(sources), TokenIds.joined(targets))

    def __len__(self) -> int:
        return len(self.sources)

    def decode(self, vocabulary: Vocabulary) -> list[Pair]:
        """The pairs as text."""
        sides = (vocabulary.decode(side.lists()) for side in (self.sources, self.targets))
        return list(zip(*sides, strict=True))

    def take(self, index: np.ndarray) -> "EncodedPairs":
        """The pairs at `index`."""
        weights = None if self.weights is None else self.weights[index]
        return EncodedPairs(self.sources.take(index), self.targets.take(index), weights)

    def prefixed(self, prefix: Sequence[int]) -> "EncodedPairs":
        """Put a model's prefix, such as T5's task, before each source."""
        return EncodedPairs(self.sources.prefixed(prefix), self.targets, self.weights)

    def epoch(self, number: int) -> np.ndarray:
        """Return the indices of the pairs in the epoch with this number."""
        return np.arange(len(self)) if self.weights is None else epoch_members(self.weights, number)

    def tokens_in(self, epochs: int) -> int:
        """Count the target tokens in the first `epochs` epochs."""
        if self.weights is None:
            return epochs * len(self.targets.ids)
        return int(times_seen(self.weights, epochs) @ self.targets.lengths)

    def no_longer_than(self, max_length: int) -> np.ndarray:
        """The indices of the pairs with at most `max_length` tokens on each side."""
        return np.flatnonzero(np.maximum(self.sources.lengths, self.targets.lengths) <= max_length)

    def length_ratio(self) -> float:
        """An r for which r * source length + LENGTH_SLACK covers 99.95% of the targets."""
        needed = (self.targets.lengths - LENGTH_SLACK) / self.sources.lengths
        return max(1.5, float(np.ceil(2 * np.quantile(needed, 0.9995)) / 2))


class MappedIds(TokenIds):
    """Token ids in a memory-mapped file, which `IdWriter` has written."""

    def __init__(self, mapping: mmap.mmap, lengths: np.ndarray) -> None:
        super().__init__(np.frombuffer(mapping, np.int32), lengths)
        self._mapping = mapping

    def take(self, index: np.ndarray) -> TokenIds:
        """Gather sentences in one pass over the file, releasing each window's pages after use."""
        order = np.argsort(index, kind="stable")
        windows = self.starts[index[order]] // WINDOW
        parts = []
        for inside in np.split(index[order], np.flatnonzero(np.diff(windows)) + 1):
            parts.append(super().take(inside))
            self._release()
        return TokenIds.joined(parts).take(np.argsort(order))

    def save(self, path: Path) -> None:
        """Copy the ids to a file, without keeping more than a window of them in memory."""
        with path.open("wb") as file:
            for start in range(0, len(self.ids), WINDOW):
                file.write(self.ids[start : start + WINDOW].data)
                self._release()

    def _release(self) -> None:
        if hasattr(mmap, "MADV_DONTNEED"):
            self._mapping.madvise(mmap.MADV_DONTNEED)


class IdWriter:
    """Collects token ids in a temporary file, a chunk at a time."""

    def __init__(self) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        self._lengths: list[np.ndarray] = []

    def add(self, sentences: TokenIds) -> None:
        """Append sentences to the file."""
        try:
            self._file.write(sentences.ids.astype(np.int32).tobytes())
            self._file.flush()
        except OSError as error:
            raise temporary_file_error(error) from None
        self._lengths.append(sentences.lengths)

    def finish(self) -> TokenIds:
        """Map the file into memory. It is deleted when the result is garbage-collected."""
        with self._file as file:
            if not file.tell():
                return TokenIds.of([])
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return MappedIds(mapping, np.concatenate(self._lengths))


def vocabulary_sample(
    train: Sequence[Pair], config: DataConfig, weights: np.ndarray | None = None
) -> list[str]:
    """Both sides of a seeded sample of the first epoch's pairs."""
    epoch = np.arange(len(train)) if weights is None else epoch_members(weights, 0)
    chosen = np.random.RandomState(config.split_seed).permutation(epoch)[:VOCABULARY_SAMPLE]
    return [text for pair in pairs_at(train, chosen) for text in pair]


def learn_vocabulary(
    train: Sequence[Pair],
    config: DataConfig,
    slots: bool = False,
    weights: np.ndarray | None = None,
) -> Vocabulary:
    """Learn a joint vocabulary from a sample of the pairs."""
    return Vocabulary.train(vocabulary_sample(train, config, weights), config.vocab_size, slots)


def encode_pairs(pairs: Iterable[Pair], vocabulary: Vocabulary) -> EncodedPairs:
    """Encode both sides, in memory."""
    pairs = list(pairs)
    sources, targets = [source for source, _ in pairs], [target for _, target in pairs]
    return EncodedPairs(vocabulary.encode(sources), vocabulary.encode(targets, True))


def encode_for_training(
    pairs: Sequence[Pair],
    vocabulary: Vocabulary,
    max_length: int,
    weights: np.ndarray | None = None,
    progress: Progress = silent,
) -> EncodedPairs:
    """Encode pairs into temporary files, dropping those over `max_length` with a warning."""
    sources, targets, rest = IdWriter(), IdWriter(), iter(pairs)
    fits = np.zeros(len(pairs), bool)
    for start in range(0, len(pairs), _CHUNK):
        progress("encoding", start, len(pairs))
        chunk = encode_pairs(islice(rest, _CHUNK), vocabulary)
        kept = chunk.no_longer_than(max_length)
        fits[start + kept] = True
        sources.add(chunk.sources.take(kept))
        targets.add(chunk.targets.take(kept))
    encoded = EncodedPairs(
        sources.finish(), targets.finish(), None if weights is None else weights[fits]
    )
    fault = (
        f"{len(pairs) - len(encoded):,} of {len(pairs):,} training pairs are longer than "
        f"data.max_length ({max_length} tokens)"
    )
    if not len(encoded):
        raise DhaaError(f"{fault}; raise it with --set data.max_length=N")
    if len(encoded) < len(pairs):
        warn(f"{fault} and are left out")
    return encoded
