"""What a model's corpus shows of its words, kept in two Bloom filters.

`words` holds the source words that the model learned, in lower case. `lexicon` holds facts about
words and names, each as a `Fact`'s value followed by the text that it is true of.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from enum import StrEnum
from functools import lru_cache
from hashlib import blake2b

import numpy as np

from dhaa_jax.model.model import LEXICON_BYTES, WORD_FILTER_BYTES
from dhaa_jax.text.words import LETTERS

_OFTEN, _A_FEW_TIMES = 5, 3
_LONGEST_NAME = 4  # words
_CACHED = 50_000
_NAME = re.compile(
    r"(?:[A-Z]\.){2,}|\b[^\W\d_a-zß-ÿа-я][^\W\d_]+(?:[ -][^\W\d_a-zß-ÿа-я][^\W\d_]+)*"
)
_IN_SENTENCE = re.compile(r"(?<=[^\W_][ -]|[,;] )[^\W\d_]+")


class Fact(StrEnum):
    """What the lexicon can say of a text."""

    TARGET_WORD = "t"  # a lower-case word that the target side has
    LOWER_CASE = "l"  # a lower-case word that the source has in that form
    CAPITALISED = "c"  # a lower-case word that the model also knows with a capital
    PROPER = "p"  # a lower-case word that has a capital more often than not inside a sentence
    ACRONYM = "a"  # a lower-case word that is in capitals more often than in lower case
    TRANSLATED_NAME = "n"  # an acronym or a run of capitalised words that is mostly not copied


def _bits(key: str, size: int) -> list[int]:
    digest = int.from_bytes(blake2b(key.encode(), digest_size=9).digest())
    return [(digest >> shift) % (8 * size) for shift in (0, 24, 48)]


def _bloom_filter(keys: Iterable[str], size: int) -> np.ndarray:
    bits = np.zeros(8 * size, bool)
    bits[[bit for key in keys for bit in _bits(key, size)]] = True
    return np.packbits(bits, bitorder="little")


class BloomFilter:
    """Reads one of the two filters. If the model has none, `exists` is false and `has` true."""

    def __init__(self, bits: np.ndarray | None) -> None:
        self.exists = bits is not None
        self._bytes = b"" if bits is None else bits.tobytes()
        self.has = lru_cache(_CACHED)(self._has)

    def _has(self, key: str) -> bool:
        data = self._bytes
        return not data or all(data[bit >> 3] >> (bit & 7) & 1 for bit in _bits(key, len(data)))


def _names(source: str) -> Iterator[str]:
    """Yield a sentence's acronyms, and each stretch of two or more capitalised words."""
    for run in _NAME.findall(source):
        words = re.split("([ -])", run)
        yield from (word for word in words if word.isupper())
        for count in range(2, _LONGEST_NAME + 1):
            starts = range(0, len(words) - 2 * count + 2, 2)
            yield from ("".join(words[i : i + 2 * count - 1]) for i in starts)


def _is_known_capitalised(word: str, forms: Counter[str], translated: Counter[str]) -> bool:
    """Whether a word often has a capital, and is then copied little more than it is without."""
    capitalised = word.capitalize()
    rate, lower_rate = (translated[form] / max(1, forms[form]) for form in (capitalised, word))
    return forms[capitalised] >= 2 * _OFTEN and rate >= 0.7 * lower_rate


def learn_filters(pairs: Iterable[tuple[str, str]]) -> tuple[np.ndarray, np.ndarray]:
    """A corpus's `words` and `lexicon`."""
    forms, inside, translations = Counter[str](), Counter[str](), Counter[str]()
    translated, written = Counter[str](), set[str]()
    for source, target in pairs:
        words, targets = LETTERS.findall(source), set(LETTERS.findall(target.lower()))
        forms.update(words)
        translated.update(word for word in words if word.lower() not in targets)
        written |= targets
        # A title's capitals say nothing of its words.
        if any(len(word) > 4 and word.islower() for word in words):
            inside.update(_IN_SENTENCE.findall(source))
            for name in _names(source):
                translations[name] += -1 if name in target else 1
    seen, ever_translated = Counter[str](), set(map(str.lower, translated))
    for form, count in forms.items():
        seen[form.lower()] += count
    facts = {
        Fact.TARGET_WORD: written,
        Fact.LOWER_CASE: [word for word in seen if forms[word]],
        Fact.CAPITALISED: [word for word in seen if _is_known_capitalised(word, forms, translated)],
        Fact.PROPER: [word for word in seen if inside[word.capitalize()] > inside[word]],
        Fact.ACRONYM: [word for word in seen if forms[word.upper()] > forms[word]],
        Fact.TRANSLATED_NAME: [name for name, lead in translations.items() if lead >= _A_FEW_TIMES],
    }
    learned = (word for word, count in seen.items() if count >= _OFTEN or word in ever_translated)
    keys = (fact + text for fact, texts in facts.items() for text in texts)
    return _bloom_filter(learned, WORD_FILTER_BYTES), _bloom_filter(keys, LEXICON_BYTES)
