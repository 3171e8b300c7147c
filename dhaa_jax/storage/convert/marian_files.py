"""Reading Marian's weight files: its binary container, as Firefox ships it, and its .npz.

Every size in a header is checked against the file's real length before it is used.
"""

import gzip
import io
import math
import struct
import warnings
import zipfile
import zlib
from pathlib import Path

import numpy as np

from dhaa_jax.errors import DhaaError

MAX_BYTES = 2**31
_MAX_ITEMS, _MAX_NAME, _MAX_RANK = 10_000, 256, 4
_GZIP, _ZIP, _VERSION_1 = b"\x1f\x8b", b"PK\x03\x04", struct.pack("<Q", 1)
_PLAIN_TYPES = {0x0404: "<f4", 0x0402: "<f2", 0x0101: "i1"}
_INT8 = 0x4101  # int8 values, and then the float32 by which they were multiplied
_CUT_OFF = "it is cut off, or its header is damaged"


def read_bytes(file: Path, limit: int, starts: tuple[bytes, ...] = (b"",)) -> bytes:
    """The content of a file, gzipped or not, which must begin with one of `starts`.

    A gzipped file is measured first, so that a damaged or oversized one is never held in memory.
    """
    try:
        with file.open("rb") as raw:
            gzipped = raw.peek(2).startswith(_GZIP)
            stream = gzip.GzipFile(fileobj=raw) if gzipped else raw
            if not stream.read(8).startswith(starts):
                raise DhaaError(f"{file.name} is not a Marian model, in .bin or .npz form")
            size = stream.seek(limit + 1) if gzipped else stream.seek(0, io.SEEK_END)
            if size > limit:
                raise DhaaError(f"{file.name} is over the limit of {limit:,} bytes")
            stream.seek(0)
            return stream.read(size)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise DhaaError(f"{file.name} is cut off or damaged; download it again") from None
    except OSError as error:
        raise DhaaError(f"{file.name}: {error.strerror}") from None


def _dequantised(name: str, shape: tuple[int, ...], block: memoryview) -> np.ndarray:
    """Decode an int8 tensor. All but embeddings are stored transposed, whatever `shape` says."""
    count = math.prod(shape)
    (multiplier,) = struct.unpack_from("<f", block, count)
    if not 1e-30 < multiplier < 1e30:
        raise DhaaError(f"the scale of {name!r} is impossible")
    # The step is rounded to 17 bits. Its product with a value of 7 bits is then exact in float32,
    # so saving the model finds the int8 values again.
    fraction, exponent = math.frexp(1 / multiplier)
    step = np.float32(math.ldexp(round(fraction * 2**17), exponent - 17))
    values = np.frombuffer(block, np.int8, count)
    return step * (values.reshape(shape) if "Wemb" in name else values.reshape(shape[::-1]).T)


def _binary_tensors(data: bytes) -> dict[str, np.ndarray]:
    view, position = memoryview(data), len(_VERSION_1)

    def take(size: int) -> memoryview:
        nonlocal position
        if (position := position + size) > len(view):
            raise DhaaError(_CUT_OFF)
        return view[position - size : position]

    (count,) = struct.unpack("<Q", take(8))
    if count > _MAX_ITEMS:
        raise DhaaError(f"its header lists {count:,} tensors, and the limit is {_MAX_ITEMS:,}")
    headers = list(struct.iter_unpack("<4Q", take(32 * count)))
    if any(name > _MAX_NAME or rank > _MAX_RANK for name, _, rank, _ in headers):
        raise DhaaError("its header is damaged")
    names = [bytes(take(size)).rstrip(b"\0").decode(errors="replace") for size, *_ in headers]
    shapes = [struct.unpack(f"<{rank}i", take(4 * rank)) for _, _, rank, _ in headers]
    take(*struct.unpack("<Q", take(8)))
    items = [
        (name, kind, shape, take(size))
        for name, shape, (_, kind, _, size) in zip(names, shapes, headers, strict=True)
    ]
    for name, kind, shape, block in items:
        if kind != _INT8 and kind not in _PLAIN_TYPES:
            raise DhaaError(f"{name!r} is packed as {kind:#x}, which is not Firefox's int8")
        # The low byte of a kind is the size of one value.
        needed = math.prod(shape) * (kind & 0xFF) + (4 if kind == _INT8 else 0)
        if min(shape, default=1) < 1 or needed > len(block):
            raise DhaaError(f"the shape of {name!r} does not fit its data")
    return {
        name: _dequantised(name, shape, block)
        if kind == _INT8
        else np.frombuffer(block, _PLAIN_TYPES[kind], math.prod(shape)).reshape(shape)
        for name, kind, shape, block in items
        if not name.endswith("_QuantMultA")  # fixed input scales; our engines measure each row
    }


def _npy(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    """Read one array. `np.load` would allocate whatever its header claims."""
    with archive.open(member) as stream, warnings.catch_warnings(action="ignore"):
        np.lib.format.read_magic(stream)
        shape, by_columns, dtype = np.lib.format.read_array_header_1_0(stream)
        size = member.file_size - stream.tell()
        if dtype.kind not in "fiu" or math.prod(shape) * dtype.itemsize != size:
            raise DhaaError(f"the shape or type of {member.filename!r} does not fit its data")
        values = np.frombuffer(stream.read(size), dtype)
        return values.reshape(shape, order="F" if by_columns else "C")


def _npz_tensors(data: bytes) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            if len(members) > _MAX_ITEMS or sum(m.file_size for m in members) > MAX_BYTES:
                raise DhaaError(f"it unpacks to over the limit of {MAX_BYTES:,} bytes")
            return {m.filename.removesuffix(".npy"): _npy(archive, m) for m in members}
    except DhaaError:
        raise
    except Exception:  # zipfile and NumPy's header parser raise many kinds
        raise DhaaError(_CUT_OFF) from None


def read_tensors(file: Path) -> dict[str, np.ndarray]:
    """A model file's tensors by name, with int8 matrices as float32 [inputs, outputs]."""
    data = read_bytes(file, MAX_BYTES, (_VERSION_1, _ZIP))
    try:
        return _npz_tensors(data) if data.startswith(_ZIP) else _binary_tensors(data)
    except DhaaError as error:
        raise DhaaError(f"{file.name}: {error}") from None
