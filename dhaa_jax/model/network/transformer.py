"""The encoder-decoder Transformer that a `ModelSpec` describes, over rows of packed sentences."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from dhaa_jax.algorithm.attention import Heads
from dhaa_jax.algorithm.projections import affine, matmul
from dhaa_jax.model.network.blocks import Context, PackedRows, TokenPolicy, Trace, run_stack
from dhaa_jax.model.network.matmul import bfloat16_matmul
from dhaa_jax.model.network.routers import own_policy
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.model.weights import Weights


def source_and_target(batch: Any) -> tuple[PackedRows, PackedRows]:
    """The source and target rows of a `Batch`."""
    return PackedRows(*batch.source.swapaxes(0, 1)), PackedRows(*batch.target.swapaxes(0, 1))


def with_ones(states: Array) -> Array:
    """Append a feature that is always 1, so that a table's last column acts as a bias."""
    return jnp.concatenate([states, jnp.ones((*states.shape[:-1], 1), states.dtype)], -1)


def output_layer(weights: Weights, states: Array) -> tuple[Array, Any]:
    """States and a table whose logits are `states @ table.T`. A bias is one more feature."""
    if weights.output_bias is None:
        return states, weights.table
    return with_ones(states), jnp.column_stack([weights.table, weights.output_bias])


@dataclass(frozen=True)
class Transformer:
    """Maps packed sources and target prefixes to states, which `output_layer` takes to logits.

    With `mixed_precision`, activations stay float32 but matmuls, the loss's included, use bfloat16.
    With `fused`, attention is cuDNN's.
    """

    spec: ModelSpec
    dropout_rate: float = 0.0
    mixed_precision: bool = False
    fused: bool = False

    def _run(self, name: str, weights: Weights, context: Context) -> tuple[Array, Trace]:
        project = partial(affine, multiply=bfloat16_matmul if self.mixed_precision else matmul)
        context = context._replace(dropout_rate=self.dropout_rate, project=project)
        limit = context.rows.tokens.shape[1]
        return run_stack(context, name, getattr(weights, name), weights.embedding, limit)

    def encode(self, weights: Weights, source: PackedRows, heads: Heads) -> Float[Array, "B S D"]:
        """The encoder's output."""
        context = Context(self.spec, source, heads, own_policy(self.spec))
        return context.in_rows(self._run("encoder", weights, context)[0])

    def __call__(
        self,
        weights: Weights,
        source: PackedRows,
        target: PackedRows,
        heads: Heads,
        seeds: Array | None = None,
        policy: TokenPolicy | None = None,
    ) -> tuple[Float[Array, "B T D"], Trace]:
        """The decoder's output at each target position, and what each block computed.

        `seeds` turns dropout on, and `policy` takes the place of the model's own.
        """
        context = Context(self.spec, source, heads, policy or own_policy(self.spec))
        context = context._replace(seeds=seeds, fused=self.fused)
        memory, encoder_trace = self._run("encoder", weights, context)
        heads = self.spec.decoder_heads(heads)
        context = context._replace(rows=target, heads=heads, memory=(memory, source.segments))
        states, decoder_trace = self._run("decoder", weights, context)
        return context.in_rows(states), encoder_trace | decoder_trace
