"""Keeping the hosts of a run in agreement. With one host, each function is trivial."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from dhaa_jax.errors import DhaaError

_LOOPBACK = "127.0.0.1", "localhost"
_joined_as: int | None = None


def _keep_gloo_on_loopback() -> None:
    """Make the CPU backend's collectives listen on loopback only.

    By default Gloo listens, without authentication, on the address of the machine's host name.
    jaxlib takes another address, but JAX has no option that passes one on.
    """
    bindings: Any = import_module("jaxlib._jax")
    bindings.make_gloo_tcp_collectives = partial(
        bindings.make_gloo_tcp_collectives, hostname="127.0.0.1"
    )


def _tasks_on_this_machine(env: Mapping[str, str]) -> tuple[int, int]:
    """This task's number on its machine, and how many there are, under Slurm or Open MPI."""
    if "OMPI_COMM_WORLD_LOCAL_RANK" in env:
        return int(env["OMPI_COMM_WORLD_LOCAL_RANK"]), int(env["OMPI_COMM_WORLD_LOCAL_SIZE"])
    # Slurm writes "4(x2),1" for four tasks on each of two machines, and one on a third.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", env.get("SLURM_STEP_TASKS_PER_NODE", "1"))
    counts = [int(tasks) for tasks, machines in runs for _ in range(int(machines or 1))]
    machine = min(int(env.get("SLURM_NODEID", 0)), len(counts) - 1)
    return int(env.get("SLURM_LOCALID", 0)), counts[machine]


def _own_gpus(env: Mapping[str, str]) -> list[int] | None:
    """The GPUs that this task takes, where several tasks see the same ones; None takes all."""
    task, tasks = _tasks_on_this_machine(env)
    listed = env.get("CUDA_VISIBLE_DEVICES")
    visible = len(listed.split(",")) if listed else int(env.get("SLURM_GPUS_ON_NODE", tasks))
    # A task that sees fewer GPUs than there are tasks has been given its own already.
    if tasks == 1 or visible < tasks or "JAX_LOCAL_DEVICE_IDS" in env:
        return None
    return list(range(task * (visible // tasks), (task + 1) * (visible // tasks)))


def join_hosts(coordinator: str, hosts: int, host_id: int) -> None:
    """Connect to the other hosts, with no auto-detection. Call before any other use of JAX."""
    global _joined_as
    host, _, port = coordinator.rpartition(":")
    if not host or not port.isdecimal():
        raise DhaaError(f"--coordinator {coordinator}: expected HOST:PORT")
    if not 0 <= host_id < hosts:
        raise DhaaError(f"--host-id must be from 0 to {hosts - 1}")
    # The trainer agrees on signals itself, and this service would swallow SIGTERM.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator,
        hosts,
        host_id,
        local_device_ids=_own_gpus(os.environ),
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if host in _LOOPBACK else None,
    )
    _joined_as = host_id
    if host in _LOOPBACK:
        _keep_gloo_on_loopback()
    if jax.default_backend() != "cpu":
        # GPU hosts compile together. If one found a program in its cache, the others would hang.
        jax.config.update("jax_enable_compilation_cache", False)


def require_joined() -> None:
    """Refuse a TPU pod without a coordinator: its hosts could train, but could not save."""
    if jax.process_count() > 1 and not jax.distributed.is_initialized():
        raise DhaaError(
            f"this machine is one of {jax.process_count()} hosts; give each of them "
            f"--coordinator HOST0:PORT --hosts {jax.process_count()} --host-id I"
        )


def _host_id() -> int:
    """This host's `--host-id`. A TPU numbers its processes by their place in the slice instead."""
    return jax.process_index() if _joined_as is None else _joined_as


def is_leader() -> bool:
    """Whether this is host 0, the only host that writes to the run's folder."""
    return _host_id() == 0


def broadcast(value: np.ndarray) -> np.ndarray:
    """The leader's copy, bit for bit, of an array that has one shape on all hosts."""
    if jax.process_count() == 1:
        return value
    shared = multihost_utils.broadcast_one_to_all(value.view(np.uint8), is_source=is_leader())
    return np.asarray(shared, np.uint8).view(value.dtype)


@contextmanager
def fail_together() -> Iterator[None]:
    """Wait for every host to leave the block. If it failed on one, it fails on all."""
    failed = True
    try:
        yield
        failed = False
    finally:
        failed_ids = np.array(_host_id() if failed else -1)
        if jax.process_count() > 1:
            failed_ids = multihost_utils.process_allgather(failed_ids)
    if failed_ids.max() >= 0:
        raise DhaaError(
            f"host {failed_ids[failed_ids >= 0].min()} stopped with an error; see its output"
        )


def require_same(what: str, value: str) -> None:
    """Fail on every host unless all hold the same value."""
    digest = np.frombuffer(hashlib.sha256(value.encode()).digest(), np.uint8)
    with fail_together():
        if not np.array_equal(broadcast(digest), digest):
            raise DhaaError(f"this host and host 0 differ in {what}")
