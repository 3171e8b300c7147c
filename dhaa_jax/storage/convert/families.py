"""Mapping the config and tensors of each pretrained family, Marian or T5, to a spec and weights."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from dhaa_jax.algorithm.budget import default_tiers
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.storage.convert.hub import Repository
from dhaa_jax.text.languages import Langs, known_language, language_tag, same_language
from dhaa_jax.text.mapped_vocabulary import MappedVocabulary
from dhaa_jax.text.vocabulary import Vocabulary

_ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "swish": "swish", "silu": "swish"}
_ACTIVATIONS |= {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}
_MARIAN_BLOCKS = {"self_attention": "self_attn", "cross_attention": "encoder_attn"}
_MARIAN_PARTS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "out": "out_proj"}
_T5_BLOCKS = {"self_attention": "SelfAttention", "cross_attention": "EncDecAttention"}


class PretrainedModel(NamedTuple):
    """An importer's result. `fetch(path, shape)` converts a tensor to the array at that path."""

    spec: ModelSpec
    vocabulary: Vocabulary
    fetch: Callable[[str, tuple[int, ...]], np.ndarray]


def _spec(fields: dict[str, Any], config: dict[str, Any], vocabulary: Vocabulary) -> ModelSpec:
    """Complete a family's `fields`, whose `activation` has its name in transformers."""
    if (activation := fields["activation"]) not in _ACTIVATIONS:
        raise DhaaError(f"its activation, {activation}, is not supported")
    pad, unk, _, eos = vocabulary.special_ids
    start = config.get("decoder_start_token_id", pad)
    common = {
        "vocab_size": len(vocabulary),
        "tiers": default_tiers(fields["heads"]),
        "scope": "blocks",
        "special_ids": {"pad": pad, "unk": unk, "bos": start, "eos": eos, "writes_unk": True},
        "activation": _ACTIVATIONS[activation],
    }
    return msgspec.convert(fields | common, ModelSpec)


