"""Formats 3 and 4: a model as model.json, model.safetensors and vocab.model; see docs/models.md."""

import hashlib
import json
import math
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import msgspec
import numpy as np
import safetensors.numpy

from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import (
    LEXICON_BYTES,
    WORD_FILTER_BYTES,
    Allocation,
    Calibration,
    Confidence,
    Languages,
    Model,
    Provenance,
    SearchDefaults,
    SpeedPreset,
    StoredModel,
    TextLimits,
)
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.model.weights import Int8Matrix, LoraAdapter, assemble, named_arrays
from dhaa_jax.text.files.reading import read_bytes
from dhaa_jax.text.files.writing import atomic_write, new_folder
from dhaa_jax.text.mapped_vocabulary import open_vocabulary
from dhaa_jax.text.vocabulary import Vocabulary

FORMAT_VERSION = 4
MANIFEST, WEIGHTS, VOCABULARY = "model.json", "model.safetensors", "vocab.model"
MAX_MANIFEST = 2**20
_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I8": "i1", "U8": "u1"}


class _Manifest(msgspec.Struct, kw_only=True):
    """The schema of model.json. Unknown top-level fields, from later releases, are ignored."""

    format_version: int
    spec: ModelSpec
    allocation: Allocation
    limits: TextLimits
    languages: Languages
    search: SearchDefaults
    provenance: Provenance
    speed_presets: tuple[SpeedPreset, ...] = msgspec.field(default=(), name="ladder")
    confidence: Confidence | None = msgspec.field(default=None, name="estimator")
    sha256: dict[str, str]


_SECTIONS = _Manifest.__struct_fields__[1:-1]


def is_model(folder: Path) -> bool:
    """Whether a folder holds a model of format 3 or 4, even one that has lost some of its files."""
    return (folder / MANIFEST).is_file() or (folder / WEIGHTS).is_file()


