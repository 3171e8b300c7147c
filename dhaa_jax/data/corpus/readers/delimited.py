"""Tab-separated and CSV files, as rows of cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from dhaa_jax.data.corpus.corpus import Corpus
from dhaa_jax.data.corpus.readers.tables import (
    LOOK_AHEAD,
    Row,
    find_header,
    read_table,
    usual_width,
)
from dhaa_jax.errors import DhaaError, warn
from dhaa_jax.text.languages import Langs

# A spreadsheet puts a cell in quotes if it holds one, and doubles the quotes inside. `_ROW` matches
# such a row, and `_OPEN_ROW` one whose last cell goes on in the next line.
_QUOTED = r'"(?:[^"]|"")*+"'
_CELLS = rf'(?:(?:{_QUOTED}|[^"\t\n]*+)\t)*+'
_ROW = re.compile(rf'{_CELLS}(?:{_QUOTED}|[^"\t\n]*+)')
_OPEN_ROW = re.compile(rf'{_CELLS}"(?:[^"]|"")*+')
_ALL_QUOTED = re.compile(rf"(?:{_QUOTED}\t?)*+")
_DOUBLED = re.compile(r'[^\t]""|""[^\t]')
_MOST_LINES_IN_A_ROW = 100


def _quoted_like_a_spreadsheet(lines: Iterator[str], held: list[str], name: str, at: int) -> bool:
    """Whether the rest of a file, from line `at`, is quoted as spreadsheets quote cells.

    The lines that it reads are added to `held`. An ordinary corpus can quote a whole sentence, so
    the evidence must include a doubled quote, or quotes around every cell.
    """
    row, doubled, every = "", False, at == 1
    for line in lines:
        held.append(line)
        row = f"{row}\n{line}" if row else line
        if _ROW.fullmatch(row):
            doubled = doubled or bool(_DOUBLED.search(row))
            row, every = "", every and bool(_ALL_QUOTED.fullmatch(row))
        elif not _OPEN_ROW.fullmatch(row) or row.count("\n") > _MOST_LINES_IN_A_ROW:
            break
    if row and doubled:
        warn(
            f"{name}: quotes are kept as text, since line {at + len(held) - 1} is not quoted as "
            "a spreadsheet would, though earlier ones are"
        )
    return not row and (doubled or every)


def _tsv_rows(lines: Iterator[str], name: str) -> Iterator[Row]:
    held: list[str] = []
    number = 0
    for number, line in enumerate(lines, 1):
        if '"' in line:
            if _quoted_like_a_spreadsheet(chain([line], lines), held, name, number):
                yield from ((at + number - 1, row) for at, row in _csv_rows(held, "\t", name))
                return
            break
        yield number, line.split("\t")
    yield from enumerate((line.split("\t") for line in chain(held, lines)), number)


def read_tsv(lines: Iterator[str], corpus: Corpus, langs: Langs | None) -> None:
    """Add tab-separated pairs. A quote is text, unless the file is quoted as spreadsheets do."""
    read_table(_tsv_rows(lines, corpus.name), corpus, langs, "tabs")


def _csv_rows(lines: Iterable[str], delimiter: str, name: str) -> Iterator[Row]:
    # The csv module would end a row at a lone CR; here that is text, as in every other format.
    # NUL can stand in for it, because `read_lines` lets none through.
    ended = (line.replace("\r", "\0") + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=delimiter, strict=True, skipinitialspace=True)
    start = 1
    try:
        for cells in reader:
            yield start, [cell.replace("\0", "\r") for cell in cells]
            start = reader.line_num + 1
    except csv.Error as error:
        raise DhaaError(
            f"{name}, line {start}: bad CSV ({error}); look for a quote that is not closed, "
            "or not doubled inside a quoted cell"
        ) from None


def _delimiter(lines: list[str], langs: Langs | None, name: str) -> str:
    """The delimiter that reveals a header, or else splits most rows evenly, at best in two."""
    scores = {}
    for delimiter in ",;\t|":
        head: list[Row] = []
        with suppress(DhaaError):
            head.extend(_csv_rows(lines, delimiter, name))
        width, rows = usual_width(head)
        scores[delimiter] = (find_header(head, langs) is not None, rows, width == 2)
    first, second = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
    if scores[first] == scores[second] and scores[first][1]:
        raise DhaaError(
            f"{name}: either {first!r} or {second!r} could separate the columns; "
            "add a header row that names the languages"
        )
    return first


def read_csv(lines: Iterator[str], corpus: Corpus, langs: Langs | None) -> None:
    """Add the pairs of a spreadsheet's CSV, with commas, semicolons, tabs or bars."""
    head = list(islice(lines, LOOK_AHEAD))
    if head and (declared := re.fullmatch(r'sep=([^"\s]|\t)', head[0])):
        delimiter, head[0] = declared[1], ""
    else:
        delimiter = _delimiter(head, langs, corpus.name)
    rows = _csv_rows(chain(head, lines), delimiter, corpus.name)
    read_table(rows, corpus, langs, repr(delimiter))
