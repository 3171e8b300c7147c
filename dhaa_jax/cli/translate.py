"""`dhaa translate`: lines from a file or a pipe to standard output, or else documents."""

import json
from collections import Counter
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from dhaa_jax.cli import options, process
from dhaa_jax.cli.terminal import say
from dhaa_jax.errors import DhaaError
from dhaa_jax.runtime import cores
from dhaa_jax.translation.streaming import LineFeed, input_lines

_LINES_PER_CORE = 2048


def _as_rows(record: Any, line: int) -> str:
    rows = (f"{line}\t{found['score']:.4f}\t{found['text']}" for found in record["n_best"])
    return "\n".join(rows) or f"{line}\t\t"


@options.translation_flags()
def command(
    model: options.ModelPath,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="By default, standard input.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Translate a document, whose suffix gives its format."),
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="text, po, xliff, srt, vtt, markdown, html, docx or json."
        ),
    ] = None,
    engine: options.EngineName = "auto",
    threads: options.Threads = None,
    n_best: Annotated[
        int | None,
        typer.Option(metavar="N", help="Print each line's N best, as line number, score and text."),
    ] = None,
    align: Annotated[
        bool, typer.Option("--align", help="With --json, add word alignments.")
    ] = False,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
    **search: Any,
) -> None:
    """Translate text, one line out for each line in; or a document."""
    if align and not as_json:
        raise DhaaError("--align adds to the records of --json; give both")
    if (document := out or format) and (as_json or n_best):
        raise DhaaError("--json and --n-best are for lines on standard output, not for a document")
    lines_in = () if document else input_lines(file, encoding or "utf-8")
    feed = LineFeed(lines_in, _LINES_PER_CORE * max(2, cores()))
    process.tune(threads)
    from dhaa_jax.translation.pipeline import Pipeline

    pipeline = Pipeline.load(model, engine=engine, threads=threads)

    def show(record: Any, line: int) -> str:
        if as_json:
            return json.dumps(record, ensure_ascii=False)
        return record["text"] if n_best is None else _as_rows(record, line)

    asked = options.given(**search, n_best=n_best, align=align)
    if document:
        from dhaa_jax.cli.documents import translate_document

        translate_document(pipeline, file, out, format, encoding, asked)
        return
    first, flagged, reasons = 1, 0, Counter[str]()
    # The empty chunk has bad options refused before any input is waited for.
    for lines in chain([[]], feed):
        shown = []
        for line, record in enumerate(pipeline.records(lines, **asked), first):
            for notice in record["notices"]:
                say(f"warning: line {line} {notice}")
            if record["flags"]:
                flagged += 1
                reasons.update(record["flags"])
            shown.append(show(record, line) + "\n")
        print("".join(shown), end="", flush=True)
        first += len(lines)
    if flagged:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
        say(f"Flagged {flagged:,} of {first - 1:,} lines ({counts}); --json shows which.")
