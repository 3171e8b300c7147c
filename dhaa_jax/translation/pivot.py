"""Translating through English, with two models in turn.

Spans and tags stand in the English text as they did in the source, so the second model's pipeline
protects them again. A glossary's terms cannot, since a target term may also be an English word:
they cross as made-up words.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import partial
from math import fsum
from typing import Any, NamedTuple

from dhaa_jax.engines.segments import SentenceResult
from dhaa_jax.model.model import Languages
from dhaa_jax.text.identify import is_in_target_language
from dhaa_jax.text.sentences import Candidate, Span
from dhaa_jax.translation.protect.glossary import Glossary, GlossaryCache
from dhaa_jax.translation.protect.markup import Protected
from dhaa_jax.translation.protect.spans import find_protected, masked
from dhaa_jax.translation.protocol import Route
from dhaa_jax.translation.results import LineResult, combined, copied_line

_DIGITS_AS_LETTERS = str.maketrans("0123456789", "abcdefghij")


def _branches(message: str) -> Iterator[Span]:
    """Yield the stretches of an ICU message that are text, which lie at even depths of braces."""
    depth = 0
    for found in re.finditer("([{}])([^{}]*)", message):
        depth += 1 if found[1] == "{" else -1
        if depth and depth % 2 == 0:
            yield found.span(2)


def _terms(text: str, glossary: Glossary | None, offset: int = 0) -> Iterator[Protected]:
    """Yield a text's terms in order, where one model's pipeline would find them."""
    if not glossary:
        return
    protected = find_protected(text)
    others = set(map(id, protected))
    for span in glossary.add_terms(text, protected):
        if id(span) not in others and span.text:
            yield span._replace(start=offset + span.start, end=offset + span.end)
        elif span.kind == "message":
            message = text[span.start : span.end]
            for start, end in _branches(message):
                yield from _terms(message[start:end], glossary, offset + span.start + start)


class _CodedTerms:
    """Lines in which each glossary term is replaced by a code: a word that no line contains."""

    def __init__(self, lines: list[str], glossary: Glossary | None) -> None:
        self._prefix, self._codes = "zq", dict[tuple[str, str], str]()
        while glossary and any(self._prefix in line.lower() for line in lines):
            self._prefix += "q"
        self._targets: dict[str, str] = {}
        # The glossaries of the two models. A term that is its own target is restored after both.
        self.first: dict[str, str] = {}
        self.second: dict[str, str] = {}
        # For each line, the end of each term as an offset in the coded line and in the source.
        self._ends: list[list[Span]] = []
        self.lines = [self._coded(line, glossary) for line in lines]

    def _coded(self, line: str, glossary: Glossary | None) -> str:
        coded, ends = "", [(0, 0)]
        for term in _terms(line, glossary):
            source, between = line[term.start : term.end], line[ends[-1][1] : term.start]
            number = str(len(self._codes)).translate(_DIGITS_AS_LETTERS)
            code = self._codes.setdefault((source, term.text), f"{self._prefix}{number}x")
            self._targets[code], self.first[code] = term.text, code
            self.second[code] = term.text if term.kind == "term" else code
            if source[0].isupper():
                code = code.upper() if source.isupper() else code.capitalize()
            coded += (between or (" " if coded else "")) + code
            ends.append((len(coded), term.end))
        self._ends.append(ends)
        return coded + line[ends[-1][1] :]

    def source_offset(self, index: int, offset: int) -> int:
        """The offset in the source line `index` of one in its coded line."""
        ends = self._ends[index]
        coded_end, source_end = ends[bisect_right(ends, offset, key=lambda end: end[0]) - 1]
        return source_end + offset - coded_end

    def restored(self, text: str) -> str:
        """The text with each code that is still in it replaced by its target term."""
        if not self._targets:
            return text
        pattern = f"(?i){self._prefix}[a-j]+x"
        return re.sub(pattern, lambda code: self._targets.get(code[0].lower(), code[0]), text)


class _Placed(NamedTuple):
    """A sentence's result, and where its translation lies in the translated line."""

    result: SentenceResult
    start: int
    end: int


def _placed(line: LineResult) -> list[_Placed]:
    placed, end = [], 0
    for sentence in line.sentences:
        text = sentence.candidates[0].text
        start = max(end, line.text.find(text, end))
        placed.append(_Placed(sentence, start, end := start + len(text)))
    return placed


