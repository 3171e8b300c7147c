"""`dhaa translate` for a document or a folder of them."""

import sys
from pathlib import Path
from typing import Any

from dhaa_jax.cli.terminal import Bar, flushing_output, say
from dhaa_jax.errors import DhaaError
from dhaa_jax.translation.documents.formats import SUFFIXES, format_of
from dhaa_jax.translation.documents.job import MAX_DOCUMENT
from dhaa_jax.translation.files import FileReport, FileTranslator
from dhaa_jax.translation.protocol import Route

_LONGEST_EXCERPT = 70


def _excerpt(text: str) -> str:
    text = " ".join(text.split())
    return f"{text[:_LONGEST_EXCERPT]}…" if len(text) > _LONGEST_EXCERPT else text


def _list_flagged(report: FileReport, format: str | None) -> None:
    """List the flagged units, unless their file has them as comments; then people's old texts."""
    for unit in report.flagged:
        own_format = format or SUFFIXES.get(Path(unit["file"]).suffix.lower())
        is_in_the_file = own_format in ("po", "xliff") and "untranslated" not in unit["flags"]
        if "earlier" in unit or not is_in_the_file:
            place = unit["place"] if format else f"{unit['file']}, {unit['place']}"
            text = _excerpt(unit.get("earlier") or unit["text"])
            say(f"{place}: {', '.join(unit['flags'])}{f': {text}' if text else ''}")
    for path in dict.fromkeys(unit["kept_in"] for unit in report.flagged if "kept_in" in unit):
        say(f"The corrections that were replaced or removed are kept in {path}")
    for path in report.backups:
        say(f"The output as it was is kept in {path}")


def _summarise(report: FileReport, out: Path | None, format: str | None, check: bool) -> None:
    _list_flagged(report, format)
    for path in report.links:
        say(f"{path} is a link to outside the folder, and was not followed.")
    for path in report.orphaned:
        say(f"{path} no longer has a source; delete it if it is not needed.")
    if check:
        for path in report.written + report.copied:
            say(f"{path} is {'out of date' if path.exists() else 'missing'}.")
        files = "The check failed. " if _is_behind(report) else f"{out} is up to date. "
    elif not format:
        files = f"Files: {len(report.written):,} written to {out}, {len(report.copied):,} copied, "
        files += f"{len(report.failed):,} failed. "
    elif report.written or not out:
        files = f"Wrote {out}. " if out else ""
    else:
        files = f"{out} is {'unchanged' if _is_behind(report) else 'up to date'}. "
    names = {"translated": "to translate"} if check else {}
    statuses = ["translated", "reused", "kept", "skipped"]
    statuses += ["removed"] if report.counts["removed"] else []
    units = ", ".join(f"{report.counts[s]:,} {names.get(s, s)}" for s in statuses)
    if out or report.flagged or report.counts["skipped"]:
        say(f"{files}Units: {units}, {len(report.flagged):,} flagged.")
    for cause in report.failed.values():
        say(f"error: {cause}")


def _is_behind(report: FileReport) -> bool:
    """Whether anything was missing or outdated."""
    flags = {flag for unit in report.flagged for flag in unit["flags"]}
    files = report.written, report.copied, report.orphaned, report.failed
    return any(files) or not flags.isdisjoint({"outdated", "untranslated"})


def translate_documents(
    route: Route,
    file: Path | None,
    out: Path | None,
    format: str | None,
    search: dict[str, Any],
    check: bool,
    **settings: Any,
) -> FileReport:
    """Translate a file or a folder. Standard input and output stand in for a missing name."""
    piped = file is None or str(file) == "-"
    source = file if file and not piped else Path("standard input")
    folder = not piped and source.is_dir()
    if not folder:
        language = route.languages.source
        format = format_of(source.name, out.name if out else "", format, language)
    if search.get("plain") and format != "text":
        raise DhaaError("a document's markup needs the text handling that --plain turns off")
    search.setdefault("plain", False)
    with Bar() as bar:
        translator = FileTranslator(route, search, check=check, progress=bar.show, **settings)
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
    _summarise(translator.report, out, None if folder else format, check)
    if translator.report.failed or (check and _is_behind(translator.report)):
        raise SystemExit(1)
    return translator.report
