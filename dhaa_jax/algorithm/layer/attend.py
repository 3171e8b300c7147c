"""The layer's attention, on parameters laid out as Flax has them: masked, or in slices."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from dhaa_jax.algorithm.attention import mask_heads
from dhaa_jax.algorithm.layer.arguments import FlatInputs
from dhaa_jax.algorithm.layer.decoding import Cache, update_cache
from dhaa_jax.algorithm.layer.kernel import Kernel
from dhaa_jax.algorithm.layer.meshes import Placement
from dhaa_jax.algorithm.layer.slices import attend_in_slices
from dhaa_jax.algorithm.multi_head import Projection, affine, matmul, multi_head_attention

LayerParams: TypeAlias = Mapping[str, Mapping[str, Array]]

_NORM_EPSILON = 1e-6  # as in Flax's LayerNorm


def _projection(params: LayerParams, name: str, dtype: Any) -> Projection:
    kernel, bias = params[name]["kernel"].astype(dtype), params[name].get("bias")
    shape = (-1, kernel.shape[2]) if name == "out" else (len(kernel), -1)
    return kernel.reshape(shape), None if bias is None else bias.ravel()


@dataclass(frozen=True)
class Attention:
    """`sources` tells which of the distinct inputs the queries, keys and values come from."""

    layer: Any
    kernel: Kernel
    sources: tuple[int, ...]

    def _finished(self, x: Array, norm: Mapping[str, Array] | None, positions: Any) -> Array:
        """Apply any norm and any `position_fn` to queries or keys."""
        dtype, position_fn = x.dtype, self.layer.position_fn
        if norm:
            x = x.astype(jnp.promote_types(dtype, jnp.float32))
            x = jax.nn.standardize(x - x.mean(-1, keepdims=True), epsilon=_NORM_EPSILON)
            x = (x * norm["scale"][None, None, None]).astype(dtype)
        return position_fn(x, positions).astype(dtype) if position_fn else x

    def __call__(
        self,
        heads: int,
        params: LayerParams,
        flat: FlatInputs,
        rng: Array | None,
        gates: Array | None = None,
        cache: Cache | None = None,
        sow_weights: bool = False,
        fuse: bool = False,
    ) -> tuple[Array, Cache | None, Array | None]:
        """Attend with the first `heads` heads. Return the output, the cache and the weights."""
        total, counts, seen = self.layer.num_heads, flat.heads, list[Array]()
        if cache and heads < total:  # A later query may use any head, so all of them are cached.
            heads, counts = total, jnp.minimum(jnp.asarray(counts), heads)

        def attend(query: Array, key: Array, value: Array) -> Array:
            nonlocal cache
            norms = params.get("query_ln"), params.get("key_ln")
            query, key = map(self._finished, (query, key), norms, flat.positions or (None, None))
            if cache:
                cache = update_cache(cache, key, value)
                key, value = (cache[x].astype(query.dtype) for x in ("cached_key", "cached_value"))
            masks = jax.tree.map(lambda x: x[:, : query.shape[2]] if x.ndim == 4 else x, flat.masks)
            hook = seen.append if sow_weights else None
            attended = self.kernel(query, key, value, masks, rng, hook)
            return attended if counts is None else mask_heads(attended, counts)

        inputs, width = [flat.inputs[i] for i in self.sources], params["key"]["kernel"].shape[2]
        maps = [_projection(params, x, inputs[0].dtype) for x in ("query", "key", "value", "out")]
        project = partial(affine, multiply=partial(matmul, precision=self.layer.precision))
        output = multi_head_attention(maps, inputs, heads, attend, width, project, gates, fuse)
        if not seen:
            return output, cache, None
        weights = jnp.pad(seen[0][:, :heads], ((0, 0), (0, total - heads), (0, 0), (0, 0)))
        weights = mask_heads(weights.swapaxes(1, 2), total if counts is None else counts)
        weights = weights if gates is None else jnp.where(gates[..., None] == 0, 0, weights)
        return output, cache, weights.swapaxes(1, 2)

    def in_slices(
        self,
        placement: Placement,
        sizes: dict[int, int],
        is_exact: bool,
        params: LayerParams,
        flat: FlatInputs,
        rng: Any,
    ) -> Array:
        """Return the output, with each device's examples in slices of these sizes."""
        rows, is_custom = len(flat.inputs[0]), self.kernel.attention_fn is not None

        def attend(heads: int, params: Any, part: FlatInputs) -> Array:
            own_rng = rng if part.row_ids is None else jax.random.fold_in(rng, part.row_ids[0])
            try:
                return self(heads, params, part, own_rng, fuse=True)[0]
            except (TypeError, ValueError, AssertionError) as error:
                error.add_note(
                    "The layer gives attention_fn and position_fn some of the examples and heads "
                    "at a time. If yours needs them all, set fast_path=False."
                )
                raise

        if rng is not None and is_custom and not self.layer.broadcast_dropout:
            flat = flat._replace(row_ids=jnp.arange(rows))
        # A user's function may communicate, or close over an array whose gradient does.
        in_step = is_custom or self.layer.position_fn is not None
        function = partial(attend_in_slices, attend, sizes, is_exact, in_step)
        by_row = False, jax.tree.map(lambda x: len(x) == rows, flat)
        return placement.on_each_device(function, (params, flat), by_row)
