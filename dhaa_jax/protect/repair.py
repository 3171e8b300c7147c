"""Mending a model's output until it holds each slot once, and nothing else that looks protected."""

import re

from dhaa_jax.protect.placeholders import take_out
from dhaa_jax.protect.spans import Protected, find_protected
from dhaa_jax.protect.tags import word_starts
from dhaa_jax.text.tokens import SLOTS, slot
from dhaa_jax.text.words import UNSPACED

_SYNTAX = "<>{}[]`\\*_&@#%$"
_UNNUMBERED = re.compile(r"%[^$(%\d]|%\d+[^$\d]|\{[:!}]")
_CLEAR_BEFORE = re.compile(rf"""(?:^|[\s{UNSPACED}])[("'¿¡“«]*$""")
_CLEAR_AFTER = re.compile(rf"""[.,;:!?)"'”»]*(?:$|[\s{UNSPACED}])""")


def _without_invented(text: str, template: str, strict: bool) -> tuple[str, int]:
    """Unless `strict`, a model may write "10" for "ten", or an abbreviation with stops in it."""
    count = 0
    while True:
        found = find_protected(SLOTS.sub(" ", text))
        invented = [span for span in found if strict or span.kind not in ("number", "literal")]
        invented = [span for span in invented if span.text not in template]
        if not invented:
            return text, count
        count += len(invented)
        for start, end, _, _ in reversed(invented):
            text = f"{text[:start]} {''.join(SLOTS.findall(text[start:end]))} {text[end:]}"


def _with_missing(text: str, template: str) -> tuple[str, int]:
    """A slot that the text lacks goes as far into it as it is into the source."""
    missing = [own for own in SLOTS.findall(template) if own not in text]
    for own in missing:
        source, target = word_starts(template), word_starts(text)
        share = source.index(template.index(own)) / max(1, len(source) - 1)
        place = [*target, len(text.rstrip(".?!"))][round(share * len(target))]
        text = f"{text[:place]} {own} {text[place:]}"
    return text, len(missing)


def _in_order(text: str, words: list[Protected]) -> str:
    """A program fills in %s and {} from left to right, so those may not change places."""
    placeholders = ((i, word) for i, word in enumerate(words) if word.kind == "placeholder")
    ordered = "".join(slot(i) for i, word in placeholders if _UNNUMBERED.search(word.text))
    turn = iter(ordered)
    return SLOTS.sub(lambda found: next(turn) if found[0] in ordered else found[0], text)


def _set_apart(text: str, own: str, template: str) -> str:
    """Nothing may cling to an address or a placeholder that would make it another."""
    before, _, after = text.partition(own)
    if not _CLEAR_BEFORE.search(before[-4:]) and before[-1] + own not in template:
        before += " "
    if not _CLEAR_AFTER.match(after) and own + after[0] not in template:
        after = f" {after}"
    return before + own + after


def repaired(
    output: str, template: str, words: list[Protected], stand_ins: list[str], strict: bool
) -> tuple[str, int]:
    """The output with slots for its stand-ins, and the number of repairs that this took.

    `strict` is whether the source's line has any protected span.
    """
    text, repeats = take_out(output, stand_ins)
    text, invented = _without_invented(text, template, strict)
    if strict:
        allowed = template + "%$" * all(word.kind == "number" for word in words)
        text = text.translate({ord(c): " " for c in _SYNTAX if c not in allowed})
    text, missing = _with_missing(text, template)
    ordered = _in_order(text, words)
    repairs, text = repeats + invented + missing + (ordered != text), ordered
    for i, word in enumerate(words):
        if word.kind in ("literal", "placeholder"):
            text = _set_apart(text, slot(i), template)
    if repairs or "  " in text:
        text = re.sub(r"(?<=\() | (?=[,.?!)]+(?: |$))", "", " ".join(text.split()))
    return text.strip(), repairs
