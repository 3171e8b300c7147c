"""Plain text, in which a unit is a line, or the lines of a paragraph that was wrapped by hand.

A translation has as many lines as its source, so a list or a corpus keeps a line for each line.
"""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate, pairwise
from pathlib import PurePath
from typing import NamedTuple

from dhaa_jax.translation.documents.inline import text_of
from dhaa_jax.translation.documents.job import Block, Job, Unit

_NARROWEST, _WIDEST, _JUDGED_TOGETHER = 25, 100, 50
# In wrapped prose most lines run on. In a corpus or a list, one only does now and then by chance.
_LEAST_RUNNING_ON = 0.25
_MARGIN = re.compile(r"[\s>]*")  # indentation, and an e-mail's marks for quoting
_ITEM = re.compile(r"(?:[-*•–]|\(?\w{1,2}[.)])\s")
_STOP = re.compile(r"""[.!?:…]["'”’)\]*_]*$""")
_MID_SENTENCE = re.compile(r"""[("“]?(?:[^\W_A-ZÀ-ÞΑ-ΩА-Я]|I\b)""")
# After these a capital does not start a sentence.
_OPEN_END = re.compile(r"(?:,|\b(?:[^\W\d_A-Z]{1,3}|from|into|than|that|with|I|Mrs?\.|Dr\.))$")


class Paragraph(NamedTuple):
    """A line of a text, or several over which sentences run."""

    lines: list[str]

    @property
    def text(self) -> str:
        """What is to be translated: the first line, and the words of the others."""
        return (
            " ".join([self.lines[0].rstrip(), *map(_words, self.lines[1:])])
            if self.lines[1:]
            else self.lines[0]
        )

    def wrapped(self, translation: str) -> list[str]:
        """A translation of `text`, divided over the same lines in the same proportions."""
        margins = [_margin(translation), *map(_margin, self.lines[1:])]
        text, ends = (
            translation[len(margins[0]) :],
            list(accumulate(len(_words(x)) for x in self.lines)),
        )
        # Where there are too few spaces, as in Chinese, a line may end anywhere.
        places = [found.start() for found in re.finditer(" ", text)] if ends[1:] else []
        places = places if len(places) >= len(ends) - 1 else list(range(1, len(text)))
        cuts = [0]
        for left, end in zip(range(len(ends) - 2, -1, -1), ends, strict=False):
            free = [at for at in places[: len(places) - left] if at > cuts[-1]]
            cuts.append(
                min(free, key=lambda at: abs(at * ends[-1] - end * len(text)), default=len(text))
            )
        parts = (text[a:b].lstrip() for a, b in pairwise([*cuts, len(text)]))
        return [margin + part for margin, part in zip(margins, parts, strict=True)]


def _margin(line: str) -> str:
    return found[0] if (found := _MARGIN.match(line)) else ""


def _words(line: str) -> str:
    return line[len(_margin(line)) :].rstrip()


def _runs_on(lines: list[str], following: str) -> bool:
    """Whether the last of some lines ends only because the next word did not fit."""
    line, words = lines[-1].rstrip(), _words(following)
    if not (words and _NARROWEST <= len(line) <= _WIDEST and len(following) <= _WIDEST):
        return False
    same_level = _margin(line).count(">") == _margin(following).count(">")
    if not same_level or _ITEM.match(words) or "\t" in _words(line) + words:
        return False
    if len(line) + len(words.split()[0]) < 0.75 * max(map(len, [*lines, following])):
        return False
    if _OPEN_END.search(line):
        return True
    may_start = not _MID_SENTENCE.match(words)
    # A heading has no stop either, but is not a part of a sentence that began before it.
    return not _STOP.search(line) and (not may_start or bool(lines[1:]))


def _grouped(lines: list[str]) -> list[Paragraph]:
    """Group some lines. Those that belong together start with a capital and end with a stop."""
    runs: list[list[str]] = []
    for line in lines:
        if runs and _runs_on(runs[-1], line):
            runs[-1].append(line)
        else:
            runs.append([line])
    found = []
    for run in runs:
        is_prose = _STOP.search(run[-1].rstrip()) and not _words(run[0])[:1].islower()
        found += [Paragraph(run)] if is_prose else [Paragraph([line]) for line in run]
    is_wide = any(len(line) > _WIDEST and " " in _words(line) for line in lines)
    if is_wide or len(lines) - len(found) < _LEAST_RUNNING_ON * (len(lines) - 2):
        return [Paragraph([line]) for line in lines]
    return found


def paragraphs(lines: Iterable[str]) -> Iterator[Paragraph]:
    """Group a text's lines. Those up to a blank line, or about fifty, are judged together."""
    waiting: list[str] = []
    for line in lines:
        waiting.append(line)
        limit = _JUDGED_TOGETHER if _STOP.search(line[-20:].rstrip()) else 2 * _JUDGED_TOGETHER
        if not _words(line) or len(waiting) >= limit:
            yield from _grouped(waiting)
            waiting = []
    yield from _grouped(waiting)


def is_prose_file(name: object) -> bool:
    """Whether a file may have wrapped paragraphs, which a corpus such as news.en has not."""
    return PurePath(str(name)).suffix.lower() in ("", ".txt", ".text")


def read(text: str, job: Job) -> Iterator[Block]:
    """Yield a block for each line that has any text. A paragraph's blocks share their unit."""
    lines, at, number = text.split("\n"), 0, 1
    found = paragraphs(lines) if is_prose_file(job.name) else (Paragraph([line]) for line in lines)
    for paragraph in found:
        unit = Unit(f"line {number}", [paragraph.text.strip()])
        for index, line in enumerate(paragraph.lines):
            if line.strip():
                start, end = at + len(line) - len(line.lstrip()), at + len(line.rstrip())
                yield Block(start, end, [unit], partial(_write, paragraph, unit, index))
            at, number = at + len(line) + 1, number + 1


def _write(paragraph: Paragraph, unit: Unit, index: int) -> str:
    return paragraph.wrapped(text_of(unit.result).strip())[index].strip()
