"""Translating the texts, HTML and files of requests, through the queues of the scheduler."""

import asyncio
import html
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from dhaa_jax.errors import DhaaError
from dhaa_jax.runtime import Progress
from dhaa_jax.server.models import Models, ServedModel, language_code, language_name
from dhaa_jax.server.protocol import MAX_ALTERNATIVES, FileRequest, Refusal, TranslateRequest
from dhaa_jax.server.scheduler import Answer, BatchQueue, Settings, size_of
from dhaa_jax.text.languages import same_language
from dhaa_jax.translation.documents.formats import format_of
from dhaa_jax.translation.documents.job import Job
from dhaa_jax.translation.documents.rewriting import translate_document
from dhaa_jax.translation.files import sample_text
from dhaa_jax.translation.results import copied_line

T = TypeVar("T")

SHORT_CHARACTERS = 5000
MAX_DOCUMENTS = 32
_FILE_THREADS = 2
_PIECE_CHARACTERS = 4000


def _settings(asked: FileRequest, model: ServedModel, n_best: int = 1) -> Settings:
    speed = None if asked.speed in (None, 1) else model.speed_of(asked.speed)
    return Settings(model, speed, n_best, tuple(asked.glossary.items()))


def _without_markup(page: str) -> str:
    return html.unescape(re.sub(r"<[^<>]*>", " ", page))


def _in_target_language(language: str, asked: FileRequest) -> bool:
    return same_language(language, language_code(asked.target) or "")


