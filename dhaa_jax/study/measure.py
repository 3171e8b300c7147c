"""Training and scoring one run of a study."""

import math
import os
import platform
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil

from dhaa_jax.config.schema import Config
from dhaa_jax.evaluation.report import evaluate
from dhaa_jax.evaluation.scores import sentence_statistics
from dhaa_jax.storage.run_folder import RunFolder
from dhaa_jax.study.dial import measure_dial
from dhaa_jax.text.tokens import group_by
from dhaa_jax.training.callbacks import Callbacks
from dhaa_jax.training.run import train
from dhaa_jax.translation.options import make_request
from dhaa_jax.translation.pipeline import Pipeline

_CURVES = ("loss", "accuracy")


def machine() -> str:
    """The hardware and the version of JAX."""
    device = jax.devices()[0].device_kind
    return f"{platform.machine()}, {os.cpu_count()} cores, {device}, JAX {jax.__version__}"


def _peak_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _curve(history: list[dict[str, Any]]) -> list[dict[str, float]]:
    """At each validation, its scores and the training scores since the one before."""
    points, rows, weights, epoch = [], [], [], 0.0
    for row in history:
        rows.append(row)
        weights.append(row["epoch"] - epoch)
        epoch = row["epoch"]
        if "valid_loss" in row:
            point = {"epoch": epoch}
            for name in _CURVES:
                values = [r[f"train_{name}"] for r in rows]
                point[f"train_{name}"] = round(float(np.average(values, weights=weights)), 4)
                point[f"valid_{name}"] = round(row[f"valid_{name}"], 4)
            points.append(point)
            rows, weights = [], []
    return points


def measure_run(config: Config, folder: Path, callbacks: Callbacks) -> dict[str, Any] | None:
    """Train, and score the best model on the test split. None if stopped on the way.

    The result holds numbers only, so that it can be shared without the corpus.
    """
    # The reference engine both picks the best checkpoint and scores it.
    progress = train(config, folder, callbacks, validation_engine="jax")
    if not progress.finished:
        return None
    run = RunFolder(folder)
    pipeline, pairs = Pipeline.load(folder, engine="jax"), run.held_out_pairs("test")
    request = make_request(pipeline.model, margin=math.inf, plain=True)
    report, hypotheses, lengths, heads, _ = evaluate(pipeline, pairs, request)
    started = time.perf_counter()  # once more, now that nothing needs compiling
    pipeline.run([source for source, _ in pairs], request).texts()
    report["translate_seconds"] = time.perf_counter() - started
    del report["seconds"]
    report |= {
        "steps": progress.step,
        "train_seconds": progress.seconds,
        "cpu_seconds": progress.cpu_seconds,
        "peak_mb": _peak_bytes() / 2**20,
    }
    by_length = group_by(lengths)
    result = {
        "machine": machine(),
        "data": run.info.splits,
        "scores": report,
        "curve": _curve(progress.history),
        "heads_by_length": [[n, round(heads[members].mean(), 3)] for (n,), members in by_length],
    }
    if config.train.elastic:
        result["dial"] = measure_dial(pipeline, pairs)
    if not config.data.folds:
        counts = sentence_statistics(hypotheses, [target for _, target in pairs])
        result["sentences"] = ";".join(" ".join(map(str, row)) for row in counts)
    return result
