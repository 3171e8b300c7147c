"""What a model gets in place of a protected word: a common name or a round number.

Models copy those. One that was `trained` with slots gets the slot itself first. A *template* is a
sentence with a slot for each protected word.
"""

import re

from dhaa_jax.protect.spans import Protected
from dhaa_jax.text.tokens import FIRST_SLOT, HINT, SLOT, SLOTS, hinted, slot

ATTEMPTS = 3

_PEOPLE = "Tom", "Mary", "John"
_THINGS = "Boston", "Australia"
_NUMBERS = tuple(map(str, (30, 20, 50, 15, 25, 40, 18, 100, 60, 80, 13, 200, 300, 90, 70, 12)))
_NAMES = "|".join(_PEOPLE + _THINGS)
_STAND_IN = re.compile(
    rf"\d+(?:[.,:]\d+)*|(?<![a-zà-ÿ])(?:{_NAMES})(?![a-zà-ÿ])|[{SLOT}]", re.IGNORECASE
)
_ECHOED_HINT = re.compile(f"{HINT}[^{SLOT}]{{0,200}}(?=[{SLOT}])")
_SHORT_NUMBER = re.compile(r"[0-9]{1,4}")
_COUNT = re.compile(r"^%.*[diufg]$|count|num|total|size|amount|index|\bn\b|,", re.IGNORECASE)
_CLINGING = re.compile(rf"(?<=[\w{SLOT}])(?=[{SLOT}])|(?<=[{SLOT}])(?!(?:st|nd|rd|th|s)\b)(?=\w)")


def _preferred(word: Protected, index: int, attempt: int, trained: bool) -> tuple[str, ...]:
    """At first a short number stands for itself. In the last attempt, numbers stand for all."""
    if word.kind == "number":
        return (word.text,) if attempt == 0 and _SHORT_NUMBER.fullmatch(word.text) else ()
    if attempt == ATTEMPTS - 1 or (word.kind == "placeholder" and _COUNT.search(word.text)):
        return ()
    if trained and attempt == 0:
        return (slot(index),)
    person = word.kind in ("placeholder", "name") or "@" in word.text
    return _PEOPLE + _THINGS if person == (attempt == trained) else _THINGS + _PEOPLE


def choose(template: str, words: list[Protected], attempt: int, trained: bool) -> list[str]:
    """A different stand-in for each word, and none that the sentence holds already."""
    chosen = []
    taken = {found.casefold() for found in _STAND_IN.findall(SLOTS.sub(" ", template))}
    turn = attempt * len(_NUMBERS) // ATTEMPTS
    for index, word in enumerate(words):
        choices = _preferred(word, index, attempt, trained) + _NUMBERS[turn:] + _NUMBERS[:turn]
        chosen.append(next(choice for choice in choices if choice.casefold() not in taken))
        taken.add(chosen[-1].casefold())
    return chosen


def put_in(template: str, words: list[Protected], stand_ins: list[str]) -> str:
    """The sentence for the model, with each stand-in as a word of its own."""

    def given(found: re.Match[str]) -> str:
        index = ord(found[0]) - FIRST_SLOT
        word, stand_in = words[index], stand_ins[index]
        return (
            hinted(word.text, stand_in) if (word.kind, stand_in) == ("term", found[0]) else stand_in
        )

    return SLOTS.sub(given, _CLINGING.sub(" ", template))


def take_out(output: str, stand_ins: list[str]) -> tuple[str, int]:
    """The output with a slot at each stand-in's first place, and how many repeats were dropped."""
    slots = {stand_in.casefold(): slot(i) for i, stand_in in enumerate(stand_ins)}
    seen: list[str] = []

    def replace(found: re.Match[str]) -> str:
        if (own := slots.get(found[0].casefold())) is None:
            return SLOTS.sub(" ", found[0])
        seen.append(own)
        return own if seen.count(own) == 1 else " "

    return _STAND_IN.sub(replace, _ECHOED_HINT.sub("", output)), len(seen) - len(set(seen))
