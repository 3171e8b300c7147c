"""RMSprop, what can be chained after it, and the schedule of its rate."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float

from dhaa_jax.config.schema import TrainConfig
from dhaa_jax.network.matmul import contract_columns, rounded_matmul
from dhaa_jax.network.transformer import Params

# The quintic of Jordan et al.'s Muon: five rounds take singular values to between 0.7 and 1.2.
_QUINTIC = 3.4445, -4.7750, 2.0315
_ROUNDS = 5
# About the root mean square of an RMSprop step under momentum, so that one rate suits both.
_STEP_SIZE = 0.2


def orthogonalise(matrix: Float[Array, "I O"]) -> Float[Array, "I O"]:
    """Keep the singular vectors and bring the singular values near 1, by Newton-Schulz.

    This is the iteration in `optax.contrib.muon`. That one rounds differently, and so would change
    the bits of a stored run that is resumed.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    a, b, c = _QUINTIC
    x = matrix / (jnp.linalg.norm(matrix) + 1e-12)
    for _ in range(_ROUNDS):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x


def orthogonalise_rounded(matrix: Float[Array, "I O"]) -> Float[Array, "I O"]:
    """`orthogonalise` with its products in bfloat16."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise_rounded(matrix.T).T
    a, b, c = _QUINTIC
    x = matrix / (jnp.linalg.norm(matrix) + 1e-12)
    for _ in range(_ROUNDS):
        gram = contract_columns(x.astype(jnp.bfloat16), x.astype(jnp.bfloat16))
        x = a * x + rounded_matmul(b * gram + c * rounded_matmul(gram, gram), x)
    return x


def _orthogonalise_kernels(rounded: bool, updates: Params, _: Any) -> Params:
    iterate = orthogonalise_rounded if rounded else orthogonalise

    def one(path: Any, update: Array) -> Array:
        if path[-1].key != "kernel":
            return update
        outputs = update.shape[-1:] if path[-2].key == "out" else update.shape[1:]
        matrix = update.reshape(-1, math.prod(outputs))
        size = _STEP_SIZE * math.sqrt(max(matrix.shape))
        return size * iterate(matrix).reshape(update.shape)

    return dict(jax.tree.map_with_path(one, updates))


def _is_matrix(params: Params) -> Any:
    return jax.tree.map_with_path(lambda path, _: path[-1].key in ("kernel", "embedding"), params)


def optimiser(config: TrainConfig) -> optax.GradientTransformation:
    """RMSprop at a rate of 1; the step scales it by the schedule's rate."""
    clip = optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity()
    rms = optax.rmsprop(
        1.0, config.rms_decay, config.epsilon, eps_in_sqrt=False, bias_correction=True
    )
    chain = [clip, rms]
    if config.momentum:
        chain += [optax.trace(config.momentum, nesterov=True), optax.scale(1 - config.momentum)]
    if config.orthogonal:
        rounded = config.products == "bfloat16"
        chain.append(optax.stateless(partial(_orthogonalise_kernels, rounded)))
    if config.weight_decay:
        chain.append(optax.add_decayed_weights(-config.weight_decay, _is_matrix))
    return optax.chain(*chain)


def learning_rate(config: TrainConfig, step: int, done: float) -> float:
    """The rate of step `step`, counted from 0, when a share `done` of the run lies behind."""
    warm = min(1.0, (step + 1) / max(1, config.warmup_steps))
    return config.learning_rate * warm * (1 - done if config.schedule == "linear" else 1)
