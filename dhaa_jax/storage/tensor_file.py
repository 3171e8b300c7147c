"""A model's arrays as the named tensors of model.safetensors; docs/models.md lists the names."""

import math
import mmap
import os
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
import safetensors

from dhaa_jax.model.matrices import Int8Matrix, exactly_in_int8, quantised, release_pages
from dhaa_jax.model.model import LEXICON_BYTES, WORD_FILTER_BYTES, Calibration, Model
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.model.weights import Adapters, LoraAdapter, Weights, assemble, named_arrays

Precision = Literal["float32", "float16", "int8"]
_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I8": "i1", "U8": "u1"}
_WORD_LISTS = {"words": WORD_FILTER_BYTES, "lexicon": LEXICON_BYTES}


class TensorError(Exception):
    """The reason why a file's tensors are not those of its model."""


def _is_matrix(name: str) -> bool:
    return name.endswith((".kernel", "embedding", "output"))


def _rounded(name: str, array: Any, spec: ModelSpec, precision: Precision) -> Any:
    """One weight array in a precision. A matrix that int8 holds exactly is always in int8."""
    if isinstance(array, Int8Matrix):
        return array
    array = np.asarray(array, np.float32)
    if _is_matrix(name):
        # In a Firefox model, the embeddings of each language have their own step.
        parts = np.split(array, [spec.output_size] if name == "embedding" else [])
        if exact := exactly_in_int8(*parts):
            return exact
        if precision == "int8":
            return quantised(array)
    if precision == "float16" and np.abs(array).max() <= np.finfo(np.float16).max:
        return array.astype(np.float16)
    return array


def tensors_of(model: Model, precision: Precision) -> dict[str, np.ndarray]:
    """All of a model's arrays by their names in the file, with the weights in `precision`."""
    weights = named_arrays(model.stored_weights)
    arrays = {name: _rounded(name, array, model.spec, precision) for name, array in weights}
    for name in "calibration", *_WORD_LISTS:
        arrays.update(named_arrays(getattr(model, name), name))
    for heads, adapters in model.adapters.items():
        for name, adapter in adapters.items():
            arrays.update(named_arrays(adapter, f"corrections.{heads}.{name}"))
    for name, array in list(arrays.items()):
        if isinstance(array, Int8Matrix):
            arrays[name], arrays[f"{name}.step"] = array.values, array.steps[:, None]
            arrays.update(named_arrays(array.column_steps, f"{name}.column_step"))
    return {name: np.ascontiguousarray(array) for name, array in arrays.items()}


def _mapped(stream: BinaryIO) -> Any:
    """A file's bytes. Windows gets a copy, since it would not replace or delete a mapped file."""
    if os.name == "nt":
        return stream.read()
    return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)


def _is_finite(array: np.ndarray) -> bool:
    """A NaN or an infinity shows in the extremes, which take no memory to find."""
    if array.dtype == np.float16:  # NumPy compares these slowly, so compare their bits.
        positive, negative = array.view(np.int16), array.view(np.uint16)
        return bool(positive.max(initial=0) < 0x7C00 and negative.max(initial=0) < 0xFC00)
    return math.isfinite(array.min(initial=0)) and math.isfinite(array.max(initial=0))


class TensorFile:
    """An open safetensors file, whose matrices are given as read-only views of its mapping.

    The library's own loader would copy the tensors, so here it only reads and checks the header.
    """

    def __init__(self, stream: BinaryIO) -> None:
        self._tensors: dict[str, np.ndarray] = {}
        try:
            data = _mapped(stream)
            offset = 8 + int.from_bytes(data[:8], "little")  # The tensors follow with no gaps.
            with safetensors.safe_open(Path(stream.name), "numpy") as header:
                for name in header.offset_keys():
                    entry = header.get_slice(name)
                    shape, dtype = entry.get_shape(), _DTYPES[entry.get_dtype()]
                    tensor = np.frombuffer(data, dtype, math.prod(shape), offset)
                    self._tensors[name], offset = tensor.reshape(shape), offset + tensor.nbytes
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise TensorError(f"it is not safetensors of floats and bytes ({error})") from None

    def _size(self, name: str) -> int:
        return np.size(self._tensors.get(name, ()))

    def _fetch(self, name: str, shape: tuple[int, ...], dtype: type = np.float32) -> Any:
        """Check one array. A matrix keeps its stored type, and any other is copied in `dtype`."""
        array = self._tensors.get(name)
        if array is None or array.shape != shape:
            raise TensorError(f"it has no {name} of shape {list(shape)}")
        if array.dtype == np.int8 and _is_matrix(name):
            return self._with_steps(name, array)
        is_usable = array.dtype in (np.float16, np.float32) and array.flags.aligned
        if not (is_usable and _is_matrix(name)):
            array = array.astype(dtype)
        if not _is_finite(array):
            raise TensorError(f"{name} is not finite")
        release_pages(array)
        return array

    def _with_steps(self, name: str, values: np.ndarray) -> Int8Matrix:
        steps, column_steps = self._fetch(f"{name}.step", (len(values), 1))[:, 0], None
        largest = float(np.abs(steps).max())
        if f"{name}.column_step" in self._tensors:
            column_steps = self._fetch(f"{name}.column_step", values.shape[1:])
            largest *= max(1, float(np.abs(column_steps).max()))
        if largest > 1e36:
            raise TensorError(f"{name} cannot be scaled by its step")
        return Int8Matrix(values, steps, column_steps)

    def _adapters(self, heads: int, weights: Weights) -> Adapters:
        adapters: Adapters = {}
        for name, array in named_arrays(weights):
            stored = f"corrections.{heads}.{name}"
            if stored in self._tensors:
                adapters[name] = self._fetch(stored, array.shape)
            elif f"{stored}.left" in self._tensors and _is_matrix(name):
                inputs, outputs = array.shape
                rank = self._size(f"{stored}.left") // inputs
                adapters[name] = LoraAdapter(
                    self._fetch(f"{stored}.scale", (inputs,)),
                    self._fetch(f"{stored}.left", (inputs, rank)),
                    self._fetch(f"{stored}.right", (rank, outputs)),
                )
        return adapters

    def model_fields(self, spec: ModelSpec) -> dict[str, Any]:
        """Those fields of a `Model` that are arrays."""
        quantiles = max(2, self._size("calibration.quantiles"))
        calibration = Calibration(
            self._fetch("calibration.scale", (2,), float),
            self._fetch("calibration.quantiles", (quantiles,), float),
        )
        weights = assemble(spec, self._fetch)
        fields = {"weights": weights, "calibration": calibration}
        for name, size in _WORD_LISTS.items():
            if name in self._tensors:
                fields[name] = self._fetch(name, (size,), np.uint8)
        tiers = {heads: self._adapters(heads, weights) for heads in spec.tiers[:-1]}
        return fields | {"adapters": {heads: found for heads, found in tiers.items() if found}}
