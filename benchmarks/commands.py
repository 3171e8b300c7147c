"""Whole processes: starting up, a long pipe, and preparing a large corpus."""

import itertools
import subprocess
import sys
import tempfile
import threading
import time
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import IO, Any

from benchmarks.harness import ROOT, Side, speeds
from benchmarks.peer import exported, held_out
from benchmarks.sides.serve import peak_megabytes
from dhaa_jax.corpus.readers import read_corpus

_TRANSLATE = [sys.executable, "-m", "dhaa_jax", "translate"]
_PIPE_MARKS = 1, 100_000, 1_000_000
_COPIES = 1, 10, 101


def _commands(name: str, export: dict[str, Any], beam: int) -> dict[str, list[str]]:
    return {
        "dhaa": [*_TRANSLATE, name, "--beam", str(beam)],
        "CTranslate2": Side("ctranslate2_pipe", **export, batch=64, beam=beam).command,
    }


def _first_line(command: list[str], line: str) -> dict[str, Any]:
    started, piped = time.perf_counter(), subprocess.PIPE
    with subprocess.Popen(
        command, stdin=piped, stdout=piped, cwd=ROOT, encoding="utf-8"
    ) as process:
        assert process.stdin
        assert process.stdout
        with process.stdin:
            print(line, file=process.stdin)
        assert process.stdout.readline()
        return {"amount": 1, "seconds": time.perf_counter() - started}


def start(options: Namespace) -> dict[str, Any]:
    """From process start to the first line out, with a beam of 4."""
    line = held_out(options, "valid")[0][0]
    with exported(options.model) as export:
        commands = _commands(options.model, export, 4)
        contenders = {
            name: partial(_first_line, command, line) for name, command in commands.items()
        }
        return speeds(contenders, 4 * options.rounds)


def _observe_pipe(command: list[str], sources: list[str]) -> dict[str, Any]:
    lines, results = itertools.cycle([f"{source}\n" for source in sources]), {}

    def feed(stream: IO[str]) -> None:
        stream.writelines(itertools.islice(lines, _PIPE_MARKS[-1]))
        stream.flush()

    piped = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=piped, stdout=piped, cwd=ROOT, encoding="utf-8"
    ) as process:
        assert process.stdout
        threading.Thread(target=feed, args=(process.stdin,), daemon=True).start()
        for count, _ in enumerate(itertools.islice(process.stdout, _PIPE_MARKS[-1]), 1):
            if count in _PIPE_MARKS:
                results[str(count)] = {"peak_mb": peak_megabytes(process.pid)}
    return results


def pipe(options: Namespace) -> dict[str, Any]:
    """The memory of one greedy command in a pipe, after 1, 100k and 1M lines out."""
    sources = [source for source, _ in held_out(options, "valid")]
    with exported(options.model) as export:
        commands = _commands(options.model, export, 1)
        return {name: _observe_pipe(command, sources) for name, command in commands.items()}


def preparation(options: Namespace) -> dict[str, Any]:
    """From a file to the first step, on ever more numbered copies of the corpus."""
    pairs, results = list(read_corpus(options.data).pairs), {}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "pairs.tsv"
        for copies in _COPIES:
            with file.open("w", encoding="utf-8") as stream:
                for copy in range(copies):
                    stream.writelines(f"{copy} {s}\t{copy} {t}\n" for s, t in pairs)
            side = Side("dhaa_preparation")
            with side.running():
                results[str(copies * len(pairs))] = side.run(
                    data=str(file), out=f"{folder}/{copies}"
                )
    return results
