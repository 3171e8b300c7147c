"""Weight matrices in the form in which a model's file holds them: in int8, and memory-mapped."""

import mmap
from dataclasses import dataclass
from typing import Any

import numpy as np

_TINY = np.float32(1e-15)  # keeps the steps of a row or column of zeros above zero


@dataclass(frozen=True)
class Int8Matrix:
    """A matrix whose entry (i, j) is `values[i, j] * steps[i] * column_steps[j]`.

    Without `column_steps`, that factor is 1. The matrix can be sliced like an array, and
    `np.asarray` gives it in float32.
    """

    values: np.ndarray
    steps: np.ndarray
    column_steps: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `values`."""
        return self.values.shape

    @property
    def size(self) -> int:
        """The number of weights."""
        return self.values.size

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> "Int8Matrix":
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        column_steps = None if self.column_steps is None else self.column_steps[columns]
        return Int8Matrix(self.values[index], self.steps[rows], column_steps)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        matrix = np.multiply(self.values, self.steps[..., None], dtype=dtype or np.float32)
        if self.column_steps is not None:
            matrix *= self.column_steps
        return matrix


def quantised(matrix: np.ndarray) -> Int8Matrix:
    """Round a float32 matrix to int8.

    Each column is first divided by its root mean square, since some of T5's are a hundred times
    as large as the others, and would leave those few bits.
    """
    column_steps = np.sqrt(np.square(matrix).mean(0)).clip(_TINY)
    balanced = matrix / column_steps
    steps = np.abs(balanced).max(1).clip(_TINY) / 127
    values = np.rint(balanced / steps[:, None]).astype(np.int8, order="C")
    return Int8Matrix(values, steps, column_steps)


def exactly_in_int8(*parts: np.ndarray) -> Int8Matrix | None:
    """Stack matrices into one, if each consists of multiples of one step, as Firefox's do."""
    largest = [np.abs(part).max(initial=1e-30) for part in parts]
    steps = np.repeat(largest, list(map(len, parts))).astype(np.float32) / 127
    matrix = np.concatenate(parts)
    with np.errstate(invalid="ignore"):
        rounded = Int8Matrix(np.rint(matrix / steps[:, None]).astype(np.int8, order="C"), steps)
    return rounded if np.array_equal(rounded, matrix) else None


def release_pages(matrix: np.ndarray | Int8Matrix) -> None:
    """If a matrix is a view of a mapped file, take that file's pages out of this process's memory.

    They stay in the system's file cache, and come back when they are next read.
    """
    owner: Any = matrix.values if isinstance(matrix, Int8Matrix) else matrix
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, memoryview) and isinstance(owner.obj, mmap.mmap):
        owner.obj.madvise(mmap.MADV_DONTNEED)
