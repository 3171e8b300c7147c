"""A program's messages, in any format: their placeholders, line wrapping and columns."""

import json
import re
import textwrap
from collections.abc import Callable
from functools import cache
from itertools import count, pairwise

from dhaa_jax.translation.documents.inline import ICU_CHOICE, Code, Parts, literal
from dhaa_jax.translation.documents.job import Block, Unit

_PRINTF = (
    r"%(?:\d+\$|\([^()]{0,99}\)|<(?![A-Z])\w+>|<)?[-+#0',I]{0,5}(?:\d+|\*(?:\d+\$)?)?"
    r"(?:\.(?:\d+|\*(?:\d+\$)?)?)?(?:<PRI\w+>|\#@\w+@|(?:hh|ll|[hlLqjztw])?[A-Za-z@%])"
)
_BRACES = r"\{[^{}]{0,500}(?:\{[^{}]{0,500}\}[^{}]{0,500}){0,20}\}"
# Each syntax's placeholders, and last the lone characters that it would misread. Their names are
# those of gettext's flags; a flag that is not listed has C's syntax.
SYNTAXES = {
    name: re.compile(pattern)
    for names, pattern in {
        "c": rf"{_PRINTF}|%\{{\w+\}}|% [A-Za-z]|%",
        "unflagged": rf"{_PRINTF}|%\{{\w+\}}|%",
        "gcc-internal gfc-internal": r"%[<>']|%(?:\d+\$)?[q+#lw]{0,4}(?:\.\*|\.\d+)?[A-Za-z%{}]|%",
        "python-brace csharp perl-brace rust c++": rf"\{{\{{|\}}\}}|{_BRACES}|[{{}}]",
        "java": r"(?<!')'[{}][^']{0,99}'|"
        rf"(?=\{{\d+ *(?:\}}|, *(?:number|date|time))){_BRACES}|[{{}}]",
        "qt qt-plural kde kde-kuit smalltalk ycp": r"%L?(?:\d\d?|n)|%%",
        "boost": rf"%\d+%|%\|[^|]{{0,99}}\||{_PRINTF}|%",
        "sh": r"\$(?:\w+|\{[^{}]{0,99}\})?",
        "lisp scheme": r"~[\d,#vV:@']{0,20}\S|~",
    }.items()
    for name in names.split()
}
# These stay in the text, since the translator copies them and can tell what they stand for.
_ORDINARY = re.compile(r"%(?:\d+\$|\(\w+\))?[\d.]*l{0,2}[sdiufn]|%\d|% .?|%?\{\w*\}|%%|.")
_NUMBERED = re.compile(r"%(\d+)\$(.*)")
_UNNUMBERED = re.compile(r"%(?![(<{]\w+[)>}]|L?\d+$|[%m]?$).*|%<PRI.*|\{(?:[:!].*)?\}|~.+")
_COLUMN_GAP = r"(?<=[^\s.?!:]) {2,}+(?=\S)|(?<=[.?!:]) {3,}+(?=\S)"
_TERMINAL_CODE = r"\x1b\[[\d;]{0,50}[A-Za-z]"
_CONTINUATION = re.compile(r"[ \t]*+(?![a-z][.)] |[\w-]+:)[^\W\d_]|[(\"'%]")
_SHORTEST_WRAPPED_LINE = 30
_NAME = re.compile(r"[a-z\d_./:#@-]+|\S*/\S*")
# Keys whose one-word values are for the program, in files that mix messages with settings.
_SETTINGS = re.compile(
    r"(?i:id|key|type|kind|ur[il]|href|link|src|path|slug|icon|class|layout|locale|lang|format"
    r"|dir|direction|version|encoding|charset|template|order)$|.*[a-z](?:Id|Key|Url|Class)$|.*[_.](?:id|url)$"
    r"|(?:.*[_.-])?(?:mode|key)$|.*[a-z]Mode$"
)


def placeholders(text: str, syntax: re.Pattern[str] | None) -> list[str]:
    """A message's placeholders, such that two messages agree if they take the same arguments."""
    found, numbers = [], count(1)
    for placeholder in syntax.findall(text) if syntax else ():
        if numbered := _NUMBERED.fullmatch(placeholder):
            placeholder = f"{numbered[1]}%{numbered[2]}"
        elif _UNNUMBERED.fullmatch(placeholder):
            placeholder = f"{next(numbers)}{placeholder}"
        found.append(placeholder)
    return sorted(set(found) if ICU_CHOICE.search(text) else found)


def guess_syntax(text: str) -> re.Pattern[str] | None:
    """C's syntax if a message has any of its common placeholders, for formats with no flags."""
    return SYNTAXES["unflagged"] if re.search(r"%(?:\d+\$)?[\d.,]{0,6}[sSdf@]\b", text) else None


