"""A translation memory: units that people have translated, reused before the model is asked."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from dhaa_jax.documents.formats import Document
from dhaa_jax.documents.inline import Code, Encoded, Parts, codes_of, literal, text_of
from dhaa_jax.documents.job import Block, Job, Unit
from dhaa_jax.documents.rewriting import ask_model, outline
from dhaa_jax.text.words import find_words

# How far a paragraph may have moved, and how like the model's translation it must be, to be matched
# in a file where people have added or removed paragraphs.
_MOST_MOVED, _LEAST_LIKENESS, _LEAST_LENGTH_RATIO = 30, 0.3, 0.6

_Matching: TypeAlias = tuple[float, Any]  # a score, and its matches as a linked list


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


def _trigrams(text: str) -> set[str]:
    words = (f" {word[0].lower()} " for word in find_words(text))
    return {word[at : at + 3] for word in words for at in range(len(word) - 2)}


def _likeness(first: set[str], second: set[str]) -> float:
    sizes = sorted((len(first), len(second)))
    similar_length = sizes[0] + 5 >= _LEAST_LENGTH_RATIO * (sizes[1] + 5)
    return 2 * len(first & second) / (sum(sizes) or 1) * similar_length


def _aligned(sources: list[Block], targets: list[Block], job: Job) -> Iterator[tuple[int, int]]:
    """Match the blocks of a source and its translation, by their likeness to the model's version.

    It finds the best matching that keeps the order, by dynamic programming near the diagonal.
    """
    ask_model([unit for block in sources for unit in block.units if unit.has_words], job)
    old, new = (
        [_trigrams(" ".join(literal(unit.result) for unit in block.units)) for block in blocks]
        for blocks in (sources, targets)
    )
    above: dict[int, _Matching] = {}
    best: _Matching = (0.0, None)
    width = _MOST_MOVED + min(abs(len(old) - len(new)), 10 * _MOST_MOVED)
    for i, source in enumerate(old):
        row: dict[int, _Matching] = {}
        centre = i * len(new) // len(old)
        for j in range(max(0, centre - width), min(len(new), centre + width + 1)):
            score, matches = above.get(j - 1, (0.0, None))
            options = [above.get(j, (0.0, None)), row.get(j - 1, (0.0, None))]
            if (gain := _likeness(source, new[j]) - _LEAST_LIKENESS) > 0:
                options.append((score + gain, ((i, j), matches)))
            best = row[j] = max(options, key=lambda option: option[0])
        above = row
    found, matches = [(len(old), len(new))], best[1]
    while matches:
        found.append(matches[0])
        matches = matches[1]
    # Equally many blocks between two matches are matched too, however freely they were translated.
    for (i, j), (next_i, next_j) in pairwise([(-1, -1), *reversed(found)]):
        steps = range(1, next_i - i + 1) if next_i - i == next_j - j else [next_i - i]
        pairs = ((i + step, next_j - (next_i - i - step)) for step in steps)
        yield from (pair for pair in pairs if pair[0] < len(old))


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

    def add_translation(self, source: Job, output: Job, format: str) -> int:
        """Add a file and its translation. It gives the number of unmatched output blocks."""
        old, new = Document(source, format), Document(output, format)
        old.prepare()
        new.prepare()
        sources, targets = list(old.read(old.text)), list(new.read(new.text))
        if old.format.keyed:
            by_key = {block.units[0].key: block.units[0] for block in targets}
            for unit in (block.units[0] for block in sources if block.units[0].key in by_key):
                self._add_unit(unit, by_key[unit.key].parts, source)
                self._by_key[source.path, unit.key] = _Pair(unit.parts, by_key[unit.key].parts)
            return 0
        if outline(old.text, sources) == outline(new.text, targets) and _lengths_agree(
            sources, targets
        ):
            matches = [(index, index) for index in range(len(sources))]
        else:
            matches = list(_aligned(sources, targets, source))
        keys = list(_block_keys(old.text, sources, source))
        for i, j in matches:
            # Word numbers a file's links and pictures anew, so its XML cannot move between files.
            for key in keys[i] if format != "docx" else ():
                self._blocks.setdefault(key, new.text[targets[j].start : targets[j].end])
            is_part = format in ("srt", "vtt") or (
                format == "text" and not all(map(_is_whole_unit, (sources[i], targets[j])))
            )
            if not is_part and len(sources[i].units) == len(targets[j].units):
                for unit, translated in zip(sources[i].units, targets[j].units, strict=True):
                    self._add_unit(unit, translated.parts, source)
        return len(targets) - len(matches)

    def is_outdated(self, translation: Unit, source: Parts | None, job: Job) -> bool:
        """Whether a message still has the translation of a `source` that has since changed."""
        old = self._by_key.get((job.path, translation.key))
        return bool(old and source and old.source != source and old.target == translation.parts)

    def apply(self, text: str, blocks: list[Block], job: Job) -> dict[int, str]:
        """Reuse what is known for a document's new units.

        It gives the text that people wrote for whole blocks, by their indices.
        """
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
                    unit.translation, unit.draft = _adapted(unit, pair), pair.draft
                    unit.status = "new" if unit.translation is None else "reused"
        return corrected


def _is_whole_unit(line: Block) -> bool:
    return len(literal(line.units[0].parts)) == line.end - line.start


def _lengths_agree(sources: list[Block], targets: list[Block]) -> bool:
    """Whether no block is far longer than its counterpart, as some are where paragraphs shifted."""
    sizes = (
        sorted((a.end - a.start, b.end - b.start)) for a, b in zip(sources, targets, strict=True)
    )
    return all(short + 30 >= _LEAST_LENGTH_RATIO * long for short, long in sizes)
