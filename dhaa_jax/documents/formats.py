"""The table of document formats, and the simplest of them, plain text."""

from importlib import import_module
from pathlib import PurePath

from dhaa_jax.documents.inline import text_of
from dhaa_jax.documents.job import MAX_DOCUMENT, Job, Unit
from dhaa_jax.errors import DhaaError
from dhaa_jax.formats import xliff

# Each format's module and suffixes.
FORMATS = {
    "text": ("formats", ".txt"),
    "po": ("gettext", ".po", ".pot"),
    "xliff": ("xliff", *xliff.SUFFIXES),
    "srt": ("subtitles", ".srt"),
    "vtt": ("subtitles", ".vtt"),
    "markdown": ("markdown", ".md", ".markdown"),
    "html": ("hypertext", ".html", ".htm"),
    "docx": ("docx", ".docx"),
    "json": ("messages", ".json", ".arb"),
}
SUFFIXES = {suffix: name for name, (_, *suffixes) in FORMATS.items() for suffix in suffixes}
_UNREAD = {".doc", ".odt", ".pdf", ".pptx", ".xlsx", ".epub", ".rtf", ".zip", ".gz", ".mo"}


def format_of(source: str, out: str, asked: str | None) -> str:
    """The format that is `asked` for, or else the one that the suffixes show, or else `text`."""
    if asked is not None:
        if (name := SUFFIXES.get(f".{asked.lower()}", asked.lower())) not in FORMATS:
            raise DhaaError(f"the format must be one of {', '.join(FORMATS)}")
        return name
    suffixes = [PurePath(name).suffix.lower() for name in (source, out)]
    shown = [SUFFIXES[suffix] for suffix in suffixes if SUFFIXES.get(suffix, "text") != "text"]
    if unread := _UNREAD.intersection(suffixes):
        raise DhaaError(f"{unread.pop()} is not translated; the formats are {', '.join(FORMATS)}")
    if len(set(shown)) > 1:
        raise DhaaError(f"a translation keeps its format, so {source} cannot become {out}")
    return shown[0] if shown else "text"


def translate(job: Job) -> str:
    """Translate plain text line by line, keeping its line ends."""
    units = [Unit(f"line {i}", [line]) for i, line in enumerate(job.text().split("\n"), 1)]
    return "\n".join(text_of(result.parts) for result in job.translate(units))


def translate_document(job: Job, name: str) -> bytes:
    """The translated file, in the format of that name. Its text is always UTF-8."""
    if len(job.data) > MAX_DOCUMENT:
        raise job.error(f"over the limit of {MAX_DOCUMENT // 2**20} MiB for a document")
    module = import_module(f"dhaa_jax.documents.{FORMATS[name][0]}")
    try:
        result = module.translate(job)
    except RecursionError:
        raise job.error("it is nested too deeply") from None
    return result.encode() if isinstance(result, str) else bytes(result)
