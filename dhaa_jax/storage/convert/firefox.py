"""Mapping the files of a Firefox translation model, or of Marian itself, to a spec and weights."""

import re
import reprlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import yaml

from dhaa_jax.algorithm.budget import default_tiers
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.model.weights import assemble
from dhaa_jax.storage.convert.families import PretrainedModel
from dhaa_jax.storage.convert.marian_files import read_bytes, read_tensors
from dhaa_jax.text.languages import Langs
from dhaa_jax.text.mapped_vocabulary import StackedVocabulary

_CONFIG, _MAX_CONFIG_BYTES, _MAX_VOCABULARY_BYTES = "special:model.yml", 2**16, 2**26
_MODEL_NAME = re.compile(r"(?!lex\.|pytorch_model|.*\.optimizer\.).*\.(bin|npz)")
# The values that each setting may have. The first is assumed where an old file lacks the setting.
_SUPPORTED: dict[str, tuple[Any, ...]] = {
    "type": ("transformer",),
    "transformer-decoder-autoreg": ("rnn", "self-attention"),
    "transformer-preprocess": ("", "d"),
    "transformer-postprocess": ("dan", "an"),
    "transformer-postprocess-emb": ("d", ""),
    "transformer-postprocess-top": ("", "d"),
    "transformer-ffn-activation": ("relu", "swish"),
    "transformer-ffn-depth": (2,),
    "transformer-decoder-ffn-depth": (0, 2),
    "transformer-tied-layers": ([],),
    "transformer-rnn-projection": (False,),
    "transformer-no-projection": (False,),
    "transformer-no-bias": (False,),
    "transformer-no-affine": (False,),
    "transformer-train-position-embeddings": (False,),
    "transformer-disable-position-embeddings": (False,),
    "layer-normalization": (False,),
    "output-omit-bias": (False,),
    "right-left": (False,),
}
# Marian's names for each part's kernel and bias, after those of its layer and block.
_LINEARS = {
    "query": ("Wq", "bq"),
    "key": ("Wk", "bk"),
    "value": ("Wv", "bv"),
    "out": ("Wo", "bo"),
    "up": ("W1", "b1"),
    "down": ("W2", "b2"),
    "candidate": ("W", None),
    "forget": ("Wf", "bf"),
}
_BLOCKS = {"self_attention": "self", "cross_attention": "context", "feed_forward": "ffn"}


def _files(folder: Path, pattern: str | re.Pattern[str]) -> list[Path]:
    """The files whose names match without any .gz. An unpacked file goes before its archive."""
    names = {file.name.removesuffix(".gz"): file for file in sorted(folder.iterdir())[::-1]}
    return [
        file
        for name, file in sorted(names.items())
        if re.fullmatch(pattern, name) and file.is_file() and not name.startswith(".")
    ]


def model_file(folder: Path) -> Path | None:
    """The folder's Marian weight file, unless it has none or is a model for transformers."""
    if not folder.is_dir() or (folder / "config.json").exists():
        return None
    files = _files(folder, _MODEL_NAME)
    if len(files) > 1:
        raise DhaaError(f"{folder} has both {files[0].name} and {files[1].name}; keep one in it")
    return files[0] if files else None


def named_languages(file: Path) -> Langs | None:
    """The languages in a name such as model.enes.intgemm.alphas.bin."""
    match = re.match(r"model\.([a-z]{2})([a-z]{2})\.intgemm", file.name)
    return (match[1], match[2]) if match else None


def _vocabulary(folder: Path, shared: bool) -> StackedVocabulary:
    """Read the one or two SentencePiece models. With `shared` embeddings, two must be the same."""
    files = _files(folder, r".*\.spm")
    if len(files) != 1 or files[0].name.startswith(("src", "trg")):
        sides = _files(folder, r"(src|source).*\.spm"), _files(folder, r"(trg|target).*\.spm")
        if [len(side) for side in sides] != [1, 1]:
            raise DhaaError("it needs one vocab.spm, or a srcvocab.spm and a trgvocab.spm")
        files = [side[0] for side in sides]
    protos = [read_bytes(file, _MAX_VOCABULARY_BYTES) for file in files]
    if shared and protos[0] != protos[-1]:
        raise DhaaError("its weights are for one vocabulary, but it has two that differ")
    try:
        return StackedVocabulary.of(protos[-1], None if shared else protos[0])
    except (RuntimeError, ValueError):
        names = " or ".join(file.name for file in files)
        raise DhaaError(f"{names} is not a SentencePiece model with an end marker") from None