class _QueuedTexts:
    """Passes a document's texts through a queue, and keeps their totals.

    If the request is dropped, `dropped` completes, and that cancels the texts that are queued.
    """

    def __init__(self, settings: Settings, queue: BatchQueue, dropped: Future[None]) -> None:
        self._settings, self._queue, self._dropped = settings, queue, dropped
        self.characters, self.confidence = 0, 1.0
        self.speed = settings.model.speed_of(settings.speed)

    def job(self, name: str, data: bytes, **options: Any) -> Job:
        """A job that keeps two pieces in the queue for each of the queue's threads."""
        model, size = self._settings.model, 2 * self._queue.threads * _PIECE_CHARACTERS
        options.update(target=model.target, source=model.source, batch_size=size)
        return Job(name, data, self._records, **options)

    def _records(self, texts: list[str]) -> list[Any]:
        step = max(1, len(texts) * _PIECE_CHARACTERS // size_of(texts))
        pieces = (texts[at : at + step] for at in range(0, len(texts), step))
        futures = [self._queue.submit(self._settings, piece) for piece in pieces]
        self._dropped.add_done_callback(lambda _: [future.cancel() for future in futures])
        answers = [future.result() for future in futures]
        records = [record for answer in answers for record in answer.records]
        self.characters += sum(map(len, texts))
        self.confidence = min(self.confidence, *(record["confidence"] for record in records))
        self.speed = max(self.speed, *(answer.speed for answer in answers))
        return records


class Service:
    """Short texts, long texts and files have a queue each, so long work delays no short work."""

    def __init__(
        self, models: Callable[[], Models], threads: int, capacity: int, latency: float | None
    ) -> None:
        self.models = models
        """Gives the models that are served now."""
        self.short = BatchQueue(threads, capacity, latency)
        self.long = BatchQueue(threads, 5 * capacity)
        # This queue has no limit, so that a file which was accepted is never refused half way.
        self._files = BatchQueue(threads, 2**62)
        self._short_parsers = ThreadPoolExecutor(MAX_DOCUMENTS)
        # Parsing takes memory, so a longer document waits, but only for those of a similar size.
        self._long_parsers = defaultdict[int, ThreadPoolExecutor](
            lambda: ThreadPoolExecutor(_FILE_THREADS)
        )
        self.documents = 0  # that are under way

    async def with_models(self, work: Callable[[Models], Awaitable[T]]) -> T:
        """Do a request's work with the models that are served now.

        A model may be removed or replaced while the request waits for it to load. The work then
        starts again, and gets the answer that a later request would get.
        """
        while True:
            models = self.models()
            try:
                return await work(models)
            except (DhaaError, OSError):
                if self.models() is models:
                    raise

    async def _in_parser_thread(self, size: int, work: Callable[[Future[None]], T]) -> T:
        """Run work that parses, and give it a future that completes if the request is dropped."""
        if self.documents >= MAX_DOCUMENTS:
            raise Refusal(429, "too many documents are under way; try again shortly")
        is_short = size <= SHORT_CHARACTERS
        pool = self._short_parsers if is_short else self._long_parsers[size.bit_length() // 2]
        dropped: Future[None] = Future()
        self.documents += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(pool, work, dropped)
        finally:
            dropped.set_result(None)
            self.documents -= 1

    def _queue_for(self, document_size: int) -> BatchQueue:
        return self.short if document_size <= SHORT_CHARACTERS else self._files

    def _translate_html(
        self, texts: list[str], settings: Settings, dropped: Future[None]
    ) -> Answer:
        records, speeds, queue = [], [], self._queue_for(size_of(texts))
        for text in texts:
            queued = _QueuedTexts(settings, queue, dropped)
            job = queued.job("q", text.encode(), encoding="utf-8")
            record = {"text": translate_document(job, "html").decode(), "sentences": []}
            flags = dict.fromkeys(flag for unit in job.flagged for flag in unit["flags"])
            records.append({**record, "confidence": queued.confidence, "flags": list(flags)})
            speeds.append(queued.speed)
        return Answer(records, max(speeds))

    async def _translate_with(
        self, model: ServedModel, texts: list[str], asked: TranslateRequest
    ) -> Answer:
        size = size_of(texts)
        if asked.format == "html":
            work = partial(self._translate_html, texts, _settings(asked, model))
            return await self._in_parser_thread(size, work)
        n_best = 1 + min(max(0, asked.alternatives), MAX_ALTERNATIVES)
        queue = self.short if size * n_best <= SHORT_CHARACTERS else self.long
        return await asyncio.wrap_future(queue.submit(_settings(asked, model, n_best), texts))

    async def translate(self, asked: TranslateRequest, texts: list[str], models: Models) -> Any:
        """The answer of /translate. With `auto`, each text goes to the model for its language."""
        by_source = models.candidates(asked.source, asked.target)
        columns: dict[str, list[Any]] = {}
        if asked.source == "auto":
            visible = map(_without_markup, texts) if asked.format == "html" else texts
            detected = await asyncio.to_thread(
                lambda: [models.detect(text, by_source)[0] for text in visible]
            )
            columns["detectedLanguage"] = detected
            languages = [detection["language"] for detection in detected]
        else:
            languages = [next(iter(by_source), language_code(asked.target) or "")] * len(texts)
        records: list[Any] = [None] * len(texts)
        speeds = []
        for language in dict.fromkeys(languages):
            indices = [i for i, each in enumerate(languages) if each == language]
            group = [texts[i] for i in indices]
            if language in by_source:
                found, speed = await self._translate_with(by_source[language], group, asked)
                speeds.append(speed)
            else:
                flag = "target language" if _in_target_language(language, asked) else "untranslated"
                found = [copied_line(text, flag).record(False) for text in group]
            for i, record in zip(indices, found, strict=True):
                records[i] = record
        columns["translatedText"] = [record["text"] for record in records]
        for field in ["confidence", "flags", *(["sentences"] if asked.sentences else [])]:
            columns[field] = [record[field] for record in records]
        if asked.alternatives > 0:
            columns["alternatives"] = [
                [c["text"] for c in r.get("n_best", [])[1:]] for r in records
            ]
        answer = {
            k: column[0] if isinstance(asked.q, str) else column for k, column in columns.items()
        }
        return {**answer, "speed": max(speeds, default=1.0)}

    async def translate_file(
        self, asked: FileRequest, name: str, data: bytes, progress: Progress, models: Models
    ) -> tuple[bytes, Job, int]:
        """A file's translation, its job, and the number of characters that were translated."""
        format = format_of(name, "", None)
        if not (by_source := models.candidates(asked.source, asked.target)):
            raise Refusal(400, "the source and target languages are the same")

        def work(dropped: Future[None]) -> tuple[bytes, Job, int]:
            progress("reading", 0, None)
            language = next(iter(by_source))
            if asked.source == "auto":
                sample = sample_text(Job(name, data, list, source=language), format)
                language = models.detect(sample, by_source)[0]["language"]
            if language not in by_source:
                cause = (
                    " already" if _in_target_language(language, asked) else ", which is not served"
                )
                problem = f"the file seems to be in {language_name(language)}{cause}"
                raise Refusal(400, f"{problem}; if it is not, choose its language")
            settings = _settings(asked, by_source[language])
            queued = _QueuedTexts(settings, self._queue_for(len(data)), dropped)
            job = queued.job(name, data, progress=progress)
            return translate_document(job, format), job, queued.characters

        return await self._in_parser_thread(len(data), work)
