"""`dhaa translate` with `--out` or `--format`."""

import shutil
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dhaa_jax.cli.terminal import Bar, say
from dhaa_jax.documents.formats import format_of
from dhaa_jax.errors import DhaaError
from dhaa_jax.translation.files import translate_file
from dhaa_jax.translation.pipeline import Pipeline

_WITH_COMMENTS = "po", "xliff"
_SHOWN = 70


def translate_document(
    pipeline: Pipeline,
    file: Path | None,
    out: Path | None,
    format: str | None,
    encoding: str | None,
    asked: dict[str, Any],
) -> None:
    """Translate a document, from standard input or to standard output if no file is named."""
    source = Path("/dev/stdin") if file is None or str(file) == "-" else file
    format = format_of(source.name, out.name if out else "", format)
    records = partial(pipeline.records, **asked | {"plain": asked.get("plain", False)})
    if asked.get("plain") and format != "text":
        raise DhaaError("a document's markup needs the text handling that --plain turns off")
    with TemporaryDirectory() as scratch, Bar() as bar:
        written = out or Path(scratch) / "out"
        flagged = translate_file(
            pipeline.model, records, source, written, format, encoding, bar.show
        )
        if not out:
            with written.open("rb") as stream:
                shutil.copyfileobj(stream, sys.stdout.buffer)
    for unit in flagged if format not in _WITH_COMMENTS else ():
        text = unit["text"][:_SHOWN] + "…" * (len(unit["text"]) > _SHOWN)
        say(f"{unit['place']}: {', '.join(unit['flags'])}: {text}")
    where = ", in comments" * (format in _WITH_COMMENTS)
    if out or flagged:
        say(f"{f'Wrote {out}. ' if out else ''}Flagged for checking{where}: {len(flagged):,}.")
