"""`dhaa translate`."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from dhaa_jax.cli import options, process
from dhaa_jax.data.files import open_file, read_lines
from dhaa_jax.runtime.streaming import LineFeed


def _lines(file: Path | None, encoding: str) -> Iterator[str]:
    if file is None or str(file) == "-":
        # Not sys.stdin: Python cannot shut down while a thread is blocked reading that.
        with open(sys.stdin.fileno(), "rb", closefd=False) as stream:
            yield from read_lines(stream, "standard input", encoding)
    else:
        with open_file(file) as opened:
            yield from read_lines(opened.stream, opened.name, encoding)


def command(
    model: options.ModelPath,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="By default, standard input.")
    ] = None,
    beam: options.Beam = None,
    budget: options.Budget = None,
    heads: options.Heads = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Translate text: one line out for each line in."""
    feed = LineFeed(_lines(file, encoding or "utf-8"))
    process.tune()
    from dhaa_jax.runtime.engine import Engine
    from dhaa_jax.runtime.run_folder import RunFolder
    from dhaa_jax.runtime.translator import make_request, translate_lines

    engine = Engine(RunFolder(model).load_model())
    request = make_request(engine.model, beam, budget, heads)

    def work(lines: list[str], first_line: int) -> str:
        results = translate_lines(engine, lines, request, as_json, first_line)
        if as_json:
            return "\n".join(json.dumps(r._asdict(), ensure_ascii=False) for r in results)
        return "\n".join(result.text for result in results)

    for text in feed.map(work):
        print(text, flush=True)
