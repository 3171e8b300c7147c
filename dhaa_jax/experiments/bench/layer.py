"""`dhaa bench layer`: the public layer beside Flax's attention, in inference and in training."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from dhaa_jax.algorithm.budget import default_tiers, tier_shares
from dhaa_jax.algorithm.layer import DynamicHeadAttention
from dhaa_jax.errors import DhaaError
from dhaa_jax.experiments.bench import estimate
from dhaa_jax.experiments.bench.harness import peak_gigabytes, speeds, timed
from dhaa_jax.experiments.bench.report import Report
from dhaa_jax.model.network.fused import cudnn_attention, cudnn_suits
from dhaa_jax.runtime import Progress
from dhaa_jax.training.hardware import memory_limit

PASSES = "forward", "forward and backward"
_BATCHES = 4  # in a round, since some batches overflow the slices of a frozen calibration
_ABOUT = (
    "The narrow layer is Flax's with the budget's share of the heads. The forward pass has a "
    "frozen calibration, and the backward one updates it."
)


class Case(NamedTuple):
    """The shape of the input, and the layer's settings."""

    width: int
    heads: int
    length: int
    batch: int
    budget: float
    dtype: str
    causal: bool

    def check(self, devices: int, memory: float) -> None:
        """Refuse a case that is impossible, or that cannot fit in each device's `memory`."""
        if self.width % self.heads:
            raise DhaaError(f"--width {self.width} does not divide into {self.heads} heads")
        if self.batch % devices:
            raise DhaaError(f"--batch {self.batch} does not divide among {devices} devices")
        try:
            tier_shares(self.budget, default_tiers(self.heads))
        except ValueError as error:
            raise DhaaError(f"--{error}") from None
        tokens, size = self.batch // devices * self.length, jnp.dtype(self.dtype).itemsize
        needed = (
            size * tokens * (12 * self.width + 2 * self.heads * self.length) + 32 * self.width**2
        )
        if needed > memory:
            raise DhaaError(
                f"this needs over {needed / 1e9:,.0f} GB on a device, and there are "
                f"{memory / 1e9:,.0f}; lower --batch, --length or --width"
            )


