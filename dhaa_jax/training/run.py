"""A whole run: the logging, validating and saving around a trainer's steps."""

import json
import math
import time
import zlib
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dhaa_jax.data.corpus.checks import PAIRS_CHECKED, warn_if_useless
from dhaa_jax.model.model import Model
from dhaa_jax.model.settings.migration import Presets
from dhaa_jax.model.settings.model_settings import PATHS
from dhaa_jax.model.settings.schema import Config, flatten
from dhaa_jax.storage.encoded_corpus import remove_corpus
from dhaa_jax.storage.run_folder import RunFolder
from dhaa_jax.training import hosts
from dhaa_jax.training.callbacks import Callbacks, Interrupted
from dhaa_jax.training.deadline import Deadline, costs_of
from dhaa_jax.training.evaluation.confidence import calibrate_confidence
from dhaa_jax.training.evaluation.report import evaluate
from dhaa_jax.training.evaluation.scores import too_short_for_bleu
from dhaa_jax.training.hardware import advising_on_memory, peak_flops, used_gigabytes
from dhaa_jax.training.progress import TrainProgress
from dhaa_jax.training.saving import Saver
from dhaa_jax.training.start import Started, start_run
from dhaa_jax.training.trainer import Trainer, diverged
from dhaa_jax.translation.options import make_request
from dhaa_jax.translation.pipeline import Pipeline

LOG_EVERY = 50
_SCORES = ("loss", "accuracy", "bleu", "chrf", "head_share")
_STEPS_BEFORE_PROFILE, _PROFILED_STEPS = 10, 5


class _Loop:
    """Runs the steps, validations and saves of a run that began at the time `began`."""

    def __init__(
        self, started: Started, saver: Saver, callbacks: Callbacks, began: float, engine: str
    ) -> None:
        trainer, valid = started.trainer, started.valid
        self.trainer, self.valid = trainer, valid
        self.saver, self.callbacks, self.engine = saver, callbacks, engine
        self.deadline = Deadline(began, costs_of(trainer, valid))
        self.metric = trainer.config.train.metric
        if self.metric == "bleu" and too_short_for_bleu([target for _, target in valid]):
            self.metric = "chrf"
        self.peak_flops = peak_flops()
        self.saved_at, self.saved_step = time.perf_counter(), trainer.progress.step

    def save(self, model: Model, best: Model | None = None) -> None:
        self.saver.save(self.trainer, model, best)
        self.saved_at, self.saved_step = time.perf_counter(), self.trainer.progress.step
        self.trainer.requests.discard("save")

    def log(self, scores: dict[str, float]) -> dict[str, Any]:
        progress = self.trainer.progress
        progress.seconds += progress.window["seconds"]
        row = {"step": progress.step, "epoch": self.trainer.epochs_done}
        row |= {"seconds": progress.seconds, **progress.averages()}
        row["train_mfu"] = 1e12 * row["train_tflops_per_second"] / self.peak_flops
        row |= {"train_memory_gb": used_gigabytes(), **scores}
        progress.window = {}
        progress.history.append(row)
        self.saver.log(row)
        return row

    @property
    def validation_is_due(self) -> bool:
        """Whether the last step ended an interval, an epoch or the run, and is not validated."""
        progress, every = self.trainer.progress, self.trainer.config.train.validate_every
        last = progress.history[-1] if progress.history else {}
        if not progress.step or ("valid_loss" in last and last["step"] == progress.step):
            return False
        at_boundary = progress.step % every == 0 if every else progress.pool == progress.batch == 0
        return at_boundary or self.trainer.done >= 1

    def _decide_to_end(self) -> None:
        """Finish a run that is complete or has stalled.

        A stalled run that has averaged nothing yet goes on to its last part, in which it does.
        """
        progress, train = self.trainer.progress, self.trainer.config.train
        stalled = progress.stale == train.patience and not progress.stalled_at
        progress.finished = self.trainer.done >= 1
        if stalled and not progress.finished:
            progress.stalled_at = progress.step
            if train.average and not progress.averaged:
                progress.planned_steps = math.ceil(progress.step / (1 - train.average))
            else:
                progress.finished = True

    def validate(self) -> None:
        progress, config = self.trainer.progress, self.trainer.config
        model = self.trainer.model()
        request = make_request(model, beam=1, plain=True, detailed=True)
        pipeline = Pipeline(model, self.engine)
        score = partial(evaluate, pipeline, self.valid, request)
        report, *_, translations = self.callbacks.wait_for(score)
        agreed = hosts.broadcast(np.array([report[name] for name in _SCORES]))
        scores = dict(zip(_SCORES, agreed.tolist(), strict=True))
        if not np.isfinite(agreed).all():
            raise diverged(progress.step)
        scores["heads"] = scores.pop("head_share") * config.model.heads
        is_best = progress.record_validation(self.metric, scores)
        if self.trainer.before_elastic:
            progress.best = None  # a model that is not elastic yet must not outrank a later one
        if progress.step < self.trainer.warmup_steps:
            progress.stale = 0  # scores at a low rate say little, and must not stop the run early
        self._decide_to_end()
        row = self.log({f"valid_{name}": value for name, value in scores.items()})
        best = None
        if is_best and hosts.is_leader():
            confidence = calibrate_confidence(pipeline, translations, self.valid)
            best = replace(model, confidence=confidence)
        self.save(model, best)
        self.callbacks.validated(row, is_best, report.get("note"))
        if progress.stalled_at == progress.step and not progress.finished:
            self.callbacks.averaging(progress.planned_steps or 0)

    def step(self) -> None:
        """Take one step, and then log, validate or save as is due."""
        trainer, progress, callbacks = self.trainer, self.trainer.progress, self.callbacks
        started, cpu, before = time.perf_counter(), time.process_time(), progress.start_seconds
        overdue = started - self.saved_at > trainer.config.train.save_seconds
        trainer.step(callbacks.stop.is_set() or self.saver.has_failed, overdue, callbacks.wait_for)
        due = self.validation_is_due
        if due or progress.step % LOG_EVERY == 0:
            trainer.wait()
        progress.add(seconds=(seconds := time.perf_counter() - started))
        progress.cpu_seconds += time.process_time() - cpu
        if self.deadline.stepped(trainer, seconds - (progress.start_seconds - before)):
            trainer.requests.add("save")
            callbacks.planned(progress.planned_steps or 0)
        if due:
            self.validate()
        elif progress.step % LOG_EVERY == 0:
            self.log({})
        if trainer.requests and not due:
            self.save(trainer.model())
        callbacks.stepped(trainer)

    def take_steps(self, count: float = math.inf) -> None:
        """Take steps until the run is finished or stopped, or `count` of them."""
        trainer, last = self.trainer, self.trainer.progress.step + count
        while not (trainer.progress.finished or "stop" in trainer.requests):
            if trainer.progress.step >= last:
                return
            self.step()

    def warm_up(self) -> None:
        """Take the steps that compile, but leave some of a short run for the profile."""
        half_way = (1 + self.trainer.done) / 2
        for _ in range(_STEPS_BEFORE_PROFILE):
            if self.trainer.done < half_way:
                self.take_steps(1)

    def run(self, profile: Path | None) -> None:
        """Train until the run is finished or stopped. In either case, every step is saved."""
        try:
            if self.validation_is_due:  # the run was interrupted while it was validating
                self.validate()
            if profile:
                self.warm_up()
                with jax.profiler.trace(profile):
                    self.take_steps(_PROFILED_STEPS)
                    self.trainer.wait()
                self.callbacks.profiled(profile)
            self.take_steps()
        except Interrupted:
            pass
        if self.trainer.progress.step > self.saved_step:
            self.save(self.trainer.model())
        self.saver.wait()


