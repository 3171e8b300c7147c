"""Recognising language names, and picking the source and target among named columns."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import TypeAlias

from dhaa_jax.errors import DhaaError

Langs: TypeAlias = tuple[str, str]

_ROLES = {
    "source": "source src input original from source_text src_text source_sentence text sentence",
    "target": "target tgt trg output translation to target_text tgt_text target_sentence "
    "reference translated",
}
# A closed set: nearly every short word is some language's code, as the columns `ts` and `nr` are.
_LANGUAGES = """
af am ar bg bn ca cs cy da de el en eo es et eu fa fi fr ga gl gu ha he hi hr hu id is it ja kk km
ko la lt lv mr ms ne nl no pl pt ro ru sk sl sq sr sv sw ta te th tl tr uk ur vi yo zh zu
"""
_BY_OWN_NAME = "ca cs da de es fi fr hu it ja ko nl no pl pt ro ru sv tr uk zh"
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
_QUALIFIED = re.compile(
    r"(\w+?)(?:[-_](?:[a-z]{2,4}|\d{3}))*(?:[ _](?:text|sentence))?(?: \(.*\))?"
)


@cache
def _codes() -> dict[str, str]:
    """The code or role for each name: ISO 639's, English, a language's own, and a few others."""
    from langcodes import Language

    codes = {name: code for code, names in (_ROLES | _ALIASES).items() for name in names.split()}
    for code in _LANGUAGES.split():
        known = Language.get(code, normalize=False)
        names = [code, known.to_alpha3(), known.display_name("en")]
        names += [known.autonym()] if code in _BY_OWN_NAME.split() else []
        codes |= {name.casefold(): code for name in names}
    return codes


def _fold(name: str) -> str:
    return name.strip().casefold()


@lru_cache(1024)
def _by_english_name(word: str) -> str | None:
    """Any language with many speakers. Smaller ones have names such as Even and Male."""
    from langcodes import find

    with suppress(LookupError):
        found = find(word, language="en")
        if _fold(found.display_name()) == word and found.speaking_population() >= _SPEAKERS:
            return found.language
    return None


def language(name: str) -> str | None:
    """`es` for `es`, `es-MX`, `spa`, `Spanish` or `spanish_text`; or `source` or `target`."""
    folded = _fold(name)
    if len(folded) >= 40:
        return None
    match = _QUALIFIED.fullmatch(folded)
    if code := _codes().get(folded) or (_codes().get(match[1]) if match else None):
        return code
    words = [word for word in re.split(r"[ _/-]+", folded) if not _FILLER.fullmatch(word)]
    if len(words) != 1:
        return None
    word = words[0]
    code = _codes().get(word) or (_by_english_name(word) if len(word) > 3 else None)
    # In a phrase such as "no words", a short word is no language's code.
    return None if " " in folded and len(word) <= 3 else code


def _variant(name: str) -> dict[str, str]:
    """The script and the region that a language tag spells out, and the script that it implies."""
    from langcodes import Language, tag_is_valid

    tag = name.strip().replace("_", "-")
    if "-" not in tag or not tag_is_valid(tag):
        return {}
    parsed = Language.get(tag)
    subtags = {"script": parsed.maximize().script, "region": parsed.territory}
    return {kind: subtag for kind, subtag in subtags.items() if subtag}


def _matches(name: str, wanted: str) -> bool:
    if not (code := language(wanted)) or language(name) != code:
        return False
    ours, theirs = _variant(name), _variant(wanted)
    return all(ours[kind] == theirs[kind] for kind in ours.keys() & theirs.keys())


def source_language(langs: Langs | None) -> str | None:
    """The source's ISO 639 code, if its name is that of a language."""
    code = language(langs[0]) if langs else None
    return None if code in ("source", "target") else code


def find(names: Sequence[str], wanted: str) -> list[int]:
    """Where `wanted` stands in `names`: as written or, failing that, as a language.

    Two tags with different scripts or regions, such as zh-CN and zh-TW, do not match.
    """
    exact = [i for i, name in enumerate(names) if _fold(name) == _fold(wanted)]
    return exact or [i for i, name in enumerate(names) if _matches(name, wanted)]


def column_numbers(langs: Langs | None) -> tuple[int, int] | None:
    """The zero-based columns, if `langs` counts them as in `2,1`."""
    if langs and all(name.isdecimal() and int(name) > 0 for name in langs):
        return int(langs[0]) - 1, int(langs[1]) - 1
    return None


def language_columns(names: Sequence[str]) -> list[int]:
    """The columns named after a language or, without two of those, after a role."""
    codes = [language(name) for name in names]
    # `id` and `no` are languages too, but next to two others they count the rows.
    spoken = [i for i, code in enumerate(codes) if code not in (None, "source", "target")]
    plain = [i for i in spoken if codes[i] not in ("id", "no")]
    roles = [i for role in ("source", "target") for i, code in enumerate(codes) if code == role]
    for columns in (plain, roles, spoken):
        if len({_fold(names[i]) for i in columns}) >= 2:
            return columns
    return []


def pick(names: Sequence[str], langs: Langs | None, place: str) -> tuple[int, int]:
    """The source's and the target's index in `names`."""
    listed = ", ".join(name[:30] for name in names[:12])
    if numbers := column_numbers(langs):
        if max(numbers) >= len(names):
            raise DhaaError(f"{place}: --langs asks for column {max(numbers) + 1} of {len(names)}")
        return numbers
    if langs:
        source, target = (find(names, wanted) for wanted in langs)
        if len(source) != 1 or len(target) != 1 or source == target:
            raise DhaaError(f"{place}: --langs {','.join(langs)} does not pick two of: {listed}")
        return source[0], target[0]
    columns = language_columns(names) or range(len(names))
    if len(columns) != 2:
        raise DhaaError(f"{place}: name the source and target with --langs; it has: {listed}")
    return columns[0], columns[1]
