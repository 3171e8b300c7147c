"""Quality estimation: how far a translation can be trusted, and the reasons to check it."""

import re
from itertools import filterfalse
from typing import Any

import numpy as np

from dhaa_jax.engines.segments import SentenceResult
from dhaa_jax.model.model import Confidence
from dhaa_jax.text.language_data import NEGATIVE_CONCORD, USUAL_LENGTH, negation_pattern
from dhaa_jax.text.words import LETTERS
from dhaa_jax.translation.aids.knowledge import WordKnowledge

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
LEAST_LOW = 0.25  # Below this a line is flagged, even if the model is seldom any better.
_SLACK_TOKENS, _SLACK_CHARACTERS, _LENGTH_RATIO = 5, 20, 1.7
_WORDS_TO_JUDGE = 5
_NOT_LOWER_CASE = re.compile(r"[^\Wa-zß-ÿа-я](?<!\w.)\w*")
# Factors for the faults that the model's own probabilities do not show.
_PENALTIES = {
    **dict.fromkeys(("repaired", "loop", "negation", "lost letter", "symbol"), 0.7),
    **{"number": 0.5, "language": 0.3, "untranslated": 0.3},
}


def _unseen(source: str, translation: str, knowledge: WordKnowledge) -> float:
    words, lower = LETTERS.findall(translation.lower()), source.lower()
    unseen = [word for word in filterfalse(knowledge.is_target_word, words) if word not in lower]
    return len(unseen) / max(1, len(words))


def _copied(source: str, translation: str) -> float:
    kept = (word for word in _NOT_LOWER_CASE.findall(translation) if word in source)
    return sum(map(len, kept)) / max(1, len(translation))


def features(
    results: list[SentenceResult], sources: list[str], knowledge: WordKnowledge, penalty: float
) -> np.ndarray:
    """[sentences, FEATURES], from detailed results, their source texts and the length penalty."""
    read = np.array([len(result.source_ids) for result in results])
    written = np.array([len(result.output_ids) + 1 for result in results])
    texts, scores = zip(*(result.candidates[0] for result in results), strict=True)
    mean = np.array(scores) * written ** (penalty - 1)
    pairs = list(zip(sources, texts, strict=True))
    columns = (
        np.ones(len(read)),
        mean,
        mean * written / 10,
        np.log(read),
        np.abs(np.log(written / read)),
        np.minimum(read / np.array([source.count(" ") + 3 for source in sources]), 4),
        [result.least_log_probability for result in results],
        np.tanh([result.gap / 2 for result in results]),
        np.array([sum(trace.unattended for trace in result.traces[0]) for result in results])
        / read,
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


def _has_odd_length(result: SentenceResult, source: str, knowledge: WordKnowledge) -> bool:
    """Whether a translation is far from the length that is usual for its two languages.

    Where they are unknown, tokens are counted, which are more alike across scripts than characters.
    """
    if knowledge.language and knowledge.target_language:
        read = len(source) / USUAL_LENGTH.get(knowledge.language, 1)
        written = len(result.candidates[0].text) / USUAL_LENGTH.get(knowledge.target_language, 1)
        slack = _SLACK_CHARACTERS
    else:
        read, written, slack = len(result.source_ids), len(result.output_ids) + 1, _SLACK_TOKENS
    return max(read, written) > _LENGTH_RATIO * min(read, written) + slack


def estimate_quality(
    results: list[SentenceResult],
    lines: list[str],
    knowledge: WordKnowledge,
    calibration: Confidence | None,
    length_penalty: float,
) -> list[SentenceResult]:
    """The results with their confidence, and with all of their flags."""
    if not results:
        return results
    sources = [lines[result.line][result.start : result.end] for result in results]
    rows = features(results, sources, knowledge, length_penalty)
    expected = expected_quality(calibration.weights, rows) if calibration else np.exp(rows[:, 1])
    low = max(calibration.low, LEAST_LOW) if calibration else _UNCALIBRATED_LOW
    judged = []
    for result, source, confidence, unseen in zip(
        results, map(str.lower, sources), expected.tolist(), rows[:, _UNSEEN].tolist(), strict=True
    ):
        flags = result.flags
        if "language" not in flags:  # A sentence that was copied has this flag, and needs no other.
            faults = {
                "length": _has_odd_length(result, source, knowledge),
                "language": _is_foreign(source, knowledge),
                "negation": _has_lost_negation(source, result.candidates[0].text, knowledge),
                "unknown word": unseen > 0,
            }
            flags += tuple(flag for flag, is_found in faults.items() if is_found)
        for flag in flags:
            confidence *= _PENALTIES.get(flag, 1)
        if confidence < low:
            flags += ("low confidence",)
        judged.append(result._replace(flags=flags, confidence=confidence))
    return judged