def _require_agreement(started: Started) -> None:
    """Check that all hosts are about to train the same run."""
    trainer, config = started.trainer, started.trainer.config
    shared = {key: value for key, value in flatten(config).items() if key not in PATHS}
    hosts.require_same("config", json.dumps(shared | {"init": bool(config.init)}))
    hosts.require_same("data", "".join(started.fingerprints.values()))
    hosts.require_same("checkpoint; --out must be a shared folder", str(trainer.progress.step))
    if config.init:
        table = trainer.stepper.embedding()
        hosts.require_same("the model to start from", str(zlib.crc32(table.tobytes())))


def _warn_if_useless(trainer: Trainer) -> None:
    progress, pairs = trainer.progress, trainer.pairs
    best = next((row for row in progress.history[::-1] if row["step"] == progress.best_step), None)
    if best:
        first = pairs.take(np.arange(min(len(pairs), PAIRS_CHECKED))).decode(trainer.vocabulary)
        warn_if_useless(best["valid_bleu"], best["valid_chrf"], first, len(pairs), progress.step)


def train(
    config: Config,
    out: Path,
    callbacks: Callbacks | None = None,
    presets: Presets | None = None,
    fixed: set[str] | None = None,
    validation_engine: str = "auto",
    profile: bool = False,
) -> TrainProgress:
    """Train in `out`, from its latest checkpoint if it has one, until finished or stopped.

    A new run pins the `presets` that its config came from. For `fixed`, see `start_run`. With
    `profile`, a few steps are traced for TensorBoard.
    """
    callbacks, began, run = callbacks or Callbacks(), time.monotonic(), RunFolder(out)
    hosts.require_joined()
    with ExitStack() as stack, advising_on_memory():
        start = partial(start_run, config, presets or {}, fixed, run, callbacks, stack)
        try:
            with hosts.fail_together():
                started, check_lock = callbacks.wait_for(start)
            callbacks.wait_for(lambda: started.trainer.stepper)
        except Interrupted:
            return TrainProgress()
        trainer, progress = started.trainer, started.trainer.progress
        _require_agreement(started)
        callbacks.started(trainer, started.summary)
        if not progress.finished:
            saver = stack.enter_context(closing(Saver(run, check_lock, progress.history)))
            loop = _Loop(started, saver, callbacks, began, validation_engine)
            loop.run(run.path / "tensorboard" if profile and hosts.is_leader() else None)
        if progress.finished and hosts.is_leader():
            remove_corpus(run.corpus)
            _warn_if_useless(trainer)
        return progress
