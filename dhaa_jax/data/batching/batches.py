"""Planning training batches of packed rows, and drawing the candidates of a sampled softmax.

One row length serves every sentence that fits it, so the number of compiled shapes is the number of
tiers times a handful of lengths, whatever the corpus.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dhaa_jax.data.batching.packing import bucket_length, fill_rows, pack
from dhaa_jax.text.tokens import BOS, TokenIds, group_by

# Narrower rows pack worse, and wider ones spend more on attention between unrelated sentences.
ROW_LENGTH = 40
_MIN_DRAWN = 1 / 8  # the smallest share of a sampled softmax's candidates that are not labels


class Batch(NamedTuple):
    """Arrays whose first axis is the rows.

    `source` and `target` are [rows, 3, row_length]: the tokens, the number of each token's sentence
    in its row, and its position in that sentence. `seeds` has each row's seed for dropout.
    """

    source: np.ndarray
    target: np.ndarray
    labels: np.ndarray
    heads: np.ndarray
    seeds: np.ndarray


@dataclass(frozen=True)
class BatchPlan:
    """The indices of one batch's pairs, and each pair's row. `tier` is None if tiers are mixed."""

    members: np.ndarray
    rows: np.ndarray
    heads: np.ndarray
    tier: int | None
    row_count: int
    row_length: int

    def build(
        self, sources: TokenIds, targets: TokenIds, multiple: int, seed: int, bos: int = BOS
    ) -> Batch:
        """Build the batch's arrays, padding the number of rows to a multiple of `multiple`."""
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
    """Return the rows per batch and the number of batches, for each tier and row length.

    If `steps` is given, the batches are the smallest that number no more than `steps` in all.
    """

    def at(tokens: int) -> tuple[np.ndarray, np.ndarray]:
        row_counts = np.maximum(1, tokens // row_lengths)
        return row_counts, -(-rows // row_counts)

    if steps is None:
        return at(batch_tokens)
    sizes = range(shortest, int((rows * row_lengths).max()) + 1, shortest)
    smallest = bisect_left(sizes[:-1], True, key=lambda tokens: bool(at(tokens)[1].sum() <= steps))
    row_counts, counts = at(sizes[smallest])
    # Each step that is left over goes to the tier and length whose batches are the fullest.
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
    map_packing: Callable[..., Iterable[np.ndarray]] = map,
) -> list[BatchPlan]:
    """Put every pair in exactly one batch, in an order drawn from `rng`.

    A row holds one tier, and so does a batch if `by_tier`. Rows of one tier and length are spread
    evenly over their batches, so that no small remainder gets a whole step to itself. If `steps` is
    given, it sets the number of batches in place of `batch_tokens`. `shortest` is the minimum row
    length. An executor's `map` as `map_packing` packs the tiers side by side.
    """
    row_lengths = bucket_length(np.maximum(source_lengths, target_lengths), shortest, 4)
    rows = np.zeros(len(heads), np.int64)
    groups = [rng.permutation(members) for _, members in group_by(row_lengths, heads)]
    sides = ([lengths[group] for group in groups] for lengths in (source_lengths, target_lengths))
    packings = map_packing(pack, *sides, [int(row_lengths[group[0]]) for group in groups])
    for members, packed in zip(groups, packings, strict=True):
        rows[members] = rows.max() + 1 + packed
    kinds = list(group_by(row_lengths, heads if by_tier else np.zeros_like(heads)))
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


class Candidates(NamedTuple):
    """The pieces of a sampled softmax, and the log of each piece's importance weight."""

    ids: np.ndarray
    log_weights: np.ndarray


def draw_candidates(
    labels: np.ndarray, counts: np.ndarray, size: int, rng: np.random.RandomState
) -> Candidates:
    """Take every label, and draw other pieces by priority sampling (Duffield et al., 2007).

    `counts` holds each piece's frequency in the targets. A weighted sum over the candidates is an
    unbiased estimate of the sum over all pieces. If the labels nearly fill `size`, it is doubled,
    so that few shapes are compiled.
    """
    labels = np.unique(labels)
    while len(labels) > (1 - _MIN_DRAWN) * size:
        size *= 2
    # Pieces that no target has are drawn now and then, so that they stay improbable.
    importance = np.sqrt(counts + 0.05 * counts.mean())
    importance[labels] = np.inf
    priority = importance / (1 - rng.random_sample(len(importance)))
    order = np.argsort(-priority, kind="stable")
    threshold = priority[order[size]] if size < len(order) else 0
    ids = np.sort(order[:size])
    weights = np.maximum(1, threshold / importance[ids])
    return Candidates(ids.astype(np.int32), np.log(weights).astype(np.float32))
