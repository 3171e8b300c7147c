"""Sharing one call's sentences between threads.

The sentences are divided into chunks. A thread takes its chunk from text to text, so one thread
runs Python while the others are in the engine. Threads last for one call, which leaves none to lose
in a fork.
"""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from itertools import chain, pairwise
from typing import TypeVar

import numpy as np

from dhaa_jax.engines.protocol import Engine, Hypotheses, SearchOptions
from dhaa_jax.runtime import delaying_exit
from dhaa_jax.text.sentences import Sentence
from dhaa_jax.text.tokens import TokenIds

T = TypeVar("T")


class EngineThreads:
    """The threads of one call, and the `Engine` through which their work must search.

    The threads take turns: each runs its Python to the next search before another begins. Left to
    Python's own lock, they would interrupt each other, and all reach the engine later.
    """

    def __init__(self, engine: Engine, stop: threading.Event) -> None:
        self.name, self.concurrency = engine.name, engine.concurrency
        self._engine, self._stop, self._turn = engine, stop, threading.Lock()

    def chunk_count(self, characters: int, options: SearchOptions) -> int:
        """See `Engine.chunk_count`."""
        return self._engine.chunk_count(characters, options)

    def search(
        self,
        sources: TokenIds,
        heads: np.ndarray,
        options: SearchOptions,
        attend: np.ndarray | None = None,
    ) -> Hypotheses:
        """See `Engine.search`. Once `stop` is set, this raises `CancelledError`."""
        if self._stop.is_set():
            raise CancelledError
        if not self._turn.locked():  # The call has just one thread.
            return self._engine.search(sources, heads, options, attend)
        self._turn.release()
        try:
            return self._engine.search(sources, heads, options, attend)
        finally:
            self._turn.acquire()

    def _chunks(self, sentences: list[Sentence], options: SearchOptions) -> list[list[Sentence]]:
        """Groups of sentences, each of about as many characters as suit the engine.

        A group's sentences are of similar length, so that its batches stay full to the end.
        """
        total = sum(sentence.end - sentence.start for sentence in sentences)
        if (count := self.chunk_count(total, options)) <= 1:
            return [sentences] if sentences else []
        ordered = sorted(sentences, key=lambda sentence: sentence.start - sentence.end)
        lengths = [sentence.end - sentence.start for sentence in ordered]
        shares = np.arange(1.0, count)
        if 1 < self.concurrency <= count / 3:
            # The last chunks are smaller, so that the threads end together.
            shares = np.append(shares, np.arange(count - self.concurrency, count, 0.25))
        cuts = np.cumsum(lengths).searchsorted(shares * total / count, side="right")
        return [ordered[a:b] for a, b in pairwise(sorted({0, *cuts.tolist(), len(sentences)}))]

    def map(
        self,
        work: Callable[[list[Sentence]], list[T]],
        sentences: list[Sentence],
        options: SearchOptions,
    ) -> list[T]:
        """All that `work` gives for the chunks. An error or Ctrl-C stops the other threads."""

        @delaying_exit()
        def in_turn(chunk: list[Sentence]) -> list[T]:
            with self._turn:
                return work(chunk)

        chunks = self._chunks(sentences, options)
        if min(len(chunks), self.concurrency) <= 1:
            return list(chain.from_iterable(map(delaying_exit()(work), chunks)))
        pool = ThreadPoolExecutor(self.concurrency)
        try:
            return list(chain.from_iterable(pool.map(in_turn, chunks)))
        except BaseException:
            self._stop.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
