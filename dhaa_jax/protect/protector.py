"""One sentence's way through a model that cannot be trusted to copy.

Its tags are taken out, its names and other protected spans get stand-ins, and it is truecased. The
model's output is checked and repaired before all that is put back, so nothing rests on the model.
"""

import re
from collections.abc import Sequence
from functools import partial

from dhaa_jax.protect import language_data, repair
from dhaa_jax.protect.knowledge import WordKnowledge
from dhaa_jax.protect.markup import Kind, Protected, is_unnumbered
from dhaa_jax.protect.names import find_names, judge, sentence_case
from dhaa_jax.protect.numbers import NumberFormats
from dhaa_jax.protect.placeholders import StandIns
from dhaa_jax.protect.tags import tag_tree, with_enclosures, with_tags
from dhaa_jax.protect.truecasing import FIRST, Truecaser, with_first_letter, without_invisibles
from dhaa_jax.text.alignment import Alignment, Trace
from dhaa_jax.text.sentences import Sentence, Span
from dhaa_jax.text.tokens import FIRST_SLOT, SLOTS, slot

_MARK = "\x02"  # holds the place of a tag, note or aside until the sentence has its final form
_MAX_SLOTS = 250
_PUNCTUATION = re.compile(r"[^\w\s]*")
_STOP = re.compile(r"[.,;:!?]+(?: |$)")
_TOUCHING_WORDS = re.compile(rf"(?<=[a-z]){_MARK}+(?=[A-Z])")  # as in <a>Home</a><a>Help</a>
_ABBREVIATION = re.compile("|".join(map(re.escape, language_data.EXPANSIONS)))


def _merged(first: Protected, between: str, second: Protected) -> Protected:
    """Spans with only punctuation between them, as in {a}/{b}, are one word to the model."""
    kinds = {first.kind, second.kind}
    kind: Kind = "number" if kinds == {"number"} else "literal"
    kind = "placeholder" if "placeholder" in kinds else kind
    return Protected(first.start, second.end, kind, first.text + between + second.text)


def _without_marks(text: str) -> tuple[str, list[int]]:
    """The text without its marks and the spaces that they leave over, and each mark's offset."""
    kept, offsets = "", list[int]()
    for part in text.split(_MARK):
        if _STOP.match(part):
            kept = kept.rstrip()
            offsets = [min(offset, len(kept)) for offset in offsets]
        kept += part.lstrip() if kept[-1:] in ("", " ") else part
        offsets.append(len(kept))
    return kept.rstrip(), offsets[:-1]


