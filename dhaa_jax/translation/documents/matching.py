"""Matching three sequences: the records of a lock, today's source and today's output.

Paragraphs and the items of lists have no keys, so they are known by their hashes. One that a person
has corrected is known by its likeness to what was there, or else by its place.
"""

import re
from bisect import bisect
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, takewhile
from typing import NamedTuple

from dhaa_jax.text.numbers import mismatches
from dhaa_jax.translation.documents.inline import ICU_CHOICE, Parts, codes_of, literal, text_of
from dhaa_jax.translation.documents.job import Job, Unit
from dhaa_jax.translation.documents.lock import NONE, Record, State, features
from dhaa_jax.translation.documents.messages import guess_syntax, placeholders

# The share of trigrams that two items must have in common to count as versions of one unit: if
# they stand anywhere, if they stand in the same place, and if the newer is a part of the older.
_ALIKE, _ALIKE_IN_PLACE, _ALIKE_IN_PART = 0.4, 0.33, 0.27
_PLACE_BONUS, _MAX_COMPARISONS, _MIN_WINDOW = 0.15, 400_000, 10
_SENTENCE_WORDS = 4
_NAMED = re.compile(r"\{\{? *([\w.]+) *[,:}]|%\(\w+\)|%<\w+>|\$\{?[A-Z_]{2,}|(?<!\S):[a-z_]{3,}")


class Item(NamedTuple):
    """A unit of an output, as it is or as it was. Only items of the same `kind` can match."""

    kind: str
    hash: str
    frame: str
    features: Collection[object]

    @classmethod
    def of(cls, record: Record) -> "Item":
        """The item as a lock remembers it."""
        return cls(record.key, record.output, record.frame, features(record.sketch))


def likeness(first: Collection[object], second: Collection[object]) -> float:
    """The share of the larger of two sets that is also in the other."""
    return len(set(first).intersection(second)) / max(len(first), len(second), 1)


def _in_order(old: Sequence[object], new: Sequence[object]) -> dict[int, int]:
    """Match equal values without changing their order.

    For speed, difflib passes over frequent values such as `<li>`, so they get a second look.
    """
    pairs, i, j = dict[int, int](), 0, 0
    for next_i, next_j, size in SequenceMatcher(None, old, new).get_matching_blocks():
        if 0 < (next_i - i) * (next_j - j) <= _MAX_COMPARISONS:
            between = SequenceMatcher(None, old[i:next_i], new[j:next_j], autojunk=False)
            for a, b, count in between.get_matching_blocks():
                pairs.update((i + a + step, j + b + step) for step in range(count))
        pairs.update((next_i + step, next_j + step) for step in range(size))
        i, j = next_i + size, next_j + size
    return pairs


def _equal(old: Sequence[object], new: Sequence[object]) -> tuple[dict[int, int], set[int]]:
    """The new index of each old value that is still there, and those old ones that have moved."""
    pairs = _in_order(old, new)
    waiting, taken, moved = defaultdict[object, deque[int]](deque), set(pairs.values()), set()
    for j, value in enumerate(new):
        if j not in taken:
            waiting[value].append(j)
    for i, value in enumerate(old):
        if i not in pairs and waiting[value]:
            pairs[i] = waiting[value].popleft()
            moved.add(i)
    return pairs, moved


def _gaps(
    old: Sequence[str], new: Sequence[str], pairs: dict[int, int]
) -> Iterator[tuple[list[int], list[int]]]:
    """Yield the unmatched old and new indices that are of one kind and beside the same match."""
    taken, anchors = set(pairs.values()), {-1: -1, len(old): len(new), **pairs}

    def free(start: int, step: int) -> list[int]:
        end = start
        while 0 <= end < len(new) and end not in taken:
            end += step
        return sorted(range(start, end, step))

    for is_matched, group in groupby(range(len(old)), anchors.__contains__):
        if is_matched:
            continue
        run = list(group)
        others = free(anchors[run[0] - 1] + 1, 1) or free(anchors[run[-1] + 1] - 1, -1)
        taken.update(others)
        for kind in dict.fromkeys(old[i] for i in run):
            yield [i for i in run if old[i] == kind], [j for j in others if new[j] == kind]


