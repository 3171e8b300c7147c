"""Stand-ins: what a model gets in place of a protected span, and is likely to copy.

A *template* is a sentence with a slot for each protected span. A stand-in is that slot itself, for
a model that was trained with slots, or else a common name or a round number.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, count

from dhaa_jax.text.numbers import NUMBER, in_words, value_of
from dhaa_jax.text.tokens import FIRST_SLOT, HINT, MAX_PROTECTED, SLOT, SLOTS, hinted, slot
from dhaa_jax.translation.protect.markup import Protected

ATTEMPTS = 3
# What stands in for a span that is not a number, in each attempt. The likely name for a placeholder
# or an e-mail address is a person's, and for any other span it is a place's.
_KINDS_WITH_SLOTS = "slot", "likely name", "number"
_KINDS_WITHOUT_SLOTS = "likely name", "other name", "number"
_PEOPLE, _PLACES = ("Tom", "Mary", "John"), ("Boston", "Australia")
# None of these can be an hour or a month, which the model might spell out or write for a word.
_NUMBERS = tuple(map(str, (30, 50, 40, 25, 60, 100, 80, 200, 300, 90, 70, 35, 45, 500, 400)))
_LIKE_NUMBERS = {r"(?:19|20)\d\d": ("1990", "2010"), r"\d\d?:\d\d": ("10:40",)}
_NAME = rf"(?<![a-zà-ÿ])(?:{'|'.join(_PEOPLE + _PLACES)})(?![a-zà-ÿ])"
_STAND_IN = re.compile(rf"10:40|{NUMBER.pattern}|[{SLOT}]|&|{_NAME}", re.IGNORECASE)
_ECHOED_HINT = re.compile(f"{HINT}[^{SLOT}]{{0,200}}(?=[{SLOT}])")
_COUNT = re.compile(r"^%.*[diufg]$|^\{\d+=|count|num|total|size|amount|index|\bn\b", re.IGNORECASE)
_AMOUNT = re.compile(r"\W?\d[\d.,]*[^A-Za-z]?")
_WITH_SAMPLE = re.compile(r"\{(\d+)=")
_SLOT_IN_CONTEXT = re.compile(rf"([{SLOT}])(?:(st|nd|rd|th)\b)?(?=(\w\w?)?)")


def _is_count(span: Protected) -> bool:
    """Whether a span is an amount, or is a placeholder whose form or name shows that it is one."""
    pattern = _COUNT.search if span.kind == "placeholder" else _AMOUNT.fullmatch
    return bool(pattern(span.text))


def count_among(spans: list[Protected]) -> Protected | None:
    """The placeholder for a plural form's number: the first that looks like it, or the only one."""
    found = [span for span in spans if span.kind == "placeholder"]
    return next(filter(_is_count, found), found[0] if len(found) == 1 else None)


def with_sample(placeholder: str, sample: int) -> str:
    """A placeholder around another, whose stand-in is a number that picks a plural form."""
    return f"{{{sample}={placeholder}}}"


def _key(text: str) -> object:
    """What is the same in a stand-in and its copy, which may have other capitals or digits."""
    return value_of(text) if text[0].isdigit() and ":" not in text else text.lower()


def _choices(span: Protected, index: int, attempt: int, has_slots: bool) -> Iterator[str]:
    """A span's possible stand-ins, best first."""
    kinds = _KINDS_WITH_SLOTS if has_slots and index < MAX_PROTECTED else _KINDS_WITHOUT_SLOTS
    kind = kinds[attempt]
    if span.kind == "number":
        for form, choices in _LIKE_NUMBERS.items():
            if re.fullmatch(form, span.text):
                yield from choices
    elif span.text == "&amp;" and attempt == 0:
        yield "&"
    elif kind != "number" and not _is_count(span):
        is_person = span.kind in ("placeholder", "name") or "@" in span.text
        likely, other = (_PEOPLE, _PLACES) if is_person else (_PLACES, _PEOPLE)
        names = {"slot": [slot(index)], "likely name": likely + other, "other name": other + likely}
        yield from names[kind]
    turn = attempt * len(_NUMBERS) // ATTEMPTS
    yield from chain(_NUMBERS[turn:], _NUMBERS[:turn], map(str, count(31)))


def choose(template: str, spans: Sequence[Protected], attempt: int, has_slots: bool) -> list[str]:
    """One attempt's stand-ins: a different one for each span, and none that the sentence holds."""
    chosen, words = list[str](), SLOTS.sub(" ", template.lower())
    for index, span in enumerate(spans):
        # Models drop a slot that starts a sentence, so a name or a number stands there.
        choices = _choices(span, index, attempt, has_slots and template[0] != slot(index))
        free = (text for text in choices if text not in chosen and text.lower() not in words)
        # A plural form's sample is its own stand-in. One as long as a million, for which Spanish
        # has a form, is hard to copy, and so is used in the first attempt alone.
        sample = _WITH_SAMPLE.match(span.text)
        chosen.append(sample[1] if sample and (attempt == 0 or len(sample[1]) <= 3) else next(free))
    return chosen


def put_in(template: str, spans: Sequence[Protected], chosen: Sequence[str]) -> str:
    """The sentence for the model. A stand-in is a word of its own, but a number keeps its unit."""

    def given(found: re.Match[str]) -> str:
        token, ordinal, after = found.groups("")
        span, text = spans[index := ord(token) - FIRST_SLOT], chosen[index]
        before = template[found.start() - 1 : found.start()]
        if ordinal and text[-1] in "05":
            ordinal = "th"
        clings = str.isdigit if text[0].isdigit() else str.isalnum
        left = " " if clings(before) or SLOTS.match(before) else ""
        right = " " if clings(after[:1]) and after != "s" else ""  # A plural's s may stay.
        if span.kind == "term" and text == token:
            text = hinted(span.text, text)
        return left + text + ordinal + right

    return _SLOT_IN_CONTEXT.sub(given, template)


def take_out(
    output: str,
    template: str,
    spans: Sequence[Protected],
    chosen: Sequence[str],
    target: str | None,
) -> tuple[str, int]:
    """The output with a slot for each stand-in, and the number of repeats that were cut."""
    if not chosen:
        return (output if output.isascii() else SLOTS.sub(" ", output)), 0
    if sorted(SLOTS.findall(output)) == chosen:  # Each is its own slot, and is there once.
        return output, 0
    # A stand-in may equal a number of the sentence itself. So each stand-in has a queue of what its
    # copies in the output are, in the template's order: its slot, or "" for the sentence's own.
    waiting, repeats = {_key(text): list[str]() for text in chosen}, []
    for found in _STAND_IN.findall(template):
        token = found if SLOTS.match(found) else ""
        waiting.get(_key(chosen[ord(token) - FIRST_SLOT] if token else found), []).append(token)

    def replace(found: re.Match[str]) -> str:
        if (queue := waiting.get(_key(found[0]))) is not None:
            repeats.append(not queue)
            return (queue.pop(0) or found[0]) if queue else " "
        if " " in found[0]:  # Two numbers can look like one that has a space in it.
            return " ".join(_STAND_IN.sub(replace, part) for part in found[0].split(" "))
        return SLOTS.sub(" ", found[0])

    text = _STAND_IN.sub(replace, _ECHOED_HINT.sub("", output) if HINT in output else output)
    for i, span in enumerate(spans):
        if slot(i) not in text and _WITH_SAMPLE.match(span.text):
            text = in_words(int(chosen[i]), target).sub(slot(i), text, count=1)
    return text, sum(repeats)
