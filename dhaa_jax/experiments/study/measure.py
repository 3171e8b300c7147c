"""The work of a study's jobs: training and scoring one run, and timing the arms side by side."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import psutil
from msgspec import structs

from dhaa_jax.data.batching.encoding import EncodedPairs, encode_pairs, learn_vocabulary
from dhaa_jax.data.corpus.pair_file import Pair
from dhaa_jax.data.corpus.splits import read_data, sample, split_corpus
from dhaa_jax.experiments.bench.harness import machine_in_words
from dhaa_jax.experiments.study.results import Dial, with_times
from dhaa_jax.model.model import Model
from dhaa_jax.model.settings.schema import Config, DataConfig
from dhaa_jax.storage.run_folder import RunFolder
from dhaa_jax.text.tokens import group_by
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.training.callbacks import Callbacks
from dhaa_jax.training.evaluation.report import evaluate
from dhaa_jax.training.evaluation.routing import routing_summary
from dhaa_jax.training.evaluation.scores import sentence_statistics
from dhaa_jax.training.evaluation.timing import Stopped, time_alternately
from dhaa_jax.training.hardware import fit_to_devices
from dhaa_jax.training.progress import TrainProgress
from dhaa_jax.training.run import train
from dhaa_jax.training.trainer import Trainer
from dhaa_jax.translation.options import Request, make_request
from dhaa_jax.translation.pipeline import Pipeline

_CURVES = ("loss", "accuracy")
_METRICS = ("bleu", "chrf", "head_share", "flop_share")
_TIMED_STEPS, _TIMED_SENTENCES, _ROUNDS = 60, 2000, 5
# A study searches with no pruning and no text handling, so that it measures the model alone.
_exact_request = partial(make_request, margin=math.inf, plain=True)


def _peak_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _curve(history: list[dict[str, Any]]) -> list[dict[str, float]]:
    """Return each validation's scores, and the mean training scores since the validation before."""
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


def measure_run(
    config: Config, folder: Path, callbacks: Callbacks, split: str
) -> dict[str, Any] | None:
    """Train, and score the best model on a held-out split. None if stopped on the way.

    The result holds numbers only, so that it can be shared without the corpus.
    """
    # The reference engine both picks the best checkpoint and scores it.
    progress = train(config, folder, callbacks, validation_engine="jax")
    if not progress.finished:
        return None
    run = RunFolder(folder)
    pipeline, pairs = Pipeline.load(folder, engine="jax"), run.held_out_pairs(split)
    model, request = pipeline.model, _exact_request(pipeline.model)
    report, hypotheses, lengths, heads, _ = evaluate(pipeline, pairs, request)
    started = time.perf_counter()  # once more, now that nothing needs compiling
    _translate(pipeline, [source for source, _ in pairs], request)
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
        "machine": machine_in_words(),
        "data": run.info.splits,
        "scores": report,
        "curve": _curve(progress.history),
        "heads_by_length": [[n, round(heads[members].mean(), 3)] for (n,), members in by_length],
    }
    if model.spec.router:
        result["routing"] = routing_summary(model, encode_pairs(pairs, model.vocabulary))
    if config.train.elastic:
        result["dial"] = measure_dial(pipeline, pairs)
    if not config.data.folds:
        counts = sentence_statistics(hypotheses, [target for _, target in pairs])
        result["sentences"] = ";".join(" ".join(map(str, row)) for row in counts)
    return result


def _points(model: Model) -> list[dict[str, Request]]:
    """For each head count, a request that allocates that many on average and a uniform one."""
    total, tiers, points = model.spec.heads, model.spec.tiers, []
    for heads in range(tiers[0], total + 1):
        allocated = _exact_request(model)._replace(budget=heads / total)
        uniform = allocated if heads in tiers else allocated._replace(heads=heads)
        points.append({"allocated": allocated, "uniform": uniform})
    return points


def _translate(pipeline: Pipeline, sources: list[str], request: Request) -> list[str]:
    return pipeline.run(sources, request).texts()