class Trace:
    """Where each old item of an output is now. The `doubtful` ones are matched by a guess.

    Where several new items stand in the place of one, the first is its match and the rest `rivals`.
    """

    def __init__(self, old: Sequence[Item], new: Sequence[Item]) -> None:
        self._old, self.new = old, new
        self._kinds = [item.kind for item in old], [item.kind for item in new]
        self.found = _equal([item[:2] for item in old], [item[:2] for item in new])[0]
        self.doubtful: set[int] = set()  # indices of new items
        self.rivals: dict[int, int] = {}  # the old index, by the new
        self._match_alike()
        for before, after in list(_gaps(*self._kinds, self.found)):
            if len(before) != len(after):
                self._match_frames(before, after)
        for before, after in list(_gaps(*self._kinds, self.found)):
            self.found.update(zip(before, after, strict=False))
            if len(before) == 1:
                self.rivals.update(dict.fromkeys(after[1:], before[0]))
            elif len(before) != len(after):
                self.doubtful.update(after)

    def _match_alike(self) -> None:
        """Match the most similar first. In a long document, only nearby items are compared."""
        gap_of, opposite, taken = {}, dict[int, int](), set(self.found.values())
        for before, after in _gaps(*self._kinds, self.found):
            gap_of.update(dict.fromkeys(before, frozenset(after)))
            if len(before) == len(after):
                opposite.update(zip(before, after, strict=True))
        lost = [i for i, item in enumerate(self._old) if i not in self.found and item.features]
        free = [j for j, item in enumerate(self.new) if j not in taken and item.features]
        window, scored = max(_MIN_WINDOW, _MAX_COMPARISONS // (len(lost) or 1)), []
        for rank, i in enumerate(lost):
            centre = rank * len(free) // len(lost)
            for j in free[max(0, centre - window) : centre + window]:
                score = likeness(self._old[i].features, self.new[j].features)
                if score >= (_ALIKE_IN_PLACE if j in gap_of[i] else _ALIKE):
                    scored.append((-score - _PLACE_BONUS * (opposite.get(i) == j), i, j))
        for _, i, j in sorted(scored):
            if i not in self.found and j not in taken:
                self.found[i] = j
                taken.add(j)
        for i in filter(self.found.__contains__, lost):  # A person may have split one in two.
            for j in (self.found[i] - 1, self.found[i] + 1):
                if (
                    0 <= j < len(self.new)
                    and j not in taken
                    and likeness(self._old[i].features, self.new[j].features) >= _ALIKE_IN_PART
                ):
                    self.rivals[j] = i

    def _match_frames(self, before: list[int], after: list[int]) -> None:
        """Match items that alone have their markup, such as a heading's level or a cue's times."""
        frames = Counter(self._old[i].frame for i in before)
        frames.update(self.new[j].frame for j in after)
        by_frame = {self.new[j].frame: j for j in after}
        for i in before:
            if frames[frame := self._old[i].frame] == 2 and frame in by_frame:
                self.found[i] = by_frame[frame]


class Slot(NamedTuple):
    """A unit's index in the source and in the output, and its record. Any of them may be absent."""

    source: int | None
    output: int | None
    record: Record | None
    doubtful: bool = False
    # For a unit that a person added: the hash of the source that it may translate, or `outdated`.
    may_translate: str = NONE


def _follow_sources(
    old: list[tuple[str, str]], new: list[tuple[str, str]]
) -> tuple[dict[int, int], set[int]]:
    """The new index of each old source, changed or not, and the new indices of those that moved."""
    pairs, moved = _equal(old, new)
    in_order = [(-1, -1), *(p for p in pairs.items() if p[0] not in moved), (len(old), len(new))]
    for before, after in list(_gaps([kind for kind, _ in old], [kind for kind, _ in new], pairs)):
        for i, j in zip(before, after, strict=False):  # A source that has changed.
            pairs[i], at = j, bisect(in_order, (i, j))
            if in_order[at - 1][1] < j < in_order[at][1]:
                in_order.insert(at, (i, j))
            else:
                moved.add(i)
    return pairs, {pairs[i] for i in moved}


class Plan:
    """A three-way merge of a sequence. `sources` has the kind and the hash of each source unit."""

    def __init__(self, records: list[Record], sources: list[tuple[str, str]], trace: Trace) -> None:
        known = [i for i, record in enumerate(records) if record.state != "added"]
        pairs, moved = _follow_sources([records[i][:2] for i in known], sources)
        source_of = {known[i]: index for i, index in pairs.items()}
        record_of = {j: i for i, j in trace.found.items()}
        self.of_source = [Slot(index, None, None) for index in range(len(sources))]
        """A slot for each unit of the source."""
        for i, index in source_of.items():
            found = trace.found.get(i)
            self.of_source[index] = Slot(index, found, records[i], found in trace.doubtful)
        self.gone: list[Slot] = []
        """The output's units that have lost their source."""
        self._added: dict[int, list[Slot]] = {}  # by the source unit that they follow
        settled, last, current = [-1], -1, {NONE, "person", *(hash for _, hash in sources)}
        for j, item in enumerate(trace.new):
            record = records[record_of[j]] if j in record_of else None
            if record is None or record.state == "added":
                hash = record.source if record and record.output == item.hash else NONE
                hash = records[trace.rivals[j]].source if j in trace.rivals else hash
                doubtful = j in trace.doubtful or hash not in current
                slot = Slot(None, j, record, doubtful, "outdated" if doubtful else hash)
                self._added.setdefault(last, []).append(slot)
            elif record_of[j] not in source_of:
                self.gone.append(Slot(None, j, record))
            elif (last := source_of[record_of[j]]) not in moved:
                settled.append(last)
        self.in_source_order = self._with_added(range(-1, len(sources)))
        """The source's units, each followed by those that a person added after it."""
        self.slots = self._with_added(_filled_in(settled, len(sources)))
        """The new output, in the old one's order."""

    def _with_added(self, order: Iterable[int]) -> list[Slot]:
        groups = (self.of_source[i : i + 1] + self._added.get(i, []) for i in order)
        return [slot for group in groups for slot in group]


def _filled_in(settled: list[int], count: int) -> Iterator[int]:
    """Yield the `settled` indices, each followed by the run of other indices that comes next."""
    is_settled = set(settled).__contains__
    for index in settled:
        yield index
        yield from takewhile(lambda i: not is_settled(i), range(index + 1, count))


def _arguments(parts: Parts) -> set[str]:
    text = literal(parts)
    found = {match[1] or match[0] for match in _NAMED.finditer(text_of(parts))}
    if ICU_CHOICE.search(text):  # Its branches may be single words in braces.
        return {match[0].replace(" ", "") for match in ICU_CHOICE.finditer(text)}
    words = (code.value for code in codes_of(parts) if code.kind == "word")
    found.update(word for word in words if word.startswith(("{", "`")))
    return found.union(placeholders(text, guess_syntax(text)))


def disagree(source: Parts, translation: Parts, job: Job, plural_form: bool = False) -> bool:
    """Whether two texts differ in their placeholders, their numbers or their plural shape.

    A `plural_form` may have one placeholder more or fewer, since "one file" needs no count.
    """
    if len(_arguments(source) ^ _arguments(translation)) > plural_form:
        return True
    if ICU_CHOICE.search(literal(source)):  # Each language has its own branches.
        return False
    ours, theirs = (
        re.sub(r"%[\d$.]+|\{\d+", " ", text_of(parts)) for parts in (source, translation)
    )
    if plural_form:
        ours, theirs = (re.sub(r"\b[012]\b", "", text) for text in (ours, theirs))
    return bool(mismatches(ours, theirs, (job.source, job.target)))


def new_state(units: Iterable[Unit]) -> State:
    """The state of a translation that this run has made of some units."""
    statuses = {unit.status for unit in units}
    return "failed" if "failed" in statuses else "person" if "reused" in statuses else "model"


def adopted_state(
    source: Parts, translation: Parts, job: Job, plural_form: bool = False
) -> tuple[State, tuple[str, ...]]:
    """The state and the flags of a person's translation whose source is not on record."""
    if source == translation and len(text_of(source).split()) >= _SENTENCE_WORDS:
        return "person", ("untranslated",)
    if disagree(source, translation, job, plural_form):
        return "outdated", ("outdated",)
    return "person", ()


def kept_state(
    record: Record, output: str, source: Parts, translation: Parts, job: Job
) -> tuple[State, tuple[str, ...]]:
    """The state and the flags of a translation whose source has not changed."""
    if record.state == "outdated":
        is_mended = output != record.output and not disagree(source, translation, job)
        return ("person", ()) if is_mended else ("outdated", ("outdated",))
    return "person" if record.is_personal(output) else "model", ()
