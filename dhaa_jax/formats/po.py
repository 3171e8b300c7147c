"""Parsing a gettext catalogue."""

import codecs
import re
from contextlib import suppress

import polib

from dhaa_jax.errors import DhaaError


class _Text(str):
    """polib splits its input at U+2028 and its like too, which are text here."""

    __slots__ = ()

    def splitlines(self, keepends: bool = False) -> list[str]:
        return self.split("\n")


def declared_encoding(data: bytes) -> str | None:
    """The one that its header names, if it is one that exists."""
    found = re.search(rb"Content-Type:[^\n]*charset=([\w-]+)", data[:20_000])
    with suppress(LookupError):
        return codecs.lookup(found[1].decode()).name if found else None
    return None


def parse_catalogue(text: str, name: str) -> polib.POFile:
    """The entries of a PO or POT file's text."""
    try:
        # The line feed keeps polib from taking a short text for a path.
        return polib.pofile(_Text(text.removeprefix("\ufeff") + "\n"), encoding="utf-8")
    except (OSError, ValueError) as error:
        line = re.search(r"line (\d+)", str(error))
        cause = (
            "a quote is not escaped" if "unescaped" in str(error) else "expected msgid or msgstr"
        )
        raise DhaaError(f"{name}{f', line {line[1]}' if line else ''}: bad PO: {cause}") from None
