"""Lines into sentences, and the sentences' translations back into lines."""

import re
from collections.abc import Callable, Iterable, Sequence
from heapq import nlargest
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import sentencex

from dhaa_jax.text.words import OTHER_UNSPACED

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
_WIDE_SPACE = re.compile(r"[^\S\x00-\x7f]")
WIDE_STOPS = ("\u3002", "\uff01", "\uff1f")
_CLOSING_MARKS = "」』）》”’"
# Japanese goes on after a quotation with a particle, as in 「行く。」と言った。
_PARTICLE = re.compile(
    "(?<=[」』）])(?:[とのをにがはも、]|って|など|です)|(?<=[！？])(?:と(?!こ|て|も|に)|って)"
)
# Thai, Lao, Khmer and Burmese may have a space and no stop between sentences.
_CLAUSE = re.compile(rf".{{80,}}?[{OTHER_UNSPACED}] (?=[{OTHER_UNSPACED}].{{39}})")
_LONGEST_UNSTOPPED = 200

Span: TypeAlias = tuple[int, int]
"""The characters from a start up to an end, as in a slice."""


class Sentence(NamedTuple):
    """A sentence, as its line's index, its offsets in that line, and its protected spans."""

    line: int
    start: int
    end: int
    protected: Sequence[Any] = ()


class Candidate(NamedTuple):
    """A translation, and its length-normalised log-probability."""

    text: str
    score: float


def trimmed(line: str, start: int, end: int) -> Span:
    """The span without the white space at its edges."""
    text = line[start:end]
    start += len(text) - len(text.lstrip())
    return start, start + len(text.strip())


def sentence_spans(line: str, language: str | None) -> list[Span]:
    """Where a line's sentences lie, by the rules of a language's ISO 639-1 code.

    Without a language the line is one sentence. A blank line has none. Cleaning counts these, so a
    change here would change the corpus of a stored run.
    """
    spans, end = [], 0
    # sentencex panics on a space of several bytes between a capital and a stop.
    line = line if line.isascii() else _WIDE_SPACE.sub(" ", line)
    for part in sentencex.segment(language, line) if language else [line]:
        if text := part.strip():
            start = line.index(text, end)
            end = start + len(text)
            spans.append((start, end))
    return spans


def spans_to_translate(line: str, language: str | None) -> list[Span]:
    """`sentence_spans`, with a quotation joined to its sentence and long Thai divided at spaces."""
    if line.isascii() or not language:
        return sentence_spans(line, language)
    spans: list[Span] = []
    for start, end in sentence_spans(line, language):
        if spans and _PARTICLE.match(line, start):
            start = spans.pop()[0]
        while end - start > _LONGEST_UNSTOPPED and (clause := _CLAUSE.match(line, start, end)):
            spans.append((start, clause.end() - 1))
            start = clause.end()
        spans.append((start, end))
    return spans


def one_line(text: str) -> str:
    """The text with a space for any line breaks and other control characters."""
    return (text if text.isprintable() else _CONTROL.sub(" ", text)).strip()


def distinct(candidates: Iterable[tuple[str, float]], count: int) -> list[Candidate]:
    """The first `count` different texts, since two sequences of pieces can spell one text."""
    found: dict[str, float] = {}
    for text, score in candidates:
        found.setdefault(text, score)
    return [Candidate(*item) for item in found.items()][:count]


def space_after(sentence: str) -> str:
    """What stands between a sentence and the next: a space, but none in Chinese and Japanese."""
    return "" if sentence.rstrip(_CLOSING_MARKS).endswith(WIDE_STOPS) else " "


def _spaced(first: str, second: str) -> str:
    return first + space_after(first) + second


def join_best(
    parts: list[list[Candidate]], count: int, join: Callable[[str, str], str] = _spaced
) -> list[Candidate]:
    """The `count` best lines made of one candidate from each part, by their parts' mean score."""
    if len(parts) <= 1:
        return parts[0] if parts else []
    half = len(parts) // 2
    share = half / len(parts)
    halves = join_best(parts[:half], count, join), join_best(parts[half:], count, join)
    joined = (
        (share * a.score + (1 - share) * b.score, join(a.text, b.text)) for a, b in product(*halves)
    )
    return distinct(((text, score) for score, text in nlargest(count, joined)), count)
