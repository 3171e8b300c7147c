"""Sharing a translation among cues, and breaking a cue into lines."""

import re
from itertools import accumulate, pairwise
from typing import TypeAlias

from dhaa_jax.documents.inline import Code, Parts, text_of

Word: TypeAlias = Parts

LINE_WIDTH = 42
# A cut after punctuation may lie so many characters further from its due place.
_PAUSE_BONUS = 10


def words_of(parts: Parts) -> list[Word]:
    """Split a text at its spaces, keeping each code with the word that it touches."""
    words: list[Word] = [[]]
    for part in parts:
        first, *rest = [part] if isinstance(part, Code) else re.split(" +", part)
        words[-1].append(first)
        words += [[word] for word in rest]
    return [word for word in words if any(word)]


def _tags_opened(word: Word) -> int:
    codes = [part for part in word if isinstance(part, Code)]
    return sum((code.kind == "open") - code.value.startswith("</") for code in codes)


def _cut(words: list[Word], sizes: list[int], between_cues: bool) -> list[list[Word]]:
    ends = list(accumulate(len(text_of(word)) + 1 for word in words))
    depths = list(accumulate(map(_tags_opened, words)))
    cuts = [0]
    for left, due in enumerate(accumulate(sizes[:-1]), 1 - len(sizes)):

        def cost(cut: int, due: int = due) -> tuple[bool, float]:
            pause = text_of(words[cut - 1]).endswith(tuple(",;:.?!"))
            distance = abs(ends[cut - 1] - ends[-1] * due / sum(sizes))
            return between_cues and depths[
                cut - 1
            ] > 0, distance - _PAUSE_BONUS * pause * between_cues

        places = range(cuts[-1] + 1, max(cuts[-1] + 1, len(words) + left) + 1)
        cuts.append(min((cut for cut in places if cut <= len(words)), key=cost, default=len(words)))
    return [words[start:end] for start, end in pairwise([*cuts, len(words)])]


def shared(words: list[Word], sizes: list[int]) -> list[list[Word]]:
    """Divide words among cues in proportion to `sizes`, if possible outside any tags."""
    return _cut(words, sizes, True)


def wrapped(words: list[Word]) -> list[list[Word]]:
    """The fewest lines of about equal length that fit `LINE_WIDTH`, where the words allow."""

    def width(line: list[Word]) -> int:
        return sum(len(text_of(word)) + 1 for word in line) - 1

    for count in range(max(1, -(-width(words) // (LINE_WIDTH + 1))), len(words) + 1):
        lines = _cut(words, [1] * count, False)
        if all(width(line) <= LINE_WIDTH or len(line) == 1 for line in lines):
            return [line for line in lines if line]
    return [[word] for word in words]
