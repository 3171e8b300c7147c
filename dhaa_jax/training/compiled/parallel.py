"""Data parallelism over devices and hosts. The only `pmap` is here."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from dhaa_jax.data.batching.batches import Batch
from dhaa_jax.model.network.transformer import Transformer
from dhaa_jax.model.settings.schema import StepSettings
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.model.weights import assemble
from dhaa_jax.training.compiled.optimiser import optimiser
from dhaa_jax.training.compiled.stacking import stack
from dhaa_jax.training.compiled.step import AXIS, TrainState, eval_step, train_step

T = TypeVar("T")


def _placed(tree: T, *axes: str) -> T:
    """Put a tree on this host's devices, sharded like a step's outputs to avoid recompiling."""
    mesh = Mesh(np.array(jax.local_devices()), (AXIS,))
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec(*axes)))


def replicate(tree: T) -> T:
    """Copy a tree to each of this host's devices."""
    return _placed(tree)


def share_out(tree: T) -> T:
    """Give each of this host's devices some rows of each array, and a copy of each scalar."""
    count = jax.local_device_count()

    def split(x: np.ndarray) -> np.ndarray:
        return x.reshape(count, -1, *x.shape[1:]) if x.ndim else np.full(count, x)

    return _placed(jax.tree.map(split, tree), AXIS)


def collect(tree: T) -> T:
    """The inverse of `share_out`, as copies on the host."""

    def join(x: Any) -> np.ndarray:
        return np.concatenate(np.asarray(x)) if x.ndim > 1 else np.array(np.asarray(x)[0])

    return cast(T, jax.tree.map(join, tree))


def state_shapes(spec: ModelSpec, config: StepSettings, devices: int) -> TrainState:
    """The shapes and types of a host's state, whose first axis is its `devices`."""

    def share() -> TrainState:
        stacks = stack(spec, assemble(spec, lambda _, shape: jnp.zeros(shape)), devices)
        params = {name: x[: len(x) // devices] for name, x in stacks.items()}
        return TrainState(params, optimiser(config).init(params))

    return TrainState(*jax.eval_shape(jax.vmap(share, axis_size=devices, in_axes=None)))


def shard(batch: Batch, hosts: int = 1, host: int = 0) -> Batch:
    """One host's rows of a batch, with a first axis for its devices."""
    shape = hosts, jax.local_device_count(), -1
    return Batch(*(x.reshape(*shape, *x.shape[1:])[host] for x in batch))


@cache
def parallel_train_step(
    network: Transformer, config: StepSettings, tier: int | None, devices: Any = None
) -> Callable[..., Any]:
    """`train_step` over all devices of all hosts. It consumes the state that it is given."""
    step = partial(train_step, network, config, tier)
    axes = (0, None, 0, 0, None) if config.sampled_softmax else (0, None, 0, 0)
    outputs = 0, None, None, None
    return jax.pmap(step, AXIS, in_axes=axes, out_axes=outputs, devices=devices, donate_argnums=0)


@cache
def parallel_eval_step(network: Transformer) -> Callable[..., Any]:
    """`eval_step` on each device of this host, with one result per device."""
    step = partial(eval_step, network)
    return jax.pmap(step, AXIS, in_axes=(None, 0), devices=jax.local_devices())