def is_setting(key: object, value: str) -> bool:
    """Whether a value is an identifier, an address or a single letter, and so not a message."""
    if value in ("true", "false", "null") and not str(key).lower().endswith(value):
        return True
    return len(value) == 1 or bool(_NAME.fullmatch(value) and _SETTINGS.match(str(key)))


def _continues(line: str, following: str) -> bool:
    """Whether a line end only wraps a sentence, and does not end an item or a row."""
    words = following.split()
    if len(line.strip()) < _SHORTEST_WRAPPED_LINE or not _CONTINUATION.match(following):
        return False
    if not (line[-1].isalnum() or line[-1] in ",'\")") or re.search(_COLUMN_GAP, following):
        return False
    return line[-1] == "," or words[0] == "I" or not words[0][0].isupper()


@cache
def _code_pattern(syntax: re.Pattern[str] | None) -> re.Pattern[str]:
    pattern = f"(?P<gap>{_COLUMN_GAP})|(?P<terminal>{_TERMINAL_CODE})"
    return re.compile(f"{pattern}|{syntax.pattern}" if syntax else pattern)


def _parts(text: str, syntax: re.Pattern[str] | None) -> Parts:
    """A message with a code for each gap between columns, terminal code and unusual placeholder."""
    if not (syntax or "  " in text or "\x1b" in text):
        return [text] if text else []
    parts, at = list[str | Code](), 0
    for found in _code_pattern(syntax).finditer(text):
        if found["gap"] and not ICU_CHOICE.search(text, 0, 1000):
            code = Code("break", found[0])
        elif found["terminal"]:
            code = Code("close" if found[0] in ("\x1b[0m", "\x1b[m") else "open", found[0], "sgr")
        elif found["gap"] or _ORDINARY.fullmatch(found[0]):
            continue
        else:
            code = Code("word", found[0])
        parts += text[at : found.start()], code
        at = found.end()
    return list(filter(None, [*parts, text[at:]]))


class Message:
    """A message as `parts` to translate, and the way back to its text.

    Lines that were wrapped by hand are joined, and the translation is wrapped to the same width.
    """

    def __init__(
        self, text: str, syntax: re.Pattern[str] | None = None, unwrap: bool = True
    ) -> None:
        self._width, self._indent = 0, ""
        self.parts = _parts(self._unwrapped(text) if unwrap and "\n" in text else text, syntax)
        # MessageFormat takes an apostrophe for a quote, unless it is doubled.
        self._doubles_apostrophes = syntax is SYNTAXES["java"]
        if self._doubles_apostrophes:
            self.parts = [p.replace("''", "'") if isinstance(p, str) else p for p in self.parts]

    def _unwrapped(self, text: str) -> str:
        lines = text.split("\n")
        pieces = lines[:1]
        for line, following in pairwise(lines):
            if _continues(line, following):
                self._width = self._width or max(map(len, lines))
                self._indent = following[: len(following) - len(following.lstrip())]
                pieces.append(f" {following.lstrip()}")
            else:
                pieces.append(f"\n{following}")
        return "".join(pieces)

    def restore(self, parts: Parts) -> str:
        """The text of a translation."""
        if self._doubles_apostrophes:
            parts = [p.replace("'", "''") if isinstance(p, str) else p for p in parts]
        if not self._width:
            return literal(parts)
        wrapper = textwrap.TextWrapper(
            self._width,
            subsequent_indent=self._indent,
            expand_tabs=False,
            replace_whitespace=False,
            break_long_words=False,
            break_on_hyphens=False,
        )
        lines = literal(parts).split("\n")
        return "\n".join(wrapper.fill(line) if len(line) > self._width else line for line in lines)


def quoted(text: str) -> str:
    """A string in double quotes, as JSON spells it, and as YAML and TOML read it too."""
    return json.dumps(text, ensure_ascii=False)


def unescaped(text: str, escape: re.Pattern[str], named: dict[str, str]) -> str:
    """Undo Java's or Android's escapes. Group 1 of `escape` is UTF-16's code, and 2 a character."""

    def character(found: re.Match[str]) -> str:
        return chr(int(found[1], 16)) if found[1] else named.get(found[2], found[2] or "")

    return escape.sub(character, text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def message_block(
    place: str,
    span: tuple[int, int],
    text: str,
    spell: Callable[[str], str] = quoted,
    wanted: bool = True,
    syntax: re.Pattern[str] | None = None,
) -> Block:
    """The block of a message whose value lies at `span`, and which `spell` writes anew."""
    syntax = syntax or guess_syntax(text)
    message = Message(text, syntax)
    unit = Unit(place, message.parts, "new" if wanted else "skipped")
    structure = placeholders(text, syntax)
    return Block(*span, [unit], lambda: spell(message.restore(unit.result)), structure)
