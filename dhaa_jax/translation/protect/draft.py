"""A sentence as it goes to the model, and the way back from the model's output.

Most sentences go as they are written and come back as the model wrote them. Otherwise each
protected span is a slot in the template, and the output is repaired until it has each slot once.
"""

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from dhaa_jax.text.alignment import Alignment, Trace
from dhaa_jax.text.sentences import Sentence
from dhaa_jax.text.tokens import FIRST_SLOT, SLOTS, slot
from dhaa_jax.text.words import FIRST_LETTER, with_first_letter
from dhaa_jax.translation.aids.capitals import Capitals, with_emphasis, without_capitals
from dhaa_jax.translation.aids.knowledge import WordKnowledge
from dhaa_jax.translation.aids.names import find_names
from dhaa_jax.translation.aids.style import Style, in_corpus_style, in_own_style
from dhaa_jax.translation.protect import repair, stand_ins
from dhaa_jax.translation.protect.checks import Fault, find_faults
from dhaa_jax.translation.protect.markup import Protected, is_unnumbered
from dhaa_jax.translation.protect.spans import MARK, WORD, masked
from dhaa_jax.translation.protect.tags import with_tags, without_marks

_MAX_SLOTS = 250
_INITIAL = re.compile(rf"[\w{WORD}]")
_TOUCHING_WORDS = re.compile(rf"(?<=[a-z]){MARK}+(?=[A-Z])")  # as in <a>Home</a><a>Help</a>


class Draft(NamedTuple):
    """A sentence that is ready for the model, which is `given` it with the `stand_ins`.

    `spans` are all that is taken out, and `language` is the `original` with them masked. Those that
    are `words` have a slot in the `template`. The `marks`, such as tags, lie at its `offsets`.
    """

    line: str
    sentence: Sentence
    original: str
    language: str
    template: str
    given: str
    capitals: Capitals | None
    style: Style | None
    spans: Sequence[Protected] = ()
    words: Sequence[Protected] = ()
    stand_ins: Sequence[str] = ()
    marks: Sequence[Protected] = ()
    offsets: Sequence[int] = ()


def _with_slots(line: str, start: int, end: int, spans: list[Protected]) -> str:
    text, words = "", 0
    for span in spans:
        text, start = text + line[start : span.start], span.end
        if span.is_word:
            text, words = text + slot(words), words + 1
        elif span.text:  # An emoji or an entity such as &nbsp; divides words, as a tag does not.
            touches = (line[span.start - 1] + line[span.end : span.end + 1]).isalnum()
            text += MARK + " " * (touches and span.kind == "note" and span.text not in "&_")
    return _TOUCHING_WORDS.sub(r"\g<0> ", text + line[start:end])


def _initial(original: str, language: str) -> str:
    """The first character of a sentence's first word, which may be a span."""
    return original[found.start()] if (found := _INITIAL.search(language)) else ""


def make_draft(
    line: str,
    sentence: Sentence,
    knowledge: WordKnowledge,
    attempt: int = 0,
    failed: Sequence[Protected] = (),
) -> Draft:
    """Prepare a sentence. `failed` are spans of it that the model did not bring through itself."""
    _, start, end, protected = sentence
    original, spans = line[start:end], list(protected)
    if knowledge.has_word_lists:
        names = find_names(masked(original, spans, start), knowledge)
        failed = [*(Protected(*name, "name", "") for name in names), *failed]
    for first, last, kind, *_ in failed:
        new = Protected(start + first, start + last, kind, original[first:last])
        if len(spans) < _MAX_SLOTS and all(s.end <= new.start or new.end <= s.start for s in spans):
            spans = sorted([*spans, new])
    language, text, style = original, original, None
    if spans:
        language, text = masked(original, spans, start), _with_slots(line, start, end, spans)
    text, capitals = without_capitals(re.sub(" +", " ", text) if "  " in text else text, knowledge)
    if knowledge.has_word_lists:
        text, style = in_corpus_style(text, _initial(original, language), knowledge)
    text = knowledge.readable(text)
    if not spans:
        return Draft(line, sentence, original, original, text, text, capitals, style)
    words, marks = ([s for s in spans if s.text and s.is_word == kind] for kind in (True, False))
    text, offsets = without_marks(text)
    chosen = stand_ins.choose(text, words, attempt, knowledge.vocabulary.has_slots)
    forms = original, language, text, stand_ins.put_in(text, words, chosen)
    return Draft(line, sentence, *forms, capitals, style, spans, words, chosen, marks, offsets)


