"""A whole run: the logging, validating and saving around a trainer's steps."""

import json
import math
import time
import zlib
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dhaa_jax.data.corpus.checks import PAIRS_CHECKED, warn_if_useless
from dhaa_jax.model.model import Model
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
        """Start to write a checkpoint, and any new `best` model."""
        self.saver.save(self.trainer, model, best)
        self.saved_at, self.saved_step = time.perf_counter(), self.trainer.progress.step
        self.trainer.requests.discard("save")

    def log(self, scores: dict[str, float]) -> dict[str, Any]:
        """Log and return a row with the mean metrics since the last row, and any `scores`."""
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

        With `train.average`, a stalled run that has not begun to average its weights is not
        finished. It is given just enough further steps for that.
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
        """Score the model, decide whether the run is over, and save."""
        progress, config = self.trainer.progress, self.trainer.config
        model = self.trainer.model()
        request = make_request(model, beam=1, plain=True, detailed=True)
        pipeline = Pipeline(model, self.engine)
        score = partial(evaluate, pipeline, self.valid, request)
        report, *_, translations = self.callbacks.wait_for(score)
        # Hosts round differently, so all of them decide by the leader's scores.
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
            self.callbacks.note(
                "The score has stalled. The weights are averaged from here to step "
                f"{progress.planned_steps:,}"
            )

    def step(self) -> None:
        """Take one step, and then log, validate or save as is due."""
        trainer, progress, callbacks = self.trainer, self.trainer.progress, self.callbacks
        started, cpu_started = time.perf_counter(), time.process_time()
        compiling_before = progress.start_seconds
        must_stop = callbacks.stop.is_set() or self.saver.has_failed
        must_save = started - self.saved_at > trainer.config.train.save_seconds
        trainer.step(must_stop, must_save, callbacks.wait_for)
        due = self.validation_is_due
        if due or progress.step % LOG_EVERY == 0:
            trainer.wait()
        seconds = time.perf_counter() - started
        progress.add(seconds=seconds)
        progress.cpu_seconds += time.process_time() - cpu_started
        if self.deadline.stepped(trainer, seconds - (progress.start_seconds - compiling_before)):
            trainer.requests.add("save")  # so that a resumed run keeps the planned length
            callbacks.note(f"At this speed, {progress.planned_steps:,} steps fit in the time")
        if due:
            self.validate()
        elif progress.step % LOG_EVERY == 0:
            self.log({})
        if trainer.requests and not due:
            self.save(trainer.model())
        callbacks.stepped(trainer)

    @property
    def is_over(self) -> bool:
        """Whether the run has finished, or has been asked to stop."""
        return self.trainer.progress.finished or "stop" in self.trainer.requests

    def profile(self, folder: Path) -> None:
        """Trace a few steps. The first steps compile, so up to half of the run is skipped."""
        half_way = (1 + self.trainer.done) / 2
        for _ in range(_STEPS_BEFORE_PROFILE):
            if self.trainer.done < half_way and not self.is_over:
                self.step()
        with jax.profiler.trace(folder):
            for _ in range(_PROFILED_STEPS):
                if not self.is_over:
                    self.step()
            self.trainer.wait()
        self.callbacks.note(f"A trace of a few steps is in {folder / 'plugins' / 'profile'}")

    def run(self, profile_folder: Path | None) -> None:
        """Train until the run is finished or stopped. In either case, every step is saved."""
        try:
            if self.validation_is_due:  # The run was interrupted while it was validating.
                self.validate()
            if profile_folder:
                self.profile(profile_folder)
            while not self.is_over:
                self.step()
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
    fixed: set[str] | None = None,
    validation_engine: str = "auto",
    profile: bool = False,
) -> TrainProgress:
    """Train in `out`, from its latest checkpoint if it has one, until finished or stopped.

    For `fixed`, see `start_run`. With `profile`, a few steps are traced for TensorBoard.
    """
    callbacks, began, run = callbacks or Callbacks(), time.monotonic(), RunFolder(out)
    hosts.require_joined()
    with closing(Saver(run)) as saver, advising_on_memory():
        try:
            with hosts.fail_together():
                start = partial(start_run, config, fixed, run, saver, callbacks)
                started = callbacks.wait_for(start)
            callbacks.wait_for(lambda: started.trainer.stepper)  # Drawing weights compiles.
        except Interrupted:
            return TrainProgress()
        trainer, progress = started.trainer, started.trainer.progress
        _require_agreement(started)
        callbacks.started(trainer, started.summary)
        if not progress.finished:
            saver.open_log(progress.history)
            loop = _Loop(started, saver, callbacks, began, validation_engine)
            with closing(trainer.plan.maker):
                loop.run(run.path / "tensorboard" if profile and hosts.is_leader() else None)
        if progress.finished and hosts.is_leader():
            remove_corpus(run.corpus)
            _warn_if_useless(trainer)
        return progress
