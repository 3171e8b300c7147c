"""Teaching a ranked model's narrow tiers from its own full width, for so many minutes."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import jax
import numpy as np

from dhaa_jax.batching.batches import Batch
from dhaa_jax.dial import lora
from dhaa_jax.dial.lora import Predictions
from dhaa_jax.dial.pseudo_targets import batches, pseudo_targets, row_length_for
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import Model
from dhaa_jax.model.weights import LoraAdapter, LoraAdapters, named_arrays
from dhaa_jax.runtime import Progress, silent
from dhaa_jax.translation.pipeline import Pipeline

MOST_LINES, _LEAST_LINES, _MOST_HELD_OUT = 200_000, 50, 500
_TRANSLATED_AT_ONCE = 500
_BATCH_TOKENS = 512
_RANK, _RATE, _WARMUP_STEPS = 32, 0.01, 4
_CHECKED_BATCHES = 3


class DistillResult(NamedTuple):
    """A tier's divergence from the full model, in nats for each token of held-out text."""

    heads: int
    steps: int
    before: float
    after: float


class _Teacher:
    """The full model. It translates no more of a text than there is time to learn from."""

    def __init__(self, pipeline: Pipeline, sample: list[str]) -> None:
        self._pipeline, self.spec = pipeline, pipeline.model.spec
        self._row_length = row_length_for(self.spec, pseudo_targets(pipeline, sample))
        self.arrays = jax.device_put(dict(named_arrays(pipeline.model.weights)))
        self.sizes = {
            name: np.sqrt(np.square(array).mean())
            for name, array in named_arrays(pipeline.model.weights)
            if name.endswith(".kernel")
        }

    def examples(self, lines: list[str]) -> Iterator[tuple[Batch, Predictions]]:
        for part in np.array_split(range(len(lines)), -(-len(lines) // _TRANSLATED_AT_ONCE)):
            pairs = pseudo_targets(self._pipeline, [lines[i] for i in part])
            for batch in batches(self.spec, pairs, self._row_length, _BATCH_TOKENS):
                yield batch, lora.predictions(self.spec, self.arrays, batch)

    def epochs(self, lines: list[str]) -> Iterator[tuple[Batch, Predictions]]:
        rng, seen = np.random.default_rng(0), []
        for example in self.examples([lines[i] for i in rng.permutation(len(lines))]):
            seen.append(example)
            yield example
        while seen:
            yield from (seen[i] for i in rng.permutation(len(seen)))


class _Student:
    """One tier, whose corrections start as none."""

    def __init__(self, teacher: _Teacher, heads: int) -> None:
        self._given = teacher.spec, heads, teacher.arrays, teacher.sizes
        self._sizes, self.heads, rng = teacher.sizes, heads, np.random.default_rng(heads)
        rank = min(_RANK, teacher.spec.width // 2)

        def untaught(inputs: int, outputs: int) -> LoraAdapter:
            left = rng.standard_normal((inputs, rank), np.float32) / rank**0.5
            return LoraAdapter(np.ones(inputs, "f"), left, np.zeros((rank, outputs), "f"))

        self._learned = {name: untaught(*teacher.arrays[name].shape) for name in teacher.sizes}
        self._state = jax.jit(lora.OPTIMISER.init)(self._learned)

    def divergence(self, examples: list[tuple[Batch, Predictions]]) -> float:
        measure = lora.divergence_and_gradient
        return float(np.mean([measure(*self._given, self._learned, *x)[0] for x in examples]))

    def learn(self, example: tuple[Batch, Predictions], rate: float) -> None:
        _, gradient = lora.divergence_and_gradient(*self._given, self._learned, *example)
        stepped = lora.descend(self._learned, self._state, gradient, np.float32(rate))
        self._learned, self._state = jax.block_until_ready(stepped)

    def adapters(self) -> LoraAdapters:
        return lora.in_kernels_units(jax.device_get(self._learned), self._sizes)


def held_out_indices(lines: list[str]) -> list[int]:
    """Those to measure on and not to learn from: a fifth of the distinct lines, or fewer."""
    distinct = list({line: i for i, line in enumerate(lines)}.values())
    if len(distinct) < _LEAST_LINES:
        raise DhaaError(f"teaching takes at least {_LEAST_LINES} different lines, or better 5,000")
    return distinct[:: max(5, -(-len(distinct) // _MOST_HELD_OUT))]


def distill(
    pipeline: Pipeline,
    lines: list[str],
    held_out: list[str],
    minutes: float,
    progress: Progress = silent,
) -> tuple[Model, list[DistillResult]]:
    """The model with corrections for each tier from half the heads up, where they help."""
    started, model = time.monotonic(), pipeline.model
    progress("compiling", 0, None)
    teacher = _Teacher(pipeline, held_out)
    checked = list(islice(teacher.examples(held_out), _CHECKED_BATCHES))
    tiers = [heads for heads in model.spec.tiers[:-1] if 2 * heads >= model.spec.heads]
    students = [_Student(teacher, heads) for heads in tiers or model.spec.tiers[-2:-1]]
    before = [student.divergence(checked) for student in students]
    first, steps = time.monotonic(), 0
    seconds = max(1.0, 60 * minutes - (first - started))
    for steps, example in enumerate(teacher.epochs(lines), 1):
        if (spent := time.monotonic() - first) >= seconds:
            steps -= 1
            break
        progress("teaching", int(spent), int(seconds))
        for student in students:
            student.learn(example, _RATE * min(1, steps / _WARMUP_STEPS) * (1 - spent / seconds))
    lessons = [
        DistillResult(student.heads, steps, was, student.divergence(checked))
        for student, was in zip(students, before, strict=True)
    ]
    helped = {lesson.heads for lesson in lessons if lesson.after < lesson.before}
    corrections = {s.heads: s.adapters() for s in students if s.heads in helped}
    return replace(model, adapters=corrections), lessons
