"""Explaining one sentence: its head count, its translation at each tier, and its attention."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from dhaa_jax.data.batching.batches import BatchPlan
from dhaa_jax.data.batching.encoding import EncodedPairs
from dhaa_jax.data.batching.packing import bucket_length
from dhaa_jax.engines.jax.forced import traced
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.allocation import policy_scores
from dhaa_jax.model.model import Model
from dhaa_jax.model.network.transformer import Transformer
from dhaa_jax.model.spec import Block
from dhaa_jax.text.tokens import TokenIds
from dhaa_jax.training.evaluation.figures import as_png
from dhaa_jax.training.evaluation.report import compute_used
from dhaa_jax.training.evaluation.routing import block_title, heads_used, tokens_by_stack
from dhaa_jax.translation.options import Request
from dhaa_jax.translation.pipeline import Pipeline
from dhaa_jax.translation.protect.layout import plain_sentences

_MAX_LABELS = 40


@dataclass(frozen=True)
class Outcome:
    """The translation at one head count, and the cost of a forward pass over it."""

    heads: int
    text: str
    score: float
    mflops: float
    flop_share: float


@dataclass(frozen=True)
class BlockRouting:
    """The heads, counted from 1, that each piece used in one block of a routed model.

    In the decoder, a piece's heads are those of the step that wrote it.
    """

    block: str
    pieces: list[str]
    heads: list[list[int]]


@dataclass(frozen=True)
class Explanation:
    """How a sentence got its heads.

    `rank` is the share of training tokens that are in sentences which the policy scores lower
    than this one's `policy_score`. A routed model uses neither, and has `routing`.
    """

    pieces: list[str]
    variance: float
    length: int
    scale: list[float]
    complexity: float
    rank: float
    heads: int
    tiers: list[Outcome]
    policy_score: float
    routing: list[BlockRouting] = field(default_factory=list)


class AttentionMap(NamedTuple):
    """One block's attention weights, as [heads in use, queries, keys], with the axes' pieces.

    In a routed block, a query has NaN for each head that it does not use.
    """

    title: str
    queries: list[str]
    keys: list[str]
    weights: np.ndarray


def _pieces(model: Model, pair: EncodedPairs) -> dict[str, list[str]]:
    """The pieces of a pair, by the stack whose positions they stand for."""
    pieces, sides = model.vocabulary.pieces(), tokens_by_stack(model, pair)
    return {stack: [pieces[i] for i in side.ids] for stack, side in sides.items()}


def _attention(
    model: Model, pair: EncodedPairs, heads: int, routed: dict[Block, np.ndarray]
) -> list[AttentionMap]:
    """Collect each encoder layer's self-attention and each decoder layer's cross-attention."""
    source, target = _pieces(model, pair).values()
    pair = pair.prefixed(model.spec.prefix)
    spec, longest = model.spec, np.maximum(pair.sources.lengths, pair.targets.lengths)
    first = np.zeros(1, int)
    plan = BatchPlan(first, first, first + heads, None, 1, int(bucket_length(longest, 32, 2)[0]))
    batch = plan.build(pair.sources, pair.targets, 1, 0, spec.special_ids.bos)
    seen = traced(Transformer(spec), model.weights_at(heads), batch, "attention")
    maps = []
    for block in spec.blocks:
        if (block.stack, block.kind) in (("encoder", "self"), ("decoder", "cross")):
            decodes = block.stack == "decoder"
            used = spec.block_width(block, spec.decoder_heads(heads) if decodes else heads)
            queries, title = target if decodes else source, f"{block.stack} layer {block.layer + 1}"
            weights = np.asarray(seen[block][0], np.float32)
            weights = weights[:used, : len(queries), : len(source)]
            if block in routed:
                weights = np.where(routed[block].T[:, :, None], weights, np.nan)
            maps.append(AttentionMap(title, queries, source, weights))
    return maps


def _require_one_sentence(model: Model, text: str) -> None:
    found, limit = plain_sentences(model, [text]), model.limits.max_length
    if len(found) != 1:
        raise DhaaError(f"heads are given to one sentence at a time, and this has {len(found)}")
    if (length := model.vocabulary.encode([text.strip()]).lengths[0]) > limit:
        raise DhaaError(f"this has {length:,} tokens; give a sentence of up to {limit}")


def explain(
    pipeline: Pipeline, text: str, request: Request
) -> tuple[Explanation, list[AttentionMap]]:
    """Explain a sentence, and return its attention maps. `request` must be detailed and plain."""
    model, spec = pipeline.model, pipeline.model.spec
    _require_one_sentence(model, text)
    [asked] = pipeline.run([text], request).sentences
    source, given, tiers = TokenIds.of([asked.source_ids]), asked.heads, []
    for heads in sorted({*spec.tiers, given}):
        [result] = pipeline.run([text], request._replace(heads=heads)).sentences
        pair = EncodedPairs(source, TokenIds.of([[*result.output_ids, spec.special_ids.eos]]))
        cost, _ = compute_used(model, pair, np.array([heads]))
        [best] = result.candidates
        tiers.append(Outcome(heads, *best, cost["mflops_per_sentence"], cost["flop_share"]))
        if heads == given:
            routed, pieces = heads_used(model, pair), _pieces(model, pair)
            maps = _attention(model, pair, heads, routed)
    routing = []
    for block, used in routed.items():
        numbers = [(1 + np.flatnonzero(token)).tolist() for token in used]
        routing.append(BlockRouting(block_title(block), pieces[block.stack], numbers))
    score = float(policy_scores(model, source)[0])
    explanation = Explanation(
        pieces=maps[0].keys[len(spec.prefix) :],
        variance=asked.variance,
        length=int(source.lengths[0]),
        scale=model.calibration.scale.tolist(),
        complexity=asked.complexity,
        rank=float(np.mean(model.calibration.quantiles < score)),
        heads=given,
        tiers=tiers,
        policy_score=score,
        routing=routing,
    )
    return explanation, maps


def _label(set_ticks: Callable[..., object], pieces: list[str], **style: int) -> None:
    places = range(0, len(pieces), -(-len(pieces) // _MAX_LABELS))
    labels = [pieces[i] if pieces[i].isprintable() else repr(pieces[i])[1:-1] for i in places]
    set_ticks(places, labels, parse_math=False, fontsize=7, **style)


def draw_attention(maps: list[AttentionMap], heads: int) -> bytes:
    """Draw a PNG with a row for each map and `heads` columns, hatching what is unused."""

    def inches(pieces: list[str]) -> float:
        return max(1.2, 0.13 * min(len(pieces), _MAX_LABELS))

    heights = [inches(block.queries) for block in maps]
    size = heads * (inches(maps[0].keys) + 0.1) + 1.4, sum(heights) + 0.2 * len(maps) + 1.5
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(maps), heads, squeeze=False, height_ratios=heights)
    for row, (block, panels) in enumerate(zip(maps, grid, strict=True)):
        for head, axes in enumerate(panels):
            axes.set(xticks=[], yticks=[], title="" if row else f"head {head + 1}")
            axes.patch.set(facecolor="0.95", edgecolor="0.75", hatch="//")
            if head >= len(block.weights):
                axes.text(0.5, 0.5, "unused", ha="center", va="center", backgroundcolor="0.95")
                continue
            axes.imshow(block.weights[head], cmap="Blues", vmin=0, vmax=1, aspect="auto")
            if row == len(maps) - 1:
                _label(axes.set_xticks, block.keys, rotation=90)
        _label(panels[0].set_yticks, block.queries)
        panels[0].set_ylabel(block.title)
    figure.suptitle("Attention from each row's piece to the source's pieces (white 0, dark blue 1)")
    return as_png(figure)
