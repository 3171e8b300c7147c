"""Putting inline tags and emoji back among the words of a translation.

The stretches between a sentence's marks are also translated apart. The translation is then divided
into as many stretches, in order, so that each is most like its own. The marks keep their order, and
so their nesting.
"""

import re
from typing import NamedTuple

import numpy as np

from dhaa_jax.protect.spans import Protected
from dhaa_jax.text.tokens import SLOT

_WORD = re.compile(rf"[{SLOT}]|\w+(?:['’]\w+)*")
_STEM = 4
# A matching word scores 1. Tags pay for enclosing nothing, and for each word that does not match.
_PLACE_WEIGHT, _EMPTY_COST, _STRAY_COST = 0.5, 2, 0.3


class InlineTag(NamedTuple):
    """It clings to the next word if it `opens`, and else to the one before.

    `gap` is the space between it and that word, and `after_stop` whether punctuation came between.
    """

    text: str
    opens: bool
    gap: str
    after_stop: bool


def mark_at(line: str, span: Protected) -> InlineTag:
    """How a mark stands in its line."""
    before, after, tag = line[span.start - 1], line[span.end], span.text[0] in "<[]"
    closes = span.text.startswith(("</", "]"))
    opens = (
        not closes and not after.isspace() and (tag or (not before.isalnum() and after.isalnum()))
    )
    gap = " " * (not opens and not closes and before.isspace())
    previous = line[max(0, span.start - 9) : span.start].rstrip()[-1:]
    return InlineTag(span.text, opens, gap, previous in tuple(",.;:!?"))


def word_starts(text: str) -> list[int]:
    """Where each word or slot begins."""
    return [word.start() for word in _WORD.finditer(text)]


def _stems(text: str) -> list[str]:
    return [word[:_STEM] for word in _WORD.findall(text.casefold())]


def _cuts(text: str, sources: list[str], apart: list[str], weights: list[int]) -> list[int]:
    """How many of the text's words come before each mark."""
    stems, known = (
        _stems(text),
        [set(_stems(s) + _stems(a)) for s, a in zip(sources, apart, strict=True)],
    )
    sizes = np.array([len(_stems(source)) for source in sources])
    ends, places = (
        np.cumsum(sizes) / max(1, sizes.sum()),
        (np.arange(len(stems)) + 0.5) / max(1, len(stems)),
    )
    shared = np.array([sum(stem in own for own in known) > 1 for stem in stems], bool)
    # best[n] is the most that the stretches so far can score on the first n words.
    best, choices = np.r_[0, np.full(len(stems), -np.inf)], []
    for own, weight, start, end in zip(known, weights, [0, *ends], ends, strict=False):
        distance = np.maximum(0, np.maximum(start - places, places - end))
        matches = np.array([stem in own for stem in stems], bool)
        # A word that several stretches have counts alike for each, and its place decides.
        gains = (
            np.where(matches, np.where(shared, 1, weight), -_STRAY_COST * (weight > 1))
            - _PLACE_WEIGHT * distance
        )
        gains -= start == end
        totals = np.r_[0, np.cumsum(gains)]
        options = best - totals
        filled = np.r_[-np.inf, np.maximum.accumulate(options)[:-1]] + totals
        empty = best - _EMPTY_COST * (start < end and weight > 1)
        choices.append((options, empty >= filled))
        best = np.maximum(filled, empty)
    cuts = [len(stems)]
    for options, is_empty in reversed(choices[1:]):
        last = cuts[-1]
        cuts.append(last if is_empty[last] else int(options[:last].argmax()))
    return cuts[:0:-1]


def with_marks(text: str, marks: list[InlineTag], sources: list[str], apart: list[str]) -> str:
    """`sources` are the stretches around the marks, and `apart` their translations."""
    words = [word.span() for word in _WORD.finditer(text)]
    # What a pair of tags encloses counts double, so that it stays enclosed if words change order.
    weights = [1, *(1 + mark.opens for mark in marks)]
    parts: list[str] = []
    at = 0
    for mark, cut in zip(marks, _cuts(text, sources, apart, weights), strict=True):
        if mark.opens and cut < len(words):
            place = words[cut][0]
        else:
            place = words[cut - 1][1] if cut else 0
            while mark.after_stop and text[place : place + 1] in tuple(",.;:!?"):
                place += 1
        place = max(place, at)
        parts += text[at:place], (mark.gap + mark.text if place else mark.text + mark.gap)
        at = place
    return "".join(parts) + text[at:]
