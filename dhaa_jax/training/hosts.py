"""Keeping the hosts of a run in agreement. With one host, each function is trivial."""

import hashlib
from collections.abc import Iterator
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
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if host in _LOOPBACK else None,
    )
    _joined_as = host_id
    if host in _LOOPBACK:
        _keep_gloo_on_loopback()
    if jax.default_backend() != "cpu":
        # GPU hosts compile together, and wait for ever for one that found the program in its cache.
        jax.config.update("jax_enable_compilation_cache", False)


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
