"""Checking the model's output for what went to it as it was written. Nothing here edits text."""

import re
import unicodedata
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from typing import NamedTuple, TypeAlias

from dhaa_jax.text import numbers
from dhaa_jax.text.language_data import words_for_symbol
from dhaa_jax.text.words import LETTERS, UNSPACED
from dhaa_jax.translation.protect.markup import Protected

Pair: TypeAlias = tuple[str | None, str | None]

_SYMBOLS, _CURRENCIES = r"$%#+=*~°§©®±×÷£¥¢\[\]‰₠-₿←-⯿", "$€£¥₹₽₩"
_SYMBOL = re.compile(rf"[{_SYMBOLS}−-](?:(?<![−-])|(?<![\w)%°-].)(?=\d))")
# A source with none of this, and an output with no digit or currency, can only have
# the wrong scale word, as in "two billion".
_CHECKED = re.compile(rf"[\dA-Z({_SYMBOLS}](?:(?<![A-Z])|(?<=[A-Za-z].))")
_COUNTED = re.compile(rf"[\d{_CURRENCIES}]")
_UNIT = re.compile(r"(\d+)\s?([kcmµμ]?[mglL]|°[CF]|[KMGT]B|[kMG](?:Wh?|Hz)|mph|km/h|lbs?|oz|ft)")
_WHOLE_UNIT = re.compile(rf"{_UNIT.pattern}(?![\w'’]| ?/)")
# An acronym, or a name with capitals or digits inside it, such as DDoS or H2O.
_ACRONYM = re.compile(r"(?a)\b(?:[A-Z]{4,5}\b|(?=[A-Z]*[a-z\d])[A-Za-z]+[A-Z\d]\w*)")
_OTHER_SCRIPT = "[\u0370-\u1fff\u3000-\ud7ff]"  # slow to compile, and seldom needed
# Every language's quotes, and the dash with which some open speech.
_ANY_QUOTE = re.compile("[\"'«»‘-‟‹›〈-』＂—]")
# A single quote inside a word is an apostrophe, and is left out.
_SOURCE_QUOTE = re.compile(r"[\"«»“”„]|(?<!\w)['‘]|['’](?!\w)")
_MISSPELLED = 0.8  # the likeness from which a word is a failed copy, and not a translation
# What a stand-in takes the place of: "$1,500", "25 °C" or "C++", and a whole time, date or range.
_IN_TOKEN = rf"""[^\s{UNSPACED}\uac00-\ud7af\x01\x02,.:;!?()"“”«»]"""
_TOKEN = rf"(?:{_IN_TOKEN}|(?<=\d)(?:[,.:](?=\d)|\s(?=[°%€])))+"
_WHOLE_NUMBER = rf"(?:{numbers.NUMBER.pattern})(?:[-:/]\d+)*"
# The shares of copied words from which a source may be in the target language, and is an echo.
SUSPICIOUS_SHARE, ECHO_SHARE = 0.3, 0.8


class Fault(NamedTuple):
    """Something wrong with an output, and the flag that it gets if it stays wrong.

    `span` is the part of the source that a stand-in could bring through. `repair` is a stretch of
    the output and its replacement, where there is no doubt about those. A fault that `is_mended`
    leaves no doubt of the translation.
    """

    flag: str
    span: Protected | None = None
    repair: tuple[int, int, str] | None = None
    is_mended: bool = False


def _around(pattern: str, source: str, at: int) -> Protected | None:
    """The match of a pattern that holds an offset, as a span."""
    found = next((m for m in re.finditer(pattern, source) if m.start() <= at < m.end()), None)
    is_number = found and not found[0][0].isalpha() and any(map(str.isdigit, found[0]))
    return found and Protected(*found.span(), "number" if is_number else "literal", found[0])


