"""Reading rows from spreadsheets, and records from Parquet files."""

import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from dhaa_jax.data.corpus.readers.records import Record
from dhaa_jax.data.corpus.readers.tables import Row
from dhaa_jax.errors import DhaaError, extra
from dhaa_jax.text.files.reading import check_unpacked_size


def _as_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).upper()
    return f"{value:.15g}" if isinstance(value, int | float) else value


def sheet_rows(stream: IO[bytes], name: str) -> Iterator[Row]:
    """Yield the rows of a workbook, which may have only one sheet that is not empty."""
    calamine = extra("python_calamine", "sheets", f"{name}: reading a spreadsheet")
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(stream) as archive:
        members = archive.infolist()
        sizes = sum(m.file_size for m in members), sum(m.compress_size for m in members)
        check_unpacked_size(Path(name), *sizes)
    stream.seek(0)
    try:
        book = calamine.load_workbook(stream)
        sheets = [sheet for sheet in map(book.get_sheet_by_name, book.sheet_names) if sheet.height]
    except calamine.CalamineError as error:
        raise DhaaError(f"{name}: damaged, or not a spreadsheet: {error}") from None
    if len(sheets) > 1:
        listed = ", ".join(sheet.name for sheet in sheets[:10])
        raise DhaaError(f"{name}: several sheets are filled ({listed}); save the one to read alone")
    for sheet in sheets:
        for number, cells in enumerate(sheet.to_python(), sheet.start[0] + 1):
            yield number, [str(_as_text(cell)) for cell in cells]


def parquet_records(stream: IO[bytes], name: str) -> Iterator[Record]:
    """Yield each row of a Parquet file as {column name: value}."""
    import pyarrow.parquet  # it comes with TensorFlow Datasets

    try:
        batches = pyarrow.parquet.ParquetFile(stream).iter_batches(10_000)
        rows = (row for batch in batches for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield f"{name}, row {number}", {key: _as_text(value) for key, value in row.items()}
    except (pyarrow.ArrowException, OSError) as error:
        raise DhaaError(f"{name}: damaged, or not Parquet: {str(error)[:200]}") from None
