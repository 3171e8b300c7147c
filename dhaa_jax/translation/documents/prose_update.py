"""Updating a translation that has no keys: a page, subtitles, a Word document or plain text."""

import re
from collections import Counter
from itertools import count

from dhaa_jax.errors import DhaaError
from dhaa_jax.translation.documents.formats import Document
from dhaa_jax.translation.documents.job import Lines
from dhaa_jax.translation.documents.lock import NONE, Record, State, digest, trigrams
from dhaa_jax.translation.documents.matching import (
    Item,
    Plan,
    Slot,
    Trace,
    adopted_state,
    kept_state,
    new_state,
)
from dhaa_jax.translation.documents.pieces import Piece, cut, joined_parts, sentences, source_hashes
from dhaa_jax.translation.documents.rewriting import rewrite

# Word numbers a file's links, notes and pictures anew, so XML that has one cannot change files.
_NUMBERED_BY_WORD = re.compile(r'\b\w+:(?:id|embed|link)="[^"]*"')
_STOPS = tuple(".!?…。")


def pieces_of(document: Document, text: str | None = None) -> list[Piece]:
    """The pieces of a document, or of another text in its format."""
    text = document.text if text is None else text
    return cut(text, document.read(text), document.job.format)


def items_of(pieces: list[Piece]) -> list[Item]:
    """Pieces as they are compared with the model's translation: by all their trigrams."""
    return [Item(piece.kind, piece.hash, piece.frame, trigrams(piece.words)) for piece in pieces]


def machine_translation(source: Document) -> list[Piece]:
    """The pieces of the model's own translation, which are as many as the source's."""
    job = source.job.for_file(source.job.name, b"")
    job.memory = None
    return cut(*rewrite(source, source.text, source.read(source.text), job), job.format)


def _renumbered(cues: str) -> str:
    numbers = count(1)
    return re.sub(r"(?m)^\d+(?=\n.*-->)", lambda _: str(next(numbers)), cues)


