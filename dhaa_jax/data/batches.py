"""Packing sentences end to end into rows of a few fixed widths, and rows into batches.

Packing leaves almost no padding, so one row width serves every sentence that fits it. The
compiled shapes are then the tiers times a handful of widths, whatever the corpus.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dhaa_jax.data.sentences import BOS, Sentences

# Narrower rows pack worse, and wider ones spend more on attention between strangers.
ROW_WIDTH = 40


def width_for(lengths: np.ndarray, smallest: int, factor: int) -> np.ndarray:
    """The first of smallest, smallest * factor, ... that holds each length."""
    ladder = smallest * factor ** np.arange(16 // (factor // 2), dtype=np.int64)
    return ladder[np.searchsorted(ladder, lengths)]


def groups(*keys: np.ndarray) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
    """Each combination of keys that occurs, with the indices at which it does."""
    if len(keys[0]):
        order = np.lexsort(keys[::-1])
        changes = np.flatnonzero(np.diff(np.stack(keys)[:, order]).any(0)) + 1
        for members in np.split(order, changes):
            yield tuple(int(key[members[0]]) for key in keys), members


def _next_size(room: int, sizes: list[int]) -> int:
    """The largest of `sizes` that starts a fullest filling of `room`, or 0 if none fits."""
    sums, within = 1, (2 << room) - 1  # bit n of `sums` is set if some sizes add up to n
    for size in sizes:
        for doubling in range((room // size).bit_length()):
            sums |= (sums << (size << doubling)) & within
    fullest = sums.bit_length() - 1
    return max((n for n in sizes if n <= fullest and sums >> (fullest - n) & 1), default=0)


def pack(first: np.ndarray, second: np.ndarray, width: int) -> np.ndarray:
    """A row for each item such that neither of its two lengths sums past `width` in any row.

    An item's size is its greater length. A row starts with the largest item left, and is
    completed as fully as the remaining sizes allow. Within a size it takes the item that
    leans to the side with more room. The time is linear in the number of items.
    """
    waiting = {
        size: deque(members[np.argsort((first - second)[members], kind="stable")].tolist())
        for (size,), members in groups(np.maximum(first, second))
    }
    firsts, seconds, rows = first.tolist(), second.tolist(), [0] * len(first)
    choices: dict[int, int] = {}
    row = 0
    while waiting:
        size, left_first, left_second = next(reversed(waiting)), width, width
        while size:
            queue = waiting[size]
            item = queue.pop() if left_first > left_second else queue.popleft()
            rows[item] = row
            left_first -= firsts[item]
            left_second -= seconds[item]
            if not queue:
                del waiting[size]
                choices.clear()
            room = min(left_first, left_second)
            if room not in choices:
                choices[room] = _next_size(room, list(waiting))
            size = choices[room]
        row += 1
    return np.array(rows, np.int64)


def lay_out(
    sentences: Sentences, rows: np.ndarray, height: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Write sentences into their rows, which must be in rising order.

    Returns tokens, segments and positions as one [3, height, width] array, and where each
    sentence starts when the rows are read as one line.
    """
    first = np.searchsorted(rows, rows)
    starts = rows * width + sentences.starts - sentences.starts[first]
    positions = sentences.positions()
    segments = np.repeat(np.arange(len(rows)) - first + 1, sentences.lengths)
    grid = np.zeros((3, height * width), np.int32)
    grid[:, np.repeat(starts, sentences.lengths) + positions] = sentences.ids, segments, positions
    return grid.reshape(3, height, width), starts


class Batch(NamedTuple):
    """Arrays whose first axis is the rows. `source` and `target` are [rows, 3, width]."""

    source: np.ndarray
    target: np.ndarray
    labels: np.ndarray
    heads: np.ndarray
    seeds: np.ndarray


@dataclass(frozen=True)
class BatchPlan:
    """The pairs of one batch and their rows. `tier` is None where tiers are mixed."""

    members: np.ndarray
    rows: np.ndarray
    heads: np.ndarray
    tier: int | None
    height: int
    width: int

    def build(self, sources: Sentences, targets: Sentences, multiple: int, seed: int) -> Batch:
        """The arrays, with filler rows up to a multiple of `multiple`."""
        height = -(-self.height // multiple) * multiple
        source, _ = lay_out(sources.take(self.members), self.rows, height, self.width)
        target, _ = lay_out(targets.take(self.members), self.rows, height, self.width)
        labels = target[0].copy()
        target[0] = np.where(target[2] == 0, BOS, np.roll(labels, 1, axis=1))
        heads = np.ones(height, np.int32)
        heads[self.rows] = self.heads
        seeds = np.random.SeedSequence(seed).generate_state(height)
        return Batch(source.swapaxes(0, 1), target.swapaxes(0, 1), labels, heads, seeds)


def _batch_counts(
    rows: np.ndarray, widths: np.ndarray, batch_tokens: int, steps: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """For each kind of row: the height of its batches, and how many there are.

    Given `steps`, the batches are as small as lets them number that many in all.
    """

    def at(tokens: int) -> tuple[np.ndarray, np.ndarray]:
        heights = np.maximum(1, tokens // widths)
        return heights, -(-rows // heights)

    if steps is None:
        return at(batch_tokens)
    sizes = range(ROW_WIDTH, int((rows * widths).max()) + 1, ROW_WIDTH)
    smallest = bisect_left(sizes[:-1], True, key=lambda tokens: bool(at(tokens)[1].sum() <= steps))
    heights, counts = at(sizes[smallest])
    for _ in range(min(steps, rows.sum()) - counts.sum()):
        counts[np.argmax((counts < rows) * rows * widths / counts)] += 1
    return heights, counts


def plan_batches(
    source_lengths: np.ndarray,
    target_lengths: np.ndarray,
    heads: np.ndarray,
    batch_tokens: int,
    by_tier: bool,
    rng: np.random.RandomState,
    steps: int | None = None,
) -> list[BatchPlan]:
    """Put every pair in exactly one batch, in an order drawn from `rng`.

    A row holds one tier, and so does a batch if `by_tier`. The rows of a kind are dealt evenly
    over its batches, so that no small remainder gets a whole step to itself. `steps`, if
    given, sets the number of batches in place of `batch_tokens`.
    """
    widths = width_for(np.maximum(source_lengths, target_lengths), ROW_WIDTH, 4)
    rows = np.zeros(len(heads), np.int64)
    for (width, _), members in groups(widths, heads):
        members = rng.permutation(members)
        packed = pack(source_lengths[members], target_lengths[members], width)
        rows[members] = rows.max() + 1 + packed
    kinds = list(groups(widths, heads * by_tier))
    totals = np.array([(len(np.unique(rows[members])), width) for (width, _), members in kinds])
    heights, counts = _batch_counts(totals[:, 0], totals[:, 1], batch_tokens, steps)
    plans = []
    for ((width, tier), members), height, count in zip(
        kinds, heights.tolist(), counts, strict=True
    ):
        distinct, row = np.unique(rows[members], return_inverse=True)
        row, batch = np.divmod(rng.permutation(len(distinct))[row], count)
        for _, inside in groups(batch):
            inside = inside[np.argsort(row[inside], kind="stable")]
            chosen = members[inside]
            plans.append(BatchPlan(chosen, row[inside], heads[chosen], tier or None, height, width))
    return [plans[i] for i in rng.permutation(len(plans))]
