"""Packing sentences end to end into rows of a fixed length, which leaves almost no padding."""

from collections import deque

import numpy as np

from dhaa_jax.text.tokens import TokenIds, group_by


def bucket_length(lengths: np.ndarray, smallest: int, factor: int) -> np.ndarray:
    """The first of smallest, smallest * factor, ... that holds each length."""
    buckets = smallest * factor ** np.arange(16, dtype=np.int64)
    return buckets[np.searchsorted(buckets, lengths)]


def _next_size(space: int, sizes: list[int]) -> int:
    """Return the largest size that is part of a fullest packing of `space`, or 0 if none fits."""
    sums, within = 1, (2 << space) - 1  # bit n of `sums` is set if some sizes add up to n
    for size in sizes:
        for doubling in range((space // size).bit_length()):
            sums |= (sums << (size << doubling)) & within
    fullest = sums.bit_length() - 1
    return max((n for n in sizes if n <= fullest and sums >> (fullest - n) & 1), default=0)


def pack(first: np.ndarray, second: np.ndarray, row_length: int) -> np.ndarray:
    """Assign each item a row, such that neither of its lengths sums past `row_length` in a row.

    An item's size is the greater of its two lengths. A row starts with the largest item left, and
    is filled as fully as the remaining sizes allow. Among items of one size, it takes the one that
    is longest on the side with more free space. The time is linear in the number of items.
    """
    waiting = {
        size: deque(members[np.argsort((first - second)[members], kind="stable")].tolist())
        for (size,), members in group_by(np.maximum(first, second))
    }
    firsts, seconds, rows = first.tolist(), second.tolist(), [0] * len(first)
    choices: dict[int, int] = {}
    row = 0
    while waiting:
        size, left_first, left_second = next(reversed(waiting)), row_length, row_length
        while size:
            queue = waiting[size]
            item = queue.pop() if left_first > left_second else queue.popleft()
            rows[item] = row
            left_first -= firsts[item]
            left_second -= seconds[item]
            if not queue:
                del waiting[size]
                choices.clear()
            space = min(left_first, left_second)
            if space not in choices:
                choices[space] = _next_size(space, list(waiting))
            size = choices[space]
        row += 1
    return np.array(rows, np.int64)


def fill_rows(
    sentences: TokenIds, rows: np.ndarray, row_count: int, row_length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Write sentences into their rows, which must be in rising order.

    Returns tokens, segments and positions as one [3, row_count, row_length] array, and where each
    sentence starts when the rows are read as one line.
    """
    first = np.searchsorted(rows, rows)
    starts = rows * row_length + sentences.starts - sentences.starts[first]
    positions = sentences.positions()
    segments = np.repeat(np.arange(len(rows)) - first + 1, sentences.lengths)
    grid = np.zeros((3, row_count * row_length), np.int32)
    grid[:, np.repeat(starts, sentences.lengths) + positions] = sentences.ids, segments, positions
    return grid.reshape(3, row_count, row_length), starts
