"""Distilling a pruned model's lower tiers from its full width, into LoRA adapters.

No references are needed: the full model's greedy translations serve as pseudo-targets, here and in
pruning. All batches have one shape, so that each step is compiled once.
"""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float, Int

from dhaa_jax.data.batching.batches import Batch, plan_batches
from dhaa_jax.data.batching.encoding import EncodedPairs
from dhaa_jax.data.batching.packing import bucket_length
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.matrices import quantised
from dhaa_jax.model.model import Model
from dhaa_jax.model.network.matmul import contract_columns
from dhaa_jax.model.network.transformer import Transformer, output_layer, source_and_target
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.model.weights import Adapters, LoraAdapter, named_arrays, with_adapters
from dhaa_jax.runtime import Progress, silent
from dhaa_jax.text.tokens import TokenIds
from dhaa_jax.translation.options import make_request
from dhaa_jax.translation.pipeline import Pipeline

MAX_LINES, _MIN_LINES, _MAX_HELD_OUT = 200_000, 50, 500
_TRANSLATED_AT_ONCE = 500
_BATCH_TOKENS = 512
_RANK, _RATE, _WARMUP_STEPS = 32, 0.01, 4
_CHECKED_BATCHES = 3
_TOP_K = 32
_OPTIMISER = optax.chain(
    optax.clip_by_global_norm(1.0),
    optax.rmsprop(1.0, 0.98, 1e-10, eps_in_sqrt=False, bias_correction=True),
    optax.ema(0.8),
)


def pseudo_targets(pipeline: Pipeline, lines: list[str]) -> EncodedPairs:
    """Pair each sentence, without the model's prefix, with its greedy translation."""
    model = pipeline.model
    results = pipeline.run(lines, make_request(model, beam=1, plain=True)).sentences
    targets = TokenIds.of([[*result.output_ids, model.spec.special_ids.eos] for result in results])
    return EncodedPairs(TokenIds.of([result.source_ids for result in results]), targets)


def row_length_for(spec: ModelSpec, pairs: EncodedPairs) -> int:
    """Choose a row length that holds at least 95% of the pairs."""
    longer = np.maximum(pairs.sources.lengths + len(spec.prefix), pairs.targets.lengths)
    return int(bucket_length(np.quantile(longer, 0.95), 32, 2))


def fixed_shape_batches(
    spec: ModelSpec, pairs: EncodedPairs, row_length: int, tokens: int
) -> list[Batch]:
    """Pack the pairs into batches of `tokens` positions, dropping any that exceed a row."""
    pairs = pairs.prefixed(spec.prefix)
    if not len(pairs := pairs.take(pairs.no_longer_than(row_length))):
        return []
    lengths, heads = (pairs.sources.lengths, pairs.targets.lengths), np.ones(len(pairs), int)
    rng = np.random.RandomState(0)
    plans = plan_batches(*lengths, heads, tokens, False, rng, shortest=row_length)
    return [plan.build(pairs.sources, pairs.targets, 1, 0, spec.special_ids.bos) for plan in plans]


class Predictions(NamedTuple):
    """The top-k pieces at each target position. Their probabilities sum to 1, or 0 on padding."""

    pieces: Int[Array, "N K"]
    probabilities: Float[Array, "N K"]


def _logits(
    spec: ModelSpec, heads: int, arrays: Mapping[str, Array], adapters: Adapters, batch: Any
) -> Float[Array, "N V"]:
    weights = with_adapters(spec, arrays, adapters)
    states, _ = Transformer(spec)(weights, *source_and_target(batch), heads)
    return contract_columns(*output_layer(weights, states.reshape(-1, spec.width).astype("f")))


@partial(jax.jit, static_argnums=0)
def predictions(spec: ModelSpec, arrays: Mapping[str, Array], batch: Any) -> Predictions:
    """Compute the full model's predictions, from the `named_arrays` of its weights."""
    logits = _logits(spec, spec.heads, arrays, {}, batch)
    top, pieces = jax.lax.top_k(logits, min(_TOP_K, spec.output_size))
    return Predictions(pieces, jax.nn.softmax(top) * (batch.target[:, 1] > 0).reshape(-1, 1))


def rescaled(learned: Adapters, kernel_rms: Mapping[str, Any]) -> Adapters:
    """Multiply each `right` factor by its kernel's RMS, so that one learning rate suits all."""
    return {name: a._replace(right=kernel_rms[name] * a.right) for name, a in learned.items()}


@partial(jax.jit, static_argnums=(0, 1))
def divergence_and_gradient(
    spec: ModelSpec,
    heads: int,
    arrays: Mapping[str, Array],
    kernel_rms: Mapping[str, Array],
    learned: Adapters,
    batch: Any,
    teacher: Predictions,
) -> tuple[Array, Adapters]:
    """Compute the mean KL divergence per token from the teacher to a tier, and its gradient."""

    def divergence(learned: Adapters) -> Array:
        logits = _logits(spec, heads, arrays, rescaled(learned, kernel_rms), batch)
        chosen = jnp.take_along_axis(logits, teacher.pieces, 1)
        log_probs = chosen - jax.nn.logsumexp(logits, 1)[:, None]
        p = teacher.probabilities
        return (jax.scipy.special.xlogy(p, p) - p * log_probs).sum() / p.sum()

    return jax.value_and_grad(divergence)(learned)


@jax.jit
def descend(learned: Any, state: Any, gradient: Any, rate: Array) -> tuple[Adapters, Any]:
    """Apply one step of `_OPTIMISER` to the adapters, at the learning rate `rate`."""
    updates, state = _OPTIMISER.update(gradient, state)
    return jax.tree.map(lambda x, update: x + rate * update, learned, updates), state


