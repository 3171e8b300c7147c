"""Translating a document's blocks, and the check that nothing else about the document changed."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from dhaa_jax.errors import DhaaError
from dhaa_jax.text.files.reading import MAX_LINE
from dhaa_jax.translation.documents.inline import Encoded, readable
from dhaa_jax.translation.documents.job import Block, Job, Unit, spliced
from dhaa_jax.translation.protect.spans import find_protected
from dhaa_jax.translation.protect.stand_ins import count_among, with_sample

Reader: TypeAlias = Callable[[str], Iterable[Block]]

_CHARACTERS_AT_ONCE = 100_000
# The search for blocks that damage their neighbours reads an output again and again. It stops after
# this many characters, and at the earliest after this many readings.
_SEARCH_CHARACTERS, _SEARCH_READINGS = 20_000_000, 20


def ask_model(units: list[Unit], job: Job) -> None:
    """Give each unit the model's translation. Units with the same text are translated once."""
    by_text: dict[str, list[Unit]] = {}
    counted: dict[Unit, tuple[str, str]] = {}  # a count as the translator gets it, and as it is
    for unit in units:
        if len(text := Encoded(unit.parts).text) > MAX_LINE:
            raise job.error(f"{unit.place} is over the limit of {MAX_LINE:,} characters")
        if unit.count is not None and (number := count_among(find_protected(text))):
            given = with_sample(number.text, unit.count)
            text, counted[unit] = spliced(text, [(*number[:2], given)]), (given, number.text)
        by_text.setdefault(text, []).append(unit)
    texts, start, size = list(by_text), 0, 0
    for end, last in enumerate(texts, 1):
        if (size := size + len(last) + 20) < _CHARACTERS_AT_ONCE and end < len(texts):
            continue
        job.progress("translating", start, len(texts))
        for text, record in zip(texts[start:end], job.records(texts[start:end]), strict=True):
            for unit in by_text[text]:
                unit.status, unit.flags = "translated", tuple(record["flags"])
                unit.translation = unit.parts
                if record["text"] != text:
                    written = record["text"].replace(*counted.get(unit, ("", "")))
                    unit.translation = Encoded(unit.parts).decode(written)
                if unit.translation is None:
                    _fail([unit])
        start, size = end, 0


def _fail(units: list[Unit]) -> None:
    for unit in units:
        if unit.status in ("translated", "reused"):
            unit.status, unit.flags, unit.translation = "failed", ("untranslated",), None


def outline(text: str, blocks: Iterable[Block]) -> tuple[list[str], list[Any]]:
    """All that translation must leave alone: the text between blocks, and their structures."""
    between, structures, at = [], [], 0
    for block in blocks:
        between.append(text[at : block.start])
        structures.append(block.structure)
        at = block.end
    return [*between, text[at:]], structures


class _Check:
    """Reads an output again, to find the rewritten blocks that damage the document."""

    def __init__(self, text: str, blocks: list[Block], read: Reader, trusts_memory: bool) -> None:
        self._trusts_memory = trusts_memory
        self._text, self._blocks, self._read = text, blocks, read
        self._between, self._structures = outline(text, blocks)
        self._readings_left = max(_SEARCH_READINGS, _SEARCH_CHARACTERS // (len(text) + 10_000))

    def output(self, written: dict[int, str]) -> str:
        """The text, with what was `written` for some of its blocks."""
        return spliced(self._text, ((*self._blocks[i][:2], new) for i, new in written.items()))

    def _is_trusted(self, block: Block) -> bool:
        return self._trusts_memory and any(unit.status == "reused" for unit in block.units)

    def damaging(self, written: dict[int, str]) -> list[int]:
        """The blocks that come out with another structure, or that change what is around them."""
        if not written:
            return []
        self._readings_left -= 1
        try:
            output = self.output(written)
            between, structures = outline(output, self._read(output))
        except DhaaError:
            between, structures = [], []
        if between == self._between:
            changed = [i for i, found in enumerate(structures) if found != self._structures[i]]
            if all(i in written for i in changed):
                return [i for i in changed if not self._is_trusted(self._blocks[i])]
        if len(items := list(written.items())) == 1 or self._readings_left <= 0:
            return list(written)
        halves = items[: len(items) // 2], items[len(items) // 2 :]
        return [i for half in halves for i in self.damaging(dict(half))] or list(written)


def rewrite(text: str, blocks: list[Block], read: Reader, job: Job, bilingual: bool) -> str:
    """Translate a text's new units, from the memory or by the model, and account for them.

    A block that fails the check is left as it was, and its units are flagged. A `bilingual` file
    is written to even where the translation is a copy of the source.
    """
    units = list(dict.fromkeys(unit for block in blocks for unit in block.units))
    # A person may have given a page's paragraph other markup, but not a message other placeholders.
    check = _Check(text, blocks, read, job.format in ("markdown", "mdx", "html", "srt", "vtt"))
    corrected = job.memory.apply(text, blocks, job) if job.memory else {}
    for unit in units:
        if unit.status == "new" and not unit.has_words:
            unit.status, unit.translation = "translated", unit.parts
    ask_model([unit for unit in units if unit.status == "new"], job)

    def is_changed(unit: Unit) -> bool:
        return unit.translation is not None and (bilingual or unit.translation != unit.parts)

    while True:
        spelled = {
            index: corrected[index] if index in corrected else block.write()
            for index, block in enumerate(blocks)
            if index in corrected or any(map(is_changed, block.units))
        }
        written = {index: new for index, new in spelled.items() if new is not None}
        if not (faulty := list(spelled.keys() - written.keys()) or check.damaging(written)):
            break
        for index in faulty:
            corrected.pop(index, None)
            # What the memory gave may not suit this place, where the model's translation does.
            reused = [unit for unit in blocks[index].units if unit.status == "reused"]
            ask_model(reused, job) if reused else _fail(blocks[index].units)
    output = check.output(written)
    _account(units, _places_in_output(blocks, read, output), job)
    return output


def _places_in_output(blocks: list[Block], read: Reader, output: str) -> dict[Unit, str]:
    """The places of the units in the output, where lines may have moved, if any is to be shown."""
    shown = (u for block in blocks for u in block.units if u.flags or u.status == "skipped")
    if not any(unit.place.startswith("line ") for unit in shown):
        return {}
    return {
        unit: moved.place
        for block, found in zip(blocks, read(output), strict=False)
        for unit, moved in zip(block.units, found.units, strict=False)
    }


def _account(units: list[Unit], places: dict[Unit, str], job: Job) -> None:
    """Count the units, and list those that are flagged or skipped."""
    for unit in units:
        if unit.has_words:
            job.counts["skipped" if unit.status == "failed" else unit.status] += 1
        if unit.flags or (unit.status == "skipped" and unit.has_words):
            source, text = (readable(p, job.format == "docx") for p in (unit.parts, unit.result))
            listed = {"place": places.get(unit, unit.place), "source": source}
            if unit.flags:
                job.flagged.append(listed | {"flags": list(unit.flags), "text": text})
            else:
                job.skipped.append(listed)
