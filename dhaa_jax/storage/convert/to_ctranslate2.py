"""Writing a model at one fixed width for CTranslate2."""

import json
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from dhaa_jax.errors import DhaaError, extra
from dhaa_jax.model.model import Model
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.model.weights import (
    Attention,
    Linear,
    Stack,
    fuse_linears,
    select_units,
    truncate_to_heads,
)
from dhaa_jax.text.files.writing import new_folder


def _fill(norm: Any, scale: np.ndarray, specs: list[Any], maps: list[Linear]) -> None:
    if scale.ndim == 2:
        norm.gamma, norm.beta = scale
    else:
        norm.gamma = scale
    for ct2, (kernel, bias) in zip(specs, maps, strict=True):
        ct2.weight = np.ascontiguousarray(kernel.T)
        if bias.any():
            ct2.bias = np.array(bias)


def _original_head_order(stack: Stack, spec: ModelSpec) -> Stack:
    """Undo pruning's reordering of heads, since CTranslate2's layers share one position bias."""
    orders = {}
    for i, layer in enumerate(stack.layers):
        assert isinstance(layer.self_attention, Attention)
        if (table := layer.self_attention.relative) is not None:
            orders["self", i] = np.lexsort(table)
    return select_units(stack, spec, lambda b: orders.get((b.kind, b.layer), slice(None)))


def _fill_stack(ct2: Any, stack: Stack, spec: ModelSpec, length: int) -> None:
    if spec.positions.kind == "sinusoidal":
        ct2.position_encodings.encodings = spec.position_table(length)
    if stack.norm is not None:
        ct2.layer_norm.gamma = stack.norm
    for layer, (attention, cross, feed) in zip(ct2.layer, stack.layers, strict=True):
        assert isinstance(attention, Attention)
        maps = [fuse_linears(attention.query, attention.key, attention.value), attention.out]
        _fill(layer.self_attention.layer_norm, attention.norm, layer.self_attention.linear, maps)
        if attention.relative is not None:
            layer.self_attention.relative_attention_bias = np.ascontiguousarray(attention.relative)
            distance = np.int32(spec.positions.max_distance)
            layer.self_attention.relative_attention_max_distance = distance
        if cross:
            maps = [cross.query, fuse_linears(cross.key, cross.value), cross.out]
            _fill(layer.attention.layer_norm, cross.norm, layer.attention.linear, maps)
        linears, maps = [layer.ffn.linear_0, layer.ffn.linear_1], [feed.up, feed.down]
        if feed.gate:
            linears, maps = [*linears, layer.ffn.linear_0_noact], [*maps, feed.gate]
        _fill(layer.ffn.layer_norm, feed.norm, linears, maps)


def export_ctranslate2(model: Model, heads: int, out: Path, quantization: str) -> None:
    """Write a new folder in which every sentence gets `heads` heads within the model's scope."""
    specs = extra("ctranslate2", "ctranslate2", "export").specs
    spec, decoder_heads = model.spec, model.spec.decoder_heads(heads)
    if spec.decoder == "ssru":
        raise DhaaError("this model's decoder is an SSRU, which CTranslate2 cannot run")
    if spec.router:
        raise DhaaError("CTranslate2 cannot run a routed model; share it with --format dhaa")
    if spec.target_vocab_size:
        raise DhaaError("a model imported from Marian's own files is not exported to CTranslate2")
    if spec.block_widths and heads < spec.heads:
        raise DhaaError(
            "this model's layers keep different numbers of heads, which CTranslate2 cannot run; "
            "leave out --heads"
        )
    weights = deepcopy(model.weights)  # CTranslate2 quantises arrays in place.
    activation = "GELUTanh" if spec.activation == "gelu_tanh" else spec.activation.upper()
    common = {
        "rms_norm": spec.norm.kind == "rms",
        "head_dim": spec.head_width,
        "activation": specs.Activation[activation],
        "pre_norm": not spec.post_norm,
        "relative_attention_bias": spec.positions.kind == "relative",
        "ffn_glu": spec.gated,
    }
    encoder = specs.TransformerEncoderSpec(spec.encoder_layers, heads, **common)
    decoder = specs.TransformerDecoderSpec(spec.decoder_layers, decoder_heads, **common)
    # At least the 1,024 tokens to which CTranslate2 cuts its input by default.
    length = max(1024, model.limits.longest_output(model.limits.max_length))
    for ct2_stack, stack, used in (
        (encoder, weights.encoder, heads),
        (decoder, weights.decoder, decoder_heads),
    ):
        stack = _original_head_order(stack, spec) if spec.block_widths else stack
        _fill_stack(ct2_stack, truncate_to_heads(stack, spec, used), spec, length)
    encoder.embeddings[0].weight = decoder.embeddings.weight = weights.embedding
    decoder.projection.weight = weights.table
    if weights.output_bias is not None:
        decoder.projection.bias = weights.output_bias

    ct2 = specs.TransformerSpec(encoder, decoder)
    ct2.config.add_source_eos = True
    ct2.config.layer_norm_epsilon = spec.norm.epsilon
    pieces, ids = model.vocabulary.pieces(), spec.special_ids
    ct2.config.bos_token = ct2.config.decoder_start_token = pieces[ids.bos]
    ct2.config.eos_token, ct2.config.unk_token = pieces[ids.eos], pieces[ids.unk]
    ct2.register_source_vocabulary(pieces)
    ct2.register_target_vocabulary(pieces)
    ct2.validate()
    ct2.optimize(quantization=quantization)
    with new_folder(out) as staging:
        ct2.save(str(staging))
        for name, content in model.vocabulary.files().items():
            (staging / name).write_bytes(content)
        if spec.prefix:
            (staging / "prefix.json").write_text(json.dumps([pieces[i] for i in spec.prefix]))