class DistillResult(NamedTuple):
    """A tier's divergence from the full model, in nats for each token of held-out text."""

    heads: int
    steps: int
    before: float
    after: float


class _Teacher:
    """The full model. It translates lazily, so only text that there is time for is translated."""

    def __init__(self, pipeline: Pipeline, sample: list[str]) -> None:
        self._pipeline, self.spec = pipeline, pipeline.model.spec
        self._row_length = row_length_for(self.spec, pseudo_targets(pipeline, sample))
        self.arrays = jax.device_put(dict(named_arrays(pipeline.model.weights)))
        self.kernel_rms = {
            name: np.sqrt(np.square(array).mean())
            for name, array in named_arrays(pipeline.model.weights)
            if name.endswith(".kernel")
        }

    def examples(self, lines: list[str]) -> Iterator[tuple[Batch, Predictions]]:
        for part in np.array_split(range(len(lines)), -(-len(lines) // _TRANSLATED_AT_ONCE)):
            pairs = pseudo_targets(self._pipeline, [lines[i] for i in part])
            for batch in fixed_shape_batches(self.spec, pairs, self._row_length, _BATCH_TOKENS):
                yield batch, predictions(self.spec, self.arrays, batch)

    def epochs(self, lines: list[str]) -> Iterator[tuple[Batch, Predictions]]:
        rng, seen = np.random.default_rng(0), []
        for example in self.examples([lines[i] for i in rng.permutation(len(lines))]):
            seen.append(example)
            yield example
        while seen:
            yield from (seen[i] for i in rng.permutation(len(seen)))


class _Student:
    """One lower tier and its LoRA adapters, which start as the identity."""

    def __init__(self, teacher: _Teacher, model: Model, heads: int) -> None:
        self.heads, self._fitted = heads, model.adapters.get(heads, {})
        self._kernel_rms = teacher.kernel_rms
        own = dict(named_arrays(model.weights_at(heads)))
        self._arrays = teacher.arrays | {name: jnp.asarray(own[name]) for name in self._fitted}
        self._inputs = model.spec, heads, self._arrays, self._kernel_rms
        rank, rng = min(_RANK, model.spec.width // 2), np.random.default_rng(heads)

        def identity_adapter(inputs: int, outputs: int) -> LoraAdapter:
            left = rng.standard_normal((inputs, rank), np.float32) / rank**0.5
            return LoraAdapter(np.ones(inputs, "f"), left, np.zeros((rank, outputs), "f"))

        self._learned = {name: identity_adapter(*own[name].shape) for name in self._kernel_rms}
        self._state = jax.jit(_OPTIMISER.init)(self._learned)

    def divergence(self, examples: list[tuple[Batch, Predictions]]) -> float:
        measure = partial(divergence_and_gradient, *self._inputs, self._learned)
        return float(np.mean([measure(*example)[0] for example in examples]))

    def learn(self, example: tuple[Batch, Predictions], rate: float) -> None:
        _, gradient = divergence_and_gradient(*self._inputs, self._learned, *example)
        stepped = descend(self._learned, self._state, gradient, np.float32(rate))
        self._learned, self._state = jax.block_until_ready(stepped)

    def adapters(self) -> Adapters:
        """The tier's adapters. One for a kernel that the tier had replaced is merged into it."""
        learned = rescaled(jax.device_get(self._learned), self._kernel_rms)
        for name in learned.keys() & self._fitted.keys():
            learned[name] = quantised(learned[name].applied_to(np.asarray(self._arrays[name])))
        return self._fitted | learned


def held_out_indices(lines: list[str]) -> list[int]:
    """Choose the lines to evaluate on: a fifth of the distinct lines, and at most 500."""
    distinct = list({line: i for i, line in enumerate(lines)}.values())
    if len(distinct) < _MIN_LINES:
        raise DhaaError(
            f"pruning and distilling need at least {_MIN_LINES} different lines; 2,500 are better"
        )
    return distinct[:: max(5, -(-len(distinct) // _MAX_HELD_OUT))]


def distill(
    pipeline: Pipeline,
    lines: list[str],
    held_out: list[str],
    minutes: float,
    progress: Progress = silent,
) -> tuple[Model, list[DistillResult]]:
    """Train LoRA adapters on `lines` for each lower tier.

    The returned model keeps only the adapters that lower their tier's divergence on `held_out`.
    """
    started, model = time.monotonic(), pipeline.model
    progress("compiling", 0, None)
    teacher = _Teacher(pipeline, held_out)
    checked = list(islice(teacher.examples(held_out), _CHECKED_BATCHES))
    students = [_Student(teacher, model, heads) for heads in model.spec.tiers[:-1]]
    before = [student.divergence(checked) for student in students]
    first, steps = time.monotonic(), 0
    seconds = max(1.0, 60 * minutes - (first - started))
    for steps, example in enumerate(teacher.epochs(lines), 1):
        if (spent := time.monotonic() - first) >= seconds:
            steps -= 1
            break
        progress("distilling", int(spent), int(seconds))
        for student in students:
            student.learn(example, _RATE * min(1, steps / _WARMUP_STEPS) * (1 - spent / seconds))
    results = [
        DistillResult(student.heads, steps, was, student.divergence(checked))
        for student, was in zip(students, before, strict=True)
    ]
    helped = {result.heads for result in results if result.after < result.before}
    adapters = {s.heads: s.adapters() for s in students if s.heads in helped}
    return model.changed(adapters=model.adapters | adapters), results
