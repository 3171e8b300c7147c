"""The terms in which every format describes a file: blocks of its text, and units to translate."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from dhaa_jax.errors import DhaaError
from dhaa_jax.runtime import Progress, silent
from dhaa_jax.text.files.reading import MAX_NESTING, read_bytes
from dhaa_jax.text.languages import language_tag, same_language
from dhaa_jax.text.words import LETTERS
from dhaa_jax.translation.documents.inline import Parts, readable, text_of

T = TypeVar("T")
Change: TypeAlias = tuple[int, int, str]
"""The start and the end of a stretch of text, and what replaces it."""
Status: TypeAlias = Literal["new", "translated", "reused", "kept", "skipped", "failed"]

REVIEW = "Check this machine translation"
MAX_DOCUMENT = 2**26
# These bound the memory that a document needs, which its bytes alone do not.
MAX_UNITS, MAX_TOKENS = 200_000, 600_000


@dataclass(slots=True, eq=False)
class Unit:
    """A paragraph, message or the like. `place` tells a reviewer where it is.

    A format makes a unit `new`, or `kept` if a person has translated it, or `skipped` if it is not
    to be translated. `rewriting.py` fills in the `translation` and the `flags`.
    """

    place: str
    parts: Parts
    status: Status = "new"
    key: Hashable = None  # what identifies the unit from release to release, if anything does
    existing: Parts | None = None  # the translation that a bilingual file has for it
    count: int | None = None  # a number that this plural form serves
    draft: bool = False  # whether the existing or reused translation still awaits review
    translation: Parts | None = None
    flags: tuple[str, ...] = ()

    @property
    def result(self) -> Parts:
        """The translation, or the source if there is none."""
        return self.parts if self.translation is None else self.translation

    @property
    def needs_review(self) -> bool:
        """Whether the translation is the model's, or a draft from the memory."""
        return self.status == "translated" or self.draft

    @property
    def has_words(self) -> bool:
        """Whether the source has anything to translate."""
        return bool(LETTERS.search(text_of(self.parts)))


class Block(NamedTuple):
    """A stretch of a file's text that holds units. The text between blocks is copied.

    `write` spells the block with its units' results, or gives None if it cannot. `structure` is
    what translation must not change in it, such as its tags or its placeholders: the output is
    read again, and has to give the same blocks, with the same structures.
    """

    start: int
    end: int
    units: list[Unit]
    write: Callable[[], str | None] = lambda: None
    structure: Any = None

    def moved(self, offset: int) -> "Block":
        """The block as a part of a longer text, in which its own text begins at `offset`."""
        return self._replace(start=self.start + offset, end=self.end + offset)


def skipped_block(place: str, text: str, at: int) -> Block:
    """An empty block that counts some prose as skipped."""
    return Block(at, at, [Unit(place, [text], "skipped")])


def review_note(units: Iterable[Unit]) -> str | None:
    """The comment that asks a reviewer to check flagged units, if any is flagged."""
    flags = dict.fromkeys(flag for unit in units for flag in unit.flags)
    return f"{REVIEW}: {', '.join(flags)}" if flags else None


def read_document(path: Path) -> bytes:
    """A file's bytes. Of a file over every format's limit, it reads just enough to refuse it."""
    return read_bytes(path, MAX_DOCUMENT + 1)


class Reuse(Protocol):
    """What a job asks of a translation memory."""

    def apply(self, text: str, blocks: list[Block], job: "Job") -> dict[int, str]:
        """Reuse what is known for new units, and give whole blocks' texts by their indices."""

    def is_outdated(self, translation: Unit, source: Parts, job: "Job") -> bool:
        """Whether a message still has the translation of a `source` that has since changed."""


