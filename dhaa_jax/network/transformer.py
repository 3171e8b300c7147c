"""A pre-norm encoder-decoder Transformer with one embedding table for input and output.

A row holds several sentences end to end. `segments` numbers them from 1, with 0 for padding,
and no token attends outside its own sentence.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from dhaa_jax.algorithm.attention import Heads, computed_heads
from dhaa_jax.algorithm.multi_head import Matmul, affine, multi_head_attention
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.network.dropout import dropout
from dhaa_jax.network.embedding import embed
from dhaa_jax.network.folded import folded_attention
from dhaa_jax.network.products import rounded_matmul, tuned_matmul

Params: TypeAlias = dict[str, Any]
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": nn.relu,
    "gelu": partial(nn.gelu, approximate=False),
    "swish": nn.swish,
}


class PackedRows(NamedTuple):
    """Packed sentences of one language."""

    tokens: Int[Array, "B T"]
    segments: Int[Array, "B T"]
    positions: Int[Array, "B T"]


def source_and_target(batch: Any) -> tuple[PackedRows, PackedRows]:
    """The source and target rows of a `data.batches.Batch`."""
    return PackedRows(*batch.source.swapaxes(0, 1)), PackedRows(*batch.target.swapaxes(0, 1))


def same_sentence(queries: Int[Array, "B T"], keys: Int[Array, "B S"]) -> Bool[Array, "B 1 T S"]:
    """Which pairs of positions belong to one sentence."""
    return queries[:, None, :, None] == keys[:, None, None, :]


def rms_norm(
    x: Float[Array, "... D"], scale: Float[Array, "D"], epsilon: float
) -> Float[Array, "... D"]:
    """scale * x / sqrt(mean(x^2) + epsilon), computed in float32."""
    y = x.astype(jnp.float32)
    y = y * lax.rsqrt(jnp.square(y).mean(-1, keepdims=True) + epsilon)
    return (y * jnp.broadcast_to(scale, y.shape)).astype(x.dtype)


class RMSNorm(nn.Module):
    """`rms_norm` with a learned scale."""

    spec: ModelSpec

    @nn.compact
    def __call__(self, x: Float[Array, "B T D"]) -> Float[Array, "B T D"]:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:], jnp.float32)
        return rms_norm(x, scale, self.spec.norm.epsilon)


class Dense(nn.Module):
    """`affine` with learned weights, from the inputs that are given to the first `used` outputs."""

    inputs: int
    outputs: int
    matmul: Matmul

    @nn.compact
    def __call__(self, x: Float[Array, "B T I"], used: int) -> Float[Array, "B T used"]:
        init = nn.initializers.lecun_normal()
        kernel = self.param("kernel", init, (self.inputs, self.outputs), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.outputs,), jnp.float32)
        return affine(x, kernel[: x.shape[-1], :used], bias[:used], self.matmul)


def mask_units(x: Float[Array, "B T F"], spec: ModelSpec, heads: Heads) -> Array:
    """Zero the feed-forward units past each example's count; the fast path has none to zero."""
    if isinstance(heads, int) or spec.scope != "blocks":
        return x
    units = spec.ff_units(jnp.reshape(heads, (-1, 1, 1)))
    return jnp.where(jnp.arange(x.shape[-1])[None, None] < units, x, 0)


class AttentionBlock(nn.Module):
    """Attention of x to `memory`, or to itself."""

    spec: ModelSpec
    matmul: Matmul
    training: bool

    def _sow_weights(self, weights: Array) -> Array:
        """Keeps the weights only for a caller who makes `intermediates` mutable."""
        self.sow("intermediates", "weights", weights)
        return weights

    @nn.compact
    def __call__(self, x: Array, memory: Array | None, mask: Array, heads: Heads) -> Array:
        spec = self.spec
        x = RMSNorm(spec, name="norm")(x)
        memory = x if memory is None else memory
        if self.training and spec.head_width >= spec.width:
            return folded_attention(self.variables["params"], x, memory, mask, heads)
        return multi_head_attention(
            (x, memory, memory),
            heads,
            mask,
            num_heads=spec.heads,
            head_width=spec.head_width,
            out_features=spec.width,
            matmul=self.matmul,
            on_weights=self._sow_weights,
        )


