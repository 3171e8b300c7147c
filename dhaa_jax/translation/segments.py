"""From lines to what an engine translates: sentences, cut to the model's length."""

from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dhaa_jax.model.model import Model
from dhaa_jax.text.layout import Sentence, sentences_of
from dhaa_jax.text.protected import Protected, find_protected
from dhaa_jax.text.sentences import Span, sentence_spans, trimmed
from dhaa_jax.text.tokens import TokenIds

if TYPE_CHECKING:
    from dhaa_jax.text.glossary import Glossary

# A word ends also where a script without spaces begins.
_UNSPACED = r"\u0e00-\u109f\u3000-\u9fff"
_WORD = rf"[^\W{_UNSPACED}]+|(?:(?=\w)[{_UNSPACED}])+"


class Segments(NamedTuple):
    """Each segment's tokens, the index of its line, and its offsets in that line.

    `notices` pairs a line's index with what a user should know of it: a phrase to follow "line N".
    """

    sources: TokenIds
    lines: list[int]
    spans: list[Span]
    notices: list[tuple[int, str]]


def _with_unspellable(model: Model, line: str, protected: list[Protected]) -> list[Protected]:
    """Words that the vocabulary cannot spell can only be copied. Neighbours are one name."""
    import regex  # slow to import

    taken = {at for span in protected for at in range(span.start, span.end)}
    spans: list[Span] = []
    for word in regex.finditer(_WORD, line):
        start, end = word.span()
        if taken.isdisjoint(range(start, end)) and not model.vocabulary.can_spell(word[0]):
            joins = spans and line[spans[-1][1] : start] in ("", " ", ", ")
            spans.append((spans.pop()[0] if joins else start, end))
    return sorted(protected + [Protected(*span, "name", line[slice(*span)]) for span in spans])


def find_sentences(
    model: Model, lines: list[str], plain: bool, glossary: "Glossary | None" = None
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


def _part_spans(model: Model, line: str, span: Span, lengths: np.ndarray) -> list[Span]:
    """Where the parts of a cut sentence lie. Each of their lengths counts an end marker."""
    start, end = span
    tokens = model.vocabulary.offsets(line[start:end])
    cuts = [start + tokens[first][0] for first in np.cumsum(lengths - 1)[:-1]]
    return [trimmed(line, *part) for part in pairwise([start, *cuts, end])]


def segment(model: Model, lines: list[str], sentences: list[Sentence]) -> Segments:
    """Encode some of the lines' sentences, and cut those that are too long."""
    whole = model.vocabulary.encode([lines[s.line][s.start : s.end] for s in sentences])
    sources, counts = model.vocabulary.cut(whole, model.limits.max_length)
    if len(sources) == len(sentences):
        return Segments(
            sources, [s.line for s in sentences], [(s.start, s.end) for s in sentences], []
        )
    result = Segments(sources, [], [], [])
    for (i, start, end, *_), count, length in zip(sentences, counts, whole.lengths, strict=True):
        lengths = sources.lengths[len(result.spans) :][:count]
        result.spans.extend(_part_spans(model, lines[i], (start, end), lengths))
        result.lines.extend([i] * count)
        if count > 1:
            notice = (
                f"has {length:,} tokens in one sentence, more than the model's "
                f"{model.limits.max_length}, and that is translated in {count} parts"
            )
            result.notices.append((i, notice))
    return result