def _layers(case: Case, with_cudnn: bool) -> dict[str, Any]:
    flax = nn.MultiHeadDotProductAttention(case.heads, case.dtype)
    ours = DynamicHeadAttention(case.heads, budget=case.budget, dtype=case.dtype)
    few = max(1, round(case.budget * case.heads))
    layers = {
        "Flax": flax,
        "narrow": flax.clone(num_heads=few, qkv_features=few * case.width // case.heads),
        "masked": ours.clone(fast_path=False),
        "fast path": ours,
    }
    if with_cudnn and cudnn_suits(case.dtype, case.width // case.heads, case.length):

        def kernel(query: Any, key: Any, value: Any, is_causal: bool = case.causal) -> Any:
            return cudnn_attention(query, key, value, is_causal=is_causal)

        layers |= {f"{name}, cuDNN": layers[name].clone(attention_fn=kernel) for name in layers}
    return layers


def _options(case: Case, layer: Any) -> dict[str, Any]:
    """The keywords that make a layer causal, if it is to be. A cuDNN kernel is so by itself."""
    if isinstance(layer, DynamicHeadAttention):
        return {"is_causal": case.causal}
    needs_mask = case.causal and layer.attention_fn is nn.dot_product_attention
    return {"mask": jnp.tri(case.length, dtype=bool)[None, None]} if needs_mask else {}


def _function(case: Case, layer: Any, backward: bool) -> Callable[..., Any]:
    def forward(params: Any, state: Any, x: Any) -> Any:
        mutable = ["calibration"] if backward else []
        return layer.apply({"params": params, **state}, x, mutable=mutable, **_options(case, layer))

    def loss(*arguments: Any) -> Any:
        y, state = forward(*arguments)
        return jnp.square(y).sum(dtype=jnp.float32), state

    return jax.grad(loss, (0, 2), has_aux=True) if backward else forward


def programs(
    case: Case, devices: Sequence[Any], with_arrays: bool, progress: Progress
) -> Iterator[tuple[dict[str, Any], Any, list[Any]]]:
    """Yield each pass of each layer: its row so far, its program, and the arguments of a round.

    Without `with_arrays` the arguments are only shapes, so the devices need not exist.
    """
    mesh, key = Mesh(np.array(devices), ("batch",)), jax.random.key(0)

    def placed(make: Callable[[], Any], *axes: str) -> Any:
        sharding = NamedSharding(mesh, PartitionSpec(*axes))
        if with_arrays:
            return jax.jit(make, out_shardings=sharding)()
        shapes = jax.eval_shape(make)
        return jax.tree.map(lambda x: x.update(sharding=sharding), shapes)

    def inputs(seed: int, rows: int = case.batch) -> Any:
        shape = rows, case.length, case.width
        return jax.random.normal(jax.random.fold_in(key, seed), shape, case.dtype)

    def initial(layer: Any) -> Any:
        # Up to 512 examples calibrate it, and none of them is timed.
        rows = min(512, max(case.batch, 2**24 // (case.length * case.width)))
        return layer.init(key, inputs(_BATCHES, rows), **_options(case, layer))

    batches = [placed(partial(inputs, seed), "batch") for seed in range(_BATCHES)]
    layers = _layers(case, with_arrays)
    for done, (name, layer) in enumerate(layers.items()):
        progress(f"compiling: {name}", done, len(layers))
        state = placed(partial(initial, layer))
        params = state.pop("params")
        for title in PASSES:
            started, function = time.perf_counter(), _function(case, layer, title != "forward")
            compiled = jax.jit(function).lower(params, state, batches[0]).compile()
            row = case._asdict() | {"pass": title, "layer": name}
            row["compile_seconds"] = time.perf_counter() - started
            yield row, compiled, [(params, state, x) for x in batches]


def _round(compiled: Any, arguments: list[Any]) -> None:
    jax.block_until_ready([compiled(*each) for each in arguments])


def _measured(case: Case, rounds: int, progress: Progress) -> Iterator[dict[str, Any]]:
    built = list(programs(case, jax.local_devices(), True, progress))
    tokens = _BATCHES * case.batch * case.length
    progress("timing", 0, None)
    for title in PASSES:
        chosen = {i: program for i, program in enumerate(built) if program[0]["pass"] == title}
        contenders = {i: timed(partial(_round, *rest), tokens) for i, (_, *rest) in chosen.items()}
        for i, result in speeds(contenders, rounds).items():
            row, compiled, _ = chosen[i]
            yield row | {
                "milliseconds": 1e3 * result["seconds"]["median"] / _BATCHES,
                "relative_time": result["speed_of_first"],
                "tokens_per_second": result["rate"]["median"],
                "peak_gigabytes": peak_gigabytes(compiled),
            }


def _estimated(case: Case, target: estimate.Target, progress: Progress) -> Iterator[dict[str, Any]]:
    with target.compiling() as devices:
        built = programs(case, devices, False, progress)
        rows = [row | estimate.estimate(compiled) for row, compiled, _ in built]
    for title in PASSES:
        chosen = [row for row in rows if row["pass"] == title]
        for row in chosen:
            yield row | {"relative_time": row["milliseconds"] / chosen[0]["milliseconds"]}


def measure(
    cases: Sequence[Case], target: estimate.Target | None, rounds: int, progress: Progress
) -> Report:
    """Time each case with its batch split over this host's devices, or estimate it for `target`."""
    devices = target.devices if target else jax.local_device_count()
    for case in cases:
        case.check(devices, math.inf if target else memory_limit())
    columns = zip(Case._fields, zip(*cases, strict=True), strict=True)
    fixed = {key: values[0] for key, values in columns if len(set(values)) == 1}
    kind = "Causal self-attention" if fixed.get("causal") else "Self-attention"
    title = ", ".join([kind, *(f"{key} {x}" for key, x in fixed.items() if key != "causal")])
    if target:
        rows = [row for case in cases for row in _estimated(case, target, progress)]
        note = f"{_ABOUT} cuDNN does not compile without a GPU. {estimate.METHOD}"
        return Report(title, rows, "relative_time", note, str(target), in_title=fixed)
    rows = [row for case in cases for row in _measured(case, rounds, progress)]
    note = f"Medians and ranges of {rounds} rounds of {_BATCHES} batches, without compiling."
    return Report(title, rows, "relative_time", f"{note} {_ABOUT}", in_title=fixed)