class FeedForwardBlock(nn.Module):
    """The position-wise network."""

    spec: ModelSpec
    matmul: Matmul

    @nn.compact
    def __call__(self, x: Float[Array, "B T D"], heads: Heads) -> Float[Array, "B T D"]:
        spec = self.spec
        units = spec.ff_units(computed_heads(heads, spec.heads))
        x = RMSNorm(spec, name="norm")(x)
        x = Dense(spec.width, spec.ff_width, self.matmul, name="up")(x, units)
        x = mask_units(ACTIVATIONS[spec.activation](x), spec, heads)
        return Dense(spec.ff_width, spec.width, self.matmul, name="down")(x, spec.width)


class LayerStack(nn.Module):
    """The encoder or, given the encoder's output as `memory`, the decoder."""

    spec: ModelSpec
    layers: int
    dropout_rate: float
    matmul: Matmul

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "B T D"],
        mask: Bool[Array, "B 1 T T"],
        heads: Heads,
        seeds: Array | None,
        memory: Float[Array, "B S D"] | None = None,
        memory_mask: Bool[Array, "B 1 T S"] | None = None,
    ) -> Float[Array, "B T D"]:
        attention = partial(AttentionBlock, self.spec, self.matmul, seeds is not None)

        def drop(y: Array, site: str) -> Array:
            return dropout(y, self.dropout_rate, seeds, f"{self.name}/{site}")

        def residual(x: Array, block: nn.Module, *args: Any) -> Array:
            return x + drop(block(x, *args), str(block.name))

        x = drop(x.astype(self.spec.dtype), "input")
        for i in range(self.layers):
            x = residual(x, attention(name=f"self_{i}"), None, mask, heads)
            if memory is not None:
                x = residual(x, attention(name=f"cross_{i}"), memory, memory_mask, heads)
            x = residual(x, FeedForwardBlock(self.spec, self.matmul, name=f"feed_{i}"), heads)
        return RMSNorm(self.spec, name="norm")(x)


class Transformer(nn.Module):
    """Maps packed sources and target prefixes to states; logits are `states @ embedding.T`.

    If `rounded`, a float32 network multiplies by its weights in bfloat16, and so does its loss.
    """

    spec: ModelSpec
    dropout_rate: float = 0.0
    rounded: bool = False

    def setup(self) -> None:
        spec = self.spec
        init, shape = nn.initializers.normal(spec.width**-0.5), (spec.vocab_size, spec.width)
        self.embedding = self.param("embedding", init, shape, jnp.float32)
        matmul = rounded_matmul if self.rounded else tuned_matmul
        self.encoder = LayerStack(spec, spec.encoder_layers, self.dropout_rate, matmul)
        self.decoder = LayerStack(spec, spec.decoder_layers, self.dropout_rate, matmul)

    def _embed(self, rows: PackedRows) -> Float[Array, "B T D"]:
        return embed(self.spec, self.embedding, rows.tokens, rows.positions, rows.tokens.shape[1])

    def encode(
        self, source: PackedRows, heads: Heads, seeds: Array | None = None
    ) -> Float[Array, "B S D"]:
        """The encoder's output."""
        mask = same_sentence(source.segments, source.segments)
        return self.encoder(self._embed(source), mask, heads, seeds)

    def __call__(
        self, source: PackedRows, target: PackedRows, heads: Heads, seeds: Array | None = None
    ) -> Float[Array, "B T D"]:
        """The decoder's output at each target position; `seeds` turns dropout on."""
        memory = self.encode(source, heads, seeds)
        causal = jnp.tri(target.tokens.shape[1], dtype=bool)[None, None]
        return self.decoder(
            self._embed(target),
            same_sentence(target.segments, target.segments) & causal,
            self.spec.decoder_heads(heads),
            seeds,
            memory,
            same_sentence(target.segments, source.segments),
        )

    @nn.nowrap
    def initial_params(self, seed: int) -> Params:
        """Fresh weights."""
        rows = PackedRows(*jnp.zeros((3, 1, 1), jnp.int32))
        init = jax.jit(lambda key: self.init(key, rows, rows, self.spec.heads)["params"])
        return init(jax.random.key(seed))
