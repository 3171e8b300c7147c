"""The jitted attention layer alone, forward and with its gradient."""

import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from benchmarks.harness import speeds
from dhaa_jax import DynamicHeadAttention, allocate_heads, calibrate_thresholds

_WIDTH, _HEADS, _BATCHES = 256, 8, 8
_LENGTHS = 16, 64, 256
_BUDGETS = 0.25, 0.5, 1.0


def _batch_heads(budget: float) -> list[int]:
    """Return one head count for each batch, as batching by tier gives at this budget."""
    ranks = np.linspace(0, 1, 1001)
    thresholds = calibrate_thresholds(ranks, np.ones_like(ranks), budget)
    return list(allocate_heads((np.arange(_BATCHES) + 0.5) / _BATCHES, thresholds).tolist())


def _contenders(length: int, backward: bool, dtype: str, traces: Counter[str]) -> dict[str, Any]:
    tokens = 512 if jax.default_backend() == "cpu" else 32_768
    x = jax.random.normal(jax.random.key(0), (tokens // length, length, _WIDTH), dtype)
    flax_layer, ours = nn.MultiHeadDotProductAttention(_HEADS, dtype), DynamicHeadAttention(_HEADS)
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

    baselines = {"Flax": flax_layer}
    if jax.default_backend() == "gpu" and dtype == "bfloat16":

        def fused(query: Any, key: Any, value: Any) -> Any:
            return jax.nn.dot_product_attention(query, key, value, implementation="cudnn")

        baselines["Flax, cuDNN"] = flax_layer.clone(attention_fn=fused)
    contenders = {}
    for name, layer in baselines.items():
        step = compiled(name, lambda v, x, _, layer=layer: layer.apply(v, x))
        contenders[name] = partial(timed, step, [None] * _BATCHES, 1.0)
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


def allocating(options: Namespace) -> dict[str, Any]:
    """The layer left to allocate for itself, forward and backward, on 64 sequences of 64 by 512."""
    x = jax.random.normal(jax.random.key(0), (64, 64, 512), options.dtype)
    variables = jax.jit(DynamicHeadAttention(_HEADS).init)(jax.random.key(1), x)

    def timed(step: Callable[..., Any]) -> dict[str, Any]:
        started = time.perf_counter()
        jax.block_until_ready(step(variables["params"], x))
        return {"amount": x.size // 512, "seconds": time.perf_counter() - started}

    def contender(layer: Any) -> Callable[[], dict[str, Any]]:
        def total(params: Any, x: Any) -> Any:
            return (layer.apply({**variables, "params": params}, x) ** 2).sum()

        return partial(timed, jax.jit(jax.grad(total, (0, 1))))

    layers = {"Flax": nn.MultiHeadDotProductAttention(_HEADS, options.dtype)}
    ours = {
        f"budget {budget:g}": DynamicHeadAttention(_HEADS, budget=budget) for budget in _BUDGETS
    }
    return speeds(
        {name: contender(one) for name, one in {**layers, **ours}.items()}, options.rounds
    )
