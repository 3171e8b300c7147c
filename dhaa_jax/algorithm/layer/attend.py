"""The layer's attention: projections laid out as Flax has them, around our kernel or the user's."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from dhaa_jax.algorithm.attention import attend_all_heads, mask_heads, whole_groups
from dhaa_jax.algorithm.layer.cache import Cache, update_cache
from dhaa_jax.algorithm.layer.inputs import Call, Inputs
from dhaa_jax.algorithm.layer.masks import all_of, causal_mask, length_mask
from dhaa_jax.algorithm.projections import (
    Project,
    Projection,
    affine,
    combine_heads,
    first_outputs,
    matmul,
    project_heads,
)

LayerParams: TypeAlias = Mapping[str, Mapping[str, Array]]

_NORM_EPSILON = 1e-6  # as in Flax's LayerNorm


def _projection(params: LayerParams, name: str, dtype: Any) -> Projection:
    """Return one of Flax's projections as a matrix and a vector, with no axis of heads."""
    kernel, bias = params[name]["kernel"].astype(dtype), params[name].get("bias")
    shape = (-1, kernel.shape[2]) if name == "out" else (len(kernel), -1)
    return kernel.reshape(shape), None if bias is None else bias.ravel()


def _project_inputs(
    params: LayerParams, inputs: Inputs, heads: int, project: Project, fuse: bool
) -> list[Array]:
    """Return the first heads' queries, keys and values. `fuse` reads each input only once."""
    total, (_, key_heads, width) = params["query"]["kernel"].shape[1], params["key"]["kernel"].shape
    used, used_keys = whole_groups(heads, total, key_heads)
    counts = {"query": used, "key": used_keys, "value": used_keys}
    products: list[tuple[Array, list[Projection]]] = []
    for x, (name, count) in zip(inputs.qkv, counts.items(), strict=True):
        if not (fuse and products and products[-1][0] is x):
            products.append((x, []))
        products[-1][1].append(first_outputs(_projection(params, name, x.dtype), count * width))
    return [y for x, projections in products for y in project_heads(x, projections, width, project)]


def _normalise(x: Array, scale: Array) -> Array:
    """Apply the layer norm of `normalize_qk` to each head."""
    y = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    y = jax.nn.standardize(y - y.mean(-1, keepdims=True), epsilon=_NORM_EPSILON)
    return (y * scale[None, None, None]).astype(x.dtype)


def _add_positions(position_fn: Any, x: Array, positions: Array | None, start: Any) -> Array:
    positions = start + jnp.arange(x.shape[1])[None] if positions is None else positions
    return position_fn(x, positions).astype(x.dtype)


def _mask(call: Call, inputs: Inputs, keys: int, kernel_arguments: Any = ()) -> Array | None:
    """Return the mask, narrowed by the lengths and causality if the kernel does not take those."""
    masks = [inputs.mask]
    if "key_value_seq_lengths" not in kernel_arguments:
        masks.append(length_mask(inputs.key_value_seq_lengths, keys))
    if call.is_causal and "is_causal" not in kernel_arguments:
        masks.append(causal_mask(inputs.queries.shape[1], keys))
    return all_of(*masks)


def _own_kernel(call: Call, qkv: list[Array], inputs: Inputs) -> tuple[Array, Array]:
    def dropout(weights: Array) -> Array:
        if inputs.dropout_mask is None:
            return weights
        scale = 1 / max(1 - call.layer.dropout_rate, 1e-9)
        return jnp.where(inputs.dropout_mask, weights * scale, 0)

    query, key, value = qkv
    mask = _mask(call, inputs, key.shape[1])
    return attend_all_heads(query, key, value, mask, inputs.bias, dropout, call.layer.precision)


