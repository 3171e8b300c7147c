"""From a `--data` specification to a corpus."""

import re
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from dhaa_jax.data.corpus.columns import column_numbers, find, pick
from dhaa_jax.data.corpus.corpus import Corpus
from dhaa_jax.data.corpus.readers.columnar import parquet_records, sheet_rows
from dhaa_jax.data.corpus.readers.delimited import read_csv, read_tsv
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.data.corpus.readers.localisation import read_po, tmx_records, xliff_records
from dhaa_jax.data.corpus.readers.records import array_records, json_records, read_records
from dhaa_jax.data.corpus.readers.tables import read_table
from dhaa_jax.errors import DhaaError, warn
from dhaa_jax.runtime import Progress, silent
from dhaa_jax.text.files import xliff
from dhaa_jax.text.files.reading import open_file, read_lines, read_whole
from dhaa_jax.text.languages import Langs, language

DEMO = "demo:"
_UNREAD = {".tar", ".tgz", ".bz2", ".xz", ".7z", ".zst", ".docx", ".pdf", ".mo"}
_XLIFF = set(xliff.SUFFIXES)
_JSON, _SHEETS, _PO = {".jsonl", ".ndjson", ".json"}, {".xlsx", ".xls", ".ods"}, {".po", ".pot"}
_STRUCTURED = {".tmx", ".xml", ".csv", ".parquet"} | _XLIFF | _JSON | _SHEETS | _PO | _UNREAD


def _is_array(stream: Any) -> bool:
    return bool(stream.peek(200).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"["))


def read_file(path: Path, corpus: Corpus, langs: Langs | None, encoding: str) -> None:
    """Read one file by its suffix; anything unknown is tab-separated."""
    with open_file(path) as (stream, corpus.name, suffix):
        name = corpus.name
        if suffix in _UNREAD:
            raise DhaaError(f"{path}: {suffix} is not read; docs/corpora.md lists what is")
        if suffix in (".tmx", ".xml", *_XLIFF):
            records = xliff_records if suffix in _XLIFF else tmx_records
            override = None if encoding == "utf-8" else encoding  # XML declares its encoding.
            read_records(records(stream, name, override), corpus, langs)
        elif suffix == ".json" and _is_array(stream):
            read_records(array_records(read_whole(stream, name, encoding), name), corpus, langs)
        elif suffix in _JSON:
            read_records(json_records(read_lines(stream, name, encoding), name), corpus, langs)
        elif suffix in _PO:
            read_po(read_whole(stream, name, encoding), corpus, langs)
        elif suffix in _SHEETS:
            read_table(sheet_rows(stream, name), corpus, langs, "cells")
        elif suffix == ".parquet":
            read_records(parquet_records(stream, name), corpus, langs)
        else:
            read = read_csv if suffix == ".csv" else read_tsv
            read(read_lines(stream, name, encoding), corpus, langs)


def _file_language(path: Path) -> str:
    """The last part of a name like `train.en.gz` that is a language, or an empty string."""
    return next((part for part in reversed(re.split(r"[._]", path.name)) if language(part)), "")


def _read_aligned(paths: list[Path], corpus: Corpus, langs: Langs | None, encoding: str) -> None:
    names = [_file_language(path) for path in paths]
    if column_numbers(langs) or (langs and all(find(names, wanted) for wanted in langs)):
        order = pick(names, langs, corpus.name)
        paths, names = [paths[i] for i in order], [names[i] for i in order]
    elif langs:
        names = list(langs)
    corpus.langs = (names[0], names[1]) if all(names) and names[0] != names[1] else None
    sources = targets = 0
    with open_file(paths[0]) as first, open_file(paths[1]) as second:
        sides = (read_lines(file.stream, file.name, encoding) for file in (first, second))
        uneven = False
        for source, target in zip_longest(*sides):
            sources += source is not None
            targets += target is not None
            if sources == targets:
                corpus.add(source, target)
            elif (source or target or "").strip():
                uneven = True
    if uneven:
        raise DhaaError(
            f"aligned files must have equally many lines, but {paths[0]} has {sources:,} "
            f"and {paths[1]} has {targets:,}"
        )


def files_of(spec: str) -> list[Path]:
    """The one or two files that a specification names, or none if it names a data set."""
    if spec == DEMO or re.match("(tfds|tatoeba):.", spec):
        return []
    if spec.count(",") == 1 and not Path(spec).expanduser().exists():
        return [Path(part.strip()).expanduser() for part in spec.split(",")]
    return [Path(spec).expanduser()]


def read_corpus(
    spec: str,
    langs: Langs | None = None,
    encoding: str = "utf-8",
    progress: Progress = silent,
    keep_blank: bool = False,
) -> Corpus:
    """Read a file, `SRC,TGT`, `tfds:NAME`, `tatoeba:LANGUAGE` or `demo:`.

    With `keep_blank`, a row that lacks a side still gives a pair, so that the two stay in step.
    """
    corpus = Corpus(spec, progress, keep_blank=keep_blank)
    match files_of(spec):
        case [file]:
            read_file(file, corpus, langs, encoding)
        case [first, second]:
            _read_aligned([first, second], corpus, langs, encoding)
        case _ if spec == DEMO:
            read_records(((spec, {"en": s, "es": t}) for s, t in demo_pairs()), corpus, langs)
        case _:
            from dhaa_jax.data.corpus.readers.tfds import read_tfds

            scheme, _, name = spec.partition(":")
            read_tfds(scheme, name, corpus, langs)
    if not corpus.pairs:
        raise DhaaError(f"{corpus.name}: holds no sentence pairs")
    for reason in ("one side blank", "a language missing"):
        if count := corpus.dropped[reason]:
            warn(f"{corpus.name}: dropped {count:,} of the pairs for {reason}")
    return corpus


def source_lines(spec: str, encoding: str, most: int) -> list[str] | None:
    """The first `most` non-blank lines of a monolingual text file, or None for any other spec."""
    if not (path := Path(spec).expanduser()).is_file():
        return None
    with open_file(path) as (stream, name, suffix):
        if suffix in _STRUCTURED:
            return None
        lines = list(islice(filter(str.strip, read_lines(stream, name, encoding)), most))
    return None if 2 * sum("\t" in line.strip() for line in lines) >= len(lines) else lines
