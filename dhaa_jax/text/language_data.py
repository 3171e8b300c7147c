"""What we know about particular languages and Babel does not, and the way to Babel.

A language that is missing here loses only the rule that needs the list.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from dhaa_jax.text.words import HAN, KANA

_NEGATIONS = {
    "ca": "no|mai|ni|cap|res|ningú|sense|tampoc",
    "da": "ikke|aldrig|ingen|intet|hverken|uden",
    "de": r"nicht|nichts|nie|niemals|niemand\w*|nirgend\w+|kein\w*|weder|ohne|nein",
    "en": r"not|no|never|none|nothing|nobody|nowhere|neither|cannot|without|\w++(?<=\wn)['’]t",
    "es": r"no|nunca|jamás|ni|nada|nadie|ning[uú]n[ao]?s?|tampoco|sin",
    "fr": r"ne|n(?=['’])|pas|non|jamais|rien|aucune?s?|ni|nul(?:le)?|personne|sans",
    "it": r"non|no|mai|né|niente|nulla|nessun[oa]?|neanche|nemmeno|senza",
    "nl": r"niet|niets|nooit|geen|niemand|nergens|noch|zonder|nee",
    "pl": r"nie|nigdy|nic|nikt|żad\w+|ani|bez",
    "pt": r"não|nunca|jamais|nem|nada|ninguém|nenhu(?:m|ma|ns|mas)|tampouco|sem",
    "ro": r"nu|n(?=-)|niciodată|nici\w*|nimic|nimeni|fără",
    "ru": r"не|нет|ни|нельзя|невозможно|никогда|никто|ничего|ничто|нигде|без",
    "sv": "inte|ej|aldrig|ingen|inget|inga|varken|utan|nej",
    "uk": r"не|ні|немає|ніколи|ніхто|нічого|без",
}
# These languages negate one clause with several words.
NEGATIVE_CONCORD = "ca", "es", "fr", "it", "pl", "pt", "ro", "ru", "uk"
CAPITALISES_NOUNS = "de", "lb"
# A text's length in characters, against that of the same text in English. Others are near 1.
USUAL_LENGTH = {"zh": 0.33, "ja": 0.43, "ko": 0.52, "he": 0.75, "ar": 0.86}
USUAL_LENGTH |= dict.fromkeys(("de", "el", "es", "fr"), 1.15)


@cache
def babel_locale(tag: str | None) -> Any:
    """Babel's locale for a language tag, or None if it has none."""
    from babel import Locale, UnknownLocaleError  # slow to import

    try:
        return Locale.parse(tag, sep="-") if tag else None
    except (UnknownLocaleError, ValueError):
        return None


PLURAL_CATEGORIES = "zero", "one", "two", "few", "many", "other"
# Models copy these numbers, where they would often spell out 2 or 3.
_SAMPLES = 1, 30, 25, 23, 22, *range(2, 120), 0, 1_000_000


@cache
def plural_samples(tag: str | None, ordinal: bool = False) -> dict[str, int | None]:
    """A whole number of each of a language's plural categories, where the category has one."""
    if not (locale := babel_locale(tag)):
        return {}
    rule = locale.ordinal_form if ordinal else locale.plural_form
    categories = (name for name in PLURAL_CATEGORIES if name in rule.tags or name == "other")
    return {name: sample_of(lambda n: rule(n) == name) for name in categories}  # noqa: B023


def sample_of(is_served: Callable[[int], bool]) -> int | None:
    """The best number for a model to read, of those that a plural form serves."""
    return next(filter(is_served, _SAMPLES), None)


_CURRENCY_CODES = {
    "$": "USD",
    "€": "EUR",
    "£": "GBP",
    "¥": "JPY",
    "₹": "INR",
    "₽": "RUB",
    "₩": "KRW",
}
_UNITS = {"%": ("concentr-percent",), "°": ("angle-degree", "temperature-celsius")}
_OTHER_FORMS = {"-": "−–", "−": "-–", "%": "٪", "°": "º", "[": "(【「〔", "]": ")】」〕", "¥": "元"}


def words_for_symbol(symbol: str, tag: str | None) -> list[str]:
    """The other forms of a symbol, and the stems of the words that a language has for it."""
    from babel.units import get_unit_name

    locale, code, stems = babel_locale(tag), _CURRENCY_CODES.get(symbol), []
    if locale:
        units = (get_unit_name(unit, "long", locale) for unit in _UNITS.get(symbol, ()))
        names = " ".join(filter(None, [code, locale.currencies.get(code), *units]))
        # In Chinese and Japanese the country's name comes first, as in 米ドル.
        stems = re.findall(rf"[{HAN}](?!\w)|[{KANA}]{{2}}(?!\w)", names)
        # A short word is taken for an article, unless it is in a script beyond Cyrillic.
        words = re.split(r"[\s-]", names)
        stems += (word[:4] for word in words if len(word) > 3 or word > "\u0530" or word == code)
    return [*stems, *_OTHER_FORMS.get(symbol, "")]


@cache
def negation_pattern(language: str | None) -> re.Pattern[str] | None:
    """Matches a language's negations in lower-case text, but not the "no." of "no. 5"."""
    words = _NEGATIONS.get(language or "")
    return re.compile(rf"\b(?:{words})\b(?!\.\s?\d)") if words else None


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The rest is English.
ABBREVIATED_TITLES = _words("Mr Mrs Ms Mx Dr Prof Rev Sen Rep Gov Gen Col Capt Lt Sgt St Mt")
TITLES = ABBREVIATED_TITLES | _words(
    "Miss Mister Sir Dame Lord Lady Doctor Professor President Minister Chancellor Secretary "
    "Senator Governor Mayor Judge Justice General Colonel Captain Sergeant Officer Inspector King "
    "Queen Prince Princess Pope Bishop Father Saint Uncle Aunt Chairman Director Commissioner "
    "Ambassador Coach"
)
# These have a capital and are no part of a name that stands beside them.
ALWAYS_CAPITALISED = _words(
    "I Monday Tuesday Wednesday Thursday Friday Saturday Sunday January February March April May "
    "June July August September October November December"
)
# In capitals, these are far more often acronyms than the word with emphasis.
ACRONYMS_LIKE_WORDS = _words("US IT WHO UN AIDS ID LED RAM SAT ASAP AM PM OK")
SMALL_TITLE_WORDS = _words(
    "a an the and or nor but as at by for from in into of off on per to up via vs with"
)
STREETS = _words("Street Road Avenue Boulevard Lane Drive Square Rd Ave")
_AUXILIARY = "(?:am|is|are|was|were|does|did|do(?! it)|can|could|will|would|should)"
QUESTION = re.compile(
    rf"(?:who|what|where|when|why|how|which)(?:'s|(?: \w+){{0,2}} {_AUXILIARY})\b"
    rf"|{_AUXILIARY} (?:I|you|he|she|it|we|they|there)\b",
    re.IGNORECASE,
)
