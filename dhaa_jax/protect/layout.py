"""Which parts of a text are sentences to translate. All that lies between them is copied."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from dhaa_jax.model.model import Model
from dhaa_jax.protect import language_data
from dhaa_jax.protect.glossary import Glossary
from dhaa_jax.protect.knowledge import WordKnowledge
from dhaa_jax.protect.markup import Protected
from dhaa_jax.protect.numbers import NumberFormats
from dhaa_jax.protect.spans import find_protected
from dhaa_jax.text.sentences import Sentence, Span, sentence_spans, trimmed
from dhaa_jax.text.tokens import MAX_PROTECTED
from dhaa_jax.text.words import find_words

# A longer sentence is translated in parts, which bounds the size of an alignment.
_MAX_MARKS, _MAX_CHARACTERS = 100, 3000
_LINE = re.compile(r"[^\n\r\t\v\f\x85\u2028\u2029]+")
_MARKER = re.compile(r"\s*(?:(?:[-+*•◦▪–—>]+|#{1,6}|\(?(?:\d{1,3}|[a-z])[.)]|\[[ xX]\])\s+)*")
_DECORATION = " \xa0\u3000\ufeff\u200b=~|#•·–—-"
_RULE = re.compile(r"[=~#*_-]{2,}")
# One sentence, or several with no layout between them, which is the usual line.
_PROSE = re.compile(r"(?:[A-Z][A-Za-z ,;:'()-]*+[.?!](?: |\Z))++")
_TWO_LETTERS = re.compile(r"[^\W\d_]{2}|[^\W\d_A-Za-z]")
_ABBREVIATION = re.compile(r"\b(?:approx|appt|apt|ca|dept|est|ext|max|min|tel|vol)\.$", re.I)
_NEXT_WORD = re.compile(r" (\w+)")
_ASIDE = re.compile(r"[^\s.!?] +(\([^()\n\t]{2,300}\))(?=[\s.,;:!?\"”]|$)")
_CLOSERS = {"(": ")", '"': '"', "“": "”", "„": "“", "«": "»", "‘": "’", "'": "'"}
_OPENERS = {")": "(", '"': '"', "”": "“", "»": "«"}


def _masked(text: str, protected: list[Protected]) -> str:
    """The text with nothing in its spans that could end a sentence, and with its tags as space."""
    parts: list[str] = []
    at = 0
    for span in protected:
        filler = "\n" if span.kind == "block" else "0" if span.is_word else " "
        if filler == "0" and _RULE.fullmatch(span.text):
            filler = "="
        masked = filler * (span.end - span.start)
        # The stop of "6 p.m." may end its sentence too.
        if span.text[-1] == "." and (following := _NEXT_WORD.match(text, span.end)):
            masked = masked[:-1] + (
                "." if following[1] in language_data.SENTENCE_STARTERS else filler
            )
        parts += text[at : span.start], masked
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


def _without_enclosure(text: str) -> Span:
    """Leave out a quote or bracket around a whole sentence, or one whose partner is outside it."""
    if closer := _CLOSERS.get(text[0]):
        bare = text.rstrip(".,;:!?")
        if closer in "'’":  # which may be apostrophes
            return (1, len(bare) - 1) if bare[1:].endswith(closer) else (0, len(text))
        if (close := text.find(closer, 1)) < 0:
            return 1, len(text)
        if close == len(bare) - 1:
            return 1, close
    if (opener := _OPENERS.get(text[-1])) and len(text) > 1:
        unmatched = text.count('"') % 2 if opener == '"' else opener not in text
        return 0, len(text) - unmatched
    return 0, len(text)


def _trimmed(text: str, start: int, end: int) -> Span:
    """A sentence without the decoration, quotes and brackets at its edges."""
    for _ in range(3):
        inner = text[start:end].lstrip(_DECORATION)
        start, end = trimmed(
            text, end - len(inner), end - len(inner) + len(inner.rstrip(_DECORATION))
        )
        if start == end or (inside := _without_enclosure(text[start:end])) == (0, end - start):
            break
        start, end = start + inside[0], start + inside[1]
    return start, end


def _cuts(masked: str, start: int, end: int, protected: list[Protected]) -> Iterator[int]:
    """Where a sentence is divided because it has too many spans, or is too long."""
    words = marks = 0
    for span in [*protected, Protected(end, end, "block", "")]:
        while span.start - start > _MAX_CHARACTERS:
            limit = start + _MAX_CHARACTERS
            start = (
                max(masked.rfind(" ", start, limit), start)
                if " " in masked[start + 1 : limit]
                else limit
            )
            inside = [p.end for p in protected if p.start < start < p.end]
            start, words, marks = min([*inside, end]) if inside else start, 0, 0
            yield start
        words, marks = words + span.is_word, marks + (not span.is_word)
        if (words > MAX_PROTECTED or marks > _MAX_MARKS) and span.start < end:
            start, words, marks = span.start, int(span.is_word), int(not span.is_word)
            yield start


def _between(protected: list[Protected], start: int, end: int) -> list[Protected]:
    return protected[bisect_left(protected, (start,)) : bisect_left(protected, (end,))]


def _with_partners(masked: str, start: int, end: int, protected: list[Protected]) -> Span:
    """Widen a sentence to take in a tag at its edge whose partner is inside it."""
    for span in _between(protected, start, end):
        if span.partner is not None and abs(span.partner - span.start) <= _MAX_CHARACTERS:
            [partner] = _between(protected, span.partner, span.partner + 1)
            outside = masked[partner.start : start] + masked[end : partner.end]
            added = len(
                _between(protected, partner.start, start) + _between(protected, end, partner.end)
            )
            if not outside.strip(" \"'()“”«»") and added <= 10:
                start, end = min(start, partner.start), max(end, partner.end)
    return start, end


def _sentences_of(
    line: int, text: str, language: str | None, protected: list[Protected]
) -> Iterator[Sentence]:
    """Line breaks, tabs, indentation, list markers, and tags around a sentence are left out.

    So is a sentence with no word to translate. Without a language, a line is one sentence.
    """
    if not protected and len(text) <= _MAX_CHARACTERS and _PROSE.fullmatch(text):
        yield from (Sentence(line, *span) for span in _spans(text, language))
        return
    masked, taken = _masked(text, protected) if protected else text, 0
    for row in _LINE.finditer(masked):
        marker = _MARKER.match(text, *row.span())
        at = marker.end() if marker else row.start()
        for first, last in _spans(masked[at : row.end()], language):
            first, last = max(at + first, taken), at + last
            cuts = _cuts(masked, first, last, _between(protected, first, last))
            for part in pairwise([first, *cuts, last]):
                start, end = _trimmed(masked, max(part[0], taken), max(part[1], taken))
                if protected:
                    wide = _with_partners(masked, start, end, protected)
                    start, end = max(wide[0], taken), wide[1]
                spans = _between(protected, start, end)
                changes = any(
                    p.kind in ("message", "name") or p.text != text[p.start : p.end] for p in spans
                )
                if changes or _TWO_LETTERS.search(masked, start, end):
                    taken = end
                    yield Sentence(line, start, end, spans)


def _with_asides(line: str, protected: list[Protected]) -> list[Protected]:
    """Words in parentheses inside a sentence are translated apart from it, as a sentence is."""
    if "(" not in line:
        return protected
    asides, inside = [], set[int]()
    for found in _ASIDE.finditer(_masked(line, protected)):
        start, end = found.span(1)
        spans = _between(protected, start, end)
        if all(span.kind != "tag" or start < (span.partner or 0) < end for span in spans):
            asides.append(Protected(start, end, "aside", line[start:end]))
            inside.update(span.start for span in spans)
    return sorted(asides + [span for span in protected if span.start not in inside])


def _splitting_language(model: Model) -> str | None:
    return (model.languages.source or "en") if model.search.split_sentences else None


def plain_sentences(model: Model, lines: list[str]) -> list[Sentence]:
    """Sentences that together hold all of the lines' text, with nothing protected."""
    language = _splitting_language(model)
    return [
        Sentence(i, *span)
        for i, line in enumerate(lines)
        for span in sentence_spans(line, language)
    ]


