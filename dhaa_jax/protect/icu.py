"""ICU's plural and select messages, which are translated branch by branch.

`{n, plural, one {# seed} other {# seeds}}` gets a branch for each of the target's plural
categories. The model reads each with a number of that category in place of `#`, so that it chooses
the right form of the noun.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from dhaa_jax.protect.numbers import babel_locale

MAX_DEPTH = 4  # Each level may multiply the branches by six, so deeper ones are copied.
_CATEGORIES = "zero", "one", "two", "few", "many", "other"
_HEAD = re.compile(r"\{\s*[\w.]+\s*,\s*(plural|select|selectordinal)\s*,(?:\s*offset:\s*\d+)?")
_SELECTOR = re.compile(r"(\s*)([^\s{}]+)(\s*)\{")
# An apostrophe before a syntax character quotes it, and two apostrophes are one.
_SYNTAX = re.compile(r"''|'[{}#](?:''|[^'])*'|[{}#]")
_SAMPLES = 1, 2, 5, 3, *range(4, 120), 0, 1_000_000


class _Branch(NamedTuple):
    """`source` is the text to translate, with the number `sample`, if any, for each `#`."""

    indent: str
    selector: str
    gap: str
    source: str
    sample: str | None = None


@cache
def _samples(language: str | None, ordinal: bool) -> dict[str, list[int]] | None:
    """Some whole numbers of each of a language's plural categories; None if it is unknown."""
    if not (locale := babel_locale(language)):
        return None
    rule = locale.ordinal_form if ordinal else locale.plural_form
    categories = (name for name in _CATEGORIES if name in rule.tags or name == "other")
    return {name: [n for n in dict.fromkeys(_SAMPLES) if rule(n) == name] for name in categories}


def _read_branch(message: str, start: int) -> tuple[list[str], int] | None:
    """A branch's text, divided at each `#` that is its own, and the offset after its brace."""
    parts, at, depth = [], start, 0
    for found in _SYNTAX.finditer(message, start):
        if not depth and found[0] in ("#", "}"):
            parts.append(message[at : found.start()])
            at = found.end()
            if found[0] == "}":
                return parts, at
        depth += (found[0] == "{") - (found[0] == "}")
    return None


def _with_sample(branch: _Branch, parts: list[str], numbers: list[int]) -> _Branch:
    text = "#".join(parts)
    sample = next(n for n in map(str, (*numbers, *range(125, 10**6))) if n not in text)
    touching = any(part[-1:].isdigit() for part in parts[:-1]) or re.search(r"#\d", text)
    if len(parts) == 1 or touching:
        return branch._replace(source=text)
    return branch._replace(source=sample.join(parts), sample=sample)


class Message:
    """A plural, selectordinal or select argument, with the branches that the target needs.

    One that is malformed has no branches, and is copied.
    """

    def __init__(self, text: str, language: str | None) -> None:
        self._head, self._tail, self._branches = text, "", list[_Branch]()
        head, read = _HEAD.match(text), dict[str, tuple[_Branch, list[str]]]()
        at = head.end() if head else len(text)
        while (found := _SELECTOR.match(text, at)) and (body := _read_branch(text, found.end())):
            indent, selector, gap = found.groups()
            read[selector], at = (
                (_Branch(indent, selector, gap, "#".join(body[0])), body[0]),
                body[1],
            )
        if not head or "other" not in read or text[at:].strip() != "}":
            return
        self._head, self._tail = head[0], text[at:]
        if head[1] == "select":
            self._branches = [branch for branch, _ in read.values()]
            return
        samples = _samples(language, head[1] == "selectordinal")
        exact = [selector for selector in read if selector not in _CATEGORIES]
        for selector in [*exact, *samples] if samples else read:
            branch, parts = read.get(selector, read["other"])
            numbers = (samples or {}).get(selector, [1] * (selector in ("one", "=1")))
            self._branches.append(_with_sample(branch._replace(selector=selector), parts, numbers))

    @property
    def sources(self) -> list[str]:
        """The texts to translate. Apostrophes in words are no longer doubled."""
        return [re.sub(r"(?<=\w)''(?=\w)", "'", branch.source) for branch in self._branches]

    def translated(self, translations: Mapping[str, str]) -> str:
        """The message, given the translation of each of its `sources`."""
        parts = [self._head]
        for branch, source in zip(self._branches, self.sources, strict=True):
            text = translations[source] or source
            if branch.sample:
                text = text.replace(branch.sample, "#")
            if not re.search("'[{}#]", branch.source):
                text = re.sub(r"(?<!')'(?=[{}#]|$)", "''", text)  # as in the French "d'{name}"
            parts.append(
                f"{branch.indent or ' ' * (parts[1:] != [])}{branch.selector}{branch.gap}{{{text}}}"
            )
        return "".join(parts) + self._tail


class Aside:
    """Words in parentheses, which are translated apart from their sentence as a branch is."""

    def __init__(self, text: str) -> None:
        self.sources = [text[1:-1]]

    def translated(self, translations: Mapping[str, str]) -> str:
        """The aside, given the translation of its one source."""
        return f"({translations[self.sources[0]] or self.sources[0]})"