def _tables(tensors: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Find the embedding table and the output layer's matrix, which may be the same array."""
    # Of tensors that share their memory, safetensors keeps only one name.
    names = "shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"
    shared = tensors[next((name for name in names if name in tensors), names[0])]
    return shared, tensors.get("lm_head.weight", shared)


def _marian_vocabulary(repository: Repository) -> MappedVocabulary:
    ids = repository.json("vocab.json")
    if sorted(ids.values()) != list(range(len(ids))):
        raise DhaaError("its vocab.json does not number its pieces from 0, each once")
    source, target = (repository.path(f"{side}.spm").read_bytes() for side in ("source", "target"))
    try:
        return MappedVocabulary.of(source, target, sorted(ids, key=ids.__getitem__))
    except RuntimeError:
        raise DhaaError("its source.spm or target.spm is not a SentencePiece model") from None


def stated_languages(repository: Repository) -> Langs | None:
    """The two languages in a Marian tokeniser's config, unless either is a group of languages."""
    if not repository.find(file := "tokenizer_config.json"):
        return None
    config = repository.json(file)
    tags = (language_tag(str(config.get(f"{side}_lang") or "")) for side in ("source", "target"))
    source, target = (tag and known_language(tag) for tag in tags)
    return (source, target) if source and target else None


def target_token(repository: Repository, language: str) -> str:
    """The token, such as >>ara<<, that asks a Marian model for a language; "" if there is none."""
    pieces = repository.json("vocab.json") if repository.find("vocab.json") else {}
    tokens = (piece for piece in pieces if piece.startswith(">>") and piece.endswith("<<"))
    return next((token for token in tokens if same_language(token[2:-2], language)), "")


def marian(repository: Repository, config: dict[str, Any]) -> PretrainedModel:
    """Read a Marian model, such as one of OPUS-MT."""
    if not config.get("share_encoder_decoder_embeddings", True):
        raise DhaaError("it has a vocabulary for each side, which is not supported")
    sizes = "ffn_dim", "attention_heads"
    if any(config[f"encoder_{size}"] != config[f"decoder_{size}"] for size in sizes):
        raise DhaaError("its encoder and decoder differ in width, which is not supported")
    vocabulary, heads = _marian_vocabulary(repository), config["encoder_attention_heads"]
    tensors = {name.removeprefix("model."): x for name, x in repository.tensors().items()}
    shared, head = _tables(tensors)
    if config.get("tie_word_embeddings") is not False:
        head = shared  # Old conversions hold an `lm_head` that was never trained.
    scaled = config.get("scale_embedding", False)
    fields = {
        "width": config["d_model"],
        "ff_width": config["encoder_ffn_dim"],
        "heads": heads,
        "head_width": config["d_model"] // heads,
        "encoder_layers": config["encoder_layers"],
        "decoder_layers": config["decoder_layers"],
        "norm": {"kind": "layer", "epsilon": 1e-5},  # PyTorch's default
        "activation": config.get("activation_function", "gelu"),
        "tied": bool(scaled) and np.array_equal(head, shared),
        "output_bias": True,
    }
    spec = _spec(fields, config, vocabulary)

    def fetch(path: str, shape: tuple[int, ...]) -> np.ndarray:
        if path == "embedding":
            return shared.astype(np.float32) / np.float32(1 if scaled else spec.width**0.5)
        if path == "output":
            return head
        if path == "output_bias":
            return tensors.get("final_logits_bias", np.zeros(shape)).ravel()
        stack, _, layer, block, part, *kind = path.split(".")
        at, hf_name = f"{stack}.layers.{layer}", _MARIAN_BLOCKS.get(block, "final")
        if part == "norm":
            return np.stack([tensors[f"{at}.{hf_name}_layer_norm.{x}"] for x in ("weight", "bias")])
        name = {"up": "fc1", "down": "fc2"}.get(part) or f"{hf_name}.{_MARIAN_PARTS[part]}"
        return tensors[f"{at}.{name}.{'bias' if kind == ['bias'] else 'weight'}"].T

    return PretrainedModel(spec, vocabulary, fetch)


def t5(repository: Repository, config: dict[str, Any]) -> PretrainedModel:
    """Read a T5 or flan-T5 model, without the sentinel ids that follow SentencePiece's.

    T5 scales neither its embeddings nor its attention scores, and scales its output only if that is
    tied. All three are folded into the weights.
    """
    vocabulary = Vocabulary.read(repository.path("spiece.model"))
    tensors, size = repository.tensors(), len(vocabulary)
    shared, head = _tables(tensors)
    scaled = config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True))
    feed = config.get("feed_forward_proj", "relu")
    named = "gelu_new" if feed == "gated-gelu" else feed.removeprefix("gated-")
    fields = {
        "width": config["d_model"],
        "ff_width": config["d_ff"],
        "heads": config["num_heads"],
        "head_width": config["d_kv"],
        "encoder_layers": config["num_layers"],
        "decoder_layers": config.get("num_decoder_layers") or config["num_layers"],
        "norm": {"epsilon": config.get("layer_norm_epsilon", 1e-6)},
        "activation": config.get("dense_act_fn", named),
        "positions": {
            "kind": "relative",
            "buckets": config.get("relative_attention_num_buckets", 32),
            "max_distance": config.get("relative_attention_max_distance", 128),
        },
        "gated": feed.startswith("gated-"),
        "tied": bool(scaled) and np.array_equal(head, shared),
    }
    spec = _spec(fields, config, vocabulary)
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
        last = 2 if stack == "decoder" else 1  # the feed-forward block's place in its layer
        place = {"self_attention": 0, "cross_attention": 1}.get(block, last)
        at = f"{stack}.block.{layer}.layer.{place}"
        if part == "norm":
            return weight(f"{at}.layer_norm")
        if block in _T5_BLOCKS:
            unscaled = np.float32(spec.head_width**0.5 if part == "query" else 1)
            return weight(f"{at}.{_T5_BLOCKS[block]}.{part[0]}").T * unscaled
        hf_name = {"up": "wi_0" if spec.gated else "wi", "gate": "wi_1", "down": "wo"}[part]
        return weight(f"{at}.DenseReluDense.{hf_name}").T

    return PretrainedModel(spec, vocabulary, fetch)
