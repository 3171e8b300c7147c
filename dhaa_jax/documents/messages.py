"""JSON message files. Only the strings of values are rewritten, so all else stays as it is."""

import json
import re
from collections.abc import Iterator
from typing import Any

from dhaa_jax.documents.inline import text_of
from dhaa_jax.documents.job import Job, Unit, spliced

_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_SURROGATE = re.compile("[\ud800-\udfff]")
# A browser extension's, or FormatJS's, message is an object whose other keys are for translators.
_MESSAGE_KEYS, _NOTE_KEYS = {"message", "defaultMessage"}, {"description", "placeholders", "id"}


def _strings(value: Any, path: str, wanted: bool) -> Iterator[tuple[str, str] | None]:
    """For each string in the file's order, keys too: its path and text if it is a message."""
    if isinstance(value, str):
        yield (path, value) if wanted else None
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _strings(item, f"{path}[{index}]", wanted)
    elif isinstance(value, tuple):
        keys = {key for key, _ in value}
        annotated = path and keys & _MESSAGE_KEYS and keys <= _MESSAGE_KEYS | _NOTE_KEYS
        for key, item in value:
            yield None
            note = key.startswith(("@", "$")) or (annotated and key in _NOTE_KEYS)
            yield from _strings(item, f"{path}.{key}".lstrip("."), wanted and not note)


def translate(job: Job) -> str:
    """Values under a key that starts with @ or $, as in ARB's metadata, stay."""
    text = job.text()
    try:
        tree = json.loads(text.removeprefix("\ufeff"), object_pairs_hook=tuple, parse_int=float)
    except json.JSONDecodeError as error:
        raise job.error(f"bad JSON: {error.msg}", error.lineno) from None
    found = zip(_STRING.finditer(text), _strings(tree, "", True), strict=True)
    messages = [
        (token, *entry) for token, entry in found if entry and not _SURROGATE.search(entry[1])
    ]
    results = job.translate([Unit(path, [message]) for _, path, message in messages])
    changes = [
        (*token.span(), json.dumps(text_of(result.parts), ensure_ascii=False))
        for (token, *_), result in zip(messages, results, strict=True)
        if result.changed
    ]
    return spliced(text, changes)
