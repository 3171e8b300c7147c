"""Translating a document's blocks, and the check that nothing else about the document changed."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from dhaa_jax.errors import DhaaError
from dhaa_jax.text.files.reading import MAX_LINE
from dhaa_jax.translation.documents.formats import Document
from dhaa_jax.translation.documents.inline import Encoded
from dhaa_jax.translation.documents.job import Block, Job, Unit, spliced
from dhaa_jax.translation.protect.spans import find_protected
from dhaa_jax.translation.protect.stand_ins import count_among, with_sample

_OVERHEAD = 20  # what any text costs besides its characters
# The search for blocks that damage their neighbours reads an output again and again. It stops after
# this many characters, and at the earliest after this many readings.
_SEARCH_CHARACTERS, _SEARCH_READINGS = 20_000_000, 20


class Rewritten(NamedTuple):
    """A translated text, and the blocks that it reads back as."""

    text: str
    blocks: list[Block]


def _batches(texts: list[str], job: Job) -> Iterator[list[str]]:
    start = size = 0
    for end, text in enumerate(texts, 1):
        size += len(text) + _OVERHEAD
        if size >= job.batch_size or end == len(texts):
            job.progress("translating", start, len(texts))
            yield texts[start:end]
            start, size = end, 0


def _fail(units: list[Unit]) -> None:
    for unit in units:
        if unit.status in ("translated", "reused"):
            unit.status, unit.flags, unit.translation = "failed", ("untranslated",), None


def ask_model(units: list[Unit], job: Job) -> None:
    """Give each unit the model's translation. Units with the same text are translated once."""
    by_text: dict[str, list[tuple[Unit, Encoded]]] = {}
    # The model is given a plural form with a sample number, in place of the count's placeholder.
    samples: dict[Unit, tuple[str, str]] = {}
    for unit in units:
        encoded = Encoded(unit.parts)
        if len(text := encoded.text) > MAX_LINE:
            raise job.error(f"{unit.place} is over the limit of {MAX_LINE:,} characters")
        if unit.count is not None and (count := count_among(find_protected(text))):
            sample = with_sample(count.text, unit.count)
            text, samples[unit] = spliced(text, [(*count[:2], sample)]), (sample, count.text)
        by_text.setdefault(text, []).append((unit, encoded))
    for batch in _batches(list(by_text), job):
        for text, record in zip(batch, job.records(batch), strict=True):
            for unit, encoded in by_text.pop(text):
                written = record["text"].replace(*samples.get(unit, ("", "")))
                unit.status, unit.flags = "translated", tuple(record["flags"])
                unit.translation = unit.parts if record["text"] == text else encoded.decode(written)
                if unit.translation is None:
                    _fail([unit])


def _outline(text: str, blocks: list[Block]) -> tuple[list[str], list[Any]]:
    """All that translation must leave alone: the text between blocks, and their structures."""
    ends, starts = [0, *(b.end for b in blocks)], [*(b.start for b in blocks), len(text)]
    between = [text[end:start] for end, start in zip(ends, starts, strict=True)]
    return between, [block.structure for block in blocks]


class _Check:
    """Reads an output again, to find the rewritten blocks that damage the document."""

    def __init__(self, document: Document, text: str, blocks: list[Block]) -> None:
        self._document, self._text, self._blocks = document, text, blocks
        self._between, self._structures = _outline(text, blocks)
        self._readings_left = max(_SEARCH_READINGS, _SEARCH_CHARACTERS // (len(text) + 10_000))
        self.output = Rewritten(text, blocks)
        """The output that was checked last."""

    def _is_trusted(self, block: Block) -> bool:
        """A person may give a page's paragraph other markup, but not a message other arguments."""
        is_page = self._document.job.format in ("markdown", "mdx", "html", "srt", "vtt")
        return is_page and any(unit.status == "reused" for unit in block.units)

    def damaging(self, written: dict[int, str]) -> list[int]:
        """The blocks that come out with another structure, or that change what is around them.

        `written` has the new text of some blocks, by their indices.
        """
        self.output = Rewritten(self._text, self._blocks)
        if not written:
            return []
        self._readings_left -= 1
        text = spliced(self._text, ((*self._blocks[i][:2], new) for i, new in written.items()))
        try:
            self.output = Rewritten(text, self._document.read(text))
            between, structures = _outline(*self.output)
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


def rewrite(document: Document, text: str, blocks: list[Block], job: Job) -> Rewritten:
    """Translate the new units of a text in a document's format, and account for them in the job.

    A block that fails the check is left as it was, and its units are flagged.
    """
    units = list(dict.fromkeys(unit for block in blocks for unit in block.units))
    worded, check = {unit for unit in units if unit.has_words}, _Check(document, text, blocks)
    corrected = job.memory.apply(text, blocks, job) if job.memory else {}
    for unit in units:
        if unit.status == "new" and unit not in worded:
            unit.status, unit.translation = "translated", unit.parts
    ask_model([unit for unit in units if unit.status == "new"], job)

    def needs_writing(unit: Unit) -> bool:
        # A bilingual file needs even a translation that is a copy of its source.
        is_copy = unit.translation == unit.parts and not document.format.bilingual
        return unit.translation is not None and not is_copy

    while True:
        spelled = {
            index: corrected[index] if index in corrected else block.write()
            for index, block in enumerate(blocks)
            if index in corrected or any(map(needs_writing, block.units))
        }
        written = {index: new for index, new in spelled.items() if new is not None}
        if not (faulty := list(spelled.keys() - written.keys()) or check.damaging(written)):
            break
        for index in faulty:
            corrected.pop(index, None)
            # What the memory gave may not suit this place, where the model's translation does.
            if reused := [unit for unit in blocks[index].units if unit.status == "reused"]:
                ask_model(reused, job)
            else:
                _fail(blocks[index].units)
    places = {  # Lines may have moved in the output.
        unit: moved.place
        for block, found in zip(blocks, check.output.blocks, strict=True)
        for unit, moved in zip(block.units, found.units, strict=False)
    }
    for unit in units:
        if unit in worded:
            job.counts["skipped" if unit.status == "failed" else unit.status] += 1
        place = places.get(unit, unit.place)
        if unit.flags:
            job.flag(place, unit.flags, unit.parts, unit.result)
        elif unit.status == "skipped" and unit in worded:
            job.skipped.append({"place": place, "source": job.readable(unit.parts)})
    return check.output


def translate_document(job: Job, format: str) -> bytes:
    """The translated file. The job gets its counts and flags."""
    document = Document(job, format)
    document.prepare()
    return document.encode(rewrite(document, document.text, document.read(document.text), job).text)
