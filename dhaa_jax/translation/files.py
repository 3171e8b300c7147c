"""From a file or a folder to its translation, without losing what people have written."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from dhaa_jax.errors import DhaaError
from dhaa_jax.runtime import Progress, silent
from dhaa_jax.text.files.reading import files_below, identity, leads_outside, read_bytes
from dhaa_jax.text.files.writing import atomic_write
from dhaa_jax.text.languages import language_tag, same_language
from dhaa_jax.translation.detection import AutoSource
from dhaa_jax.translation.documents import naming
from dhaa_jax.translation.documents.formats import ALL_FORMATS, SUFFIXES, Document, format_of
from dhaa_jax.translation.documents.inline import text_of
from dhaa_jax.translation.documents.job import Job, read_document
from dhaa_jax.translation.documents.lock import Record
from dhaa_jax.translation.documents.rewriting import translate_document
from dhaa_jax.translation.documents.update import unit_hashes, update_document
from dhaa_jax.translation.memory_files import files_of, load_memory
from dhaa_jax.translation.outputs import Output, file_hash
from dhaa_jax.translation.protocol import Route

_BILINGUAL_SUFFIXES = {".po", *ALL_FORMATS["xliff"].suffixes}
_SAMPLED_UNITS = 30
_FILE = "file"  # the key of a record for a whole file


def _file_record(data: bytes) -> Record:
    hash = hashlib.sha256(data).hexdigest()[:12]
    return Record(_FILE, hash, hash, "model")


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
    """How many units were `translated`, `reused`, `kept`, `skipped` or `removed`."""
    flagged: list[dict[str, Any]] = field(default_factory=list)
    """For each unit to check, its `file`, `place`, `flags`, `source` and `text`.

    If a person's text has left the output, that is its `earlier`, and `kept_in` is where it is now.
    """
    written: list[Path] = field(default_factory=list)
    """The translations that were written. One that was up to date is not written again."""
    copied: list[Path] = field(default_factory=list)
    """The copies of files that are not documents, such as pictures."""
    failed: dict[Path, str] = field(default_factory=dict)
    """The cause for each source whose output was not written."""
    orphaned: list[Path] = field(default_factory=list)
    """The outputs of earlier runs whose sources are gone. They are left where they are."""
    backups: list[Path] = field(default_factory=list)
    """The copies of whole outputs that may hold a person's work, made before they were replaced."""
    links: list[Path] = field(default_factory=list)
    """The links that were not followed, since they lead out of the folder."""


