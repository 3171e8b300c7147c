"""Fixing, early in a run, the number of steps that will fit in `train.minutes`."""

import time

import numpy as np

from dhaa_jax.training import hosts
from dhaa_jax.training.trainer import Trainer

_LEAST_TIMED, _TIMED_SHARE = 20, 1 / 6
_VALIDATION_SECONDS, _COMPILING_SECONDS = 2, 4


class Deadline:
    """Times a run's first steps. From then on the clock has no part in the run's result."""

    def __init__(self, started: float) -> None:
        self._started = started
        self._seconds: list[float] = []

    def stepped(self, trainer: Trainer, seconds: float) -> bool:
        """Count a step, and say whether the plan was made just now."""
        train, progress = trainer.config.train, trainer.progress
        if not train.minutes or progress.planned_steps:
            return False
        self._seconds.append(seconds)
        if progress.step < train.warmup_steps or len(self._seconds) < _LEAST_TIMED:
            return False
        # A shared machine's speed drifts, so a short look at it would mislead.
        if sum(self._seconds) < 60 * train.minutes * _TIMED_SHARE:
            return False
        # The slowest steps compiled, or prepared a pool, which recurs.
        usual = np.array(self._seconds)
        usual = usual[usual < 4 * np.median(usual)]
        step = usual.mean() + trainer.pool_seconds / trainer.pool_steps
        step += _VALIDATION_SECONDS / (train.validate_every or trainer.pool_steps)
        # An elastic step makes two passes, which those that were timed may not have.
        step *= 1 + 0.6 * (1 - train.elastic_from) * trainer.before_elastic
        left = 60 * train.minutes - (time.monotonic() - self._started) - _COMPILING_SECONDS
        steps = np.array([progress.step + max(1, int(left / step))])
        progress.planned_steps = int(hosts.broadcast(steps)[0])
        return True
