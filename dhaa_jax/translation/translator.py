"""The public face of translation: it checks a caller's arguments, and runs the pipeline."""

import os
import re
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias, Unpack

from dhaa_jax.algorithm.policies import Policy, allow_policy
from dhaa_jax.errors import DhaaError, warn
from dhaa_jax.text.sentences import Candidate
from dhaa_jax.translation.options import (
    TranslationOptions,
    is_count_for_each_text,
    refuse_unknown_options,
)
from dhaa_jax.translation.protocol import Route
from dhaa_jax.translation.results import LineRecord, LineResult
from dhaa_jax.translation.routes import open_route

if TYPE_CHECKING:
    from dhaa_jax.translation.files import FileReport, FileTranslator

MemorySpec: TypeAlias = (
    str | os.PathLike[str] | tuple[str | os.PathLike[str], str | os.PathLike[str]]
)

_SURROGATE = re.compile("[\ud800-\udfff]")


def _lines(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str | bytes):
        raise TypeError("texts must be a list of strings; for one sentence, pass [text]")
    if isinstance(texts, Mapping):
        raise TypeError("texts must be a list of strings; for a mapping, pass texts.values()")
    lines = list(texts)
    for index, line in enumerate(lines):
        if not isinstance(line, str):
            raise TypeError(f"texts[{index}] is a {type(line).__name__}, and must be a string")
        if not line.isascii() and (half := _SURROGATE.search(line)):
            cause = f"texts[{index}] holds half of a surrogate pair"
            raise UnicodeEncodeError("utf-8", line, *half.span(), cause)
    return lines


def _places_by_count(heads: Any, texts: int) -> dict[int | None, list[int]]:
    """For each head count in a list or array that has one for each text, its texts' indices."""
    if len(heads) != texts:
        raise DhaaError(f"heads must have one count for each of {texts} texts, not {len(heads)}")
    places: dict[int | None, list[int]] = {}
    for i, count in enumerate(heads.tolist() if hasattr(heads, "tolist") else heads):
        if not isinstance(count, Integral | None):
            raise DhaaError(f"heads[{i}] must be a whole number or None")
        places.setdefault(None if count is None else int(count), []).append(i)
    return places


def _warn_of_notices(results: list[LineResult]) -> None:
    for line, result in enumerate(results, 1):
        for notice in result.notices:
            warn(f"line {line} {notice}")


