"""Which parts of a text are sentences to translate. All that lies between them is copied."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from dhaa_jax.model.model import Model
from dhaa_jax.protect.glossary import Glossary
from dhaa_jax.protect.spans import Protected, find_protected
from dhaa_jax.text.sentences import Sentence, Span, sentence_spans, trimmed
from dhaa_jax.text.tokens import MAX_PROTECTED
from dhaa_jax.text.words import find_words

_LINE = re.compile(r"[^\n\r\t\v\f\x85\u2028\u2029]+")
_MARKER = re.compile(r"\s*(?:(?:[-+*•◦▪–—>]+|#{1,6}|\(?(?:\d{1,3}|[a-z])[.)]|\[[ xX]\])\s+)*")
_DECORATION = " \xa0\u3000\ufeff\u200b=~|#•·–—-"
# One sentence, or several with no layout between them, which is the usual line.
_PROSE = re.compile(r"(?:[A-Z][A-Za-z ,;:'\"()-]*+[.?!](?: |\Z))++")
_LETTER = re.compile(r"[^\W\d_]")
_ABBREVIATION = re.compile(r"\b(?:approx|appt|apt|ca|dept|est|ext|max|min|tel|vol)\.$", re.I)


def _masked(text: str, protected: list[Protected]) -> str:
    """The text with nothing in its spans that could end a sentence, and with its marks as space."""
    parts: list[str] = []
    at = 0
    for span in protected:
        filler = "0" if span.is_word else " " if span.kind == "mark" else "\n"
        parts += text[at : span.start], filler * (span.end - span.start)
        at = span.end
    return "".join(parts) + text[at:]


def _spans(text: str, language: str | None) -> list[Span]:
    """`sentence_spans`, with those joined again that an abbreviation's stop had parted."""
    spans: list[Span] = []
    for start, end in sentence_spans(text, language):
        if spans and text[spans[-1][1] - 1] == ".":
            first, last = spans[-1]
            goes_on = text[start].islower() and text[first].isupper()
            if goes_on or _ABBREVIATION.search(text, max(first, last - 8), last):
                start = spans.pop()[0]
        spans.append((start, end))
    return spans


def _trimmed(text: str, start: int, end: int) -> Span:
    inner = text[start:end].lstrip(_DECORATION)
    return trimmed(text, end - len(inner), end - len(inner) + len(inner.rstrip(_DECORATION)))


def _bounded(
    masked: str, span: Span, protected: list[Protected]
) -> Iterator[tuple[Span, list[Protected]]]:
    """A sentence with its protected spans, in parts if it has more than stand-ins can serve."""
    start, end = span
    own = protected[bisect_left(protected, (start,)) : bisect_left(protected, (end,))]
    cuts = [start, *(p.start for p in own[MAX_PROTECTED::MAX_PROTECTED]), end]
    for i, part in enumerate(pairwise(cuts)):
        first, last = _trimmed(masked, *part)
        group = own[i * MAX_PROTECTED : (i + 1) * MAX_PROTECTED]
        yield (first, last), [p for p in group if first <= p.start < last]


def sentences_of(
    line: int, text: str, language: str | None, protected: list[Protected]
) -> Iterator[Sentence]:
    """Line breaks, tabs, indentation, list markers, and marks at a sentence's edge are left out.

    So is a sentence with no letter to translate. Without a language, a line is one sentence.
    """
    if not protected and _PROSE.fullmatch(text):
        yield from (Sentence(line, *span) for span in _spans(text, language))
        return
    masked = _masked(text, protected) if protected else text
    for row in _LINE.finditer(masked):
        marker = _MARKER.match(text, *row.span())
        at = marker.end() if marker else row.start()
        for first, last in _spans(masked[at : row.end()], language):
            whole = at + first, at + last
            parts = (
                _bounded(masked, whole, protected) if protected else [(_trimmed(text, *whole), [])]
            )
            for (start, end), own in parts:
                worded = any(p.kind in ("term", "name") for p in own)
                if worded or _LETTER.search(masked, start, end):
                    yield Sentence(line, start, end, own, bool(protected))


def _with_unspellable(model: Model, line: str, protected: list[Protected]) -> list[Protected]:
    """Words that the vocabulary cannot spell can only be copied. Neighbours are one name."""
    taken = {at for span in protected for at in range(span.start, span.end)}
    spans: list[Span] = []
    for word in find_words(line):
        start, end = word.span()
        if taken.isdisjoint(range(start, end)) and not model.vocabulary.can_spell(word[0]):
            joins = spans and line[spans[-1][1] : start] in ("", " ", ", ")
            spans.append((spans.pop()[0] if joins else start, end))
    return sorted(protected + [Protected(*span, "name", line[slice(*span)]) for span in spans])


def find_sentences(
    model: Model, lines: list[str], plain: bool, glossary: Glossary | None = None
) -> list[Sentence]:
    """Those to translate. If `plain`, all of a line's text is in one of them."""
    language = (model.languages.source or "en") if model.search.split_sentences else None
    if plain:
        return [
            Sentence(i, *span)
            for i, line in enumerate(lines)
            for span in sentence_spans(line, language)
        ]
    sentences: list[Sentence] = []
    for i, line in enumerate(lines):
        protected = find_protected(line)
        if glossary:
            protected = glossary.add_terms(line, protected)
        if not (line.isascii() or model.vocabulary.can_spell(line)):
            protected = _with_unspellable(model, line, protected)
        sentences += sentences_of(i, line, language, protected)
    return sentences
