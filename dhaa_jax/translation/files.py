"""From a file or a folder to its translation, without losing what people have written."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from dhaa_jax.documents.formats import FORMATS, Document, format_of, translate_document
from dhaa_jax.documents.inline import text_of
from dhaa_jax.documents.job import MAX_DOCUMENT, Job
from dhaa_jax.documents.memory_files import files_of, load_memory
from dhaa_jax.documents.naming import (
    format_in_folder,
    language_in_folder,
    require_language,
    site_generator,
    translated_path,
)
from dhaa_jax.errors import DhaaError
from dhaa_jax.formats.files import files_below, identity, read_bytes
from dhaa_jax.formats.writing import atomic_write
from dhaa_jax.runtime import Progress, silent
from dhaa_jax.text.languages import language_tag
from dhaa_jax.translation.detection import AutoSource
from dhaa_jax.translation.routes import NamedRoute, languages_of

_BILINGUAL_SUFFIXES = {*FORMATS["po"].suffixes, *FORMATS["xliff"].suffixes} - {".pot"}
_SAMPLED_UNITS = 30


def sample_text(job: Job, format: str) -> str:
    """Text from all over a file, without its markup, by which to detect its language."""
    document = Document(job.for_file(job.name, job.data), format)
    units = [unit for block in document.read(document.text) for unit in block.units]
    texts = [text_of(unit.parts)[:500] for unit in units if unit.status != "skipped"]
    return " ".join(texts[:: max(1, len(texts) // _SAMPLED_UNITS)])


@dataclass
class FileReport:
    """What became of the files of a folder, and of their units."""

    counts: Counter[str] = field(default_factory=Counter)
    """How many units were `translated`, `reused` from the memory, `kept` or `skipped`."""
    flagged: list[dict[str, Any]] = field(default_factory=list)
    """For each unit to check, its `file`, `place`, `flags`, `source` and `text`."""
    written: list[Path] = field(default_factory=list)
    """The translations that were written. One that was up to date is not written again."""
    copied: list[Path] = field(default_factory=list)
    """The copies of files that are not documents, such as pictures."""
    failed: dict[Path, str] = field(default_factory=dict)
    """The cause for each source whose output was not written."""


class FileTranslator:
    """Translates files with one route and one memory, and keeps the `report` of them all."""

    def __init__(
        self,
        route: NamedRoute,
        options: dict[str, Any],
        *,
        encoding: str | None = None,
        memory: Any = None,
        overwrite: bool = False,
        inputs: Iterable[Any] = (),
        progress: Progress = silent,
    ) -> None:
        """`inputs` are other files in use, such as the glossary, which are never replaced."""
        self._route, self._options = route, options
        records: Callable[[list[str]], list[Any]] = partial(route.records, **options)
        records([])  # which refuses bad options before any work
        source, target = map(language_tag, languages_of(route).names or ("", ""))
        self._template = Job("", b"", records, target, encoding, progress, source)
        self._template.memory = load_memory(memory, self._template) if memory else None
        self._overwrite = overwrite
        self._inputs = {identity(file) for spec in inputs for file in files_of(spec)}
        self._memory_files = set(map(identity, files_of(memory)))
        self.report = FileReport()

    def _account_for(self, job: Job) -> None:
        self.report.counts += job.counts
        self.report.flagged += [{"file": job.name, **unit} for unit in job.flagged]

    def _job_for(self, name: object, data: bytes, format: str) -> Job:
        """A file's job. A source language that is to be detected is found for the whole file."""
        job = self._template.for_file(name, data)
        if isinstance(self._route, AutoSource) and (sample := sample_text(job, format)).strip():
            job.source = self._route.detect(sample)
            if not (route := self._route.routes.get(job.source)):
                raise job.error(f"it {self._route.why_not(job.source)}")
            job.records = partial(route.records, **self._options)
        return job

    def translate(self, name: str, data: bytes, format: str) -> bytes:
        """The translation of a file's bytes."""
        translated = translate_document(job := self._job_for(name, data, format), format)
        self._account_for(job)
        return translated

    def _check_output(self, out: Path, updates: bool) -> None:
        """An update only adds to a file, so it may be made to one of the memory's."""
        if out.exists() and not out.is_file():
            raise DhaaError(f"{out} is not a file; give a file's name")
        protected = self._inputs if updates else self._inputs | self._memory_files
        if out.exists() and identity(out) in protected:
            raise DhaaError(f"{out} is an input of this command; give another name for the output")

    def _write(self, out: Path, content: bytes, updates: bytes | None) -> bool:
        """Write an output unless it is up to date. `updates` is the content that it builds on."""
        current = read_bytes(out) if out.exists() else None
        if content == current:
            return False
        if current and updates is not None and current != updates:
            raise DhaaError(f"{out} was changed while it was being translated; run this again")
        if current and updates is None and not self._overwrite:
            raise DhaaError(
                f"{out} exists and differs, so it is left alone; --overwrite replaces it"
            )
        if current is not None and not (out.stat().st_mode & 0o222 and os.access(out, os.W_OK)):
            raise DhaaError(f"{out} is read-only, so it is left alone")
        out.resolve().parent.mkdir(parents=True, exist_ok=True)
        atomic_write(out, content)
        return True

    def file(self, source: Path, out: Path, format: str | None, piped: bytes | None = None) -> None:
        """Write or update `out`, whole or not at all, from `source` or the bytes `piped` in."""
        format = format_of(source.name, out.name, format, self._template.source)
        keyed = FORMATS[format].keyed
        in_place = piped is None and out.exists() and identity(out) == identity(source)
        if in_place and not FORMATS[format].bilingual:
            raise DhaaError(f"{out} is the file to translate; give another name for the output")
        self._check_output(out, keyed)
        require_language(out, Path() if in_place else source.absolute(), self._template.target)
        data = read_bytes(source, MAX_DOCUMENT + 1) if piped is None else piped
        job, before = self._job_for(source, data, format), data if in_place else None
        job.site = site_generator(source) if format == "markdown" else None
        if keyed and not in_place:
            before = read_bytes(out, MAX_DOCUMENT + 1) if out.exists() else b""
            job.existing = replace(job.for_file(out, before), encoding=None)
        if self._write(out, translate_document(job, format), before):
            self.report.written.append(out)
        self._account_for(job)

    def _is_translation(self, path: Path) -> bool:
        """Whether a path within a folder is named for a language that is not the source."""
        language = language_in_folder(path)
        return bool(language and self._template.source and not self._template.is_source(language))

    def _folder_entry(self, folder: Path, path: Path, out: Path, only: str | None) -> None:
        format, job = format_in_folder(folder, path), self._template
        format = format if only in (None, format) else None
        if format and self._is_translation(path):
            job.for_file(folder / path, b"").require_target(language_in_folder(path))
            if not FORMATS[format].bilingual:  # It is where its source's translation will go.
                format = None
                if (out / path).exists():
                    return
        if format:
            job.path = str(path)
            self.file(folder / path, out / translated_path(path, job.source, job.target), format)
        elif identity(out / path) != identity(folder / path) or not (out / path).exists():
            self._check_output(out / path, False)
            if self._write(out / path, read_bytes(folder / path), None):
                self.report.copied.append(out / path)

    def folder(self, source: Path, out: Path, format: str | None = None) -> None:
        """Translate each document below `source`, or each in one `format`, and copy other files.

        A file that fails is noted in the report, and does not stop the others.
        """
        if not source.is_dir() or out.is_file():
            raise DhaaError(f"{out if source.is_dir() else source} is not a folder")
        format = format and format_of("", "", format)
        require_language(out / "*", source.absolute() / "*", self._template.target)
        paths = [file.relative_to(source) for file in files_below(source, out)]
        paths.sort(key=lambda path: not self._is_translation(path))  # Sources update those.
        monolingual = (p for p in paths if p.suffix.lower() not in _BILINGUAL_SUFFIXES)
        self._inputs |= {identity(source / p) for p in monolingual if not self._is_translation(p)}
        show, done = self._template.progress, 0
        self._template.progress = lambda *_: show("translating files", done, len(paths))
        for done, path in enumerate(paths):
            show("translating files", done, len(paths))
            try:
                self._folder_entry(source, path, out, format)
            except (DhaaError, OSError) as error:
                self.report.failed[source / path] = str(error)
