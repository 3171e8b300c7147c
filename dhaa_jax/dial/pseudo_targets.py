"""A model's translations of plain text, as batches of one shape, so that one is compiled."""

import numpy as np

from dhaa_jax.batching.batches import Batch, plan_batches
from dhaa_jax.batching.encoding import EncodedPairs
from dhaa_jax.batching.packing import bucket_length
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.text.tokens import TokenIds
from dhaa_jax.translation.options import make_request
from dhaa_jax.translation.pipeline import Pipeline


def pseudo_targets(pipeline: Pipeline, lines: list[str]) -> EncodedPairs:
    """Each sentence, without the model's prefix, and its greedy translation."""
    model = pipeline.model
    results = pipeline.run(lines, make_request(model, beam=1, plain=True)).results
    targets = TokenIds.of([[*tokens, model.spec.special_ids.eos] for tokens in results.tokens])
    return EncodedPairs(results.segments.sources, targets)


def row_length_for(spec: ModelSpec, pairs: EncodedPairs) -> int:
    """One that holds all but the longest of these."""
    longer = np.maximum(pairs.sources.lengths + len(spec.prefix), pairs.targets.lengths)
    return int(bucket_length(np.quantile(longer, 0.95), 32, 2))


def batches(spec: ModelSpec, pairs: EncodedPairs, row_length: int, tokens: int) -> list[Batch]:
    """Of the pairs that fit a row."""
    pairs = pairs.prefixed(spec.prefix)
    if not len(pairs := pairs.take(pairs.no_longer_than(row_length))):
        return []
    lengths, heads = (pairs.sources.lengths, pairs.targets.lengths), np.ones(len(pairs), int)
    plans = plan_batches(
        *lengths, heads, tokens, False, np.random.RandomState(0), shortest=row_length
    )
    return [plan.build(pairs.sources, pairs.targets, 1, 0, spec.special_ids.bos) for plan in plans]
