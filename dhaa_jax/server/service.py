"""What the routes do: texts, HTML and files, through the two lanes."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from itertools import chain
from typing import Any, TypeVar

from dhaa_jax.documents.formats import format_of, translate_document
from dhaa_jax.documents.job import Job
from dhaa_jax.server.models import Models
from dhaa_jax.server.protocol import Direction, Refusal, Translate
from dhaa_jax.server.scheduler import Answer, Lane, Settings, size_of

T = TypeVar("T")

SHORT_CHARACTERS = 5000
MOST_DOCUMENTS = 32
_FILE_THREADS = 2
_PIECE_CHARACTERS = 4000


class Service:
    """Long work has threads of its own, so that the system shares the cores with short work."""

    def __init__(self, models: Models, threads: int, capacity: int, latency: float | None) -> None:
        self.models, self._threads = models, threads
        self.short, self.long = Lane(threads, capacity, latency), Lane(threads, 5 * capacity)
        self._parsers = {
            kind: ThreadPoolExecutor(n)
            for kind, n in (("short", MOST_DOCUMENTS), ("long", _FILE_THREADS))
        }
        self._documents = 0
        # Files have their own lane, so that one which was accepted is never refused half way.
        self._files = Lane(threads, 2**62)

    def _settings(self, asked: Direction, sample: str, n_best: int = 1) -> Settings:
        model = self.models.find(asked.source, asked.target, sample)
        speed = None if asked.speed == 1 else asked.speed
        model.speed_of(speed)  # which refuses one that it lacks
        return Settings(model, speed, n_best, tuple((asked.glossary or {}).items()))

    async def _document(self, size: int, work: Callable[[threading.Event], T]) -> T:
        if self._documents >= MOST_DOCUMENTS:
            raise Refusal(429, "too many documents are under way; try again shortly")
        self._documents += 1
        gone, pool = (
            threading.Event(),
            self._parsers["short" if size <= SHORT_CHARACTERS else "long"],
        )
        try:
            return await asyncio.get_running_loop().run_in_executor(pool, work, gone)
        finally:
            gone.set()
            self._documents -= 1

    def _job(
        self,
        name: str,
        data: bytes,
        settings: Settings,
        gone: threading.Event,
        answers: list[Answer],
    ) -> Job:
        """Its texts go in pieces, one for each thread at a time, until its client is `gone`."""

        def records(texts: list[str]) -> list[dict[str, Any]]:
            lane = self.short if len(data) <= SHORT_CHARACTERS else self._files
            step = max(1, len(texts) * _PIECE_CHARACTERS // size_of(texts))
            pieces, found = [texts[at : at + step] for at in range(0, len(texts), step)], []
            for at in range(0, len(pieces), 2 * self._threads):
                if gone.is_set():
                    raise CancelledError
                futures = [lane.submit(settings, p) for p in pieces[at : at + 2 * self._threads]]
                found += [future.result() for future in futures]
            answers.extend(found)
            return [record for answer in found for record in answer.records]

        return Job(name, data, records, settings.model.target)

    def _html(self, texts: list[str], settings: Settings, gone: threading.Event) -> Answer:
        records, speed = [], settings.model.speed_of(settings.speed)
        for text in texts:
            answers: list[Answer] = []
            job = self._job("q", text.encode(), settings, gone, answers)
            job.encoding = "utf-8"
            translated = translate_document(job, "html").decode()
            units = [record for answer in answers for record in answer.records]
            records.append(
                {
                    "text": translated,
                    "confidence": min((unit["confidence"] for unit in units), default=1.0),
                    "flags": list(dict.fromkeys(chain(*(unit["flags"] for unit in job.flagged)))),
                    "sentences": [],
                }
            )
            speed = max([speed, *(answer.speed for answer in answers)])
        return Answer(records, speed)

    async def translate(self, asked: Translate) -> dict[str, Any]:
        """The answer of /translate."""
        texts, size = asked.texts, size_of(asked.texts)
        n_best = 1 + asked.alternatives * (asked.format == "text")
        settings = self._settings(asked, " ".join(texts[:20]), n_best)
        if asked.format == "html":
            answer = await self._document(size, lambda gone: self._html(texts, settings, gone))
        else:
            lane = self.short if size * n_best <= SHORT_CHARACTERS else self.long
            answer = await asyncio.wrap_future(lane.submit(settings, texts))
        names = {"translatedText": "text", "confidence": "confidence", "flags": "flags"}
        names |= {"sentences": "sentences"} if asked.sentences else {}
        columns = {key: [record[own] for record in answer.records] for key, own in names.items()}
        if asked.alternatives:
            others = (record.get("n_best", [])[1:] for record in answer.records)
            columns["alternatives"] = [[found["text"] for found in own] for own in others]
        if asked.source == "auto":
            guesses = chain.from_iterable(map(self.models.detect, texts))
            columns["detectedLanguage"] = [
                g for g in guesses if g["language"] == settings.model.source
            ]
        single = isinstance(asked.q, str)
        return {key: own[0] if single else own for key, own in columns.items()} | {
            "speed": answer.speed
        }

    async def translate_file(self, asked: Direction, name: str, data: bytes) -> tuple[bytes, Job]:
        """The translated file, and the job that has its flags."""
        settings = self._settings(asked, data[:4000].decode(errors="replace"))
        format = format_of(name, "", None)

        def work(gone: threading.Event) -> tuple[bytes, Job]:
            job = self._job(name, data, settings, gone, [])
            return translate_document(job, format), job

        return await self._document(len(data), work)
