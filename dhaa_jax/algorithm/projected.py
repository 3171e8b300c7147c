"""The public layers' arithmetic, on parameters in the layout of Flax's attention."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from dhaa_jax.algorithm.attention import Heads, apply_attention, computed_heads, mask_heads

LayerParams: TypeAlias = Mapping[str, Mapping[str, Array]]

_NAMES = "query", "key", "value"
_NORM_EPSILON = 1e-6  # Flax's
# Smaller chunks waste fewer heads, but each one adds a whole gradient to the weights'.
_CHUNK_TOKENS, _MOST_CHUNKS = 512, 8
_checkpoint = partial(jax.checkpoint, prevent_cse=False)


class Examples(NamedTuple):
    """The arrays with a batch axis: three inputs, the mask, dropout's factors and head counts."""

    inputs: tuple[Array, ...]
    mask: Array | None
    dropout: Array | None
    heads: Any


def project(params: LayerParams, inputs: tuple[Array, ...], used: int) -> tuple[Array, ...]:
    """Project the inputs to queries, keys and values, for the first `used` heads."""

    def one(name: str, x: Array) -> Array:
        kernel = params[name]["kernel"][:, :used].astype(x.dtype)
        y = x.reshape(-1, x.shape[-1]) @ kernel.reshape(len(kernel), -1)
        y = y.reshape(*x.shape[:2], used, -1)
        if "bias" in params[name]:
            y = y + params[name]["bias"][None, None, :used].astype(x.dtype)
        if norm := params.get(f"{name}_ln"):
            precise = y.astype(jnp.promote_types(y.dtype, jnp.float32))
            y = jax.nn.standardize(precise, epsilon=_NORM_EPSILON) * norm["scale"][None, None, None]
        return y.astype(x.dtype)

    return tuple(one(name, x) for name, x in zip(_NAMES, inputs, strict=True))


def combine(params: LayerParams, projected: Examples, used: int) -> tuple[Array, Array]:
    """Attend over projected inputs. Return the output, and weights that are 0 in unused heads."""
    query, key, value = (x[:, :, :used] for x in projected.inputs)
    seen = []

    def on_weights(weights: Array) -> Array:
        seen.append(weights)
        return weights if projected.dropout is None else weights * projected.dropout[:, :used]

    attended = apply_attention(
        query, key, value, projected.heads, projected.mask, dropout=on_weights
    )
    kernel = params["out"]["kernel"][:used].astype(attended.dtype)
    y = attended.reshape(-1, used * attended.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    if "bias" in params["out"]:
        y = y + params["out"]["bias"][None].astype(y.dtype)
    weights = jnp.pad(seen[0], ((0, 0), (0, len(params["out"]["kernel"]) - used), (0, 0), (0, 0)))
    weights = mask_heads(weights.swapaxes(1, 2), projected.heads).swapaxes(1, 2)
    return y.reshape(*query.shape[:2], -1), weights


def attend(params: LayerParams, examples: Examples) -> tuple[Array, Array]:
    """Project and attend. An array of head counts is applied as a mask, and an int by slicing."""
    heads: Heads = examples.heads
    used = computed_heads(heads, len(params["out"]["kernel"]))
    return combine(params, examples._replace(inputs=project(params, examples.inputs, used)), used)


def _attend_chunk(params: LayerParams, tiers: tuple[int, ...], chunk: Examples) -> Array:
    """Attend with only as many heads as the chunk's widest example has.

    Left alone, a gradient would keep the intermediates of every branch, as zeros for those not
    taken. Checkpoints inside each switch prevent that, and those around it keep the parameters from
    being stored for each chunk. Only the attention weights are computed twice.
    """

    def padded(used: int, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        padding = (0, 0), (0, 0), (0, tiers[-1] - used), (0, 0)
        return tuple(jnp.pad(x, padding) for x in project(params, inputs, used))

    def output(used: int, projected: Examples) -> Array:
        return combine(params, projected, used)[0]

    def at_widest(function: Any, operand: Any) -> Any:
        branch = (jnp.array(tiers) < chunk.heads.max()).sum()
        branches = [_checkpoint(partial(function, used)) for used in tiers]
        return _checkpoint(partial(lax.switch, branch, branches))(operand)

    return at_widest(output, chunk._replace(inputs=at_widest(padded, chunk.inputs)))


def attend_by_tier(params: LayerParams, examples: Examples, tiers: tuple[int, ...]) -> Array:
    """Compute `attend`'s output faster, by sorting the examples by tier and taking chunks."""
    batch, length = examples.inputs[0].shape[:2]
    count = max(1, min(_MOST_CHUNKS, batch, batch * length // _CHUNK_TOKENS))
    size = -(-batch // count)
    order = jnp.argsort(examples.heads.max(1))
    filled = jnp.pad(order, (-batch % size, 0), mode="edge").reshape(-1, size)
    # Self-attention's inputs are one array, which is moved once. What all examples share stays.
    arrays, tree = jax.tree.flatten(examples)
    chunked = {id(array): array[filled] for array in arrays if len(array) == batch}

    def in_turn(parts: list[Array]) -> Array:
        moved = dict(zip(chunked, parts, strict=True))
        chunk = jax.tree.unflatten(tree, [moved.get(id(array), array) for array in arrays])
        return _attend_chunk(params, tiers, chunk)

    y = lax.map(in_turn, list(chunked.values()))
    return y.reshape(-1, *y.shape[2:])[-batch % size + jnp.argsort(order)]
