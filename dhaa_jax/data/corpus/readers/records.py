"""Records keyed by language, as in JSON Lines, TMX and TFDS."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from dhaa_jax.data.corpus.columns import column_numbers, find, language_columns, pick
from dhaa_jax.data.corpus.corpus import Corpus
from dhaa_jax.errors import DhaaError
from dhaa_jax.text.files.reading import MAX_NESTING
from dhaa_jax.text.languages import Langs

Record: TypeAlias = tuple[str, Mapping[str, Any]]
"""Where a record is in its file, for messages, and its texts by language or key."""


def _text(value: Any, key: str, place: str) -> str:
    if not isinstance(value, str | None):
        raise DhaaError(f"{place}: '{key}' holds a {type(value).__name__}, not text")
    try:
        (value or "").encode()
    except UnicodeEncodeError:
        raise DhaaError(f"{place}: '{key}' holds half of a surrogate pair") from None
    return value or ""


def read_records(records: Iterable[Record], corpus: Corpus, langs: Langs | None) -> None:
    """Add each record's pair. Without `langs`, the first complete record sets the direction."""
    named = None if column_numbers(langs) else langs
    keys_for: dict[tuple[str, ...], Langs | None] = {}

    def choose(names: tuple[str, ...], place: str) -> Langs | None:
        """The source's and the target's key among a record's keys; None if it lacks one."""
        wanted = named or corpus.langs
        if len(names) < 2 or (wanted and not all(find(names, name) for name in wanted)):
            return None
        if wanted and not langs and len(language_columns(names)) > 2:
            wanted = None  # With a third language, `pick` asks for --langs.
        source, target = pick(names, wanted or langs, place)
        corpus.langs = corpus.langs or (names[source], names[target])
        return names[source], names[target]

    for place, record in records:
        if isinstance(record.get("translation"), Mapping):
            record = record["translation"]
        names = tuple(record)
        if names not in keys_for:
            keys_for[names] = choose(names, place)
        if keys := keys_for[names]:
            corpus.add(*(_text(record[key], key, place) for key in keys))
        elif corpus.keep_blank:
            corpus.add("", "")
        else:
            corpus.dropped["a language missing"] += 1
    if keys_for and not any(keys_for.values()):
        seen = ", ".join(list(dict.fromkeys(key for keys in keys_for for key in keys))[:12])
        both = " and ".join(named) if named else "a source and a target"
        raise DhaaError(f"{corpus.name}: no record holds both {both}; it has: {seen}")


def _too_deep(value: Any, levels_left: int = MAX_NESTING) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return levels_left == 0 or any(_too_deep(item, levels_left - 1) for item in inner)


def _unique(items: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(items)
    if len(record) < len(items):
        raise ValueError("a key is given twice")
    return record


def _decoded(text: str, place: str, expected: str) -> Any:
    """Parse JSON, keeping each number as the text in which it was written."""
    try:
        value = json.loads(text, parse_int=str, parse_float=str, object_pairs_hook=_unique)
        if text.count("{") + text.count("[") > MAX_NESTING and _too_deep(value):
            raise RecursionError
    except RecursionError:
        raise DhaaError(f"{place}: nested past the limit of {MAX_NESTING} levels") from None
    except ValueError as error:
        line = f", line {error.lineno}" if "\n" in text and hasattr(error, "lineno") else ""
        raise DhaaError(f"{place}{line}: {expected}: {getattr(error, 'msg', error)}") from None
    return value


def json_records(lines: Iterator[str], name: str) -> Iterator[Record]:
    """Yield the JSON object on each line that is not blank."""
    expected = "expected one JSON object on each line, or one array"
    for number, line in enumerate(lines, 1):
        if line.strip():
            place = f"{name}, line {number}"
            if not isinstance(record := _decoded(line, place, expected), dict):
                raise DhaaError(f"{place}: {expected}")
            yield place, record


def array_records(text: str, name: str) -> Iterator[Record]:
    """Yield the items of a JSON array, which are objects or [source, target] arrays."""
    for number, item in enumerate(_decoded(text, name, "bad JSON"), 1):
        place = f"{name}, item {number}"
        if isinstance(item, list) and len(item) == 2:
            item = {"source": item[0], "target": item[1]}
        if not isinstance(item, dict):
            raise DhaaError(f"{place}: expected an object, or an array of two texts")
        yield place, item