class SentenceFinder:
    """Finds the sentences of lines, each with its protected spans, for one model."""

    def __init__(self, model: Model, knowledge: WordKnowledge, numbers: NumberFormats) -> None:
        self._knowledge, self._numbers = knowledge, numbers
        self._language = _splitting_language(model)

    def _with_unspellable(self, line: str, protected: list[Protected]) -> list[Protected]:
        """Words that the vocabulary cannot spell can only be copied. Neighbours are one name."""
        taken = {at for span in protected for at in range(span.start, span.end)}
        spans: list[Span] = []
        for word in find_words(line):
            start, end = word.start(), word.end() - 2 * word[0].endswith(("'s", "’s"))
            if taken.isdisjoint(range(start, end)) and not self._knowledge.can_read(
                line[start:end]
            ):
                joins = spans and line[spans[-1][1] : start] in ("", " ", ", ")
                spans.append((spans.pop()[0] if joins else start, end))
        return sorted(protected + [Protected(*span, "name", line[slice(*span)]) for span in spans])

    def _is_common(self, word: str) -> bool:
        is_small = self._knowledge.is_english and word in language_data.SMALL_TITLE_WORDS
        return is_small or word in self._knowledge.common

    def _by_language(self, line: str, protected: list[Protected]) -> list[Protected]:
        """A house number takes in its street, and common words such as "and/or" are released."""
        spans: list[Protected] = []
        for span in protected:
            if spans and span.start < spans[-1].end:
                continue
            if span.kind == "number" and self._knowledge.is_english:
                street = language_data.STREET_ADDRESS.match(line, span.end)
                if street and not any(
                    p.end > street.end() for p in _between(protected, *street.span())
                ):
                    span = Protected(span.start, street.end(), "name", span.text + street[0])
            elif span.kind == "literal" and all(map(self._is_common, span.text.lower().split("/"))):
                continue
            spans.append(span)
        return spans

    def _protected(self, line: str, glossary: Glossary | None) -> list[Protected]:
        protected = self._numbers.keep_values(line, self._by_language(line, find_protected(line)))
        if glossary:
            protected = glossary.add_terms(line, protected)
        if not (line.isascii() or self._knowledge.can_read(line)):
            protected = self._with_unspellable(line, protected)
        return _with_asides(line, protected)

    def find(self, lines: list[str], glossary: Glossary | None = None) -> list[Sentence]:
        """The sentences to translate, without the layout around them."""
        return [
            sentence
            for i, line in enumerate(lines)
            for sentence in _sentences_of(i, line, self._language, self._protected(line, glossary))
        ]
