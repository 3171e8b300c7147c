"""Making pools of batches in the background. A pool depends on its number and its heads alone."""

from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from dhaa_jax.augmentation.alterations import Knowledge
from dhaa_jax.augmentation.pool import Augmenter, knowledge_of
from dhaa_jax.augmentation.workers import CHUNK, Workers
from dhaa_jax.batching.batches import BatchPlan, plan_batches
from dhaa_jax.batching.encoding import EncodedPairs
from dhaa_jax.config.model_settings import spec_of
from dhaa_jax.config.schema import AugmentConfig, Config
from dhaa_jax.errors import DhaaError
from dhaa_jax.runtime import cores
from dhaa_jax.text.vocabulary import Vocabulary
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

    A thread gives a pool's pairs their heads, and `workers` processes augment and pack them. By
    default there is one for each core, and none for a small pool. A vocabulary's size alone serves
    where nothing is augmented.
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
        self._thread = ThreadPoolExecutor(1)
        self._augmenting: dict[int, tuple[EncodedPairs, Iterator[EncodedPairs]]] = {}
        self._shuffled = lru_cache(1)(self._shuffle)

    @cached_property
    def knowledge(self) -> Knowledge:
        """What augmentation knows of the corpus. It is learned on first use, unless it was set."""
        assert isinstance(self._vocabulary, Vocabulary)
        return knowledge_of(self._pairs, self._vocabulary, self._config.augment)

    @cached_property
    def _workers(self) -> Workers:
        config = self._config
        if isinstance(self._vocabulary, int) or config.augment == AugmentConfig():
            return Workers(None, self._count)
        limit = config.data.max_length
        return Workers(
            Augmenter(self._vocabulary, config.augment, self.knowledge, limit), self._count
        )

    def is_in_run(self, number: int) -> bool:
        """Whether the pool belongs to one of the run's epochs."""
        return number < self.per_epoch * self._config.train.epochs

    def _shuffle(self, epoch: int) -> list[np.ndarray]:
        rng = np.random.RandomState([self._config.seed, epoch])
        return np.array_split(rng.permutation(self._pairs.epoch(epoch)), self.per_epoch)

    def _augment(self, number: int) -> tuple[EncodedPairs, Iterator[EncodedPairs]]:
        epoch, pool = divmod(number, self.per_epoch)
        pairs = self._pairs.take(self._shuffled(epoch)[pool])
        return pairs, self._workers.augment(pairs, [self._config.seed, epoch, pool, 3])

    def _make(self, number: int, table: np.ndarray | None, heads: np.ndarray | None) -> Pool:
        config, train = self._config, self._config.train
        begun = self._augmenting.pop(number, None)
        original, chunks = begun or self._augment(number)
        pairs = EncodedPairs.joined(list(chunks))
        if heads is None:
            every_head = np.full(len(pairs), config.model.heads, np.int32)
            heads = every_head if table is None else calibrate(config, table, pairs.sources)[1]
        pairs = pairs.prefixed(self.spec.prefix)
        batches = self._workers.executor.submit(
            plan_batches,
            pairs.sources.lengths,
            pairs.targets.lengths,
            heads,
            int(train.batch_tokens),
            config.allocation.fast_path,
            np.random.RandomState([config.seed, *divmod(number, self.per_epoch), 1]),
            train.batch_pairs and -(-len(pairs) // train.batch_pairs),
            train.row_length,
        )
        if self.is_in_run(number + 1) and number + 1 not in self._augmenting:
            self._augmenting = {number + 1: self._augment(number + 1)}
        piece_counts = np.bincount(pairs.targets.ids, minlength=self.spec.output_size)
        return Pool(pairs, heads, batches.result(), original.targets.lengths, piece_counts)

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

        return self._thread.submit(make)

    def close(self) -> None:
        """Drop the work that has not begun, and wait for the rest."""
        if "_workers" in vars(self):
            self._workers.executor.shutdown(cancel_futures=True)
        self._thread.shutdown(cancel_futures=True)
