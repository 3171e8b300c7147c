"""Preparing a sentence for the model. `restore.py` is the way back from the model's output."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from dhaa_jax.text.sentences import Sentence
from dhaa_jax.text.tokens import slot
from dhaa_jax.translation.aids.capitals import Capitals, without_capitals
from dhaa_jax.translation.aids.knowledge import WordKnowledge
from dhaa_jax.translation.aids.names import find_names
from dhaa_jax.translation.aids.style import Style, in_corpus_style
from dhaa_jax.translation.protect import stand_ins
from dhaa_jax.translation.protect.markup import Protected
from dhaa_jax.translation.protect.spans import MARK, WORD, masked
from dhaa_jax.translation.protect.tags import without_marks

_MAX_SLOTS = 250
_INITIAL = re.compile(rf"[\w{WORD}]")
_TOUCHING_WORDS = re.compile(rf"{MARK}(?<=[a-z].){MARK}*(?=[A-Z])")  # <a>Home</a><a>Help</a>


class Draft(NamedTuple):
    """A sentence that is ready for the model, with all that is needed to restore its translation.

    Attributes:
        original: the sentence as it was written, such as `<b>HELLO</b> {name}`.
        masked: `original` with a filler of the same length over each of the `spans`.
        template: the sentence in the case and style that the model knows, with a slot for each of
            the `words`, and without the `marks`.
        given: what the model reads: `template` with the `stand_ins` in its slots.
        capitals, style: what the aids changed, if anything.
        spans: all that is taken out of the sentence.
        words: the spans that are words of the sentence, such as placeholders and names.
        marks: the spans that lie between words, such as tags, at these `offsets` in `template`.
    """

    line: str
    sentence: Sentence
    original: str
    masked: str
    template: str
    given: str
    capitals: Capitals | None
    style: Style | None
    spans: Sequence[Protected] = ()
    words: Sequence[Protected] = ()
    stand_ins: Sequence[str] = ()
    marks: Sequence[Protected] = ()
    offsets: Sequence[int] = ()


def initial(original: str, masked_text: str) -> str:
    """The first character of a sentence's first word, which may be a span."""
    return original[found.start()] if (found := _INITIAL.search(masked_text)) else ""


def _with_slots(line: str, start: int, end: int, spans: list[Protected]) -> str:
    """A part of a line, with a slot for each span that is a word, and a mark for any other."""
    text, words = "", 0
    for span in spans:
        text, start = text + line[start : span.start], span.end
        if span.is_word:
            text, words = text + slot(words), words + 1
        elif span.text:
            text += MARK
            # An emoji or an entity such as &nbsp; divides words. A tag or an accelerator does not.
            touches = (line[span.start - 1] + line[span.end : span.end + 1]).isalnum()
            if touches and span.kind == "note" and span.text not in "&_":
                text += " "
    return _TOUCHING_WORDS.sub(r"\g<0> ", text + line[start:end])


def _spans_to_take_out(
    original: str, sentence: Sentence, knowledge: WordKnowledge, failed: Sequence[Protected]
) -> list[Protected]:
    """A sentence's protected spans, with the names and the `failed` spans that overlap none."""
    start, spans = sentence.start, list(sentence.protected)
    if knowledge.has_word_lists:
        names = find_names(masked(original, spans, start), knowledge)
        failed = [*(Protected(*name, "name", "") for name in names), *failed]
    for first, last, kind, *_ in failed:
        new = Protected(start + first, start + last, kind, original[first:last])
        if len(spans) < _MAX_SLOTS and all(s.end <= new.start or new.end <= s.start for s in spans):
            spans = sorted([*spans, new])
    return spans


def make_draft(
    line: str,
    sentence: Sentence,
    knowledge: WordKnowledge,
    attempt: int = 0,
    failed: Sequence[Protected] = (),
) -> Draft:
    """Prepare a sentence. `failed` are the parts of it that the model lost in the first attempt."""
    _, start, end, _ = sentence
    original = hidden = text = line[start:end]
    if spans := _spans_to_take_out(original, sentence, knowledge, failed):
        hidden, text = masked(original, spans, start), _with_slots(line, start, end, spans)
    text, capitals = without_capitals(re.sub(" +", " ", text) if "  " in text else text, knowledge)
    style = None
    if knowledge.has_word_lists:
        text, style = in_corpus_style(text, initial(original, hidden), knowledge)
    text = knowledge.readable(text)
    if not spans:
        return Draft(line, sentence, original, original, text, text, capitals, style)
    words = [span for span in spans if span.text and span.is_word]
    marks = [span for span in spans if span.text and not span.is_word]
    template, offsets = without_marks(text)
    chosen = stand_ins.choose(template, words, attempt, knowledge.vocabulary.has_slots)
    forms = original, hidden, template, stand_ins.put_in(template, words, chosen)
    return Draft(line, sentence, *forms, capitals, style, spans, words, chosen, marks, offsets)
