"""Merging a catalogue's source into its output, which keeps its own bytes where it can.

The two trees are walked side by side. A `new` node is the source's, and an `old` one the output's.
"""

import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from dhaa_jax.translation.documents import entries
from dhaa_jax.translation.documents.entries import History, hash_of, is_list, is_personal, parts_of
from dhaa_jax.translation.documents.formats import Document
from dhaa_jax.translation.documents.job import Change, Unit, spliced
from dhaa_jax.translation.documents.keyed import Node, Path, indentation, plural_category
from dhaa_jax.translation.documents.lock import Record, State, digest
from dhaa_jax.translation.documents.matching import Plan, Slot, adopted_state, kept_state


class Address(NamedTuple):
    """Where an entry is in the new output, and how the old lock and the new one name it.

    The three differ only in what stands for an item of a list.
    """

    path: Path = ()
    name: Path = ()
    old_name: Path = ()
    is_item: bool = False

    def child(self, key: Hashable) -> "Address":
        """The address of a group's entry."""
        return Address((*self.path, key), (*self.name, key), (*self.old_name, key))

    def item(self, index: Hashable, name: str, record: Record | None = None) -> "Address":
        """The address of a list's item."""
        old_name = *self.old_name, record and record.frame
        return Address((*self.path, index), (*self.name, name), old_name, is_item=True)

    @property
    def key(self) -> str:
        """The key of the entry's record."""
        return digest(*self.name[:-1], "[]") if self.is_item else digest(*self.name)


class Entry(NamedTuple):
    """An entry of the new output that gets a record. It has no `state` if it is translated now."""

    address: Address
    source: Node | str  # for an item that a person added, `Slot.may_translate`
    state: State | None = None
    flags: tuple[str, ...] = ()


@dataclass
class Outcome:
    """What a pass over the two trees has found."""

    entries: list[Entry] = field(default_factory=list)
    wanted: dict[Path, Node] = field(default_factory=dict)  # the messages to be translated
    # The output's messages that have lost their source, with their records, and the paths of the
    # messages that replace them.
    left: list[tuple[Node, Record | None, Path | None]] = field(default_factory=list)
    dropped: list[Node] = field(default_factory=list)  # entries and groups that were taken out
    misshapen: list[tuple[Node, Node]] = field(default_factory=list)  # new and old, unlike in shape


def _gap(source: str, node: Node, group: Node, margin: str) -> str:
    """The space that goes before an entry of `source`, in a `group` that has that `margin`."""
    before = source[max(0, node.start - 200) : node.start]
    lines = before[len(before.rstrip()) :].count("\n")
    return " " if group.separator and not lines else "\n" * max(1, lines) + margin


def _removals(text: str, group: Node, removed: set[Node]) -> Iterator[Change]:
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


def _reindented(text: str, old_margin: str, margin: str) -> str:
    return re.sub(f"\n{old_margin}(?=.)", f"\n{margin}", text)


