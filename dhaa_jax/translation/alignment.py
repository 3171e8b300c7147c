"""Word alignments, from where the decoder looks as it writes a finished translation."""

from typing import Any

import numpy as np

from dhaa_jax.batching.encoding import encode_pairs
from dhaa_jax.engines.jax.forced import attention_to_source
from dhaa_jax.model.model import MAX_LENGTH, Model
from dhaa_jax.text.sentences import Span
from dhaa_jax.text.words import find_words
from dhaa_jax.translation.results import LineRecord


def _words(model: Model, text: str, target: bool) -> tuple[list[Span], np.ndarray]:
    """Their spans, and [words, tokens] with a 1 where they overlap."""
    spans = [word.span() for word in find_words(text)]
    words, tokens = (
        np.reshape(s, (-1, 2)) for s in (spans, model.vocabulary.offsets(text, target))
    )
    return spans, (tokens[None, :, 0] < words[:, 1:]) & (words[:, :1] < tokens[None, :, 1])


def _aligned(model: Model, pair: tuple[str, str], start: int, weights: np.ndarray) -> list[Any]:
    (sources, reads), (targets, writes) = (_words(model, pair[i], i == 1) for i in (0, 1))
    if not sources:
        return []
    # The last token on each side is the end marker.
    mass = writes @ weights[-1 - writes.shape[1] : -1, -1 - reads.shape[1] : -1] @ reads.T
    return [
        {"source": [start + at for at in sources[i]], "target": list(span)}
        for span, i in zip(targets, mass.argmax(1).tolist(), strict=True)
    ]


def add_alignments(model: Model, lines: list[str], records: list[LineRecord]) -> None:
    """Give each sentence, for each word of its text, the source word that was attended to most."""
    owned = [(line, s) for line, r in zip(lines, records, strict=True) for s in r["sentences"]]
    texts = [(line[s["start"] : s["end"]], s["text"]) for line, s in owned]
    for _, sentence in owned:
        sentence["alignment"] = []
    pairs = encode_pairs(texts, model.vocabulary)
    if len(fitting := pairs.no_longer_than(MAX_LENGTH)):
        heads = np.array([sentence["heads"] for _, sentence in owned])[fitting]
        found = attention_to_source(model, pairs.take(fitting), heads)
        for i, weights in zip(fitting, found, strict=True):
            sentence = owned[i][1]
            sentence["alignment"] = _aligned(model, texts[i], sentence["start"], weights)
