"""A model's architecture, as data that every back end reads."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta, Struct, field

from dhaa_jax.algorithm.budget import check_tiers, shared_head_count
from dhaa_jax.text.tokens import BOS, EOS, PAD, UNK

Count = Annotated[int, Meta(ge=1, lt=2**31)]
Positive = Annotated[float, Meta(gt=0, le=1e30)]
Width = Annotated[int, Meta(ge=2, lt=2**31, multiple_of=2)]
Scope = Literal["encoder", "all", "blocks"]
Decoder = Literal["attention", "ssru"]
Dtype = Literal["float32", "bfloat16"]


class Record(Struct, frozen=True, forbid_unknown_fields=True):
    """An immutable part of model.json or of a config, which refuses unknown keys."""


class SpecialIds(Record, frozen=True):
    """The special token ids. `bos` starts decoding, and `eos` ends every source and target.

    A model with `writes_unk` was trained to emit `unk` for characters outside its vocabulary, so
    the search allows that token, which decodes to no text.
    """

    pad: int = PAD
    unk: int = UNK
    bos: int = BOS
    eos: int = EOS
    writes_unk: bool = False

    @property
    def banned(self) -> tuple[int, ...]:
        """The ids that a translation never holds."""
        allowed = {self.eos, self.unk} if self.writes_unk else {self.eos}
        return tuple(sorted({self.pad, self.unk, self.bos} - allowed))


class Norm(Record, frozen=True):
    """The normalisation: pre-norm RMSNorm (`rms`), or post-norm LayerNorm (`layer`).

    With pre-norm, each stack also ends in a norm.
    """

    kind: Literal["rms", "layer"] = "rms"
    epsilon: Positive = 1e-6


class Positions(Record, frozen=True):
    """How the network learns of positions.

    A `sinusoidal` code is added to a token's embedding, after that is scaled by sqrt(width).
    With `relative` positions, each self-attention adds a bias to its scores for a key's distance.
    """

    kind: Literal["sinusoidal", "relative"] = "sinusoidal"
    base: Positive = 10_000.0
    buckets: Annotated[int, Meta(ge=4, le=1024)] = 32
    max_distance: Count = 128

    def bucket(self, ahead: np.ndarray, causal: bool) -> np.ndarray:
        """T5's bucket for a key that is `ahead` of its query by that many positions.

        Near distances have a bucket each, and far ones share buckets on a logarithmic scale. Unless
        attention is `causal`, the second half of the buckets is for keys after the query.
        """
        count = self.buckets if causal else self.buckets // 2
        distance, exact = np.maximum(-ahead, 0) if causal else np.abs(ahead), count // 2
        scaled = np.log(np.maximum(distance, 1).astype(np.float32) / np.float32(exact))
        scaled = scaled / np.float32(math.log(max(self.max_distance, exact + 1) / exact))
        far = np.minimum(exact + (scaled * (count - exact)).astype(int), count - 1)
        buckets = np.where(distance < exact, distance, far)
        return buckets if causal else np.where(ahead > 0, buckets + count, buckets)


class RouterSpec(Record, frozen=True):
    """The router of `algorithm/routing.py`, in each attention block within the model's scope.

    `budgets` has the mean share of heads for each layer in the scope, the encoder's first. A
    `random` router is a control: it learns its gates, but chooses by a hash of token and position.
    """

    shared_heads: Count
    budgets: tuple[float, ...]
    random: bool = False


class Block(NamedTuple):
    """One residual block: self-attention, cross-attention, or a feed-forward network."""

    stack: str  # "encoder" or "decoder"
    kind: str  # "self", "cross" or "feed"
    layer: int

    @property
    def is_feed_forward(self) -> bool:
        """Whether the block's width counts feed-forward units rather than heads."""
        return self.kind == "feed"

    @property
    def name(self) -> str:
        """The block's name within its stack, such as `cross_0`."""
        return f"{self.kind}_{self.layer}"

    @property
    def path(self) -> str:
        """The block's path among the weights, such as `decoder.layers.0.cross_attention`."""
        field = "feed_forward" if self.is_feed_forward else f"{self.kind}_attention"
        return f"{self.stack}.layers.{self.layer}.{field}"


