"""The way back from the model's output to the translation that the user gets.

Most outputs pass their checks, and come back as the model wrote them. Otherwise the output is
repaired until it has each slot of its template once, and then each slot gets its span.
"""

import re
from collections.abc import Callable
from functools import partial

from dhaa_jax.text.alignment import Alignment, Trace
from dhaa_jax.text.tokens import FIRST_SLOT, SLOTS, slot
from dhaa_jax.text.words import FIRST_LETTER, with_first_letter
from dhaa_jax.translation.aids.capitals import with_emphasis
from dhaa_jax.translation.aids.knowledge import WordKnowledge
from dhaa_jax.translation.aids.style import in_own_style
from dhaa_jax.translation.protect import repair, stand_ins
from dhaa_jax.translation.protect.checks import Fault, find_faults
from dhaa_jax.translation.protect.draft import Draft, initial
from dhaa_jax.translation.protect.markup import Protected, is_unnumbered
from dhaa_jax.translation.protect.tags import with_tags

_SLOT_AND_STOP = re.compile(rf"({SLOTS.pattern})(\.?)")


def _repaired(
    draft: Draft, output: str, align: Callable[[str], Alignment], knowledge: WordKnowledge
) -> tuple[str, list[Fault]]:
    """The output with each slot of the template once, and what was wrong with it."""
    template, words, target = draft.template, draft.words, knowledge.target_tag
    text, repeated = stand_ins.take_out(output, template, words, draft.stand_ins, target)
    text, invented = repair.without_invented(text, template)
    faults = find_faults(draft.masked, template, text, (knowledge.language, target))
    if not (faults or words or invented):
        return text, faults
    for start, end, right in sorted((f.repair for f in faults if f.repair), reverse=True):
        text = text[:start] + right + text[end:]
    if any(span.kind == "number" and slot(i) not in text for i, span in enumerate(words)):
        faults.append(Fault("unusable"))  # Numbers are not pasted into a sentence that lacks them.
    text, lost = repair.with_each_span(text, template, words, draft.stand_ins, align)
    if repairs := repeated + invented + lost:
        text = repair.tidied(text)
        # If nothing is left, the caller gives the source back, and so nothing was repaired.
        faults += [Fault("repaired")] * repairs if text else []
    return text, faults


def _with_marks(
    draft: Draft, text: str, alignment: Alignment, knowledge: WordKnowledge
) -> tuple[str, int]:
    """The text with its emphasis, and a slot for each mark; and how many tags lost their words."""
    if draft.capitals:
        text = with_emphasis(text, draft.capitals, alignment, knowledge)
    slots = map(slot, range(len(draft.words), len(draft.words) + len(draft.marks)))
    marks = list(zip(draft.marks, slots, draft.offsets, strict=True))
    return with_tags(text, draft.line, marks, alignment, knowledge.is_function_word)


def _in_order(draft: Draft, text: str) -> str:
    """The text with placeholders such as %s and {} in the order in which a program fills them."""
    slots = [
        slot(i)
        for i, span in enumerate(draft.words)
        if span.kind == "placeholder" and is_unnumbered(span.text)
    ]
    if len(slots) < 2:
        return text
    turn = iter(slots)
    return SLOTS.sub(lambda found: next(turn) if found[0] in slots else found[0], text)


def _term(span: Protected, draft: Draft, is_first: bool) -> str:
    """A term in lower case follows the capitals of its sentence. Any other is as it was given."""
    if not span.text.islower():
        return span.text
    if draft.masked.isupper():
        return span.text.upper()
    has_capital = not initial(draft.original, draft.masked).islower()
    return with_first_letter(span.text, str.upper) if is_first and has_capital else span.text


def _filled(draft: Draft, text: str, first: str) -> str:
    """The text with each slot's span in its place. `first` is its first letter or slot."""
    spans = [*draft.words, *draft.marks]

    def fill(found: re.Match[str]) -> str:
        token, stop = found.groups()
        if (span := spans[ord(token) - FIRST_SLOT]).kind != "term":
            return span.text + stop
        # The stop of a term such as "EE. UU." also ends the sentence.
        return _term(span, draft, token == first) + ("" if span.text.endswith(".") else stop)

    return _SLOT_AND_STOP.sub(fill, text)


def restore(
    draft: Draft, output: str, traces: tuple[Trace, ...], knowledge: WordKnowledge
) -> tuple[str, list[Fault]]:
    """The translation, from the model's output; and what was wrong with that output."""
    if output == draft.given and all(s.text == draft.line[s.start : s.end] for s in draft.spans):
        return draft.original, []  # What the model only copies keeps its form exactly.
    if draft.words and not any(map(str.isalpha, draft.template)):
        output = draft.given  # The sentence is only glossary terms or names.
    align = partial(Alignment, knowledge.vocabulary, traces, draft.template)
    text, faults = _repaired(draft, output, align, knowledge)
    if not text:
        return draft.original, [*faults, Fault("untranslated")]
    capitals, style, repairs = draft.capitals, draft.style, 0
    if style:
        text = in_own_style(text, style, knowledge)
    first = FIRST_LETTER.search(text)
    if draft.marks or (capitals and capitals.words):
        text, repairs = _with_marks(draft, text, align(text), knowledge)
    if capitals and capitals.everywhere:
        text = text.upper()
    if draft.spans:
        ordered = _in_order(draft, text)
        repairs += ordered != text
        text = _filled(draft, ordered, first[0] if first else "")
    if style:
        text = style.edges[0] + text + style.edges[1]
    return text, faults + [Fault("repaired") for _ in range(repairs)]
