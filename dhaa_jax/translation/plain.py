"""Sentences as they are: to tokens, to head counts, through an engine, and back to text."""

from concurrent.futures import CancelledError
from itertools import chain
from threading import Event

import numpy as np

from dhaa_jax.engines.protocol import Engine, Hypotheses, SearchOptions
from dhaa_jax.model.allocation import complexities, head_counts, sole_tier, variances
from dhaa_jax.model.model import Model
from dhaa_jax.text.layout import Sentence
from dhaa_jax.text.sentences import candidates_of
from dhaa_jax.text.tokens import TokenIds
from dhaa_jax.translation.request import Request
from dhaa_jax.translation.results import SegmentResults, joined
from dhaa_jax.translation.segments import segment

_CHARACTERS_PER_TOKEN = 4


def _search_in_turns(
    engine: Engine, sources: TokenIds, heads: np.ndarray, options: SearchOptions, stop: Event
) -> Hypotheses:
    """The parts of a very long sentence, a chunk at a time, so that Ctrl-C is prompt."""
    count, found = engine.chunk_count(_CHARACTERS_PER_TOKEN * len(sources.ids), options), []
    for index in np.array_split(np.arange(len(sources)), count):
        if stop.is_set():
            raise CancelledError
        found.append(engine.search(sources.take(index), heads[index], options))
    return Hypotheses(*joined(found))


def translate_plainly(
    model: Model,
    engine: Engine,
    request: Request,
    stop: Event,
    lines: list[str],
    sentences: list[Sentence],
) -> SegmentResults:
    """A sentence over the model's length gives several segments."""
    segments = segment(model, lines, sentences)
    sources = segments.sources
    uniform = request.heads or sole_tier(model, request.budget)
    variance = complexity = np.zeros(0)
    if request.detailed or not uniform:
        variance = variances(model, sources)
        complexity = complexities(model, variance, sources)
    if uniform:
        heads = np.full(len(sources), uniform, np.int32)
    else:
        heads = head_counts(model, complexity, sources, request.budget)
    read = sources.prefixed(model.spec.prefix)
    if segments.notices:
        tokens, scores = _search_in_turns(engine, read, heads, request.search, stop)
    else:
        tokens, scores = engine.search(read, heads, request.search)
    texts = model.vocabulary.decode(list(chain.from_iterable(tokens)))
    candidates = candidates_of(texts, scores, list(map(len, tokens)), request.n_best)
    best = [found[0] for found in tokens]
    flags: list[tuple[str, ...]] = [()] * len(sources)
    return SegmentResults(
        segments, variance, complexity, heads, best, candidates, flags, np.zeros(0)
    )
