"""Language tags, and recognising a language in the name of a column or a file."""

import re
from contextlib import suppress
from functools import cache, lru_cache
from typing import TypeAlias

Langs: TypeAlias = tuple[str, str]

ROLES = {
    "source": "source src input original from source_text src_text source_sentence text sentence",
    "target": "target tgt trg output translation to target_text tgt_text target_sentence "
    "reference translated",
}
# Column names are matched against these codes only, since nearly every short word is the code of
# some language, as `ts` and `nr` are.
_LANGUAGES = """
af am ar bg bn ca cs cy da de el en eo es et eu fa fi fr ga gl gu ha he hi hr hu id is it ja kk km
ko la lt lv mr ms ne nl no pl pt ro ru sk sl sq sr sv sw ta te th tl tr uk ur vi yo zh zu
"""
# These codes are standard tags as they stand, so they need no langcodes, which is slow to load.
_PLAIN_TAGS = frozenset(_LANGUAGES.split()) - {"tl"}
# These languages have the same script in every region.
_WITH_REGION = re.compile(r"\A(de|en|es|fr|it|nl|pt)[-_][A-Za-z]{2}\Z")
_WITH_AUTONYM = "ca cs da de es fi fr hu it ja ko nl no pl pt ro ru sv tr uk zh"
_ALIASES = {
    "bn": "bengali",
    "cs": "cze",
    "de": "ger",
    "es": "espanol",
    "fa": "pes farsi",
    "fr": "fre francais",
    "nl": "dut",
    "no": "nb nob",
    "tl": "tagalog",
    "zh": "chi cmn mandarin",
}
_FILLER = re.compile("(?:text|sentence|word|phrase|translation|term|segment)s?")
_SPEAKERS = 100_000
_LOCALE = re.compile(
    r"([a-z]{2,3})(?:[-_](?:[A-Z][a-z]{3}|[A-Za-z]{2}|\d{3}|han[st]|latn))*(?:@\w+)?"
)
_THREE_LETTER_LOCALES = "ast", "ceb", "ckb", "dsb", "fil", "haw", "hsb", "kab", "nds", "yue"
_SCRIPT_MODIFIERS = {"latin": "Latn", "latn": "Latn", "cyrillic": "Cyrl", "devanagari": "Deva"}
_QUALIFIED = re.compile(
    r"(\w+?)(?:[-_](?:[a-z]{2,4}|\d{3}))*(?:[ _](?:text|sentence))?(?: \(.*\))?"
)


@cache
def _codes() -> dict[str, str]:
    """The code or role for each known name: ISO 639 codes, English names, autonyms and aliases."""
    from langcodes import Language

    codes = {name: code for code, names in (ROLES | _ALIASES).items() for name in names.split()}
    for code in _LANGUAGES.split():
        known = Language.get(code, normalize=False)
        names = [code, known.to_alpha3(), known.display_name("en")]
        names += [known.autonym()] if code in _WITH_AUTONYM.split() else []
        codes |= {name.casefold(): code for name in names}
    return codes


def _fold(name: str) -> str:
    return name.strip().casefold()


@lru_cache(1024)
def _by_english_name(word: str) -> str | None:
    """The code of a widely spoken language. Rare ones have misleading names, such as Even."""
    from langcodes import find

    with suppress(LookupError):
        found = find(word, language="en")
        if _fold(found.display_name()) == word and found.speaking_population() >= _SPEAKERS:
            return found.language
    return None


def language(name: str) -> str | None:
    """Guess what a column holds from its name: a language's code, `source`, `target` or None.

    `es`, `es-MX`, `spa`, `Spanish` and `spanish_text` all give `es`.
    """
    folded = _fold(name)
    if len(folded) >= 40:
        return None
    match = _QUALIFIED.fullmatch(folded)
    if match and match[1] in _PLAIN_TAGS:
        return match[1]
    if code := _codes().get(folded) or (_codes().get(match[1]) if match else None):
        return code
    words = [word for word in re.split(r"[ _/-]+", folded) if not _FILLER.fullmatch(word)]
    if len(words) != 1:
        return None
    word = words[0]
    code = _codes().get(word) or (_by_english_name(word) if len(word) > 3 else None)
    # In a phrase such as "no words", a short word is no language's code.
    return None if " " in folded and len(word) <= 3 else code


@lru_cache(1024)
def language_tag(name: str) -> str | None:
    """The standard BCP 47 tag for any tag, gettext locale or language name, or else None.

    `pt_BR` gives `pt-BR`, `sr@latin` gives `sr-Latn`, and `Spanish` gives `es`.
    """
    if not name or name in _PLAIN_TAGS:
        return name or None
    from langcodes import Language, tag_is_valid

    locale, _, modifier = name.strip().partition("@")
    tag, code = locale.partition(".")[0].replace("_", "-"), language(name)
    if code in ROLES and _fold(name) != "to":  # which is also Tongan
        return None
    if len(tag) > 40 or not (tag.isascii() and tag_is_valid(tag)):
        return code
    parsed = Language.get(tag)
    if script := _SCRIPT_MODIFIERS.get(modifier.lower()):
        parsed = parsed.update_dict({"script": script})
    return parsed.to_tag() if parsed.language else None


def known_language(name: str) -> str | None:
    """The tag that a file's name or a key spells, if software is commonly translated into it.

    This is stricter than `language_tag`, since words such as `app` and `new` are valid tags too.
    """
    from babel.localedata import exists

    found = _LOCALE.fullmatch(name)
    if not found or not (exists(found[1]) or found[1] in ("iw", "tl")):
        return None
    plain_word = len(name) == 3 and name not in _THREE_LETTER_LOCALES
    return None if plain_word else language_tag(name)


@lru_cache(1024)
def same_language(first: str, second: str) -> bool:
    """Whether two tags or names mean the same language in the same script, in any regions."""
    first, second = (_WITH_REGION.sub(r"\1", name) for name in (first, second))
    if first in _PLAIN_TAGS and second in _PLAIN_TAGS:
        return first == second
    from langcodes import Language

    def identity(tag: str) -> tuple[str | None, str | None]:
        parsed = Language.get(tag).prefer_macrolanguage()
        return language(parsed.language or "") or parsed.language, parsed.maximize().script

    tags = language_tag(first), language_tag(second)
    return tags[0] is not None and tags[1] is not None and identity(tags[0]) == identity(tags[1])


def source_language(langs: Langs | None) -> str | None:
    """The source's ISO 639 code, if its name is that of a language."""
    name = langs[0] if langs else ""
    code = language(name) or (known_language(name) or "").partition("-")[0] or None
    return None if code in ROLES else code


@lru_cache(1024)
def general_code(code: str) -> str:
    """A code as published models have it: with no region, and a script only if that is unusual.

    `pt_br` gives `pt`, `zh_hans` gives `zh`, and `zh_tw` gives `zh_hant`.
    """
    from langcodes import Language

    if not (tag := language_tag(code)):
        return code
    parsed = Language.get(tag).prefer_macrolanguage()
    script, usual = parsed.maximize().script, Language.make(parsed.language).maximize().script
    return f"{parsed.language}" if script == usual else f"{parsed.language}_{script}".lower()
