"""A whole run: prepare the data, start or resume, train, validate and save."""

import json
import threading
import time
import zlib
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dhaa_jax.config.loading import Presets
from dhaa_jax.config.schema import Config
from dhaa_jax.data.corpus import Corpus, Pair
from dhaa_jax.data.languages import source_language
from dhaa_jax.data.mixture import training_data
from dhaa_jax.data.prepare import encode_pairs, learn_vocabulary, within_length
from dhaa_jax.data.splits import Splits, read_data
from dhaa_jax.errors import DhaaError
from dhaa_jax.evaluation.confidence import calibrate_confidence
from dhaa_jax.evaluation.report import evaluate
from dhaa_jax.model.model import Languages, Model
from dhaa_jax.storage import checkpoint
from dhaa_jax.storage.checkpoint_dir import saved_steps
from dhaa_jax.storage.disk import locked
from dhaa_jax.storage.run_folder import RunFolder
from dhaa_jax.training import hosts
from dhaa_jax.training.fine_tuning import starting_model
from dhaa_jax.training.history import History
from dhaa_jax.training.progress import TrainProgress
from dhaa_jax.training.trainer import Trainer, diverged
from dhaa_jax.translation.request import make_request
from dhaa_jax.translation.translator import Translator

LOG_EVERY = 50
_SCORES = ("loss", "accuracy", "bleu", "chrf", "head_share")


class Callbacks:
    """Called as a run goes on; setting `stop` ends it. This base class does nothing."""

    def __init__(self) -> None:
        self.stop = threading.Event()

    def preparing(self, task: str, done: int, total: int | None) -> None:
        """Some of the data is ready."""

    def started(self, trainer: Trainer, corpus: Corpus, splits: Splits) -> None:
        """Steps begin, from 0 or from a checkpoint."""

    def stepped(self, trainer: Trainer) -> None:
        """A step was taken."""

    def validated(self, row: dict[str, Any], best: bool, note: str | None) -> None:
        """`row` was added to the metrics."""


def _prepare(
    config: Config, presets: Presets, run: RunFolder, callbacks: Callbacks, stack: ExitStack
) -> tuple[Trainer, Corpus, Splits]:
    """Everything that can be refused is refused before the folder is touched."""
    run.check_config(config)
    existed = run.path.is_dir()
    if existed and hosts.is_leader():
        stack.enter_context(locked(run.path))
    saved = saved_steps(run.latest)
    start = starting_model(config) if config.init and not saved else None
    corpus = read_data(config.data, callbacks.preparing)
    if config.init:
        langs = start.languages.names if start else run.info.langs
        corpus.orient(None if config.data.langs else langs)
        corpus.langs = corpus.langs if source_language(corpus.langs) else langs or corpus.langs
    splits = training_data(corpus, config.data)
    run.check_data(splits)
    if saved:
        contents = checkpoint.load(saved[-1])
        vocabulary = checkpoint.vocabulary_of(run.path, run.config, contents[1])
    elif start:
        vocabulary = start.vocabulary
    else:
        callbacks.preparing("learning the vocabulary", 0, None)
        vocabulary = learn_vocabulary(
            splits.pairs["train"], config.data, config.augment.needs_slots, splits.weights
        )
    encoded = encode_pairs(splits.pairs["train"], vocabulary, callbacks.preparing)
    encoded = replace(encoded, weights=splits.weights)
    limit = config.data.max_length
    languages = Languages(corpus.langs, source_language(corpus.langs))
    trainer = Trainer(config, vocabulary, within_length(encoded, limit), start, languages)
    if not len(encode_pairs(splits.pairs["valid"], vocabulary).no_longer_than(limit)):
        raise DhaaError(f"every validation pair is longer than data.max_length ({limit} tokens)")
    if saved:
        trainer.restore(*contents)
    elif hosts.is_leader():
        if not existed:
            stack.enter_context(locked(run.path))
            run.check_config(config)
        run.create(config, presets, corpus, splits, vocabulary)
    return trainer, corpus, splits


