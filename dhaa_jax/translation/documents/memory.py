"""A translation memory: units that people have translated, reused before the model is asked."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from dhaa_jax.translation.documents.formats import Document
from dhaa_jax.translation.documents.inline import Code, Encoded, Parts, codes_of, literal, text_of
from dhaa_jax.translation.documents.job import Block, Job, Unit
from dhaa_jax.translation.documents.lock import Record, digest, trigrams
from dhaa_jax.translation.documents.matching import Item, Trace, disagree, likeness
from dhaa_jax.translation.documents.pieces import Piece, joined_parts, sentences, source_hashes
from dhaa_jax.translation.documents.prose_update import items_of, machine_translation, pieces_of
from dhaa_jax.translation.documents.rewriting import ask_model

# A person's translation must share this many of its trigrams with the model's. It must also be
# more alike, by this lead, than any pair that one of the two makes with a neighbour of the other.
_MIN_LIKENESS, _MIN_LEAD, _NEIGHBOURS = 0.3, 0.05, 30


def _collapsed(text: str) -> str:
    return " ".join(text.split())


class _Pair(NamedTuple):
    source: Parts
    target: Parts
    draft: bool = False


def _with_codes(unit: Unit, text: str) -> Parts | None:
    """A plain text as parts, in which the unit's codes are found by their spelling."""
    waiting: dict[str, deque[Code]] = defaultdict(deque)
    for code in codes_of(unit.parts):
        waiting[code.value].append(code)
    if not all(waiting):
        return None
    spellings = "|".join(map(re.escape, sorted(waiting, key=len, reverse=True))) or "(?!)"
    pieces = re.split(f"({spellings})", text)
    parts = [waiting[p].popleft() if i % 2 and waiting[p] else p for i, p in enumerate(pieces)]
    return None if any(waiting.values()) else parts


def _adapted(unit: Unit, pair: _Pair) -> Parts | None:
    """A pair's target with the unit's own codes, such as a link's new address, and edge space."""
    old, new = codes_of(pair.source), codes_of(unit.parts)
    if not old and not codes_of(pair.target):
        parts = _with_codes(unit, text_of(pair.target))
    elif len(old) != len(new):
        parts = _with_codes(unit, literal(pair.target))
    else:
        renewed: dict[Code, deque[Code]] = defaultdict(deque)
        for before, after in zip(old, new, strict=True):
            renewed[before].append(after)
        parts = [
            renewed[part].popleft() if isinstance(part, Code) and renewed.get(part) else part
            for part in pair.target
        ]
    if not parts:
        return None
    source = literal(unit.parts)
    if isinstance(parts[0], str):
        parts[0] = source[: len(source) - len(source.lstrip())] + parts[0].lstrip()
    if isinstance(parts[-1], str):
        parts[-1] = parts[-1].rstrip() + source[len(source.rstrip()) :]
    return list(filter(None, parts))


def _block_keys(text: str, blocks: list[Block], job: Job) -> Iterator[list[Hashable]]:
    """Yield each block's keys: for the same place in the same file, and then for anywhere."""
    seen = Counter[Hashable]()
    for block in blocks:
        # The translation of a cue or a wrapped line depends on the whole of its sentences.
        cue = job.format in ("srt", "vtt", "text")
        context = [literal(unit.parts) for unit in block.units] if cue else block.structure
        key = job.format, _collapsed(text[block.start : block.end]), repr(context)
        seen[key] += 1
        yield [(job.path, seen[key], key), key]


def _unit_keys(unit: Unit, job: Job) -> list[Hashable]:
    """A unit's keys, from the most exact to that of its words with any codes."""
    text = _collapsed(literal(unit.parts))
    keys: list[Hashable] = [(job.path, unit.key, text), (unit.key, text), text]
    if codes_of(unit.parts):
        keys.append((job.format, _collapsed(Encoded(unit.parts).text), len(codes_of(unit.parts))))
    return keys


def _certain(ours: list[Item], theirs: list[Item]) -> dict[int, int]:
    """The index of the person's translation for each of the model's, where there is no doubt."""

    def is_best(one: Item, others: list[Item], index: int) -> bool:
        best = likeness(one.features, others[index].features)
        near = others[max(0, index - _NEIGHBOURS) : index + _NEIGHBOURS]
        return best >= _MIN_LIKENESS and all(
            likeness(one.features, other.features) <= best - _MIN_LEAD
            for other in near
            if other.hash != others[index].hash
        )

    return {
        i: j
        for i, j in Trace(ours, theirs).found.items()
        if ours[i].hash == theirs[j].hash
        or (is_best(ours[i], theirs, j) and is_best(theirs[j], ours, i))
    }


def _item(parts: Parts) -> Item:
    return Item("", literal(parts), "", trigrams(text_of(parts)))


def _is_in_list(unit: Unit) -> bool:
    return isinstance(unit.key, tuple) and any(isinstance(key, int) for key in unit.key)


