"""ICU's plural, select and choice messages, which are translated branch by branch.

`{n, plural, one {# seed} other {# seeds}}` gets a branch for each of the target's plural
categories. The model reads each with a number of that category in place of `#`, so that it chooses
the right form of the noun.
"""

import re
from typing import NamedTuple

from dhaa_jax.text.language_data import PLURAL_CATEGORIES, plural_samples
from dhaa_jax.translation.protect.stand_ins import with_sample

MAX_DEPTH = 4  # Each level may multiply the branches by six, so deeper ones are copied.
_ANY_COUNT = 30
_HEAD = re.compile(r"\{\s*[\w.]+\s*,\s*(plural|select|selectordinal)\s*,(?:\s*offset:\s*\d+)?")
_CHOICE = re.compile(r"(\{\s*\w+\s*,\s*choice\s*,|\|)\s*(-?[\d.]+|-?∞)\s*[#<≤]")
_SELECTOR = re.compile(r"(\s*)([^\s{}]+)(\s*)\{")
# An apostrophe before a syntax character quotes it, and two apostrophes are one.
_SYNTAX = re.compile(r"''|'[{}#](?:''|[^'])*'|[{}#]")
_ORDINAL = re.compile(r"#\}(?:st|nd|rd|th)\b")
_TRANSLATED_ORDINAL = re.compile(r"#(?!st\b|nd\b|rd\b|th\b)\S|第#")


class _Branch(NamedTuple):
    """The syntax before and after a branch, and its text, in which `given` stands for `number`."""

    before: str
    source: str
    after: str
    given: str
    number: str = "#"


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


def _choices(message: str) -> list[_Branch]:
    """The branches of Java's `{0,choice,0#no books|1#one book|1<{0} books}`."""
    limits = list(_CHOICE.finditer(message))
    ends = [*(limit.start() for limit in limits[1:]), len(message) - 1]
    if not limits or limits[0].start() != 0 or message.count("choice") != 1:
        return []
    number = f"{message.partition(',')[0]}}}"
    given = with_sample(number, _ANY_COUNT)
    return [
        _Branch(limit[0], message[limit.end() : end].replace(number, given), "", given, number)
        for limit, end in zip(limits, ends, strict=True)
    ]


class Message:
    """A plural, selectordinal, select or choice argument, with the branches that the target needs.

    One that is malformed has no branches.
    """

    def __init__(self, text: str, language: str | None) -> None:
        self._head, self._tail, self._branches = "", "}", _choices(text)
        head, read = _HEAD.match(text), dict[str, tuple[str, str, list[str]]]()
        at = head.end() if head else len(text)
        while (found := _SELECTOR.match(text, at)) and (body := _read_branch(text, found.end())):
            read[found[2]], at = (found[1], found[3], body[0]), body[1]
        if not head or "other" not in read or text[at:].strip() != "}":
            return
        self._head, self._tail = head[0], text[at:]
        samples = {} if head[1] == "select" else plural_samples(language, head[1] != "plural")
        exact = [selector for selector in read if selector not in PLURAL_CATEGORIES]
        for selector in [*exact, *samples] if samples else read:
            indent, gap, parts = read.get(selector, read["other"])
            sample = samples.get(selector, 1 if selector in ("one", "=1") else None)
            sign = "#"
            if head[1] != "select":
                sign = with_sample("#", _ANY_COUNT if sample is None else sample)
            before = f"{indent or (' ' if self._branches else '')}{selector}{gap}{{"
            self._branches.append(_Branch(before, sign.join(parts), "}", sign))

    @property
    def sources(self) -> list[str]:
        """The texts to translate. Apostrophes in words are no longer doubled."""
        return [re.sub(r"(?<=\w)''(?=\w)", "'", branch.source) for branch in self._branches]

    def translated(self, translations: list[str]) -> str | None:
        """The message, given the translations of its `sources`; None if it cannot be made."""
        parts = []
        for branch, translation in zip(self._branches, translations, strict=True):
            text = (translation or branch.source).replace(branch.given, branch.number)
            if _ORDINAL.search(branch.source) and not _TRANSLATED_ORDINAL.search(text):
                return None
            if not re.search("'[{}#]", branch.source):
                text = re.sub(r"(?<!')'(?=[{}#]|$)", "''", text)  # as in the French "d'{name}"
            parts.append(branch.before + text + branch.after)
        return self._head + "".join(parts) + self._tail if parts else None
