"""How far a translation can be trusted, and the reasons to check it."""

from functools import lru_cache
from typing import Any

import numpy as np

from dhaa_jax.engines.segments import SegmentResults
from dhaa_jax.model.model import Confidence, Model
from dhaa_jax.text.words import LETTERS

_UNCALIBRATED_LOW = 0.4
_LENGTH_SLACK, _LENGTH_RATIO = 5, 1.7
_WORDS_TO_JUDGE = 5
# What the model's own probabilities do not show.
_FLAGGED = {"repaired": 0.7, "loop": 0.7, "language": 0.3}


def features(results: SegmentResults, texts: list[str], length_penalty: float) -> np.ndarray:
    """For each segment: 1, its mean and its summed log-probability, and three measures of length.

    Those are the log of its source's tokens, the size of the log of its length ratio, and its
    source's tokens per word, which is high where the words are rare. Stored weights rest on these.
    """
    read, written = results.segments.sources.lengths, np.array([len(t) + 1 for t in results.tokens])
    mean = np.array([found[0].score for found in results.candidates]) * written ** (
        length_penalty - 1
    )
    per_word = np.minimum(read / np.array([text.count(" ") + 3 for text in texts]), 4)
    ratio = np.abs(np.log(written / read))
    return np.column_stack([read**0, mean, mean * written / 10, np.log(read), ratio, per_word])


def expected_quality(weights: Any, rows: np.ndarray) -> np.ndarray:
    """1 / (1 + exp(-rows . weights))."""
    return (1 + np.tanh((rows * np.array(weights)).sum(1) / 2)) / 2


@lru_cache(8)
def _word_sets(confidence: Confidence) -> tuple[set[str], set[str], set[str]]:
    """The source language's common words; those of them that the target lacks; and the reverse."""
    source, target = (
        {w.lower() for w in words} for words in (confidence.source_words, confidence.target_words)
    )
    return source, source - target, target - source


def _is_foreign(model: Model, common: tuple[set[str], ...] | None, text: str) -> bool:
    """Whether its alphabet is one that the model lacks, or its common words not the source's."""
    words = LETTERS.findall(text.lower())
    if not text.isascii():
        letters = "".join(words)
        if 2 * sum(letter not in model.vocabulary.characters for letter in letters) > len(letters):
            return True
    if not common:
        return False
    source, source_only, target_only = common
    if source.isdisjoint(words) and len(words) >= _WORDS_TO_JUDGE:
        return True
    return len(target_only.intersection(words)) > 1 + len(source_only.intersection(words))


def estimate_quality(
    model: Model, lines: list[str], results: SegmentResults, length_penalty: float
) -> SegmentResults:
    """The results with each segment's confidence, and with all of its flags."""
    sources, line_index, spans, _ = results.segments
    if not spans:
        return results
    texts = [lines[i][start:end] for i, (start, end) in zip(line_index, spans, strict=True)]
    rows, stored = features(results, texts, length_penalty), model.confidence
    confidence = expected_quality(stored.weights, rows) if stored else np.exp(rows[:, 1])
    written = np.array([len(tokens) + 1 for tokens in results.tokens])
    shorter, longer = np.minimum(sources.lengths, written), np.maximum(sources.lengths, written)
    odd = (longer > _LENGTH_RATIO * shorter + _LENGTH_SLACK).tolist()
    common = _word_sets(stored) if stored and stored.source_words else None
    flags = list(results.flags)
    for i, text in enumerate(texts):
        flags[i] += ("length",) * odd[i] + ("language",) * _is_foreign(model, common, text)
        for flag in flags[i]:
            confidence[i] *= _FLAGGED.get(flag, 1)
    for i in np.flatnonzero(confidence < (stored.low if stored else _UNCALIBRATED_LOW)).tolist():
        flags[i] += ("low confidence",)
    return results._replace(flags=flags, confidence=confidence)
