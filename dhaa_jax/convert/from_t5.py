"""T5 and flan-T5.

T5 scales neither its embeddings nor its attention scores, and scales its output only if that is
tied. All three are folded into the weights. Its sentinel ids, past SentencePiece's, are left out.
"""

from typing import Any

import msgspec
import numpy as np

from dhaa_jax.algorithm.budget import default_tiers
from dhaa_jax.convert.hub import PretrainedModel, Repository, activation
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.text.vocabulary import Vocabulary

_BLOCKS = {"self_attention": "SelfAttention", "cross_attention": "EncDecAttention"}


def t5(repository: Repository, config: dict[str, Any]) -> PretrainedModel:
    """Read the model that `config` describes."""
    vocabulary = Vocabulary.read(repository.path("spiece.model"))
    tensors, size = repository.tensors(), len(vocabulary)
    shared = tensors.get("shared.weight", tensors.get("encoder.embed_tokens.weight"))
    if shared is None:
        raise KeyError("shared.weight")
    head = tensors.get("lm_head.weight", shared)
    scaled = config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True))
    feed = config.get("feed_forward_proj", "relu")
    named = "gelu_new" if feed == "gated-gelu" else feed.removeprefix("gated-")
    pad, unk, _, eos = vocabulary.special_ids
    start = config.get("decoder_start_token_id", pad)
    fields = {
        "vocab_size": size,
        "width": config["d_model"],
        "ff_width": config["d_ff"],
        "heads": config["num_heads"],
        "head_width": config["d_kv"],
        "encoder_layers": config["num_layers"],
        "decoder_layers": config.get("num_decoder_layers") or config["num_layers"],
        "tiers": default_tiers(config["num_heads"]),
        "scope": "blocks",
        "special_ids": {"pad": pad, "unk": unk, "bos": start, "eos": eos, "writes_unk": True},
        "norm": {"epsilon": config.get("layer_norm_epsilon", 1e-6)},
        "activation": activation(config.get("dense_act_fn", named)),
        "positions": {
            "kind": "relative",
            "buckets": config.get("relative_attention_num_buckets", 32),
            "max_distance": config.get("relative_attention_max_distance", 128),
        },
        "gated": feed.startswith("gated-"),
        "tied": bool(scaled) and np.array_equal(head, shared),
    }
    spec = msgspec.convert(fields, ModelSpec)
    root = np.float32(spec.width**0.5)

    def weight(name: str) -> np.ndarray:
        return tensors[f"{name}.weight"].astype(np.float32)

    def fetch(path: str, shape: tuple[int, ...]) -> np.ndarray:
        match path.split("."):
            case ["embedding"]:
                return shared[:size].astype(np.float32) / root
            case ["output"]:
                return head[:size].astype(np.float32) / (root if scaled else 1)
            case [stack, "norm"]:
                return weight(f"{stack}.final_layer_norm")
            case [stack, *_, "relative"]:
                return weight(f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias")
            case [*_, "bias"]:
                return np.zeros(shape, np.float32)
        stack, _, layer, block, part, *_ = path.split(".")
        place = {"self_attention": 0, "cross_attention": 1}.get(block, 1 + (stack == "decoder"))
        at = f"{stack}.block.{layer}.layer.{place}"
        if part == "norm":
            return weight(f"{at}.layer_norm")
        if block in _BLOCKS:
            unscaled = np.float32(spec.head_width**0.5 if part == "query" else 1)
            return weight(f"{at}.{_BLOCKS[block]}.{part[0]}").T * unscaled
        hf_name = {"up": "wi_0" if spec.gated else "wi", "gate": "wi_1", "down": "wo"}[part]
        return weight(f"{at}.DenseReluDense.{hf_name}").T

    return PretrainedModel(spec, vocabulary, fetch)
