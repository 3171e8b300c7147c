"""The data's plan: which pairs each step trains on, and with how many heads."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from dhaa_jax.augmentation.pool import augmented
from dhaa_jax.batching.batches import Batch, BatchPlan, Candidates, draw_candidates, plan_batches
from dhaa_jax.batching.encoding import EncodedPairs
from dhaa_jax.config.model_settings import spec_of
from dhaa_jax.config.schema import Config
from dhaa_jax.model.spec import forward_flops
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.training import hosts
from dhaa_jax.training.calibration import calibrate
from dhaa_jax.training.progress import TrainProgress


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
        candidates = self.candidates and len(self.candidates.ids)
        return self.batch.labels.shape, self.tier, self.two_passes, candidates


class StepCounts(NamedTuple):
    """A step's target tokens before augmentation, its source tokens, and the sum of their heads.

    `flops` are those of the model's matmuls on real tokens, forward and backward.
    """

    corpus_tokens: int
    source_tokens: int
    heads: int
    flops: float


class Pool(NamedTuple):
    """Augmented pairs with their head counts, in batches.

    `corpus_lengths` are the targets' lengths before augmentation, and `piece_counts` says how often
    the targets hold each piece.
    """

    pairs: EncodedPairs
    heads: np.ndarray
    batches: list[BatchPlan]
    corpus_lengths: np.ndarray
    piece_counts: np.ndarray


class DataPlan:
    """Gives the input of the step at which a run stands.

    An epoch is a seeded shuffle cut into pools. At the start of each pool its pairs are augmented,
    the thresholds are recalibrated on the current embeddings, and the pairs get heads and batches.
    """

    def __init__(
        self,
        config: Config,
        vocabulary: Vocabulary | int,
        pairs: EncodedPairs,
        devices: int | None = None,
    ) -> None:
        self._devices = devices or jax.device_count()
        self._config, self._vocabulary, self._pairs = config, vocabulary, pairs
        self._spec = spec_of(config, vocabulary)
        self.pools_per_epoch = -(-len(pairs.epoch(0)) // config.train.pool_size)
        self.pool: Pool | None = None
        self.heads = np.zeros(1, np.int32)

    def begin_pool(self, at: TrainProgress, embedding: Callable[[], np.ndarray]) -> None:
        """Make `pool` the one in which the run stands."""
        config = self._config
        members = self._pairs.epoch(at.epoch)
        order = np.random.RandomState([config.seed, at.epoch]).permutation(members)
        original = self._pairs.take(np.array_split(order, self.pools_per_epoch)[at.pool])
        rng = np.random.RandomState([config.seed, at.epoch, at.pool, 3])
        pairs, limit = original, config.data.max_length
        if not isinstance(self._vocabulary, int):
            pairs = augmented(original, self._vocabulary, config.augment, limit, rng)
        if config.budget == 1 or config.train.elastic:
            self.heads = np.full(len(pairs), config.model.heads, np.int32)
        elif at.batch == 0:  # within a pool, the head counts come from the checkpoint
            self.heads = hosts.broadcast(calibrate(config, embedding(), pairs.sources)[1])
        pairs = pairs.prefixed(self._spec.prefix)
        batches = plan_batches(
            pairs.sources.lengths,
            pairs.targets.lengths,
            self.heads,
            config.train.batch_tokens,
            config.allocation.fast_path,
            np.random.RandomState([config.seed, at.epoch, at.pool, 1]),
            config.train.batch_pairs and -(-len(pairs) // config.train.batch_pairs),
            config.train.row_length,
        )
        piece_counts = np.bincount(pairs.targets.ids, minlength=self._spec.output_size)
        self.pool = Pool(pairs, self.heads, batches, original.targets.lengths, piece_counts)

    def _at_random_tier(self, plan: BatchPlan, step: int) -> BatchPlan:
        """Give a whole batch one randomly drawn tier, so that it can take the fast path."""
        rng = np.random.RandomState([self._config.seed, step, 2])
        tier = int(rng.choice(self._config.tiers[:-1]))
        if rng.random_sample() < (self._config.train.full_share or 0):
            return plan
        return replace(plan, heads=np.full_like(plan.heads, tier), tier=plan.tier and tier)

    def step_input(self, at: TrainProgress, elastic: bool) -> tuple[StepInput, StepCounts]:
        """Build the next step's arrays from `pool`."""
        assert self.pool
        config, pool = self._config, self.pool
        plan, sources, targets = pool.batches[at.batch], pool.pairs.sources, pool.pairs.targets
        if elastic:
            plan = self._at_random_tier(plan, at.step)
        multiple = self._devices * config.train.accumulate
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

    def advance(self, at: TrainProgress) -> None:
        """Move `at` on to the next batch. At the end of a pool, `pool` becomes None."""
        assert self.pool
        at.batch += 1
        if at.batch == len(self.pool.batches):
            self.pool, at.batch = None, 0
            pools_done = at.epoch * self.pools_per_epoch + at.pool + 1
            at.epoch, at.pool = divmod(pools_done, self.pools_per_epoch)
