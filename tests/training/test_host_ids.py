"""On a TPU, the process index need not be the `--host-id`. These tests imitate such hosts."""

import jax
import numpy as np
import pytest
from jax.experimental import multihost_utils

from dhaa_jax.errors import DhaaError
from dhaa_jax.training import hosts


@pytest.fixture(params=[0, 1])
def host_id(request, monkeypatch):
    """Join as one of two hosts, which JAX numbers the other way round."""
    monkeypatch.setattr(hosts, "_joined_as", None)
    monkeypatch.setattr(hosts, "_keep_gloo_on_loopback", lambda: None)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **__: None)
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(jax, "process_index", lambda: 1 - request.param)
    hosts.join_hosts("127.0.0.1:1", 2, request.param)
    return request.param


def test_host_0_leads_and_is_the_source_of_broadcasts(host_id, monkeypatch):
    monkeypatch.setattr(multihost_utils, "broadcast_one_to_all", lambda x, is_source: x * is_source)
    assert hosts.is_leader() == (host_id == 0)
    assert hosts.broadcast(np.array([7])).tolist() == [7 if host_id == 0 else 0]


def test_a_failed_host_is_named_by_its_id(host_id, monkeypatch):
    sent = []
    monkeypatch.setattr(multihost_utils, "process_allgather", lambda x: sent.append(x) or x[None])
    with pytest.raises(KeyError), hosts.fail_together():
        raise KeyError
    monkeypatch.setattr(multihost_utils, "process_allgather", lambda x: np.array([x, *sent]))
    with pytest.raises(DhaaError, match=f"host {host_id} stopped"), hosts.fail_together():
        pass