class SpanProtector:
    """Prepares a sentence for the model, and restores its translation.

    It is made in two steps, so that the probes of many sentences can be translated together: first
    `probes` lists what must be asked of the model, and then `prepare` takes the answers.
    """

    def __init__(
        self, line: str, sentence: Sentence, knowledge: WordKnowledge, numbers: NumberFormats
    ) -> None:
        self._line, self._knowledge, self._numbers = line, knowledge, numbers
        self._truecaser = Truecaser(knowledge)
        self.original = line[sentence.start : sentence.end]
        self._is_rewritten = any(p.text != line[p.start : p.end] for p in sentence.protected)
        # The spans that are words have the first slots, and the marks between words the rest.
        self._words: list[Protected] = []
        self._marks: list[Protected] = []
        self.unprotected = text = self._with_slots(sentence)
        self._case = sentence_case(text, knowledge)
        self._names = find_names(text, self._case, knowledge)
        uncertain = (text[start:end] for start, end, certain in self._names if not certain)
        self.probes = [probe for name in uncertain for probe in knowledge.probes_for(name)]

    def _with_slots(self, sentence: Sentence) -> str:
        line, at, text = self._line, sentence.start, ""
        for span in sentence.protected:
            between, at = line[at : span.start], span.end
            if not span.is_word:
                # An entity between two words, such as &nbsp;, divides them.
                neighbours = line[span.start - 1] + line[at : at + 1]
                text += between + _MARK + " " * (span.text[-1] == ";" and neighbours.isalnum())
                self._marks.append(span)
            elif SLOTS.match(text[-1:]) and _PUNCTUATION.fullmatch(between):
                self._words[-1] = _merged(self._words[-1], between, span)
            else:
                text += between + slot(len(self._words))
                self._words.append(span)
        text = without_invisibles(text + line[at : sentence.end])
        return _TOUCHING_WORDS.sub(r"\g<0> ", text) if self._marks else text

    def _with_slots_for_names(self, probes: dict[str, bool]) -> tuple[str, list[Span]]:
        """The text with a slot for each name that is kept, and the spans to leave as written."""
        source, words, text, at, as_written = self.unprotected, self._words, "", 0, []
        for start, end, certain in self._names:
            between, name, at = source[at:start], source[start:end], end
            verdict = "keep" if certain else judge(name, self._case, probes, self._knowledge)
            follows_name = text[-1:] == slot(len(words) - 1) and words[-1].kind == "name"
            if verdict != "keep" or len(words) + len(self._marks) >= _MAX_SLOTS:
                text += between + name
                as_written += [(len(text) - len(name), len(text))] * (verdict != "recase")
            elif follows_name and between in (" ", "-"):
                words[-1] = words[-1]._replace(text=words[-1].text + between + name)
            else:
                text += between + slot(len(words))
                words.append(Protected(start, end, "name", name))
        return text + source[at:], as_written

    def prepare(self, probes: dict[str, bool]) -> None:
        """Make `template`: the sentence as the model likes it, with a slot for each kept span."""
        styled, as_written = self._with_slots_for_names(probes)
        if self._knowledge.is_english and _ABBREVIATION.search(styled):
            expanded = _ABBREVIATION.sub(lambda found: language_data.EXPANSIONS[found[0]], styled)
            names = [styled[start:end] for start, end in as_written]
            as_written = [(at := expanded.find(name), at + len(name)) for name in names]
            styled = expanded
        text = self._truecaser.recased(styled, self._case, as_written)
        if text == styled:
            self._case = None  # such as an acronym alone
        first = FIRST.search(styled)
        rest = slice(first.end() if first else 0, None)
        self._has_emphasis = not self._case and text[rest] != styled[rest]
        self._styled = styled.replace(_MARK, "")
        capital = first[0].isupper() if first and first[0].isalpha() else None
        text, self._style = self._truecaser.plain(text, self._case, capital)
        self.template, self._offsets = _without_marks(text) if self._marks else (text, [])
        self.has_stand_ins = bool(self._words)

    def stand_ins(self, attempt: int) -> StandIns:
        """The stand-ins of one attempt. Each attempt has others."""
        has_slots = self._knowledge.vocabulary.has_slots
        return StandIns(self.template, self._words, attempt, has_slots, self._numbers)

    def _repaired(
        self, output: str, stand_ins: StandIns, traces: Sequence[Trace]
    ) -> tuple[str, int]:
        template = self.template
        align = partial(Alignment, self._knowledge.vocabulary, traces, template)
        text, repeated = stand_ins.take_out(output)
        text, invented = repair.without_invented(text, template, self._knowledge.is_english)
        text = repair.without_stray_stops(text, template)
        text, lost = repair.with_missing(text, template, stand_ins.texts, align)
        for i, span in enumerate(self._words):
            if span.kind in ("literal", "placeholder", "message"):
                text = repair.set_apart(text, slot(i), template)
        if (repairs := repeated + invented + lost) or "  " in text:
            text = repair.tidied(text)
        text = with_enclosures(text, template, align, self._truecaser.is_function_word)
        return text.strip(), repairs

    def _with_emphasis_and_marks(self, text: str, traces: Sequence[Trace]) -> str:
        """The text with each word's own capitals, and with a slot for each mark."""
        truecaser = self._truecaser
        alignment = Alignment(self._knowledge.vocabulary, traces, self.template, text)
        if self._has_emphasis:
            text = truecaser.with_emphasis(text, self._styled, self.template, alignment)
        slots = [slot(len(self._words) + i) for i in range(len(self._marks))]
        marks = list(zip(self._marks, slots, self._offsets, strict=True))
        tree = tag_tree(self._line, marks, alignment)
        return with_tags(text, tree, alignment, truecaser.is_function_word)

    def _emptied_pairs(self, text: str) -> int:
        """The number of pairs of tags that had words between them and now have none."""
        slots = {mark.start: slot(i) for i, mark in enumerate(self._marks, len(self._words))}
        return sum(
            slots[mark.start] + slots[mark.partner] in text
            for mark in self._marks
            if mark.partner in slots and any(map(str.isalpha, self._line[mark.end : mark.partner]))
        )

    def _filled(self, text: str, first: str) -> str:
        """The text with each slot's span in its place. `first` is its first letter or slot."""
        spans = self._words + self._marks

        def fill(found: re.Match[str]) -> str:
            span = spans[ord(found[0]) - FIRST_SLOT]
            if span.kind in ("term", "scale") and self._case == "upper":
                return span.text.upper()
            if span.kind == "term" and found[0] == first and self._starts_with_capital():
                return with_first_letter(span.text, str.upper)
            return span.text

        return SLOTS.sub(fill, text)

    def _starts_with_capital(self) -> bool:
        if self._style.capital is not None:
            return self._style.capital
        return self._line[self._words[0].start].isupper()

    def restore(self, output: str, stand_ins: StandIns, traces: Sequence[Trace]) -> tuple[str, int]:
        """The translation and its number of repairs, from the model's output for `stand_ins`."""
        if output == stand_ins.source and not self._is_rewritten:
            return self.original, 0  # what the model only copies keeps its form exactly
        if self._words and not any(map(str.isalpha, self.template)):
            text, repairs = self.template, 0  # glossary terms or names alone
        else:
            text, repairs = self._repaired(output, stand_ins, traces)
            if not text:  # Nothing of the output could be kept.
                return self.original, repairs + 1
        text = self._truecaser.restyled(text, self._style, self._styled)
        first = FIRST.search(text)
        if self._has_emphasis or self._marks:
            text = self._with_emphasis_and_marks(text, traces)
            repairs += self._emptied_pairs(text)
        if not (spans := self._words + self._marks):
            return text, repairs
        unnumbered = [
            (span.start, slot(i))
            for i, span in enumerate(spans)
            if span.kind in ("placeholder", "note", "aside") and is_unnumbered(span.text)
        ]
        if unnumbered[1:]:
            ordered = repair.in_order(text, "".join(found for _, found in sorted(unnumbered)))
            text, repairs = ordered, repairs + (ordered != text)
        return self._filled(text, first[0] if first else ""), repairs
