"""The translations of some lines, and the forms in which a caller gets them."""

from collections.abc import Iterable
from typing import Any, NamedTuple, NotRequired, TypedDict

from dhaa_jax.engines.segments import SentenceResult
from dhaa_jax.errors import warn
from dhaa_jax.text.alignment import Alignment
from dhaa_jax.text.sentences import Candidate, join_best, space_after
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.translation.options import Request
from dhaa_jax.translation.protect.markup import find_markup


class WordAlignment(TypedDict):
    """A word of a translation and the source word that it translates, each as [start, end]."""

    source: list[int]
    target: list[int]


class _Translated(TypedDict):
    text: str
    score: float | None  # log-probability per token
    complexity: float
    heads: int
    confidence: float  # from 0 to 1
    flags: list[str]  # reasons to check the translation


class SentenceRecord(_Translated):
    """A sentence's translation. `start` and `end` are its offsets in the source line."""

    start: int
    end: int
    tokens: int
    alignment: NotRequired[list[WordAlignment]]


class LineRecord(_Translated):
    """A line's translation: its sentences' highest complexity and heads, and lowest confidence."""

    n_best: NotRequired[list[dict[str, Any]]]
    sentences: list[SentenceRecord]
    notices: list[str]


class LineResult(NamedTuple):
    """A line's translations, best first, with the measures of its sentences taken together.

    A blank line has no candidate. `language` is the source's, if that was detected.
    """

    candidates: list[Candidate]
    sentences: list[SentenceResult]
    heads: int
    complexity: float
    confidence: float
    flags: tuple[str, ...]
    notices: tuple[str, ...]
    language: str | None = None

    @property
    def text(self) -> str:
        """The best translation."""
        return self.candidates[0].text if self.candidates else ""

    def record(self, with_n_best: bool) -> LineRecord:
        """The line as a user gets it."""
        record: LineRecord = {
            **_fields(self),
            "sentences": [_sentence_record(sentence) for sentence in self.sentences],
            "notices": list(self.notices),
        }
        if with_n_best:
            record["n_best"] = [candidate._asdict() for candidate in self.candidates]
        return record


def _fields(result: LineResult | SentenceResult) -> _Translated:
    text, score = result.candidates[0] if result.candidates else ("", None)
    return {
        "text": text,
        "score": score,
        "complexity": result.complexity,
        "heads": result.heads,
        "confidence": result.confidence,
        "flags": list(result.flags),
    }


def _sentence_record(result: SentenceResult) -> SentenceRecord:
    tokens = len(result.source_ids)
    record: SentenceRecord = {
        "start": result.start,
        "end": result.end,
        "tokens": tokens,
        **_fields(result),
    }
    if result.alignment is not None:
        record["alignment"] = [{"source": [*s], "target": [*t]} for s, t in result.alignment]
    return record


def combined(
    parts: Iterable[LineResult | SentenceResult],
) -> tuple[int, float, float, tuple[str, ...], tuple[str, ...]]:
    """The parts' highest heads and complexity, lowest confidence, and all flags and notices."""
    heads, complexity, confidence = 0, 0.0, 1.0
    flags: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    for part in parts:
        heads, complexity = max(heads, part.heads), max(complexity, part.complexity)
        confidence = min(confidence, part.confidence)
        flags += tuple(flag for flag in part.flags if flag not in flags)
        notices += tuple(notice for notice in part.notices if notice not in notices)
    return heads, complexity, confidence, flags, notices


def copied_line(line: str, flag: str | None) -> LineResult:
    """The result for a line that no model translates."""
    candidates = [Candidate(line, 0.0)] if line.strip() else []
    flags = ("language", flag) if flag else ()
    confidence = 0.0 if flag == "untranslated" else 1.0
    return LineResult(candidates, [], 0, 0.0, confidence, flags, ())


def _without_tags(text: str) -> str:
    """The text with spaces in place of its tags, whose names are not words."""
    for start, end, kind, *_ in find_markup(text):
        if kind == "tag":
            text = text[:start] + " " * (end - start) + text[end:]
    return text


def with_alignment(result: SentenceResult, line: str, vocabulary: Vocabulary) -> SentenceResult:
    """The result with each word of its translation linked to a word of the line."""
    texts = line[result.start : result.end], result.candidates[0].text
    pairs = Alignment(vocabulary, result.traces[0], *map(_without_tags, texts)).word_pairs()
    shifted = [((result.start + a, result.start + b), target) for (a, b), target in pairs]
    return result._replace(alignment=shifted)


class Translations:
    """The result of a pipeline's run: its `sentences` in order, and the same ones `by_line`."""

    def __init__(self, lines: list[str], sentences: list[SentenceResult], request: Request) -> None:
        self._lines, self.sentences, self.request = lines, sentences, request
        self.by_line: list[list[SentenceResult]] = [[] for _ in lines]
        for sentence in sentences:
            self.by_line[sentence.line].append(sentence)

    def _in_layout(self, line: str, sentences: list[SentenceResult]) -> list[Candidate]:
        """The line with each sentence translated, and all else as it is."""
        if not sentences:
            return [Candidate(line, 0.0)] if line.strip() else []
        if sentences[0].end - sentences[0].start == len(line):
            return sentences[0].candidates
        parts, before = [], line[: sentences[0].start]
        for sentence, following in zip(sentences, [*sentences[1:], None], strict=True):
            gap = line[sentence.end : following.start if following else None]
            # Where the source has just its own script's spacing, the translation gets its own.
            is_usual = following and gap == space_after(line[sentence.start : sentence.end])
            parts.append(
                [
                    Candidate(before + text + (space_after(text) if is_usual else gap), score)
                    for text, score in sentence.candidates
                ]
            )
            before = ""
        return join_best(parts, self.request.n_best, str.__add__)

    def best(self) -> list[list[Candidate]]:
        """Each line's best translations, scored by their segments' mean. A blank line has none."""
        if self.request.plain:
            count = self.request.n_best
            return [join_best([s.candidates for s in line], count) for line in self.by_line]
        return list(map(self._in_layout, self._lines, self.by_line))

    def texts(self) -> list[str]:
        """Each line's translation."""
        return [best[0].text if best else "" for best in self.best()]

    def results(self) -> list[LineResult]:
        """Each line's translations with their measures."""
        lines = zip(self.best(), self.by_line, strict=True)
        return [LineResult(best, sentences, *combined(sentences)) for best, sentences in lines]

    def warn(self) -> None:
        """Issue each notice as a warning."""
        for sentence in self.sentences:
            for notice in sentence.notices:
                warn(f"line {sentence.line + 1} {notice}")
