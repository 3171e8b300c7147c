"""Token ids in flat arrays, the special ids, and the slot characters that are special pieces."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Self

import numpy as np

PAD, UNK, BOS, EOS = range(4)


# A slot is a private-use character that holds the place of a span which must be copied.
FIRST_SLOT = 0xF0000
SLOT = "\U000f0000-\U000f00ff"
SLOTS = re.compile(f"[{SLOT}]")
MAX_PROTECTED = 12


def slot(index: int) -> str:
    """The character for a sentence's span of that index. It has no case."""
    return chr(FIRST_SLOT + index)


# A vocabulary that has these pieces is one whose model was trained to copy slots. A glossary's
# term comes after HINT and before its slot, so that the words around it can agree with it.
HINT = slot(0xFF)
SLOT_PIECES = (*map(slot, range(MAX_PROTECTED)), HINT)


def hinted(term: str, term_slot: str) -> str:
    """What a model trained with slots reads for a glossary term. It writes only the slot."""
    return f"{HINT} {term}{term_slot}"


class TokenIds:
    """Sentence i is `ids[starts[i] : starts[i] + lengths[i]]`, with its end marker."""

    def __init__(self, ids: np.ndarray, lengths: np.ndarray) -> None:
        self.ids = ids
        self.lengths = lengths
        self.starts = np.cumsum(lengths, dtype=np.int64) - lengths

    @classmethod
    def of(cls, lists: Sequence[Sequence[int]]) -> Self:
        """Build the arrays from one list of ids per sentence."""
        lengths = np.fromiter(map(len, lists), np.int32, len(lists))
        return cls(np.fromiter(chain.from_iterable(lists), np.int32, lengths.sum()), lengths)

    @classmethod
    def joined(cls, parts: Sequence["TokenIds"]) -> Self:
        """The sentences of each part in turn."""
        ids, lengths = [part.ids for part in parts], [part.lengths for part in parts]
        return cls(np.concatenate(ids), np.concatenate(lengths))

    def __len__(self) -> int:
        return len(self.lengths)

    def lists(self) -> list[list[int]]:
        """One list of ids per sentence."""
        ids, ends = self.ids.tolist(), (self.starts + self.lengths).tolist()
        return [ids[start:end] for start, end in zip(self.starts.tolist(), ends, strict=True)]

    def prefixed(self, prefix: Sequence[int]) -> "TokenIds":
        """The same sentences, each with the ids of `prefix` before it."""
        if not prefix:
            return self
        ids = np.insert(self.ids, np.repeat(self.starts, len(prefix)), np.tile(prefix, len(self)))
        return TokenIds(ids, self.lengths + len(prefix))

    def positions(self) -> np.ndarray:
        """Each token's place in its sentence."""
        return np.arange(len(self.ids)) - np.repeat(self.starts, self.lengths)

    def take(self, index: np.ndarray) -> "TokenIds":
        """The sentences at `index`, in that order."""
        lengths = self.lengths[index]
        shift = self.starts[index] - (np.cumsum(lengths) - lengths)
        return TokenIds(self.ids[np.repeat(shift, lengths) + np.arange(lengths.sum())], lengths)

    def hashes(self, seed: int) -> np.ndarray:
        """A number in [0, 1) for each sentence that depends on its tokens and `seed` alone."""

        def mix(x: np.ndarray) -> np.ndarray:  # SplitMix64's finaliser
            x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            return x ^ (x >> np.uint64(31))

        tokens = mix(((self.positions() << 32) + self.ids).astype(np.uint64))
        return mix(np.add.reduceat(tokens, self.starts) + np.uint64(seed)) / 2.0**64


def group_by(*keys: np.ndarray) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
    """Each combination of keys that occurs, with the indices at which it does."""
    if len(keys[0]):
        order = np.lexsort(keys[::-1])
        changes = np.flatnonzero(np.diff(np.stack(keys)[:, order]).any(0)) + 1
        for members in np.split(order, changes):
            yield tuple(int(key[members[0]]) for key in keys), members
