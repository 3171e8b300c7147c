"""Whether two texts have the same numbers, however their languages write them.

A value may be in other digits and separators, in words, or be a month, a 24-hour time, a century
or a multiple of another scale word. The names for these are CLDR's, through Babel and unicode-rbnf,
and are only loaded for texts whose digits differ or that have a scale word.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from difflib import SequenceMatcher
from functools import cache, lru_cache
from typing import Any, NamedTuple

from dhaa_jax.text.language_data import babel_locale
from dhaa_jax.text.sentences import Span

# Digits in groups, as in 1 000 000, or with separators. A leading \d lets `re` skip ahead quickly.
NUMBER = re.compile(
    r"\d(?:\d{0,2}(?:\.\d{3})?(?:[\s'’،]\d{3}(?!\d))+(?:[.,]\d+)?|\d*(?:[.,٫٬]\d+)*)"
)
_SHORT_SCALE = re.compile(r"(?:[kKmMB]|[bmt]n)\b")  # which may be a unit instead, as in 5m
_DIGITS = re.compile(r"\d{1,25}")
# Points and commas also divide times and dates, and spaces divide numbers.
_DIVISIBLE = re.compile(r"^\d+$|^\d\d?[.,]\d\d$|^[\d\s]+$|\d{4},\d{4}")
# Part of the word for a million or more in most languages.
MAY_BE_SCALE = re.compile(r"il[lhijyóõ][ia-z]?[oóöaãõd]|ILLI|лли[оа]|ль[йя][оар]|[万萬億亿兆만억]")
_ASIAN_SCALES = {"百": 100, "千": 1000, "萬": 10**4, "億": 10**8, "백": 100}
_MILLION, _BILLION = 10**6, 10**9
_HOUR = re.compile(r"[:.h]\d\d(?!\d|\s?a\.?m)|\s?(?:p\.?m|h\b|Uhr|heure|hora|[時时点시])", re.I)
_ROMAN = "", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX"


class _Amount(NamedTuple):
    """A number's `digits` at `start`, and any scale word up to `end`. A date has no `value`."""

    start: int
    digits: str
    end: int
    value: Decimal | None
    scale: int


class Mismatch(NamedTuple):
    """A value that differs. `source` is where its digits are, if it is those that were lost.

    `repair` is a stretch of the translation and its replacement, where there is no doubt of those.
    """

    source: Span | None
    repair: tuple[int, int, str] | None = None


def value_of(number: str) -> Decimal | None:
    """A number's value in any language. Three digits after a separator are a group of thousands."""
    first, *rest = _DIGITS.findall(number)
    if not rest or (int(first) and len(rest[-1]) == 3 and all(len(p) in (2, 3) for p in rest)):
        return Decimal(first + "".join(rest)) if len(number) <= 25 else None
    *groups, point = re.findall(r"\D", number) or [""]
    if all(len(part) in (2, 3) for part in rest[:-1]) and point not in groups and len(number) <= 25:
        return Decimal(f"{first}{''.join(rest[:-1])}.{rest[-1]}")
    return None


@cache
def _scale_words(language: str | None) -> dict[tuple[int, str, str], str]:
    """The word for each power of ten that has one, by that power, its width and its plural form."""
    formats = locale.compact_decimal_formats if (locale := babel_locale(language)) else {}
    return {
        (int(scale), width, form): found[1]
        for width in formats
        for form, patterns in formats[width].items()
        for scale, pattern in patterns.items()
        if (found := re.match(r"\W?0\s?([^\d'\u200f]+)", pattern.pattern))
        if not (found[1].isascii() and len(found[1]) == 1)
    }


def _word_for(scale: int, value: Decimal | None, language: str | None) -> str | None:
    words = _scale_words(language)
    form = babel_locale(language).plural_form(value or 2) if words else ""
    return words.get((scale, "long", form)) or words.get((scale, "long", "other"))


@cache
def _scales(language: str | None) -> tuple[re.Pattern[str], list[int]]:
    """A pattern with a group for each scale word, in any of its cases; and each group's value."""
    values = _ASIAN_SCALES | {word: key[0] for key, word in _scale_words(language).items()}
    words, letter = sorted(values, key=len, reverse=True), "[a-zà-ÿа-я]"
    ending = letter + "{0,3}"  # Only a long word may take one.
    groups = "|".join(f"({re.escape(word)}{ending if len(word) > 5 else ''})" for word in words)
    pattern = re.compile(rf"\s?-?多?(?<!{letter})(?:{groups})(?!{letter})", re.IGNORECASE)
    return pattern, [1, *(values[word] for word in words)]