def _user_kernel(
    kernel: Callable[..., Array], call: Call, qkv: list[Array], inputs: Inputs, rng: Array | None
) -> tuple[Array, Array | None]:
    """Call `attention_fn` with the keywords that it takes. Refuse to drop one that matters."""
    parameters, (query, key, _) = inspect.signature(kernel).parameters, qkv

    def dense(x: Array | None) -> Array | None:
        """cuDNN takes no mask or bias that is to be broadcast over the queries or the keys."""
        lengths = query.shape[1], key.shape[1]
        return None if x is None else jnp.broadcast_to(x, (*x.shape[:2], *lengths))

    names = "dropout_rate", "broadcast_dropout", "dtype", "precision"
    keywords = {name: getattr(call.layer, name) for name in names} | dict(call.kernel_options)
    keywords |= {"dropout_rng": rng, "deterministic": rng is None}
    keywords["mask"] = dense(_mask(call, inputs, key.shape[1], parameters))
    if call.is_causal or "is_causal" in parameters:
        keywords["is_causal"] = call.is_causal
    if inputs.bias is not None:
        keywords["bias"] = dense(inputs.bias)
    for name in parameters.keys() & {"query_seq_lengths", "key_value_seq_lengths"}:
        # A fused kernel may not accept an empty example, whose output the layer zeroes anyway.
        lengths = getattr(inputs, name)
        keywords[name] = None if lengths is None else jnp.maximum(lengths, 1)
    sown: list[Array] = []
    if call.sow_weights:  # Flax's kernels sow the weights in the module that they are given.
        keywords["module"] = SimpleNamespace(sow=lambda _, __, weights: sown.append(weights))
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        for name in ("mask", "bias", "dropout_rng"):
            if keywords.get(name) is not None and name not in parameters:
                raise TypeError(f"this call needs an attention_fn with the argument `{name}`")
        keywords = {name: value for name, value in keywords.items() if name in parameters}
    attended = kernel(*qkv, **keywords)
    if attended.shape[:3] != query.shape[:3]:
        raise ValueError("attention_fn changed the number of examples, queries or heads")
    return attended, sown[0] if sown else None


def attend(
    call: Call,
    heads: int,
    params: LayerParams,
    inputs: Inputs,
    rng: Array | None,
    cache: Cache | None = None,
    fuse: bool = False,
) -> tuple[Array, Cache | None, Array | None]:
    """Compute the first `heads` heads, and zero those past each query's count in `inputs.heads`.

    Return the output, the next cache and, if the call sows them, the attention weights.
    """
    layer, total, counts, gates = call.layer, call.layer.num_heads, inputs.heads, inputs.gates
    if cache and heads < total:  # A later query may use any head, so all of them are cached.
        heads, counts = total, jnp.minimum(counts, heads)
    project = partial(affine, multiply=partial(matmul, precision=layer.precision))
    query, key, value = _project_inputs(params, inputs, heads, project, fuse)
    if "query_ln" in params:
        query = _normalise(query, params["query_ln"]["scale"])
        key = _normalise(key, params["key_ln"]["scale"])
    start = cache["cache_index"] if cache else 0
    if layer.position_fn:
        query = _add_positions(layer.position_fn, query, inputs.positions, start)
        key = _add_positions(layer.position_fn, key, inputs.positions, start)
    if cache:
        cache = update_cache(cache, cached_key=key, cached_value=value)
        cache = {**cache, "cache_index": cache["cache_index"] + key.shape[1]}
        key, value = (cache[name].astype(query.dtype) for name in ("cached_key", "cached_value"))

    # The mask, the bias and the dropout mask have four axes, of which the second is the heads.
    inputs = jax.tree.map(lambda x: x[:, : query.shape[2]] if x.ndim == 4 else x, inputs)
    weights: Array | None
    if call.attention_fn is None:
        attended, weights = _own_kernel(call, [query, key, value], inputs)
    else:
        attended, weights = _user_kernel(call.attention_fn, call, [query, key, value], inputs, rng)
    if counts is not None:
        attended = mask_heads(attended, counts)
    out = _projection(params, "out", inputs.queries.dtype)
    output = combine_heads(attended, out, heads, gates, project)
    if weights is None or not call.sow_weights:
        return output, cache, None

    weights = jnp.pad(weights[:, :heads], ((0, 0), (0, total - heads), (0, 0), (0, 0)))
    weights = mask_heads(weights.swapaxes(1, 2), total if counts is None else counts)
    if gates is not None:
        weights = jnp.where(gates[..., None] == 0, 0, weights)
    return output, cache, weights.swapaxes(1, 2)
