"""Updating a catalogue: the output keeps its own bytes, and takes over what its source changed."""

import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from dhaa_jax.errors import DhaaError
from dhaa_jax.translation.documents.entries import (
    History,
    Path,
    comments_hash,
    group_comments,
    hash_of,
    is_list,
    item_names,
    leaves,
    parts_of,
    place_of,
)
from dhaa_jax.translation.documents.formats import Document
from dhaa_jax.translation.documents.inline import literal
from dhaa_jax.translation.documents.job import Change, Unit, spliced
from dhaa_jax.translation.documents.keyed import (
    Node,
    indentation,
    insertion,
    plural_category,
    removals,
    walk,
)
from dhaa_jax.translation.documents.lock import NONE, Record, State, digest, sketch
from dhaa_jax.translation.documents.matching import Plan, Slot, adoption, standing
from dhaa_jax.translation.documents.rewriting import rewrite

_PROSE = r"\s*[^\s=:#!]+ +[^\s=:]"  # which Java reads as a key and its value


@dataclass
class _Outcome:
    """What a pass over the two trees has found. Paths are those of the new output."""

    # For each record to write: its key, its source, where it is, and its state unless it is new.
    entries: list[tuple[str, Node | str, Path, State | None]] = field(default_factory=list)
    flags: dict[Path, tuple[str, ...]] = field(default_factory=dict)
    wanted: list[tuple[Node, Path]] = field(default_factory=list)  # sources to be translated
    # The output's messages that have lost their source; their record; and what takes their place.
    left: list[tuple[Node, Record | None, Path | None]] = field(default_factory=list)
    dropped: list[Node] = field(default_factory=list)  # entries and groups that were taken out
    misshapen: list[tuple[Node, Node]] = field(default_factory=list)


