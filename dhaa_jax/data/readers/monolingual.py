"""Text in one language, where a corpus could also have been given."""

from itertools import islice
from pathlib import Path

from dhaa_jax.data.readers import STRUCTURED
from dhaa_jax.text.files import open_file, read_lines


def source_lines(spec: str, encoding: str, most: int) -> list[str] | None:
    """The first filled lines of a text file that has no columns; None for anything else."""
    if not (path := Path(spec).expanduser()).is_file():
        return None
    with open_file(path) as (stream, name, suffix):
        if suffix in STRUCTURED:
            return None
        lines = list(islice(filter(str.strip, read_lines(stream, name, encoding)), most))
    return None if 2 * sum("\t" in line.strip() for line in lines) >= len(lines) else lines