class Translator:
    """A trained model, ready to translate. Get one from `Translator.load`. Threads may share it.

    Every method that translates takes the keyword arguments of `dhaa_jax.TranslationOptions`, and
    raises `DhaaError` if the model cannot serve them.
    """

    def __init__(self, route: Route) -> None:
        if isinstance(route, str | os.PathLike):
            raise TypeError(f"to open a model, call Translator.load({route!r})")
        self._route = route

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        engine: str = "auto",
        threads: int | None = None,
        policy: str | Policy | None = None,
    ) -> Self:
        """Open a model's folder, a run's best model, or an installed model, as data alone.

        Args:
            path: the folder; or a pair such as "en-es", which goes through English if it has no
                model of its own; or a name such as "auto-en", which detects each text's language.
            engine: "native" for int8 on a CPU, "jax" for the reference on any device, or "auto",
                which is native on a machine without an accelerator, unless the model is routed.
            threads: how many a call may use; by default every core that the process may.
            policy: for a model that was trained with a policy of your own, that function, or its
                name as "module:function". The name that a model stores is never imported.
        """
        if policy is not None:
            allow_policy(policy)
        return cls(open_route(path, engine, threads))

    def _results(self, texts: Iterable[str], options: Any, **wanted: Any) -> list[LineResult]:
        """Translate with a caller's `options`. Texts with different head counts go in turn."""
        refuse_unknown_options(options)
        lines, counts = _lines(texts), options.get("heads")
        if not is_count_for_each_text(counts):
            return self._route.results(lines, **wanted, **options)
        found: dict[int, LineResult] = {}
        for count, places in _places_by_count(counts, len(lines)).items():
            group = [lines[i] for i in places]
            results = self._route.results(group, **wanted, **options | {"heads": count})
            found.update(zip(places, results, strict=True))
        return [found[i] for i in range(len(lines))]

    def translate(self, texts: Iterable[str], **options: Unpack[TranslationOptions]) -> list[str]:
        """One translation for each text, in order. A blank text gives an empty one.

        A text may hold several sentences. Many texts in one call are faster than one call each.
        """
        results = self._results(texts, options, detailed=False)
        _warn_of_notices(results)
        return [result.text for result in results]

    def n_best(
        self, texts: Iterable[str], n: int, **options: Unpack[TranslationOptions]
    ) -> list[list[Candidate]]:
        """For each text, up to `n` different `(text, score)` named tuples, best first.

        A score is a log-probability per token, and a blank text gives an empty list. So that the
        lists fill, the default beam widens to `n` and no margin applies.
        """
        results = self._results(texts, options, n_best=n, complexity=False)
        _warn_of_notices(results)
        return [result.candidates for result in results]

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
        results = self._results(texts, options, n_best=n_best, align=align)
        return [self._route.record(result, n_best is not None) for result in results]

    def _file_translator(
        self, encoding: str | None, memory: MemorySpec | None, overwrite: bool, options: Any
    ) -> "FileTranslator":
        from dhaa_jax.translation.files import FileTranslator  # slow to import

        refuse_unknown_options(options)
        if options.pop("plain", False):
            raise DhaaError("a document's markup needs the text handling that plain turns off")
        return FileTranslator(
            self._route,
            options | {"plain": False},
            encoding=encoding,
            memory=memory,
            overwrite=overwrite,
            inputs=[options.get("glossary")],
        )

    def translate_file(
        self,
        source: str | os.PathLike[str],
        out: str | os.PathLike[str],
        *,
        format: str | None = None,
        encoding: str | None = None,
        memory: MemorySpec | None = None,
        overwrite: bool = False,
        **options: Unpack[TranslationOptions],
    ) -> list[dict[str, Any]]:
        """Write a document's translation to `out`, whole or not at all.

        Args:
            source: the file, which is only read unless it is a PO or XLIFF file and also `out`.
            out: the translation. If it exists, it is updated, and people's corrections stay.
            format: text, po, xliff, json, yaml, android, properties, srt, vtt, markdown, mdx, html
                or docx; by default the one that the suffixes show.
            encoding: the source's, if it is not to be detected. `out` is UTF-8.
            memory: translations to reuse: a corpus, or an earlier source and its corrected output
                as a tuple of two files or folders.
            overwrite: whether to translate from scratch, after copying `out`. Not for catalogues.
            options: those of `translate`, but for `plain`.

        Returns:
            For each flagged unit, its `place`, `flags`, `source` and `text`. One for which a
            person's text has left `out` also has that as `earlier`, and its new file as `kept_in`.
        """
        translator = self._file_translator(encoding, memory, overwrite, options)
        translator.file(Path(source).expanduser(), Path(out).expanduser(), format)
        flagged = translator.report.flagged
        return [{key: value for key, value in unit.items() if key != "file"} for unit in flagged]

    def translate_folder(
        self,
        source: str | os.PathLike[str],
        out: str | os.PathLike[str],
        *,
        format: str | None = None,
        encoding: str | None = None,
        memory: MemorySpec | None = None,
        overwrite: bool = False,
        **options: Unpack[TranslationOptions],
    ) -> "FileReport":
        """Translate each document in a folder into the folder `out`, and copy its other files.

        The arguments are those of `translate_file`, but a `format` picks the files to translate.
        A file that fails does not stop the others, and is listed in the result's `failed`.

        Returns:
            The `counts` of units, those `flagged`, and the files `written`, `copied` and `failed`.
        """
        translator = self._file_translator(encoding, memory, overwrite, options)
        translator.folder(Path(source).expanduser(), Path(out).expanduser(), format)
        return translator.report
