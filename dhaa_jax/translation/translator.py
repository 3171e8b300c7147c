"""Text in, text out."""

import os
import re
import threading
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, Self

from dhaa_jax.engines.choice import make_engine
from dhaa_jax.engines.protocol import Engine
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import Model
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.text.known_words import KnownWords
from dhaa_jax.text.layout import Sentence
from dhaa_jax.text.sentences import Candidate
from dhaa_jax.text.style import Normaliser
from dhaa_jax.translation.chunks import in_chunks, map_in_threads
from dhaa_jax.translation.confidence import assessed
from dhaa_jax.translation.guarded import translate_guarded
from dhaa_jax.translation.plain import translate_plainly
from dhaa_jax.translation.request import Request, make_request
from dhaa_jax.translation.results import SegmentResults, Translations, joined
from dhaa_jax.translation.segments import find_sentences
from dhaa_jax.translation.shutdown import holding_exit
from dhaa_jax.translation.terms import GlossaryCache, Terms

_SURROGATE = re.compile("[\ud800-\udfff]")


def _lines(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str | bytes):
        raise TypeError("texts must be a list of strings; for one sentence, pass [text]")
    lines = list(texts)
    for index, line in enumerate(lines):
        if not isinstance(line, str):
            raise TypeError(f"texts[{index}] is a {type(line).__name__}, and must be a string")
        if not line.isascii() and (half := _SURROGATE.search(line)):
            cause = f"texts[{index}] holds half of a surrogate pair"
            raise UnicodeEncodeError("utf-8", line, *half.span(), cause)
    return lines


