"""The machine's matmul speed, and whether a run fits in its memory."""

import time
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from dhaa_jax.config.schema import Config
from dhaa_jax.errors import DhaaError
from dhaa_jax.training import hosts

# bfloat16 matmuls can be many times as fast, but they are only a part of a training step.
_BFLOAT16_SPEEDUP = 1.3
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
    """One device's FLOP/s in large matmuls, timed for so long in float32 and in bfloat16."""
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


def parameter_count(config: Config) -> int:
    """The number of parameters in weight matrices, if the vocabulary reaches `vocab_size`."""
    m = config.model
    attentions = m.encoder_layers + 2 * m.decoder_layers
    per_width = 4 * m.heads * m.head_width * attentions
    per_width += 2 * m.ff_width * (m.encoder_layers + m.decoder_layers)
    return m.width * (per_width + config.data.vocab_size)


def require_memory(config: Config) -> None:
    """Refuse a run that cannot fit in memory. The estimate is low, so none that fits is refused."""
    m, train = config.model, config.train
    tokens = max(train.row_length, train.batch_tokens // train.accumulate // jax.device_count())
    per_layer = 2 * m.width + m.ff_width + m.heads * (3 * m.head_width + train.row_length)
    per_token = config.data.vocab_size + per_layer * (m.encoder_layers + m.decoder_layers)
    weights, step = 12 * parameter_count(config), 2 * tokens * per_token
    device = jax.local_devices()[0].memory_stats() or {}
    available = device.get("bytes_limit") or psutil.virtual_memory().total
    if weights + step > available:
        remedy = "lower train.batch_tokens or the model's sizes, or raise train.accumulate"
        if weights > step:
            remedy = "lower data.vocab_size or the sizes under `model`"
        raise DhaaError(
            f"this run needs over {(weights + step) / 1e9:,.0f} GB of memory, and there are "
            f"{available / 1e9:,.0f}; {remedy}"
        )
