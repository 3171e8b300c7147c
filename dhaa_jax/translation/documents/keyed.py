"""Formats with keys: a tree of entries, and the plural forms among them."""

import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from dhaa_jax.text.language_data import plural_samples
from dhaa_jax.translation.documents.job import Block, Change, Job, Unit, spliced

_CATEGORY = re.compile(r"(?:^|[_./])(zero|one|two|few|many|other)(?::dict/:string)?$")
_OTHER = re.compile("((?:.*_)?)other")


class Pair(NamedTuple):
    """An entry of a bilingual file, and its text after each kind of change in the source.

    `refreshed` and `renewed` take the source's own entry, as its format has `parsed` it.
    """

    place: str
    source: str
    translation: str
    parsed: object
    refreshed: Callable[[Any], str]  # with the source's new key and references
    renewed: Callable[[Any, bool], str]  # to be translated anew; and whether to note the old text
    retired: Callable[[bool], str]  # without a source; and whether a person has worked on it
    obsolete: bool = False  # whether it is no live message


@dataclass(slots=True, eq=False)
class Node:
    """An entry or a group of entries, from the start of its comments to the end of its value."""

    key: Hashable
    start: int
    end: int
    children: "list[Node] | None" = None
    block: Block | None = None  # the message, in a format with one language to a file
    is_constant: bool = False  # whether that is no text, but a number or the like
    empty: bool = False  # whether the entry waits for a value
    pair: Pair | None = None  # the message, in a format with both languages in one file
    inside: int | None = None  # where a group's first child would go
    separator: str = ""  # what stands between children, besides space


def set_constant(node: Node, place: str, text: str, start: int, end: int) -> None:
    """Give a node a value that is not translated, and that an update takes over from the source."""
    node.block = Block(start, end, [Unit(place, [text[start:end]], "skipped")])
    node.is_constant = True


def walk(node: Node, path: tuple[Hashable, ...] = ()) -> Iterator[tuple[Hashable, Node]]:
    """Yield each node below `node`, in the file's order, with the keys that lead to it."""
    for child in node.children or ():
        yield (*path, child.key), child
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


def _plural_categories(language: str | None) -> set[str]:
    """The plural categories, besides `other`, that a language needs for numbers up to 200."""
    samples = plural_samples((language or "").partition("-")[0])
    return {name for name, n in samples.items() if n is not None and n < 200} - {"other"}


def with_plural_forms(text: str, tree: Callable[[str], Node], job: Job) -> str:
    """Give each plural the categories that the target language has, as copies of its `other`.

    A plural is a group of `one`, `other` and the like, or keys such as `cat_one` and `cat_other`.
    """
    needed, changes = _plural_categories(job.target) - {"one"}, []
    root = tree(text) if needed and "other" in text else Node(None, 0, 0)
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


def insertion(source: str, node: Node, group: Node, margin: str) -> str:
    """The space that goes before an entry of `source`, in a `group` that has that `margin`."""
    before = source[max(0, node.start - 200) : node.start]
    lines = before[len(before.rstrip()) :].count("\n") or (not group.separator)
    return "\n" * lines + margin if lines else " "


def removals(text: str, group: Node, removed: set[Node]) -> Iterator[Change]:
    """The edits that take entries out of a group with their separators, and leave any comments."""
    children, is_first = group.children or [], True
    for index, child in enumerate(children):
        if child not in removed:
            is_first = False
        elif is_first and index + 1 < len(children):
            gap = text[child.end : children[index + 1].start]
            rest = gap.lstrip().removeprefix(group.separator).lstrip()
            yield child.start, child.end + len(gap) - len(rest), ""
        elif is_first:
            yield child.start, child.end, ""
        else:
            floor = children[index - 1].end
            gap = text[floor : child.start].rstrip().removesuffix(group.separator).rstrip()
            yield floor + len(gap), child.end, ""