class Merge:
    """The merged `text`, in which new messages are still untranslated, and what was `found`."""

    def __init__(self, source: Document, output: Document | None, records: list[Record]) -> None:
        self._job, self._source, self._has_lock = source.job, source.text, bool(records)
        self._history, self.found = History(records), Outcome()
        self._moves: dict[Node, tuple[Node, Record | None]] = {}  # by the source's message
        self.moved: set[Node] = set()
        """The output's messages that now stand under another key."""
        new = source.tree(source.text)
        if not output:
            self.text = spliced(self._source, self._copied(new, Address()))
            return
        self._old, old = output.text, output.tree(output.text)
        changes = list(self._group(new, old, Address()))
        if self._find_moves():  # Only a second pass can put the renamed messages in their places.
            self.found = Outcome()
            changes = list(self._group(new, old, Address()))
        self.text = spliced(self._old, changes)

    def _find_moves(self) -> bool:
        """Pair the messages that lost their source with new ones that have the same source."""
        waiting = defaultdict[Hashable, deque[tuple[Node, Record | None]]](deque)
        for node, record, _ in self.found.left:
            source = hash_of(node) if node.pair else record and record.source
            is_translated = not (node.empty or node.is_constant)
            if is_translated and not (record and record.state in ("failed", "added")):
                waiting[source, plural_category(node.key)].append((node, record))
        for node in self.found.wanted.values():
            if found := waiting.get((hash_of(node), plural_category(node.key))):
                self._moves[node] = found.popleft()
        self.moved = {node for node, _ in self._moves.values()}
        return bool(self.moved)

    def _value(self, text: str, node: Node, margin: str) -> str:
        """A message's value, for an entry whose lines begin at `margin`."""
        assert node.block
        value = text[node.block.start : node.block.end]
        is_indented = self._job.format == "yaml"
        return _reindented(value, indentation(text, node.start), margin) if is_indented else value

    def _want(self, new: Node, at: Address) -> None:
        """Note that a message needs a translation."""
        self.found.wanted[at.path] = new
        self.found.entries.append(Entry(at, new))

    def _move(self, new: Node, at: Address, margin: str) -> str:
        """Keep the translation of a renamed message, and give its text."""
        old, record = self._moves[new]
        self._keep(new, old, record, at)
        return old.pair.refreshed(new.pair) if old.pair else self._value(self._old, old, margin)

    def _keep(self, new: Node, old: Node, record: Record | None, at: Address) -> None:
        job, source, translation = self._job, parts_of(new), parts_of(old)
        state: State = "person" if is_personal(old, record) else "model"
        flags: tuple[str, ...] = ()
        if not new.block or new.block.units[0].status == "skipped":
            state = "model" if new.block and source == translation else state
        elif record:
            state, flags = kept_state(record, hash_of(old), source, translation, job)
        elif job.memory and job.memory.is_outdated(Unit("", translation, key=at.path), source, job):
            state, flags = "outdated", ("outdated",)
        else:
            state, flags = adopted_state(source, translation, job, bool(plural_category(new.key)))
        self.found.entries.append(Entry(at, new, None if old.pair and old.empty else state, flags))

    def _copied(self, new: Node, at: Address) -> Iterator[Change]:
        """Note the messages in a part of the source, and yield edits for those that have moved."""
        if is_list(new):
            for child, name in zip(new.children or (), entries.item_names(new), strict=True):
                inner = at.item(child.key, name)
                if not child.block:
                    self.found.entries.append(Entry(inner, child))
                yield from self._copied(child, inner)
        elif new.children is not None:
            for child in new.children:
                yield from self._copied(child, at.child(child.key))
        elif new in self._moves:
            start, end = new.block[:2] if new.block else (new.start, new.end)
            yield start, end, self._move(new, at, indentation(self._source, new.start))
        elif new.block or (new.pair and not new.pair.obsolete):
            self._want(new, at)

    def _copy(self, new: Node, at: Address, margin: str) -> str:
        """An entry of the source, for a place in the output whose lines begin at `margin`."""
        text = spliced(self._source, self._copied(new, at), new.start, new.end)
        if self._job.format not in ("json", "yaml", "android"):
            return text
        return _reindented(text, indentation(self._source, new.start), margin)

    def _message(
        self, new: Node, old: Node, record: Record | None, at: Address
    ) -> Iterator[Change]:
        """The edits to a message that both files have."""
        if new.pair and old.pair:
            if new.pair.obsolete:
                return
            is_current = new.pair.source == old.pair.source
        else:
            has_failed = record and record.state == "failed" and record.output == hash_of(old)
            is_current = not has_failed and (not record or record.source == hash_of(new))
        if is_current:
            self._keep(new, old, record, at)
            if old.pair:
                yield old.start, old.end, old.pair.refreshed(new.pair)
            return
        self.found.left.append((old, record, at.path))
        start, end = old.block[:2] if old.block else (old.start, old.end)
        margin = indentation(self._old, old.start)
        if new in self._moves:
            yield start, end, self._move(new, at, margin)
            return
        self._want(new, at)
        if old.pair:
            keeps_old_text = old not in self.moved and is_personal(old, record)
            yield start, end, old.pair.renewed(new.pair, keeps_old_text)
        else:
            yield start, end, self._value(self._source, new, margin)

    def _entry(
        self, new: Node, old: Node, at: Address, record: Record | None = None
    ) -> Iterator[Change]:
        """The edits to an entry that both files have. An item of a list is given its `record`."""
        is_empty = old.empty or (old.children == [] and old.inside is None)
        if (new.pair and old.pair) or (new.block and old.block and not is_empty):
            record = record if at.is_item else self._history.record(at.old_name, old)
            yield from self._message(new, old, record, at)
            return
        same_shape = is_list(new) == is_list(old) or not (new.children and old.children)
        if new.children is not None and old.children is not None and same_shape and not is_empty:
            yield from self._group(new, old, at)
            return
        messages = [(old, record)] if record else list(self._history.messages(old, at.old_name))
        if is_empty or any(known for _, known in messages):
            self.found.left += [(n, r, at.path) for n, r in messages if n.block and not n.empty]
            if not (is_empty and (new.empty or new.children == [])):
                self.found.dropped.append(old)
                yield old.start, old.end, self._copy(new, at, indentation(self._old, old.start))
        elif entries.leaves(new) and entries.leaves(old):
            self.found.misshapen.append((new, old))

    def _gone(self, old: Node, name: Path) -> list[Change] | None:
        """The edits to an entry that the source does not have, or None if it is to be removed."""
        messages = list(self._history.messages(old, name))
        known = [record for _, record in messages if record]
        if old.pair:
            if self._has_lock and not known and not old.pair.obsolete:
                return []  # A person has added the entry.
            [(_, record)] = messages
            self.found.left.append((old, record, None))
            text = "" if old in self.moved else old.pair.retired(is_personal(old, record))
            return [(old.start, old.end, text)] if text else None
        if not known:
            return []
        if len(known) < len(messages) and not is_list(old):  # A person has added to the group.
            return list(self._group(Node(None, 0, 0, []), old, Address(name, name, name)))
        self.found.left += [(node, record, None) for node, record in messages]
        self.found.dropped.append(old)
        return None

    def _group(self, new: Node, old: Node, at: Address) -> Iterator[Change]:
        """The edits that give a group in the output the entries of the same group in the source."""
        if is_list(old) and (is_list(new) or not new.children):
            yield from self._list(new, old, at)
            return
        # Of two entries with one key, the last counts.
        sources, outputs = ({n.key: n for n in group.children or ()} for group in (new, old))
        staying, removed = list[Node](), set[Node]()
        for child in old.children or ():
            edits = [] if child.key in sources else self._gone(child, (*at.old_name, child.key))
            if edits is None:
                removed.add(child)
            else:
                staying.append(child)
                yield from edits
        yield from _removals(self._old, old, removed)
        first, previous = next(iter(staying), None), None
        emptied = old.children[-1] if old.children and not staying else None
        for number, (key, child) in enumerate(sources.items()):
            if key in outputs:
                previous = outputs[key]
                yield from self._entry(child, previous, at.child(key))
                continue
            if neighbour := previous or first or emptied:
                margin = indentation(self._old, neighbour.start)
            else:
                margin = indentation(self._source, child.start)
            text = self._copy(child, at.child(key), margin)
            gap = _gap(self._source, child, old, margin)
            if previous:
                yield previous.end, previous.end, old.separator + gap + text
            elif first:
                yield first.start, first.start, text + old.separator + gap
            elif emptied:
                yield emptied.end, emptied.end, (old.separator + gap if number else "") + text
            elif old.inside is not None:
                yield old.inside, old.inside, (old.separator if number else "") + gap + text

    def _list(self, new: Node, old: Node, at: Address) -> Iterator[Change]:
        """The edits by which each item of a list follows its source."""
        sources, outputs = new.children or [], old.children or []
        if records := self._history.of_list(at.old_name):
            trace = self._history.trace(records, outputs)
            plan = Plan(records, [(records[0].key, hash_of(node)) for node in sources], trace)
            slots, in_source_order = plan.slots, plan.in_source_order
            for slot in plan.gone:
                self.found.dropped.append(output := outputs[slot.output or 0])
                messages = self._history.in_item(output, at.old_name, slot.record)
                self.found.left += [(node, record, None) for node, record in messages]
        elif len(sources) == len(outputs):
            slots = in_source_order = [Slot(index, index, None) for index in range(len(sources))]
        else:
            self.found.misshapen.append((new, old))
            return
        margin, names = indentation(self._old, outputs[0].start), list(entries.item_names(new))
        places, texts = {slot: index for index, slot in enumerate(slots)}, [""] * len(slots)
        for slot in in_source_order:
            index, output = places[slot], outputs[slot.output or 0]
            source = new if slot.source is None else sources[slot.source]
            if slot.doubtful:
                self.found.misshapen.append((source, output))
            if slot.source is None:
                self.found.entries.append(Entry(at.item(index, ""), slot.may_translate, "added"))
                texts[index] = self._old[output.start : output.end]
                continue
            inner = at.item(index, names[slot.source], slot.record)
            if not source.block:
                self.found.entries.append(Entry(inner, source))
            if slot.output is None:
                texts[index] = self._copy(source, inner, margin)
            else:
                edits = self._entry(source, output, inner, slot.record)
                texts[index] = spliced(self._old, edits, output.start, output.end)
        for output, text in zip(outputs, texts, strict=False):
            yield output.start, output.end, text
        yield from _removals(self._old, old, set(outputs[len(texts) :]))
        last = outputs[-1]
        is_packed = len(outputs) > 1 and not self._old[last.start - 1].isspace()
        gap = old.separator + ("" if is_packed else _gap(self._old, last, old, margin))
        yield last.end, last.end, "".join(gap + text for text in texts[len(outputs) :])
