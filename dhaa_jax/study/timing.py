"""Timing the arms of a block side by side, in one process."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from dhaa_jax.batching.encoding import encode_pairs, learn_vocabulary
from dhaa_jax.config.schema import Config
from dhaa_jax.corpus.pair_file import Pair
from dhaa_jax.corpus.splits import read_data, sample, split_corpus
from dhaa_jax.evaluation.timing import Stopped, time_alternately
from dhaa_jax.storage.run_folder import RunFolder
from dhaa_jax.study.dial import time_dial
from dhaa_jax.study.measure import machine
from dhaa_jax.training.callbacks import Callbacks
from dhaa_jax.training.progress import TrainProgress
from dhaa_jax.training.trainer import Trainer
from dhaa_jax.translation.options import make_request
from dhaa_jax.translation.pipeline import Pipeline

_STEPS = 60
_SENTENCES = 2000
_ROUNDS = 5


def _repeat_first_epoch(trainer: Trainer) -> None:
    trainer.progress = TrainProgress()
    trainer.run_epoch()


def _training(configs: dict[str, Config], pairs: Sequence[Pair]) -> dict[str, Callable[[], Any]]:
    """For each arm, a pass of a fresh model over the same sample.

    A rate of 0 costs the same arithmetic, and keeps each pair's heads from drifting. Every pass
    then has the batches of the first, and none has a new shape to compile.
    """
    shared = next(iter(configs.values()))
    vocabulary = learn_vocabulary(pairs, shared.data)
    encoded = encode_pairs(sample(pairs, _STEPS * (shared.train.batch_pairs or 1), 0), vocabulary)
    # Without the rare wide rows, which would weigh far more in this sample than in a run.
    encoded = encoded.take(encoded.no_longer_than(int(np.quantile(encoded.targets.lengths, 0.995))))
    frozen = {"learning_rate": 0.0, "max_steps": None, "elastic_from": 0.0}
    tasks: dict[str, Callable[[], Any]] = {}
    for arm, c in configs.items():
        config = structs.replace(c, train=structs.replace(c.train, **frozen))
        tasks[arm] = partial(_repeat_first_epoch, Trainer(config, vocabulary, encoded))
    return tasks


def _translate(pipeline: Pipeline, sources: list[str]) -> list[str]:
    return pipeline.run(sources, make_request(pipeline.model, margin=math.inf, plain=True)).texts()


def time_arms(
    configs: dict[str, Config], folders: dict[str, Path], callbacks: Callbacks
) -> dict[str, Any] | None:
    """Time each arm's training and, if all their models exist, translating; None if stopped."""
    data = next(iter(configs.values())).data
    splits = split_corpus(read_data(data), data).pairs
    sources = [source for source, _ in sample(splits["test"], _SENTENCES, 0)]
    runs = {arm: RunFolder(folder) for arm, folder in folders.items()}
    trained = runs if all(run.best.is_dir() for run in runs.values()) else {}
    pipelines = {arm: Pipeline.load(run.path, engine="jax") for arm, run in trained.items()}
    translating = {arm: partial(_translate, p, sources) for arm, p in pipelines.items()}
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
    return {"machine": machine(), "times": times, "dials": dials}
