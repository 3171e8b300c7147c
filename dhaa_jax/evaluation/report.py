"""Measuring a model on pairs: quality, time and compute."""

import time
from typing import Any, NamedTuple

import numpy as np

from dhaa_jax.batching.encoding import EncodedPairs
from dhaa_jax.corpus.pair_file import Pair
from dhaa_jax.engines.protocol import finite_or_none
from dhaa_jax.evaluation.likelihood import teacher_forced
from dhaa_jax.evaluation.scores import score_text
from dhaa_jax.model.model import Model
from dhaa_jax.model.spec import ModelSpec, forward_flops
from dhaa_jax.text.tokens import TokenIds
from dhaa_jax.translation.options import Request
from dhaa_jax.translation.pipeline import Pipeline
from dhaa_jax.translation.results import Translations


class Evaluation(NamedTuple):
    """The figures that docs/commands.md defines, and each pair's part in them."""

    report: dict[str, Any]
    hypotheses: list[str]
    source_lengths: np.ndarray
    mean_heads: np.ndarray
    translations: Translations


def compute_used(spec: ModelSpec, pairs: EncodedPairs, heads: np.ndarray) -> dict[str, Any]:
    """The shares of heads and of FLOPs against using all heads, from each pair's mean heads."""
    lengths = pairs.sources.lengths, pairs.targets.lengths
    flops = forward_flops(spec, *lengths, heads)
    return {
        "head_share": float(np.average(heads, weights=lengths[0]) / spec.heads),
        "flop_share": flops / forward_flops(spec, *lengths, spec.heads),
        "mflops_per_sentence": flops / len(pairs) / 1e6,
    }


def _whole_sources(
    model: Model, lines: list[str], translations: Translations, plain: bool
) -> TokenIds:
    """Each line as one sequence. Only those that the model did not get so are encoded anew."""
    sources, bounds = translations.results.segments.sources, translations.bounds
    index, others = np.array(bounds[:-1]), np.flatnonzero((np.diff(bounds) != 1) | (not plain))
    index[others] = len(sources) + np.arange(len(others))
    return TokenIds.joined([sources, model.vocabulary.encode([lines[i] for i in others])]).take(
        index
    )


def _heads_by_line(translations: Translations, full: int) -> tuple[np.ndarray, np.ndarray]:
    """Each line's highest count, and its mean over the tokens. A copied line counts as full."""
    segments, heads = translations.results.segments, translations.results.heads
    highest, total, tokens = np.zeros((3, len(translations.bounds) - 1), np.int32)
    np.maximum.at(highest, segments.line_index, heads)
    np.add.at(total, segments.line_index, heads * segments.sources.lengths)
    np.add.at(tokens, segments.line_index, segments.sources.lengths)
    return np.where(tokens, highest, full), np.where(tokens, total / np.maximum(tokens, 1), full)


def evaluate(pipeline: Pipeline, pairs: list[Pair], request: Request) -> Evaluation:
    """Translate the sources, and score the result against the targets."""
    model, lines, references = pipeline.model, [s for s, _ in pairs], [t for _, t in pairs]
    started = time.perf_counter()
    translations = pipeline.run(lines, request)
    hypotheses = translations.texts()
    seconds = time.perf_counter() - started
    translations.warn()
    heads, mean_heads = _heads_by_line(translations, model.spec.heads)
    sources = _whole_sources(model, lines, translations, request.plain)
    encoded = EncodedPairs(sources, model.vocabulary.encode(references, target=True))
    counts = np.bincount(heads, minlength=model.spec.heads + 1)
    report = {
        "sentences": len(pairs),
        "engine": pipeline.engine.name,
        "beam": request.search.beam,
        "margin": finite_or_none(request.search.margin),
        **score_text(hypotheses, references),
        **teacher_forced(model, encoded, heads),
        "seconds": seconds,
        "tiers": {str(h): int(n) for h, n in enumerate(counts) if n or h in model.spec.tiers},
        **compute_used(model.spec, encoded, mean_heads),
    }
    return Evaluation(report, hypotheses, sources.lengths, mean_heads, translations)
