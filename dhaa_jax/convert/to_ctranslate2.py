"""Writing a model at one fixed width for CTranslate2."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from dhaa_jax.errors import DhaaError
from dhaa_jax.formats.writing import new_folder
from dhaa_jax.model.model import Model
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.model.weights import Linear, Stack, fused, narrowed, selected


def _fill(norm: Any, scale: np.ndarray, specs: list[Any], maps: list[Linear]) -> None:
    if scale.ndim == 2:
        norm.gamma, norm.beta = scale
    else:
        norm.gamma = scale
    for spec, (kernel, bias) in zip(specs, maps, strict=True):
        spec.weight = np.ascontiguousarray(kernel.T)
        if bias.any():
            spec.bias = np.array(bias)


def _in_one_order(stack: Stack, spec: ModelSpec) -> Stack:
    """CTranslate2 gives all layers the first one's relative bias, so ranking must be undone."""
    orders = {}
    for i, layer in enumerate(stack.layers):
        if (table := layer.self_attention.relative) is not None:
            orders["self", i] = np.lexsort(table)
    return selected(stack, spec, lambda block: orders.get((block.kind, block.layer), slice(None)))


def _fill_stack(spec: Any, stack: Stack, ours: ModelSpec, length: int) -> None:
    if ours.positions.kind == "sinusoidal":
        spec.position_encodings.encodings = ours.position_table(length)
    if stack.norm is not None:
        spec.layer_norm.gamma = stack.norm
    for layer, (own, cross, feed) in zip(spec.layer, stack.layers, strict=True):
        maps = [fused(own.query, own.key, own.value), own.out]
        _fill(layer.self_attention.layer_norm, own.norm, layer.self_attention.linear, maps)
        if own.relative is not None:
            layer.self_attention.relative_attention_bias = np.ascontiguousarray(own.relative)
            layer.self_attention.relative_attention_max_distance = np.int32(
                ours.positions.max_distance
            )
        if cross:
            maps = [cross.query, fused(cross.key, cross.value), cross.out]
            _fill(layer.attention.layer_norm, cross.norm, layer.attention.linear, maps)
        linears, maps = [layer.ffn.linear_0, layer.ffn.linear_1], [feed.up, feed.down]
        if feed.gate:
            linears, maps = [*linears, layer.ffn.linear_0_noact], [*maps, feed.gate]
        _fill(layer.ffn.layer_norm, feed.norm, linears, maps)


def export_ctranslate2(model: Model, heads: int, out: Path, quantization: str) -> None:
    """Write a new folder in which every sentence gets `heads` heads within the model's scope."""
    try:
        from ctranslate2 import specs
    except ImportError:
        raise DhaaError(
            "export needs CTranslate2: run pip install '.[ctranslate2]' in a clone of dhaa-jax"
        ) from None
    ours, weights, decoder_heads = model.spec, model.weights, model.spec.decoder_heads(heads)
    if ours.block_widths and heads < ours.heads:
        raise DhaaError(
            "this model's layers keep different numbers of heads, which CTranslate2 cannot run; "
            "leave out --heads"
        )
    common = {
        "rms_norm": ours.norm.kind == "rms",
        "head_dim": ours.head_width,
        "activation": specs.Activation[
            {"gelu_tanh": "GELUTanh"}.get(ours.activation, ours.activation.upper())
        ],
        "pre_norm": not ours.post_norm,
        "relative_attention_bias": ours.positions.kind == "relative",
        "ffn_glu": ours.gated,
    }
    encoder = specs.TransformerEncoderSpec(ours.encoder_layers, heads, **common)
    decoder = specs.TransformerDecoderSpec(ours.decoder_layers, decoder_heads, **common)
    # At least the 1,024 tokens to which CTranslate2 cuts its input by default.
    length = max(1024, model.limits.longest_output(model.limits.max_length))
    for theirs, stack, used in (
        (encoder, weights.encoder, heads),
        (decoder, weights.decoder, decoder_heads),
    ):
        stack = _in_one_order(stack, ours) if ours.block_widths else stack
        _fill_stack(theirs, narrowed(stack, ours, used), ours, length)
    encoder.embeddings[0].weight = decoder.embeddings.weight = weights.embedding
    decoder.projection.weight = weights.table
    if weights.output_bias is not None:
        decoder.projection.bias = weights.output_bias

    spec = specs.TransformerSpec(encoder, decoder)
    spec.config.add_source_eos = True
    spec.config.layer_norm_epsilon = ours.norm.epsilon
    pieces, ids = model.vocabulary.pieces(), ours.special_ids
    spec.config.bos_token = spec.config.decoder_start_token = pieces[ids.bos]
    spec.config.eos_token, spec.config.unk_token = pieces[ids.eos], pieces[ids.unk]
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    spec.validate()
    spec.optimize(quantization=quantization)
    with new_folder(out) as staging:
        spec.save(str(staging))
        for name, content in model.vocabulary.files().items():
            (staging / name).write_bytes(content)
        if ours.prefix:
            (staging / "prefix.json").write_text(json.dumps([pieces[i] for i in ours.prefix]))
