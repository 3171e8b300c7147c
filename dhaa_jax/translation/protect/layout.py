"""Which parts of a text are sentences to translate. All that lies between them is copied."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise

from dhaa_jax.model.model import Model
from dhaa_jax.text.sentences import Sentence, Span, spans_to_translate, trimmed
from dhaa_jax.text.tokens import MAX_PROTECTED
from dhaa_jax.text.words import find_words_and_symbols
from dhaa_jax.translation.aids.knowledge import UNREADABLE, WordKnowledge
from dhaa_jax.translation.aids.style import with_last_bracket_apart
from dhaa_jax.translation.protect.glossary import Glossary
from dhaa_jax.translation.protect.markup import Kind, Protected
from dhaa_jax.translation.protect.spans import MARK, WORD, between, find_protected, masked

# A longer sentence is translated in parts, which bounds the size of an alignment.
_MAX_MARKS, _MAX_CHARACTERS = 100, 3000
_LINE = re.compile(r"[^\n\r\t\v\f\x85\u2028\u2029]+")
_MARKER = re.compile(r"\s*(?:(?:[-+*•◦▪–—>]+|#{1,6}|\(?(?:\d{1,3}|[a-z])[.)]|\[[ xX]\])\s+)*")
_DECORATION = " \xa0\u3000\ufeff\u200b=~|#•·–—-"
# Sentences with no layout around or between them, which is the usual line.
_PROSE = re.compile(rf"[\"“]?[^\W\d_][\w ']{_LINE.pattern}(?<=[\w.?!\"”。])")
_AMOUNT = re.compile(r"(?a)\d\w*(?:[.,]\d\w*)*")
_TWO_LETTERS = re.compile(r"[^\W\d_]{2}|[^\W\d_A-Za-z]")
_ABBREVIATION = re.compile(r"\b(?:approx|appt|apt|ca|dept|est|ext|max|min|tel|vol)\.$", re.I)


def _spans(text: str, language: str | None) -> list[Span]:
    """`spans_to_translate`, with those joined again that an abbreviation's stop had parted."""
    spans: list[Span] = []
    for start, end in spans_to_translate(text, language):
        if spans and text[spans[-1][1] - 1] == ".":
            first, last = spans[-1]
            goes_on = text[start].islower() and text[first].isupper()
            if goes_on or _ABBREVIATION.search(text, max(first, last - 8), last):
                start = spans.pop()[0]
        spans.append((start, end))
    return spans


def _trimmed(text: str, start: int, end: int) -> Span:
    """A sentence without the decoration at its edges. The signs in "-4" and "C#" stay."""
    first = end - len(text[start:end].lstrip(_DECORATION))
    last = first + len(text[first:end].rstrip(_DECORATION))
    if start < first < last and text[first - 1] in "-#~" and text[first].isdigit():
        first -= 1
    if first < last < end and text[last] == "#":
        last += 1
    return trimmed(text, first, last)


def _cuts(shape: str, start: int, end: int, protected: list[Protected]) -> Iterator[int]:
    """Where a sentence is divided because it has too many spans, or is too long."""
    words = marks = 0
    for span in [*protected, Protected(end, end, "block", "")]:
        while span.start - start > _MAX_CHARACTERS:
            # Cut at the last space that fits, and never inside a span.
            space = shape.rfind(" ", start + 1, start + _MAX_CHARACTERS)
            start = space if space >= 0 else start + _MAX_CHARACTERS
            start = next((min(p.end, end) for p in protected if p.start < start < p.end), start)
            words = marks = 0
            yield start
        words, marks = words + span.is_word, marks + (not span.is_word)
        if (words > MAX_PROTECTED or marks > _MAX_MARKS) and span.start < end:
            start, words, marks = span.start, int(span.is_word), int(not span.is_word)
            yield start


