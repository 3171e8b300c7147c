"""RMSprop with optional momentum and Muon orthogonalisation, or AdamW; and their schedule.

The optimiser works on the stacks of `stacking.py`, or on any share of their rows.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jaxtyping import Float

from dhaa_jax.model.network.matmul import contract_columns
from dhaa_jax.model.settings.schema import StepSettings, TrainConfig
from dhaa_jax.training.compiled.stacking import KERNELS, Stacks

# About the root mean square of an RMSprop step under momentum, so that one rate suits both.
_STEP_SIZE = 0.2
_MUON_POLYNOMIAL, _MUON_STEPS = (3.4445, -4.7750, 2.0315), 5


def orthogonalise(matrix: Float[Array, "I O"]) -> Float[Array, "I O"]:
    """Keep the singular vectors and bring the singular values near 1, by Muon's iteration.

    Muon's momentum is off and its state is dropped, since the chain has momentum already.
    """
    muon = optax.contrib.scale_by_muon(beta=0.0, nesterov=False, eps=1e-12)
    return jnp.asarray(muon.update(matrix, muon.init(matrix))[0])


def orthogonalise_in_bfloat16(matrix: Float[Array, "I O"]) -> Float[Array, "I O"]:
    """Like `orthogonalise`, but with matmuls in a form that a CPU's fast bfloat16 kernel accepts.

    Each step is X <- (a + b G + c G^2) X, where G = X X'.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise_in_bfloat16(matrix.T).T
    a, b, c = _MUON_POLYNOMIAL

    def product(left: Array, right: Array) -> Array:
        operands = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)
        return jnp.matmul(*operands, preferred_element_type=jnp.float32)

    def step(_: int, x: Array) -> Array:
        gram = contract_columns(x.astype(jnp.bfloat16), x.astype(jnp.bfloat16))
        return a * x + product(b * gram + c * product(gram, gram), x)

    start = matrix / (jnp.linalg.norm(matrix) + 1e-12)
    return jnp.asarray(lax.fori_loop(0, _MUON_STEPS, step, start))


def _orthogonalise_all(matrices: Float[Array, "N I O"], products: str) -> Float[Array, "N I O"]:
    """Orthogonalise each matrix: in turn on a CPU, and all at once on an accelerator.

    An accelerator uses bfloat16, as Muon's authors do, unless JAX's matmul precision has been set.
    """
    if jax.default_backend() == "cpu":
        function = orthogonalise if products == "float32" else orthogonalise_in_bfloat16
        return lax.map(function, matrices)
    dtype = matrices.dtype if jax.config.values["jax_default_matmul_precision"] else jnp.bfloat16
    return jax.vmap(orthogonalise)(matrices.astype(dtype)).astype(matrices.dtype)


def _orthogonalise_kernels(products: str, updates: Stacks, _: Any) -> Stacks:
    return updates | {
        name: _STEP_SIZE * math.sqrt(x.shape[2]) * _orthogonalise_all(x, products)
        for name, x in updates.items()
        if name.startswith(KERNELS)
    }


def _is_decayed(stacks: Stacks) -> dict[str, bool]:
    return {name: name.startswith((KERNELS, "embedding")) for name in stacks}


def _is_embedding(stacks: Stacks) -> dict[str, bool]:
    return {name: name == "embedding" for name in stacks}


def _rmsprop(config: StepSettings) -> list[optax.GradientTransformation]:
    rms = optax.rmsprop(
        1.0, config.rms_decay, config.epsilon, eps_in_sqrt=False, bias_correction=True
    )
    chain = [rms]
    if config.momentum:
        chain += [optax.trace(config.momentum, nesterov=True), optax.scale(1 - config.momentum)]
    if config.orthogonal:
        chain.append(optax.stateless(partial(_orthogonalise_kernels, config.products)))
    return chain


def state_keys(config: StepSettings) -> tuple[str, ...]:
    """The names of the fields of the optimiser's state, under which a checkpoint stores them."""
    if config.optimiser == "adamw":
        return "count", "nu", "mu"
    return ("count", "nu", "trace") if config.momentum else ("count", "nu")


def optimiser(
    config: StepSettings, norm: Callable[[Stacks], Any] = optax.tree.norm
) -> optax.GradientTransformation:
    """The optimiser at a rate of 1; the step scales it by the schedule's rate.

    `norm` gives the whole gradient's norm from the share that the optimiser sees. AdamW takes its
    two betas from `momentum` and `rms_decay`, and is never orthogonalised.
    """

    def clip(gradient: Any, _: Any) -> Any:
        return optax.tree.scale(1 / jnp.maximum(1, norm(gradient) / config.clip_norm), gradient)

    chain = [optax.stateless(clip)] if config.clip_norm else []
    if config.optimiser == "adamw":
        chain.append(optax.adam(1.0, config.momentum, config.rms_decay, config.epsilon))
    else:
        chain += _rmsprop(config)
    if config.weight_decay:
        chain.append(optax.add_decayed_weights(-config.weight_decay, _is_decayed))
    if config.embedding_rate != 1:
        chain.append(optax.masked(optax.scale(config.embedding_rate), _is_embedding))
    return optax.chain(*chain)


def learning_rate(config: TrainConfig, step: int, warmup_steps: int, done: float) -> float:
    """The learning rate at `step`, counted from 0, when a fraction `done` of the run is over."""
    warm = min(1.0, (step + 1) / max(1, warmup_steps))
    return config.learning_rate * warm * (1 - done if config.schedule == "linear" else 1)
