"""Calibrating a model's confidence on validation pairs, and checking it against chrF."""

from collections import Counter
from typing import Any

import numpy as np
from scipy import optimize, stats

from dhaa_jax.data.corpus.pair_file import Pair
from dhaa_jax.model.model import Confidence
from dhaa_jax.text.words import LETTERS
from dhaa_jax.training.evaluation.scores import sentence_chrf
from dhaa_jax.translation.pipeline import Pipeline
from dhaa_jax.translation.quality import FEATURES, LEAST_LOW, expected_quality, features
from dhaa_jax.translation.results import Translations

MIN_PAIRS = 30
_RIDGE = 0.1
_LOW_SHARE = 0.05
_COMMON_WORDS, _COMMON_FROM, _COMMON_COVERAGE = 300, 3, 0.5


def _common_words(texts: list[str]) -> tuple[str, ...]:
    """List the commonest words, or none if they cover under half the text, as in Chinese."""
    lines = [LETTERS.findall(text) for text in texts]
    counts = Counter(word.lower() for words in lines for word in words)
    common = {word: n for word, n in counts.most_common(_COMMON_WORDS) if n >= _COMMON_FROM}
    if sum(common.values()) < _COMMON_COVERAGE * counts.total():
        return ()
    inside = Counter(word for words in lines for word in words[1:])
    cased = {word.lower(): word for word, _ in reversed(inside.most_common())}
    return tuple(sorted(cased.get(word, word) for word in common))


def calibrate_confidence(
    pipeline: Pipeline, translations: Translations, pairs: list[Pair]
) -> Confidence | None:
    """Fit confidence to each sentence's chrF / 100 by least squares, given enough pairs."""
    single = [i for i, sentences in enumerate(translations.by_line) if len(sentences) == 1]
    if len(single) < MIN_PAIRS:
        return None
    sources, references = [source for source, _ in pairs], [target for _, target in pairs]
    results, texts = [translations.by_line[i][0] for i in single], [sources[i] for i in single]
    penalty = translations.request.search.length_penalty
    rows = features(results, texts, pipeline.knowledge, penalty)
    quality = np.array(sentence_chrf(translations.texts(), references))[single] / 100

    def residuals(weights: np.ndarray) -> np.ndarray:
        return np.r_[expected_quality(weights, rows) - quality, _RIDGE * weights[1:]]

    signs = np.array(list(FEATURES.values()))
    limits = np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)
    weights = optimize.least_squares(residuals, 0.01 * signs, bounds=limits).x.round(4)
    # The lowest 5% are flagged, but fewer for a very good model, and more for a very bad one.
    low = float(np.clip(np.quantile(expected_quality(weights, rows), _LOW_SHARE), LEAST_LOW, 0.5))
    return Confidence(
        tuple(weights.tolist()), round(low, 4), _common_words(sources), _common_words(references)
    )


def confidence_report(translations: Translations, pairs: list[Pair]) -> dict[str, Any]:
    """Count the flagged lines, and compute Spearman's correlation of confidence with chrF."""
    results = translations.results()
    confidence = [result.confidence for result in results]
    quality = sentence_chrf([result.text for result in results], [target for _, target in pairs])
    varies = len(set(confidence)) > 1 and len(set(quality)) > 1
    correlation = float(stats.spearmanr(confidence, quality)[0]) if varies else None
    flagged = sum(bool(result.flags) for result in results)
    return {"flagged": flagged, "confidence_correlation": correlation}