def _with_partners(shape: str, start: int, end: int, protected: list[Protected]) -> Span:
    """Widen a sentence to take in a tag at its edge whose partner is inside it."""
    for span in between(protected, start, end):
        if span.partner is not None and abs(span.partner - span.start) <= _MAX_CHARACTERS:
            [partner] = between(protected, span.partner, span.partner + 1)
            outside = shape[partner.start : start] + shape[end : partner.end]
            added = len(
                between(protected, partner.start, start) + between(protected, end, partner.end)
            )
            if not outside.strip(" \"'()“”«»") and added <= 10:
                start, end = min(start, partner.start), max(end, partner.end)
    return start, end


def _sentences_of(
    line: int, text: str, language: str | None, protected: list[Protected]
) -> list[Sentence]:
    """A line's sentences, without the indentation, list markers and tags around them.

    A sentence with no word to translate is left out. Without a language, only layout divides.
    """
    if not protected and len(text) <= _MAX_CHARACTERS and _PROSE.fullmatch(text):
        return [Sentence(line, *span) for span in _spans(text, language)]
    # Spans are masked, so that a stop in one ends no sentence. A rule such as ---- is left to trim.
    shape = masked(text, [p for p in protected if p.text.strip("=~#-") or not p.is_word])
    shape, taken, sentences = shape.replace(WORD, "0").replace(MARK, " "), 0, []
    for row in _LINE.finditer(shape):
        marker = _MARKER.match(text, *row.span())
        at = marker.end() if marker else row.start()
        for first, last in _spans(shape[at : row.end()], language):
            first, last = max(at + first, taken), at + last
            cuts = _cuts(shape, first, last, between(protected, first, last))
            for part in pairwise([first, *cuts, last]):
                start, end = _trimmed(shape, max(part[0], taken), max(part[1], taken))
                if protected:
                    wide = _with_partners(shape, start, end, protected)
                    start, end = max(wide[0], taken), wide[1]
                spans = between(protected, start, end)
                changes = any(span.kind in ("message", "term", "name") for span in spans)
                if changes or _TWO_LETTERS.search(shape, start, end):
                    taken = end
                    sentences.append(Sentence(line, start, end, spans))
    return sentences


def _kind_of(unreadable: str) -> Kind:
    is_punctuation = all(unicodedata.category(character)[0] == "P" for character in unreadable)
    return "name" if unreadable[0].isalpha() else "note" if is_punctuation else "literal"


def _splitting_language(model: Model) -> str | None:
    return (model.languages.source or "en") if model.search.split_sentences else None


def plain_sentences(model: Model, lines: list[str]) -> list[Sentence]:
    """Sentences that together hold all of the lines' text, with nothing protected."""
    language = _splitting_language(model)
    return [
        Sentence(i, *span)
        for i, line in enumerate(lines)
        for span in spans_to_translate(line, language)
    ]


def _with_unreadable(
    line: str, protected: list[Protected], knowledge: WordKnowledge
) -> list[Protected]:
    """Add a span for each run of words that the vocabulary cannot read, to have it copied."""
    shape, spans = masked(line, protected), list[Span]()
    for word in find_words_and_symbols(shape):
        if UNREADABLE in knowledge.readable(word[0]):
            start, end = word.span()
            if digits := _AMOUNT.match(shape, end):  # A currency's sign takes its amount along.
                end = digits.end() if unicodedata.category(word[0][0]) == "Sc" else end
            joins = spans and shape[spans[-1][1] : start] in ("", " ", ", ")
            spans.append((spans.pop()[0] if joins else start, end))
    copied = (Protected(a, b, _kind_of(line[a:b]), line[a:b]) for a, b in spans)
    return sorted([*protected, *copied])


def find_sentences(
    model: Model, lines: list[str], knowledge: WordKnowledge, glossary: Glossary | None
) -> list[Sentence]:
    """The sentences to translate, with their protected spans and without the layout around them."""
    language, sentences = _splitting_language(model), []
    for i, line in enumerate(lines):
        protected = find_protected(line)
        if glossary:
            protected = glossary.add_terms(line, protected)
        if UNREADABLE in knowledge.readable(line):
            protected = _with_unreadable(line, protected, knowledge)
        sentences += _sentences_of(i, line, language, protected)
    if knowledge.has_word_lists:
        return [part for s in sentences for part in with_last_bracket_apart(lines[s.line], s)]
    return sentences
