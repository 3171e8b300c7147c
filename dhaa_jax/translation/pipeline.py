"""The path that every translation takes, for `Translator`, evaluation, the dial and the server."""

import os
import threading
from operator import itemgetter
from typing import Any, Self

from dhaa_jax.algorithm.policies import require_policy
from dhaa_jax.engines.choice import make_engine
from dhaa_jax.engines.segments import SegmentTranslator, SentenceResult
from dhaa_jax.model.model import Model
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.text.sentences import Sentence
from dhaa_jax.translation.aids.knowledge import WordKnowledge
from dhaa_jax.translation.options import Request, make_request
from dhaa_jax.translation.protect import icu
from dhaa_jax.translation.protect.glossary import GlossaryCache
from dhaa_jax.translation.protect.layout import find_sentences, plain_sentences
from dhaa_jax.translation.protect.translate import Failure, first_attempt, retried
from dhaa_jax.translation.protocol import Route
from dhaa_jax.translation.quality import estimate_quality
from dhaa_jax.translation.results import LineResult, Translations, combined, with_alignment
from dhaa_jax.translation.threads import EngineThreads

_RETRIED_TOGETHER = 16  # sentences
_UNTRANSLATED = LineResult([], [], 0, 0.0, 0.0, ("untranslated",), ())


class Pipeline(Route):
    """A model, its engine, and the text handling around them. Threads may share it."""

    def __init__(self, model: Model, engine: str = "auto", threads: int | None = None) -> None:
        if model.allocation.budget < 1:  # At budget 1 only a request for less needs the policy.
            require_policy(model.allocation.policy)
        self.model, self.engine = model, make_engine(model, engine, threads)
        self.languages, self.knowledge = model.languages, WordKnowledge(model)
        self._glossaries = GlossaryCache(model.languages)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, engine: str = "auto", threads: int | None = None
    ) -> Self:
        """Open a model's folder, a run's best model, or a bundled model."""
        return cls(open_model(path), engine, threads)

    def _translate(
        self, lines: list[str], sentences: list[Sentence], request: Request, stop: threading.Event
    ) -> list[SentenceResult]:
        """The results of some sentences, in the order of the text."""
        threads = EngineThreads(self.engine, stop)
        translate = SegmentTranslator(
            model=self.model,
            engine=threads,
            target_language=self.knowledge.target_language,
            search=request.search,
            budget=request.budget,
            heads=request.heads,
            n_best=request.n_best,
            complexity=request.complexity,
        )
        knowledge, failed = self.knowledge, dict[tuple[int, int], Failure]()

        def judged(results: list[SentenceResult]) -> list[SentenceResult]:
            if request.align:
                results = [with_alignment(r, lines[r.line], self.model.vocabulary) for r in results]
            if not request.detailed:
                return results
            penalty = request.search.length_penalty
            return estimate_quality(results, lines, knowledge, self.model.confidence, penalty)

        def again(chunk: list[Sentence]) -> list[SentenceResult]:
            failures = [failed.pop(sentence[:2]) for sentence in chunk]
            return judged(retried(translate, knowledge, lines, failures))

        def first(chunk: list[Sentence]) -> list[SentenceResult]:
            if request.plain:
                return judged(translate(lines, chunk))
            results, failures = first_attempt(translate, knowledge, lines, chunk)
            failed.update((failure.sentence[:2], failure) for failure in failures)
            # Failures wait until they fill a batch, and are then retried beside the other chunks.
            if len(failed) < _RETRIED_TOGETHER:
                return judged(results)
            return again([failure.sentence for failure in failed.values()]) + judged(results)

        results = threads.map(first, sentences, request.search)
        left = [failure.sentence for failure in failed.values()]
        results += threads.map(again, left, request.search)
        return sorted(results, key=itemgetter(0, 1))  # by line and start

    def _with_messages(
        self, sentences: list[Sentence], request: Request, stop: threading.Event, depth: int
    ) -> dict[int, list[LineResult]]:
        """Translate the ICU messages among the sentences' spans, in place.

        Gives the results of their branches, by the index of the sentence.
        """
        messages = [
            (i, j, icu.Message(span.text, self.knowledge.target_tag))
            for i, sentence in enumerate(sentences)
            for j, span in enumerate(sentence.protected)
            if span.kind == "message"
        ]
        if not messages or depth == icu.MAX_DEPTH:
            return {i: [_UNTRANSLATED] for i, _, _ in messages}
        sources = list(dict.fromkeys(text for *_, message in messages for text in message.sources))
        translations = self.run(sources, request, stop, depth + 1)
        found = dict(zip(sources, translations.results(), strict=True))
        branches: dict[int, list[LineResult]] = {}
        for i, j, message in messages:
            results, spans = [found[text] for text in message.sources], list(sentences[i].protected)
            text = message.translated([result.text for result in results])
            branches.setdefault(i, []).extend(results if text else [_UNTRANSLATED])
            spans[j] = spans[j]._replace(text=text or spans[j].text)
            sentences[i] = sentences[i]._replace(protected=spans)
        return branches

    def run(
        self,
        lines: list[str],
        request: Request,
        stop: threading.Event | None = None,
        depth: int = 0,
    ) -> Translations:
        """Translate lines, for a request that `make_request` has made for this model.

        Once another thread sets `stop`, the call raises `CancelledError`. A failure sets it too.
        `depth` counts the ICU messages that the lines are inside.
        """
        stop = stop or threading.Event()
        if request.plain:
            sentences = plain_sentences(self.model, lines)
        else:
            glossary = self._glossaries.open(request.glossary)
            sentences = find_sentences(self.model, lines, self.knowledge, glossary)
        branches = self._with_messages(sentences, request, stop, depth)
        results = self._translate(lines, sentences, request, stop)
        for i, inner in branches.items():
            *_, confidence, flags, notices = combined([results[i], *inner])
            results[i] = results[i]._replace(confidence=confidence, flags=flags, notices=notices)
        return Translations(lines, results, request)

    def results(
        self,
        lines: list[str],
        *,
        n_best: int | None = None,
        detailed: bool = True,
        stop: threading.Event | None = None,
        **options: Any,
    ) -> list[LineResult]:
        """See `Route.results`."""
        count = 1 if n_best is None else n_best
        request = make_request(self.model, n_best=count, detailed=detailed, **options)
        return self.run(lines, request, stop).results()
