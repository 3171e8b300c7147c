"""Updating a translation that has no keys: a page, subtitles, a Word document or plain text."""

import re
from collections import Counter
from itertools import count

from dhaa_jax.errors import DhaaError
from dhaa_jax.translation.documents.formats import Document
from dhaa_jax.translation.documents.job import Job, Lines
from dhaa_jax.translation.documents.lock import (
    NONE,
    Record,
    State,
    digest,
    features,
    sketch,
    trigrams,
)
from dhaa_jax.translation.documents.matching import Item, Plan, Slot, Trace, adoption, standing
from dhaa_jax.translation.documents.pieces import (
    MARKUP,
    TEXT,
    Piece,
    cut,
    said,
    sentences,
    source_hashes,
)
from dhaa_jax.translation.documents.rewriting import rewrite

# Word numbers a file's links, notes and pictures anew, so XML that has one cannot change files.
_NUMBERED_BY_WORD = re.compile(r'\b\w+:(?:id|embed|link)="[^"]*"')
_STOPS = tuple(".!?…。")


def pieces_of(document: Document, text: str) -> list[Piece]:
    """The pieces of a text in a document's format."""
    return cut(text, list(document.read(text)), document.job.format)


def items_of(pieces: list[Piece], format: str) -> list[Item]:
    """Pieces as they are compared with the model's translation: by all their trigrams."""
    return [
        Item(p.kind, p.hash(format), p.frame(format), trigrams(p.words(format)) if p.block else ())
        for p in pieces
    ]


def as_the_model_has_it(source: Document) -> list[Piece]:
    """The pieces of the model's own translation, which are as many as the source's."""
    job, blocks = source.job.for_file(source.job.name, b""), list(source.read(source.text))
    job.memory = None
    return pieces_of(source, rewrite(source.text, blocks, source.read, job, False))


def _renumbered(cues: str) -> str:
    numbers = count(1)
    return re.sub(r"(?m)^\d+(?=\n.*-->)", lambda _: str(next(numbers)), cues)