def _any_word(words: Iterable[str]) -> re.Pattern[str]:
    """A long word may take an ending, and in scripts beyond Cyrillic any word may take a prefix."""
    forms = []
    for word in sorted(filter(None, words), key=lambda word: (-len(word), word)):
        stem = re.escape(word[:-1] if len(word) > 4 and not word.isascii() else word)
        ending = r"\w*" if len(word) > 3 else r"\b"
        forms.append(stem if word[0] > "\u0530" else rf"\b{stem}{ending}")
    return re.compile("|".join(forms) or "(?!)", re.IGNORECASE)


@cache
def _speller(language: str | None) -> Any:
    from unicode_rbnf import RbnfEngine

    base = (language or "").partition("-")[0].replace("nb", "no")
    return RbnfEngine.for_language(base) if base in RbnfEngine.get_supported_languages() else None


@lru_cache(2000)
def in_words(value: int, language: str | None) -> re.Pattern[str]:
    """Matches a whole number as a cardinal or an ordinal, in any case and gender; -1 as "minus"."""
    from unicode_rbnf import FormatPurpose
    from unicode_rbnf.engine import RbnfError

    words = set[str]()
    if value <= 10**12 and (speller := _speller(language)):
        for purpose in FormatPurpose:
            with suppress(RbnfError, ValueError):
                words.update(speller.format_number(value, purpose).text_by_ruleset.values())
    if language == "en":
        words |= {f"a{word[3:]}" for word in words if word.startswith("one ")}
    return _any_word({word.split()[0] for word in words} if value < 0 else words)


@lru_cache(500)
def _month(number: int, language: str | None) -> re.Pattern[str]:
    names = locale.months if (locale := babel_locale(language)) else {}
    widths = (names[use][width] for use in names for width in ("wide", "abbreviated"))
    return _any_word({months[number].rstrip(".") for months in widths})


def _equivalents(value: int, before: str, after: str) -> Iterator[int]:
    """The other numbers that can say what a whole number does, given the text around it."""
    if value <= 24 and _HOUR.match(after):
        yield (value + 12) % 24 or 12
    if 1000 <= value < 2100 and value % 100 == 0:
        yield value // 100 + 1  # The 1800s are the 19th century.
    if value % 10 == 0 or re.search(r"\d\s?[-–/]\s?$|['’]$", before):  # the 1970s; 1995-96
        if 1900 < value < 2100:
            yield value % 100
        elif 9 < value < 100:
            yield from (1900 + value, 2000 + value)
    if 10 < value <= 21 and re.match(r"th|[.-]|e\b|\s?[世세]", after):
        yield from range(100 * (value - 1), 100 * value, 10)


