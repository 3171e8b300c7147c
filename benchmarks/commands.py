"""Benchmarks of whole processes: starting up, and preparing a large corpus."""

import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.harness import ROOT, Side, pinned
from benchmarks.peer import exported
from dhaa_jax.data.corpus.readers import read_corpus
from dhaa_jax.experiments.bench.harness import speeds, timed

TRANSLATE = [sys.executable, "-m", "dhaa_jax", "translate"]
_COPIES = 1, 10, 101
_LINES = 100_000
FIRST_LINE = "Where is the train station?"


def _commands(name: str, export: dict[str, Any], beam: int) -> dict[str, list[str]]:
    return {
        "dhaa": [*TRANSLATE, name, "--beam", str(beam)],
        "CTranslate2": Side("ctranslate2_pipe", **export, batch=64, beam=beam).command,
    }


def first_line(command: list[str], line: str) -> dict[str, Any]:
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
    """Time one sentence from process start to its output, with a beam of 4, for each model."""
    results = {}
    for model in (options.model, *(model for model, _ in options.imported or ())):
        with exported(model) as export:
            commands = _commands(model, export, 4)
            contenders = {name: partial(first_line, c, FIRST_LINE) for name, c in commands.items()}
            results[Path(model).name] = speeds(contenders, options.rounds)
    return results


def scaling(options: Namespace) -> dict[str, Any]:
    """Time the whole `dhaa translate` command on a large file, on each number of cores."""
    lines = list(dict.fromkeys(source for source, _ in read_corpus(options.data).pairs))[:_LINES]
    Random(0).shuffle(lines)
    with tempfile.NamedTemporaryFile("w", suffix=".txt", encoding="utf-8") as file:
        print(*lines, sep="\n", file=file, flush=True)

        def translate(cores: int) -> None:
            command = [*pinned(cores), *TRANSLATE, options.model, file.name]
            subprocess.run(command, cwd=ROOT, capture_output=True, check=True)

        contenders = {str(n): timed(partial(translate, n), len(lines)) for n in options.cores}
        return speeds(contenders, options.rounds)


def preparation(options: Namespace) -> dict[str, Any]:
    """Time the way from a file to training, and resuming, for corpora of growing size."""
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
