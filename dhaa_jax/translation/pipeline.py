"""The path that every translation takes, for `Translator`, evaluation, the dial and the server.

A call's sentences are divided into chunks. A thread takes its chunk from text to text, so the work
that needs the GIL is done while other threads are in the engine. Threads last for one call, which
leaves none to lose in a fork.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Self, Unpack

import numpy as np

from dhaa_jax.engines.choice import make_engine
from dhaa_jax.engines.protocol import Engine, SearchOptions
from dhaa_jax.engines.segments import SegmentResults, SegmentTranslator, concatenated
from dhaa_jax.model.model import Model
from dhaa_jax.protect.glossary import GlossaryCache
from dhaa_jax.protect.layout import find_sentences
from dhaa_jax.protect.names import KnownWords
from dhaa_jax.protect.translate import translate_protected
from dhaa_jax.protect.truecasing import Truecaser
from dhaa_jax.runtime import delaying_exit
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.text.sentences import Sentence
from dhaa_jax.translation.options import Request, TranslationOptions, make_request
from dhaa_jax.translation.quality import estimate_quality
from dhaa_jax.translation.results import LineRecord, Translations


def _chunks(
    sentences: list[Sentence], engine: Engine, options: SearchOptions
) -> list[list[Sentence]]:
    """At least one run of sentences, each of about as many characters as suit the engine."""
    lengths = [sentence.end - sentence.start for sentence in sentences]
    count = engine.chunk_count(total := sum(lengths), options)
    if count <= 1:
        return [sentences]
    shares = np.arange(1.0, count)
    if 1 < engine.concurrency <= count / 3:
        # The last chunks are smaller, so that the threads end together.
        shares = np.union1d(shares, np.arange(count - engine.concurrency, count, 0.25))
    cuts = np.cumsum(lengths).searchsorted(shares * total / count, side="right")
    return [sentences[a:b] for a, b in pairwise(sorted({0, *cuts.tolist(), len(sentences)}))]


def _map_in_threads(
    work: Callable[[list[Sentence], threading.Event], SegmentResults],
    chunks: list[list[Sentence]],
    threads: int,
    stop: threading.Event,
) -> list[SegmentResults]:
    """Work on each chunk. After an error or Ctrl-C no chunk begins, and `stop` ends the rest."""
    if min(len(chunks), threads) == 1:
        return [work(chunk, stop) for chunk in chunks]
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(lambda chunk: work(chunk, stop), chunks))
    except BaseException:
        stop.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


class Pipeline:
    """A model, its engine, and the text handling around them. Threads may share it."""

    def __init__(self, model: Model, engine: str = "auto", threads: int | None = None) -> None:
        self.model, self.engine = model, make_engine(model, engine, threads)
        common = model.confidence.source_words if model.confidence else ()
        known = None if model.words is None else KnownWords(model.words)
        self._truecaser = Truecaser(model.vocabulary, model.languages.source, common, known)
        self._glossaries = GlossaryCache(model.languages)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, engine: str = "auto", threads: int | None = None
    ) -> Self:
        """Open a model's folder, a run's best model, or a bundled model."""
        return cls(open_model(path), engine, threads)

    @delaying_exit()
    def _translate_chunk(
        self, lines: list[str], request: Request, sentences: list[Sentence], stop: threading.Event
    ) -> SegmentResults:
        if stop.is_set():
            raise CancelledError
        translate = SegmentTranslator(
            model=self.model,
            engine=self.engine,
            search=request.search,
            budget=request.budget,
            heads=request.heads,
            n_best=request.n_best,
            detailed=request.detailed,
            stop=stop,
        )
        if request.plain:
            results = translate(lines, sentences)
        else:
            results = translate_protected(translate, self._truecaser, lines, sentences)
        if request.detailed:
            return estimate_quality(self.model, lines, results, request.search.length_penalty)
        return results

    def run(
        self, lines: list[str], request: Request, stop: threading.Event | None = None
    ) -> Translations:
        """Translate lines, for a request that `make_request` has made for this model.

        Once another thread sets `stop`, the call raises `CancelledError`. A failure sets it too.
        """
        stop = stop or threading.Event()
        glossary = None if request.glossary is None else self._glossaries.open(request.glossary)
        sentences = find_sentences(self.model, lines, request.plain, glossary)
        chunks = _chunks(sentences, self.engine, request.search)
        work = partial(self._translate_chunk, lines, request)
        results = concatenated(_map_in_threads(work, chunks, self.engine.concurrency, stop))
        return Translations(lines, results, request)

    def records(
        self,
        lines: list[str],
        *,
        n_best: int | None = None,
        align: bool = False,
        stop: threading.Event | None = None,
        **options: Unpack[TranslationOptions],
    ) -> list[LineRecord]:
        """Each line's translation with all its details; see `Translator.records`."""
        count = 1 if n_best is None else n_best
        request = make_request(self.model, n_best=count, detailed=True, **options)
        records = self.run(lines, request, stop).records(listed=n_best is not None)
        if align:
            from dhaa_jax.translation.alignment import add_alignments  # it needs JAX

            add_alignments(self.model, lines, records)
        return records
