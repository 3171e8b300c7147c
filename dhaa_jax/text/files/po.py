"""Reading gettext catalogues, with each entry's offsets, and spelling strings for them."""

import codecs
import re
from contextlib import suppress
from dataclasses import dataclass, field

from dhaa_jax.errors import DhaaError

# `#~` begins each line of an obsolete entry, and `#~|` one of its comments.
_TOKEN = re.compile(
    r"""\s*+(?:
      (?P<obsolete>\#~(?=[ \t]*["m])) | (?P<comment>\#[^\n]*)
    | (?P<keyword>msgctxt|msgid_plural|msgid|msgstr(?:\s*\[\s*\d+\s*\])?)(?=\s*")
    | "(?P<string>(?:[^"\\\n]|\\.)*+)" | (?P<other>\S)
    )""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"((?:\\[0-7]{1,3}|\\x[0-9A-Fa-f]{1,2})+)|\\(.)")
_CHARACTERS = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True))
_SPELLINGS = {code: f"\\{code:03o}" for code in range(32)} | {
    ord(character): f"\\{letter}" for letter, character in _CHARACTERS.items()
}
# The keywords that may come directly before each keyword. "" is the start of an entry.
_FOLLOWS = {
    "msgctxt": ("",),
    "msgid": ("", "msgctxt"),
    "msgid_plural": ("msgid",),
    "msgstr": ("msgid",),
    "msgstr[": ("msgid_plural", "msgstr["),
}


@dataclass(slots=True)
class Entry:
    """A message. It runs from `start`, where its comments begin, to its last quote at `end`."""

    start: int
    end: int = 0
    keywords_start: int = 0
    msgstr_start: int = 0
    line: int = 0  # of its first keyword
    obsolete: bool = False
    flags: list[str] = field(default_factory=list)
    context: str | None = None
    msgid: str = ""
    plural: str | None = None
    translations: list[str] = field(default_factory=list)  # one, or one for each plural form

    @property
    def is_header(self) -> bool:
        """Whether the entry holds the catalogue's metadata."""
        return not self.msgid and self.context is None and not self.obsolete

    @property
    def is_finished(self) -> bool:
        """Whether a program would use the entry: it is translated, and not fuzzy or obsolete."""
        return all(self.translations) and not self.obsolete and "fuzzy" not in self.flags


def declared_encoding(data: bytes) -> str | None:
    """The encoding that a catalogue's header names, if Python knows it."""
    found = re.search(rb"Content-Type:[^\n]*charset=([\w-]+)", data[:20_000])
    with suppress(LookupError):
        return codecs.lookup(found[1].decode()).name if found else None
    return None


def _unescape(found: re.Match[str]) -> str:
    if not found[1]:
        return _CHARACTERS.get(found[2], found[0])
    codes = [int(n[1:], 16) if n[0] == "x" else int(n, 8) for n in found[1].split("\\")[1:]]
    return bytes(code % 256 for code in codes).decode(errors="replace")


def spell(keyword: str, text: str) -> str:
    """A keyword with its string, which gets a line for each of its own lines, as in gettext."""
    lines = [f'"{line.translate(_SPELLINGS)}"' for line in re.findall(r".*\n|.+", text)]
    return f"{keyword} " + "\n".join(lines if len(lines) == 1 else ['""', *lines])


def _complete(entry: Entry, fields: list[tuple[str, list[str]]]) -> Entry:
    for keyword, strings in fields:
        text = _ESCAPE.sub(_unescape, "".join(strings))
        if keyword == "msgctxt":
            entry.context = text
        elif keyword == "msgid":
            entry.msgid = text
        elif keyword == "msgid_plural":
            entry.plural = text
        else:
            entry.translations.append(text)
    return entry


def parse_catalogue(text: str, name: str) -> list[Entry]:
    """The entries of a PO or POT file's text, with its header and obsolete entries."""

    def error(cause: str, offset: int) -> DhaaError:
        line = text.count("\n", 0, offset) + 1
        return DhaaError(f"{name}, line {line}: bad PO: {cause}")

    entries: list[Entry] = []
    fields: list[tuple[str, list[str]]] = []
    entry, last, line, counted = None, "", 1, 0
    for token in _TOKEN.finditer(text, text.startswith("\ufeff"), len(text.rstrip())):
        kind = token.lastgroup or ""
        value, start = token[kind], token.start(kind)
        if kind == "other" or (kind == "string" and not fields):
            quote = '"' in text[text.rfind("\n", 0, start) + 1 : start + 1]
            raise error(
                "a quote is not closed, or not escaped" if quote else "expected msgid or msgstr",
                start,
            )
        if kind == "obsolete":
            continue
        if entry and kind == "string":
            fields[-1][1].append(value)
            entry.end = token.end()
            continue
        if entry and last.startswith("msgstr") and not value.startswith("msgstr"):
            entries.append(_complete(entry, fields))
            entry, fields, last = None, [], ""
        if not fields:
            line_start = text.rfind("\n", counted, start) + 1 or counted
            obsolete = kind == "keyword" and text.startswith("#~", line_start)
            line, counted = line + text.count("\n", counted, start), start
            entry = entry or Entry(line_start if obsolete else start)
            entry.keywords_start, entry.line, entry.obsolete = start, line, obsolete
        assert entry
        if kind == "comment":
            entry.flags += re.findall(r"[^,\s][^,]*", value[2:].strip()) * value.startswith("#,")
            continue
        keyword = "msgstr[" if "[" in value else value
        if last not in _FOLLOWS[keyword]:
            raise error(f"{value} cannot stand here", start)
        if keyword.startswith("msgstr") and keyword != last:
            entry.msgstr_start = start
        fields.append((last := keyword, []))
    if fields and not last.startswith("msgstr"):
        raise error("the last entry has no msgstr, so the file may be cut off", len(text.rstrip()))
    return [*entries, _complete(entry, fields)] if entry and fields else entries


def read_header(entries: list[Entry]) -> dict[str, str]:
    """The fields of a catalogue's header, such as Language."""
    text = next((entry.translations[0] for entry in entries if entry.is_header), "")
    return {key: value.strip() for key, value in re.findall(r"(?m)^([\w-]+):(.*)", text)}
