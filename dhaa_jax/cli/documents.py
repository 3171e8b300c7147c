"""`dhaa translate` for a document or a folder of them."""

import sys
from pathlib import Path
from typing import Any

from dhaa_jax.cli.terminal import Bar, flushing_output, say
from dhaa_jax.documents.formats import FORMATS, SUFFIXES, format_of
from dhaa_jax.documents.job import MAX_DOCUMENT
from dhaa_jax.errors import DhaaError
from dhaa_jax.translation.files import FileReport, FileTranslator
from dhaa_jax.translation.routes import NamedRoute, languages_of

_LONGEST_EXCERPT = 70


def _summarise(report: FileReport, out: Path | None, format: str | None) -> None:
    """List the flagged units, unless their file has them as comments; then the counts."""
    for unit in report.flagged:
        own_format = format or SUFFIXES[Path(unit["file"]).suffix.lower()]
        if not FORMATS[own_format].bilingual or "untranslated" in unit["flags"]:
            place = unit["place"] if format else f"{unit['file']}, {unit['place']}"
            text = unit["text"][:_LONGEST_EXCERPT] + "…" * (len(unit["text"]) > _LONGEST_EXCERPT)
            say(f"{place}: {', '.join(unit['flags'])}: {text}")
    if format:
        files = f"Wrote {out}. " if report.written else f"{out} is up to date. " * bool(out)
    else:
        files = f"Files: {len(report.written):,} written to {out}, {len(report.copied):,} copied, "
        files += f"{len(report.failed):,} failed. "
    statuses = "translated", "reused", "kept", "skipped"
    units = ", ".join(f"{report.counts[status]:,} {status}" for status in statuses)
    if out or report.flagged or report.counts["skipped"]:
        say(f"{files}Units: {units}, {len(report.flagged):,} flagged.")
    for cause in report.failed.values():
        say(f"error: {cause}")


def translate_documents(
    route: NamedRoute,
    file: Path | None,
    out: Path | None,
    format: str | None,
    search: dict[str, Any],
    **settings: Any,
) -> FileReport:
    """Translate a file or a folder. Standard input and output stand in for a missing name."""
    piped = file is None or str(file) == "-"
    source = Path("standard input") if piped or file is None else file
    folder = not piped and source.is_dir()
    if not folder:
        language = languages_of(route).source
        format = format_of(source.name, out.name if out else "", format, language)
    if search.get("plain") and format != "text":
        raise DhaaError("a document's markup needs the text handling that --plain turns off")
    search.setdefault("plain", False)
    with Bar() as bar:
        translator = FileTranslator(route, search, progress=bar.show, **settings)
        data = None
        if piped or not (out or folder):
            with open(sys.stdin.fileno() if piped else source, "rb", closefd=not piped) as stream:
                data = stream.read(MAX_DOCUMENT + 1)
        if folder and out:
            translator.folder(source, out, format)
        elif out:
            translator.file(source, out, format, data)
        elif format and data is not None:
            translated = translator.translate(str(source), data, format)
            with flushing_output():
                sys.stdout.buffer.write(translated)
        else:
            raise DhaaError(f"{source} is a folder; give --out, the folder for its translation")
    _summarise(translator.report, out, None if folder else format)
    if translator.report.failed:
        raise SystemExit(1)
    return translator.report
