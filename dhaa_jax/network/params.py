"""Converting between a model's typed weights and the parameter tree of Flax, Optax and Orbax."""

from typing import Any

import jax
import numpy as np

from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.model.weights import Attention, FeedForward, Layer, Linear, Stack, Weights
from dhaa_jax.network.transformer import Params


def _present(**entries: Any) -> Params:
    return {name: value for name, value in entries.items() if value is not None}


def to_params(spec: ModelSpec, weights: Weights) -> Params:
    """The parameters of `Transformer(spec)`, in which each head has an axis of its own."""
    heads = spec.heads, spec.head_width

    def into_heads(linear: Linear) -> Params:
        return {"kernel": linear.kernel.reshape(-1, *heads), "bias": linear.bias.reshape(heads)}

    def attention(block: Attention) -> Params:
        return {
            "norm": {"scale": block.norm},
            "query": into_heads(block.query),
            "key": into_heads(block.key),
            "value": into_heads(block.value),
            "out": {"kernel": block.out.kernel.reshape(*heads, -1), "bias": block.out.bias},
            **_present(relative=block.relative),
        }

    def stack(given: Stack) -> Params:
        tree: Params = {} if given.norm is None else {"norm": {"scale": given.norm}}
        for i, (self_attention, cross, (norm, up, down, gate)) in enumerate(given.layers):
            tree[f"self_{i}"] = attention(self_attention)
            if cross:
                tree[f"cross_{i}"] = attention(cross)
            linears = _present(up=up._asdict(), down=down._asdict(), gate=gate and gate._asdict())
            tree[f"feed_{i}"] = {"norm": {"scale": norm}, **linears}
        return tree

    return {
        "embedding": weights.embedding,
        "encoder": stack(weights.encoder),
        "decoder": stack(weights.decoder),
        **_present(output=weights.output, output_bias=weights.output_bias),
    }


def to_weights(spec: ModelSpec, params: Params) -> Weights:
    """The inverse of `to_params`, as float32 copies on the host."""
    params = jax.tree.map(lambda array: np.array(array, np.float32), params)

    def linear(tree: Params) -> Linear:
        return Linear(tree["kernel"].reshape(-1, tree["bias"].size), tree["bias"].ravel())

    def attention(tree: Params) -> Attention:
        query, key, value, out = (linear(tree[name]) for name in ("query", "key", "value", "out"))
        return Attention(tree["norm"]["scale"], query, key, value, out, tree.get("relative"))

    def layer(tree: Params, i: int, crosses: bool) -> Layer:
        feed = tree[f"feed_{i}"]
        gate = linear(feed["gate"]) if spec.gated else None
        ffn = FeedForward(feed["norm"]["scale"], linear(feed["up"]), linear(feed["down"]), gate)
        cross = attention(tree[f"cross_{i}"]) if crosses else None
        return Layer(attention(tree[f"self_{i}"]), cross, ffn)

    def stack(name: str, count: int) -> Stack:
        layers = [layer(params[name], i, name == "decoder") for i in range(count)]
        return Stack(layers, params[name].get("norm", {}).get("scale"))

    encoder, decoder = stack("encoder", spec.encoder_layers), stack("decoder", spec.decoder_layers)
    output, bias = params.get("output"), params.get("output_bias")
    return Weights(params["embedding"], encoder, decoder, output, bias)