def time_dial(
    pipeline: Pipeline, sources: list[str], rounds: int, stop: Event | None = None
) -> Dial:
    """Time each budget. `time_share` is the median over rounds of its time relative to budget 1."""
    points = _points(pipeline.model)
    tasks = {r: partial(_translate, pipeline, sources, r) for p in points for r in p.values()}
    seconds = {r: times["seconds"] for r, times in time_alternately(tasks, rounds, stop).items()}
    full = seconds[points[-1]["allocated"]]
    shares = {r: float(np.median(np.divide(seconds[r], full))) for r in seconds}
    timed = {r: {"seconds": float(np.median(seconds[r])), "time_share": shares[r]} for r in seconds}
    return [{mode: timed[request] for mode, request in point.items()} for point in points]


def measure_dial(pipeline: Pipeline, pairs: list[Pair], rounds: int = 3) -> Dial:
    """Each head count's budget, and the scores and times of `allocated` or `uniform` heads."""
    points = _points(pipeline.model)
    requests = dict.fromkeys(request for point in points for request in point.values())
    reports = {request: evaluate(pipeline, pairs, request).report for request in requests}
    dial = [
        {"budget": point["allocated"].budget}
        | {mode: {name: reports[r][name] for name in _METRICS} for mode, r in point.items()}
        for point in points
    ]
    return with_times(dial, time_dial(pipeline, [source for source, _ in pairs], rounds))


def _repeat_first_epoch(trainer: Trainer) -> None:
    trainer.progress = TrainProgress()
    trainer.run_epoch()


def _training(configs: dict[str, Config], pairs: Sequence[Pair]) -> dict[str, Callable[[], Any]]:
    """For each arm, a task that trains a fresh model for one pass over the same sample.

    A learning rate of 0 costs the same arithmetic, and keeps each pair's heads fixed. Every pass
    then has the batches of the first, and none has a new shape to compile.
    """
    timed = sample(pairs, _TIMED_STEPS * (next(iter(configs.values())).train.batch_pairs or 1), 0)

    @cache
    def tokenised(data: DataConfig) -> tuple[Vocabulary, EncodedPairs]:
        encoded = encode_pairs(timed, vocabulary := learn_vocabulary(pairs, data))
        # Drop the rare wide rows, which would weigh far more in this sample than in a run.
        longest = int(np.quantile(encoded.targets.lengths, 0.995))
        return vocabulary, encoded.take(encoded.no_longer_than(longest))

    frozen = {"learning_rate": 0.0, "epochs": 1, "max_steps": None, "elastic_from": 0.0}
    tasks: dict[str, Callable[[], Any]] = {}
    for arm, c in configs.items():
        config = fit_to_devices(structs.replace(c, train=structs.replace(c.train, **frozen)))
        tasks[arm] = partial(_repeat_first_epoch, Trainer(config, *tokenised(c.data)))
    return tasks


def time_arms(
    configs: dict[str, Config], folders: dict[str, Path], callbacks: Callbacks, split: str = "test"
) -> dict[str, Any] | None:
    """Time each arm's training and, if all their models exist, translating; None if stopped."""
    data = next(iter(configs.values())).data
    splits = split_corpus(read_data(data), data).pairs
    sources = [source for source, _ in sample(splits[split], _TIMED_SENTENCES, 0)]
    runs = {arm: RunFolder(folder) for arm, folder in folders.items()}
    trained = runs if all(run.best.is_dir() for run in runs.values()) else {}
    pipelines = {arm: Pipeline.load(run.path, engine="jax") for arm, run in trained.items()}
    translating = {
        arm: partial(_translate, p, sources, _exact_request(p.model))
        for arm, p in pipelines.items()
    }
    try:
        times = time_alternately(_training(configs, splits["train"]), _ROUNDS, callbacks.stop)
        for arm, measured in time_alternately(translating, _ROUNDS, callbacks.stop).items():
            times[arm]["translate_seconds"] = measured["seconds"]
        dials = {
            arm: time_dial(pipeline, sources, _ROUNDS, callbacks.stop)
            for arm, pipeline in pipelines.items()
            if pipeline.model.allocation.elastic
        }
    except Stopped:
        return None
    return {"machine": machine_in_words(), "times": times, "dials": dials}