class _Numbers:
    """The numbers of one text."""

    def __init__(self, text: str, language: str | None) -> None:
        self.text, self.language, self.amounts = text, language, list[_Amount]()
        pattern, scales = _scales(language)
        for number in NUMBER.finditer(text):
            (start, end), value, scale = number.span(), value_of(number[0]), 1
            while value and scale < _BILLION and (word := pattern.match(text, end)):  # as in 5천만
                scale, end = scale * scales[word.lastindex or 0], word.end()
            last = self.amounts[-1] if self.amounts and start - self.amounts[-1].end < 2 else None
            if last and last.value and value and value * scale < last.scale:
                value += last.value * last.scale / scale  # as in 1万5000
                start = self.amounts.pop().start
            self.amounts.append(_Amount(start, text[start : number.end()], end, value, scale))
        found = ((w.lastindex or 0, w) for w in pattern.finditer(text))
        self.scale_words = [(scales[group], word.span(group)) for group, word in found]
        self.scales = {1, *dict(self.scale_words), *(amount.scale for amount in self.amounts)}
        self.values = {value for amount in self.amounts for value in self._values_of(amount)}
        self.values.update(int(part[0]) for a in self.amounts for part in self._parts_of(a))

    def _values_of(self, amount: _Amount) -> list[Decimal | int]:
        """In "2 to 3 million", a scale word also serves a number that it does not follow."""
        scales = self.scales if amount.scale == 1 else {amount.scale}
        if _SHORT_SCALE.match(self.text, amount.end):
            scales = scales | {1000, _MILLION, _BILLION, 10**12}
        return [] if amount.value is None else [amount.value * scale for scale in scales]

    def _parts_of(self, amount: _Amount) -> list[re.Match[str]]:
        """The runs of digits of an amount that may be a time, a date or several numbers."""
        if amount.scale > 1 or not (amount.value is None or _DIVISIBLE.search(amount.digits)):
            return []
        return list(_DIGITS.finditer(self.text, amount.start, amount.end))

    def has(self, value: Decimal | int, in_digits: bool) -> bool:
        """Whether the text has a value: in digits, or else as a word, Roman numeral or month."""
        if value in self.values or in_digits or value != (whole := int(value)):
            return value in self.values
        roman = (
            rf"\b{'X' * (whole // 10)}{_ROMAN[whole % 10]}(?:e|ème)?\b" if 0 < whole < 40 else ""
        )
        return bool(
            (whole > 1 and whole in self.scales)
            or (roman and re.search(roman, self.text))
            or in_words(whole, self.language).search(self.text)
            or (1 <= whole <= 12 and _month(whole, self.language).search(self.text))
        )

    def has_part(self, part: re.Match[str], in_digits: bool) -> bool:
        """Whether the text has a run of digits from another text, or a number that equals it."""
        value, start, end = int(part[0]), *part.span()
        before, after = part.string[max(0, start - 4) : start], part.string[end : end + 12]
        if value == 0 and re.search(r"\d\s?[:.,h]\s?$", before):
            return True  # 11:00 is "11 Uhr".
        if value == 1 and re.match(r"[\s-]?[^\W\d]", after) and not in_digits:
            return True  # An article, or the noun's singular, says it.
        return any(self.has(v, in_digits) for v in (value, *_equivalents(value, before, after)))

    def lost_in(self, other: "_Numbers", in_digits: bool = False) -> Iterator[_Amount]:
        """The amounts whose values another text lacks. With `in_digits`, words do not count."""
        for amount in self.amounts:
            _, _, _, value, scale = amount
            values, parts = self._values_of(amount), self._parts_of(amount)
            if not other.values.isdisjoint(values):
                continue
            if parts and all(other.has_part(part, in_digits) for part in parts):
                continue
            # The scale may be anywhere, or have a word that CLDR does not list for the language.
            is_unlisted = scale < _MILLION or not _word_for(scale, value, other.language)
            if value and (scale in other.scales or is_unlisted):
                values.append(value)
            if not any(other.has(value, in_digits) for value in values):
                yield amount


def _repair(lost: _Amount, written: _Amount, language: str | None) -> tuple[int, int, str] | None:
    """The edit for a number that has the wrong scale word, or a few wrong digits."""
    digits_end = written.start + len(written.digits)
    if lost.scale == written.scale:
        likeness = SequenceMatcher(None, lost.digits[:50], written.digits[:50]).ratio()
        return (written.start, digits_end, lost.digits) if likeness >= 0.5 else None
    word = _word_for(lost.scale, lost.value, language)
    is_certain = word and lost.value == written.value and written.scale >= _MILLION
    return (digits_end, written.end, f" {word}") if is_certain else None


def mismatches(
    source: str, target: str, languages: tuple[str | None, str | None]
) -> list[Mismatch]:
    """The numbers that a translation has lost, changed or made up."""
    is_same = sorted(NUMBER.findall(source)) == sorted(NUMBER.findall(target))
    if is_same and not MAY_BE_SCALE.search(source):
        return []
    read, written = _Numbers(source, languages[0]), _Numbers(target, languages[1])
    new = list(written.lost_in(read))
    # Beside a number from nowhere, a word such as "un" or "May" is no proof that one was kept.
    lost, found = list(read.lost_in(written, in_digits=bool(new))), []
    for amount in lost:
        suspects = [other for other in new if other.value == amount.value or len(lost + new) == 2]
        repair = _repair(amount, suspects[0], languages[1]) if len(suspects) == 1 else None
        are_digits_kept = repair and suspects[0].value == amount.value
        span = amount.start, amount.start + len(amount.digits)
        found.append(Mismatch(None if are_digits_kept else span, repair))
    # "Two billion" has no digits, and "dos billones" is still a thousand times as many.
    ours, theirs = ([w for w in side.scale_words if w[0] >= _BILLION] for side in (read, written))
    is_false_friend = len(ours) == len(theirs) == 1 and ours[0][0] not in written.scales
    if is_false_friend and not (lost or written.amounts):
        word = _word_for(ours[0][0], None, languages[1])
        found += [Mismatch(None, (*theirs[0][1], word))] if word else []
    # A small or a round number may come from words such as "a decade" or "half a million".
    is_made_up = any(amount.value and amount.value > 31 and amount.value % 5 for amount in new)
    return found or ([Mismatch(None)] if is_made_up else [])
