"""A whole run: the logging, validating and saving around a trainer's steps."""

import json
import time
import zlib
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dhaa_jax.config.migration import Presets
from dhaa_jax.config.model_settings import PATHS
from dhaa_jax.config.schema import Config, flatten
from dhaa_jax.evaluation.confidence import calibrate_confidence
from dhaa_jax.evaluation.report import evaluate
from dhaa_jax.evaluation.scores import too_short_for_bleu
from dhaa_jax.model.model import Model
from dhaa_jax.storage import checkpoint
from dhaa_jax.storage.history import History
from dhaa_jax.storage.run_folder import RunFolder
from dhaa_jax.training import hosts
from dhaa_jax.training.callbacks import Callbacks, Interrupted
from dhaa_jax.training.progress import TrainProgress
from dhaa_jax.training.sizing import Deadline
from dhaa_jax.training.start import Started, start_run
from dhaa_jax.training.trainer import diverged
from dhaa_jax.translation.options import make_request
from dhaa_jax.translation.pipeline import Pipeline

LOG_EVERY = 50
_SCORES = ("loss", "accuracy", "bleu", "chrf", "head_share")


class _Loop:
    """Runs the steps, validations and saves. Only host 0 has a `history`, and only it writes."""

    def __init__(
        self,
        started: Started,
        run: RunFolder,
        history: History | None,
        deadline: Deadline,
        engine: str,
    ) -> None:
        self.trainer, self.check_lock = started.trainer, started.check_lock
        self.run, self.history, self.deadline = run, history, deadline
        self.engine = engine
        self.valid = list(started.splits.pairs["valid"])
        self.metric = self.trainer.config.train.metric
        if self.metric == "bleu" and too_short_for_bleu([target for _, target in self.valid]):
            self.metric = "chrf"
        self.saved_at, self.saved_step = time.perf_counter(), self.trainer.progress.step

    def save(self, model: Model) -> None:
        with hosts.fail_together():
            if self.history:
                self.check_lock()
                step = self.trainer.progress.step
                checkpoint.save(self.run.latest, step, *self.trainer.contents(model), max_to_keep=2)
                self.run.first_save.unlink(missing_ok=True)
        self.saved_at, self.saved_step = time.perf_counter(), self.trainer.progress.step
        self.trainer.requests.discard("save")

    def log(self, scores: dict[str, float]) -> dict[str, Any]:
        progress = self.trainer.progress
        progress.seconds += progress.window["seconds"]
        row = {"step": progress.step, "epoch": self.trainer.epochs_done}
        row |= {"seconds": progress.seconds, **progress.averages(), **scores}
        progress.window = {}
        progress.history.append(row)
        if self.history:
            self.check_lock()
            self.history.append(row)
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

    def validate(self, callbacks: Callbacks) -> None:
        progress, config = self.trainer.progress, self.trainer.config
        model = self.trainer.model()
        request = make_request(model, beam=1, plain=True, detailed=True)
        pipeline = Pipeline(model, self.engine)
        score = partial(evaluate, pipeline, self.valid, request)
        report, *_, translations = callbacks.wait_for(score)
        agreed = hosts.broadcast(np.array([report[name] for name in _SCORES]))
        scores = dict(zip(_SCORES, agreed.tolist(), strict=True))
        if not np.isfinite(agreed).all():
            raise diverged(progress.step)
        scores["heads"] = scores.pop("head_share") * config.model.heads
        best = progress.record_validation(self.metric, scores)
        if self.trainer.before_elastic:
            progress.best = None  # a model that is not elastic yet must not outrank a later one
        if progress.step < self.trainer.warmup_steps:
            progress.stale = 0  # scores at a low rate say little, and must not stop the run early
        progress.finished = self.trainer.done >= 1 or progress.stale == config.train.patience
        row = self.log({f"valid_{name}": value for name, value in scores.items()})
        with hosts.fail_together():
            if self.history:
                self.history.draw(progress.history)
                if best:
                    confidence = calibrate_confidence(pipeline, translations, self.valid)
                    self.run.save_best(replace(model, confidence=confidence))
        self.save(model)
        callbacks.validated(row, best, report.get("note"))

    def run_steps(self, callbacks: Callbacks) -> None:
        """Train until the run is finished or stopped. In either case, every step is saved."""
        try:
            self._run_steps(callbacks)
        except Interrupted:
            if self.trainer.progress.step > self.saved_step:
                self.save(self.trainer.model())

    def _run_steps(self, callbacks: Callbacks) -> None:
        trainer, progress, config = self.trainer, self.trainer.progress, self.trainer.config.train
        if self.validation_is_due:  # the run was interrupted while it was validating
            self.validate(callbacks)
        while not (progress.finished or "stop" in trainer.requests):
            started, cpu = time.perf_counter(), time.process_time()
            overdue = started - self.saved_at > config.save_seconds
            trainer.step(callbacks.stop.is_set(), overdue, callbacks.wait_for)
            due = self.validation_is_due
            if due or progress.step % LOG_EVERY == 0:
                trainer.wait()
            progress.add(seconds=time.perf_counter() - started)
            progress.cpu_seconds += time.process_time() - cpu
            if self.deadline.stepped(trainer, time.perf_counter() - started):
                trainer.requests.add("save")
                callbacks.planned(progress.planned_steps or 0)
            if due:
                self.validate(callbacks)
            elif progress.step % LOG_EVERY == 0:
                self.log({})
            if trainer.requests and not due:
                self.save(trainer.model())
            callbacks.stepped(trainer)


def train(
    config: Config,
    out: Path,
    callbacks: Callbacks | None = None,
    presets: Presets | None = None,
    fixed: set[str] | None = None,
    validation_engine: str = "auto",
) -> TrainProgress:
    """Train in `out`, from its latest checkpoint if it has one, until finished or stopped.

    A new run pins the `presets` that its config came from. For `fixed`, see `start_run`.
    """
    callbacks, deadline = callbacks or Callbacks(), Deadline(time.monotonic())
    run = RunFolder(out)
    with ExitStack() as stack:
        start = partial(start_run, config, presets or {}, fixed, run, callbacks, stack)
        try:
            with hosts.fail_together():
                started = callbacks.wait_for(start)
            callbacks.wait_for(lambda: started.trainer.stepper)
        except Interrupted:
            return TrainProgress()
        trainer, corpus, splits, _ = started
        config, progress = trainer.config, trainer.progress
        shared = {key: value for key, value in flatten(config).items() if key not in PATHS}
        hosts.require_same("config", json.dumps(shared | {"init": bool(config.init)}))
        hosts.require_same("data", "".join(splits.fingerprints().values()))
        hosts.require_same("checkpoint; --out must be a shared folder", str(progress.step))
        if config.init:
            table = trainer.stepper.embedding()
            hosts.require_same("the model to start from", str(zlib.crc32(table.tobytes())))
        callbacks.started(trainer, corpus, splits)
        if not progress.finished:
            history = None
            if hosts.is_leader():
                history = stack.enter_context(closing(History(run.path, progress.history)))
            _Loop(started, run, history, deadline, validation_engine).run_steps(callbacks)
        return progress
