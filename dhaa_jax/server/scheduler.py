"""Batching the requests that wait, and choosing a speed that keeps up with them."""

import threading
import time
from collections import deque
from concurrent.futures import Future
from typing import Any, NamedTuple

from dhaa_jax.server.models import Served
from dhaa_jax.server.protocol import Refusal

_BATCH_CHARACTERS = 4000
# The share of the latency that the queue may take, before a batch's own time and the answer's.
_WAITING_SHARE = 0.25
_PER_TEXT = 10  # characters' worth of work, which also bounds a queue of empty texts


class Settings(NamedTuple):
    """Requests with the same ones can share a batch."""

    model: Served
    speed: float | None = None
    n_best: int = 1
    glossary: tuple[tuple[str, str], ...] = ()


class Answer(NamedTuple):
    """A record for each text, and the speed that was used."""

    records: list[Any]
    speed: float


class _Work(NamedTuple):
    settings: Settings
    texts: list[str]
    size: int
    arrived: float
    future: "Future[Answer]"


def size_of(texts: list[str]) -> int:
    """The work in them, in characters."""
    return sum(map(len, texts)) + _PER_TEXT * len(texts)


class Lane:
    """A queue of at most `capacity` characters, and the threads that drain it in order."""

    def __init__(self, threads: int, capacity: int, latency: float | None = None) -> None:
        self._threads, self._capacity, self._latency = threads, capacity, latency
        self._waiting: deque[_Work] = deque()
        self._changed = threading.Condition()
        self.queued = 0
        for _ in range(threads):
            threading.Thread(target=self._drain, daemon=True).start()

    def submit(self, settings: Settings, texts: list[str]) -> "Future[Answer]":
        """Cancelling the future drops the work, if that has not begun."""
        work = _Work(settings, texts, size_of(texts), time.monotonic(), Future())
        with self._changed:
            if self._waiting and self.queued + work.size > self._capacity:
                raise Refusal(429, "the queue is full; try again shortly")
            self._waiting.append(work)
            self.queued += work.size
            self._changed.notify()
        return work.future

    def _speed(self, first: _Work) -> float | None:
        """The slowest at which all that waits would be done in time. Its own is the least."""
        model, asked = first.settings.model, first.settings.speed
        if not self._latency or first.settings.n_best > 1:
            return asked
        left = self._latency * _WAITING_SHARE
        late = time.monotonic() - first.arrived > left
        needed = self.queued * model.seconds / self._threads / left
        if not late and needed <= (asked or 1):
            return asked
        faster = [speed for speed in model.speeds if speed > (asked or 1)]
        return next((s for s in faster if s >= needed and not late), max(faster, default=asked))

    def _next_batch(self) -> tuple[list[_Work], float | None]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            speed, settings = self._speed(self._waiting[0]), self._waiting[0].settings
            # Leave some for the other threads.
            room, batch = min(_BATCH_CHARACTERS, self.queued / self._threads), []
            while self._waiting and room > 0 and self._waiting[0].settings == settings:
                work = self._waiting.popleft()
                self.queued -= work.size
                if work.future.set_running_or_notify_cancel():
                    batch.append(work)
                    room -= work.size
            return batch, speed

    def _translate(self, batch: list[_Work], speed: float | None) -> None:
        model, _, n_best, glossary = batch[0].settings
        started = time.monotonic()
        records = model.pipeline.records(
            [text for work in batch for text in work.texts],
            speed=speed,
            n_best=n_best if n_best > 1 else None,
            glossary=dict(glossary) or None,
            plain=False,
        )
        used = model.speed_of(speed)
        if self._latency and n_best == 1:
            model.note_time((time.monotonic() - started) * used, sum(work.size for work in batch))
        rest = iter(records)
        for work in batch:
            work.future.set_result(Answer([next(rest) for _ in work.texts], used))

    def _serve(self, batch: list[_Work], speed: float | None) -> None:
        try:
            self._translate(batch, speed)
        except Exception as error:  # it goes to the one request that caused it
            if len(batch) == 1:
                batch[0].future.set_exception(error)
            for work in batch if batch[1:] else ():
                self._serve([work], speed)

    def _drain(self) -> None:
        while True:
            batch, speed = self._next_batch()
            if batch:
                self._serve(batch, speed)
