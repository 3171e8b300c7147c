"""A user's glossary. Its terms match whole words, the longest term first.

A term in capitals, such as IT, matches only capitals. Any other matches in any case.
"""

import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import Languages
from dhaa_jax.text.files.reading import ReadError
from dhaa_jax.text.words import find_words_and_symbols
from dhaa_jax.translation.protect.spans import MARK, Protected, between, masked

_FOLDS = str.maketrans({"’": "'", "\xad": None})


def _fold(word: str) -> str:
    return unicodedata.normalize("NFC", word).casefold().translate(_FOLDS)


def _words(text: str) -> list[str]:
    fold = str.lower if text.isascii() else _fold
    return [fold(word[0]) for word in find_words_and_symbols(text)]


class Glossary:
    """Source terms and their targets. Matching takes the same time for any number of terms."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        # A key is a term's words, and whether the term is in capitals. The target None marks a term
        # that is paired with itself, which keeps the spelling that it has in the text.
        self._targets: dict[tuple[tuple[str, ...], bool], str | None] = {}
        self._longest: dict[str, int] = {}  # the most words of a term that starts with a word
        for source, target in pairs:
            key, target = tuple(_words(source)), " ".join(target.split())
            in_capitals = source.isupper() and sum(map(str.isalpha, source)) > 1
            if not key or not target:
                raise DhaaError(
                    f"the glossary has a blank term, in the pair {source!r}, {target!r}"
                )
            replacement = None if target == " ".join(source.split()) else target
            known = self._targets.setdefault((key, in_capitals), replacement)
            if _words(known or source) != _words(target):
                raise DhaaError(f"the glossary has two targets for {source!r}; keep one")
            self._longest[key[0]] = max(len(key), self._longest.get(key[0], 0))

    def _key(self, words: list[str], written: str) -> tuple[tuple[str, ...], bool] | None:
        """The key of the term with these words, if any. A term in capitals goes first."""
        keys = (tuple(words), written.isupper()), (tuple(words), False)
        return next((key for key in keys if key in self._targets), None)

    def _matches(self, text: str) -> Iterator[tuple[int, int, int, str | None]]:
        """Yield each term's number of words, start, end and target, even where terms overlap."""
        words, spans = _words(text), [word.span() for word in find_words_and_symbols(text)]
        for first, word in enumerate(words):
            for count in range(1, min(self._longest.get(word, 0), len(words) - first) + 1):
                start, end = spans[first][0], spans[first + count - 1][1]
                if key := self._key(words[first : first + count], text[start:end]):
                    yield count, start, end, self._targets[key]

    def add_terms(self, text: str, protected: list[Protected]) -> list[Protected]:
        """The spans with the text's terms among them. A term may hold a span, but not cut one."""
        if self._longest.keys().isdisjoint(_words(text)):
            return protected
        tags = [span for span in protected if span.kind == "tag"]
        bare = masked(text, tags).replace(MARK, " ")
        inside = {at for span in protected for at in range(span.start + 1, span.end)}
        terms, taken = list[Protected](), set[int]()
        for _, start, end, target in sorted(self._matches(bare), key=lambda match: -match[0]):
            source = " ".join(bare[start:end].split()) if tags else text[start:end]
            one_line = "\t" not in text[start:end] and len(text[start:end].splitlines()) == 1
            if one_line and taken.isdisjoint(range(start, end)) and inside.isdisjoint((start, end)):
                taken.update(range(start, end))
                term = Protected(start, end, "term" if target else "literal", target or source)
                terms += _around_tags(term, between(tags, start, end))
        return sorted(terms + [s for s in protected if s.kind == "tag" or s.start not in taken])


def _around_tags(term: Protected, tags: list[Protected]) -> list[Protected]:
    """Spans for a term with tags inside. Its target replaces the tagged part, and the rest goes."""
    starts, ends = [term.start, *(t.end for t in tags)], [*(t.start for t in tags), term.end]
    parts = [(start, end) for start, end in zip(starts, ends, strict=True) if start < end]
    opened = [t.end for t in tags if (t.partner or 0) > t.end]
    kept = next((part for part in parts if part[0] in opened), parts[0])
    return [
        term._replace(start=part[0], end=part[1]) if part == kept else Protected(*part, "note", "")
        for part in parts
    ]


Terms: TypeAlias = str | os.PathLike[str] | Mapping[str, str]


def _read(spec: str | os.PathLike[str], languages: Languages) -> Glossary:
    """A file is read as a corpus is, and turned round if it names the languages the other way."""
    from dhaa_jax.data.corpus.readers import read_corpus  # slow to import, and seldom needed

    try:
        corpus = read_corpus(os.fspath(spec))
    except ReadError as error:
        # A corpus's remedies are flags, which do not apply to a glossary.
        remedy = "save a glossary as UTF-8, with one source and one target column"
        raise error.with_remedy(remedy) from None
    corpus.orient(languages.names)
    return Glossary(corpus.pairs)


class GlossaryCache:
    """Keeps the last glossary, so that many calls with the same terms prepare them once."""

    def __init__(self, languages: Languages) -> None:
        self._languages = languages
        self._last: tuple[object, Glossary] | None = None

    def open(self, terms: Terms | None) -> Glossary | None:
        """The glossary of some terms, if there are any. A file is read again once it changes."""
        if terms is None:
            return None
        key: object = terms
        if not isinstance(terms, Mapping):
            file = Path(terms).expanduser()
            status = file.stat() if file.is_file() else None
            key = (file.resolve(), status.st_size, status.st_mtime_ns) if status else object()
        if (last := self._last) and last[0] == key:
            return last[1]
        if isinstance(terms, Mapping):
            if not all(isinstance(term, str) for pair in terms.items() for term in pair):
                raise TypeError("a glossary must map source terms to target terms, all strings")
            key, glossary = dict(terms), Glossary(terms.items())
        else:
            glossary = _read(terms, self._languages)
        self._last = key, glossary
        return glossary
