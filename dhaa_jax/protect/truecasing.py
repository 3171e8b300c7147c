"""Giving a model the plain form of a sentence, and its translation the source's style."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple, TypeAlias

from dhaa_jax.protect.names import KnownWords
from dhaa_jax.text.tokens import SLOT
from dhaa_jax.text.vocabulary import Vocabulary

_INVISIBLE = re.compile("[\xad\u200b\u2060\ufeff]|(?<=[A-Za-zÀ-ɏ])[\u200c\u200d](?=[A-Za-zÀ-ɏ])")
_WORD = re.compile(r"[^\W\d_]+(?:['’][^\W\d_]+)*")
_LONG_SMALL_WORD = re.compile(r" [a-zß-ÿа-я]{5}")
_START = re.compile(rf"[\w{SLOT}]")
_OPEN_END = re.compile(rf"(?<=[\w{SLOT}])(?: ?[:,;…]|\.\.\.)?$")
_AUXILIARY = "(?:am|is|are|was|were|does|did|do(?! it)|can|could|will|would|should)"
_ENGLISH_QUESTION = re.compile(
    rf"(?:who|what|where|when|why|how|which)(?:'s|(?: \w+){{0,2}} {_AUXILIARY})\b"
    rf"|{_AUXILIARY} (?:I|you|he|she|it|we|they|there)\b",
    re.IGNORECASE,
)
# Most sentences: ASCII, a capital first and at most one more, and a stop.
_USUAL = re.compile(r"[A-Z][a-z',]*+(?: [a-z][a-z',]*+)++(?: [A-Z][a-z',]*+(?: [a-z',]++)*+)?[.?!]")
_QUOTES = "“”", "„“", "«»"

Case: TypeAlias = Literal["upper", "title", "lower"] | None


class Style(NamedTuple):
    """How a sentence differs from its plain form. `ending` stands where that has its final stop."""

    case: Case = None
    ending: str | None = None
    quotes: str = ""
    apostrophe: bool = False


PLAIN = Style()


def with_first_letter(text: str, change: Callable[[str], str]) -> str:
    """The text with its first letter changed, unless a number or a slot comes before."""
    return _START.sub(lambda first: change(first[0]), text, count=1)


class Truecaser:
    """Judges what is plain by a model's vocabulary, which shows how its corpus was written.

    `common` words have the case that they mostly have inside a sentence.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        language: str | None,
        common: Iterable[str] = (),
        known: KnownWords | None = None,
    ) -> None:
        self.known = known
        self._common = {word.lower(): word for word in common}
        self.vocabulary, self._language = vocabulary, language
        self._true_case = lru_cache(20_000)(self._likelier_case)

    @cached_property
    def _ranks(self) -> dict[str, int]:
        """Among pieces of one length, the more frequent has the lower rank."""
        return {piece: rank for rank, piece in enumerate(self.vocabulary.pieces())}

    @cached_property
    def _cased(self) -> bool:
        return any(piece[1:].istitle() for piece in self._ranks if piece[0] == "▁")

    def _rarer(self, piece: str, other: str) -> bool:
        return self._ranks.get(piece, math.inf) >= self._ranks.get(other, math.inf)

    def _likelier_case(self, word: str) -> str:
        """Lower case, unless the model knows the word better with a capital, as it does a name."""
        lower = word.lower()
        capital, stem = lower.capitalize(), lower.partition("'")[0]
        if stem in self._common:
            return self._common[stem] + lower[len(stem) :]
        if lower[1:2] in ("", "'"):
            return lower if self._rarer(f"▁{capital[0]}", f"▁{lower[0]}") else capital
        if self.known and not self.known.has(stem):
            return capital
        pieces = self.vocabulary.encode([lower, capital]).lengths
        return capital if pieces[1] < pieces[0] else lower

    def _typography(self, text: str) -> tuple[str, str, bool]:
        text = _INVISIBLE.sub("", unicodedata.normalize("NFC", text))
        quotes = next((q for q in _QUOTES if q[0] in text and q[1] in text), "")
        if quotes := quotes * self._rarer(quotes[:1], '"'):
            text = re.sub(rf"{quotes[0]}\s*|\s*{quotes[1]}", '"', text)
        if apostrophe := ("’" in text or "‘" in text) and self._rarer("’", "'"):
            text = re.sub("[‘’]", "'", text)
        return text, quotes, apostrophe

    def _shouted_or_titled(self, text: str) -> Case:
        if text[1:].islower() or _LONG_SMALL_WORD.search(text):
            return None
        words = _WORD.findall(text)
        if text.isupper() and len("".join(words)) > 1:
            return "upper"
        small = [word for word in words if not word[0].isupper()]
        if len(words) - len(small) < max(2, len(small)):
            return None
        # Names have capitals too, so a title needs common words that have them.
        later = [word for word in words[1:] if word[0].isupper() and len(word) > 1]
        lowered = [word for word in later if self._true_case(word).islower()]
        if not small:
            return "title" if lowered else None
        common = sum(f"▁{word.lower()}" in self._ranks for word in lowered)
        return "title" if common >= max(2, len(later) / 2) else None

    def _case(self, text: str) -> tuple[str, Case]:
        def recased(found: re.Match[str]) -> str:
            acronym = case == "title" and found[0][1:] != found[0][1:].lower()
            return found[0] if acronym else self._true_case(found[0])

        if case := self._shouted_or_titled(text):
            text = _WORD.sub(recased, text)
        elif text[0].isupper():
            return text, None
        plain = with_first_letter(text, str.upper) if self._cased else text
        return plain, case or ("lower" if plain != text else None)

    def plain(self, text: str) -> tuple[str, Style]:
        """A sentence as the model's corpus would have it, and what was changed."""
        if _USUAL.fullmatch(text):
            return text, PLAIN
        quotes, apostrophe, ending = "", False, None
        if not text.isascii():
            text, quotes, apostrophe = self._typography(text)
        text, case = self._case(" ".join(text.split()))
        stopped = text[-1] in "?!" or (text[-1] == "." and not text.endswith("..."))
        cased = not stopped and text.lower() != text.upper() and "." in self._ranks
        if cased and (end := _OPEN_END.search(text, max(0, len(text) - 3))):
            question = self._language in ("en", None) and _ENGLISH_QUESTION.match(text)
            text, ending = text[: end.start()] + ("?" if question else "."), end[0]
        return text, Style(case, ending, quotes, apostrophe)


def restyled(text: str, style: Style) -> str:
    """The translation of a plain sentence, in the style of the source."""
    if style.ending is not None:
        text = text.rstrip(".?!。？！ ").replace("¿", "").replace("¡", "") + style.ending
    if style.case == "upper":
        text = text.upper()
    elif style.case == "title":
        text = _WORD.sub(lambda word: with_first_letter(word[0], str.upper), text)
    elif style.case == "lower":
        text = with_first_letter(text, str.lower)
    if style.quotes:
        text = re.sub(r'(?<![^\s(\[¿¡—])"', style.quotes[0], text).replace('"', style.quotes[1])
    if style.apostrophe:
        text = re.sub(r"(?<![^\s(\[¿¡—“])'", "‘", text).replace("'", "’")
    return text