def _config(tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    """Take the settings out of the tensors, and refuse those of any other network."""
    text = tensors.pop(_CONFIG, np.zeros(0)).tobytes().rstrip(b"\0")
    try:
        given = yaml.safe_load(text) if len(text) <= _MAX_CONFIG_BYTES else None
    except (yaml.YAMLError, ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise DhaaError(f"its weights' settings, {_CONFIG}, are missing or damaged")
    supported = dict(_SUPPORTED)
    if given.get("transformer-decoder-autoreg", "rnn") == "rnn":
        supported["dec-cell"] = ("ssru",)
    config = {key: values[0] for key, values in supported.items()} | given
    for key, values in supported.items():
        if config[key] not in values:
            raise DhaaError(f"its {key}, {reprlib.repr(config[key])}, is not supported")
    if not (config.get("tied-embeddings") or config.get("tied-embeddings-all")):
        raise DhaaError("its output layer is not tied to its embeddings, which is not supported")
    return config


def _embedding(tensors: dict[str, np.ndarray], vocabulary: StackedVocabulary) -> np.ndarray:
    """Take the embeddings out of the tensors, in the order of the vocabulary's ids.

    Marian's decoder starts from no embedding at all, so the start token's row is zero.
    """
    names = ["Wemb"] if "Wemb" in tensors else ["decoder_Wemb", "encoder_Wemb"]
    target, *source = tables = [tensors.pop(name) for name in names]
    if any(table.ndim != 2 for table in tables):
        raise DhaaError("its embeddings are no matrix")
    if tuple(map(len, tables)) != vocabulary.side_sizes:
        rows = " and ".join(f"{len(table):,}" for table in tables[::-1])
        pieces = " and ".join(f"{size:,}" for size in vocabulary.side_sizes[::-1])
        raise DhaaError(f"its weights are for {rows} pieces, but its vocabulary has {pieces}")
    return np.concatenate([target, np.zeros_like(target[:1]), *source])


def _spec(
    config: dict[str, Any], vocabulary: StackedVocabulary, width: int, ff_width: int
) -> ModelSpec:
    keys = "transformer-heads", "enc-depth", "dec-depth"
    heads, encoder_layers, decoder_layers = (msgspec.convert(config[key], int) for key in keys)
    if heads < 1 or width < 4 or width % heads:
        raise DhaaError(f"its width of {width} cannot be divided among {heads} heads")
    guided = config.get("transformer-guided-alignment-layer", "last")
    half = width // 2
    fields = {
        "vocab_size": len(vocabulary),
        "target_vocab_size": vocabulary.side_sizes[0],
        "width": width,
        "ff_width": ff_width,
        "heads": heads,
        "head_width": width // heads,
        "encoder_layers": encoder_layers,
        "decoder_layers": decoder_layers,
        "decoder": "ssru" if config["transformer-decoder-autoreg"] == "rnn" else "attention",
        "guided_layer": (decoder_layers if guided == "last" else int(guided)) - 1,
        "tiers": default_tiers(heads),
        "scope": "blocks",
        "special_ids": dict(zip(("pad", "unk", "bos", "eos"), vocabulary.special_ids, strict=True)),
        "norm": {"kind": "layer", "epsilon": 1e-6},
        "activation": config["transformer-ffn-activation"],
        # Marian's rates are 10000^(-i / (half - 1)), where ours are base^(-i / half).
        "positions": {"base": 10_000 ** (half / (half - 1))},
        "output_bias": True,
    }
    return msgspec.convert(fields, ModelSpec)


def tensor_names(spec: ModelSpec, path: str) -> list[str]:
    """Marian's names for the tensors that make up one of our arrays; none for an array of zeros."""
    if path == "output_bias":
        return ["decoder_ff_logit_out_b"]
    stack, _, layer, block, part, *leaf = path.split(".")
    recurs = (stack, block, spec.decoder) == ("decoder", "self_attention", "ssru")
    prefix = f"{stack}_l{int(layer) + 1}_{'rnn' if recurs else _BLOCKS[block]}"
    if part == "norm":
        after = "ffn" if recurs or block == "feed_forward" else "Wo"
        return [f"{prefix}_{after}_ln_scale", f"{prefix}_{after}_ln_bias"]
    kernel, bias = _LINEARS[part]
    name = bias if leaf == ["bias"] else kernel
    return [f"{prefix}_{name}"] if name else []


def read_firefox(file: Path) -> PretrainedModel:
    """Read a Marian weight file, with the SentencePiece models that lie beside it."""
    tensors = read_tensors(file)
    config = _config(tensors)
    vocabulary = _vocabulary(file.parent, shared="Wemb" in tensors)
    arrays = {"embedding": _embedding(tensors, vocabulary)}
    width, ff_width = arrays["embedding"].shape[1], tensors["encoder_l1_ffn_b1"].size
    spec = _spec(config, vocabulary, width, ff_width)

    def convert(path: str, shape: tuple[int, ...]) -> np.ndarray:
        if path not in arrays:
            parts = [tensors.pop(name) for name in tensor_names(spec, path)]
            array = np.concatenate(parts) if parts else np.zeros((1, *shape))
            arrays[path] = array[0] if array.shape == (1, *shape) else array
        return arrays[path]

    assemble(spec, convert)
    if tensors:
        raise DhaaError(f"its weights hold {min(tensors)!r}, for which its settings have no place")
    return PretrainedModel(spec, vocabulary, convert)
