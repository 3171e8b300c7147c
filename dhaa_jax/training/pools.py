"""Making pools of batches in the background. A pool depends on its number and its heads alone."""

from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from dhaa_jax.data.batching.batches import BatchPlan, plan_batches
from dhaa_jax.data.batching.encoding import EncodedPairs
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.settings.model_settings import spec_of
from dhaa_jax.model.settings.schema import AugmentConfig, Config
from dhaa_jax.runtime import cores
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.training.augmentation.alterations import Knowledge
from dhaa_jax.training.augmentation.pool import Augmenter, knowledge_of
from dhaa_jax.training.augmentation.workers import CHUNK, Workers
from dhaa_jax.training.calibration import calibrate

_MAX_WORKERS = 61  # Windows allows no more, and a pool of `base` has fewer chunks.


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


class PoolMaker:
    """Cuts each epoch's seeded shuffle into pools, which are numbered through the whole run.

    `workers` processes augment a pool's pairs, a thread gives them their heads, and a process for
    each tier packs them. By default there is a worker for each core, and a small pool gets no
    processes. Without augmentation, `vocabulary` may be just the number of pieces.
    """

    def __init__(
        self,
        config: Config,
        vocabulary: Vocabulary | int,
        pairs: EncodedPairs,
        workers: int | None = None,
    ) -> None:
        self._config, self._vocabulary, self._pairs = config, vocabulary, pairs
        self.spec = spec_of(config, vocabulary)
        size = len(pairs.epoch(0))
        self.per_epoch = -(-size // config.train.pool_size)
        if workers is None:
            workers = cores() if cores() > 1 and size > CHUNK * self.per_epoch else 0
        self._count = min(workers, _MAX_WORKERS)
        # One thread makes a pool, while the other gathers the pairs of the next.
        self._making, self._gathering = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._gathered: dict[int, Future[tuple[EncodedPairs, Iterator[EncodedPairs]]]] = {}
        self._packers = Workers(None, min(workers, len(config.tiers)))
        self._shuffled = lru_cache(1)(self._shuffle)

    @cached_property
    def knowledge(self) -> Knowledge:
        """What augmentation knows of the corpus. It is learned on first use, unless it was set."""
        assert isinstance(self._vocabulary, Vocabulary)
        return knowledge_of(self._pairs, self._vocabulary, self._config.augment)

    @cached_property
    def _augmenters(self) -> Workers:
        config = self._config
        if isinstance(self._vocabulary, int) or config.augment == AugmentConfig():
            return Workers(None, 0)
        limit = config.data.max_length
        augmenter = Augmenter(self._vocabulary, config.augment, self.knowledge, limit)
        return Workers(augmenter, self._count)

    def is_in_run(self, number: int) -> bool:
        """Whether the pool belongs to one of the run's epochs."""
        return number < self.per_epoch * self._config.train.epochs

    def _shuffle(self, epoch: int) -> list[np.ndarray]:
        rng = np.random.RandomState([self._config.seed, epoch])
        return np.array_split(rng.permutation(self._pairs.epoch(epoch)), self.per_epoch)

    def _gather(self, number: int) -> tuple[EncodedPairs, Iterator[EncodedPairs]]:
        """A pool's pairs, and their augmented chunks, on which the workers have begun."""
        epoch, pool = divmod(number, self.per_epoch)
        pairs = self._pairs.take(self._shuffled(epoch)[pool])
        return pairs, self._augmenters.augment(pairs, [self._config.seed, epoch, pool, 3])

    def _make(self, number: int, table: np.ndarray | None, heads: np.ndarray | None) -> Pool:
        config, train = self._config, self._config.train
        for wanted in number, number + 1:
            if wanted not in self._gathered and (wanted == number or self.is_in_run(wanted)):
                self._gathered[wanted] = self._gathering.submit(self._gather, wanted)
        original, chunks = self._gathered.pop(number).result()
        pairs = EncodedPairs.joined(list(chunks))
        if heads is None and table is not None:
            _, heads = calibrate(config, table, pairs.sources)
        elif heads is None:
            heads = np.full(len(pairs), config.model.heads, np.int32)
        pairs = pairs.prefixed(self.spec.prefix)
        batches = plan_batches(
            pairs.sources.lengths,
            pairs.targets.lengths,
            heads,
            int(train.batch_tokens),
            config.allocation.fast_path,
            np.random.RandomState([config.seed, *divmod(number, self.per_epoch), 1]),
            -(-len(pairs) // train.batch_pairs) if train.batch_pairs else None,
            train.row_length,
            self._packers.executor.map,
        )
        piece_counts = np.bincount(pairs.targets.ids, minlength=self.spec.output_size)
        return Pool(pairs, heads, batches, original.targets.lengths, piece_counts)

    def start(
        self, number: int, table: np.ndarray | None = None, heads: np.ndarray | None = None
    ) -> Future[Pool]:
        """Start making a pool, and then augmenting the next one.

        Its pairs get these `heads`, or those that the embedding `table` gives, or else all heads.
        """

        def make() -> Pool:
            try:
                return self._make(number, table, heads)
            except BrokenExecutor:
                raise DhaaError(
                    "a process that prepares batches died, perhaps for lack of memory; run the "
                    "same command to resume"
                ) from None

        return self._making.submit(make)

    def close(self) -> None:
        """Drop the work that is left, and wait for the threads to end."""
        self._gathering.shutdown(cancel_futures=True)
        for workers in filter(None, (vars(self).get("_augmenters"), self._packers)):
            workers.executor.shutdown(cancel_futures=True)
        self._making.shutdown(cancel_futures=True)
