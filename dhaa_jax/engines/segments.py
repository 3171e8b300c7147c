"""From text to text through an engine: encode, give out heads, search, and decode.

A *segment* is what the engine translates: a sentence, or a part of one that is too long for the
model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, groupby, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from dhaa_jax.engines.protocol import Engine, SearchOptions
from dhaa_jax.model.allocation import complexities, head_counts, variances
from dhaa_jax.model.model import Model
from dhaa_jax.text.alignment import Trace
from dhaa_jax.text.lost_letters import with_lost_letters
from dhaa_jax.text.sentences import Candidate, Sentence, Span, join_best, one_line, trimmed
from dhaa_jax.text.tokens import TokenIds

_CHARACTERS_PER_TOKEN = 4
_NO_FLAGS: tuple[str, ...] = ()


class SentenceResult(NamedTuple):
    """A sentence's translation, on its way from the engine to the user.

    The sentence lies from `start` to `end` in the line of index `line`. Its `candidates` come best
    first, and `traces` has the searches that each one came from. `gap` is how far the second best
    hypothesis was behind, in log-probability. That and the other measures, but for `heads`, are
    only sure to be set if the request was detailed. `notices` are warnings, worded to follow
    "line N". `alignment` pairs offsets in the line with offsets in the best candidate.
    """

    line: int
    start: int
    end: int
    candidates: list[Candidate]
    traces: list[tuple[Trace, ...]]
    heads: int
    variance: float
    complexity: float
    least_log_probability: float
    gap: float
    flags: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    confidence: float = 1.0
    alignment: list[tuple[Span, Span]] | None = None

    @property
    def source_ids(self) -> list[int]:
        """The tokens that the model read, with the end marker."""
        return [token for trace in self.traces[0] for token in trace.source]

    @property
    def output_ids(self) -> list[int]:
        """The tokens of the best hypothesis, without the end marker."""
        return [token for trace in self.traces[0] for token in trace.output]


def _part_spans(model: Model, line: str, span: Span, lengths: np.ndarray) -> list[Span]:
    """Where the parts of a cut sentence lie in its line. Each length counts an end marker."""
    start, end = span
    tokens = model.vocabulary.offsets(line[start:end])
    cuts = [start + tokens[first][0] for first in np.cumsum(lengths - 1)[:-1]]
    return [trimmed(line, *part) for part in pairwise([start, *cuts, end])]


def segment(
    model: Model, lines: list[str], sentences: list[Sentence]
) -> tuple[TokenIds, list[Sentence], dict[int, str]]:
    """Encode sentences of these lines, and cut those that are over the model's length.

    Gives the segments' tokens and places, and a notice for the first segment of each cut sentence.
    """
    whole = model.vocabulary.encode([lines[s.line][s.start : s.end] for s in sentences])
    sources, counts = model.vocabulary.cut(whole, model.limits.max_length)
    if len(sources) == len(sentences):
        return sources, sentences, {}
    segments, notices = list[Sentence](), {}
    for (i, start, end, _), count, length in zip(sentences, counts, whole.lengths, strict=True):
        if count > 1:
            notices[len(segments)] = (
                f"has {length:,} tokens in one sentence, more than the model's "
                f"{model.limits.max_length}, and that is translated in {count} parts"
            )
        lengths = sources.lengths[len(segments) :][:count]
        parts = _part_spans(model, lines[i], (start, end), lengths)
        segments += (Sentence(i, *span) for span in parts)
    return sources, segments, notices


def _joined(parts: list[SentenceResult], n_best: int) -> SentenceResult:
    """One result for the parts of a sentence that was too long for the model."""
    candidates = join_best([part.candidates for part in parts], n_best)
    # The best hypotheses' traces also serve the other candidates, whose words are much alike.
    traces = tuple(chain.from_iterable(part.traces[0] for part in parts))
    return max(parts, key=attrgetter("complexity", "heads"))._replace(
        candidates=candidates,
        traces=[traces] * len(candidates),
        least_log_probability=min(part.least_log_probability for part in parts),
        gap=min(part.gap for part in parts),
        notices=parts[0].notices,
    )


@dataclass(frozen=True)
class SegmentTranslator:
    """Translates sentences exactly as they are written.

    `heads`, if given, takes the place of `budget`. The results hold each segment's complexity
    only if `complexity` is true.
    """

    model: Model
    engine: Engine
    target_language: str | None
    search: SearchOptions
    budget: float
    heads: int | None
    n_best: int
    complexity: bool

    def _decode(self, hypotheses: list[list[int]]) -> list[tuple[str, tuple[str, ...]]]:
        """Each hypothesis's text, and its flag if the model wrote the unknown piece in it."""
        vocabulary, ids = self.model.vocabulary, self.model.spec.special_ids
        decoded = [(one_line(text), _NO_FLAGS) for text in vocabulary.decode(hypotheses)]
        if ids.writes_unk:
            for i, tokens in enumerate(hypotheses):
                if ids.unk in tokens:
                    text, is_whole = with_lost_letters(vocabulary, tokens, self.target_language)
                    decoded[i] = one_line(text), ("repaired" if is_whole else "lost letter",)
        return decoded

    def _allocate(self, sources: TokenIds) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each source's heads, variance and complexity. The last two are 0 unless asked for."""
        variance = zeros = np.zeros(len(sources))
        complexity = None
        if self.complexity:
            variance = variances(self.model, sources)
            complexity = complexities(self.model, variance, sources)
        if self.heads:
            heads = np.full(len(sources), self.heads, np.int32)
        else:
            heads = head_counts(self.model, sources, self.budget, complexity)
        return heads, variance, zeros if complexity is None else complexity

    def _translate(
        self, sources: TokenIds, segments: list[Sentence], attend: Sequence[bool]
    ) -> list[SentenceResult]:
        """The results of one search."""
        search, mask = self.search, None
        if any(attend) and not search.attention:
            search = search._replace(attention=True)
            mask = np.array([attend[s.line] for s in segments])
        heads, variance, complexity = self._allocate(sources)
        found = self.engine.search(sources.prefixed(self.model.spec.prefix), heads, search, mask)
        least = gap = np.zeros(len(sources))
        if found.least_log_probability is not None and found.gap is not None:
            least, gap = found.least_log_probability[:, 0], found.gap
            if search.beam > 1:  # Only beam search divides its gap by the length penalty.
                written = np.array([len(hypotheses[0]) + 1 for hypotheses in found.tokens])
                gap = gap * written**search.length_penalty
        counts = np.zeros(found.scores.shape, int) if found.unattended is None else found.unattended
        scores, unattended = found.scores.tolist(), counts.tolist()
        decoded = iter(self._decode(list(chain.from_iterable(found.tokens))))
        columns = (column.tolist() for column in (heads, variance, complexity, least, gap))
        rows = zip(segments, sources.lists(), *columns, strict=True)
        results = []
        for i, ((line, start, end, _), source, *measures) in enumerate(rows):
            candidates: dict[str, Candidate] = {}
            traces: list[tuple[Trace, ...]] = []
            attentions = found.attention[i] if found.attention else None
            for rank, tokens in enumerate(found.tokens[i]):
                text, flags = next(decoded)
                # Other pieces can spell the same text.
                if text not in candidates and len(candidates) < self.n_best:
                    candidates[text] = Candidate(text, scores[i][rank])
                    attention = attentions[rank] if attentions else None
                    traces.append((Trace(source, tokens, attention, flags, unattended[i][rank]),))
            flags = traces[0][0].flags
            fields: Any = line, start, end, [*candidates.values()], traces, *measures, flags
            results.append(SentenceResult(*fields))
        return results

    def __call__(
        self, lines: list[str], sentences: list[Sentence], attend: Sequence[bool] = ()
    ) -> list[SentenceResult]:
        """One result for each segment, so a sentence over the model's length gives several.

        `attend` marks the lines that need their attention even if `search` does not ask for it.
        """
        sources, segments, notices = segment(self.model, lines, sentences)
        if not notices:
            return self._translate(sources, segments, attend)
        # A sentence may be of any length, and Ctrl-C waits for the search that is under way.
        count = self.engine.chunk_count(_CHARACTERS_PER_TOKEN * len(sources.ids), self.search)
        results = []
        for part in np.array_split(np.arange(len(sources)), min(count, len(sources))):
            results += self._translate(sources.take(part), [segments[i] for i in part], attend)
        for i, notice in notices.items():
            results[i] = results[i]._replace(notices=(notice,))
        return results

    def whole(self, texts: list[str], attend: Sequence[bool]) -> list[SentenceResult]:
        """One result for each text, however long it is."""
        results = self(texts, [Sentence(i, 0, len(text)) for i, text in enumerate(texts)], attend)
        if len(results) == len(texts):
            return results
        groups = (list(parts) for _, parts in groupby(results, attrgetter("line")))
        return [_joined(parts, self.n_best) if len(parts) > 1 else parts[0] for parts in groups]
