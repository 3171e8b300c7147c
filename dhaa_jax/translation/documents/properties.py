"""Java's `.properties` files, whose messages may be patterns for MessageFormat."""

import re
from functools import partial

from dhaa_jax.translation.documents.job import Job
from dhaa_jax.translation.documents.keyed import Node, with_comments
from dhaa_jax.translation.documents.messages import SYNTAXES, is_setting, message_block, unescaped

_LINE = re.compile(
    r"""^[ \t\f]*+(?:[#!].* | (?=.)
      (?P<key>(?:[^\s:=\\]|\\\n[ \t]*+|\\.)*+) [ \t\f]*+[:=]?(?:[ \t\f]|\\\n)*+
      (?P<value>(?:[^\n\\]++|\\(?s:.)?)*+)
    )""",
    re.MULTILINE | re.VERBOSE,
)
_COMMENT = re.compile(r"[ \t]*[#!].*")
_ESCAPE = re.compile(r"\\(?:u([0-9A-Fa-f]{4})|\n[ \t\f]*|(.)|\Z)")
_CHARACTERS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
_SPELLINGS = str.maketrans({"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r", "\f": r"\f"})


def _ascii(text: str) -> str:
    return re.sub(
        "[^\0-\x7f]",
        lambda found: "\\u" + found[0].encode("utf-16-be").hex(" ", 2).replace(" ", "\\u"),
        text,
    )


def _spell(ascii_only: bool, value: str) -> str:
    spelled = re.sub("^[ =:]", r"\\\g<0>", value.translate(_SPELLINGS))
    return _ascii(spelled) if ascii_only else spelled


def prepare(text: str, job: Job) -> str:
    """Spell a Latin-1 file's accents as escapes, which Java reads alike in any encoding."""
    return _ascii(text) if "\ufffd" in job.data.decode(errors="replace") else text


def tree(text: str, job: Job) -> Node:
    """The file's entries. New values have escapes for accents unless the file is UTF-8."""
    entries, floor, spell = [], 0, partial(_spell, text.isascii())
    for found in job.limited(_LINE.finditer(text)):
        if found["key"] is None:
            continue
        key, value = (unescaped(found[side], _ESCAPE, _CHARACTERS) for side in ("key", "value"))
        syntax = SYNTAXES["java"] if re.search(r"\{\d+[,}]", value) else None
        wanted = not is_setting(key, value)
        block = message_block(key, found.span("value"), value, spell, wanted, syntax)
        start, floor = with_comments(text, found.start("key"), floor, _COMMENT), found.end()
        entries.append(Node(key, start, floor, block=block, empty=not value))
    return Node(None, 0, len(text), entries, inside=len(text.rstrip()))
