"""One sentence's way through a model that cannot be trusted to copy.

Its marks are taken out, its protected words get stand-ins, and it is made plain. The model's output
is checked and repaired before they are all put back, so the guarantee does not rest on the model.
"""

import re

from dhaa_jax.protect import placeholders
from dhaa_jax.protect.repair import repaired
from dhaa_jax.protect.spans import Kind, Protected
from dhaa_jax.protect.tags import InlineTag, mark_at, with_marks, word_starts
from dhaa_jax.protect.truecasing import PLAIN, Truecaser, restyled, with_first_letter
from dhaa_jax.text.sentences import Sentence
from dhaa_jax.text.tokens import FIRST_SLOT, MAX_PROTECTED, SLOT, SLOTS, slot

_PUNCTUATION = re.compile(r"[^\w\s]*")
_MAY_BE_SYNTAX = re.compile(f"[<{{%{SLOT}]")


def _merged(first: Protected, between: str, second: Protected) -> Protected:
    """Spans with only punctuation between them, as in {a}/{b}, are one word to the model."""
    kinds = {first.kind, second.kind}
    kind: Kind = first.kind if len(kinds) == 1 else "literal"
    kind = "placeholder" if "placeholder" in kinds else kind
    return Protected(first.start, second.end, kind, first.text + between + second.text)


class SpanProtector:
    """`template` is the plain sentence, with no marks and a slot for each protected word."""

    def __init__(self, line: str, sentence: Sentence, truecaser: Truecaser) -> None:
        _, at, end, protected, self._strict = sentence
        self._original, self._capital = line[at:end], line[at].isupper()
        self._has_terms = any(span.kind == "term" for span in protected)
        self._words: list[Protected] = []
        self._marks: list[InlineTag] = []
        self._stretches = [""]
        for span in protected:
            between, at = line[at : span.start], span.end
            if not span.is_word:
                self._stretches[-1] += between
                self._marks.append(mark_at(line, span))
                self._stretches.append("")
            elif SLOTS.match(self._stretches[-1][-1:]) and _PUNCTUATION.fullmatch(between):
                self._words[-1] = _merged(self._words[-1], between, span)
            else:
                self._stretches[-1] += between + slot(len(self._words))
                self._words.append(span)
        self._stretches[-1] += line[at:end]
        self.template, self._style = truecaser.plain("".join(self._stretches))
        if truecaser.known:
            self._protect_names(truecaser.known.names(self.template))
        self._truecaser, self.has_stand_ins = truecaser, bool(self._words)

    def _protect_names(self, spans: list[tuple[int, int]]) -> None:
        for start, end in reversed(spans[: MAX_PROTECTED - len(self._words)]):
            name = Protected(start, end, "name", self.template[start:end])
            self.template = self.template[:start] + slot(len(self._words)) + self.template[end:]
            self._words.append(name)

    def _stand_ins(self, attempt: int) -> list[str]:
        trained = self._truecaser.vocabulary.has_slots
        return placeholders.choose(self.template, self._words, attempt, trained)

    def source(self, attempt: int) -> str:
        """What the model is given. Each attempt has other stand-ins."""
        if not self._words:
            return self.template
        return placeholders.put_in(self.template, self._words, self._stand_ins(attempt))

    def stretches(self) -> list[str]:
        """The parts between the marks, to be translated apart; none if there is no mark."""
        if not self._marks:
            return []
        texts = (SLOTS.sub("", stretch) for stretch in self._stretches)
        return [self._truecaser.plain(t)[0] if word_starts(t) else "." for t in texts]

    def _filled(self, text: str) -> str:
        """The text with each slot's word or mark in its place."""
        first = text[word_starts(text)[0]]

        def fill(found: re.Match[str]) -> str:
            index = ord(found[0]) - FIRST_SLOT
            if index >= len(self._words):
                return self._marks[index - len(self._words)].text
            _, _, kind, word = self._words[index]
            if kind in ("term", "name") and self._style.case == "upper":
                return word.upper()
            if kind == "name" and found[0] == first and self._style.case == "lower":
                return with_first_letter(word, str.lower)
            if kind == "term" and found[0] == first and self._capital:
                return with_first_letter(word, str.upper)
            return word

        return SLOTS.sub(fill, text)

    def restore(self, output: str, attempt: int, apart: list[str]) -> tuple[str, int]:
        """The translation and its repairs, from the model's output for `source` and `stretches`."""
        if output == self.source(attempt) and not self._has_terms:
            return self._original, 0  # what the model only copies keeps its form exactly
        text, repairs = output, 0
        if self._words and not any(map(str.isalpha, self.template)):
            text = self.template  # glossary terms or names alone
        elif self._strict or self._words or _MAY_BE_SYNTAX.search(output):
            chosen = self._stand_ins(attempt)
            text, repairs = repaired(output, self.template, self._words, chosen, self._strict)
        if self._style != PLAIN:
            text = restyled(text, self._style)
        if self._marks:
            slots = [m._replace(text=slot(i)) for i, m in enumerate(self._marks, len(self._words))]
            text = with_marks(text, slots, self._stretches, apart)
        return self._filled(text) if self._words or self._marks else text, repairs
