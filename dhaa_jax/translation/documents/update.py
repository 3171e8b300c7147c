"""From a source, its earlier output and that output's lock to the next output and the next lock."""

from contextlib import suppress
from dataclasses import replace

from dhaa_jax.text.files.reading import ReadError, code_page
from dhaa_jax.translation.documents.entries import hash_of, leaves
from dhaa_jax.translation.documents.formats import Document
from dhaa_jax.translation.documents.job import Job
from dhaa_jax.translation.documents.keyed_update import update_catalogue
from dhaa_jax.translation.documents.lock import Record
from dhaa_jax.translation.documents.pieces import source_hashes
from dhaa_jax.translation.documents.prose_update import ProseUpdate, pieces_of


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
        return set(map(hash_of, leaves(source.tree(source.text))))
    pieces = pieces_of(source)
    return {hash for piece, hash in zip(pieces, source_hashes(pieces), strict=True) if piece.block}


def update_document(
    job: Job, format: str, name: object, existing: bytes, records: list[Record]
) -> tuple[bytes, list[Record]]:
    """An output's new content, and its lock's records.

    `existing` is the content of the output `name`, and may be empty.
    """
    source = Document(job, format)
    source.prepare()
    output = open_output(job, name, existing, format) if existing.strip() else None
    if source.format.keyed:
        return update_catalogue(source, output, records)
    if output and not records and output.text == source.text:
        output = None  # A copy of the source is nobody's translation.
    prose = ProseUpdate(source, output, records if output else [])
    if not output or prose.is_rebuilt:
        return source.encode(prose.text), prose.records
    return existing if prose.text == output.text else output.encode(prose.text), prose.records
