"""The machine's matmul speed, and fitting a run into its memory."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from msgspec.structs import replace

from dhaa_jax.errors import DhaaError
from dhaa_jax.model.settings.schema import Config
from dhaa_jax.training import hosts

# bfloat16 matmuls can be many times as fast, but they are only a part of a training step.
_BFLOAT16_SPEEDUP = 1.3
SHARE_OF_PEAK = 0.6  # of the matmul rate, that a CPU's training step reaches
# An automatic batch keeps a GPU busy, within the sizes at which a Transformer is known to train.
_DEVICE_TOKENS, _LEAST_TOKENS, _MOST_TOKENS = 16_384, 32_768, 262_144
# When compiled for an H100, a step needs less than this many times the count of `_activations`.
_ACTIVATION_FACTOR = 3
# The makers' dense bfloat16 FLOP/s for one device, by JAX's name for it.
PEAK_FLOPS = {
    "NVIDIA A100-SXM4-40GB": 312e12,
    "NVIDIA A100-SXM4-80GB": 312e12,
    "NVIDIA H100 80GB HBM3": 989e12,
    "NVIDIA H200": 989e12,
    "TPU v4": 275e12,
    "TPU v5 lite": 197e12,
    "TPU v5": 459e12,
    "TPU v6 lite": 918e12,
}


class Machine(NamedTuple):
    """The float32-equivalent FLOP/s of a large matmul over all devices, and the faster dtype."""

    flops: float
    matmul_dtype: str


def _matmul_flops(seconds: float) -> list[float]:
    """One device's FLOP/s in float32 and in bfloat16 matmuls, each timed for `seconds`."""
    size = 768 if jax.default_backend() == "cpu" else 4096
    multiply = jax.jit(lambda x: jnp.matmul(x, x, preferred_element_type=jnp.float32))
    rates = []
    for dtype in (jnp.float32, jnp.bfloat16):
        x = jnp.ones((size, size), dtype)
        times: list[float] = []
        while sum(times[1:]) < seconds:  # the first compiles
            started = time.perf_counter()
            multiply(x).block_until_ready()
            times.append(time.perf_counter() - started)
        rates.append(2 * size**3 / min(times))
    return rates


@cache
def peak_flops() -> float:
    """The FLOP/s of all devices, of which MFU is a share: as published, or else as measured."""
    each = PEAK_FLOPS.get(jax.devices()[0].device_kind) or max(_matmul_flops(0.1))
    # The CPU devices of one host share its cores.
    return each * (jax.process_count() if jax.default_backend() == "cpu" else jax.device_count())


def measure_machine() -> Machine:
    """Time matmuls in float32 and in bfloat16, at training's precision. It takes a second."""
    rates = [rate * jax.device_count() for rate in _matmul_flops(0.5)]
    float32, bfloat16 = hosts.broadcast(np.array(rates)).tolist()
    if bfloat16 > _BFLOAT16_SPEEDUP * float32:
        return Machine(_BFLOAT16_SPEEDUP * float32, "bfloat16")
    return Machine(float32, "float32")


def layer_parameters(config: Config) -> int:
    """The number of parameters in the layers' weight matrices."""
    m = config.model
    attentions = m.encoder_layers + 2 * m.decoder_layers
    per_width = 4 * m.heads * m.head_width * attentions
    return m.width * (per_width + 2 * m.ff_width * (m.encoder_layers + m.decoder_layers))


def parameter_count(config: Config) -> int:
    """The number of parameters in weight matrices, if the vocabulary reaches `vocab_size`."""
    return layer_parameters(config) + config.model.width * config.data.vocab_size


def _activations(config: Config) -> int:
    """The fewest numbers that the backward pass keeps for each position of a batch."""
    m = config.model
    per_layer = 2 * m.width + m.ff_width + m.heads * (3 * m.head_width + config.train.row_length)
    return config.data.vocab_size + per_layer * (m.encoder_layers + m.decoder_layers)


def memory_limit() -> float:
    """The bytes that one device can hold."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return float(stats.get("bytes_limit") or psutil.virtual_memory().total)


def used_gigabytes() -> float:
    """The most memory that the first device has held, or on a CPU what the process holds now."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return float(stats.get("peak_bytes_in_use") or psutil.Process().memory_info().rss) / 1e9


def fit_to_devices(
    config: Config, devices: int | None = None, memory: float | None = None
) -> Config:
    """Choose `train.batch_tokens` and `train.accumulate` where they are `auto`.

    There are `devices` with `memory` bytes each, by default those of this run. The batch grows with
    them, and is cut into the fewest parts, a power of two, that should fit in memory.
    """
    train, devices = config.train, devices or jax.device_count()
    tokens, parts = train.batch_tokens, train.accumulate
    if tokens == "auto":
        tokens = min(max(devices * _DEVICE_TOKENS, _LEAST_TOKENS), _MOST_TOKENS)
        tokens = devices * train.row_length * max(1, tokens // devices // train.row_length)
    if parts == "auto":
        if memory is None:  # CPU devices share the host's memory, with each other and the data.
            sharing = 2 * jax.local_device_count() if jax.default_backend() == "cpu" else 1
            memory = memory_limit() / sharing
        number_bytes = 2 if config.model.dtype == "bfloat16" else 4
        per_token = _ACTIVATION_FACTOR * number_bytes * _activations(config)
        if train.elastic:  # It makes two passes.
            per_token *= 2
        # A parameter takes 24 bytes, with its gradient, its optimiser's state and their copies.
        fitting = max(train.row_length, (memory - 24 * parameter_count(config)) / per_token)
        parts = 2 ** max(0, math.ceil(math.log2(tokens / devices / fitting)))
    return replace(config, train=replace(train, batch_tokens=tokens, accumulate=parts))


def require_memory(config: Config) -> None:
    """Refuse a run that cannot fit in memory. The estimate is low, so none that fits is refused."""
    train, available = config.train, memory_limit()
    tokens = int(train.batch_tokens) // int(train.accumulate) // jax.device_count()
    step = 2 * max(train.row_length, tokens) * _activations(config)
    weights = 12 * parameter_count(config) // jax.local_device_count()
    if weights + step > available:
        remedy = "lower train.batch_tokens or the model's sizes, or raise train.accumulate"
        if weights > step:
            remedy = "lower data.vocab_size or the sizes under `model`"
        raise DhaaError(
            f"this run needs over {(weights + step) / 1e9:,.0f} GB of memory, and there are "
            f"{available / 1e9:,.0f}; {remedy}"
        )


@contextmanager
def advising_on_memory() -> Iterator[None]:
    """Turn a device's report that it is out of memory into advice."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise DhaaError(
            "the device ran out of memory. Run the same command with a higher "
            "--set train.accumulate=N, which takes each step in N parts and has the same result"
        ) from None
