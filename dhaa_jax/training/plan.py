"""Choosing the pairs that each step trains on, and their head counts."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from operator import call
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from dhaa_jax.data.batching.batches import Batch, BatchPlan, Candidates, draw_candidates
from dhaa_jax.model.settings.schema import Config
from dhaa_jax.model.spec import forward_flops
from dhaa_jax.training import hosts
from dhaa_jax.training.pools import Pool, PoolMaker
from dhaa_jax.training.progress import TrainProgress

STEPS_AHEAD = 200  # the fewest steps, where a pool has so many, in which the next one is made
WaitFor: TypeAlias = Callable[[Callable[[], Any]], Any]
"""Calls a function that may take long, and returns its result, or raises to stop the run."""


class StepInput(NamedTuple):
    """The batch of all devices for one step, and what decides the program that runs it.

    `tier` is the head count of every row, or None if the rows differ. With `two_passes`, a pass
    with all heads teaches the one with `tier`. `candidates` are those of a sampled softmax.
    """

    batch: Batch
    tier: int | None
    two_passes: bool = False
    candidates: Candidates | None = None

    @property
    def signature(self) -> tuple[Any, ...]:
        """Inputs with equal signatures share a compiled program."""
        candidates = len(self.candidates.ids) if self.candidates else None
        return self.batch.labels.shape, self.tier, self.two_passes, candidates


class StepCounts(NamedTuple):
    """A step's target tokens before augmentation, its source tokens, and the sum of their heads.

    `flops` are those of the model's matmuls on real tokens, forward and backward.
    """

    corpus_tokens: int
    source_tokens: int
    heads: int
    flops: float


def _prefetch_step(pool: Pool) -> int:
    """The step of a pool at which work on the next pool begins.

    Starting half way gives the next pool's pairs their heads by recent embeddings. A pool of few
    steps starts earlier, so that the host has enough time.
    """
    steps = len(pool.batches)
    return max(1, min(steps // 2, steps - STEPS_AHEAD))


class DataPlan:
    """Gives the input of a run's next step, while `maker` prepares the next pool of batches.

    The argument `at` is always the run's progress. Part of the way through each pool, the embedding
    `table` is copied, and the next pool's pairs get their head counts from that copy. A checkpoint
    holds the table and the current pool's `heads`, so that resuming is exact.
    """

    def __init__(self, config: Config, maker: PoolMaker, devices: int | None = None) -> None:
        self._config, self.maker, self._spec = config, maker, maker.spec
        self._devices = devices or jax.device_count()
        self._allocates = config.budget < 1 and not config.train.elastic
        self.pool: Pool | None = None
        self.heads = np.zeros(1, np.int32)
        self.table: np.ndarray | None = None
        self._next: Future[Pool] | None = None

    def _number(self, at: TrainProgress) -> int:
        return at.epoch * self.maker.per_epoch + at.pool

    def _start_next(self, at: TrainProgress) -> None:
        if self.maker.is_in_run(number := self._number(at) + 1):
            self._next = self.maker.start(number, self.table)

    def begin_pool(
        self, at: TrainProgress, embedding: Callable[[], np.ndarray], wait_for: WaitFor = call
    ) -> Pool:
        """Wait for the pool in which the run stands, and make it `pool`."""
        number = self._number(at)
        if at.batch:  # The run was resumed inside this pool.
            pool = wait_for(self.maker.start(number, heads=self.heads).result)
            # If augmentation has changed since the run was saved, the pool may now be shorter.
            at.batch = min(at.batch, len(pool.batches) - 1)
            has_its_table = (self.table is not None) == self._allocates
            if at.batch >= _prefetch_step(pool) and has_its_table:
                self._start_next(at)
        else:
            if self._allocates and self.table is None:
                self.table = embedding()
            coming, self._next = self._next or self.maker.start(number, self.table), None
            pool = wait_for(coming.result)
            if not np.array_equal(heads := hosts.broadcast(pool.heads), pool.heads):
                pool = self.maker.start(number, heads=heads).result()  # Hosts round differently.
        self.pool, self.heads = pool, pool.heads
        return pool

    def _at_random_tier(self, plan: BatchPlan, step: int) -> BatchPlan:
        """Give a whole batch one randomly drawn tier, so that it can take the fast path."""
        rng = np.random.RandomState([self._config.seed, step, 2])
        tier = int(rng.choice(self._config.tiers[:-1]))
        if rng.random_sample() < (self._config.train.full_share or 0):
            return plan
        heads = np.full_like(plan.heads, tier)
        return replace(plan, heads=heads, tier=tier if plan.tier else None)

    def step_input(self, at: TrainProgress, elastic: bool) -> tuple[StepInput, StepCounts]:
        """Build the next step's arrays from `pool`."""
        assert self.pool
        config, pool = self._config, self.pool
        plan, sources, targets = pool.batches[at.batch], pool.pairs.sources, pool.pairs.targets
        if elastic:
            plan = self._at_random_tier(plan, at.step)
        multiple = self._devices * int(config.train.accumulate)
        seed, bos = config.seed << 64 | at.step, self._spec.special_ids.bos
        batch = plan.build(sources, targets, multiple, seed, bos)
        candidates = None
        if size := config.train.sampled_softmax:
            rng = np.random.RandomState([config.seed, at.step, 4])
            labels = targets.take(plan.members).ids
            candidates = draw_candidates(labels, pool.piece_counts, size, rng)
        two_passes = elastic and config.train.full_share is None
        lengths, corpus_lengths = sources.lengths[plan.members], pool.corpus_lengths[plan.members]
        work = StepInput(batch, plan.tier, two_passes, candidates)
        flops = self._flops(work, lengths, targets.lengths[plan.members], plan.heads)
        heads = int(lengths @ plan.heads)
        return work, StepCounts(int(corpus_lengths.sum()), int(lengths.sum()), heads, flops)

    def _flops(
        self, work: StepInput, sources: np.ndarray, targets: np.ndarray, heads: np.ndarray
    ) -> float:
        """The FLOPs for pairs of these lengths, of which the backward pass has two thirds."""
        spec, passes = self._spec, [work.tier or heads]
        if work.two_passes:
            passes.append(spec.heads)
        flops = sum(forward_flops(spec, sources - len(spec.prefix), targets, h) for h in passes)
        if work.candidates:
            left_out = spec.output_size - len(work.candidates.ids)
            flops -= len(passes) * 2.0 * int(targets.sum()) * spec.width * left_out
        return 3 * flops

    def advance(self, at: TrainProgress, embedding: Callable[[], np.ndarray]) -> None:
        """Move `at` on to the next batch. At the end of a pool, `pool` becomes None."""
        assert self.pool
        at.batch += 1
        if at.batch == 1:
            self.table = None
        if at.batch == _prefetch_step(self.pool):
            self.table = embedding() if self._allocates else None
            self._start_next(at)
        if at.batch == len(self.pool.batches):
            self.pool, at.batch = None, 0
            at.epoch, at.pool = divmod(self._number(at) + 1, self.maker.per_epoch)