class ProseUpdate:
    """The new `text` of an output, and the `records` of its lock.

    The translations of unchanged pieces are kept. The source is then translated without those, and
    each piece of the new output is taken either from that fresh translation or from the old output.
    """

    def __init__(self, source: Document, output: Document | None, records: list[Record]) -> None:
        self._source, self._job, self._format = source, source.job, source.job.format
        blocks = source.read(source.text)
        self._sources = cut(source.text, blocks, self._format)
        self._hashes = source_hashes(self._sources)
        if source.other_parts:  # They count as a part of the markup that an archive begins with.
            self._hashes[0] = digest(self._hashes[0], *source.other_parts)
        self._old = pieces_of(output) if output else []
        self._lines = Lines(output.text if output else "")
        self._adopting = bool(output and not records)
        plan = self._plan(records, output)

        self._states: dict[Slot, State] = {}  # of the slots that are not translated anew
        for group in sentences(self._sources):
            self._keep(plan.of_source[group.start : group.stop])
        fresh = rewrite(source, source.text, blocks, self._job)
        self._fresh = cut(*fresh, self._format)

        # A Word file is only rebuilt if it must be, since that carries over nothing but its text.
        self.is_rebuilt = self._format == "docx" and not (output and self._is_same(records, plan))
        stale = [*plan.gone, *(slot for slot in plan.of_source if slot not in self._states)]
        self._leaving = {slot.output for slot in stale}
        self._pieces = {slot: new for slot in plan.in_source_order if (new := self._piece(slot))}
        for slot in plan.gone:
            self._job.counts["removed"] += bool(self._old[slot.output or 0].block)
            self._set_aside(slot, "removed")
        if output and self._format == "docx" and not self.is_rebuilt:
            self.text = output.text
        else:
            self.text = self._arranged(plan, fresh.text[len(fresh.text.rstrip()) :])
        self.records = list(filter(None, map(self._record, plan.in_source_order)))
        if output and self._format != "docx" and self._is_up_to_date(plan):
            self.text = output.text

    def _is_same(self, records: list[Record], plan: Plan) -> bool:
        """Whether no source has changed, and each paragraph is kept or comes out as it was."""
        if [r.source for r in records if r.state != "added"] not in ([], self._hashes):
            return False
        return all(
            slot.output is not None and self._old[slot.output].hash == new.hash
            for slot, new in zip(plan.of_source, self._fresh, strict=True)
            if new.block and slot not in self._states
        )

    def _is_up_to_date(self, plan: Plan) -> bool:
        """Whether the output has all its pieces, so that its spacing and numbers can stay too."""
        if self._format == "text" and all(record.state == "model" for record in self.records):
            return False  # Its blank lines follow the source's, so that lines stay parallel.
        order = [slot.output for slot in plan.slots if slot.output is not None]
        return order == list(range(len(self._old))) and all(
            slot in self._states
            and (slot.output is None or self._pieces[slot].framed == self._old[slot.output].framed)
            for slot in plan.of_source
        )

    def _plan(self, records: list[Record], output: Document | None) -> Plan:
        if output and not records:  # The model's translation stands in for what we once wrote.
            before = items_of(machine_translation(self._source))
            trace = Trace(before, items_of(self._old))
            trace.doubtful.update(trace.rivals.keys() - trace.found.values())
            records = [
                Record(item.kind, source, item.hash, "model", item.frame)
                for item, source in zip(before, self._hashes, strict=True)
            ]
            texts = {j for j, piece in enumerate(self._old) if piece.block}
            if 2 * len(texts & set(trace.found.values()) - trace.doubtful) < len(texts):
                raise output.job.error(
                    f"it does not seem to be a translation of {self._job.name}, so it is left "
                    "alone; --overwrite replaces it"
                )
        else:
            now = (piece.record(NONE, "model", piece.frame) for piece in self._old)
            trace = Trace(list(map(Item.of, records)), list(map(Item.of, now)))
        sources = [(p.kind, hash) for p, hash in zip(self._sources, self._hashes, strict=True)]
        return Plan(records, sources, trace)

    def _keep(self, slots: list[Slot]) -> None:
        """Keep the translation of a piece or of a sentence's pieces, if its source is unchanged."""
        if not (present := [self._old[slot.output] for slot in slots if slot.output is not None]):
            return
        sources = [self._sources[slot.source or 0] for slot in slots]
        states: dict[Slot, State] = {}
        flags, texts = set[str](), (joined_parts(sources), joined_parts(present))
        for slot in slots:
            if not slot.record or slot.record.source != self._hashes[slot.source or 0]:
                return
            if slot.output is None:
                states[slot] = "dropped"
                continue
            now = self._old[slot.output].hash
            if slot.record.state == "failed" and now == slot.record.output:
                return
            found: tuple[str, ...]
            if slot.doubtful and sources[0].block:
                states[slot], found = "outdated", ("outdated",)
            elif self._adopting and now != slot.record.output and sources[0].block:
                states[slot], found = adopted_state(*texts, self._job)
            else:
                states[slot], found = kept_state(slot.record, now, *texts, self._job)
            flags.update(found)
        self._states |= states
        for unit in (unit for piece in sources if piece.block for unit in piece.block.units):
            if unit.status == "new":
                unit.status = "kept"
        if flags:
            self._job.flag(self._place(present[0]), sorted(flags), *texts)

    def _place(self, piece: Piece) -> str:
        if self._format in ("docx", "srt", "vtt") and piece.block:
            return piece.block.units[0].place
        return self._lines.place(piece.start)

    def _set_aside(self, slot: Slot, flag: str, always: bool = False) -> None:
        """Flag a piece that leaves the output, with its text, if a person has worked on it."""
        old, record = self._old[slot.output or 0], slot.record
        is_personal = not record or record.is_personal(old.hash)
        reframed = record and record.frame != old.frame and old.block
        if self._format == "docx" and not old.block:
            return
        if always or is_personal or reframed:
            text = old.words if self._format == "docx" else old.number + old.framed
            source = [] if slot.source is None else self._sources[slot.source].parts
            new = [] if slot.source is None else self._fresh[slot.source].parts
            self._job.flag(self._place(old), [flag], source, new, text)

    def _piece(self, slot: Slot) -> Piece | None:
        """What the new output has for a slot."""
        old = None if slot.output is None else self._old[slot.output]
        if slot.source is None:
            return old and self._addition(slot, old)
        new = self._fresh[slot.source]
        if slot not in self._states:
            if old:
                self._set_aside(slot, "replaced")
            return new
        if not (old and slot.record):
            return None
        if self._format == "docx":
            return self._word_paragraph(slot, old, new) if self.is_rebuilt else old
        if slot.record.frame == new.frame:
            return old._replace(number=new.number if old.number else "")
        if old.frame not in (slot.record.frame, new.frame):
            self._set_aside(slot, "replaced", always=True)
        return new._replace(body=old.body, block=old.block)

    def _addition(self, slot: Slot, old: Piece) -> Piece | None:
        """A piece that has no source, though it may be the translation of one that has gone."""
        if self._format == "text" and self._continues_what_leaves(slot.output or 0):
            self._leaving.add(slot.output)
            self._set_aside(slot, "replaced")
            return None
        if old.block and slot.doubtful:
            self._job.flag(self._place(old), ["outdated"], [], joined_parts([old]))
        if not self.is_rebuilt:
            return old
        if not old.block or not old.before or _NUMBERED_BY_WORD.search(old.body):
            self._set_aside(slot, "removed")
            return None
        return old._replace(before=re.sub(r"^(<[\w:]+) [^<>]*", r"\1", old.before))

    def _continues_what_leaves(self, index: int) -> bool:
        """Whether a line is the rest of an outdated sentence that a person has made longer."""
        if index - 1 not in self._leaving or self._old[index].space.count("\n") != 1:
            return False
        previous, line = self._old[index - 1].body, self._old[index].body
        return not previous.endswith(_STOPS) and (line.endswith(_STOPS) or line[0].islower())

    def _word_paragraph(self, slot: Slot, old: Piece, new: Piece) -> Piece:
        """A kept paragraph in the source's archive, whose links have the source's numbers."""
        source = self._sources[slot.source or 0]
        ours, theirs = (_NUMBERED_BY_WORD.findall(piece.body) for piece in (source, old))
        if not old.block:
            return new
        if len(ours) != len(theirs):
            self._set_aside(slot, "replaced", always=True)
            self._states[slot] = "failed"
            return new
        numbers = iter(theirs if sorted(ours) == sorted(theirs) else ours)
        body = _NUMBERED_BY_WORD.sub(lambda _: next(numbers), old.body)
        return new._replace(body=body, block=old.block)

    def _joined(self, slots: list[Slot]) -> str:
        """The text of some slots. Neighbours keep the space that they had between them."""
        texts, last = list[str](), Slot(-1, -1, None)
        for slot in slots:
            spaces = []
            sides = (self._fresh, slot.source, last.source), (self._old, slot.output, last.output)
            for pieces, index, previous in sides:
                if index is not None and previous == index - 1:
                    spaces = [pieces[index].space]
                    break
                near = [index, None if previous is None else previous + 1]
                spaces += [pieces[i].space for i in near if i is not None and i < len(pieces)]
            piece, last = self._pieces[slot], slot
            is_first = not texts and len(spaces) > 1
            space = "" if is_first else max(spaces, key=lambda each: each.count("\n"))
            texts.append(space + piece.number + piece.framed)
        return "".join(texts)

    def _arranged(self, plan: Plan, end: str) -> str:
        """The text in the person's order; or, if that does not read back, in the source's."""
        orders = [plan.slots, plan.in_source_order, plan.of_source]
        for order in orders[1:] if self._format == "docx" else orders:
            slots = [slot for slot in order if slot in self._pieces]
            text = self._joined(slots) + end
            if self._format == "srt" and order != plan.of_source:
                text = _renumbered(text)
            if not self._old or self._reads_back(text, slots):
                break
        else:
            pieces_of(self._source, text)  # which refuses a text that cannot be parsed
        if order is plan.of_source:  # There was no place for what people added.
            for slot in [slot for slot in self._pieces if slot.source is None]:
                self._set_aside(slot, "removed", always=True)
                del self._pieces[slot]
        return text

    def _reads_back(self, text: str, slots: list[Slot]) -> bool:
        planned = Counter(piece.body for slot in slots if (piece := self._pieces[slot]).block)
        try:
            return planned == Counter(p.body for p in pieces_of(self._source, text) if p.block)
        except DhaaError:
            return False

    def _record(self, slot: Slot) -> Record | None:
        piece = self._pieces.get(slot)
        if slot.source is None:
            return piece.record(slot.may_translate, "added", piece.frame) if piece else None
        source, hash = self._sources[slot.source], self._hashes[slot.source]
        if not piece:
            return Record(source.kind, hash, NONE, self._states[slot], source.frame)
        state = self._states.get(slot) or new_state(source.block.units if source.block else [])
        return piece.record(hash, state, source.frame)
