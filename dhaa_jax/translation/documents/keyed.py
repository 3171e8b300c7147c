"""Formats with keys: a tree of entries, and the plural forms among them."""

import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from dhaa_jax.text.language_data import plural_samples
from dhaa_jax.translation.documents.job import Block, Job, Unit, spliced

Path: TypeAlias = tuple[Hashable, ...]
"""The keys that lead to an entry."""

_CATEGORY = re.compile(r"(?:^|[_./])(zero|one|two|few|many|other)(?::dict/:string)?$")
_OTHER = re.compile("((?:.*_)?)other")


class Pair(Protocol):
    """An entry of a bilingual file. Its methods give its text after a change in the source file.

    `new` is the source file's entry, and `is_personal` whether a person wrote the translation.
    """

    place: str
    source: str
    translation: str
    obsolete: bool  # whether it is no live message

    def refreshed(self, new: Any) -> str:
        """The entry with its translation, and with the source's new key and references."""

    def renewed(self, new: Any, is_personal: bool) -> str:
        """The entry for a changed message, which is to be translated anew."""

    def retired(self, is_personal: bool) -> str:
        """What is left of an entry whose message is gone, which may be nothing."""


@dataclass(slots=True, eq=False)
class Node:
    """An entry or a group of entries, from the start of its comments to the end of its value."""

    key: Hashable
    start: int
    end: int
    children: "list[Node] | None" = None
    block: Block | None = None  # the message, in a format with one language to a file
    is_constant: bool = False  # whether the value is no text, but a number or the like
    empty: bool = False  # whether the entry waits for a value
    pair: Pair | None = None  # the message, in a format with both languages in one file
    inside: int | None = None  # where a group's first child would go
    separator: str = ""  # what stands between children, besides space


def set_constant(node: Node, place: str, text: str, start: int, end: int) -> None:
    """Give a node a value that is not translated, and that an update takes over from the source."""
    node.block = Block(start, end, [Unit(place, [text[start:end]], "skipped")])
    node.is_constant = True


def walk(node: Node, path: Path = ()) -> Iterator[tuple[Path, Node]]:
    """Yield each node below `node`, in the file's order, with the keys that lead to it."""
    for child in node.children or ():
        yield (*path, child.key), child
        if child.children:
            yield from walk(child, (*path, child.key))


def blocks_of(root: Node, job: Job) -> Iterator[Block]:
    """Yield a tree's messages, each of whose units gets its path as its key."""
    for path, node in walk(root):
        if node.block and not node.is_constant:
            unit = node.block.units[0]
            unit.key, unit.count = path, count_for(str(node.key), job)
            yield node.block


def plural_category(name: object) -> str | None:
    """The plural category that a key names, as `one` and `days_one` do."""
    return found[1] if (found := _CATEGORY.search(str(name))) else None


def count_for(name: str, job: Job) -> int | None:
    """A number of the plural category that a key names."""
    if not (category := plural_category(name)):
        return None
    return plural_samples(job.target).get(category, 1 if category == "one" else None)


def with_comments(text: str, start: int, floor: int, comment: re.Pattern[str]) -> int:
    """Where an entry starts once the lines of comments directly above it are counted in."""
    while (line_end := text.rfind("\n", floor, start)) >= 0 and not text[line_end:start].strip():
        line_start = text.rfind("\n", max(floor - 1, 0), line_end) + 1
        found = comment.fullmatch(text, line_start, line_end) if line_start >= floor else None
        if not found:
            break
        start = line_start + len(found[0]) - len(found[0].lstrip())
    return start


def indentation(text: str, at: int) -> str:
    """Space that is as wide as what stands before `at` in its line."""
    before = text[max(0, at - 200) : at].rpartition("\n")[2]
    return re.sub(r"\S", " ", before) if len(before) < 200 else ""


def with_plural_forms(text: str, tree: Callable[[str], Node], job: Job) -> str:
    """Give each plural the categories that the target language has, as copies of its `other`.

    A plural is a group of `one`, `other` and the like, or keys such as `cat_one` and `cat_other`.
    """
    samples, changes = plural_samples((job.target or "").partition("-")[0]), []
    # Some languages have a category for round millions only, which catalogues leave out.
    needed = {name for name, n in samples.items() if n is not None and n < 200} - {"one", "other"}
    if not needed or "other" not in text:
        return text
    root = tree(text)
    for group in [root, *(node for _, node in walk(root))]:
        keys = {child.key for child in group.children or ()}
        for child in group.children or ():
            found = _OTHER.fullmatch(str(child.key))
            if child.is_constant or not (found and child.block and f"{found[1]}one" in keys):
                continue
            at = text.rfind("other", child.start, child.block.start)
            gap = group.separator + "\n" + indentation(text, child.start)
            for category in sorted(c for c in needed if f"{found[1]}{c}" not in keys):
                copy = spliced(text, [(at, at + len("other"), category)], child.start, child.end)
                changes.append((child.start, child.start, copy + gap))
    return spliced(text, changes)
