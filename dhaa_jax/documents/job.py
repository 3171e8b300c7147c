"""What a format's module is given: the file, the languages, and a way to translate units."""

from collections.abc import Callable
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any, NamedTuple

from dhaa_jax.documents.inline import Encoded, Parts, text_of
from dhaa_jax.errors import DhaaError
from dhaa_jax.formats.files import MAX_LINE, read_whole
from dhaa_jax.runtime import Progress, silent
from dhaa_jax.text.languages import language

MAX_DOCUMENT = 2**26
_CHARACTERS_AT_ONCE = 100_000


class Unit(NamedTuple):
    """A paragraph, message or the like. `place` is where a reviewer finds it."""

    place: str
    parts: Parts


class Translated(NamedTuple):
    """A unit's translation. If it has not `changed`, a format leaves the unit as it was written."""

    parts: Parts
    changed: bool
    flags: list[str]

    @property
    def note(self) -> str:
        """The flags as a comment for a reviewer."""
        return f"Check this machine translation: {', '.join(self.flags)}"


@dataclass
class Job:
    """A file to translate with `records`, which is `Translator.records`, into `target`."""

    name: str
    data: bytes
    records: Callable[[list[str]], list[Any]]
    target: str | None = None
    encoding: str | None = None
    progress: Progress = silent
    flagged: list[dict[str, Any]] = field(default_factory=list)

    def error(self, cause: str, line: int | None = None) -> DhaaError:
        """The error to raise for a file that cannot be translated."""
        return DhaaError(f"{self.name}{f', line {line}' if line else ''}: {cause}")

    def text(self, declared: str | None = None) -> str:
        """The file's text, with its line ends. The user's encoding overrides a declared one."""
        encoding = self.encoding or declared or "utf-8"
        read_whole(BytesIO(self.data), self.name, encoding)  # for its errors, which give the line
        return self.data.decode(encoding)

    def require_target(self, named: str | None) -> None:
        """Refuse to fill a file that is for another language than the model's."""
        if self.target and language(named or "") not in (None, self.target):
            raise self.error(f"it is for the language {named}, and the model writes {self.target}")

    def flag(self, unit: Unit, flags: list[str], text: str) -> None:
        """Put a unit on the list for a reviewer."""
        source = text_of(unit.parts).strip()
        self.flagged.append(
            {"place": unit.place, "flags": flags, "source": source, "text": text.strip()}
        )

    def _records(self, texts: list[str]) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        start = size = 0
        for end, text in enumerate(texts, 1):
            if (size := size + len(text)) >= _CHARACTERS_AT_ONCE or end == len(texts):
                self.progress("translating", start, len(texts))
                found.update(zip(texts[start:end], self.records(texts[start:end]), strict=True))
                start, size = end, 0
        return found

    def translate(self, units: list[Unit]) -> list[Translated]:
        """Translate each distinct unit once. A unit that loses a code is kept, and flagged."""
        encoded = [Encoded(unit.parts) for unit in units]
        for unit, encoding in zip(units, encoded, strict=True):
            if len(encoding.text) > MAX_LINE:
                raise self.error(f"{unit.place} is over the limit of {MAX_LINE:,} characters")
        records = self._records(list(dict.fromkeys(e.text for e in encoded if e.text.strip())))
        results = []
        for unit, encoding in zip(units, encoded, strict=True):
            record = records.get(encoding.text, {"text": encoding.text, "flags": []})
            changed = record["text"] != encoding.text
            parts = encoding.decode(record["text"]) if changed else unit.parts
            if parts is None:
                results.append(Translated(unit.parts, False, ["untranslated"]))
            else:
                results.append(Translated(parts, changed, record["flags"]))
            if results[-1].flags:
                self.flag(unit, results[-1].flags, text_of(results[-1].parts))
        return results


def spliced(text: str, changes: list[tuple[int, int, str]]) -> str:
    """The text with each start-to-end stretch replaced."""
    parts: list[str] = []
    at = 0
    for start, end, new in sorted(changes):
        parts += text[at:start], new
        at = end
    return "".join(parts) + text[at:]
