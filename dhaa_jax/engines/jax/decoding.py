"""The network's decoder as the search's scorer, with its weights and caches at one head count."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from dhaa_jax.algorithm.attention import Heads
from dhaa_jax.algorithm.projections import project_heads
from dhaa_jax.engines.jax.search import DecodeStep, Scorer
from dhaa_jax.engines.protocol import alignment_layer
from dhaa_jax.model.network.blocks import Context, PackedRows, Trace, run_stack
from dhaa_jax.model.network.cache import Cache, KeyValue
from dhaa_jax.model.network.routers import own_policy
from dhaa_jax.model.spec import Block, ModelSpec
from dhaa_jax.model.weights import Linear, Stack, Weights, truncate_to_heads


class DecoderWeights(NamedTuple):
    """The decoder at one head count. `output` is [width, vocabulary]."""

    stack: Stack
    output: np.ndarray
    output_bias: np.ndarray | None


class Sources(NamedTuple):
    """Encoded rows of packed sentences, and the row and span of each sentence."""

    memory: list[KeyValue]
    rows: Int[Array, "N"]
    starts: Int[Array, "N"]
    lengths: Int[Array, "N"]


def decoder_weights(spec: ModelSpec, weights: Weights, used: int) -> DecoderWeights:
    """Slice the decoder's weights to `used` heads, and cast its matrices once for all calls."""

    def cast(part: Any) -> Any:
        return jax.tree.map(lambda w: np.ascontiguousarray(w, jnp.dtype(spec.dtype)), part)

    def is_linear(part: Any) -> bool:
        return isinstance(part, Linear)

    stack = truncate_to_heads(weights.decoder, spec, used)
    stack = jax.tree.map(lambda x: cast(x) if is_linear(x) else x, stack, is_leaf=is_linear)
    return DecoderWeights(stack, cast(weights.table.T), weights.output_bias)


def project_memory(
    spec: ModelSpec, weights: DecoderWeights, encoded: Float[Array, "B S D"]
) -> list[KeyValue]:
    """Each layer's cross-attention keys and values, which are the same at every step."""

    def by_head(linear: Linear) -> Array:
        return project_heads(encoded, [linear], spec.head_width)[0].swapaxes(1, 2)

    blocks = (layer.cross_attention for layer in weights.stack.layers)
    return [KeyValue(by_head(cross.key), by_head(cross.value)) for cross in blocks if cross]


def empty_cache(
    spec: ModelSpec, heads: int, rows: int, places: int, kind: str = "cross"
) -> list[KeyValue]:
    """Zeroed keys and values for each layer's attention of one kind: `rows` rows of `places`."""
    used = (spec.block_width(Block("decoder", kind, i), heads) for i in range(spec.decoder_layers))
    shapes = ((rows, count, places, spec.head_width) for count in used)
    return [KeyValue(jnp.zeros(s, spec.dtype), jnp.zeros(s, spec.dtype)) for s in shapes]


def empty_past(spec: ModelSpec, heads: int, slots: int, beam: int, steps: int) -> list[Any]:
    """Each layer's cache of the target: a ring of keys and values, or each beam's SSRU state."""
    if spec.decoder == "ssru":
        return [jnp.zeros((slots, beam, spec.width), jnp.float32)] * spec.decoder_layers
    return empty_cache(spec, heads, slots, beam * steps, "self")


def _alignment(spec: ModelSpec, trace: Trace, heads: Heads) -> Float[Array, "B K S"]:
    """Reduce the alignment layer's attention to its guided head, or to the mean of those in use."""
    block = Block("decoder", "cross", alignment_layer(spec))
    weights, gates = jnp.asarray(trace[block].attention).swapaxes(1, 2), trace[block].gates
    if spec.guided_layer is not None:
        return weights[:, :, 0]
    used = jnp.arange(weights.shape[2])[None, None] < spec.block_width(block, heads)
    return weights.mean(2, where=(used if gates is None else gates > 0)[..., None])


def make_scorer(
    spec: ModelSpec, weights: DecoderWeights, table: Array, sources: Sources, heads: Heads
) -> Scorer:
    """The step function for `search`, whose cache is an `empty_past`.

    `heads` is one count for all sentences: an int, for which `weights` must have been sliced,
    or a scalar array for the masked form.
    """

    def scorer(
        past: list[Any], step: DecodeStep
    ) -> tuple[Float[Array, "B K V"], Float[Array, "B K S"], list[Any]]:
        slots, beam, steps = step.backpointers.shape
        row, start, length = (x[step.sentence] for x in sources[1:])
        place = jnp.arange(sources.memory[0].key.shape[2])[None] - start[:, None]
        in_source = jnp.where((place >= 0) & (place < length[:, None]), 0, -1)[:, None]
        memory = jax.tree.map(lambda x: x.at[row].get(mode="clip"), sources.memory)
        cache = Cache(past, step.cursor, step.backpointers, memory, in_source)
        rows = PackedRows(step.tokens, jnp.ones_like(step.tokens), step.position[:, None])
        context = Context(spec, rows, heads, own_policy(spec), cache=cache)
        states, trace = run_stack(context, "decoder", weights.stack, table, steps)
        states = states.reshape(slots * beam, -1)
        logits = jnp.matmul(states, weights.output, preferred_element_type=jnp.float32)
        if weights.output_bias is not None:
            logits += weights.output_bias[None]
        past = [found.past for block, found in trace.items() if block.kind == "self"]
        return logits.reshape(slots, beam, -1), _alignment(spec, trace, heads), past

    return scorer
