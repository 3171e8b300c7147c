"""The weights from which training starts."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import core
from jax import Array
from jax.nn import initializers

from dhaa_jax.model.network.params import checkpoint_keys
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.model.weights import Weights, assemble, named_arrays

_COPY_GAIN = 3  # so that what is copied outweighs the decoder's input


@partial(jax.jit, static_argnums=0)
def _random_weights(spec: ModelSpec, key: Array) -> Weights:
    root = core.bind({}, {"params": key})

    def draw(path: str, shape: tuple[int, ...]) -> Any:
        *modules, name = checkpoint_keys(path)
        if name not in ("kernel", "embedding", "output"):
            return jnp.full(shape, name == "scale", jnp.float32)
        scope = root
        for module in modules:  # An array's key depends on its name, and not on the other arrays.
            scope = scope.push(module, reuse=True)
        init = initializers.lecun_normal() if modules else initializers.normal(spec.width**-0.5)
        return init(scope.make_rng("params"), shape, jnp.float32)

    return assemble(spec, draw)


def initial_weights(spec: ModelSpec, seed: int) -> Weights:
    """Randomly initialised weights, on the host."""
    return Weights(*jax.device_get(_random_weights(spec, jax.random.key(seed))))


def start_by_copying(weights: Weights) -> Weights:
    """Change random weights so that the decoder at first predicts the source's embeddings.

    That suits an embedding table which already knows which words translate which. Every block's
    output kernel is zero, so the encoder passes the embeddings on. The exception is the last
    cross-attention, whose value and output kernels are the identity. Keys are projected as queries
    are, so that a target position attends to source positions that resemble it.
    """
    weights = jax.tree.map(np.array, weights)
    for path, array in named_arrays(weights):
        if path.endswith((".out.kernel", ".down.kernel")):
            array[:] = 0
    for cross in (layer.cross_attention for layer in weights.decoder.layers):
        assert cross
        cross.key.kernel[:] = cross.query.kernel
    assert cross
    cross.value.kernel[:] = np.eye(*cross.value.kernel.shape)
    cross.out.kernel[:] = _COPY_GAIN * cross.value.kernel.T
    return weights
