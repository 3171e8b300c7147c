"""Translating the texts, HTML and files of requests, through the queues of the scheduler."""

import asyncio
import html
import re
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from dhaa_jax.server.models import Models, ServedModel, language_code, language_name
from dhaa_jax.server.protocol import (
    MAX_ALTERNATIVES,
    Detection,
    FileRequest,
    Refusal,
    TranslateRequest,
)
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
_TAG = re.compile(r"<[^<>]*>")


class TranslatedFile(NamedTuple):
    """A file's translation, the job with its account, and the characters that were translated."""

    data: bytes
    job: Job
    characters: int
    model: ServedModel


class FileProgress:
    """The `share` of a file's texts that is translated. It is None while the file waits."""

    def __init__(self) -> None:
        self.share: float | None = None
        self._total = 1.0

    def set(self, _task: str, done: float, total: float | None) -> None:
        """Note how far a job has come. This method is a `Progress` callback."""
        self._total = total or 1
        self.share = done / self._total

    def advance(self, texts: int) -> None:
        """Count some more texts as translated."""
        self.share = min(1.0, (self.share or 0) + texts / self._total)


def _settings(asked: FileRequest, model: ServedModel, n_best: int = 1) -> Settings:
    speed = None if asked.speed == 1 else asked.speed
    model.speed_of(speed)  # raises an error for a speed that the model lacks
    return Settings(model, speed, n_best, tuple(asked.glossary.items()))


def _in_target_language(language: str, asked: FileRequest) -> bool:
    return same_language(language, language_code(asked.target) or "")


class Service:
    """Short texts, long texts and files have a queue each, so that long work delays no short."""

    def __init__(
        self, models: Callable[[], Models], threads: int, capacity: int, latency: float | None
    ) -> None:
        self._models, self._threads = models, threads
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

    @property
    def models(self) -> Models:
        """The models that are served now."""
        return self._models()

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

    def _translate_units(
        self,
        texts: list[str],
        settings: Settings,
        size: int,
        dropped: Future[None],
        progress: FileProgress | None = None,
    ) -> Answer:
        """Translate the units of a document of `size` bytes, queueing a few pieces at a time."""
        queue = self.short if size <= SHORT_CHARACTERS else self._files
        step = max(1, len(texts) * _PIECE_CHARACTERS // max(1, size_of(texts)))
        pieces = [texts[at : at + step] for at in range(0, len(texts), step)]
        answers: list[Answer] = []
        for at in range(0, len(pieces), 2 * self._threads):
            futures = [queue.submit(settings, p) for p in pieces[at : at + 2 * self._threads]]
            for future in futures:
                dropped.add_done_callback(partial(lambda f, _: f.cancel(), future))
            for future in futures:
                answers.append(future.result())
                if progress:
                    progress.advance(len(answers[-1].records))
        records = [record for answer in answers for record in answer.records]
        return Answer(records, max((answer.speed for answer in answers), default=1.0))

    def _translate_html(
        self, texts: list[str], settings: Settings, dropped: Future[None]
    ) -> Answer:
        model, size = settings.model, size_of(texts)
        speeds = [model.speed_of(settings.speed)]

        def translate(text: str) -> dict[str, Any]:
            confidences: list[float] = []

            def records(units: list[str]) -> list[Any]:
                answer = self._translate_units(units, settings, size, dropped)
                confidences.extend(record["confidence"] for record in answer.records)
                speeds.append(answer.speed)
                return answer.records

            job = Job("q", text.encode(), records, model.target, "utf-8", source=model.source)
            return {
                "text": translate_document(job, "html").decode(),
                "confidence": min(confidences, default=1.0),
                "flags": list(dict.fromkeys(chain(*(unit["flags"] for unit in job.flagged)))),
                "sentences": [],
            }

        return Answer([translate(text) for text in texts], max(speeds))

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

    def _detect_each(self, texts: list[str], is_html: bool, sources: list[str]) -> list[Detection]:
        visible = (html.unescape(_TAG.sub(" ", text)) if is_html else text for text in texts)
        models = self.models
        return [models.detect(text, sources)[0] for text in visible]

    async def translate(self, asked: TranslateRequest, texts: list[str]) -> dict[str, Any]:
        """The answer of /translate. With `auto`, each text goes to the model for its language."""
        models = self.models.candidates(asked.source, asked.target)
        columns: dict[str, Any] = {}
        if asked.source == "auto":
            columns["detectedLanguage"] = detected = await asyncio.to_thread(
                self._detect_each, texts, asked.format == "html", list(models)
            )
            languages = [detection["language"] for detection in detected]
        else:
            languages = [next(iter(models), language_code(asked.target) or "")] * len(texts)
        records: list[Any] = [None] * len(texts)
        speeds = []
        for language in dict.fromkeys(languages):
            indices = [i for i, each in enumerate(languages) if each == language]
            group = [texts[i] for i in indices]
            if language in models:
                found, speed = await self._translate_with(models[language], group, asked)
                speeds.append(speed)
            else:
                flag = "target language" if _in_target_language(language, asked) else "untranslated"
                found = [copied_line(text, flag).record(False) for text in group]
            for i, record in zip(indices, found, strict=True):
                records[i] = record
        fields = {"translatedText": "text", "confidence": "confidence", "flags": "flags"}
        fields |= {"sentences": "sentences"} if asked.sentences else {}
        columns = {key: [r[field] for r in records] for key, field in fields.items()} | columns
        if asked.alternatives > 0:
            columns["alternatives"] = [
                [c["text"] for c in r.get("n_best", [])[1:]] for r in records
            ]
        if isinstance(asked.q, str):
            columns = {key: column[0] for key, column in columns.items()}
        return columns | {"speed": max(speeds, default=1.0)}

    def _detect_file(
        self, asked: FileRequest, models: dict[str, ServedModel], job: Job, format: str
    ) -> ServedModel:
        """The model for the language of a file's text, which is sampled without its markup."""
        language = self.models.detect(sample_text(job, format), models)[0]["language"]
        if language in models:
            return models[language]
        cause = " already" if _in_target_language(language, asked) else ", which is not served"
        raise Refusal(
            400,
            f"the file seems to be in {language_name(language)}{cause}; "
            "if it is not, choose its language",
        )

    async def translate_file(
        self, asked: FileRequest, name: str, data: bytes, progress: FileProgress
    ) -> TranslatedFile:
        """Translate a file in the format that its name shows."""
        format = format_of(name, "", None)
        if not (models := self.models.candidates(asked.source, asked.target)):
            raise Refusal(400, "the source and target languages are the same")

        def work(dropped: Future[None]) -> TranslatedFile:
            model, characters = next(iter(models.values())), 0
            progress.advance(0)

            def records(units: list[str]) -> list[Any]:
                nonlocal characters
                characters += sum(map(len, units))
                return self._translate_units(units, settings, len(data), dropped, progress).records

            if asked.source == "auto":
                probe = Job(name, data, records, source=model.source)
                model = self._detect_file(asked, models, probe, format)
            settings = _settings(asked, model)
            job = Job(name, data, records, model.target, progress=progress.set, source=model.source)
            return TranslatedFile(translate_document(job, format), job, characters, model)

        return await self._in_parser_thread(len(data), work)
