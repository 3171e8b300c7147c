"""Sharing a sentence's translation among its cues, and breaking a cue into lines."""

import math
import re
from itertools import accumulate, groupby, pairwise
from typing import TypeAlias

from dhaa_jax.text.words import UNSPACED
from dhaa_jax.translation.documents.inline import Code, Parts, codes_of, partners, text_of

Word: TypeAlias = Parts
"""A word with the codes that cling to it, and any space after it."""

LINE_WIDTH = 42
# A cut after punctuation may lie this many characters further from the proportional place.
_PAUSE_BONUS = 10
_PAUSES = tuple(",;:.?!、。，？！")
_WORD_END = re.compile(rf"(?<= )(?! )|(?<=[{UNSPACED}，？！])(?=\w)")


def _words(parts: Parts) -> list[Word]:
    words: list[Word] = [[]]
    for part in parts:
        first, *rest = [part] if isinstance(part, Code) else _WORD_END.split(part)
        words[-1].append(first)
        words += [[word] for word in rest]
    return [word for word in words if any(word)]


def _joined(words: list[Word]) -> Parts:
    parts: Parts = []
    for is_text, run in groupby((p for word in words for p in word if p), lambda p: type(p) is str):
        group = list(run)
        parts += [text_of(group)] if is_text else group
    if parts and isinstance(parts[-1], str):
        parts[-1] = parts[-1].rstrip(" ")
    return parts


def _cut(words: list[Word], sizes: list[int], pause_bonus: int) -> list[list[Word]]:
    """Cut words into runs in proportion to `sizes`, each with a word if there are enough."""
    ends, cuts = list(accumulate(len(text_of(word)) for word in words)), [0]
    for remaining, size in zip(range(len(sizes) - 1, 0, -1), accumulate(sizes), strict=False):

        def cost(cut: int, size: int = size) -> float:
            pause = text_of(words[cut - 1]).rstrip().endswith(_PAUSES)
            return abs(ends[cut - 1] - ends[-1] * size / sum(sizes)) - pause_bonus * pause

        last = min(len(words), max(cuts[-1] + 1, len(words) - remaining))
        cuts.append(min(range(cuts[-1] + 1, last + 1), key=cost, default=len(words)))
    return [words[start:end] for start, end in pairwise([*cuts, len(words)])]


def shared(parts: Parts, sizes: list[int]) -> list[Parts]:
    """Divide a text among cues. A tag that is open at a cut is closed, and opened again."""
    if len(sizes) == 1:
        return [_joined([parts])]
    codes = codes_of(parts)
    pairs, opened, shares, index = partners(list(codes)), list[int](), [], 0
    for words in _cut(_words(parts), sizes, _PAUSE_BONUS):
        share, reopened = _joined(words), [codes[start] for start in opened]
        for _ in codes_of(share):
            if index in pairs:
                opened.append(index)
            elif opened and index == pairs[opened[-1]]:
                opened.pop()
            index += 1
        shares.append([*reopened, *share, *(codes[pairs[start]] for start in reversed(opened))])
    return shares


def wrapped(parts: Parts) -> list[Parts]:
    """The fewest lines of about equal length that fit `LINE_WIDTH`, where the words allow."""
    if (fewest := math.ceil(len(text_of(parts)) / LINE_WIDTH)) <= 1:
        return [_joined([parts])] if any(parts) else []
    words = _words(parts)
    for count in range(fewest, len(words) + 1):
        lines = _cut(words, [1] * count, 0)
        if all(len(text_of(_joined(line))) <= LINE_WIDTH or len(line) == 1 for line in lines):
            return [_joined(line) for line in lines if line]
    return [_joined([word]) for word in words]