class KeyedUpdate:
    """The new `text` of an output, and the `records` of its lock."""

    def __init__(self, source: Document, output: Document | None, records: list[Record]) -> None:
        self._job, self._source, self._has_lock = source.job, source.text, bool(records)
        self._history = History(records)
        self._moves: dict[Node, tuple[Node, Record | None]] = {}  # by the source's message
        self._moved: set[Node] = set()
        self._found, new = _Outcome(), source.tree(source.text)
        old = output.tree(output.text) if output else None
        self.document = source
        if output and old and self._builds_on(output, new, old):
            self.document, self._old = output, output.text
            text = self._merged(new, old)
        else:
            text = self._copy(new, (), (), "", whole=True)
        self.text = self._translated(text)

    def _builds_on(self, output: Document, new: Node, old: Node) -> bool:
        """Whether an output holds anything but a copy of the source, and is a catalogue at all."""
        if not old.children and old.inside is None:
            if re.sub(r"[\s{}\[\]]|<\?.*?\?>|</?resources\b[^<>]*>|^---", "", output.text):
                raise output.job.error("it holds no messages with keys, so it is left alone")
            return False
        if new.children and old.children and is_list(new) != is_list(old):
            raise output.job.error("it does not have its source's layout, so it is left alone")
        is_unrelated = not {n.key for n in new.children or ()} & {n.key for n in old.children or ()}
        if self._job.format == "properties" and is_unrelated and re.match(_PROSE, output.text):
            raise output.job.error("it holds no messages with keys, so it is left alone")
        is_copy = output.text == self._source and sum(not n.is_constant for n in leaves(old)) > 1
        return self._has_lock or output.format.bilingual or not is_copy

    def _merged(self, new: Node, old: Node) -> str:
        """A first pass finds the messages that have been renamed, and a second one moves them."""
        changes = list(self._group(new, old, (), (), ()))
        waiting = defaultdict[Hashable, deque[tuple[Node, Record | None]]](deque)
        for node, record, _ in self._found.left:
            source = hash_of(node) if node.pair else record and record.source
            if not (
                node.empty or node.is_constant or (record and record.state in ("failed", "added"))
            ):
                waiting[source, plural_category(node.key)].append((node, record))
        for node, _ in self._found.wanted:
            if found := waiting.get((hash_of(node), plural_category(node.key))):
                self._moves[node] = found.popleft()
        if self._moves:
            self._found, self._moved = _Outcome(), {node for node, _ in self._moves.values()}
            changes = list(self._group(new, old, (), (), ()))
        return spliced(self._old, changes)

    def _value(self, text: str, node: Node, margin: str) -> str:
        """A message's value, for an entry whose lines begin at `margin`."""
        assert node.block
        value = text[node.block.start : node.block.end]
        if self._job.format != "yaml":
            return value
        return re.sub(f"\n{indentation(text, node.start)}(?=.)", f"\n{margin}", value)

    def _fill(self, new: Node, key: str, path: Path, margin: str) -> str | None:
        """Note that a message needs a translation. If it has moved here, this gives its text."""
        if new not in self._moves:
            self._found.wanted.append((new, path))
            self._found.entries.append((key, new, path, None))
            return None
        old, record = self._moves[new]
        self._keep(new, old, record, key, path)
        if old.pair and new.pair:
            return old.pair.refreshed(new.pair.parsed)
        return self._value(self._old, old, margin)

    def _keep(self, new: Node, old: Node, record: Record | None, key: str, path: Path) -> None:
        job, now, texts = self._job, hash_of(old, True), (parts_of(new), parts_of(old))
        state: State = "person" if not record or record.is_personal(now) else "model"
        if new.block and new.block.units[0].status == "skipped":
            state = "model" if texts[0] == texts[1] else state
        elif new.block:
            if record:
                state, flags = standing(record, now, *texts, job)
            elif job.memory and job.memory.is_outdated(Unit("", texts[1], key=path), texts[0], job):
                state, flags = "outdated", ("outdated",)
            else:
                state, flags = adoption(*texts, job, bool(plural_category(new.key)))
            self._found.flags[path] = flags
        self._found.entries.append((key, new, path, None if old.pair and old.empty else state))

    def _copied(self, new: Node, name: Path, path: Path, key: str) -> Iterator[Change]:
        """Note the messages in a part of the source, and yield edits for those that have moved."""
        if is_list(new):
            key = digest(*name, "[]")
            for child, item in zip(new.children or (), item_names(new), strict=True):
                if not child.block:
                    self._found.entries.append((f"{key} {item}", child, (*path, child.key), None))
                yield from self._copied(child, (*name, item), (*path, child.key), key)
        elif new.children is not None:
            for child in new.children:
                inner = (*name, child.key)
                yield from self._copied(child, inner, (*path, child.key), digest(*inner))
        elif new.block or new.pair:
            if new.pair and new.pair.obsolete:
                return
            moved = self._fill(new, key, path, indentation(self._source, new.start))
            if moved is not None:
                yield (*(new.block[:2] if new.block else (new.start, new.end)), moved)

    def _copy(
        self, new: Node, name: Path, path: Path, margin: str, whole: bool = False, key: str = ""
    ) -> str:
        """An entry of the source, for a place in the output whose lines begin at `margin`."""
        changes = self._copied(new, name, path, key or digest(*name))
        if whole:
            return spliced(self._source, changes)
        text = spliced(self._source, changes, new.start, new.end)
        if self._job.format not in ("json", "yaml", "android"):
            return text
        return re.sub(f"\n{indentation(self._source, new.start)}(?=.)", f"\n{margin}", text)

    def _message(
        self, new: Node, old: Node, record: Record | None, key: str, path: Path
    ) -> Iterator[Change]:
        """The edits to a message that both files have."""
        margin, now = indentation(self._old, old.start), hash_of(old, True)
        if new.pair and old.pair:
            if new.pair.obsolete:
                return
            if new.pair.source == old.pair.source:
                self._keep(new, old, record, key, path)
                yield old.start, old.end, old.pair.refreshed(new.pair.parsed)
                return
            self._found.left.append((old, record, path))
            is_personal = old not in self._moved and (not record or record.is_personal(now))
            moved = self._fill(new, key, path, margin)
            yield old.start, old.end, moved or old.pair.renewed(new.pair.parsed, is_personal)
            return
        assert old.block
        has_failed = record and record.state == "failed" and record.output == now
        if not has_failed and (not record or record.source == hash_of(new)):
            self._keep(new, old, record, key, path)
            return
        self._found.left.append((old, record, path))
        moved = self._fill(new, key, path, margin)
        yield (*old.block[:2], self._value(self._source, new, margin) if moved is None else moved)

    def _entry(
        self, new: Node, old: Node, was: Path, name: Path, path: Path, item: Record | str = ""
    ) -> Iterator[Change]:
        """The edits to an entry that both files have. In the lock it `was`, and gets, a `name`.

        For an `item` of a list, this is given its record, or else only the key for one.
        """
        key = digest(*name[:-1], "[]") if item else digest(*name)
        is_empty = old.empty or (old.children == [] and old.inside is None)
        if (new.pair and old.pair) or (new.block and old.block and not is_empty):
            record = item or self._history.record(was, old)
            yield from self._message(
                new, old, None if isinstance(record, str) else record, key, path
            )
            return
        same_shape = is_list(new) == is_list(old) or not (new.children and old.children)
        if new.children is not None and old.children is not None and same_shape and not is_empty:
            yield from self._group(new, old, was, name, path)
            return
        messages = (
            [(old, item)] if isinstance(item, Record) else list(self._history.messages(old, was))
        )
        if is_empty or any(record for _, record in messages):
            self._found.left += [(n, r, path) for n, r in messages if n.block and not n.empty]
            margin = indentation(self._old, old.start)
            if not (is_empty and (new.empty or new.children == [])):
                self._found.dropped.append(old)
                yield old.start, old.end, self._copy(new, name, path, margin, key=key)
        elif leaves(new) and leaves(old):
            self._found.misshapen.append((new, old))

    def _gone(self, old: Node, was: Path) -> Iterator[Change] | None:
        """The edits to an entry that the source does not have, or None if it is to be removed."""
        messages = list(self._history.messages(old, was))
        if old.pair:
            [(_, record)] = messages
            if self._has_lock and not record and not old.pair.obsolete:
                return iter(())
            self._found.left.append((old, record, None))
            is_personal = not record or record.is_personal(hash_of(old, True))
            text = "" if old in self._moved else old.pair.retired(is_personal)
            return iter([(old.start, old.end, text)]) if text else None
        known = [record for _, record in messages if record]
        if not known:
            return iter(())
        if len(known) < len(messages) and not is_list(old):  # A person has added to the group.
            return self._group(Node(None, 0, 0, []), old, was, was, was)
        self._found.left += [(node, record, None) for node, record in messages]
        self._found.dropped.append(old)
        return None

    def _group(self, new: Node, old: Node, was: Path, name: Path, path: Path) -> Iterator[Change]:
        """The edits that give a group in the output the entries of the same group in the source."""
        if is_list(old) and (is_list(new) or not new.children):
            yield from self._list(new, old, was, name, path)
            return
        keys, removed = {child.key for child in new.children or ()}, set[Node]()
        for child in old.children or ():
            if child.key not in keys:
                edits = self._gone(child, (*was, child.key))
                removed.add(child) if edits is None else (yield from edits)
        known = {child.key: child for child in old.children or ()}
        staying = [child for child in old.children or () if child not in removed]
        first, previous = next(iter(staying), None), None
        emptied = old.children[-1] if old.children and not staying else None
        yield from removals(self._old, old, removed)
        # Of two entries with one key, the last counts.
        for number, child in enumerate({child.key: child for child in new.children or ()}.values()):
            names = (*name, child.key), (*path, child.key)
            if match := known.get(child.key):
                yield from self._entry(child, previous := match, (*was, child.key), *names)
                continue
            neighbour = previous or first or emptied
            margin = indentation(
                *((self._old, neighbour.start) if neighbour else (self._source, child.start))
            )
            gap, text = (
                insertion(self._source, child, old, margin),
                self._copy(child, *names, margin),
            )
            if previous:
                yield previous.end, previous.end, old.separator + gap + text
            elif first:
                yield first.start, first.start, text + old.separator + gap
            elif emptied:
                yield emptied.end, emptied.end, (old.separator + gap if number else "") + text
            elif old.inside is not None:
                yield old.inside, old.inside, old.separator * bool(number) + gap + text

    def _list(self, new: Node, old: Node, was: Path, name: Path, path: Path) -> Iterator[Change]:
        """The edits by which each item of a list follows its source."""
        sources, outputs, names = new.children or [], old.children or [], list(item_names(new))
        records, key = self._history.of_list(was), digest(*name, "[]")
        if not records and len(sources) != len(outputs):
            self._found.misshapen.append((new, old))
            return
        if records:
            trace = self._history.trace(records, outputs)
            plan = Plan(records, [(records[0].key, hash_of(n)) for n in sources], trace)
            slots, ordered = plan.slots, plan.in_source_order
            for slot in plan.gone:
                self._found.dropped.append(outputs[slot.output or 0])
                found = self._history.in_item(outputs[slot.output or 0], was, slot.record)
                self._found.left += [(node, record, None) for node, record in found]
        else:
            slots = ordered = [Slot(index, index, None) for index in range(len(sources))]
        margin, places = (
            indentation(self._old, outputs[0].start),
            {s: i for i, s in enumerate(slots)},
        )
        texts = [""] * len(slots)
        for slot in ordered:
            here, output = (*path, places[slot]), outputs[slot.output or 0]
            if slot.doubtful:
                self._found.misshapen.append(
                    (new if slot.source is None else sources[slot.source], output)
                )
            if slot.source is None:
                self._found.entries.append((key, slot.may_translate, here, "added"))
                texts[places[slot]] = self._old[output.start : output.end]
                continue
            source, inner = sources[slot.source], (*name, names[slot.source])
            if not source.block:
                self._found.entries.append((f"{key} {inner[-1]}", source, here, None))
            if slot.output is None:
                texts[places[slot]] = self._copy(source, inner, here, margin, key=key)
            else:
                before = (*was, slot.record and slot.record.frame)
                edits = self._entry(source, output, before, inner, here, slot.record or key)
                texts[places[slot]] = spliced(self._old, edits, output.start, output.end)
        for output, text in zip(outputs, texts, strict=False):
            yield output.start, output.end, text
        yield from removals(self._old, old, set(outputs[len(texts) :]))
        is_packed = len(outputs) > 1 and not self._old[outputs[-1].start - 1].isspace()
        gap = old.separator + ("" if is_packed else insertion(self._old, outputs[-1], old, margin))
        yield outputs[-1].end, outputs[-1].end, "".join(gap + t for t in texts[len(outputs) :])

    def _translated(self, text: str) -> str:
        """Translate what the merged text lacks, account for it all, and make the records."""
        job, document, found = self._job, self.document, self._found
        try:
            blocks = list(document.read(text))
            paths = (
                {path for path, _ in walk(document.tree(text))} if document.job is not job else None
            )
        except DhaaError:
            blocks, paths = [], set()
        if paths is not None and any(path not in paths for _, _, path, _ in found.entries):
            cause = "its layout differs too much from the source's for it to be updated"
            raise document.job.error(cause)
        wanted, units = {path for _, path in found.wanted}, dict[Hashable, Unit]()
        for unit in (u for block in blocks for u in block.units if not document.format.bilingual):
            if document.job is not job and unit.key in units and units[unit.key].status == "new":
                units[unit.key].status = "kept"  # It is hidden by a later entry with its key.
            units[unit.key] = unit
            if unit.status == "new" and unit.key not in wanted:
                unit.status = "kept"
        text = rewrite(text, blocks, document.read, job, document.format.bilingual)
        nodes, self.records = dict(walk(document.tree(text))), list[Record]()
        for key, source, path, state in found.entries:
            if (node := nodes.get(path)) is None:
                continue
            status = units[path].status if path in units else None
            new: State = "failed" if status == "failed" else "model"
            state = state or ("person" if status == "reused" else new)
            key, _, item = key.partition(" ")
            letters = sketch(literal(parts_of(node))) if isinstance(node.key, int) else NONE
            if isinstance(source, str):
                self.records.append(Record(key, source, hash_of(node), state, NONE, letters))
                continue
            hashes, frame = (
                (hash_of(source), hash_of(node, True)),
                item or comments_hash(self._source, source),
            )
            self.records.append(Record(key, *hashes, state, frame, letters))
            if found.flags.get(path):
                job.flag(place_of(node), found.flags[path], parts_of(source), parts_of(node))
        self._report(nodes)
        return text

    def _report(self, nodes: dict[Hashable, Node]) -> None:
        job, sources = self._job, {path: node for node, path in self._found.wanted}
        for new, old in self._found.misshapen:
            place = place_of(leaves(old)[0]) if leaves(old) else str(old.key)
            job.flag(place, ["outdated"], parts_of(new), parts_of(old))
        for old in self._found.dropped:  # The lock does not tell who wrote a group's comments.
            if (comments := group_comments(self._old, old)) and comments not in self._source:
                job.flag(str(old.key), ["removed"], [], [], comments)
        for old, record, path in self._found.left:
            comments = comments_hash(self._old, old)
            is_noted = comments not in (NONE, record and record.frame)
            if (old in self._moved and not is_noted) or (old.pair and old.pair.obsolete):
                continue
            job.counts["removed"] += not (path or old in self._moved or old.is_constant)
            if is_noted or (
                not old.empty and (not record or record.is_personal(hash_of(old, True)))
            ):
                source = parts_of(sources[path]) if path in sources else []
                result = parts_of(nodes[path], True) if path in nodes else []
                earlier = (
                    self._old[old.start : old.end] if is_noted else literal(parts_of(old, True))
                )
                flag = "removed" if path is None else "replaced"
                job.flag(place_of(old), [flag], source, result, earlier)
