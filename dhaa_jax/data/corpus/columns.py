"""Picking the source and the target among a corpus's named columns or keys."""

from collections.abc import Sequence

from dhaa_jax.errors import DhaaError
from dhaa_jax.text.files.reading import ReadError
from dhaa_jax.text.languages import ROLES, Langs, language


def _fold(name: str) -> str:
    return name.strip().casefold()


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
    found, asked = _variant(name), _variant(wanted)
    return all(found[kind] == asked[kind] for kind in found.keys() & asked.keys())


def find(names: Sequence[str], wanted: str) -> list[int]:
    """The indices of the names that equal `wanted` or, if none does, that name its language.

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
    # `id` and `no` are languages too, but beside two other languages they number the rows.
    spoken = [i for i, code in enumerate(codes) if code and code not in ROLES]
    unambiguous = [i for i in spoken if codes[i] not in ("id", "no")]
    roles = [i for role in ROLES for i, code in enumerate(codes) if code == role]
    for columns in (unambiguous, roles, spoken):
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
        remedy = "name the source and target with --langs"
        raise ReadError(f"{place}: ", remedy, f"; it has: {listed}")
    return columns[0], columns[1]
