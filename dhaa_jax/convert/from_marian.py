"""Importing Marian models, such as those of OPUS-MT."""

from typing import Any

import msgspec
import numpy as np

from dhaa_jax.algorithm.budget import default_tiers
from dhaa_jax.convert.hub import PretrainedModel, Repository, activation
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.text.mapped_vocabulary import MappedVocabulary

_BLOCKS = {"self_attention": "self_attn", "cross_attention": "encoder_attn"}
_PARTS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "out": "out_proj"}
_NORM_EPSILON = 1e-5  # PyTorch's


def _vocabulary(repository: Repository) -> MappedVocabulary:
    ids = repository.json("vocab.json")
    if sorted(ids.values()) != list(range(len(ids))):
        raise DhaaError("its vocab.json does not number its pieces from 0, each once")
    sides = (repository.path(f"{side}.spm").read_bytes() for side in ("source", "target"))
    try:
        return MappedVocabulary.of(next(sides), next(sides), sorted(ids, key=ids.__getitem__))
    except RuntimeError:
        raise DhaaError("its source.spm or target.spm is not a SentencePiece model") from None


def marian(repository: Repository, config: dict[str, Any]) -> PretrainedModel:
    """Read the model that `config` describes."""
    if not config.get("share_encoder_decoder_embeddings", True):
        raise DhaaError("it has a vocabulary for each side, which is not supported")
    if any(
        config[f"encoder_{n}"] != config[f"decoder_{n}"] for n in ("ffn_dim", "attention_heads")
    ):
        raise DhaaError("its encoder and decoder differ in width, which is not supported")
    vocabulary, heads = _vocabulary(repository), config["encoder_attention_heads"]
    tensors = {name.removeprefix("model."): x for name, x in repository.tensors().items()}
    shared = tensors.get("shared.weight", tensors.get("encoder.embed_tokens.weight"))
    if shared is None:
        raise KeyError("shared.weight")
    head, scaled = tensors.get("lm_head.weight", shared), config.get("scale_embedding", False)
    pad, unk, _, eos = vocabulary.special_ids
    start = config.get("decoder_start_token_id", pad)
    fields = {
        "vocab_size": len(vocabulary),
        "width": config["d_model"],
        "ff_width": config["encoder_ffn_dim"],
        "heads": heads,
        "head_width": config["d_model"] // heads,
        "encoder_layers": config["encoder_layers"],
        "decoder_layers": config["decoder_layers"],
        "tiers": default_tiers(heads),
        "scope": "blocks",
        "special_ids": {"pad": pad, "unk": unk, "bos": start, "eos": eos, "writes_unk": True},
        "norm": {"kind": "layer", "epsilon": _NORM_EPSILON},
        "activation": activation(config.get("activation_function", "gelu")),
        "tied": bool(scaled) and np.array_equal(head, shared),
        "output_bias": True,
    }
    spec = msgspec.convert(fields, ModelSpec)

    def fetch(path: str, shape: tuple[int, ...]) -> np.ndarray:
        if path == "embedding":
            return shared.astype(np.float32) / np.float32(1 if scaled else spec.width**0.5)
        if path == "output":
            return head
        if path == "output_bias":
            return tensors.get("final_logits_bias", np.zeros(shape)).ravel()
        stack, _, layer, block, part, *kind = path.split(".")
        at, hf_name = f"{stack}.layers.{layer}", _BLOCKS.get(block, "final")
        if part == "norm":
            return np.stack([tensors[f"{at}.{hf_name}_layer_norm.{x}"] for x in ("weight", "bias")])
        name = {"up": "fc1", "down": "fc2"}.get(part) or f"{hf_name}.{_PARTS[part]}"
        return tensors[f"{at}.{name}.{'bias' if kind == ['bias'] else 'weight'}"].T

    return PretrainedModel(spec, vocabulary, fetch)