def _sha256(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def _manifest_checksum(text: str | bytes) -> str:
    """Hash a manifest's content, ignoring its formatting and the user-editable `search`."""
    fields = json.loads(text, parse_int=float)
    del fields["search"]
    fields["sha256"].pop(MANIFEST, None)
    return _sha256(json.dumps(fields, sort_keys=True).encode())


def _as_int8(name: str, matrix: np.ndarray, spec: ModelSpec) -> dict[str, np.ndarray] | None:
    """A matrix as int8 values and a step for each row, if that loses nothing.

    It does for one that was imported from int8, where each side's embeddings have their own step.
    """
    if not name.endswith(("kernel", "embedding")):
        return None
    parts = np.split(matrix, [spec.output_size] if name == "embedding" else [])
    largest = [np.abs(part).max(initial=1e-30) for part in parts]
    step = np.repeat(largest, list(map(len, parts))).astype(np.float32)[:, None] / 127
    with np.errstate(invalid="ignore"):
        values = np.rint(matrix / step).astype(np.int8, order="C")
    return {name: values, f"{name}.step": step} if np.array_equal(values * step, matrix) else None


def save_model(model: Model, folder: Path, dtype: type[np.floating] = np.float32) -> None:
    """Write the three files, with the weights in `dtype`, or in int8 where that is exact."""
    arrays: dict[str, np.ndarray] = {}
    for name, x in named_arrays(model.weights):
        arrays |= _as_int8(name, x, model.spec) or {name: np.ascontiguousarray(x, dtype)}
    arrays |= dict(named_arrays(model.calibration, "calibration"))
    arrays |= dict(named_arrays(model.words, "words")) | dict(
        named_arrays(model.lexicon, "lexicon")
    )
    for heads, adapters in model.adapters.items():
        for name, adapter in adapters.items():
            arrays |= dict(named_arrays(adapter, f"corrections.{heads}.{name}"))
    files = {WEIGHTS: safetensors.numpy.save(arrays), VOCABULARY: model.vocabulary.proto}
    for name, data in files.items():
        atomic_write(folder / name, data)
    _write_manifest(folder, model, {name: _sha256(data) for name, data in files.items()})


def _write_manifest(folder: Path, model: Any, checksums: dict[str, str]) -> None:
    keys = zip(_SECTIONS, _Manifest.__struct_encode_fields__[1:-1], strict=True)
    sections = {key: msgspec.to_builtins(getattr(model, name)) for name, key in keys}
    manifest = {"format_version": FORMAT_VERSION, **sections, "sha256": checksums}
    checksums[MANIFEST] = _manifest_checksum(json.dumps(manifest))
    atomic_write(folder / MANIFEST, json.dumps(manifest, indent=2, ensure_ascii=False) + "\n")


def save_measurements(folder: Path, model: Model) -> None:
    """Rewrite only a stored model's speed presets and confidence, with those of `model`."""
    manifest = _read_manifest(folder / MANIFEST)
    manifest.speed_presets, manifest.confidence = model.speed_presets, model.confidence
    _write_manifest(folder, manifest, manifest.sha256)


def _damaged(file: Path, cause: object) -> DhaaError:
    return DhaaError(f"{file} is damaged: {cause}; restore a copy")


def _read_manifest(file: Path) -> _Manifest:
    text = read_bytes(file, MAX_MANIFEST + 1)
    if len(text) > MAX_MANIFEST:
        raise _damaged(file, f"it is over the limit of {MAX_MANIFEST:,} bytes")
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _damaged(file, f"it is cut off or is not JSON ({error})") from None
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise newer_format(file, version)
    try:
        if isinstance(fields, dict) and "search" in fields:
            msgspec.convert(fields["search"], SearchDefaults)
    except msgspec.ValidationError as error:
        raise DhaaError(f"{file}: correct its `search` section: {error}") from None
    if isinstance(fields, dict) and "confidence" in fields:
        # The six weights that were stored under this name go with the first six features.
        fields.setdefault("estimator", fields["confidence"])
    try:
        manifest = msgspec.convert(fields, _Manifest)
    except msgspec.ValidationError as error:
        raise _damaged(file, error) from None
    if _manifest_checksum(text) != manifest.sha256.get(MANIFEST):
        raise _damaged(file, "its checksum does not match, and only `search` may be edited")
    if manifest.allocation.budget < manifest.spec.lowest_budget:
        raise _damaged(file, "its budget is below the lowest tier")
    return manifest


def newer_format(file: Path, version: int) -> DhaaError:
    """The error for a file from a later release."""
    return DhaaError(
        f"{file} has format version {version}, and this release reads up to {FORMAT_VERSION}; "
        "upgrade dhaa-jax"
    )


def _read_checked(file: Path, manifest: _Manifest) -> memoryview:
    try:
        data = np.fromfile(file, np.uint8).data  # NumPy asks for huge pages, which fill faster.
    except OSError as error:
        raise DhaaError(f"{file}: {error.strerror}") from None
    if _sha256(data) != manifest.sha256.get(file.name):
        cause = "its checksum does not match, so it is cut off, changed, or from another model"
        raise _damaged(file, cause)
    return data


def _stored_arrays(file: Path, manifest: _Manifest) -> dict[str, np.ndarray]:
    """A safetensors file's arrays, as views of the bytes whose checksum was verified.

    The library's own loader would copy them. Here it only parses and validates the header.
    """
    data, arrays = _read_checked(file, manifest), {}
    offset = 8 + int.from_bytes(data[:8], "little")  # The arrays follow the header with no gaps.
    try:
        with safetensors.safe_open(file, "numpy") as header:
            for name in header.offset_keys():
                entry = header.get_slice(name)
                shape, dtype = entry.get_shape(), _DTYPES[entry.get_dtype()]
                arrays[name] = np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
                offset += arrays[name].nbytes
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise _damaged(file, f"it is not safetensors of floats and bytes ({error})") from None
    return arrays


def _is_finite(array: np.ndarray) -> bool:
    """A NaN or an infinity shows in the extremes, which take no memory to find."""
    if array.dtype == np.float16:  # NumPy compares these slowly, so compare their bits
        positive, negative = array.view(np.int16), array.view(np.uint16)
        return bool(positive.max(initial=0) < 0x7C00 and negative.max(initial=0) < 0xFC00)
    return math.isfinite(array.min(initial=0)) and math.isfinite(array.max(initial=0))


def _read_arrays(file: Path, manifest: _Manifest) -> dict[str, Any]:
    arrays = _stored_arrays(file, manifest)

    def fetch(name: str, shape: tuple[int, ...], dtype: type = np.float32) -> Any:
        """Take one array. The weights' large matrices stay views of the file, in its type."""
        if name not in arrays or arrays[name].shape != shape:
            raise _damaged(file, f"it has no {name} of shape {list(shape)}")
        array, is_matrix = arrays.pop(name), name.endswith((".kernel", "embedding", "output"))
        if array.dtype == np.int8:
            step = fetch(f"{name}.step", (shape[0], 1))
            if len(shape) != 2 or np.abs(step).max() > 1e36:
                raise _damaged(file, f"{name} cannot be scaled by its step")
            matrix = Int8Matrix(array, step[:, 0])
            return matrix if is_matrix else np.asarray(matrix, dtype)
        if not (is_matrix and array.dtype in (np.float16, np.float32) and array.flags.aligned):
            array = array.astype(dtype)
        if not _is_finite(array):
            raise _damaged(file, f"{name} is not finite")
        return array

    count = max(2, np.size(arrays.get("calibration.quantiles", ())))
    scale = fetch("calibration.scale", (2,), float)
    calibration = Calibration(scale, fetch("calibration.quantiles", (count,), float))
    sizes = {"words": WORD_FILTER_BYTES, "lexicon": LEXICON_BYTES}
    filters = {name: fetch(name, (n,), np.uint8) for name, n in sizes.items() if name in arrays}
    weights = assemble(manifest.spec, fetch)

    def adapter(name: str, inputs: int, outputs: int) -> LoraAdapter:
        rank = np.size(arrays.get(f"{name}.left", ())) // inputs
        shapes = {"scale": (inputs,), "left": (inputs, rank), "right": (rank, outputs)}
        return LoraAdapter(*(fetch(f"{name}.{part}", shape) for part, shape in shapes.items()))

    kernels = {name: x.shape for name, x in named_arrays(weights) if name.endswith(".kernel")}
    adapters = {
        heads: {k: adapter(f"corrections.{heads}.{k}", *shape) for k, shape in kernels.items()}
        for heads in manifest.spec.tiers[:-1]
        if any(name.startswith(f"corrections.{heads}.") for name in arrays)
    }
    return {"weights": weights, "calibration": calibration, "adapters": adapters, **filters}


def _read_vocabulary(file: Path, manifest: _Manifest) -> Vocabulary:
    content = bytes(_read_checked(file, manifest))
    try:
        vocabulary = open_vocabulary(content)
    except (RuntimeError, ValueError, KeyError, BadZipFile):
        raise _damaged(file, "it is not a SentencePiece model") from None
    spec = manifest.spec
    ids = msgspec.structs.astuple(spec.special_ids)[:4]
    if len(vocabulary) != spec.vocab_size or not all(0 <= i < spec.vocab_size for i in ids):
        raise _damaged(file, f"its size does not fit the spec in {MANIFEST}")
    return vocabulary


def load_model(folder: Path) -> Model:
    """Load and verify a model's three files, none of which can hold code."""
    manifest = _read_manifest(folder / MANIFEST)
    return StoredModel(
        **{name: getattr(manifest, name) for name in _SECTIONS},
        **_read_arrays(folder / WEIGHTS, manifest),
        vocabulary=_read_vocabulary(folder / VOCABULARY, manifest),
    )


def write_compactly(model: Model, folder: Path) -> None:
    """Write a model with float16 weights, or float32 ones if float16 cannot hold them."""
    largest = max(np.abs(array).max() for _, array in named_arrays(model.weights))
    save_model(model, folder, np.float16 if largest <= np.finfo("f2").max else np.float32)


def export_model(model: Model, out: Path) -> None:
    """Write a model to a new folder, atomically."""
    with new_folder(out) as staging:
        write_compactly(model, staging)
