"""Keeping a run to `train.minutes`: refusing it if it cannot fit, or else planning its steps."""

import math
import time
from typing import NamedTuple

import numpy as np

from dhaa_jax.data.batching.encoding import EncodedPairs, encode_pairs
from dhaa_jax.data.batching.packing import bucket_length
from dhaa_jax.data.corpus.pair_file import Pair
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.settings.model_settings import spec_of
from dhaa_jax.model.settings.schema import Config
from dhaa_jax.model.spec import forward_flops
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.training import hosts
from dhaa_jax.training.hardware import SHARE_OF_PEAK, Machine, layer_parameters, parameter_count
from dhaa_jax.training.trainer import Trainer

_FEWEST_STEPS, _LONGEST_ROW = 10, 256
# A run's length is planned once this many steps, and this share of its time, have been timed. It is
# planned at the latest share of its time in any case.
_TIMED_STEPS, _TIMED_SHARE, _LATEST_SHARE = 20, 1 / 6, 1 / 2
# Rough costs on a CPU: the FLOPs of Muon's iteration for each weight and unit of width, the seconds
# to compile a block's gradient, and those to copy and save a weight with its optimiser state.
_MUON_FLOPS, _COMPILE_SECONDS, _SAVE_SECONDS = 25, 0.5, 1.5e-7


class Costs(NamedTuple):
    """Rough costs: the FLOPs of a step and of a validation, and the seconds of the other work.

    The steps need a number of `programs`, each of which takes `compile_seconds`.
    """

    step: float
    validation: float
    compile_seconds: float
    save_seconds: float
    programs: int = 1

    def validation_seconds(self, step_seconds: float) -> float:
        """The time to validate and save once, on a machine whose step takes `step_seconds`."""
        return 1 + self.validation / self.step * step_seconds + self.save_seconds


def _longest(config: Config, vocabulary: Vocabulary, pairs: EncodedPairs) -> np.ndarray:
    """The positions of a row that each pair needs."""
    prefix = len(spec_of(config, vocabulary).prefix)
    return np.maximum(pairs.sources.lengths + prefix, pairs.targets.lengths)


def one_row_length(config: Config, vocabulary: Vocabulary, pairs: EncodedPairs) -> int:
    """A row length that holds every pair, within reason, so that a short run compiles one shape."""
    needed = -(-int(_longest(config, vocabulary, pairs).max()) // 8) * 8
    return max(config.train.row_length, min(needed, _LONGEST_ROW))


def costs_of(trainer: Trainer, valid: list[Pair]) -> Costs:
    """Estimate a run's costs, taking the validation pairs as typical of its text."""
    config, vocabulary, spec = trainer.config, trainer.vocabulary, trainer.network.spec
    pairs, train = encode_pairs(valid, vocabulary), config.train
    forward = forward_flops(spec, pairs.sources.lengths, pairs.targets.lengths, spec.heads)
    step = 3 * forward / len(pairs.targets.ids) * int(train.batch_tokens)
    if train.orthogonal and train.optimiser == "rmsprop":
        step += _MUON_FLOPS * spec.width * layer_parameters(config)
    saving = _SAVE_SECONDS * parameter_count(config)
    lengths = np.flatnonzero(np.bincount(_longest(config, vocabulary, trainer.pairs)))
    programs = len(set(bucket_length(lengths, train.row_length, 4)))
    if config.allocation.fast_path and (config.budget < 1 or train.elastic):
        programs *= len(config.tiers)
    # A validation searches once, and scores the references in rows that are partly padding.
    return Costs(step, 3 * forward, _COMPILE_SECONDS * len(spec.blocks), saving, programs)


def require_time(config: Config, costs: Costs, machine: Machine) -> None:
    """Refuse a run whose minutes would be over before it has taken a few steps."""
    step = costs.step / (machine.flops * SHARE_OF_PEAK)
    compiling = (costs.programs + 0.5) * costs.compile_seconds  # Validation has no backward pass.
    needed = compiling + _FEWEST_STEPS * step + costs.validation_seconds(step)
    if needed > 60 * (config.train.minutes or math.inf):
        raise DhaaError(
            f"this model cannot train in {config.train.minutes:g} min on this machine: compiling, "
            f"{_FEWEST_STEPS} steps of about {step:.1f} s and one validation would take "
            f"{needed / 60:.1f} min; give --minutes {math.ceil(2 * needed / 60)} or more"
        )


class Deadline:
    """Times a run's first steps to plan its length. After that, the clock cannot affect the run."""

    def __init__(self, started: float, costs: Costs) -> None:
        self._started, self._costs = started, costs
        self._seconds: list[float] = []

    def _steps_that_fit(self, trainer: Trainer, seconds: float) -> int:
        """The steps of a run of so many seconds, or 0 while too few have been timed."""
        train, elapsed = trainer.config.train, time.monotonic() - self._started
        # A shared machine's speed drifts, so a short look at it would mislead.
        is_sure = (
            len(self._seconds) >= _TIMED_STEPS and sum(self._seconds) >= seconds * _TIMED_SHARE
        )
        if not (is_sure or (elapsed >= seconds * _LATEST_SHARE and self._seconds[2:])):
            return 0
        step = float(np.mean(self._seconds[1:]))  # The first step is started but not awaited.
        validation = self._costs.validation_seconds(step)
        # Validation has a program to compile too, which has no backward pass.
        programs = max(0, self._costs.programs - trainer.stepper.compilations) + 0.5
        left = seconds - elapsed - step - validation - programs * self._costs.compile_seconds
        step += validation / (train.validate_every or trainer.epoch_steps)
        if trainer.before_elastic and not train.full_share:
            # The timed steps made one pass, and the elastic ones will make a second, narrower one.
            step *= 1 + 0.6 * (1 - train.elastic_from)
        return trainer.progress.step + max(1, int(left / step))

    def stepped(self, trainer: Trainer, seconds: float) -> bool:
        """Record a step's time without compiling; return whether the run was planned just now."""
        minutes, progress = trainer.config.train.minutes, trainer.progress
        if not minutes or progress.planned_steps:
            return False
        self._seconds.append(seconds)
        # Only the leader's clock counts, or the hosts would decide at different steps.
        steps = hosts.broadcast(np.array([self._steps_that_fit(trainer, 60 * minutes)]))
        progress.planned_steps = int(steps[0]) or None
        return bool(steps[0])
