"""Filling a translation memory from a corpus, or from an earlier source and its translation."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from dhaa_jax.errors import DhaaError, warn
from dhaa_jax.text.files.reading import ReadError, files_below
from dhaa_jax.translation.documents.formats import FORMATS, SUFFIXES, Document, format_of
from dhaa_jax.translation.documents.job import Job, read_document
from dhaa_jax.translation.documents.memory import Memory
from dhaa_jax.translation.documents.naming import format_in_folder, translated_path
from dhaa_jax.translation.documents.update import open_output
from dhaa_jax.translation.outputs import Output


def _paths(spec: Any) -> list[Path]:
    if not isinstance(spec, tuple):
        text = os.fspath(spec)
        whole = text.count(",") != 1 or Path(text).expanduser().exists()
        spec = [text] if whole else [part.strip() for part in text.split(",")]
    return [Path(part).expanduser() for part in spec]


def files_of(spec: Any) -> Iterator[Path]:
    """Yield the files that a memory, a glossary or a model is read from, if it is on disk."""
    for path in _paths(spec) if isinstance(spec, str | os.PathLike | tuple) else ():
        yield from files_below(path) if path.is_dir() else [path]


def _add_corpus(memory: Memory, spec: str, template: Job) -> None:
    from dhaa_jax.data.corpus.readers import read_corpus  # slow to import

    wanted = (template.source, template.target) if template.source and template.target else None
    try:
        corpus = read_corpus(spec)
    except ReadError:  # It may have more than two languages.
        try:
            corpus = read_corpus(spec, wanted)
        except ReadError as error:
            raise error.with_remedy("save a memory as UTF-8, and name its languages") from None
    corpus.orient(wanted)
    template.for_file(spec, b"").require_target(corpus.langs[1] if corpus.langs else None)
    for pair in corpus.pairs:
        memory.add(*pair)


def _output_job(file: Path, template: Job) -> Job:
    return replace(template.for_file(file, read_document(file)), encoding=None)


def _add_pair(memory: Memory, source: Path, output: Path, template: Job) -> None:
    format = format_of(source.name, output.name, None)
    if FORMATS[format].bilingual:
        memory.add_bilingual(_output_job(output, template), format, drafts=True)
        return
    original = Document(template.for_file(source, read_document(source)), format)
    original.prepare()
    translated = open_output(template, output, read_document(output), format)
    if unmatched := memory.add_translation(original, translated, Output(output).records()):
        warn(
            f"{output}: {unmatched:,} of its paragraphs match none in {source}, and are not reused"
        )


def load_memory(spec: Any, template: Job) -> Memory:
    """Read a corpus, or OLD_SOURCE,OLD_OUTPUT. The `template` job has the model and languages."""
    memory, paths = Memory(), _paths(spec)
    format = SUFFIXES.get(paths[0].suffix.lower())
    if len(paths) == 2 and all(path.is_dir() for path in paths):
        for source in files_below(paths[0], paths[1]):
            relative = source.relative_to(paths[0])
            names = translated_path(relative, template.source, template.target), relative
            output = next((paths[1] / name for name in names if (paths[1] / name).is_file()), None)
            if output and output != source and format_in_folder(paths[0], relative) in FORMATS:
                try:
                    _add_pair(memory, source, output, replace(template, path=str(relative)))
                except DhaaError as error:
                    warn(f"not in the memory: {error}")
    elif len(paths) == 2 and format:
        _add_pair(memory, paths[0], paths[1], template)
    elif format and FORMATS[format].bilingual:
        memory.add_bilingual(_output_job(paths[0], template), format, drafts=False)
    elif missing := [path for path in paths if len(paths) == 2 and not path.exists()]:
        raise DhaaError(f"{missing[0]}: No such file or directory")
    else:
        _add_corpus(memory, ",".join(map(str, paths)), template)
    return memory
