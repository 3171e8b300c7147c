"""Batching the requests that wait, and choosing a speed that keeps up with them."""

import threading
import time
from collections import deque
from concurrent.futures import Future
from typing import Any, NamedTuple

from dhaa_jax.server.models import ServedModel
from dhaa_jax.server.protocol import Refusal

_BATCH_CHARACTERS = 4000
# The share of the target latency that may be spent in the queue; the rest is for translating.
_WAITING_SHARE = 0.25
_PER_TEXT = 10  # a text's overhead in characters, which also bounds a queue of empty texts


class Settings(NamedTuple):
    """How to translate. Requests with equal settings can share a batch."""

    model: ServedModel
    speed: float | None = None
    n_best: int = 1
    glossary: tuple[tuple[str, str], ...] = ()


class Answer(NamedTuple):
    """A record for each text, and the speed that was used."""

    records: list[Any]
    speed: float


class _Item(NamedTuple):
    settings: Settings
    texts: list[str]
    size: int
    arrived: float
    future: "Future[Answer]"


def size_of(texts: list[str]) -> int:
    """The cost of translating the texts, in characters."""
    return sum(map(len, texts)) + _PER_TEXT * len(texts)


class BatchQueue:
    """A queue of at most `capacity` characters, and the threads that drain it in order."""

    def __init__(self, threads: int, capacity: int, latency: float | None = None) -> None:
        self.threads, self._capacity, self._latency = threads, capacity, latency
        self._waiting: deque[_Item] = deque()
        self._changed = threading.Condition()
        self.queued = 0
        for _ in range(threads):
            threading.Thread(target=self._drain, daemon=True).start()

    def submit(self, settings: Settings, texts: list[str]) -> "Future[Answer]":
        """Queue the texts. Cancelling the future drops them, even while they are translated."""
        work = _Item(settings, texts, size_of(texts), time.perf_counter(), Future())
        with self._changed:
            if self._waiting and self.queued + work.size > self._capacity:
                raise Refusal(429, "the queue is full; try again shortly")
            self._waiting.append(work)
            self.queued += work.size
            self._changed.notify()
        return work.future

    def _speed(self, first: _Item) -> float | None:
        """The lowest speed that would clear the queue in time, and at least the one asked for."""
        model, asked = first.settings.model, first.settings.speed
        if not self._latency or first.settings.n_best > 1:
            return asked
        left = self._latency * _WAITING_SHARE
        late = time.perf_counter() - first.arrived > left
        needed = self.queued * model.seconds / self.threads / left
        if not late and needed <= (asked or 1):
            return asked
        faster = [speed for speed in model.speeds if speed > (asked or 1)]
        return next((s for s in faster if s >= needed and not late), max(faster, default=asked))

    def _next_batch(self) -> tuple[list[_Item], float | None]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            speed, settings = self._speed(self._waiting[0]), self._waiting[0].settings
            # Leave a share of the queue for the other threads.
            remaining, batch = min(_BATCH_CHARACTERS, max(1, self.queued / self.threads)), []
            while self._waiting and remaining > 0 and self._waiting[0].settings == settings:
                work = self._waiting.popleft()
                self.queued -= work.size
                if not work.future.cancelled():
                    batch.append(work)
                    remaining -= work.size
            return batch, speed

    def _translate(self, batch: list[_Item], speed: float | None) -> None:
        model, _, n_best, glossary = batch[0].settings
        started, stop = time.perf_counter(), threading.Event()

        def stop_if_abandoned(_: object) -> None:
            if all(work.future.cancelled() for work in batch):
                stop.set()

        for work in batch:
            work.future.add_done_callback(stop_if_abandoned)
        records = model.route.records(
            [text for work in batch for text in work.texts],
            speed=speed,
            n_best=n_best if n_best > 1 else None,
            glossary=dict(glossary) or None,
            plain=False,
            stop=stop,
        )
        used = model.speed_of(speed)
        if self._latency and n_best == 1:
            seconds = time.perf_counter() - started
            model.note_time(seconds * used, sum(work.size for work in batch))
        rest = iter(records)
        for work in batch:
            answer = Answer([next(rest) for _ in work.texts], used)
            # A future is marked as running only now, since a running one cannot be cancelled.
            if work.future.set_running_or_notify_cancel():
                work.future.set_result(answer)

    def _serve(self, batch: list[_Item], speed: float | None) -> None:
        try:
            self._translate(batch, speed)
        except Exception as error:
            for work in (work for work in batch if not work.future.done()):
                if len(batch) > 1:  # retry singly, so that only the request at fault fails
                    self._serve([work], speed)
                elif work.future.set_running_or_notify_cancel():
                    work.future.set_exception(error)

    def _drain(self) -> None:
        while True:
            batch, speed = self._next_batch()
            if batch:
                self._serve(batch, speed)
