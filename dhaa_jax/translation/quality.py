"""Quality estimation: how far a translation can be trusted, and the reasons to check it."""

import re
from typing import Any

import numpy as np

from dhaa_jax.engines.protocol import SearchOptions
from dhaa_jax.engines.segments import SegmentResults
from dhaa_jax.model.model import Confidence
from dhaa_jax.protect.knowledge import WordKnowledge
from dhaa_jax.protect.language_data import NEGATIVE_CONCORD, negation_pattern
from dhaa_jax.text.alignment import Trace
from dhaa_jax.text.words import LETTERS

# Each feature, and the sign that its weight must have if that is known. Stored weights go with
# these in this order, and a model that has fewer weights ignores the later features.
FEATURES = {
    "constant": 0,
    "mean log-probability of a token": 0,
    "summed log-probability": 0,
    "log of the source's tokens": 0,
    "size of the log of the length ratio": 0,
    "source tokens for each word, which are many where the words are rare": 0,
    "least log-probability of a token": 1,
    "gap to the second hypothesis": 1,
    "share of source tokens that nothing attended to": -1,
    "share of target words that the model never saw": -1,
    "target tokens for each character": 0,
    "share of the translation that is names and numbers from the source": 0,
}
_UNSEEN = list(FEATURES).index("share of target words that the model never saw")
_UNCALIBRATED_LOW = 0.4
_LENGTH_SLACK, _LENGTH_RATIO = 5, 1.7
_WORDS_TO_JUDGE = 5
_UNATTENDED = 0.3  # the attention that a source token gets from all steps together
_NOT_LOWER_CASE = re.compile(r"\b[^\Wa-zß-ÿа-я]\w*")
# Factors for the faults that the model's own probabilities do not show.
_PENALTIES = {"repaired": 0.7, "loop": 0.7, "negation": 0.7, "language": 0.3}


def _unattended(traces: tuple[Trace, ...]) -> float:
    missed = count = 0
    for source, _, attention in traces:
        if attention is not None:
            missed += int((attention[:-1, -len(source) : -1].sum(0) < _UNATTENDED).sum())
        count += len(source)
    return missed / count


def _unseen(source: str, translation: str, knowledge: WordKnowledge) -> float:
    words, lower = LETTERS.findall(translation.lower()), source.lower()
    unseen = [word for word in words if not knowledge.is_target_word(word) and word not in lower]
    return len(unseen) / max(1, len(words))


def _copied(source: str, translation: str) -> float:
    kept = (word for word in _NOT_LOWER_CASE.findall(translation) if word in source)
    return sum(map(len, kept)) / max(1, len(translation))


def features(
    results: SegmentResults, sources: list[str], knowledge: WordKnowledge, search: SearchOptions
) -> np.ndarray:
    """[segments, FEATURES], for the results of a detailed request and each segment's text."""
    read, written = results.segments.sources.lengths, np.array([len(t) + 1 for t in results.tokens])
    texts, scores = zip(*(found[0] for found in results.candidates), strict=True)
    mean = np.array(scores) * written ** (search.length_penalty - 1)
    pairs = list(zip(sources, texts, strict=True))
    # Beam search divides its gap by the length penalty, and greedy search does not.
    gap = results.gap * written ** (search.length_penalty * (search.beam > 1))
    columns = (
        np.ones(len(read)),
        mean,
        mean * written / 10,
        np.log(read),
        np.abs(np.log(written / read)),
        np.minimum(read / np.array([source.count(" ") + 3 for source in sources]), 4),
        results.least_log_probability,
        np.tanh(gap / 2),
        [_unattended(traces[0]) for traces in results.traces],
        [_unseen(*pair, knowledge) for pair in pairs],
        np.minimum(written / np.array([len(text) + 5 for text in texts]), 1),
        [_copied(*pair) for pair in pairs],
    )
    return np.column_stack(columns)


def expected_quality(weights: Any, rows: np.ndarray) -> np.ndarray:
    """The logistic function of rows . weights."""
    return (1 + np.tanh((rows[:, : len(weights)] * np.array(weights)).sum(1) / 2)) / 2


def _is_foreign(text: str, knowledge: WordKnowledge) -> bool:
    """Whether a lower-case text's alphabet, or its common words, are not the source language's."""
    words = LETTERS.findall(text)
    if not text.isascii():
        letters, known = "".join(words), knowledge.vocabulary.characters
        if 2 * sum(letter not in known for letter in letters) > len(letters):
            return True
    if not knowledge.common:
        return False
    if knowledge.common.keys().isdisjoint(words) and len(words) >= _WORDS_TO_JUDGE:
        learned = knowledge.source_words  # A heading may well have no common word.
        return not learned.exists or 2 * sum(map(learned.has, words)) <= len(words) + 1
    foreign = knowledge.target_only.intersection(words)
    return len(foreign) > 1 + len(knowledge.source_only.intersection(words))


def _has_lost_negation(source: str, translation: str, knowledge: WordKnowledge) -> bool:
    """Whether a translation has fewer negations than its lower-case source."""
    ours = negation_pattern(knowledge.language)
    if not (ours and (count := len(ours.findall(source)))):
        return False
    theirs = negation_pattern(knowledge.target_language)
    if knowledge.language in NEGATIVE_CONCORD:
        count = 1
    return bool(theirs and len(theirs.findall(translation.lower())) < count)


def estimate_quality(
    results: SegmentResults,
    lines: list[str],
    knowledge: WordKnowledge,
    calibration: Confidence | None,
    search: SearchOptions,
) -> SegmentResults:
    """The results with each segment's confidence, and with all of its flags."""
    tokens, line_index, spans, _ = results.segments
    if not spans:
        return results
    sources = [lines[i][start:end] for i, (start, end) in zip(line_index, spans, strict=True)]
    rows = features(results, sources, knowledge, search)
    confidence = expected_quality(calibration.weights, rows) if calibration else np.exp(rows[:, 1])
    written = np.array([len(ids) + 1 for ids in results.tokens])
    shorter, longer = np.minimum(tokens.lengths, written), np.maximum(tokens.lengths, written)
    is_odd = (longer > _LENGTH_RATIO * shorter + _LENGTH_SLACK).tolist()
    has_unseen = (rows[:, _UNSEEN] > 0).tolist()
    flags = list(results.flags)
    for i, source in enumerate(map(str.lower, sources)):
        if "language" not in flags[i]:  # which a sentence that was copied has already
            faults = {
                "length": is_odd[i],
                "language": _is_foreign(source, knowledge),
                "negation": _has_lost_negation(source, results.candidates[i][0].text, knowledge),
                "unknown word": has_unseen[i],
            }
            flags[i] += tuple(flag for flag, is_found in faults.items() if is_found)
        for flag in flags[i]:
            confidence[i] *= _PENALTIES.get(flag, 1)
    low = calibration.low if calibration else _UNCALIBRATED_LOW
    for i in np.flatnonzero(confidence < low).tolist():
        flags[i] += ("low confidence",)
    return results._replace(flags=flags, confidence=confidence)