class ModelSpec(Record, frozen=True):
    """An encoder-decoder Transformer. If `tied`, its output layer is its embedding table.

    A sentence's head count always applies to the encoder's attention. With scope `all` it applies
    to the decoder's too, and with `blocks` it also sets the number of feed-forward units.

    A pruned model's `block_widths` has a row for each of `blocks`, giving its heads or units at
    each head count from 1. Without it, all blocks shrink alike. The tokens in `prefix` are put
    before every source.

    An `ssru` decoder has a Simpler Simple Recurrent Unit (Kim et al., 2019) in place of each
    self-attention. With a `target_vocab_size`, only that many ids, the first, can be written. In
    the decoder's `guided_layer`, the first cross-attention head was trained as a word alignment.
    With a `router`, there is one tier, and each token chooses among its heads.
    """

    vocab_size: Count
    width: Width
    ff_width: Count
    heads: Count
    head_width: Count
    encoder_layers: Count
    decoder_layers: Count
    tiers: tuple[int, ...]
    scope: Scope
    special_ids: SpecialIds = SpecialIds()
    norm: Norm = Norm()
    activation: Literal["relu", "gelu", "gelu_tanh", "swish"] = "relu"
    positions: Positions = Positions()
    dtype: Dtype = "float32"
    gated: bool = False
    tied: bool = True
    output_bias: bool = False
    prefix: tuple[int, ...] = ()
    block_widths: tuple[tuple[Count, ...], ...] = field(default=(), name="kept")
    decoder: Decoder = "attention"
    target_vocab_size: Count | None = None
    guided_layer: Annotated[int, Meta(ge=0)] | None = None
    router: RouterSpec | None = None

    def __post_init__(self) -> None:
        check_tiers(self.tiers)
        if self.tiers[-1] != self.heads:
            raise ValueError(f"tiers must end at heads ({self.heads})")
        if not all(0 <= i < self.vocab_size for i in self.prefix):
            raise ValueError("the prefix is outside the vocabulary")
        if self.target_vocab_size and not self.output_bias:
            raise ValueError("target_vocab_size needs an output bias")
        if self.output_size > self.vocab_size:
            raise ValueError("target_vocab_size is larger than the vocabulary")
        if (self.guided_layer or 0) >= self.decoder_layers:
            raise ValueError("guided_layer is not in the decoder")
        if self.router:
            if len(self.tiers) > 1 or len(self.router.budgets) != self.layers_in_scope:
                raise ValueError("a router needs one tier, and a budget for each layer in scope")
            for budget in self.router.budgets:
                shared_head_count(self.heads, self.router.shared_heads, budget)
        if not self.block_widths:
            return
        if len(self.block_widths) != len(self.blocks):
            raise ValueError("kept must have a row for each block")
        for block, row in zip(self.blocks, self.block_widths, strict=True):
            whole = self.full_width(block)
            if len(row) != self.heads or list(row) != sorted(row) or row[-1] != whole:
                raise ValueError(f"kept must rise to all of {block.stack}/{block.name}")

    @property
    def blocks(self) -> tuple[Block, ...]:
        """Every block with heads or units, in the order in which they run. An SSRU has neither."""
        return _blocks(self.encoder_layers, self.decoder_layers, self.decoder)

    @property
    def layers_in_scope(self) -> int:
        """The number of layers whose heads are allocated."""
        return self.encoder_layers + (0 if self.scope == "encoder" else self.decoder_layers)

    def layer_index(self, block: Block) -> int:
        """The place of a block's layer among all layers, the encoder's first."""
        return block.layer + (self.encoder_layers if block.stack == "decoder" else 0)

    @property
    def allocated_blocks(self) -> tuple[Block, ...]:
        """The attention blocks within the scope."""
        attention = (block for block in self.blocks if not block.is_feed_forward)
        return tuple(b for b in attention if self.layer_index(b) < self.layers_in_scope)

    @property
    def routed_heads(self) -> int:
        """The number of heads among which a router chooses; 0 without one."""
        return self.heads - self.router.shared_heads if self.router else 0

    def routed_share(self, block: Block) -> float | None:
        """The mean share of its routed heads that a block may use; None if it has no router."""
        if not self.router or block not in self.allocated_blocks:
            return None
        shared, budget = self.router.shared_heads, self.router.budgets[self.layer_index(block)]
        return (budget * self.heads - shared) / self.routed_heads

    @property
    def output_size(self) -> int:
        """The number of logits."""
        return self.target_vocab_size or self.vocab_size

    @property
    def banned_ids(self) -> tuple[int, ...]:
        """The ids that have a logit, but that a translation never holds."""
        return tuple(i for i in self.special_ids.banned if i < self.output_size)

    @property
    def post_norm(self) -> bool:
        """Whether each norm follows its block's residual sum, rather than preceding the block."""
        return self.norm.kind == "layer"

    def full_width(self, block: Block) -> int:
        """The number of heads, or of feed-forward units, that a block has."""
        return self.ff_width if block.is_feed_forward else self.heads

    def block_width(self, block: Block, heads: Any) -> Any:
        """The heads or units that a block uses at a head count, or at each of an array of them."""
        if self.block_widths:
            # A sum of steps, and not a lookup, so that `heads` may be an int or any kind of array.
            steps = np.diff(self.block_widths[self.blocks.index(block)], prepend=0).tolist()
            return sum((heads > i) * step for i, step in enumerate(steps))
        return self.ff_units(heads) if block.is_feed_forward else heads

    @property
    def lowest_budget(self) -> float:
        """The share of heads used when every sentence is in the lowest tier."""
        return self.tiers[0] / self.heads

    def decoder_heads(self, heads: Any) -> Any:
        """The decoder's head count, or counts, for sentences that are given `heads`."""
        return self.heads if self.scope == "encoder" else heads

    def ff_units(self, heads: Any) -> Any:
        """The feed-forward units in use at a head count, or at each of an array of them."""
        return -(-self.ff_width * heads // self.heads) if self.scope == "blocks" else self.ff_width

    def position_table(self, length: int) -> np.ndarray:
        """Row p holds sin(p r_i) and then cos(p r_i), where r_i = base^(-2i / width); or zeros."""
        if self.positions.kind == "relative":
            return np.zeros((int(length), self.width), np.float32)
        return _sinusoids(self.positions.base, self.width // 2, int(length))


@lru_cache(32)
def _blocks(encoder_layers: int, decoder_layers: int, decoder_kind: Decoder) -> tuple[Block, ...]:
    encoder = (Block("encoder", k, i) for i in range(encoder_layers) for k in ("self", "feed"))
    kinds = ("cross", "feed") if decoder_kind == "ssru" else ("self", "cross", "feed")
    decoder = (Block("decoder", k, i) for i in range(decoder_layers) for k in kinds)
    return *encoder, *decoder


@lru_cache(32)
def _sinusoids(base: float, half: int, length: int) -> np.ndarray:
    angles = np.arange(length)[:, None] * np.exp(-math.log(base) * np.arange(half) / half)
    table = np.concatenate([np.sin(angles), np.cos(angles)], axis=1).astype(np.float32)
    table.flags.writeable = False
    return table


def forward_flops(
    spec: ModelSpec,
    source: np.ndarray,
    target: np.ndarray,
    heads: np.ndarray | int,
    routed: Mapping[Block, np.ndarray] | None = None,
) -> float:
    """The matmul FLOPs (two per multiply-add) of unpadded pairs with these lengths and heads.

    `routed` has, for each block with a router, each pair's mean heads for a query. Such a block
    pays for its router and for every head's keys and values, and saves only the rest.
    """
    source, target = source.astype(float) + len(spec.prefix), target.astype(float)

    def attention(block: Block, queries: np.ndarray, used: np.ndarray | int) -> np.ndarray:
        keys = source if block.kind == "cross" else queries
        keys_and_values = used * spec.head_width * 2 * keys * spec.width
        router = np.zeros_like(queries)
        if routed and block in routed:
            used, router = routed[block], queries * spec.width * spec.routed_heads
        return keys_and_values + router + used * spec.head_width * 2 * queries * (spec.width + keys)

    total = target * spec.width * spec.output_size
    if spec.decoder == "ssru":
        total = total + target * spec.decoder_layers * 2 * spec.width**2
    for block in spec.blocks:
        decodes = block.stack == "decoder"
        used = spec.block_width(block, spec.decoder_heads(heads) if decodes else heads)
        queries = target if decodes else source
        if block.is_feed_forward:
            total = total + queries * (3 if spec.gated else 2) * spec.width * used
        else:
            total = total + attention(block, queries, used)
    return 2 * float(total.sum())
