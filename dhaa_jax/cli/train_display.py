"""Showing a training run, and passing Ctrl-C and SIGTERM on to it."""

import signal
import time
from collections import deque
from typing import Any

import jax
import numpy as np

from dhaa_jax.cli.terminal import Bar, clock, say
from dhaa_jax.training import hosts
from dhaa_jax.training.callbacks import InterruptibleCallbacks
from dhaa_jax.training.trainer import Trainer


class TrainDisplay(InterruptibleCallbacks):
    """Prints a run's progress. A signal makes the run save and stop; a second Ctrl-C ends it."""

    def __init__(self, bar: Bar) -> None:
        super().__init__()
        self._bar = bar
        # The time, the completed share of the run, and the tokens so far, after each recent step.
        self._recent: deque[tuple[float, float, int]] = deque(maxlen=100)
        self._planned_steps: int | None = None
        self._averages: dict[str, float] = {}
        self._notes: set[str] = set()
        self._has_explained_bleu = False
        self.first_step: int | None = None
        self.exit_status = 128 + signal.SIGTERM

    def on_signal(self, number: int, _: object) -> None:
        """Stop the run, or end the process if training has not begun or on a second Ctrl-C."""
        self.exit_status = 128 + number
        if self.first_step is None or (self.stop.is_set() and number == signal.SIGINT):
            raise SystemExit(self.exit_status)
        self.interrupt()

    def preparing(self, task: str, done: int, total: int | None) -> None:
        self._bar.show(task, done, total)

    def note(self, message: str) -> None:
        """Print a line on the leader, unless it has been printed before."""
        if hosts.is_leader() and message not in self._notes:
            self._notes.add(message)
            say(message)

    def started(self, trainer: Trainer, summary: list[str]) -> None:
        self.first_step = trainer.progress.step
        if trainer.progress.finished or not hosts.is_leader():
            return
        for line in summary:
            say(line)
        say(
            f"Model: {trainer.stepper.size:,} parameters, {len(trainer.vocabulary):,} pieces, "
            f"policy {trainer.config.allocation.policy}, "
            f"on {jax.device_count()} x {jax.default_backend()}"
        )
        train = trainer.config.train
        if not train.batch_pairs:
            parts = "" if train.accumulate == 1 else f", in {train.accumulate} parts"
            say(f"Batches: {train.batch_tokens:,} positions a step{parts}")
        if self.first_step:
            say(f"Resuming from step {self.first_step:,}")
        elif trainer.config.init:
            say(f"Starting from the weights of {trainer.config.init}")
        elif origin := trainer.extras.warm_start:
            licence = origin.licence or "not stated in its card"
            say(f"Starting from the embeddings of {origin.source}, whose licence is {licence}")
        self._bar.show("compiling", 0, None)

    def stepped(self, trainer: Trainer) -> None:
        at, train = trainer.progress, trainer.config.train
        if trainer.warmup_steps < train.warmup_steps:
            self.note(f"The warm-up is cut from {train.warmup_steps:,} steps to half of this run")
        if at.planned_steps != self._planned_steps:  # The shares so far were of another length.
            self._planned_steps = at.planned_steps
            self._recent.clear()
        self._recent.append((time.monotonic(), trainer.done, at.tokens))
        if at.window.get("tokens") and at.window.get("seconds"):
            self._averages = at.averages()
        if not (self._averages and len(self._recent) > 3 and hosts.is_leader()):
            return
        # The median leaves out the steps that compiled, validated or only started the device.
        seconds, done, tokens = np.median(np.diff(self._recent, axis=0), axis=0)
        share, left = trainer.done, (1 - trainer.done) * seconds / done
        if train.minutes and not at.planned_steps:
            share = max(share, min(1, at.seconds / (60 * train.minutes)))
            left = min(left, (1 - share) * 60 * train.minutes)
        detail = (
            f"{share:.0%}  loss {self._averages['train_loss']:.2f}  "
            f"{tokens / seconds:,.0f} tokens/s  {self._averages['train_heads']:.1f} heads  "
            f"{clock(left)} left"
        )
        self._bar.show("training", share, 1, detail)

    def validated(self, row: dict[str, Any], best: bool, note: str | None) -> None:
        self.note(
            f"step {row['step']:,}, epoch {row['epoch']:.1f}: loss {row['valid_loss']:.3f}, "
            f"accuracy {row['valid_accuracy']:.1f}%, BLEU {row['valid_bleu']:.1f}, "
            f"chrF {row['valid_chrf']:.1f}{' (best)' if best else ''}"
        )
        if note and not self._has_explained_bleu:
            self._has_explained_bleu = True
            self.note(f"{note}. While scores tie, the loss picks the best model.")