def _folded(text: str) -> str:
    """The text in lower case, with no accents, spaces or wide forms."""
    return re.sub(r"[\s\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.lower()))


@cache
def _stems(symbol: str, language: str | None) -> list[str]:
    return [_folded(word) for word in (symbol, *words_for_symbol(symbol, language))]


def _has_symbol(symbol: str, text: str, language: str | None) -> bool:
    if symbol in text or any(map(_folded(text).__contains__, _stems(symbol, language))):
        return True
    return symbol in "-−" and bool(numbers.in_words(-1, language).search(text))


def _is_unbalanced(text: str) -> bool:
    return text.count("(") + text.count("（") != text.count(")") + text.count("）")


def _symbol_faults(source: str, given: str, output: str, languages: Pair) -> Iterator[Fault]:
    for found in _SYMBOL.finditer(source):
        symbol, at = found[0], found.start()
        # Beside a number these are words, too many to list: "#1", "~5", "50+" and "§ 3".
        is_word = symbol in "#~+§×=" and re.search(r"\d", source[max(0, at - 2) : at + 3])
        if symbol in given and not (is_word or _has_symbol(symbol, output, languages[1])):
            bracket = Protected(at, at + 1, "note", symbol) if symbol in "[]" else None
            yield Fault("symbol", bracket or _around(_TOKEN, source, at))
    if _is_unbalanced(output) and not _is_unbalanced(given):
        marks = re.finditer("[()]", source)
        yield from (Fault("symbol", Protected(*mark.span(), "note", mark[0])) for mark in marks)
    for symbol in _CURRENCIES:
        if languages[0] and symbol in output and not _has_symbol(symbol, source, languages[0]):
            yield Fault("symbol")
    for found in _WHOLE_UNIT.finditer(source):
        number, unit = found[1], found[2].lower().removesuffix("s")
        written = {
            u.lower().removesuffix("s") for n, u in _WHOLE_UNIT.findall(output) if n == number
        }
        is_cut = len(found[2]) > 2 and re.search(rf"{number}\s?{found[2][1:]}\b", output)
        if is_cut or (written and unit not in written):
            yield Fault("symbol", _around(rf"(?:\d+[.,])*{_UNIT.pattern}\b", source, found.start()))


def _quote_faults(source: str, given: str, output: str) -> list[Fault]:
    """Quotes may change their form, but not vanish.

    Other scripts' languages, such as Russian and Arabic, quote names that a translation does not.
    """
    if given.count('"') < 2 or _ANY_QUOTE.search(output) or re.search(_OTHER_SCRIPT, source):
        return []
    marks = _SOURCE_QUOTE.finditer(source)
    return [Fault("symbol", Protected(*mark.span(), "note", mark[0])) for mark in marks]


def _acronym_faults(source: str, given: str, output: str) -> Iterator[Fault]:
    """A translation such as OTAN for NATO is no fault, and a near miss such as HTP for HTTP is."""
    for found in _ACRONYM.finditer(source):
        word = found[0].lower()
        if found[0] not in given or word in re.sub(r"[\s.-]", "", output.lower()):
            continue
        # A word such as H2O is never translated, unless into another script.
        is_code = len(word) > 3 and not word.isalpha() and not re.search(_OTHER_SCRIPT, output)
        new = (w.lower() for w in re.findall(r"(?a)\w+", output) if w not in source)
        # The same letters in another order, or more letters, make a translated acronym.
        suspects = [w for w in new if sorted(w) != sorted(word) and len(w) <= len(word)]
        if is_code or get_close_matches(word, suspects, 1, _MISSPELLED):
            yield Fault("symbol", Protected(*found.span(), "name", found[0]))


def find_faults(source: str, given: str, output: str, languages: Pair) -> list[Fault]:
    """The numbers, symbols, quotes, units and acronyms that an output has lost or got wrong.

    `source` has its protected spans masked, and `given` is its template; see `Draft`.
    """
    faults = _quote_faults(source, given, output)
    if _CHECKED.search(source) or _COUNTED.search(output):
        faults += _symbol_faults(source, given, output, languages)
        faults += _acronym_faults(source, given, output)
    elif not numbers.MAY_BE_SCALE.search(source):
        return faults
    for span, repair in numbers.mismatches(source, output, languages):
        lost = span and _around(_WHOLE_NUMBER, source, span[0])
        faults.append(Fault("repaired", lost, repair, True) if repair else Fault("number", lost))
    return faults


def copied_share(source: str, output: str) -> float:
    """The share of a source's lower-case words that the output has too. Names say nothing."""
    shared = set(source.split()).intersection(output.split())
    if len(shared) < SUSPICIOUS_SHARE * source.count(" ") or not shared:
        return 0.0
    words = set(filter(str.islower, LETTERS.findall(source)))
    if len(words) < 2:
        return SUSPICIOUS_SHARE if words and source == output else 0.0
    return len(words.intersection(LETTERS.findall(output))) / len(words)