class Memory:
    """Translations by their source. Of several for one source, the first to be added is used."""

    def __init__(self) -> None:
        self._units: dict[Hashable, _Pair] = {}
        self._blocks: dict[Hashable, str] = {}
        self._by_key: dict[Hashable, _Pair] = {}

    def add(self, source: str, target: str) -> None:
        """Add a pair of plain texts."""
        if source.strip() and target.strip():
            self._units.setdefault(_collapsed(source), _Pair([source], [target]))

    def _add_unit(self, unit: Unit, target: Parts, job: Job) -> None:
        for key in _unit_keys(unit, job) if literal(target).strip() else ():
            self._units.setdefault(key, _Pair(unit.parts, target, unit.draft))

    def add_bilingual(self, job: Job, format: str, drafts: bool) -> None:
        """Add the translations in a PO or XLIFF file, and with `drafts` those under review too."""
        document = Document(job, format)
        document.prepare()
        for block in document.read(document.text):
            for unit in block.units:
                if unit.existing and (drafts or not unit.draft):
                    self._add_unit(unit, unit.existing, job)

    def add_translation(self, old: Document, new: Document, records: list[Record]) -> int:
        """Add the certain pairs of a file and its translation, and count the paragraphs left over.

        If the translation has a lock, only the sources in its `records` are paired.
        """
        current = {r.source for r in records if r.state not in ("outdated", "failed")}
        if old.format.keyed:
            self._add_messages(old, new, current if records else None)
            return 0
        sources, targets = pieces_of(old), pieces_of(new)
        pairs = _certain(items_of(machine_translation(old)), items_of(targets))
        blocks = [piece.block for piece in sources if piece.block]
        starts = (block.start for block in blocks)
        keys = dict(zip(starts, _block_keys(old.text, blocks, old.job), strict=True))
        hashes, added = source_hashes(sources), 0
        by_hash = {piece.hash: j for j, piece in enumerate(targets)}
        recorded = {r.source: by_hash[r.output] for r in records if r.output in by_hash}
        pairs |= {i: recorded[hash] for i, hash in enumerate(hashes) if hash in recorded}
        for group in sentences(sources):
            if all(i in pairs and (hashes[i] in current or not records) for i in group):
                both = [(sources[i], targets[pairs[i]]) for i in group]
                added += self._add_pieces(both, keys, old.job)
        return sum(bool(piece.block) for piece in targets) - added

    def _add_pieces(
        self, both: list[tuple[Piece, Piece]], keys: dict[int, list[Hashable]], job: Job
    ) -> int:
        """Add a paragraph, or the lines or cues of a sentence, and count those that were added."""
        blocks = [(a.block, b.block, b.body) for a, b in both if a.block and b.block]
        ours, theirs = (joined_parts(side) for side in zip(*both, strict=True))
        if not blocks or disagree(ours, theirs, job):
            return 0
        for source, target, text in blocks:
            # Word numbers a file's links and pictures anew, so its XML cannot move between files.
            for key in keys[source.start] if job.format != "docx" else ():
                self._blocks.setdefault(key, text)
            is_part = job.format in ("srt", "vtt") or (
                job.format == "text" and not all(map(_is_whole_unit, (source, target)))
            )
            if not is_part and len(source.units) == len(target.units):
                for unit, translated in zip(source.units, target.units, strict=True):
                    self._add_unit(unit, translated.parts, job)
        return len(blocks)

    def _add_messages(self, old: Document, new: Document, current: set[str] | None) -> None:
        """Messages are paired by their keys, and the items of lists as paragraphs are."""
        sources, targets = ([b.units[0] for b in d.read(d.text)] for d in (old, new))
        by_key = {unit.key: unit for unit in targets if not _is_in_list(unit)}
        pairs = [(unit, by_key[unit.key]) for unit in sources if unit.key in by_key]
        ours, theirs = (list(filter(_is_in_list, units)) for units in (sources, targets))
        ask_model([unit for unit in ours if unit.has_words], old.job)
        found = _certain([_item(u.result) for u in ours], [_item(u.parts) for u in theirs])
        for unit, target in pairs + [(ours[i], theirs[j]) for i, j in found.items()]:
            if current is None or digest(literal(unit.parts)) in current:
                self._add_unit(unit, target.parts, old.job)
                self._by_key[old.job.path, unit.key] = _Pair(unit.parts, target.parts)

    def is_outdated(self, translation: Unit, source: Parts, job: Job) -> bool:
        """Whether a message still has the translation of a `source` that has since changed."""
        old = self._by_key.get((job.path, translation.key))
        return bool(old and old.source != source and old.target == translation.parts)

    def apply(self, text: str, blocks: list[Block], job: Job) -> dict[int, str]:
        """Reuse what is known for new units, and give whole blocks' texts by their indices."""
        corrected = {}
        for index, keys in enumerate(_block_keys(text, blocks, job) if self._blocks else ()):
            if found := next(filter(None, map(self._blocks.get, keys)), None):
                corrected[index] = found
        # A sentence over several cues is reused whole or not at all.
        partial = {u for i, block in enumerate(blocks) if i not in corrected for u in block.units}
        corrected = {i: new for i, new in corrected.items() if partial.isdisjoint(blocks[i].units)}
        for index, block in enumerate(blocks):
            for unit in (unit for unit in block.units if unit.status == "new"):
                if index in corrected:
                    unit.status = "reused"
                elif pair := next(filter(None, map(self._units.get, _unit_keys(unit, job))), None):
                    if disagree(pair.source, pair.target, job, unit.count is not None):
                        continue
                    unit.translation, unit.draft = _adapted(unit, pair), pair.draft
                    unit.status = "new" if unit.translation is None else "reused"
        return corrected


def _is_whole_unit(line: Block) -> bool:
    return len(literal(line.units[0].parts)) == line.end - line.start
