"""`dhaa translate` on lines: each line's translation goes to standard output once it is ready."""

import json
import sys
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dhaa_jax.cli.terminal import flushing_output, say
from dhaa_jax.cli.workers import map_blocks
from dhaa_jax.runtime import cores
from dhaa_jax.translation.pipeline import Pipeline
from dhaa_jax.translation.protocol import Route
from dhaa_jax.translation.streaming import LineFeed, input_lines

_LINES_PER_CORE = 2048


class _Output(NamedTuple):
    """What is printed for one line: its text, its JSON record, or a row for each of its N best."""

    rows: list[str]
    flags: tuple[str, ...]
    notices: tuple[str, ...]


def _translate(
    route: Route, options: dict[str, Any], as_json: bool, lines: list[str]
) -> list[_Output]:
    outputs, with_n_best = [], "n_best" in options
    for result in route.results(lines, complexity=as_json, **options):
        if as_json:
            rows = [json.dumps(route.record(result, with_n_best), ensure_ascii=False)]
        elif with_n_best:
            rows = [f"{score:.4f}\t{text}" for text, score in result.candidates] or ["\t"]
        else:
            rows = [result.text]
        outputs.append(_Output(rows, result.flags, result.notices))
    return outputs


def _as_paragraphs(lines: Iterator[str], file: Path, read: deque[Any]) -> Iterator[str]:
    """Yield a text file's lines, with wrapped ones joined. `read` gets each one's paragraph."""
    from dhaa_jax.translation.documents.plain_text import is_prose_file, paragraphs

    if not is_prose_file(file):
        yield from lines
        return
    for paragraph in paragraphs(lines):
        read.append(paragraph)
        yield paragraph.text


def translate_lines(
    route: Route, file: Path | None, encoding: str, options: dict[str, Any], as_json: bool
) -> tuple[int, int]:
    """Print the translation of a file or of standard input. Count its flagged lines, and all."""
    # Reading starts only now: on Windows, importing NumPy hangs while a thread waits on a pipe.
    source, paragraphs = input_lines(file, encoding), deque[Any]()
    is_numbered = "n_best" in options and not as_json
    if file and file.is_file() and not (as_json or is_numbered or options.get("plain")):
        source = _as_paragraphs(source, file, paragraphs)
    feed = LineFeed(source, _LINES_PER_CORE * max(2, cores()))
    engine = route.engine if isinstance(route, Pipeline) else None
    line, flagged, reasons = 1, 0, Counter[str]()
    with closing(map_blocks(partial(_translate, route, options, as_json), feed, engine)) as blocks:
        for block in blocks:
            printed: list[str] = []
            for rows, flags, notices in block:
                for notice in notices:
                    say(f"warning: line {line} {notice}")
                if flags:
                    flagged += 1
                    reasons.update(flags)
                if paragraphs:
                    rows = paragraphs.popleft().wrapped(rows[0])
                printed += [f"{line}\t{row}" for row in rows] if is_numbered else rows
                line += 1 if is_numbered else len(rows)
            with flushing_output():
                sys.stdout.write("\n".join(printed) + "\n")
    if flagged:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
        say(f"Flagged {flagged:,} of {line - 1:,} lines ({counts}); --json shows which.")
    return flagged, line - 1
