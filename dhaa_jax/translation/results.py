"""The translations of some lines, and the forms in which a caller gets them."""

import warnings
from itertools import chain, pairwise
from typing import Any, NotRequired, TypedDict

import numpy as np

from dhaa_jax.engines.segments import SegmentResults
from dhaa_jax.errors import DhaaWarning
from dhaa_jax.protect.markup import find_markup
from dhaa_jax.text.alignment import Alignment
from dhaa_jax.text.sentences import WIDE_STOPS, Candidate, join_best
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.translation.options import Request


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


def _without_tags(text: str) -> str:
    """The text with spaces in place of its tags, whose names are not words."""
    for start, end, kind, *_ in find_markup(text):
        if kind == "tag":
            text = text[:start] + " " * (end - start) + text[end:]
    return text


class Translations:
    """The result of a pipeline's run. Line i has the segments `bounds[i]` to `bounds[i + 1]`."""

    def __init__(self, lines: list[str], results: SegmentResults, request: Request) -> None:
        self._lines, self.results, self.request = lines, results, request
        line_index = np.array(results.segments.line_index, int)
        self.bounds: list[int] = line_index.searchsorted(np.arange(len(lines) + 1)).tolist()

    def _in_layout(self, line: str, first: int, last: int) -> list[Candidate]:
        """The line with each sentence translated, and all else as it is."""
        spans, found = self.results.segments.spans[first:last], self.results.candidates[first:last]
        if spans == [(0, len(line))]:
            return found[0]
        if not spans:
            return [Candidate(line, 0.0)] if line.strip() else []
        parts, before = [], line[: spans[0][0]]
        for (_, end), (start, _), candidates in zip(
            spans, [*spans[1:], (None, None)], found, strict=True
        ):
            # Sentences that had no space between them need one in most other scripts.
            gap = line[end:start]
            spaced = start is not None and not gap and line[end - 1] in WIDE_STOPS
            parts.append(
                [
                    Candidate(
                        before + text + (" " if spaced and not text.endswith(WIDE_STOPS) else gap),
                        score,
                    )
                    for text, score in candidates
                ]
            )
            before = ""
        return join_best(parts, self.request.n_best, str.__add__)

    def best(self) -> list[list[Candidate]]:
        """Each line's best translations, scored by their segments' mean. A blank line has none."""
        found, bounds = self.results.candidates, pairwise(self.bounds)
        if self.request.plain:
            return [join_best(found[first:last], self.request.n_best) for first, last in bounds]
        return [
            self._in_layout(line, *span) for line, span in zip(self._lines, bounds, strict=True)
        ]

    def texts(self) -> list[str]:
        """Each line's translation."""
        return [best[0].text if best else "" for best in self.best()]

    def flags(self) -> list[list[str]]:
        """Each line's flags: those of any of its sentences."""
        flags = self.results.flags
        return [list(dict.fromkeys(chain(*flags[a:b]))) for a, b in pairwise(self.bounds)]

    def warn(self) -> None:
        """Issue each notice as a warning, attributed to the caller of the public method."""
        for index, notice in self.results.segments.notices:
            warnings.warn(f"line {index + 1} {notice}", DhaaWarning, stacklevel=3)

    def records(self, listed: bool, aligning: Vocabulary | None = None) -> list[LineRecord]:
        """The record of each line, which has `n_best` if `listed`.

        Given the model's vocabulary as `aligning`, each sentence has its word alignment.
        """
        each = self.results
        sources, _, spans, notices = each.segments
        complexity, heads = each.complexity.tolist(), each.heads.tolist()
        confidence = each.confidence.tolist()
        columns = spans, sources.lengths.tolist(), each.candidates
        sentences: list[SentenceRecord] = [
            {
                "start": start,
                "end": end,
                "tokens": tokens,
                "text": found[0].text,
                "score": found[0].score,
                "complexity": complexity[i],
                "heads": heads[i],
                "confidence": confidence[i],
                "flags": list(each.flags[i]),
            }
            for i, ((start, end), tokens, found) in enumerate(zip(*columns, strict=True))
        ]
        for i, sentence in enumerate(sentences if aligning else ()):
            assert aligning
            source = self._lines[each.segments.line_index[i]][slice(*spans[i])]
            alignment = Alignment(
                aligning, each.traces[i][0], _without_tags(source), _without_tags(sentence["text"])
            )
            sentence["alignment"] = [
                {"source": [spans[i][0] + at for at in read], "target": list(written)}
                for read, written in alignment.word_pairs()
            ]
        records = []
        for best, flags, (first, last) in zip(
            self.best(), self.flags(), pairwise(self.bounds), strict=True
        ):
            record: LineRecord = {
                "text": best[0].text if best else "",
                "score": best[0].score if best else None,
                "complexity": max(complexity[first:last], default=0.0),
                "heads": max(heads[first:last], default=0),
                "confidence": min(confidence[first:last], default=1.0),
                "flags": flags,
                "sentences": sentences[first:last],
                "notices": [],
            }
            if listed:
                record["n_best"] = [candidate._asdict() for candidate in best]
            records.append(record)
        for index, notice in notices:
            records[index]["notices"].append(notice)
        return records
