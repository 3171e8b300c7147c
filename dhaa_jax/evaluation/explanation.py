"""Why a sentence gets its heads, what each tier makes of it, and where the heads look."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from dhaa_jax.batching.batches import BatchPlan
from dhaa_jax.batching.encoding import EncodedPairs
from dhaa_jax.batching.packing import bucket_length
from dhaa_jax.errors import DhaaError
from dhaa_jax.evaluation.report import compute_used
from dhaa_jax.model.allocation import policy_scores
from dhaa_jax.model.model import Model
from dhaa_jax.model.spec import Block
from dhaa_jax.network.params import to_params
from dhaa_jax.network.transformer import PackedRows, Params, Transformer, source_and_target
from dhaa_jax.protect.layout import find_sentences
from dhaa_jax.text.tokens import TokenIds
from dhaa_jax.translation.options import Request
from dhaa_jax.translation.pipeline import Pipeline


class Outcome(NamedTuple):
    """The sentence at one head count. The cost is that of a forward pass over this translation."""

    heads: int
    text: str
    score: float
    mflops: float
    flop_share: float


@dataclass(frozen=True)
class Explanation:
    """`rank` is the share of training tokens in sentences that the policy scores lower."""

    pieces: list[str]
    variance: float
    length: int
    scale: list[float]
    complexity: float
    rank: float
    heads: int
    tiers: list[Outcome]


class AttentionMap(NamedTuple):
    """One block's weights as [heads in use, queries, keys]."""

    title: str
    queries: list[str]
    keys: list[str]
    weights: np.ndarray


@partial(jax.jit, static_argnums=0)
def _attention_weights(
    network: Transformer, params: Params, source: PackedRows, target: PackedRows, heads: Any
) -> Any:
    return network.apply({"params": params}, source, target, heads, mutable="intermediates")[1]


def _attention(model: Model, pair: EncodedPairs, heads: int) -> list[AttentionMap]:
    """The encoder's self-attention and the decoder's attention to the source, layer by layer."""
    pair = pair.prefixed(model.spec.prefix)
    spec, longest = model.spec, np.maximum(pair.sources.lengths, pair.targets.lengths)
    first = np.zeros(1, int)
    plan = BatchPlan(first, first, first + heads, None, 1, int(bucket_length(longest, 32, 2)[0]))
    batch = plan.build(pair.sources, pair.targets, 1, 0, spec.special_ids.bos)
    inputs = to_params(spec, model.weights_at(heads)), *source_and_target(batch), batch.heads
    seen = _attention_weights(Transformer(spec), *inputs)["intermediates"]
    pieces = model.vocabulary.pieces()
    source, target = ([pieces[i] for i in side.ids] for side in (pair.sources, pair.targets))
    maps = []
    for stack, block, layers, queries, used in (
        ("encoder", "self", spec.encoder_layers, source, heads),
        ("decoder", "cross", spec.decoder_layers, target, spec.decoder_heads(heads)),
    ):
        for i in range(layers):
            weights = np.asarray(seen[stack][f"{block}_{i}"]["weights"][0][0], np.float32)
            weights = weights[
                : spec.block_width(Block(stack, block, i), used), : len(queries), : len(source)
            ]
            maps.append(AttentionMap(f"{stack} layer {i + 1}", queries, source, weights))
    return maps


def _require_one_sentence(model: Model, text: str) -> None:
    found, limit = find_sentences(model, [text], plain=True), model.limits.max_length
    if len(found) != 1:
        raise DhaaError(f"heads are given to one sentence at a time, and this has {len(found)}")
    if (length := model.vocabulary.encode([text.strip()]).lengths[0]) > limit:
        raise DhaaError(f"this has {length:,} tokens; give a sentence of up to {limit}")


def explain(
    pipeline: Pipeline, text: str, request: Request
) -> tuple[Explanation, list[AttentionMap]]:
    """For a detailed and plain request. The attention is the translation's at the heads given."""
    model, spec = pipeline.model, pipeline.model.spec
    _require_one_sentence(model, text)
    asked = pipeline.run([text], request).results
    source, given, tiers = asked.segments.sources, int(asked.heads[0]), []
    for heads in sorted({*spec.tiers, given}):
        result = pipeline.run([text], request._replace(heads=heads)).results
        pair = EncodedPairs(source, TokenIds.of([[*result.tokens[0], spec.special_ids.eos]]))
        cost = compute_used(spec, pair, result.heads)
        [[best]] = result.candidates
        tiers.append(Outcome(heads, *best, cost["mflops_per_sentence"], cost["flop_share"]))
        if heads == given:
            maps = _attention(model, pair, heads)
    score = policy_scores(model.allocation, asked.complexity, source)[0]
    explanation = Explanation(
        pieces=maps[0].keys[len(spec.prefix) :],
        variance=float(asked.variance[0]),
        length=int(source.lengths[0]),
        scale=model.calibration.scale.tolist(),
        complexity=float(asked.complexity[0]),
        rank=float(np.mean(model.calibration.quantiles < score)),
        heads=given,
        tiers=tiers,
    )
    return explanation, maps
