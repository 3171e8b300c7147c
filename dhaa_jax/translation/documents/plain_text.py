"""Plain text, in which a unit is a line, or the lines of a paragraph that was wrapped by hand.

A translation has as many lines as its source, so a list or a corpus keeps a line for each line.
"""

import re
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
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

    lines: tuple[str, ...]

    @property
    def text(self) -> str:
        """What is to be translated: the first line, and the words of the others."""
        first, *others = self.lines
        return " ".join([first.rstrip(), *map(_words, others)]) if others else first

    def wrapped(self, translation: str) -> list[str]:
        """A translation of `text`, divided over the same lines in the same proportions."""
        if len(self.lines) == 1:
            return [translation]
        margins = [_margin(translation), *map(_margin, self.lines[1:])]
        text, cuts = translation[len(margins[0]) :], [0]
        *ends, total = accumulate(len(_words(line)) for line in self.lines)
        places = [found.start() for found in re.finditer(" ", text)]
        if len(places) < len(ends):  # With too few spaces, as in Chinese, a line may end anywhere.
            places = list(range(1, len(text)))
        for number, end in enumerate(ends, 1):
            # Each later line needs a place too.
            free = places[bisect(places, cuts[-1]) : len(places) - (len(ends) - number)]
            cut = min(free, key=lambda at: abs(at * total - end * len(text)), default=len(text))
            cuts.append(cut)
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
        found += [Paragraph(tuple(run))] if is_prose else [Paragraph((line,)) for line in run]
    is_wide = any(len(line) > _WIDEST and " " in _words(line) for line in lines)
    if is_wide or len(lines) - len(found) < _LEAST_RUNNING_ON * (len(lines) - 2):
        return [Paragraph((line,)) for line in lines]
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
    wrap = lru_cache(1)(Paragraph.wrapped)  # A paragraph's lines are written one after another.
    is_prose = is_prose_file(job.name)
    for paragraph in paragraphs(lines) if is_prose else (Paragraph((line,)) for line in lines):
        unit = Unit(f"line {number}", [paragraph.text.strip()])
        for index, line in enumerate(paragraph.lines):
            if line.strip():
                start, end = at + len(line) - len(line.lstrip()), at + len(line.rstrip())
                yield Block(start, end, [unit], partial(_write, wrap, paragraph, unit, index))
            at, number = at + len(line) + 1, number + 1


def _write(wrap: Callable[..., list[str]], paragraph: Paragraph, unit: Unit, index: int) -> str:
    return wrap(paragraph, text_of(unit.result).strip())[index].strip()
