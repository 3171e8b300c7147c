"""The CPU time on one core that a given validation BLEU takes, with us and with Joey NMT."""

import json
import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import JAX_SETTINGS, Side, pinned
from dhaa_jax.data.corpus.readers import read_corpus

TARGET = 30
STARTS = {"warm": ["--warm-start"], "cold": []}
_GROWTH, _MOST_RUNS = 1.25, 8
_FIRST_MINUTES = {"dhaa, warm": 1.5, "dhaa, cold": 2, "Joey NMT": 7}
# Chosen from two-minute runs on one core, in which they scored 18.6 BLEU, against 13.8 with 6,000
# pieces and half the rate. Width 64 scored 19.4 there, but only 27.8 in 300 s on two cores. That
# run made a fifth fewer steps on a busy machine, so it does not rule width 64 out.
_JOEY: dict[str, Any] = {
    "pieces": 4000,
    "shape": {
        "width": 96,
        "ff_width": 192,
        "heads": 4,
        "encoder_layers": 2,
        "decoder_layers": 1,
        "dropout": 0.0,
    },
    "training": {
        "optimizer": "adamw",
        "adam_betas": [0.9, 0.98],
        "learning_rate": 0.01,
        "learning_rate_warmup": 100,
        "weight_decay": 0.1,
        "label_smoothing": 0.1,
        "clip_grad_norm": 1.0,
        "batch_size": 1024,
        "epochs": 1000,
    },
}


def train_on_one_core(run: Path, *flags: str) -> dict[str, Any]:
    """Measure the CPU time of a whole `dhaa train` command, with an empty compilation cache."""
    command = [*pinned(1), sys.executable, "-m", "benchmarks.sides.dhaa_on_cpu_time", "train"]
    before = os.times()
    subprocess.run([*command, *flags, "--out", run], check=True, env=os.environ | JAX_SETTINGS)
    after = os.times()
    seconds = after.children_user + after.children_system
    seconds -= before.children_user + before.children_system
    last = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
    scores = {"bleu": last["valid_bleu"], "chrf": last["valid_chrf"]}
    return {"seconds": seconds, **scores, "steps": last["step"], "step_seconds": last["seconds"]}


def _ours(flags: list[str], train: str, valid: str, minutes: float) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        given = "--data", train, "--valid", valid, "--minutes", f"{minutes:.2f}"
        return train_on_one_core(Path(folder), *given, *flags)


def _joey(python: str, train: str, valid: str, minutes: float) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        for split, spec in (("train", train), ("valid", valid)):
            sides = zip(*read_corpus(spec).pairs, strict=True)
            for name, lines in zip(("src", "trg"), sides, strict=True):
                Path(folder, f"{split}.{name}").write_text("\n".join(lines) + "\n", "utf-8")
        side = Side("joey_to_quality", python, cores=1, folder=folder, **_JOEY)
        with side.running():
            return side.run(minutes=minutes) | {"versions": side.versions}


def until_reached(run: Callable[[float], dict[str, Any]], minutes: float) -> dict[str, Any]:
    """Train from scratch for more or fewer minutes, until two runs bracket the target BLEU.

    The time to the target is interpolated between those two runs. A schedule that knows its end
    does better than one that is cut short, so no run is reused.
    """
    runs = [run(minutes)]
    reached = runs[0]["bleu"] >= TARGET
    while (runs[-1]["bleu"] >= TARGET) == reached:
        if len(runs) == _MOST_RUNS:
            raise SystemExit(f"{_MOST_RUNS} runs all stayed on one side of {TARGET} BLEU")
        minutes *= 1 / _GROWTH if reached else _GROWTH
        runs.append(run(minutes))
    a, b = runs[-2:]
    share = (TARGET - a["bleu"]) / (b["bleu"] - a["bleu"])
    return {"seconds": a["seconds"] + share * (b["seconds"] - a["seconds"]), "runs": runs}


def time_to_quality(options: Namespace) -> dict[str, Any]:
    """Measure the time to the target on Multi30k English-German, with greedy search."""
    sides = {
        f"dhaa, {name}": partial(_ours, flags, *options.multi30k) for name, flags in STARTS.items()
    }
    if options.joey_python:
        sides["Joey NMT"] = partial(_joey, options.joey_python, *options.multi30k)
    return {name: until_reached(run, _FIRST_MINUTES[name]) for name, run in sides.items()}
