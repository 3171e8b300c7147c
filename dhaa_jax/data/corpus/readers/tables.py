"""Rows of cells: finding the header, and the source's and the target's column."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import TypeAlias

from dhaa_jax.data.corpus.columns import column_numbers, find, language_columns, pick
from dhaa_jax.data.corpus.corpus import Corpus
from dhaa_jax.errors import DhaaError, warn
from dhaa_jax.text.files.reading import ONLY_CR, ReadError
from dhaa_jax.text.languages import Langs

Row: TypeAlias = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""

LOOK_AHEAD = 50
_ENOUGH_ROWS = 5
_ATTRIBUTION = re.compile(r"CC[- 0]")


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_comment(cells: list[str]) -> bool:
    return "".join(cells[:1]).startswith("# ")


def _is_header(cells: list[str], langs: Langs | None) -> bool:
    if langs and all(find(cells, wanted) for wanted in langs):
        return True
    return bool(language_columns(cells))


def find_header(head: list[Row], langs: Langs | None) -> int | None:
    """The header row's index. Only comments, and titles of one cell, may stand above it."""
    for index, (_, cells) in enumerate(head):
        if _is_header(cells, langs):
            return index
        if _filled(cells) > 1 and not _is_comment(cells):
            break
    return None


def usual_width(head: list[Row]) -> tuple[int, int]:
    """The commonest width of two cells or more, and how many rows have it."""
    widths = Counter(len(cells) for _, cells in head if len(cells) > 1 and _filled(cells))
    return min(widths.items(), key=lambda item: (-item[1], item[0]), default=(2, 0))


def _text_columns(rows: list[list[str]]) -> list[int]:
    """The columns that hold sentences, and not numbers, attributions or one-word keys."""
    columns = [[cell for cell in cells if cell.strip()] for cells in zip(*rows, strict=True)]
    lettered = [
        i
        for i, cells in enumerate(columns)
        if any(any(map(str.isalpha, c)) and not _ATTRIBUTION.match(c) for c in cells)
    ]
    spaced = [i for i in lettered if any(" " in cell.strip() for cell in columns[i])]
    keys = [i for i in lettered if i not in spaced and all(map(str.isascii, columns[i]))]
    return [i for i in lettered if i not in keys] if len(spaced) >= 2 else lettered


def _unnamed_columns(head: list[Row], langs: Langs | None, name: str) -> tuple[int, int]:
    """The source's and the target's column in a table with no header; the first two by default."""
    width, _ = usual_width(head)
    if column_numbers(langs):
        return pick([""] * width, langs, name)
    full = [cells for _, cells in head if len(cells) == width and _filled(cells) > 1]
    if full and (width > 2 or len(full) >= _ENOUGH_ROWS):
        text = _text_columns(full[1:] or full)
        listed = ", ".join(f"{i}: {cell[:20]!r}" for i, cell in enumerate(full[0][:12], 1))
        # Of two columns, one may be all numbers, unless they only count the rows.
        counted = [cells[0] for cells in full[1:5]] in (list("0123"), list("1234"), list("2345"))
        if text[:2] != [0, 1] and (width > 2 or counted):
            likely = ",".join(str(i + 1) for i in text[:2]) if len(text) > 1 else "2,3"
            raise ReadError(
                f"{name}: column {2 if 0 in text else 1} holds no sentences; ",
                f"pick the source and target columns by number, as in --langs {likely}",
                f". They begin {listed}",
            )
        if len(text) > 2:
            warn(f"{name}: columns 1 and 2 are taken; --langs picks others of {listed}")
    if langs:
        warn(
            f"{name} has no header that names {langs[0]} and {langs[1]}, so column 1 is taken as "
            f"{langs[0]} and column 2 as {langs[1]}; --langs 2,1 reads it the other way"
        )
    return 0, 1


def read_table(rows: Iterator[Row], corpus: Corpus, langs: Langs | None, separator: str) -> None:
    """Add a table's pairs. `separator` is for messages; only "tabs" allows extra cells in a row."""
    head = list(islice(rows, LOOK_AHEAD))
    if len(head) == 1 and len(head[0][1]) > 2 and "\r" in "".join(head[0][1]):
        raise DhaaError(f"{corpus.name}: {ONLY_CR}")
    header = find_header(head, langs)
    names = None
    if header is None:
        while head and _is_comment(head[0][1]) and _filled(head[0][1]) == 1:
            corpus.dropped["title or header"] += 1
            del head[0]
        width, _ = usual_width(head)
        source, target = _unnamed_columns(head, langs, corpus.name)
        corpus.langs = None if column_numbers(langs) else langs
    else:
        line, names = head[header]
        width, head = len(names), head[header + 1 :]
        source, target = pick(names, langs, f"{corpus.name}, line {line}")
        corpus.langs = names[source].strip(), names[target].strip()
        corpus.dropped["title or header"] += header + 1
    longer = []
    for line, cells in chain(head, rows):
        if cells == names:
            corpus.dropped["title or header"] += 1
            continue
        short = len(cells) <= max(source, target)
        extra = [c for c in cells[width:] if c.strip() and not _ATTRIBUTION.match(c)]
        if (extra and separator != "tabs") or (short and _filled(cells)):
            raise DhaaError(
                f"{corpus.name}, line {line}: expected {width} columns separated by {separator}, "
                f"found {len(cells)}"
            )
        if extra:
            longer.append(line)
        corpus.add(*(("", "") if short else (cells[source], cells[target])))
    if longer:
        warn(
            f"{corpus.name}: what follows column {width} is taken for a note and ignored, on "
            f"line {longer[0]} and {len(longer) - 1:,} more; a stray tab would look the same"
        )