class FileTranslator:
    """Translates files with one route and one memory, and keeps the `report` of them all."""

    def __init__(
        self,
        route: Route,
        options: dict[str, Any],
        *,
        encoding: str | None = None,
        memory: Any = None,
        overwrite: bool = False,
        check: bool = False,
        inputs: Iterable[Any] = (),
        progress: Progress = silent,
    ) -> None:
        """`inputs` are other files in use, such as the glossary, which are never replaced.

        With `check`, the report tells what would be written, and nothing is.
        """
        self._route, self._options = route, options
        records = partial(self._records, route)
        records([])  # This refuses bad options before any work is done.
        source, target = map(language_tag, route.languages.names or ("", ""))
        self._template = Job("", b"", records, target, encoding, progress, source)
        self._template.memory = load_memory(memory, self._template) if memory else None
        self._overwrite, self._check = overwrite, check
        self._orphans: dict[Path, set[str]] = {}  # with the hashes of their sources
        self._inputs = {identity(file) for spec in inputs for file in files_of(spec)}
        self._memory_files = set(map(identity, files_of(memory)))
        self.report = FileReport()

    def _records(self, route: Route, texts: list[str]) -> list[Any]:
        results = route.results(texts, complexity=False, **self._options)
        return [{"text": result.text, "flags": result.flags} for result in results]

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
            job.records = partial(self._records, route)
        return job

    def translate(self, name: str, data: bytes, format: str) -> bytes:
        """The translation of a file's bytes."""
        translated = translate_document(job := self._job_for(name, data, format), format)
        self._account_for(job)
        return translated

    def _check_output(self, out: Path, updates: bool) -> None:
        """Refuse to replace an input. An update loses nothing, so it may be to a memory's file."""
        if out.exists() and not out.is_file():
            raise DhaaError(f"{out} is not a file; give a file's name")
        protected = self._inputs if updates else self._inputs | self._memory_files
        if out.exists() and identity(out) in protected:
            raise DhaaError(f"{out} is an input of this command; give another name for the output")

    def _renamed_from(self, job: Job, format: str, out: Path) -> Output | None:
        """The output whose source is gone, and had most of the units of a source that is new."""
        others = [path for path in self._orphans if path.suffix == out.suffix]
        hashes = unit_hashes(job, format) if others and not out.exists() else set()
        best = max(others, key=lambda path: len(hashes & self._orphans[path]), default=None)
        if not best or 2 * len(hashes & self._orphans[best]) <= len(hashes):
            return None
        return Output(best)

    def _update(self, job: Job, format: str, output: Output, source: Path | None) -> None:
        """Bring an output and its lock up to date, and keep what people wrote before either."""
        out = output.path
        earlier = self._renamed_from(job, format, out) or output
        before = read_document(earlier.path) if earlier.path.exists() else b""
        afresh, records = self._overwrite and not ALL_FORMATS[format].keyed, earlier.records()
        is_ours = _file_record(before) in records
        is_corrected = any(record.is_personal(record.output) for record in records)
        records = [record for record in records if record.key != _FILE]
        existing = b"" if afresh else before
        data, records = update_document(job, format, earlier.path, existing, records)
        is_changed = data != before or earlier is not output or not out.exists()
        if afresh or (format == "docx" and (is_changed or is_ours)):
            records.append(_file_record(data))
        if earlier is not output:
            del self._orphans[earlier.path]
        if not self._check:
            if (read_bytes(earlier.path) if earlier.path.exists() else b"") != before:
                raise DhaaError(f"{out} was changed while it was being translated; run this again")
            if is_changed:
                output.require_writable()
            if replaced := [unit for unit in job.flagged if "earlier" in unit]:
                path = output.keep_texts(replaced)
                for unit in replaced:
                    unit["kept_in"] = str(path)
            # Only text is carried over in a Word file, and a person may have changed more.
            is_at_risk = (afresh and is_corrected) or (not is_ours and (afresh or format == "docx"))
            if is_changed and before and is_at_risk:
                self.report.backups.append(earlier.keep_file())
            output.commit(data if is_changed else None, records, source)
            if earlier is not output:
                earlier.remove()
        if is_changed:
            self.report.written.append(out)

    def file(self, source: Path, out: Path, format: str | None, piped: bytes | None = None) -> None:
        """Write or update `out`, whole or not at all, from `source` or the bytes `piped` in."""
        format = format_of(source.name, out.name, format, self._template.source)
        self._file(source, out, format, piped)

    def _file(self, source: Path, out: Path, format: str, piped: bytes | None = None) -> None:
        in_place = piped is None and out.exists() and identity(out) == identity(source)
        if in_place and not ALL_FORMATS[format].bilingual:
            raise DhaaError(f"{out} is the file to translate; give another name for the output")
        self._check_output(out, ALL_FORMATS[format].keyed)
        naming.require_language(
            out, Path() if in_place else source.absolute(), self._template.target
        )
        data = read_document(source) if piped is None else piped
        job = self._job_for(source, data, format)
        job.site = naming.site_generator(source) if format == "markdown" else None
        if not in_place:
            self._update(job, format, Output(out), source if piped is None else None)
        elif (translated := translate_document(job, format)) != data:  # It needs no lock.
            if not self._check:
                if read_bytes(out) != data:
                    raise job.error("it was changed while it was being translated; run this again")
                Output(out).require_writable()
                atomic_write(out, translated)
            self.report.written.append(out)
        self._account_for(job)

    def _copy(self, source: Path, out: Path) -> None:
        """Copy a file that is no document. A person's version stays until the source changes."""
        self._check_output(out, False)
        output, new = Output(out), file_hash(source)
        record, old = next(iter(output.records()), None), file_hash(out) if out.exists() else None
        has_new_source = bool(record and record.source != new)
        is_changed = old != new and (not old or self._overwrite or has_new_source)
        is_personal = old not in (None, new, record and record.source)
        if is_personal and not (record or is_changed):
            unit = {"place": "the file", "flags": ["differs"], "source": "", "text": ""}
            self.report.flagged.append({"file": str(out), **unit})
        if not self._check:
            if is_changed:
                output.require_writable()
                if is_personal:
                    self.report.backups.append(output.keep_file())
            records = [Record(_FILE, new, new, "model")]
            output.commit(source if is_changed else None, records, source)
        if is_changed:
            self.report.copied.append(out)

    def _is_translation(self, path: Path) -> bool:
        """Whether a path within a folder is named for a language that is not the source."""
        language = naming.language_in_folder(path)
        return bool(language and self._template.source and not self._template.is_source(language))

    def _destination(self, path: Path) -> Path:
        return naming.translated_path(path, self._template.source, self._template.target)

    def _folder_entry(self, folder: Path, path: Path, out: Path, only: str | None) -> None:
        format, job = naming.format_in_folder(folder, path), self._template
        if format and only not in (None, format):
            format, records = None, Output(out / path).records()
            if (out / path).exists() and [record.key for record in records] != [_FILE]:
                return  # It is a translation from another run, and no copy of ours.
        if format and self._is_translation(path):
            job.for_file(folder / path, b"").require_target(naming.language_in_folder(path))
            if not ALL_FORMATS[format].bilingual:  # It is copied, and its source then updates it.
                if not (out / path).exists() and not self._check:
                    Output(out / path).commit(folder / path, [], folder / path)
                    self.report.copied.append(out / path)
                return
        if format:
            job.path = str(path)
            self._file(folder / path, out / self._destination(path), format)
        elif identity(out / path) != identity(folder / path) or not (out / path).exists():
            self._copy(folder / path, out / path)

    def _rivals(self, paths: list[Path]) -> dict[Path, list[Path]]:
        """For each source, all that would be translated into the same file."""
        by_output = defaultdict[Path, list[Path]](list)
        for path in paths:
            if path.suffix.lower() in SUFFIXES and not self._is_translation(path):
                by_output[self._destination(path)].append(path)
        return {path: rivals for rivals in by_output.values() for path in rivals}

    def _find_orphans(self, paths: list[Path], source: Path, out: Path) -> None:
        expected = {*paths, *map(self._destination, paths)}
        self._orphans = {}
        for file in files_below(out, source, follow=False) if out.is_dir() else ():
            path, target = file.relative_to(out), self._template.target
            language = naming.language_in_folder(path)
            is_ours = not (language and target) or same_language(language, target)
            if path not in expected and is_ours and Output(file).has_lock():
                with suppress(DhaaError):
                    self._orphans[file] = {record.source for record in Output(file).records()}

    def folder(self, source: Path, out: Path, format: str | None = None) -> None:
        """Translate each document below `source`, or each in one `format`, and copy other files.

        A file that fails is noted in the report, and does not stop the others.
        """
        if not source.is_dir() or out.is_file():
            raise DhaaError(f"{out if source.is_dir() else source} is not a folder")
        format = format and format_of("", "", format)
        naming.require_language(out / "*", source.absolute() / "*", self._template.target)
        files = list(files_below(source, out, follow=False))
        self.report.links += [file for file in files if leads_outside(file, source)]
        paths = [file.relative_to(source) for file in files if not leads_outside(file, source)]
        self._find_orphans(paths, source, out)
        # Existing translations are copied first, so that their sources can update them.
        paths.sort(key=lambda path: not self._is_translation(path))
        monolingual = (p for p in paths if p.suffix.lower() not in _BILINGUAL_SUFFIXES)
        self._inputs |= {identity(source / p) for p in monolingual if not self._is_translation(p)}
        show, done, rivals = self._template.progress, 0, self._rivals(paths)
        self._template.progress = lambda *_: show("translating files", done, len(paths))
        for done, path in enumerate(paths):
            show("translating files", done, len(paths))
            try:
                if len(rivals.get(path, ())) > 1:
                    names = " and ".join(str(source / rival) for rival in rivals[path])
                    raise DhaaError(f"{names} would have one output; translate one of them by name")
                self._folder_entry(source, path, out, format)
            except (DhaaError, OSError) as error:
                self.report.failed[source / path] = str(error)
        self.report.orphaned += self._orphans
