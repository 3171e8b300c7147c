"""The compiled programs that translate, and the bounded set of shapes that they come in.

In each, `tier` is the head count on the fast path; if it is None, `heads` is applied as a mask.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import psutil
from jax import Array, lax

from dhaa_jax.engines.jax.decoding import (
    DecoderWeights,
    Sources,
    empty_cache,
    empty_past,
    make_scorer,
    project_memory,
)
from dhaa_jax.engines.jax.search import SearchResult, TokenRules, search
from dhaa_jax.engines.protocol import SearchOptions
from dhaa_jax.model.model import TextLimits
from dhaa_jax.model.network.blocks import PackedRows
from dhaa_jax.model.network.cache import KeyValue
from dhaa_jax.model.network.transformer import Transformer
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.model.weights import Weights


class Shape(NamedTuple):
    """The sizes of a compiled call, for `capacity` sentences of up to `row_length` tokens.

    It encodes `encoder_rows` packed rows at once, and decodes `slots` sentences for up to `steps`.
    """

    row_length: int
    capacity: int
    encoder_rows: int
    slots: int
    steps: int


def job_allowance(device: Any, jobs_at_once: int) -> int:
    """The bytes that one job's buffers may take: a quarter of the device's memory, shared out.

    The rest is for the weights at each tier, the compiler's workspace and other programs.
    """
    total = (device.memory_stats() or {}).get("bytes_limit") or psutil.virtual_memory().total
    return int(total) // 4 // jobs_at_once


def job_bytes(spec: ModelSpec, shape: Shape, beam: int) -> int:
    """An upper estimate of the memory that a job of this shape takes, beside the weights."""
    row_length, capacity, encoder_rows, slots, steps = shape
    inner = spec.heads * spec.head_width
    per_position = 2 * spec.decoder_layers * inner * jnp.dtype(spec.dtype).itemsize
    held = (capacity + encoder_rows) * row_length * per_position
    per_token = 4 * (3 * spec.heads * row_length + 2 * spec.ff_width + 8 * max(inner, spec.width))
    encoding = encoder_rows * row_length * (per_token + per_position)
    # The compiler may keep a second copy of the cache, and several of the logits.
    per_slot = (2 * beam * steps + row_length) * per_position + 4 * 4 * beam * spec.vocab_size
    results = 4 * capacity * steps * (row_length + beam)
    return held + max(encoding, slots * per_slot + results)


def shape_for(
    count: int, row_length: int, beam: int, limits: TextLimits, spec: ModelSpec, allowance: int
) -> Shape:
    """Choose one of three sizes: for one sentence, for a few, or for many.

    The last two are halved until the largest fits in `allowance` bytes, or is for one sentence.
    """
    steps = int(limits.longest_output(row_length))
    if count == 1:
        return Shape(row_length, 1, 1, 1, steps)
    tokens = 16384 if jax.default_backend() == "cpu" else 8 * 16384
    while True:
        capacity = max(1, tokens // row_length)
        slots = max(1, min(capacity // 8, tokens // 128 // beam))
        largest = Shape(row_length, capacity, max(1, capacity // 16), slots, steps)
        if capacity == 1 or job_bytes(spec, largest, beam) <= allowance:
            break
        tokens //= 2
    if count > capacity // 16:
        return largest
    few = capacity // 16
    return Shape(row_length, few, max(1, few // 16), max(1, few // 8), steps)


empty_memory = jax.jit(empty_cache, static_argnums=(0, 1, 2, 3))


@partial(jax.jit, static_argnames=("spec", "tier"), donate_argnames="memory")
def encode_rows(
    encoder: Weights,
    weights: DecoderWeights,
    rows: Array,
    memory: list[KeyValue],
    offset: Array,
    heads: Array,
    *,
    spec: ModelSpec,
    tier: int | None,
) -> list[KeyValue]:
    """Encode packed rows, and write their cross-attention keys and values at row `offset`."""
    encoded = Transformer(spec).encode(encoder, PackedRows(*rows), tier or heads)
    new = project_memory(spec, weights, encoded)
    return jax.tree.map(lambda x, y: lax.dynamic_update_slice_in_dim(x, y, offset, 0), memory, new)


@partial(jax.jit, static_argnames=("spec", "tier", "shape", "options"))
def search_sources(
    weights: DecoderWeights,
    table: Array,
    blank: Array,
    sources: Sources,
    max_lengths: Array,
    count: Array,
    heads: Array,
    *,
    spec: ModelSpec,
    tier: int | None,
    shape: Shape,
    options: SearchOptions,
) -> SearchResult:
    """Search for the translations of the first `count` encoded sentences."""
    ids = spec.special_ids
    return search(
        make_scorer(spec, weights, table, sources, tier or heads),
        empty_past(spec, tier or spec.heads, shape.slots, options.beam, shape.steps),
        max_lengths,
        count,
        TokenRules(ids.bos, ids.eos, spec.banned_ids, blank),
        options,
        slots=shape.slots,
        steps=shape.steps,
        source_places=shape.row_length,
    )