def _term(span: Protected, draft: Draft, is_first: bool) -> str:
    """A term in lower case follows the capitals of its sentence. Any other is as it was given."""
    if not span.text.islower():
        return span.text
    if draft.language.isupper():
        return span.text.upper()
    has_capital = not _initial(draft.original, draft.language).islower()
    return with_first_letter(span.text, str.upper) if is_first and has_capital else span.text


def _filled(text: str, draft: Draft, first: str) -> str:
    """The text with each slot's span in its place. `first` is its first letter or slot."""
    spans = [*draft.words, *draft.marks]

    def fill(found: re.Match[str]) -> str:
        if (span := spans[ord(found[1]) - FIRST_SLOT]).kind != "term":
            return span.text + found[2]
        # The stop of a term such as "EE. UU." also ends the sentence.
        return _term(span, draft, found[1] == first) + found[2] * (span.text[-1] != ".")

    return re.sub(rf"({SLOTS.pattern})(\.?)", fill, text)


def restore(
    draft: Draft, output: str, traces: tuple[Trace, ...], knowledge: WordKnowledge
) -> tuple[str, list[Fault]]:
    """The translation, from the model's output; and what was wrong with that output."""
    template, words, capitals = draft.template, draft.words, draft.capitals
    if output == draft.given and all(s.text == draft.line[s.start : s.end] for s in draft.spans):
        return draft.original, []  # What the model only copies keeps its form exactly.
    if words and not any(map(str.isalpha, template)):
        output = draft.given  # glossary terms or names alone
    text, repairs = stand_ins.take_out(
        output, template, words, draft.stand_ins, knowledge.target_tag
    )
    text, invented = repair.without_invented(text, template)
    faults = find_faults(draft.language, template, text, (knowledge.language, knowledge.target_tag))
    if not (faults or repairs or invented or draft.spans or capitals or draft.style) and text:
        return text, faults
    for start, end, right in sorted((f.repair for f in faults if f.repair), reverse=True):
        text = text[:start] + right + text[end:]
    if any(span.kind == "number" and slot(i) not in text for i, span in enumerate(words)):
        faults.append(Fault("unusable"))  # Numbers are not pasted into a sentence that lacks them.
    align = partial(Alignment, knowledge.vocabulary, traces, template)
    text, lost = repair.with_each_span(text, template, words, draft.stand_ins, align)
    repairs += invented + lost
    text = repair.tidied(text) if repairs else text
    if not text:
        return draft.original, [*faults, Fault("untranslated")]
    text = in_own_style(text, draft.style, knowledge) if draft.style else text
    first = FIRST_LETTER.search(text)
    if draft.marks or (capitals and capitals.words):
        alignment = align(text)
        text = with_emphasis(text, capitals, alignment, knowledge) if capitals else text
        slots = map(slot, range(len(words), len(words) + len(draft.marks)))
        marks = list(zip(draft.marks, slots, draft.offsets, strict=True))
        text, emptied = with_tags(text, draft.line, marks, alignment, knowledge.is_function_word)
        repairs += emptied
    text = text.upper() if capitals and capitals.everywhere else text
    if draft.spans:
        ordered = [
            i for i, s in enumerate(words) if s.kind == "placeholder" and is_unnumbered(s.text)
        ]
        in_order = repair.in_order(text, "".join(map(slot, ordered))) if ordered[1:] else text
        repairs += in_order != text
        text = _filled(in_order, draft, first[0] if first else "")
    text = text.join(draft.style.edges) if draft.style else text
    return text, faults + [Fault("repaired")] * repairs
