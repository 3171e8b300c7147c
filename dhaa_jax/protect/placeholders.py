"""Stand-ins: what a model gets in place of a protected span, and is likely to copy.

A number gets a round number. Any other span gets its slot, if the model was trained with slots,
and otherwise a common name. A *template* is a sentence with a slot for each protected span.
"""

import re
from itertools import chain, count

from dhaa_jax.protect.markup import Protected
from dhaa_jax.protect.numbers import NumberFormats
from dhaa_jax.text.tokens import FIRST_SLOT, HINT, MAX_PROTECTED, SLOT, SLOTS, hinted, slot

ATTEMPTS = 3
_PEOPLE = "Tom", "Mary", "John"
_PLACES = "Boston", "Australia"
_NUMBERS = tuple(map(str, (30, 20, 50, 15, 25, 40, 18, 100, 60, 80, 13, 200, 300, 90, 70, 12)))
_NAME = rf"(?<![a-zà-ÿ])(?:{'|'.join(_PEOPLE + _PLACES)})(?![a-zà-ÿ])"
_NUMBER_OR_SLOT = re.compile(rf"\d+(?:[.,:]\d+)*|[{SLOT}]")
_STAND_IN = re.compile(f"{_NUMBER_OR_SLOT.pattern}|{_NAME}|&", re.IGNORECASE)
_ECHOED_HINT = re.compile(f"{HINT}[^{SLOT}]{{0,200}}(?=[{SLOT}])")
_SHORT_NUMBER = re.compile(r"([0-9]{1,4})(?:$|\s[^\d])")
_COUNT_OR_TIME = re.compile(r"[-+]?[\d.,:/–\s-]+(?:%|[ap]\.?m\.?)?", re.IGNORECASE)
_COUNT = re.compile(r"^%.*[diufg]$|count|num|total|size|amount|index|\bn\b", re.IGNORECASE)
_CLINGING = re.compile(rf"(?<=[\w{SLOT}])(?=[{SLOT}])|(?<=[{SLOT}])(?!s\b)(?=\w)")
# Models copy an English ordinal's ending, or drop the noun after it.
_ORDINAL_ENDING = re.compile(rf"(?<=[{SLOT}])(?:st|nd|rd|th)\b")
_SPELLED_SCALE = ""  # the stand-in of a scale word that no digits precede


def _preferred(span: Protected, index: int, attempt: int, has_slots: bool) -> tuple[str, ...]:
    """At first a short number stands for itself. In the last attempt, numbers stand for all."""
    slots = (slot(index),) * (has_slots and attempt == 0 and index < MAX_PROTECTED)
    if span.text in ("&", "&amp;") and attempt == 0:
        return ("&",)
    if span.kind == "number" and slots and not _COUNT_OR_TIME.fullmatch(span.text):
        return slots  # Given a bare number for "$10", a model may add a unit of its own.
    if span.kind in ("number", "scale"):
        short = attempt == 0 and _SHORT_NUMBER.match(span.text)
        return (short[1],) if short else ()
    if attempt == ATTEMPTS - 1 or (span.kind == "placeholder" and _COUNT.search(span.text)):
        return ()
    if slots:
        return slots
    person = span.kind in ("placeholder", "name") or "@" in span.text
    return _PEOPLE + _PLACES if person == (attempt == has_slots) else _PLACES + _PEOPLE


class StandIns:
    """One attempt's stand-ins: a different one for each span, and none that the sentence holds."""

    def __init__(
        self,
        template: str,
        spans: list[Protected],
        attempt: int,
        has_slots: bool,
        numbers: NumberFormats,
    ) -> None:
        self._spans, self._numbers, self.texts = spans, numbers, list[str]()
        taken, turn, lower = set[str](), attempt * len(_NUMBERS) // ATTEMPTS, template.lower()
        for index, span in enumerate(spans):
            if span.kind == "scale" and not any(map(str.isdigit, span.text)):
                self.texts.append(_SPELLED_SCALE)
                continue
            # Models drop a slot that starts a sentence, so a name or a number stands there.
            preferred = _preferred(span, index, attempt, has_slots and template[0] != slot(index))
            for choice in chain(preferred, _NUMBERS[turn:], _NUMBERS[:turn], map(str, count(31))):
                if choice not in taken and (choice == slot(index) or choice.lower() not in lower):
                    break
            self.texts.append(choice)
            taken.add(choice)
        # The sentence for the model, with each stand-in as a word of its own.
        self.source = template
        if spans:
            spaced = _CLINGING.sub(" ", _ORDINAL_ENDING.sub("", template))
            self.source = SLOTS.sub(self._given, spaced)

    def _given(self, found: re.Match[str]) -> str:
        index = ord(found[0]) - FIRST_SLOT
        span, text = self._spans[index], self.texts[index]
        if span.kind == "scale":
            return f"{text} {self._numbers.million}".lstrip()
        return hinted(span.text, text) if span.kind == "term" and text == found[0] else text

    def _without_scale_words(self, text: str) -> tuple[str, int]:
        """The translation of "million" belongs to the slot before it, or is a slot itself."""
        spelled = (slot(i) for i, given in enumerate(self.texts) if given == _SPELLED_SCALE)
        scaled = {slot(i) for i, span in enumerate(self._spans) if span.kind == "scale"}
        stray = []

        def replace(found: re.Match[str]) -> str:
            if text[found.start() - 1 : found.start()] in scaled:
                return ""
            stray.append(not (taken := next(spelled, "")))
            return f" {taken}" * bool(taken)

        return self._numbers.target_scale.sub(replace, text), sum(stray)

    def take_out(self, output: str) -> tuple[str, int]:
        """The output with a slot at each stand-in's first place, and the number of repeats cut."""
        if not self.texts and output.isascii():
            return output, 0
        slots = {text.lower(): slot(i) for i, text in enumerate(self.texts)}
        seen: list[str] = []

        def replace(found: re.Match[str]) -> str:
            if (taken := slots.get(found[0].lower())) is None:
                return SLOTS.sub(" ", found[0])
            seen.append(taken)
            return taken if seen.count(taken) == 1 else " "

        if HINT in output:
            output = _ECHOED_HINT.sub("", output)
        pattern = _STAND_IN if any(t.isalpha() or t == "&" for t in self.texts) else _NUMBER_OR_SLOT
        text, stray = pattern.sub(replace, output), 0
        if any(span.kind == "scale" for span in self._spans):
            text, stray = self._without_scale_words(text)
        return text, stray + len(seen) - len(set(seen))