@dataclass
class Job:
    """A file to translate, and afterwards the account of what was done."""

    name: str
    data: bytes
    records: Callable[[list[str]], list[Any]]  # gives each text's translated `text` and `flags`
    target: str | None = None  # the model's languages, as tags, where they are known
    encoding: str | None = None  # the user's choice, which overrides all else
    progress: Progress = silent
    source: str | None = None
    memory: Reuse | None = None
    path: str = ""  # within the folder that is translated, by which the memory knows the file
    site: str | None = None  # the generator of a Markdown page's site, if it reads `{#id}`
    format: str = ""  # its name, from when the file is opened
    batch_size: int = 100_000  # about how many characters each call of `records` is given
    flagged: list[dict[str, Any]] = field(default_factory=list)
    skipped: list[dict[str, Any]] = field(default_factory=list)  # each with `place` and `source`
    counts: Counter[str] = field(default_factory=Counter)  # of units, by status
    _parsed: dict[object, tuple[str, Any]] = field(default_factory=dict, init=False)

    def for_file(self, name: object, data: bytes) -> "Job":
        """A job with this one's settings, for another file."""
        return replace(self, name=str(name), data=data, flagged=[], skipped=[], counts=Counter())

    def parsed(self, text: str, parse: Callable[[str, "Job"], T]) -> T:
        """The result of `parse(text, job)`, which is kept until that function gets another text."""
        if parse not in self._parsed or self._parsed[parse][0] != text:
            self._parsed.pop(parse, None)  # to free its memory first
            self._parsed[parse] = text, parse(text, self)
        return self._parsed[parse][1]

    def readable(self, parts: Parts) -> str:
        """A unit's text as a reviewer is shown it."""
        return readable(parts, in_xml=self.format == "docx")

    def flag(
        self, place: str, flags: Iterable[str], source: Parts, result: Parts, earlier: str = ""
    ) -> None:
        """List a unit for review. `earlier` is a person's text that has left the output."""
        texts = {"source": self.readable(source), "text": self.readable(result)}
        if earlier:
            texts["earlier"] = earlier
        self.flagged.append({"place": place, "flags": list(flags), **texts})

    def error(self, cause: str, line: int | None = None) -> DhaaError:
        """The error to raise for a file that cannot be translated."""
        return DhaaError(f"{self.name}{f', line {line}' if line else ''}: {cause}")

    def too_deep(self) -> DhaaError:
        """The error to raise for a file that is nested too deeply."""
        return self.error(f"nested past the limit of {MAX_NESTING} levels")

    def too_many(self, units: bool = False) -> DhaaError:
        """The error to raise for a file with too many tokens, or too many `units`."""
        if units:
            return self.error(f"over the limit of {MAX_UNITS:,} paragraphs, messages or cues")
        return self.error(f"over the limit of {MAX_TOKENS:,} tags, keys and values")

    def limited(self, tokens: Iterable[T]) -> Iterator[T]:
        """Yield a document's tokens, and refuse it if they are too many."""
        for number, token in enumerate(tokens):
            if number == MAX_TOKENS:
                raise self.too_many()
            yield token

    def is_source(self, tag: str | None) -> bool:
        """Whether a tag names the model's source language."""
        return bool(tag and self.source and same_language(tag, self.source))

    def require_target(self, tag: str | None) -> None:
        """Refuse a file that is for another language than the model's target."""
        if tag and self.target and language_tag(tag) and not same_language(tag, self.target):
            raise self.error(f"it is for the language {tag}, and the model writes {self.target}")

    def retarget(self, tag: str, separator: str = "-") -> str:
        """The language tag for the translation of a file that declares `tag`."""
        if self.target and (self.is_source(tag) or not language_tag(tag)):
            return self.target.replace("-", separator)
        self.require_target(tag)
        return tag

    def with_target(self, text: str, tag: re.Match[str] | None, separator: str = "-") -> str:
        """The text with the target language in place of the first group of `tag`, if it matched."""
        return spliced(text, [(*tag.span(1), self.retarget(tag[1], separator))]) if tag else text


class Lines:
    """A text's `lines`, and the offset at which each `starts`. The first has the number `first`."""

    def __init__(self, text: str, first: int = 1) -> None:
        self.lines, self._first = text.split("\n"), first
        self.starts = [0, *accumulate(len(line) + 1 for line in self.lines)]

    def place(self, offset: int) -> str:
        """The `place` of a unit that begins at `offset`."""
        return f"line {bisect(self.starts, offset) - 1 + self._first}"


def spliced(text: str, changes: Iterable[Change], start: int = 0, end: int | None = None) -> str:
    """`text[start:end]` with the changes made. Insertions at one place keep their order."""
    pieces: list[str] = []
    for first, last, new in sorted(changes, key=itemgetter(0, 1)):
        pieces += text[start:first], new
        start = last
    return "".join(pieces) + text[start:end]
