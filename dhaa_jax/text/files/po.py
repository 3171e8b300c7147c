"""Reading gettext catalogues, with each entry's offsets, and spelling strings for them."""

import re
from typing import NamedTuple

from dhaa_jax.errors import DhaaError
from dhaa_jax.text.files.reading import find_encoding

# `#~` begins each line of an obsolete entry, and counts as space. `#~|` begins one of its comments.
_SPACE = r'\s*+(?:\#~(?=[ \t]*["m])\s*+)*+'
_COMMENTS = rf"{_SPACE}(?:\#.*+{_SPACE})*+"
_STRING = r'"((?:[^"\\\n]++|\\.)*+)"'
_STRINGS = rf"(?:{_SPACE}{_STRING})++"
_FORM = r"msgstr\s*\[\s*\d+\s*\]"
# This matches as much of an entry as is well formed, so a match without `msgstr` ends at a fault.
_ENTRY = re.compile(
    rf"""{_SPACE} (?P<comments>{_COMMENTS})
    (?: msgctxt (?P<context>{_STRINGS}) {_COMMENTS} )?
    (?: msgid (?P<msgid>{_STRINGS}) {_COMMENTS}
        (?: msgid_plural (?P<plural>{_STRINGS}) {_COMMENTS} )?
        (?P<msgstr> (?(plural) (?:{_SPACE}{_FORM}{_STRINGS})++ | msgstr{_STRINGS} ) )?
    )?""",
    re.VERBOSE,
)
_QUOTED, _EACH_FORM = re.compile(_STRING), re.compile(rf"{_FORM}(?P<strings>{_STRINGS})")
_KEYWORD = re.compile(rf'(msgctxt|msgid_plural|msgid|{_FORM}|msgstr)\s*(?=")(?:{_STRING})?')
_FLAGS = re.compile(r"(?m)^\s*#,(.*)")
_ESCAPE = re.compile(r"((?:\\[0-7]{1,3}|\\x[0-9A-Fa-f]{1,2})+)|\\(.)")
_CHARACTERS = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True))
_SPELLINGS = {code: f"\\{code:03o}" for code in range(32)} | {
    ord(character): f"\\{letter}" for letter, character in _CHARACTERS.items()
}


class Entry(NamedTuple):
    """A message. It runs from `start`, where its comments begin, to its last quote at `end`."""

    start: int
    keywords_start: int
    msgstr_start: int
    end: int
    line: int  # of its first keyword
    obsolete: bool
    flags: tuple[str, ...]
    context: str | None
    msgid: str
    plural: str | None
    translations: list[str]  # one, or one for each plural form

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
    return find_encoding(r"Content-Type:[^\n]*charset=([\w-]+)", data[:20_000])


def _unescape(found: re.Match[str]) -> str:
    if not found[1]:
        return _CHARACTERS.get(found[2], found[0])
    codes = [int(n[1:], 16) if n[0] == "x" else int(n, 8) for n in found[1].split("\\")[1:]]
    return bytes(code % 256 for code in codes).decode(errors="replace")


def spell(keyword: str, text: str) -> str:
    """A keyword with its string, which gets a line for each of its own lines, as in gettext."""
    lines = [f'"{line.translate(_SPELLINGS)}"' for line in re.findall(r".*\n|.+", text)]
    return f"{keyword} " + "\n".join(lines if len(lines) == 1 else ['""', *lines])


def _value(strings: str) -> str:
    """The text that some adjacent quoted strings spell."""
    text = "".join(_QUOTED.findall(strings))
    return _ESCAPE.sub(_unescape, text) if "\\" in text else text


def _syntax_error(text: str, at: int, name: str) -> DhaaError:
    keyword = _KEYWORD.match(text, at)
    if at == len(text):
        at, cause = len(text.rstrip()), "the last entry has no msgstr, so the file may be cut off"
    elif keyword and keyword[2] is not None:
        cause = f"{keyword[1]} cannot stand here"
    elif keyword or '"' in text[text.rfind("\n", 0, at) + 1 : at + 1]:
        cause = "a quote is not closed, or not escaped"
    else:
        cause = "expected msgid or msgstr"
    line = text.count("\n", 0, at) + 1
    return DhaaError(f"{name}, line {line}: bad PO: {cause}")


def parse_catalogue(text: str, name: str) -> list[Entry]:
    """The entries of a PO or POT file's text, with its header and obsolete entries."""
    entries, line, counted = list[Entry](), 1, 0
    for found in _ENTRY.finditer(text, text.startswith("\ufeff")):
        start, keywords_start = found.span("comments")
        if keywords_start == len(text):
            break
        comments, context, msgid, plural, msgstr = found.group(*_ENTRY.groupindex)
        if not msgstr:
            raise _syntax_error(text, found.end(), name)
        line_start = text.rfind("\n", counted, keywords_start) + 1 or counted
        is_obsolete = text.startswith("#~", line_start)
        line, counted = line + text.count("\n", counted, keywords_start), keywords_start
        head = text[start : found.start("msgstr")]
        flags = ",".join(_FLAGS.findall(head)).split(",") if "#," in head else ()
        forms = (form["strings"] for form in _EACH_FORM.finditer(msgstr)) if plural else [msgstr]
        entry = Entry(
            start=line_start if is_obsolete and not comments else start,
            keywords_start=keywords_start,
            msgstr_start=found.start("msgstr"),
            end=found.end(),
            line=line,
            obsolete=is_obsolete,
            flags=tuple(filter(None, map(str.strip, flags))),
            context=context and _value(context),
            msgid=_value(msgid),
            plural=plural and _value(plural),
            translations=list(map(_value, forms)),
        )
        entries.append(entry)
    return entries


def read_header(entries: list[Entry]) -> dict[str, str]:
    """The fields of a catalogue's header, such as Language."""
    text = next((entry.translations[0] for entry in entries if entry.is_header), "")
    return {key: value.strip() for key, value in re.findall(r"(?m)^([\w-]+):(.*)", text)}