class Translator:
    """A trained model, ready to translate. Get one from `Translator.load`. Threads may share it."""

    # The members with an underscore serve this package's evaluation, and are not public.
    _model: Model
    _engine: Engine
    _normaliser: Normaliser
    _glossaries: GlossaryCache

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, engine: str = "auto", threads: int | None = None
    ) -> Self:
        """Open a model's folder, a run's best model, or the bundled "en-es". No code is run.

        Args:
            path: the folder, or the bundled model's name.
            engine: "native" for int8 on a CPU, "jax" for the reference on any device, or "auto",
                which is native on a machine without an accelerator.
            threads: how many a call may use; by default every core that the process may.
        """
        return cls._from_model(open_model(path), engine, threads)

    @classmethod
    def _from_model(cls, model: Model, engine: str, threads: int | None = None) -> Self:
        translator = cls()
        translator._model, translator._engine = model, make_engine(model, engine, threads)
        common = model.confidence.source_words if model.confidence else ()
        known = None if model.words is None else KnownWords(model.words)
        translator._normaliser = Normaliser(model.vocabulary, model.languages.source, common, known)
        translator._glossaries = GlossaryCache(model.languages)
        return translator

    @holding_exit()
    def _translate_chunk(
        self, lines: list[str], request: Request, sentences: list[Sentence], stop: threading.Event
    ) -> SegmentResults:
        translate = partial(translate_plainly, self._model, self._engine, request, stop)
        if request.plain:
            results = translate(lines, sentences)
        else:
            results = translate_guarded(
                translate, self._normaliser, request.n_best, lines, sentences
            )
        if request.detailed:
            return assessed(self._model, lines, results, request.search.length_penalty)
        return results

    def _run(self, lines: list[str], request: Request, terms: Terms | None = None) -> Translations:
        """The path that every translation takes."""
        if terms is not None and request.plain:
            raise DhaaError("a glossary cannot be applied to plain text; turn plain off")
        glossary = None if terms is None else self._glossaries.open(terms)
        sentences = find_sentences(self._model, lines, request.plain, glossary)
        chunks = in_chunks(sentences, self._engine, request.search)
        work = partial(self._translate_chunk, lines, request)
        return Translations(
            lines, joined(map_in_threads(work, chunks, self._engine.concurrency)), request
        )

    def translate(
        self,
        texts: Iterable[str],
        *,
        beam: int | None = None,
        budget: float | None = None,
        heads: int | None = None,
        margin: float | None = None,
        length_penalty: float | None = None,
        speed: float | None = None,
        plain: bool | None = None,
        glossary: Terms | None = None,
    ) -> list[str]:
        """One translation for each text, in order. A blank text gives an empty one.

        Args:
            texts: each of one or more sentences; many in one call are faster than one call each.
            beam: the beam's size, 1 for greedy search; by default the model's.
            budget: the share of heads to use; by default the model's.
            heads: one head count for every sentence, in place of a budget.
            margin: how far in log-probability a hypothesis may fall behind the best and stay in
                the beam; `math.inf` prunes nothing.
            length_penalty: the power of its length that divides a hypothesis's log-probability;
                by default the model's.
            speed: in place of the first four, the best settings on the model's ladder that are
                at least this many times as fast as its default ones.
            plain: give the model the text as it is, with no care for numbers, placeholders,
                layout or case; by default false, unless the model was trained to be used so.
            glossary: source terms and their target terms, as a mapping or as a corpus file.

        Raises:
            DhaaError: if the model cannot serve these options.
        """
        request = make_request(
            self._model, beam, budget, heads, margin, length_penalty, speed, plain
        )
        translations = self._run(_lines(texts), request, glossary)
        translations.warn()
        return translations.texts()

    def n_best(
        self,
        texts: Iterable[str],
        n: int,
        *,
        beam: int | None = None,
        budget: float | None = None,
        heads: int | None = None,
        margin: float | None = None,
        length_penalty: float | None = None,
        speed: float | None = None,
        plain: bool | None = None,
        glossary: Terms | None = None,
    ) -> list[list[Candidate]]:
        """For each text, up to `n` different `(text, score)` named tuples, best first.

        A score is a log-probability per token, and a blank text gives an empty list. The options
        are those of `translate`. So that a list of several fills, the default beam widens to `n`
        and no margin applies.
        """
        options = beam, budget, heads, margin, length_penalty, speed, plain
        request = make_request(self._model, *options, n_best=n, detailed=True)
        translations = self._run(_lines(texts), request, glossary)
        translations.warn()
        return translations.best()

    def records(
        self,
        texts: Iterable[str],
        *,
        beam: int | None = None,
        budget: float | None = None,
        heads: int | None = None,
        margin: float | None = None,
        length_penalty: float | None = None,
        speed: float | None = None,
        plain: bool | None = None,
        glossary: Terms | None = None,
        n_best: int | None = None,
        align: bool = False,
    ) -> list[dict[str, Any]]:
        """For each text, the record that `dhaa translate --json` prints, as a plain dictionary.

        It holds `text`, `score`, `complexity`, `heads`, `confidence`, `flags`, the `sentences` with
        their offsets in the source, and `notices`, which take the place of `translate`'s warnings.
        Given `n_best`, it also lists that many translations. With `align`, each sentence has its
        word `alignment`, which JAX computes. The other options are `translate`'s.
        """
        options, count = (
            (beam, budget, heads, margin, length_penalty, speed, plain),
            1 if n_best is None else n_best,
        )
        request = make_request(self._model, *options, n_best=count, detailed=True)
        lines = _lines(texts)
        records = self._run(lines, request, glossary).records(listed=n_best is not None)
        if align:
            from dhaa_jax.translation.alignment import add_alignments  # it needs JAX

            add_alignments(self._model, lines, records)
        return records

    def translate_file(
        self,
        source: str | os.PathLike[str],
        out: str | os.PathLike[str],
        *,
        format: str | None = None,
        encoding: str | None = None,
        **options: Any,
    ) -> list[dict[str, Any]]:
        """Write a document's translation to `out`, whole or not at all.

        Args:
            source: the file, which is only read.
            out: another file, which is replaced.
            format: text, po, xliff, srt, vtt, markdown, html, docx or json; by default the one
                that the suffixes show, or else text.
            encoding: the source's, if it is neither UTF-8 nor declared. `out` is UTF-8.
            options: those of `translate`, but for `plain`.

        Returns:
            For each flagged unit, its `place`, `flags`, `source` and `text`.
        """
        from dhaa_jax.translation.files import translate_file  # slow to import

        paths = Path(source).expanduser(), Path(out).expanduser()
        if options.pop("plain", False):
            raise DhaaError("a document's markup needs the text handling that plain turns off")
        records = partial(self.records, **options, plain=False)
        return translate_file(self._model, records, *paths, format, encoding)
