"""Reading the tensors that `torch.save` wrote, without PyTorch and without running their pickle.

Both layouts hold a pickle, in which each tensor is a view of a storage that is kept outside it.
Since PyTorch 1.6 they are members of a zip file. Before that, as in most of OPUS-MT, five pickles
were followed by the storages. A pickle may name only the few stand-ins of `_Unpickler`.
"""

import io
import math
import pickle
import pickletools
import zipfile
from collections import OrderedDict
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from dhaa_jax.errors import DhaaError

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
# A tensor takes about 30 instructions. This limit bounds the unpickler's memory and its nesting.
_MAX_INSTRUCTIONS, _MAX_PICKLE_BYTES = 60_000, 2**22
_STORAGE_TYPES: dict[str, Any] = {
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "BFloat16Storage": ml_dtypes.bfloat16,
    "DoubleStorage": "<f8",
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}


class _Storage(NamedTuple):
    key: str
    type_name: str


class _View(NamedTuple):
    """A tensor's place in its storage. The offset and the strides count elements."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    """An unpickler that imports nothing, and gives a `_View` for each tensor."""

    def find_class(self, module: str, name: str) -> Any:
        # The functions are made anew each time, since a pickle can set their attributes.
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *arguments: _View(*arguments[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name in _STORAGE_TYPES:
                return name
        raise DhaaError(f"holds more than weights ({f'{module}.{name}'[:80]}), and is not run")

    def persistent_load(self, pid: Any) -> _Storage:
        _, type_name, key, _, _, *partial_view = pid
        if any(partial_view):
            raise ValueError("a view of a storage, which PyTorch has not written since 0.4")
        return _Storage(key, type_name)


def _next_pickle(stream: IO[bytes]) -> Any:
    """Unpickle from the stream's position, and leave the stream at the end of that pickle."""
    start = stream.tell()
    data = io.BytesIO(stream.read(_MAX_PICKLE_BYTES))
    for opcode, argument, _ in islice(pickletools.genops(data), _MAX_INSTRUCTIONS):
        if opcode.name.endswith("PUT") and int(argument or 0) > _MAX_INSTRUCTIONS:
            break
        if opcode.name == "STOP":
            stream.seek(start + data.tell())
            return _Unpickler(io.BytesIO(data.getvalue())).load()
    raise ValueError("the pickle is too large")


def _read_zip(path: Path) -> tuple[Any, dict[str, bytes]]:
    with zipfile.ZipFile(path) as archive:
        # PyTorch does not compress, and weights hardly can be.
        if sum(member.file_size for member in archive.infolist()) > 2 * path.stat().st_size:
            raise ValueError("the members are larger than the file")
        members = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    if members.get("byteorder", b"little") != b"little":
        raise DhaaError("is big-endian, which is not supported")
    storages = {name.removeprefix("data/"): data for name, data in members.items()}
    return _next_pickle(io.BytesIO(members["data.pkl"])), storages


def _read_legacy(stream: IO[bytes], size: int) -> tuple[Any, dict[str, bytes]]:
    if _next_pickle(stream) != _LEGACY_MAGIC:
        raise ValueError("the magic number is wrong")
    _protocol, _system, views, keys = (_next_pickle(stream) for _ in range(4))
    types = dict(view.storage for view in views.values())
    storages = {}
    for key in keys:
        elements = int.from_bytes(stream.read(8), "little")
        length = elements * np.dtype(_STORAGE_TYPES[types[key]]).itemsize
        if length > size - stream.tell():
            raise ValueError("a storage is longer than the file")
        storages[key] = stream.read(length)
    return views, storages


def _array(view: _View, storages: dict[str, bytes]) -> np.ndarray:
    data, dtype = storages[view.storage.key], np.dtype(_STORAGE_TYPES[view.storage.type_name])
    if 0 in view.shape:
        return np.zeros(view.shape, dtype)
    numbers = view.offset, *view.shape, *view.strides
    if not all(isinstance(number, int) and 0 <= number <= len(data) for number in numbers):
        raise ValueError("a size is out of range")
    if math.prod(view.shape) * dtype.itemsize > len(data):
        raise ValueError("a tensor is larger than its storage")
    # NumPy refuses a view that reaches outside its buffer.
    strides = [stride * dtype.itemsize for stride in view.strides]
    return np.ndarray(view.shape, dtype, data, view.offset * dtype.itemsize, strides)


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    """Read a file's tensors by name. An error's message is worded to follow the file's name."""
    with path.open("rb") as stream:
        try:
            is_zip = stream.read(4) == b"PK\3\4"
            stream.seek(0)
            views, data = _read_zip(path) if is_zip else _read_legacy(stream, path.stat().st_size)
            return {str(name): _array(view, data) for name, view in views.items()}
        except DhaaError:
            raise
        except Exception:  # a damaged pickle can raise nearly any kind
            raise DhaaError("is cut off or damaged, or is not a file of PyTorch weights") from None
