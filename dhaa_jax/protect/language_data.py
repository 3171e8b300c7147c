"""What we know about particular languages and Babel does not.

A language that is missing here loses only the rule that needs the list.
"""

import re
from functools import cache

_NEGATIONS = {
    "ca": "no|mai|ni|cap|res|ningú|sense|tampoc",
    "da": "ikke|aldrig|ingen|intet|hverken|uden",
    "de": r"nicht|nichts|nie|niemals|niemand\w*|nirgend\w+|kein\w*|weder|ohne|nein",
    "en": r"not|no|never|none|nothing|nobody|nowhere|neither|cannot|without|\w+n['’]t",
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
CALENDAR_WORDS = _words(
    "Monday Tuesday Wednesday Thursday Friday Saturday Sunday January February March April May "
    "June July August September October November December"
)
# In capitals, these are far more often acronyms than the word with emphasis.
ACRONYMS_LIKE_WORDS = _words("US IT WHO UN AIDS ID LED RAM SAT ASAP")
SMALL_TITLE_WORDS = _words(
    "a an the and or nor but as at by for from in into of off on per to up via vs with"
)
SENTENCE_STARTERS = _words(
    "The A An I You He She It We They This That These There Then But And If Please Do After"
)
EXPANSIONS = {"e.g.": "for example", "i.e.": "that is"}
STREET_ADDRESS = re.compile(
    r"""(?:\ [A-Z][\w'’]*\.?){1,4}?
    \ (?:(?:St|Rd|Ave|Blvd|Ln|Dr)\b(?:\.(?=[, ]))? | (?:Street|Road|Avenue|Boulevard|Lane|Drive|Way
        |Place|Square|Court|Terrace|Crescent|Close|Gardens|Parkway|Highway)\b)
    (?:\ [NSEW]{1,2}\b)? (?:,?\ (?:Apt\.?|Apartment|Suite|Unit|Flat)\ \#?\w{1,6}\b)?""",
    re.VERBOSE,
)
# Where the source spells one of these out, a translation may have digits or the sign.
NUMBER_WORD = re.compile(
    r"\b(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|twent|thirt"
    r"|fort[yi]|fift|hundred|thousand|dozen|first|second|third|half|noon|midnight)",
    re.IGNORECASE,
)
SIGNS = {"%": r"per ?cent", "$": "dollar", "€": "euro", "£": "pound", "°": "degree"}
_AUXILIARY = "(?:am|is|are|was|were|does|did|do(?! it)|can|could|will|would|should)"
QUESTION = re.compile(
    rf"(?:who|what|where|when|why|how|which)(?:'s|(?: \w+){{0,2}} {_AUXILIARY})\b"
    rf"|{_AUXILIARY} (?:I|you|he|she|it|we|they|there)\b",
    re.IGNORECASE,
)
