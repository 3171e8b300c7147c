"""On a TPU, the process index need not be the `--host-id`. These tests imitate such hosts."""

import importlib
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.experimental import multihost_utils
from jaxlib import _jax as jaxlib_bindings

from dhaa_jax.errors import DhaaError
from dhaa_jax.training import hosts
from dhaa_jax.training.run import train
from tests.helpers import small_config


@pytest.fixture
def joining(monkeypatch):
    """Let `join_hosts` connect to nothing, and undo it afterwards. Gives the options for JAX."""
    options = {}
    monkeypatch.setattr(jaxlib_bindings, "make_gloo_tcp_collectives", lambda **_: None)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **given: options.update(given))
    yield options
    importlib.reload(hosts)


@pytest.fixture(params=[0, 1])
def host_id(request, joining, monkeypatch):
    """Join as one of two hosts, which JAX numbers the other way round."""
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


SLURM = {"SLURM_STEP_TASKS_PER_NODE": "4(x2),1", "SLURM_NODEID": "1", "SLURM_LOCALID": "2"}


@pytest.mark.parametrize(
    ("env", "gpus"),
    [
        ({}, None),
        (SLURM, [2]),
        (SLURM | {"CUDA_VISIBLE_DEVICES": "4,5,6,7"}, [2]),
        (SLURM | {"SLURM_GPUS_ON_NODE": "8"}, [4, 5]),
        (SLURM | {"CUDA_VISIBLE_DEVICES": "6"}, None),
        (SLURM | {"SLURM_NODEID": "2", "SLURM_LOCALID": "0"}, None),
        (SLURM | {"JAX_LOCAL_DEVICE_IDS": "3"}, None),
        ({"OMPI_COMM_WORLD_LOCAL_RANK": "1", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, [1]),
    ],
)
def test_tasks_that_share_a_machine_each_take_their_own_gpus(joining, monkeypatch, env, gpus):
    monkeypatch.setattr(hosts, "os", SimpleNamespace(environ=env))
    hosts.join_hosts("127.0.0.1:1", 9, 6)
    assert joining["local_device_ids"] == gpus
    assert joining["cluster_detection_method"] == "deactivate"


def test_a_pod_without_a_coordinator_is_refused_before_anything_is_written(monkeypatch, tmp_path):
    monkeypatch.setattr(jax, "process_count", lambda: 4)
    with pytest.raises(DhaaError, match=r"one of 4 hosts.*--coordinator"):
        train(small_config(), tmp_path / "run")
    assert not (tmp_path / "run").exists()
