"""The source words that a model learned. Any other with a capital is a name, and is copied."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b

import numpy as np

from dhaa_jax.model.model import WORD_FILTER_BYTES
from dhaa_jax.text.words import LETTERS

_NAME = re.compile(r"(?<![\w'’])[A-ZÀ-ÞĀ-žА-Я][^\W\d_]{2,}(?!\w|['’]t\b)")
_OFTEN = 5
_STARTS_CLAUSE = re.compile(r"""(?:^|[.:!?] )["'(]*$""")
_STEM, _ENDING = 4, 3


def _bits(word: str) -> list[int]:
    digest = int.from_bytes(blake2b(word.encode(), digest_size=9).digest())
    return [(digest >> shift) % (8 * WORD_FILTER_BYTES) for shift in (0, 24, 48)]


def learn_words(pairs: Iterable[tuple[str, str]]) -> np.ndarray:
    """The filter of the words that were translated and not copied, or were seen often."""
    seen, translated = Counter[str](), set[str]()
    for source, target in pairs:
        words = LETTERS.findall(source.lower())
        seen.update(words)
        translated |= set(words).difference(LETTERS.findall(target.lower()))
    bits = np.zeros(8 * WORD_FILTER_BYTES, bool)
    bits[[b for w, n in seen.items() if n >= _OFTEN or w in translated for b in _bits(w)]] = True
    return np.packbits(bits, bitorder="little")


class KnownWords:
    """Reads a filter from `learn_words`."""

    def __init__(self, bits: np.ndarray) -> None:
        self._bytes = bits.tobytes()
        self.has = lru_cache(20_000)(self._has)

    def _has(self, word: str) -> bool:
        return all(self._bytes[bit >> 3] >> (bit & 7) & 1 for bit in _bits(word))

    def _is_name(self, found: re.Match[str]) -> bool:
        """Any word has a capital at a sentence's start, so there an unseen ending is no sign."""
        word = found[0].lower()
        if self.has(word):
            return False
        if not _STARTS_CLAUSE.search(found.string, max(0, found.start() - 4), found.start()):
            return True
        return not any(
            self.has(word[:-cut]) for cut in range(1, _ENDING + 1) if len(word) - cut > _STEM
        )

    def names(self, text: str) -> list[tuple[int, int]]:
        """Where the unseen ones are. Neighbours are one name."""
        spans: list[tuple[int, int]] = []
        for found in filter(self._is_name, _NAME.finditer(text)):
            joins = spans and text[spans[-1][1] : found.start()] in (" ", "-")
            spans.append((spans.pop()[0] if joins else found.start(), found.end()))
        return spans
