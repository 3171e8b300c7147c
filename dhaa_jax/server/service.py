"""Translating the texts, HTML and files of requests, and storing translated files for download."""

import asyncio
import re
import secrets
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Any, TypeVar

from dhaa_jax.documents.formats import format_of, translate_document
from dhaa_jax.documents.job import Job
from dhaa_jax.formats.writing import atomic_write
from dhaa_jax.server.models import Models
from dhaa_jax.server.protocol import FileRequest, Refusal, TranslateRequest, texts_of
from dhaa_jax.server.scheduler import Answer, BatchQueue, Settings, size_of

T = TypeVar("T")

SHORT_CHARACTERS = 5000
MAX_DOCUMENTS = 32
_FILE_THREADS = 2
_PIECE_CHARACTERS = 4000
DOWNLOAD_SECONDS, MAX_DOWNLOAD_BYTES = 600, 2**29
_TOKEN = re.compile(r"[0-9a-f]{32}")


class Downloads:
    """A folder of translated files. Each is named by a random token, so no request names a path."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder = folder

    def sweep(self) -> int:
        """Delete the expired files, and return the total size of the others."""
        size = 0
        for file in self._folder.iterdir():
            with suppress(OSError):  # a replica that shares the folder may have deleted it
                if _TOKEN.fullmatch(file.name):
                    if time.time() - file.stat().st_mtime > DOWNLOAD_SECONDS:
                        file.unlink()
                    size += file.stat().st_size
        return size

    def store(self, data: bytes) -> str:
        """Write a file, and return its token."""
        if self.sweep() + len(data) > MAX_DOWNLOAD_BYTES:
            raise Refusal(429, "too many translated files are waiting; try again in some minutes")
        atomic_write(self._folder / (token := secrets.token_hex(16)), data)
        return token

    def read(self, token: str) -> bytes:
        """The content of the file with that token."""
        self.sweep()
        with suppress(OSError):
            if _TOKEN.fullmatch(token):
                return (self._folder / token).read_bytes()
        minutes = DOWNLOAD_SECONDS // 60
        raise Refusal(404, f"there is no such file; one is kept for {minutes} minutes")


class Service:
    """Short texts, long texts and files have a queue each, so that long work delays no short."""

    def __init__(self, models: Models, threads: int, capacity: int, latency: float | None) -> None:
        self.models, self._threads = models, threads
        self.short = BatchQueue(threads, capacity, latency)
        self.long = BatchQueue(threads, 5 * capacity)
        self._short_parsers = ThreadPoolExecutor(MAX_DOCUMENTS)
        self._long_parsers = ThreadPoolExecutor(_FILE_THREADS)
        self._documents = 0
        # This queue has no limit, so that a file which was accepted is never refused half way.
        self._files = BatchQueue(threads, 2**62)

    def _settings(self, asked: FileRequest, sample: str, n_best: int = 1) -> Settings:
        model = self.models.find(asked.source, asked.target, sample)
        speed = None if asked.speed == 1 else asked.speed
        model.speed_of(speed)  # raises an error for a speed that the model lacks
        return Settings(model, speed, n_best, tuple((asked.glossary or {}).items()))

    async def _document(self, size: int, work: Callable[[Event], T]) -> T:
        if self._documents >= MAX_DOCUMENTS:
            raise Refusal(429, "too many documents are under way; try again shortly")
        self._documents += 1
        gone = Event()
        pool = self._short_parsers if size <= SHORT_CHARACTERS else self._long_parsers
        try:
            return await asyncio.get_running_loop().run_in_executor(pool, work, gone)
        finally:
            gone.set()
            self._documents -= 1

    def _job(
        self, name: str, data: bytes, settings: Settings, gone: Event, answers: list[Answer]
    ) -> Job:
        """A document's job, which queues its texts a few at a time until the client is `gone`."""

        def records(texts: list[str]) -> list[dict[str, Any]]:
            queue = self.short if len(data) <= SHORT_CHARACTERS else self._files
            step = max(1, len(texts) * _PIECE_CHARACTERS // size_of(texts))
            pieces, found = [texts[at : at + step] for at in range(0, len(texts), step)], []
            for at in range(0, len(pieces), 2 * self._threads):
                if gone.is_set():
                    raise CancelledError
                futures = [queue.submit(settings, p) for p in pieces[at : at + 2 * self._threads]]
                found += [future.result() for future in futures]
            answers.extend(found)
            return [record for answer in found for record in answer.records]

        return Job(name, data, records, settings.model.target)

    def _html(self, texts: list[str], settings: Settings, gone: Event) -> Answer:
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

    async def translate(self, asked: TranslateRequest) -> dict[str, Any]:
        """The answer of /translate."""
        size = size_of(texts := texts_of(asked.q))
        n_best = 1 + asked.alternatives * (asked.format == "text")
        settings = self._settings(asked, " ".join(texts[:20]), n_best)
        if asked.format == "html":
            answer = await self._document(size, lambda gone: self._html(texts, settings, gone))
        else:
            queue = self.short if size * n_best <= SHORT_CHARACTERS else self.long
            answer = await asyncio.wrap_future(queue.submit(settings, texts))
        names = {"translatedText": "text", "confidence": "confidence", "flags": "flags"}
        names |= {"sentences": "sentences"} if asked.sentences else {}
        columns = {key: [record[name] for record in answer.records] for key, name in names.items()}
        if asked.alternatives:
            others = (record.get("n_best", [])[1:] for record in answer.records)
            columns["alternatives"] = [[found["text"] for found in rest] for rest in others]
        if asked.source == "auto":
            guesses = chain.from_iterable(map(self.models.detect, texts))
            columns["detectedLanguage"] = [
                g for g in guesses if g["language"] == settings.model.source
            ]
        if isinstance(asked.q, str):
            columns = {key: column[0] for key, column in columns.items()}
        return columns | {"speed": answer.speed}

    async def translate_file(self, asked: FileRequest, name: str, data: bytes) -> tuple[bytes, Job]:
        """The translated file, and the job that has its flags."""
        settings = self._settings(asked, data[:4000].decode(errors="replace"))
        format = format_of(name, "", None)

        def work(gone: Event) -> tuple[bytes, Job]:
            job = self._job(name, data, settings, gone, [])
            return translate_document(job, format), job

        return await self._document(len(data), work)
