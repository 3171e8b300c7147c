"""A model's folder: model.json, model.safetensors and vocab.model. docs/models.md describes it.

One reader serves formats 3 to 5, since each of them only added to the one before. In formats 1 and
2 a model was a run's folder, which `lookup.open_model` gives to the reader of runs.
"""

import hashlib
import json
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile

import msgspec
import safetensors.numpy

from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import (
    Allocation,
    Confidence,
    Languages,
    LazyModel,
    Model,
    Provenance,
    SearchDefaults,
    SpeedPreset,
    TextLimits,
)
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.storage.tensor_file import Precision, TensorError, TensorFile, tensors_of
from dhaa_jax.text.files.reading import read_bytes
from dhaa_jax.text.files.writing import atomic_write, new_folder
from dhaa_jax.text.mapped_vocabulary import open_vocabulary
from dhaa_jax.text.vocabulary import Vocabulary

FORMAT_VERSION = 5
MANIFEST, WEIGHTS, VOCABULARY = "model.json", "model.safetensors", "vocab.model"
MAX_MANIFEST = 2**20
# The most memory that a loaded model takes: in JAX, or with every tier packed for the C++.
_BYTES_PER_PARAMETER = 7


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


_SECTIONS = _Manifest.__struct_fields__[1:-1]  # those that are fields of a `Model` too


def is_model(folder: Path) -> bool:
    """Whether a folder is a model's, even one that has lost some of its files."""
    return (folder / MANIFEST).is_file() or (folder / WEIGHTS).is_file()


def _manifest_checksum(text: str | bytes) -> str:
    """Hash a manifest's content, ignoring its formatting and the user-editable `search`."""
    fields = json.loads(text, parse_int=float)
    del fields["search"]
    fields["sha256"].pop(MANIFEST, None)
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _write_manifest(folder: Path, manifest: _Manifest) -> None:
    fields = msgspec.to_builtins(manifest)
    fields["sha256"][MANIFEST] = _manifest_checksum(json.dumps(fields))
    atomic_write(folder / MANIFEST, json.dumps(fields, indent=2, ensure_ascii=False) + "\n")


def save_model(model: Model, folder: Path, precision: Precision = "float32") -> None:
    """Write a model's three files. Matrices that are in int8 already stay as they are."""
    tensors = safetensors.numpy.save(tensors_of(model, precision))
    checksums = {}
    for name, data in (WEIGHTS, tensors), (VOCABULARY, model.vocabulary.proto):
        atomic_write(folder / name, data)
        checksums[name] = hashlib.sha256(data).hexdigest()
    sections = {name: getattr(model, name) for name in _SECTIONS}
    _write_manifest(folder, _Manifest(format_version=FORMAT_VERSION, sha256=checksums, **sections))


def export_model(model: Model, out: Path, precision: Precision = "float16") -> None:
    """Write a model to a new folder, atomically."""
    with new_folder(out) as staging:
        save_model(model, staging, precision)


def save_measurements(folder: Path, model: Model) -> None:
    """Rewrite only a stored model's speed presets and confidence, with those of `model`."""
    manifest = _read_manifest(folder / MANIFEST)
    manifest.speed_presets, manifest.confidence = model.speed_presets, model.confidence
    manifest.format_version = FORMAT_VERSION
    _write_manifest(folder, manifest)


def _damaged(file: Path, cause: object) -> DhaaError:
    return DhaaError(f"{file} is damaged: {cause}; restore a copy")


def newer_format(file: Path, version: int) -> DhaaError:
    """The error for a file from a later release."""
    return DhaaError(
        f"{file} has format version {version}, and this release reads up to {FORMAT_VERSION}; "
        "upgrade dhaa-jax"
    )


def _read_manifest(file: Path) -> _Manifest:
    text = read_bytes(file, MAX_MANIFEST + 1)
    if len(text) > MAX_MANIFEST:
        raise _damaged(file, f"it is over the limit of {MAX_MANIFEST:,} bytes")
    try:
        fields = msgspec.convert(json.loads(text), dict[str, Any])
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise _damaged(file, f"it is cut off or is not JSON ({error})") from None
    if isinstance(version := fields.get("format_version"), int) and version > FORMAT_VERSION:
        raise newer_format(file, version)
    try:
        msgspec.convert(fields.get("search", {}), SearchDefaults)
    except msgspec.ValidationError as error:
        raise DhaaError(f"{file}: correct its `search` section: {error}") from None
    # Older models have the weights of the estimator's first six features under another name.
    fields.setdefault("estimator", fields.get("confidence"))
    try:
        manifest = msgspec.convert(fields, _Manifest)
    except msgspec.ValidationError as error:
        raise _damaged(file, error) from None
    if _manifest_checksum(text) != manifest.sha256.get(MANIFEST):
        raise _damaged(file, "its checksum does not match, and only `search` may be edited")
    if manifest.allocation.budget < manifest.spec.lowest_budget:
        raise _damaged(file, "its budget is below the lowest tier")
    return manifest


@contextmanager
def _verified(file: Path, manifest: _Manifest) -> Iterator[BinaryIO]:
    """Open a file whose checksum is that in the manifest."""
    try:
        with file.open("rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() != manifest.sha256.get(file.name):
                cause = "it is cut off, changed, or from another model"
                raise _damaged(file, f"its checksum does not match, so {cause}")
            stream.seek(0)
            yield stream
    except TensorError as error:
        raise _damaged(file, error) from None
    except OSError as error:
        raise DhaaError(f"{file}: {error.strerror}") from None


def _read_vocabulary(file: Path, manifest: _Manifest) -> Vocabulary:
    with _verified(file, manifest) as stream:
        content = stream.read()
    try:
        vocabulary = open_vocabulary(content)
    except (RuntimeError, ValueError, KeyError, BadZipFile):
        raise _damaged(file, "it is not a SentencePiece model") from None
    size, special_ids = manifest.spec.vocab_size, msgspec.structs.astuple(manifest.spec.special_ids)
    if len(vocabulary) != size or not all(0 <= i < size for i in special_ids[:4]):
        raise _damaged(file, f"its size does not fit the spec in {MANIFEST}")
    return vocabulary


def _read_arrays(file: Path, manifest: _Manifest) -> dict[str, Any]:
    with _verified(file, manifest) as stream:
        return TensorFile(stream).model_fields(manifest.spec)


def load_model(folder: Path) -> Model:
    """Load and verify a model's three files, none of which can hold code."""
    manifest = _read_manifest(folder / MANIFEST)
    sections = {name: getattr(manifest, name) for name in _SECTIONS}
    with ThreadPoolExecutor(1) as pool:  # The weights are hashed while the vocabulary loads.
        arrays = pool.submit(_read_arrays, folder / WEIGHTS, manifest)
        vocabulary = _read_vocabulary(folder / VOCABULARY, manifest)
    return LazyModel(**sections, **arrays.result(), vocabulary=vocabulary)


class ModelSummary:
    """What a stored model says of itself, read without its weights."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._manifest = folder, _read_manifest(folder / MANIFEST)
        self.spec, self.languages = self._manifest.spec, self._manifest.languages
        self.speed_presets = self._manifest.speed_presets
        try:
            with safetensors.safe_open(folder / WEIGHTS, "numpy") as header:
                shapes = [header.get_slice(name).get_shape() for name in header.offset_keys()]
        except (OSError, safetensors.SafetensorError) as error:
            raise _damaged(folder / WEIGHTS, error) from None
        self.memory = _BYTES_PER_PARAMETER * sum(map(math.prod, shapes))

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The model's vocabulary."""
        return _read_vocabulary(self.folder / VOCABULARY, self._manifest)
