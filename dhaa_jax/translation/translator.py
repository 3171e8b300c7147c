"""The public face of translation: it checks a caller's arguments, and runs the pipeline."""

import os
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, Self, Unpack

from dhaa_jax.errors import DhaaError
from dhaa_jax.text.sentences import Candidate
from dhaa_jax.translation.options import TranslationOptions, make_request
from dhaa_jax.translation.pipeline import Pipeline
from dhaa_jax.translation.results import LineRecord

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
    """A trained model, ready to translate. Get one from `Translator.load`. Threads may share it.

    Every method that translates takes the keyword arguments of `dhaa_jax.TranslationOptions`, and
    raises `DhaaError` if the model cannot serve them.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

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
        return cls(Pipeline.load(path, engine=engine, threads=threads))

    def translate(self, texts: Iterable[str], **options: Unpack[TranslationOptions]) -> list[str]:
        """One translation for each text, in order. A blank text gives an empty one.

        A text may hold several sentences. Many texts in one call are faster than one call each.
        """
        request = make_request(self._pipeline.model, **options)
        translations = self._pipeline.run(_lines(texts), request)
        translations.warn()
        return translations.texts()

    def n_best(
        self, texts: Iterable[str], n: int, **options: Unpack[TranslationOptions]
    ) -> list[list[Candidate]]:
        """For each text, up to `n` different `(text, score)` named tuples, best first.

        A score is a log-probability per token, and a blank text gives an empty list. So that the
        lists fill, the default beam widens to `n` and no margin applies.
        """
        request = make_request(self._pipeline.model, n_best=n, detailed=True, **options)
        translations = self._pipeline.run(_lines(texts), request)
        translations.warn()
        return translations.best()

    def records(
        self,
        texts: Iterable[str],
        *,
        n_best: int | None = None,
        align: bool = False,
        **options: Unpack[TranslationOptions],
    ) -> list[LineRecord]:
        """For each text, the dictionary that `dhaa translate --json` prints.

        Its `notices` take the place of `translate`'s warnings. Given `n_best`, it also lists that
        many translations. With `align`, each of its sentences has a word `alignment`.
        """
        return self._pipeline.records(_lines(texts), n_best=n_best, align=align, **options)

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
        return translate_file(self._pipeline.model, records, *paths, format, encoding)
