"""The training pairs as token ids, kept in a run's folder so that resuming need not read them."""

import mmap
import shutil
import zlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from dhaa_jax.data.batching.encoding import EncodedPairs, MappedIds
from dhaa_jax.errors import warn

_SIDES = "sources", "targets"
_BLOCK = 2**24


class _Index(msgspec.Struct):
    """The schema of index.json, which is written last."""

    stamp: str
    checksums: dict[str, int]


def _checksum(file: Path) -> int:
    checksum = 0
    with file.open("rb") as stream:
        while block := stream.read(_BLOCK):
            checksum = zlib.crc32(block, checksum)
    return checksum


def remove_corpus(folder: Path) -> None:
    """Delete what `save_corpus` wrote."""
    shutil.rmtree(folder, ignore_errors=True)


def save_corpus(folder: Path, stamp: str, pairs: EncodedPairs, knowledge: Any) -> None:
    """Keep the pairs, and what augmentation has learned from them, under the data's `stamp`.

    A run can read its corpus again, so a failure is only a warning.
    """
    remove_corpus(folder)
    try:
        folder.mkdir()
        for name in _SIDES:
            getattr(pairs, name).save(folder / f"{name}.ids")
            np.save(folder / f"{name}-lengths.npy", getattr(pairs, name).lengths)
        if pairs.weights is not None:
            np.save(folder / "weights.npy", pairs.weights)
        (folder / "knowledge.json").write_bytes(msgspec.json.encode(knowledge))
        index = _Index(stamp, {file.name: _checksum(file) for file in folder.iterdir()})
        (folder / "index.json").write_bytes(msgspec.json.encode(index))
    except OSError as error:
        remove_corpus(folder)
        warn(f"{folder} could not be written: {error.strerror}; resuming will read the corpus")


def _ids(folder: Path, side: str) -> MappedIds:
    with (folder / f"{side}.ids").open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return MappedIds(mapping, np.load(folder / f"{side}-lengths.npy"))


def load_corpus(folder: Path, stamp: str, kind: type) -> tuple[EncodedPairs, Any] | None:
    """The pairs, and the knowledge as the type `kind`; None if they are damaged or stale."""
    try:
        index = msgspec.json.decode((folder / "index.json").read_bytes(), type=_Index)
        files = [file for file in folder.iterdir() if file.name in index.checksums]
        if index.stamp != stamp or index.checksums != {f.name: _checksum(f) for f in files}:
            return None
        weights = np.load(folder / "weights.npy") if "weights.npy" in index.checksums else None
        knowledge: Any = msgspec.json.decode((folder / "knowledge.json").read_bytes(), type=kind)
        return EncodedPairs(_ids(folder, "sources"), _ids(folder, "targets"), weights), knowledge
    except (OSError, ValueError, msgspec.DecodeError):
        return None
