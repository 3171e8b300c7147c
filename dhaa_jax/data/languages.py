"""Recognising language names, and picking the source and target among named columns."""

import re
from collections.abc import Sequence
from typing import TypeAlias

from dhaa_jax.errors import DhaaError

Langs: TypeAlias = tuple[str, str]

_NAMES = """
source src input original from source_text src_text source_sentence text sentence
target tgt trg output translation to target_text tgt_text target_sentence reference translated
af afr afrikaans | am amh amharic | ar ara arabic | bg bul bulgarian | bn ben bengali
ca cat catalan català | cs ces cze czech čeština | cy cym welsh | da dan danish dansk
de deu ger german deutsch | el ell greek | en eng english | eo epo esperanto
es spa spanish español espanol | et est estonian | eu eus basque | fa fas pes persian farsi
fi fin finnish suomi | fr fra fre french français francais | ga gle irish | gl glg galician
gu guj gujarati | ha hau hausa | he heb hebrew | hi hin hindi | hr hrv croatian
hu hun hungarian magyar | id ind indonesian | is isl icelandic | it ita italian italiano
ja jpn japanese 日本語 | kk kaz kazakh | km khm khmer | ko kor korean 한국어 | la lat latin
lt lit lithuanian | lv lav latvian | mr mar marathi | ms msa malay | ne nep nepali
nl nld dut dutch nederlands | no nb nor nob norwegian norsk | pl pol polish polski
pt por portuguese português | ro ron romanian română | ru rus russian русский
sk slk slovak | sl slv slovenian | sq sqi albanian | sr srp serbian | sv swe swedish svenska
sw swa swahili | ta tam tamil | te tel telugu | th tha thai | tl tgl tagalog
tr tur turkish türkçe | uk ukr ukrainian українська | ur urd urdu | vi vie vietnamese
yo yor yoruba | zh zho chi cmn chinese mandarin 中文 | zu zul zulu
"""
_CODES = {name: names[0] for names in map(str.split, re.split(r"[|\n]", _NAMES)) for name in names}
_QUALIFIED = re.compile(
    r"(\w+?)(?:[-_](?:[a-z]{2,4}|\d{3}))*(?:[ _](?:text|sentence))?(?: \(.*\))?"
)


def _fold(name: str) -> str:
    return name.strip().casefold()


def language(name: str) -> str | None:
    """`es` for `es`, `es-MX`, `spa` or `Spanish`; `source` or `target` for words like them."""
    folded = _fold(name)
    match = _QUALIFIED.fullmatch(folded) if len(folded) < 40 else None
    return _CODES.get(folded) or (_CODES.get(match[1]) if match else None)


def source_language(langs: Langs | None) -> str | None:
    """The source's two-letter code, if its name is that of a language."""
    code = language(langs[0]) if langs else None
    return None if code in ("source", "target") else code


def find(names: Sequence[str], wanted: str) -> list[int]:
    """Where `wanted` stands in `names`: as written or, failing that, as a language."""
    exact = [i for i, name in enumerate(names) if _fold(name) == _fold(wanted)]
    code = language(wanted)
    return exact or [i for i, name in enumerate(names) if code and language(name) == code]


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
