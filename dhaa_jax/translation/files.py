"""From one file to its translation in another."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from dhaa_jax.documents.formats import format_of, translate_document
from dhaa_jax.documents.job import MAX_DOCUMENT, Job
from dhaa_jax.errors import DhaaError
from dhaa_jax.formats.writing import atomic_write
from dhaa_jax.model.model import Model
from dhaa_jax.runtime import Progress, silent
from dhaa_jax.text.languages import language


def target_language(model: Model) -> str | None:
    """The code of a model's target language, if its corpus named one."""
    code = language(model.languages.names[1]) if model.languages.names else None
    return None if code in ("source", "target") else code


def translate_file(
    model: Model,
    records: Callable[[list[str]], list[Any]],
    source: Path,
    out: Path,
    format: str | None,
    encoding: str | None,
    progress: Progress = silent,
) -> list[dict[str, Any]]:
    """Write `out` whole or not at all, and give the units that were flagged."""
    name = format_of(source.name, out.name, format)
    try:
        with source.open("rb") as stream:
            data = stream.read(MAX_DOCUMENT + 1)
    except OSError as error:
        raise DhaaError(f"{source}: {error.strerror}") from None
    if out.exists() and out.samefile(source):
        raise DhaaError(f"{out} is the file to translate; give another name for its translation")
    if out.exists() and not out.is_file():
        raise DhaaError(f"{out} is not a file; give a file's name")
    records([])  # for bad options, before any work
    job = Job(str(source), data, records, target_language(model), encoding, progress)
    translated = translate_document(job, name)
    out.parent.mkdir(parents=True, exist_ok=True)
    atomic_write(out, translated)
    return job.flagged