def _sentence_groups(
    first: LineResult, second: LineResult
) -> list[tuple[list[_Placed], list[_Placed]]]:
    """Group the sentences that the first model wrote with those that the second read in them."""
    written = [(p.start, p.end, 0, p) for p in _placed(first)]
    read = [(p.result.start, p.result.end, 1, p) for p in _placed(second)]
    groups: list[tuple[list[_Placed], list[_Placed]]] = []
    reached = 0
    for start, end, side, sentence in sorted(written + read, key=lambda found: found[:3]):
        if start >= reached:
            groups.append(([], []))
        groups[-1][side].append(sentence)
        reached = max(reached, end)
    return [group for group in groups if group[0]]


def _into_english(flags: tuple[str, ...]) -> tuple[str, ...]:
    """The first model's flags. Its target is English, and text in English does get translated."""
    return tuple(flag for flag in flags if flag != "target language")


def _composed_alignment(first: list[_Placed], second: list[_Placed]) -> Iterator[tuple[Span, Span]]:
    """Yield a source word and a target word, wherever both are aligned with one English word."""
    english = sorted(
        (p.start + target[1], source) for p in first for source, target in p.result.alignment or ()
    )
    if not english:
        return
    for sentence in second:
        shift = sentence.start - second[0].start
        for source, (start, end) in sentence.result.alignment or ():
            at = bisect_left(english, source[0] + 1, key=lambda word: word[0])
            yield english[min(at, len(english) - 1)][1], (start + shift, end + shift)


def _sentence(
    written: list[_Placed], read: list[_Placed], text: str, terms: _CodedTerms
) -> SentenceResult:
    """One result for a group of sentences, whose translation with its codes is `text`."""
    first = [p.result._replace(flags=_into_english(p.result.flags)) for p in written]
    both, in_source = first + [p.result for p in read], partial(terms.source_offset, first[0].line)
    heads, complexity, confidence, flags, _ = combined(both)
    score = fsum(sentence.candidates[0].score for sentence in both) / len(both)
    alignment = [
        (
            (in_source(a), in_source(b)),
            (len(terms.restored(text[:c])), len(terms.restored(text[:d]))),
        )
        for (a, b), (c, d) in _composed_alignment(written, read)
    ]
    return first[0]._replace(
        start=in_source(first[0].start),
        end=in_source(first[-1].end),
        candidates=[Candidate(terms.restored(text), score)],
        traces=[tuple(trace for sentence in first for trace in sentence.traces[0])],
        heads=heads,
        complexity=complexity,
        confidence=confidence,
        flags=flags,
        alignment=None if first[0].alignment is None else alignment,
    )


def _line(first: LineResult, second: LineResult, terms: _CodedTerms) -> LineResult:
    sentences = []
    for written, read in _sentence_groups(first, second):
        # The second model copies a sentence that has no words left to translate.
        line, placed = (second, read) if read else (first, written)
        text = line.text[placed[0].start : placed[-1].end]
        sentences.append(_sentence(written, read, text, terms))
    candidates = [
        Candidate(terms.restored(text), (first.candidates[0].score + score) / 2)
        for text, score in second.candidates
    ]
    steps = first._replace(flags=_into_english(first.flags)), second
    return LineResult(candidates, sentences, *combined(steps))


class Pivot(Route):
    """Two routes in turn: one into English and one out of it. Threads may share it.

    Both get the same options. The alternatives are the second's, for the first's best translation.
    """

    def __init__(self, first: Route, second: Route, languages: Languages) -> None:
        self._first, self._second, self.languages = first, second, languages
        self._glossaries = GlossaryCache(languages)
        self._source_and_target = languages.source, languages.names and languages.names[1]

    def results(
        self, lines: list[str], *, n_best: int | None = None, **options: Any
    ) -> list[LineResult]:
        """See `Route.results`."""
        given = options.pop("glossary", None)
        terms = _CodedTerms(lines, self._glossaries.open(given))
        glossaries = (None, None) if given is None else (terms.first, terms.second)
        first = self._first.results(terms.lines, glossary=glossaries[0], **options)
        english = [result.text for result in first]
        second = self._second.results(english, n_best=n_best, glossary=glossaries[1], **options)
        results = [_line(one, two, terms) for one, two in zip(first, second, strict=True)]
        if options.get("plain"):
            return results
        # Neither model can notice a line in the target language, since the first one garbles it.
        for i, line in enumerate(lines):
            if is_in_target_language(masked(line, find_protected(line)), *self._source_and_target):
                results[i] = copied_line(line, "target language")
        return results