class _Loop:
    """The logging, validating and saving around a trainer's steps. Only the leader writes."""

    def __init__(
        self, trainer: Trainer, run: RunFolder, valid: list[Pair], history: History | None
    ) -> None:
        self.trainer, self.run, self.valid, self.history = trainer, run, valid, history
        self.saved_at = time.perf_counter()

    def save(self, model: Model) -> None:
        with hosts.fail_together():
            if self.history:
                step = self.trainer.progress.step
                checkpoint.save(self.run.latest, step, *self.trainer.contents(model), keep=2)
        self.saved_at = time.perf_counter()
        self.trainer.requests.discard("save")

    def log(self, scores: dict[str, float]) -> dict[str, Any]:
        progress = self.trainer.progress
        progress.seconds += progress.window["seconds"]
        row = {
            "step": progress.step,
            "epoch": self.trainer.epochs_done,
            "seconds": progress.seconds,
            **progress.averages(),
            **scores,
        }
        progress.window = {}
        progress.history.append(row)
        if self.history:
            self.history.append(row)
        return row

    def validate(self, callbacks: Callbacks) -> None:
        progress, config = self.trainer.progress, self.trainer.config
        model = self.trainer.model()
        request = make_request(model, beam=1, plain=True, detailed=True)
        report, *_, translations = evaluate(
            Translator._from_model(model, "jax"), self.valid, request
        )
        agreed = hosts.broadcast(np.array([report[name] for name in _SCORES]))
        scores = dict(zip(_SCORES, agreed.tolist(), strict=True))
        if not np.isfinite(agreed).all():
            raise diverged(progress.step)
        scores["heads"] = scores.pop("head_share") * config.model.heads
        best = progress.record_validation(config.train, scores)
        if self.trainer.before_elastic:
            progress.best = None  # a model with no dial yet must not outrank a later one
        progress.finished = self.trainer.done >= 1 or progress.stale == config.train.patience
        row = self.log({f"valid_{name}": value for name, value in scores.items()})
        with hosts.fail_together():
            if self.history:
                self.history.draw(progress.history)
                if best:
                    confidence = calibrate_confidence(
                        translations, self.valid, config.search.length_penalty
                    )
                    self.run.save_best(replace(model, confidence=confidence))
        self.save(model)
        callbacks.validated(row, best, report.get("note"))

    def run_steps(self, callbacks: Callbacks) -> None:
        trainer, progress, config = self.trainer, self.trainer.progress, self.trainer.config.train
        while not (progress.finished or "stop" in trainer.requests):
            started, cpu, epoch = time.perf_counter(), time.process_time(), progress.epoch
            overdue = started - self.saved_at > config.save_seconds
            trainer.step(stop=callbacks.stop.is_set(), save=overdue)
            due = (
                progress.step % config.validate_every == 0
                if config.validate_every
                else progress.epoch > epoch
            )
            due = due or trainer.done >= 1
            if due or progress.step % LOG_EVERY == 0:
                trainer.wait()
            progress.add(seconds=time.perf_counter() - started)
            progress.cpu_seconds += time.process_time() - cpu
            if due:
                self.validate(callbacks)
            elif progress.step % LOG_EVERY == 0:
                self.log({})
            if trainer.requests and not due:
                self.save(trainer.model())
            callbacks.stepped(trainer)


def train(
    config: Config, out: Path, callbacks: Callbacks | None = None, presets: Presets | None = None
) -> TrainProgress:
    """Train in `out`, from its latest checkpoint if it has one, until finished or stopped.

    A new run records the `presets` that its config came from.
    """
    callbacks = callbacks or Callbacks()
    run = RunFolder(out)
    with ExitStack() as stack:
        with hosts.fail_together():
            trainer, corpus, splits = _prepare(config, presets or {}, run, callbacks, stack)
        progress = trainer.progress
        shared = config.model_dump(mode="json", exclude={"data": {"source", "valid", "test"}})
        hosts.require_same("config", json.dumps(shared | {"init": bool(config.init)}))
        hosts.require_same("data", "".join(splits.fingerprints().values()))
        hosts.require_same("checkpoint; --out must be a shared folder", str(progress.step))
        if config.init:
            table = np.array(trainer.state.params["embedding"])
            hosts.require_same("the model to start from", str(zlib.crc32(table.tobytes())))
        callbacks.started(trainer, corpus, splits)
        valid = splits.pairs["valid"]
        del corpus, splits
        if not progress.finished:
            history = None
            if hosts.is_leader():
                history = stack.enter_context(closing(History(run.path, progress.history)))
            _Loop(trainer, run, valid, history).run_steps(callbacks)
        return progress
