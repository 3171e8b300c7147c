"""Formats with keys: a tree of entries, and updating an earlier output from a newer source."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from dhaa_jax.documents.inline import Parts, text_of
from dhaa_jax.documents.job import Block, Change, Job, spliced
from dhaa_jax.errors import DhaaError
from dhaa_jax.text.language_data import plural_samples

_SENTENCE_WORDS = 4
_CATEGORY = re.compile(r"(?:^|[_./])(zero|one|two|few|many|other)(?::dict/:string)?$")
_OTHER = re.compile("((?:.*_)?)other")


@dataclass(slots=True)
class Node:
    """An entry or a group of entries, from the start of its comments to the end of its value."""

    key: Hashable
    start: int
    end: int
    children: "list[Node] | None" = None
    block: Block | None = None  # the message, in a format with one language to a file
    empty: bool = False  # whether the entry waits for a value
    # An entry whose `version`, such as its source text, has changed is replaced by `renew(new)`.
    version: Hashable = None
    renew: Callable[[str], str] = str
    inside: int | None = None  # where a group's first child would go
    separator: str = ""  # what stands between children, besides space
    indented: bool = False  # whether all lines of a child are indented with it


def walk(node: Node, path: tuple[Hashable, ...] = ()) -> Iterator[tuple[Hashable, Node]]:
    """Yield each node below `node`, in the file's order, with the keys that lead to it."""
    for child in node.children or ():
        yield (*path, child.key), child
        yield from walk(child, (*path, child.key))


def blocks_of(root: Node, job: Job) -> Iterator[Block]:
    """Yield a tree's messages, each of whose units gets its path as its key."""
    for path, node in walk(root):
        if node.block:
            unit = node.block.units[0]
            unit.key, unit.count = path, count_for(str(node.key), job)
            yield node.block


def count_for(name: str, job: Job) -> int | None:
    """A number of the plural category that a key names, as `one` and `days_one` do."""
    found = _CATEGORY.search(name)
    return found and plural_samples(job.target).get(found[1], 1 if found[1] == "one" else None)


def with_comments(text: str, start: int, floor: int, comment: re.Pattern[str]) -> int:
    """Where an entry starts once the lines of comments directly above it are counted in."""
    while (line_end := text.rfind("\n", floor, start)) >= 0 and not text[line_end:start].strip():
        line_start = text.rfind("\n", max(floor - 1, 0), line_end) + 1
        found = comment.fullmatch(text, line_start, line_end) if line_start >= floor else None
        if not found:
            break
        start = line_start + len(found[0]) - len(found[0].lstrip())
    return start


def _indentation(text: str, at: int) -> str:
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
            if not (found and child.block and f"{found[1]}one" in keys):
                continue
            at = text.rfind("other", child.start, child.block.start)
            gap = group.separator + "\n" + _indentation(text, child.start)
            for category in sorted(c for c in needed if f"{found[1]}{c}" not in keys):
                copy = spliced(text, [(at, at + len("other"), category)], child.start, child.end)
                changes.append((child.start, child.start, copy + gap))
    return spliced(text, changes)


def _changes(source: str, new: Node, out: str, old: Node) -> Iterator[Change]:
    """The edits that give a group in `out` all the entries of the same group in `source`."""

    def copy(node: Node, indentation: str) -> str:
        text = source[node.start : node.end]
        if not new.indented:
            return text
        return re.sub(f"\n{_indentation(source, node.start)}(?=.)", f"\n{indentation}", text)

    known = {child.key: child for child in old.children or ()}
    first, previous = next(iter(old.children or ()), None), None
    for number, child in enumerate(new.children or ()):
        if match := known.get(child.key):
            previous, indentation = match, _indentation(out, match.start)
            grows = child.children and not match.children and match.children is not None
            if child.version != match.version:
                yield match.start, match.end, match.renew(copy(child, indentation))
            elif (match.empty and not child.empty) or (grows and match.inside is None):
                yield match.start, match.end, copy(child, indentation)
            elif child.children and match.children is not None:
                yield from _changes(source, child, out, match)
            continue
        neighbour = previous or first
        indentation = (
            _indentation(out, neighbour.start) if neighbour else _indentation(source, child.start)
        )
        before = source[max(0, child.start - 200) : child.start]
        lines = before[len(before.rstrip()) :].count("\n") or (not old.separator)
        gap, text = "\n" * lines + indentation if lines else " ", copy(child, indentation)
        if previous:
            yield previous.end, previous.end, old.separator + gap + text
        elif first:
            yield first.start, first.start, text + old.separator + gap
        elif old.inside is not None:
            yield old.inside, old.inside, old.separator * bool(number) + gap + text


def merge(source: str, out: str, tree: Callable[[str], Node], job: Job) -> str:
    """The earlier output `out`, with each entry that it lacks copied in from the source."""
    new, old = tree(source), tree(out)
    if not old.children and old.inside is None:
        return source
    merged = spliced(out, _changes(source, new, out, old))
    try:
        found = dict(walk(tree(merged)))
    except DhaaError:
        found = {}
    for path, node in walk(old):
        if path not in found:
            cause = "its layout differs too much from the source's for new entries to be added"
            raise job.error(cause, out.count("\n", 0, node.start) + 1)
    return merged


def existing_values(blocks: Iterable[Block]) -> dict[Hashable, Parts]:
    """The messages of a file that are not empty, by their keys."""
    return {unit.key: unit.parts for block in blocks for unit in block.units if any(unit.parts)}


def mark_existing(
    blocks: Sequence[Block],
    finished: dict[Hashable, Parts],
    sources: dict[Hashable, Parts],
    job: Job,
) -> None:
    """Keep the messages that an earlier output had, unless it was only a copy of the source.

    One copied sentence among translations may be a person's choice, so it stays, with a flag.
    So does a message whose source the memory shows to have changed.
    """
    if all(sources.get(key) == parts for key, parts in finished.items()) and len(finished) > 1:
        return
    for block in blocks:
        for unit in block.units:
            if unit.status == "new" and unit.key in finished:
                unit.status = "kept"
                sentence = len(text_of(unit.parts).split()) >= _SENTENCE_WORDS
                if sentence and sources.get(unit.key) == unit.parts:
                    unit.flags = ("untranslated",)
                elif job.memory and job.memory.is_outdated(unit, sources.get(unit.key), job):
                    unit.flags = ("outdated",)
