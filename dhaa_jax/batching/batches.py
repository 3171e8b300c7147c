"""Dealing packed rows of sentence pairs into training batches.

One row length serves every sentence that fits it, so the compiled shapes are the tiers times a
handful of lengths, whatever the corpus.
"""

from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dhaa_jax.batching.packing import bucket_length, fill_rows, pack
from dhaa_jax.text.tokens import BOS, TokenIds, group_by

# Narrower rows pack worse, and wider ones spend more on attention between unrelated sentences.
ROW_LENGTH = 40


class Batch(NamedTuple):
    """Arrays whose first axis is the rows. `source` and `target` are [rows, 3, row_length]."""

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
    row_count: int
    row_length: int

    def build(
        self, sources: TokenIds, targets: TokenIds, multiple: int, seed: int, bos: int = BOS
    ) -> Batch:
        """The arrays, with filler rows up to a multiple of `multiple`."""
        row_count = -(-self.row_count // multiple) * multiple
        source, _ = fill_rows(sources.take(self.members), self.rows, row_count, self.row_length)
        target, _ = fill_rows(targets.take(self.members), self.rows, row_count, self.row_length)
        labels = target[0].copy()
        target[0] = np.where(target[2] == 0, bos, np.roll(labels, 1, axis=1))
        heads = np.ones(row_count, np.int32)
        heads[self.rows] = self.heads
        seeds = np.random.SeedSequence(seed).generate_state(row_count)
        return Batch(source.swapaxes(0, 1), target.swapaxes(0, 1), labels, heads, seeds)


def _batch_counts(
    rows: np.ndarray, row_lengths: np.ndarray, batch_tokens: int, steps: int | None, shortest: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each kind of row: the rows in each of its batches, and the number of batches.

    Given `steps`, the batches are as small as lets them number that many in all.
    """

    def at(tokens: int) -> tuple[np.ndarray, np.ndarray]:
        row_counts = np.maximum(1, tokens // row_lengths)
        return row_counts, -(-rows // row_counts)

    if steps is None:
        return at(batch_tokens)
    sizes = range(shortest, int((rows * row_lengths).max()) + 1, shortest)
    smallest = bisect_left(sizes[:-1], True, key=lambda tokens: bool(at(tokens)[1].sum() <= steps))
    row_counts, counts = at(sizes[smallest])
    for _ in range(min(steps, rows.sum()) - counts.sum()):
        counts[np.argmax((counts < rows) * rows * row_lengths / counts)] += 1
    return row_counts, counts


def plan_batches(
    source_lengths: np.ndarray,
    target_lengths: np.ndarray,
    heads: np.ndarray,
    batch_tokens: int,
    by_tier: bool,
    rng: np.random.RandomState,
    steps: int | None = None,
    shortest: int = ROW_LENGTH,
) -> list[BatchPlan]:
    """Put every pair in exactly one batch, in an order drawn from `rng`.

    A row holds one tier, and so does a batch if `by_tier`. The rows of a kind are dealt evenly
    over its batches, so that no small remainder gets a whole step to itself. `steps`, if
    given, sets the number of batches in place of `batch_tokens`. No row is below `shortest`.
    """
    row_lengths = bucket_length(np.maximum(source_lengths, target_lengths), shortest, 4)
    rows = np.zeros(len(heads), np.int64)
    for (row_length, _), members in group_by(row_lengths, heads):
        members = rng.permutation(members)
        packed = pack(source_lengths[members], target_lengths[members], row_length)
        rows[members] = rows.max() + 1 + packed
    kinds = list(group_by(row_lengths, heads * by_tier))
    totals = np.array(
        [(len(np.unique(rows[members])), row_length) for (row_length, _), members in kinds]
    )
    row_counts, counts = _batch_counts(totals[:, 0], totals[:, 1], batch_tokens, steps, shortest)
    plans = []
    for ((row_length, tier), members), row_count, count in zip(
        kinds, row_counts.tolist(), counts, strict=True
    ):
        distinct, row = np.unique(rows[members], return_inverse=True)
        row, batch = np.divmod(rng.permutation(len(distinct))[row], count)
        for _, inside in group_by(batch):
            inside = inside[np.argsort(row[inside], kind="stable")]
            chosen = members[inside]
            plans.append(
                BatchPlan(chosen, row[inside], heads[chosen], tier or None, row_count, row_length)
            )
    return [plans[i] for i in rng.permutation(len(plans))]


_LEAST_DRAWN = 1 / 8


class Candidates(NamedTuple):
    """Distinct pieces, and for each the log of how many like it it stands for."""

    ids: np.ndarray
    log_weights: np.ndarray


def draw_candidates(
    labels: np.ndarray, counts: np.ndarray, size: int, rng: np.random.RandomState
) -> Candidates:
    """Every label, and other pieces by priority sampling (Duffield et al., 2007) on their `counts`.

    A weighted sum over the candidates is an unbiased estimate of the sum over all pieces. If the
    labels leave too little room, `size` is doubled, so that few shapes are compiled.
    """
    labels = np.unique(labels)
    while len(labels) > (1 - _LEAST_DRAWN) * size:
        size *= 2
    # Pieces that no target has are drawn now and then, so that they stay improbable.
    worth = np.sqrt(counts + 0.05 * counts.mean())
    worth[labels] = np.inf
    priority = worth / (1 - rng.random_sample(len(worth)))
    order = np.argsort(-priority, kind="stable")
    threshold = priority[order[size]] if size < len(order) else 0
    ids = np.sort(order[:size])
    weights = np.maximum(1, threshold / worth[ids])
    return Candidates(ids.astype(np.int32), np.log(weights).astype(np.float32))
