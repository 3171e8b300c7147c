"""Choosing a model and a schedule for a corpus, a machine and a number of minutes."""

import math
import time
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dhaa_jax.config.schema import Config, override, validate
from dhaa_jax.data.pair_file import Pair
from dhaa_jax.training import hosts
from dhaa_jax.training.memory import parameter_count

CHOSEN = (
    *("data.vocab_size", "model.width", "model.ff_width", "model.head_width"),
    *("model.encoder_layers", "model.decoder_layers", "model.dropout", "augment.subwords"),
    *("train.products", "train.batch_tokens", "train.learning_rate", "train.warmup_steps"),
    "train.validate_every",
)
# Width, feed-forward width, encoder layers and decoder layers.
_SHAPES = (
    (64, 192, 1, 1),
    (96, 256, 2, 1),
    (128, 384, 2, 2),
    (128, 384, 4, 2),
    (192, 576, 4, 2),
    (256, 768, 4, 2),
    (384, 1536, 6, 2),
    (512, 2048, 6, 3),
)
_BYTES_PER_TOKEN = 3.8
_TOKENS_PER_PARAMETER, _PARAMETERS_PER_CORPUS_TOKEN = 3.5, 12
_SHARE_OF_PEAK, _START_SECONDS = 0.3, 30


class Machine(NamedTuple):
    """FLOPs a second in a large product, over all devices, and the faster kind of factor."""

    flops: float
    products: str


def measure_machine() -> Machine:
    """It takes about a second."""
    size = 768 if jax.default_backend() == "cpu" else 4096
    multiply = jax.jit(lambda x: jnp.matmul(x, x, preferred_element_type=jnp.float32))
    rates = []
    for dtype in (jnp.float32, jnp.bfloat16):
        x, seconds = jnp.ones((size, size), dtype), []
        for _ in range(12):
            started = time.perf_counter()
            multiply(x).block_until_ready()
            seconds.append(time.perf_counter() - started)
        rates.append(2 * size**3 / min(seconds) * jax.device_count())
    exact, rounded = hosts.broadcast(np.array(rates)).tolist()
    if rounded > 1.3 * exact:
        return Machine((exact + rounded) / 2, "bfloat16")
    return Machine(exact, "float32")


def _with(config: Config, settings: Mapping[str, Any]) -> Config:
    return validate(Config, override(config.model_dump(), settings), "config")


def chosen_config(
    config: Config, fixed: set[str], train: Sequence[Pair], machine: Machine
) -> tuple[Config, dict[str, Any]]:
    """The config with what was chosen, and those choices. The `fixed` keys stay as they are.

    It takes the largest shape that has time to see some tokens for each parameter, and that the
    corpus is large enough for. The more epochs that makes, the more it regularises.
    """
    sample = [len(target.encode()) for _, target in islice(train, 0, None, len(train) // 9999 + 1)]
    corpus = len(train) * (float(np.mean(sample)) / _BYTES_PER_TOKEN + 1)
    seconds = max(10, 60 * (config.train.minutes or 0) - _START_SECONDS)
    choices: dict[str, Any] = {}

    def choose(**sections: dict[str, Any]) -> Config:
        new = {f"{name}.{key}": v for name, own in sections.items() for key, v in own.items()}
        choices.update({key: value for key, value in new.items() if key not in fixed})
        return _with(config, choices)

    def tokens_seen(candidate: Config) -> float:
        return seconds * machine.flops * _SHARE_OF_PEAK / (6 * parameter_count(candidate))

    reach = min(corpus, seconds * machine.flops / 3e7)
    choose(data={"vocab_size": int(np.clip(round(5 * math.sqrt(reach), -2), 800, 32_000))})
    for width, ff_width, encoder, decoder in reversed(_SHAPES):
        shape = {"width": width, "ff_width": ff_width, "head_width": width // 8}
        sized = choose(model=shape | {"encoder_layers": encoder, "decoder_layers": decoder})
        most = min(
            tokens_seen(sized) / _TOKENS_PER_PARAMETER, corpus * _PARAMETERS_PER_CORPUS_TOKEN
        )
        if parameter_count(sized) <= most:
            break
    tokens = tokens_seen(sized)
    doublings = math.log2(max(1, tokens / corpus))
    batch = 320 * int(np.clip(round(0.7 * math.sqrt(tokens) / 320), 2, 128))
    steps = tokens / batch
    sized = choose(
        model={"dropout": round(float(np.clip(0.06 * (doublings - 1), 0, 0.35)), 2)},
        augment={"subwords": round(float(np.clip(0.04 * (doublings - 4), 0, 0.15)), 2)},
        train={
            "products": machine.products,
            "batch_tokens": batch,
            "learning_rate": round(0.012 * math.sqrt(128 / sized.model.width), 4),
            "warmup_steps": int(np.clip(steps / 15, 20, 2000)),
            "validate_every": max(50, round(steps / 3)),
        },
    )
    return sized, {key: choices[key] for key in CHOSEN if key in choices}
