"""From a source, its earlier output and that output's lock to the next output and the next lock."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from dhaa_jax.text.files.reading import ReadError, code_page
from dhaa_jax.translation.documents.entries import message_hashes
from dhaa_jax.translation.documents.formats import Document
from dhaa_jax.translation.documents.job import Job
from dhaa_jax.translation.documents.keyed_update import KeyedUpdate
from dhaa_jax.translation.documents.lock import Record
from dhaa_jax.translation.documents.pieces import TEXT, source_hashes
from dhaa_jax.translation.documents.prose_update import ProseUpdate, pieces_of


class Update(NamedTuple):
    """An output's new content, and its lock's."""

    data: bytes
    records: list[Record]


def open_output(job: Job, name: object, data: bytes, format: str) -> Document:
    """Open a translation. Its encoding is guessed only where a wrong guess is unlikely."""
    output = replace(job.for_file(name, data), encoding=None, source=job.target)
    try:
        document = Document(output, format)
    except ReadError as error:
        raise error.with_remedy("save it as UTF-8") from None
    output.source = job.source
    if document.is_guessed:
        is_sure = not job.encoding and code_page(job.target) == "cp1252"
        with suppress(UnicodeError, LookupError):
            is_sure |= data.decode(job.encoding or "utf-8") == data.decode(code_page(job.target))
        if not is_sure:
            raise ReadError(f"{name}: not UTF-8, so it is left alone; ", "save it as UTF-8")
    document.prepare(plurals=False)
    return document


def unit_hashes(job: Job, format: str) -> set[str]:
    """The hashes that a lock has for the units of a source."""
    source = Document(job, format)
    source.prepare()
    if source.format.keyed:
        return message_hashes(source.tree(source.text))
    pieces = pieces_of(source, source.text)
    hashes = zip(pieces, source_hashes(pieces, format), strict=True)
    return {hash for piece, hash in hashes if piece.kind == TEXT}


def update_document(
    job: Job, format: str, name: object, existing: bytes, records: list[Record]
) -> Update:
    """Translate what is new in a source. `existing` is the output `name`, and may be empty."""
    source = Document(job, format)
    source.prepare()
    output = open_output(job, name, existing, format) if existing.strip() else None
    if source.format.keyed:
        keyed = KeyedUpdate(source, output, records if output else [])
        return Update(keyed.document.encode(keyed.text), keyed.records)
    if output and not records and output.text == source.text:
        output = None  # A copy of the source is nobody's translation.
    prose = ProseUpdate(source, output, records if output else [])
    if output and prose.text == output.text and not prose.is_rebuilt:
        return Update(existing, prose.records)
    document = output if output and not prose.is_rebuilt else source
    return Update(document.encode(prose.text), prose.records)
