"""The jitted attention layer alone, forward and with its gradient."""

import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from dhaa_jax import DynamicHeadAttention, allocate_heads, calibrate_thresholds
from dhaa_jax.bench.harness import speeds

_WIDTH, _HEADS, _BATCHES = 256, 8, 8
_LENGTHS = 16, 64, 256
_BUDGETS = 0.25, 0.5, 1.0
_MOST_WEIGHTS = 2**31  # attention weights that a GPU can be asked to hold


def _batch_heads(budget: float) -> list[int]:
    """Return one head count for each batch, as batching by tier gives at this budget."""
    ranks = np.linspace(0, 1, 1001)
    thresholds = calibrate_thresholds(ranks, np.ones_like(ranks), budget)
    return list(allocate_heads((np.arange(_BATCHES) + 0.5) / _BATCHES, thresholds).tolist())


def _contenders(length: int, backward: bool, dtype: str, traces: Counter[str]) -> dict[str, Any]:
    tokens = 512
    x = jax.random.normal(jax.random.key(0), (tokens // length, length, _WIDTH), dtype)
    flax_layer = nn.MultiHeadDotProductAttention(_HEADS, dtype)
    ours = DynamicHeadAttention(_HEADS, fast_path=False)  # a Python int still slices the heads
    variables = jax.jit(flax_layer.init)(jax.random.key(1), x)

    def compiled(name: str, layer: Callable[..., Any]) -> Callable[..., Any]:
        def total(variables: Any, x: Any, heads: Any) -> Any:
            traces[name] += 1
            return (layer(variables, x, heads) ** 2).sum()

        function = jax.grad(total, (0, 1)) if backward else total
        return jax.jit(function, static_argnums=2 if name == "fast" else ())

    def timed(step: Callable[..., Any], batches: list[Any], share: float) -> dict[str, Any]:
        started = time.perf_counter()
        jax.block_until_ready([step(variables, x, heads) for heads in batches])
        return {
            "amount": tokens * _BATCHES,
            "seconds": time.perf_counter() - started,
            "heads": share,
        }

    step = compiled("Flax", lambda v, x, _: flax_layer.apply(v, x))
    contenders = {"Flax": partial(timed, step, [None] * _BATCHES, 1.0)}
    for form in ("masked", "fast"):
        step = compiled(form, lambda v, x, heads: ours.apply(v, x, heads=heads))
        for budget in _BUDGETS:
            counts = _batch_heads(budget)
            batches = counts if form == "fast" else [np.full(len(x), n) for n in counts]
            contenders[f"{form} {budget:g}"] = partial(
                timed, step, batches, np.mean(counts) / _HEADS
            )
    return contenders


def layer(options: Namespace) -> dict[str, Any]:
    """Flax's attention, masked DHAA and the fast path, over lengths and budgets."""
    results = {}
    for backward in (False, True):
        for length in _LENGTHS:
            traces: Counter[str] = Counter()
            timings = speeds(_contenders(length, backward, options.dtype, traces), options.rounds)
            for name, timing in timings.items():
                timing["compilations"] = traces.get(name) or traces[name.split()[0]]
            results[f"{'forward and backward' if backward else 'forward'}, {length}"] = timings
    return results


def _cudnn(query: Any, key: Any, value: Any) -> Any:
    return jax.nn.dot_product_attention(query, key, value, implementation="cudnn")


def beside_flax(
    shape: tuple[int, int, int], heads: int, dtype: str, budgets: Sequence[float], rounds: int
) -> dict[str, Any]:
    """Time the layer allocating for itself, forward and backward, after Flax's with its kernel.

    On a GPU, in bfloat16, that kernel is cuDNN's, and Flax's own is timed too if it fits.
    """
    x = jax.random.normal(jax.random.key(0), shape, dtype)
    fused = jax.default_backend() == "gpu" and dtype == "bfloat16"
    kernel: dict[str, Any] = {"attention_fn": _cudnn} if fused else {}
    ours = DynamicHeadAttention(heads, dtype=dtype, fast_path=True, **kernel)
    variables = jax.jit(ours.init)(jax.random.key(1), x)
    repeats = 1 if jax.default_backend() == "cpu" else 5  # Several hide the time to dispatch one.

    def contender(layer: Any) -> Callable[[], dict[str, Any]]:
        def total(params: Any, calibration: Any, x: Any) -> Any:
            return (layer.apply({"params": params, "calibration": calibration}, x) ** 2).sum()

        operands = variables["params"], variables["calibration"], x
        step = jax.jit(jax.grad(total, (0, 2))).lower(*operands).compile()
        memory: Any = step.memory_analysis()

        def timed() -> dict[str, Any]:
            started = time.perf_counter()
            jax.block_until_ready([step(*operands) for _ in range(repeats)])
            return {
                "amount": repeats * shape[0] * shape[1],
                "seconds": time.perf_counter() - started,
                "temporary_mb": memory.temp_size_in_bytes / 1e6,
            }

        return timed

    flax_layer = nn.MultiHeadDotProductAttention(heads, dtype)
    layers: dict[str, Any] = {"Flax, cuDNN": flax_layer.clone(**kernel)} if fused else {}
    if not fused or shape[0] * heads * shape[1] ** 2 <= _MOST_WEIGHTS:
        layers["Flax"] = flax_layer
    layers |= {f"budget {budget:g}": ours.clone(budget=budget) for budget in budgets}
    return speeds({name: contender(layer) for name, layer in layers.items()}, rounds)


def allocating(options: Namespace) -> dict[str, Any]:
    """The layer left to allocate for itself, forward and backward, on 64 sequences of 64 by 512."""
    return beside_flax((64, 64, 512), _HEADS, options.dtype, _BUDGETS, options.rounds)