class ProseUpdate:
    """The new `text` of an output, and the `records` of its lock."""

    def __init__(self, source: Document, output: Document | None, records: list[Record]) -> None:
        self._job: Job = source.job
        self._source, self._format = source, source.job.format
        blocks = list(source.read(source.text))
        self._sources = cut(source.text, blocks, self._format)
        self._hashes = source_hashes(self._sources, self._format)
        if source.other_parts:  # They count as a part of the markup that an archive begins with.
            self._hashes[0] = digest(self._hashes[0], *source.other_parts)
        self._old = pieces_of(output, output.text) if output else []
        self._lines = Lines(output.text if output else "")
        self._adopting = bool(output and not records)
        plan = self._plan(records, output)
        self._states: dict[Slot, State] = {}  # of the slots that are not translated anew
        by_source = [slot for slot in plan.in_source_order if slot.source is not None]
        for group in sentences(self._sources):
            self._keep(by_source[group.start : group.stop])
        fresh = rewrite(source.text, blocks, source.read, self._job, False)
        self._fresh = pieces_of(source, fresh)
        stale = [*plan.gone, *(slot for slot in by_source if slot not in self._states)]
        recorded = [record.source for record in records if record.state != "added"]
        # A Word file is only rebuilt if it must be, since that carries over nothing but its text.
        self.is_rebuilt = self._format == "docx" and not (
            output and recorded in ([], self._hashes) and all(map(self._needs_nothing, by_source))
        )
        self._leaving = {slot.output for slot in stale}
        self._pieces = {
            slot: piece for slot in plan.in_source_order if (piece := self._piece(slot))
        }
        for slot in plan.gone:
            self._job.counts["removed"] += self._old[slot.output or 0].kind == TEXT
            self._set_aside(slot, "removed")
        if output and self._format == "docx" and not self.is_rebuilt:
            self.text = output.text
        else:
            self.text = self._arranged(plan, fresh[len(fresh.rstrip()) :])
        self.records = [self._record(slot) for slot in plan.in_source_order if self._is_in(slot)]
        if output and self._format != "docx" and self._is_up_to_date(plan):
            self.text = output.text

    def _needs_nothing(self, slot: Slot) -> bool:
        """Whether a slot is markup, is kept, or has been translated to what it already was."""
        new = self._fresh[slot.source or 0]
        old = None if slot.output is None else self._old[slot.output].hash(self._format)
        return not new.block or slot in self._states or old == new.hash(self._format)

    def _is_up_to_date(self, plan: Plan) -> bool:
        """Whether the output has all its pieces, so that its spacing and numbers can stay too."""
        if self._format == "text" and all(record.state == "model" for record in self.records):
            return False  # Its blank lines follow the source's, so that lines stay parallel.
        order = [slot.output for slot in plan.slots if slot.output is not None]
        return order == list(range(len(self._old))) and all(
            slot in self._states and self._is_as_it_was(slot)
            for slot in plan.slots
            if slot.source is not None
        )

    def _is_as_it_was(self, slot: Slot) -> bool:
        return slot.output is None or self._pieces[slot][2:5] == self._old[slot.output][2:5]

    def _plan(self, records: list[Record], output: Document | None) -> Plan:
        if output and not records:  # The model's translation stands in for what we once wrote.
            before = items_of(as_the_model_has_it(self._source), self._format)
            trace = Trace(before, items_of(self._old, self._format))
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
            after = [
                Item(p.kind, p.hash(self._format), p.frame(self._format), features(self._sketch(p)))
                for p in self._old
            ]
            trace = Trace([Item.of(record) for record in records], after)
        sources = [(p.kind, hash) for p, hash in zip(self._sources, self._hashes, strict=True)]
        return Plan(records, sources, trace)

    def _sketch(self, piece: Piece) -> str:
        return sketch(piece.words(self._format)) if piece.block else NONE

    def _keep(self, slots: list[Slot]) -> None:
        """Keep the translation of a piece or of a sentence's pieces, if its source is unchanged."""
        sources = [self._sources[slot.source or 0] for slot in slots]
        present = [self._old[slot.output] for slot in slots if slot.output is not None]
        states: dict[Slot, State] = {}
        flags, texts = set[str](), (said(sources, self._format), said(present, self._format))
        for slot in slots:
            if not (
                present and slot.record and slot.record.source == self._hashes[slot.source or 0]
            ):
                return
            if slot.output is None:
                states[slot] = "dropped"
                continue
            now = self._old[slot.output].hash(self._format)
            if slot.record.state == "failed" and now == slot.record.output:
                return
            found: tuple[str, ...]
            if slot.doubtful and sources[0].block:
                states[slot], found = "outdated", ("outdated",)
            elif self._adopting and now != slot.record.output and sources[0].block:
                states[slot], found = adoption(*texts, self._job)
            else:
                states[slot], found = standing(slot.record, now, *texts, self._job)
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
        """Hand over a piece that leaves the output, if a person has worked on it."""
        old, record = self._old[slot.output or 0], slot.record
        is_personal = not record or record.is_personal(old.hash(self._format))
        reframed = record and record.frame != old.frame(self._format) and old.block
        if self._format == "docx" and not old.block:
            return
        if always or is_personal or reframed:
            text = old.words("docx") if self._format == "docx" else "".join(old[1:5])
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
        if slot.record.frame == new.frame(self._format):
            return old._replace(number=new.number if old.number else "")
        if old.frame(self._format) not in (slot.record.frame, new.frame(self._format)):
            self._set_aside(slot, "replaced", always=True)
        return new._replace(body=old.body, block=old.block)

    def _addition(self, slot: Slot, old: Piece) -> Piece | None:
        """A piece that has no source, though it may be the translation of one that has gone."""
        if self._format == "text" and self._continues_what_leaves(slot.output or 0):
            self._leaving.add(slot.output)
            self._set_aside(slot, "replaced")
            return None
        if old.block and slot.doubtful:
            self._job.flag(self._place(old), ["outdated"], [], said([old], self._format))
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
        is_open = not self._old[index - 1].body.endswith(_STOPS)
        return is_open and (
            self._old[index].body.endswith(_STOPS) or self._old[index].body[0].islower()
        )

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
            for pieces, index, previous in (
                (self._fresh, slot.source, last.source),
                (self._old, slot.output, last.output),
            ):
                if index is not None and previous == index - 1:
                    spaces = [pieces[index].space]
                    break
                near = [index, None if previous is None else previous + 1]
                spaces += [pieces[i].space for i in near if i is not None and i < len(pieces)]
            piece, last = self._pieces[slot], slot
            is_first = not texts and len(spaces) > 1
            texts += "" if is_first else max(spaces, key=lambda s: s.count("\n")), *piece[1:5]
        return "".join(texts)

    def _arranged(self, plan: Plan, end: str) -> str:
        """The text in the person's order; or, if that does not read back, in the source's."""
        plain = [slot for slot in plan.in_source_order if slot.source is not None]
        orders = [plan.slots, plan.in_source_order, plain][self._format == "docx" :]
        for order in orders:
            slots = [slot for slot in order if slot in self._pieces]
            text = self._joined(slots) + end
            if self._format == "srt" and order != plain:
                text = _renumbered(text)
            if not self._old or self._reads_back(text, slots):
                break
        else:
            pieces_of(self._source, text)  # which refuses a text that cannot be parsed
        for slot in [slot for slot in self._pieces if order is plain and slot.source is None]:
            self._set_aside(slot, "removed", always=True)
            del self._pieces[slot]
        return text

    def _reads_back(self, text: str, slots: list[Slot]) -> bool:
        planned = Counter(piece.body for slot in slots if (piece := self._pieces[slot]).block)
        try:
            return planned == Counter(p.body for p in pieces_of(self._source, text) if p.block)
        except DhaaError:
            return False

    def _is_in(self, slot: Slot) -> bool:
        return slot.source is not None or slot in self._pieces

    def _record(self, slot: Slot) -> Record:
        piece = self._pieces.get(slot)
        output, letters = (piece.hash(self._format), self._sketch(piece)) if piece else (NONE, NONE)
        if slot.source is None:
            kind, frame = (piece.kind, piece.frame(self._format)) if piece else (MARKUP, NONE)
            return Record(kind, slot.may_translate, output, "added", frame, letters)
        source = self._sources[slot.source]
        statuses = {unit.status for unit in source.block.units} if source.block else set()
        new: State = "person" if "reused" in statuses else "model"
        state = self._states.get(slot, "failed" if "failed" in statuses else new)
        frame = source.frame(self._format)
        return Record(source.kind, self._hashes[slot.source], output, state, frame, letters)
