"""Data parallelism over devices and hosts. The only `pmap` is here."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from dhaa_jax.batching.batches import Batch
from dhaa_jax.config.schema import StepSettings
from dhaa_jax.network.step import AXIS, eval_step, train_step
from dhaa_jax.network.transformer import Transformer

T = TypeVar("T")


def replicate(tree: T) -> T:
    """Copy a tree to each local device, sharded like a step's outputs to avoid recompiling."""
    mesh = Mesh(np.array(jax.local_devices()), (AXIS,))
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec()))


def shard(batch: Batch, hosts: int = 1, host: int = 0) -> Batch:
    """One host's rows of a batch, with a first axis for its devices."""
    shape = hosts, jax.local_device_count(), -1
    return Batch(*(x.reshape(*shape, *x.shape[1:])[host] for x in batch))


@cache
def parallel_train_step(
    network: Transformer, config: StepSettings, tier: int | None
) -> Callable[..., Any]:
    """`train_step` over all devices of all hosts. It consumes the state that it is given."""
    step = partial(train_step, network, config, tier)
    axes = (None, None, 0, 0, None) if config.sampled_softmax else (None, None, 0, 0)
    return jax.pmap(step, AXIS, in_axes=axes, out_axes=None, donate_argnums=0)


@cache
def parallel_eval_step(network: Transformer) -> Callable[..., Any]:
    """`eval_step` on each device of this host, with one result per device."""
    step = partial(eval_step, network)
    return jax.pmap(step, AXIS, in_axes=(None, 0), devices=jax.local_devices())
