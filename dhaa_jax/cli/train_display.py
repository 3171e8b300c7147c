"""Showing a training run, and passing Ctrl-C and SIGTERM on to it."""

import signal
import time
from collections import deque
from pathlib import Path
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
        self._recent: deque[np.ndarray] = deque(maxlen=100)
        self._last: tuple[float, float, int] | None = None
        self._averages: dict[str, float] = {}
        self._noted = self._warm_up_noted = False
        self.first_step: int | None = None
        self.exit_status = 128 + signal.SIGTERM

    def on_signal(self, number: int, _: object) -> None:
        self.exit_status = 128 + number
        if self.first_step is None or (self.stop.is_set() and number == signal.SIGINT):
            raise SystemExit(self.exit_status)
        self.interrupt()

    def preparing(self, task: str, done: int, total: int | None) -> None:
        self._bar.show(task, done, total)

    def chose(self, settings: dict[str, Any]) -> None:
        if hosts.is_leader():
            shown = (f"{key}={'null' if v is None else v}" for key, v in settings.items())
            say(f"Chosen: {' '.join(shown)}")

    def planned(self, steps: int) -> None:
        self._recent.clear()
        self._last = None
        if hosts.is_leader():
            say(f"At this speed, {steps:,} steps fit in the time")

    def averaging(self, last_step: int) -> None:
        if hosts.is_leader():
            say(f"The score has stalled. The weights are averaged from here to step {last_step:,}")

    def profiled(self, folder: Path) -> None:
        say(f"A trace of a few steps is in {folder / 'plugins' / 'profile'}")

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
        parts = f", in {train.accumulate} parts" * (train.accumulate != 1)
        if not train.batch_pairs:
            say(f"Batches: {train.batch_tokens:,} positions a step{parts}")
        if self.first_step:
            say(f"Resuming from step {self.first_step:,}")
        elif trainer.config.init:
            say(f"Starting from the weights of {trainer.config.init}")
        elif origin := trainer.extras.warm_origin:
            licence = origin.licence or "not stated in its card"
            say(f"Starting from the embeddings of {origin.source}, whose licence is {licence}")
        self._bar.show("compiling", 0, None)

    def stepped(self, trainer: Trainer) -> None:
        at = trainer.progress
        now, asked = time.monotonic(), trainer.config.train.warmup_steps
        if trainer.warmup_steps < asked and not self._warm_up_noted and hosts.is_leader():
            say(f"The warm-up is cut from {asked:,} steps to half of this short run")
            self._warm_up_noted = True
        if self._last:
            self._recent.append(np.subtract((now, trainer.done, at.tokens), self._last))
        self._last = now, trainer.done, at.tokens
        if at.window.get("tokens") and at.window.get("seconds"):
            self._averages = at.averages()
        if self._averages and len(self._recent) > 2 and hosts.is_leader():
            # The median leaves out the steps that compiled, validated or only started the device.
            seconds, done, tokens = np.median(self._recent, axis=0)
            share, left = trainer.done, (1 - trainer.done) * seconds / done
            if (minutes := trainer.config.train.minutes) and not at.planned_steps:
                share = max(share, min(1, at.seconds / (60 * minutes)))
                left = min(left, (1 - share) * 60 * minutes)
            detail = (
                f"{share:.0%}  loss {self._averages['train_loss']:.2f}  "
                f"{tokens / seconds:,.0f} tokens/s  {self._averages['train_heads']:.1f} heads  "
                f"{clock(left)} left"
            )
            self._bar.show("training", share, 1, detail)

    def validated(self, row: dict[str, Any], best: bool, note: str | None) -> None:
        if not hosts.is_leader():
            return
        say(
            f"step {row['step']:,}, epoch {row['epoch']:.1f}: loss {row['valid_loss']:.3f}, "
            f"accuracy {row['valid_accuracy']:.1f}%, BLEU {row['valid_bleu']:.1f}, "
            f"chrF {row['valid_chrf']:.1f}{' (best)' * best}"
        )
        if note and not self._noted:
            self._noted = True
            say(f"{note}. While scores tie, the loss picks the best model.")
