"""Stopping a model that repeats itself."""

import re
from itertools import pairwise

from dhaa_jax.text.sentences import Span
from dhaa_jax.text.words import find_words

_STUTTER = re.compile(r"(\D{1,6}?)\1{4,}")


def may_loop(tokens: list[int]) -> bool:
    """A quick check: whether some run of tokens follows itself, but for its edges."""
    if len(set(tokens)) >= len(tokens) - 1:
        return False
    seen: dict[tuple[int, int], int] = {}
    run = period = 0
    for at, pair in enumerate(pairwise(tokens)):
        distance, seen[pair] = at - seen.get(pair, at), at
        run, period = run + 1 if distance == period else 1, distance
        if period and run >= period - 3:
            return True
    return False


def _first_loop(text: str) -> Span | None:
    """All but the first turn of a phrase said three times, or twice if it has three words."""
    found = list(find_words(text))
    words, seen = [word[0].casefold() for word in found], dict[str, list[int]]()
    for at, word in enumerate(words):
        for start in reversed(seen.setdefault(word, [])[-3:]):
            phrase, period, end = words[start:at], at - start, at
            while words[end : end + period] == phrase:
                end += period
            if end - at >= (2 * period if period < 3 else period):
                return found[at - 1].end(), found[end - 1].end()
        seen[word].append(at)
    stutter = _STUTTER.search(text)
    return (stutter.end(1), stutter.end()) if stutter else None


def without_loops(text: str, source: str) -> str:
    """The text with one turn of each loop, unless the source repeats itself as well."""
    loop = _first_loop(text)
    if not loop or _first_loop(source):
        return text
    while loop:
        text = text[: loop[0]] + text[loop[1] :]
        loop = _first_loop(text)
    return text
