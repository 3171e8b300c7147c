"""Processes that augment and pack a pool, since Python's threads would take turns at it."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial

import numpy as np

from dhaa_jax.data.batching.encoding import EncodedPairs
from dhaa_jax.processes import ProcessPool
from dhaa_jax.training.augmentation.pool import Augmenter

# Each chunk of this many pairs has its own seed, so the number of workers cannot change the result.
CHUNK = 10_000
_augmenter: Augmenter


def _start_worker(pickled: bytes) -> None:
    global _augmenter
    _augmenter = pickle.loads(pickled)


def _augment(pairs: EncodedPairs, seed: Sequence[int]) -> EncodedPairs:
    return _augmenter(pairs, seed)


class Workers:
    """Up to `count` processes, which start when they have work. With 0, one thread works."""

    def __init__(self, augmenter: Augmenter | None, count: int) -> None:
        self._is_augmenting = augmenter is not None
        self._augment: Callable[..., EncodedPairs] = _augment
        if count:
            prepare = partial(_start_worker, pickle.dumps(augmenter))
            self.executor: Executor = ProcessPool(count, "spawn", prepare)
        else:
            self.executor, self._augment = ThreadPoolExecutor(1), augmenter or _augment

    def augment(self, pairs: EncodedPairs, seed: Sequence[int]) -> Iterator[EncodedPairs]:
        """Start on the pairs at once. The iterator waits for each of their chunks in turn."""
        if not self._is_augmenting:
            return iter([pairs])
        starts = range(0, len(pairs), CHUNK)
        chunks = (pairs.take(np.arange(at, min(at + CHUNK, len(pairs)))) for at in starts)
        return self.executor.map(self._augment, chunks, ([*seed, at] for at in starts))
