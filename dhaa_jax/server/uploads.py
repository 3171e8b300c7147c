"""An uploaded file's name, its translation's name, and the words that say what became of it."""

import re
from pathlib import PurePosixPath
from typing import Any

from dhaa_jax.server.protocol import MAX_FILE, Refusal
from dhaa_jax.server.reading import Upload
from dhaa_jax.text.files.reading import ReadError
from dhaa_jax.translation.documents.formats import SUFFIXES
from dhaa_jax.translation.documents.job import Job
from dhaa_jax.translation.documents.naming import translated_name

_MAX_NAME = 200
# Control characters, and those that reverse text and so can disguise a file's suffix.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BLANK = b" \t\r\n\xef\xbb\xbf\xff\xfe\0"  # the bytes of white space and BOMs in UTF-8 and UTF-16
_SUBTITLE_TAG = re.compile(r"\.([a-z]{2,3}(?:-\w+)?)(?:\.(?:forced|default|sdh|cc|hi))*$")
_NOT_FOR_READERS = "they are marked as not to be translated, or are code or settings"
_WHY_SKIPPED = {
    "docx": "comments, charts, diagrams and text that Word fills in are not translated",
    "po": "they are the translators' credits, or are not meant for readers",
    "xliff": "they are locked, or marked as final or as not to be translated",
}


def upload_in(fields: dict[str, Any]) -> Upload:
    """A request's file, under a name without folders or control characters."""
    if not isinstance(upload := fields.get("file"), Upload):
        raise Refusal(400, "file: expected a file, sent as multipart/form-data")
    name = _UNPRINTABLE.sub("_", re.split(r"[/\\]", upload.name)[-1]).strip()
    path = PurePosixPath(name)
    if path.suffix.lower() not in SUFFIXES:
        known = ", ".join(SUFFIXES)
        raise Refusal(400, f"this kind of file is not translated; its name must end in {known}")
    if not upload.data.strip(_BLANK):
        raise Refusal(400, "the file is empty")
    if len(upload.data) > MAX_FILE:
        raise Refusal(413, f"the file is over the limit of {MAX_FILE // 2**20} MiB")
    return Upload(path.stem[:_MAX_NAME] + path.suffix, upload.data)


def download_name(job: Job) -> str:
    """An upload's name with the target language in place of the source's, or else added."""
    path = PurePosixPath(translated_name(job.name, job.source, job.target))
    if path.stem != PurePosixPath(job.name).stem:
        return path.name
    # Media players also read names such as `Film.eng.srt` and `Film.en.forced.srt`.
    tagged = _SUBTITLE_TAG.search(path.stem)
    if tagged and job.is_source(tagged[1]):
        return f"{path.name[: tagged.start(1)]}{job.target}{path.name[tagged.end(1) :]}"
    return f"{path.stem}.{job.target}{path.suffix}"


def without_flags(error: ReadError) -> ReadError:
    """The error with a remedy for someone who uploads, in place of a flag of the command."""
    if "--encoding" in error.remedy:
        return error.with_remedy("save it as UTF-8")
    return error.with_remedy(
        "it is not translated, unless it is XLIFF or HTML and you give it the suffix of its format"
    )


def notes_on(job: Job, characters: int) -> list[str]:
    """Sentences that say what was not translated in a file, and why."""
    notes = []
    if kept := job.counts["kept"]:
        which = f"{kept:,} of the messages" if characters else "All the messages"
        notes.append(f"{which} had a translation already, which was kept.")
    if job.skipped:
        why = _WHY_SKIPPED.get(job.format, _NOT_FOR_READERS)
        notes.append(f"Some passages were skipped: {why}.")
    if not (characters or notes):
        notes.append("No text to translate was found in this file.")
    return notes
