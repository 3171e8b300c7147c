"""Pools are made ahead of their steps, and the batches depend on neither workers nor stops."""

import threading
from contextlib import closing
from copy import copy

import numpy as np
import psutil
import pytest

from dhaa_jax import DhaaError
from dhaa_jax.data.batching.encoding import encode_pairs
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.training import hosts, pools
from dhaa_jax.training.augmentation import workers
from dhaa_jax.training.plan import DataPlan
from dhaa_jax.training.pools import PoolMaker
from dhaa_jax.training.progress import TrainProgress
from tests.helpers import assert_close, small_config

SETTINGS = {"train.pool_size": 150, "augment.case": 0.3, "augment.subwords": 0.1}


@pytest.fixture
def new_plan(model, request):
    pairs = encode_pairs(demo_pairs(300), model.vocabulary)

    def make(settings=None, workers=None):
        config = small_config(SETTINGS | (settings or {}))
        maker = PoolMaker(config, model.vocabulary, pairs, workers)
        request.addfinalizer(maker.close)
        return DataPlan(config, maker)

    return make


def batches(plan, at, until=2):
    """Yield each step's batch, with an embedding table that changes at every step."""

    def table():
        return np.random.default_rng(at.step).standard_normal((520, 48), "f")

    while at.epoch < until:
        if not plan.pool:
            plan.begin_pool(at, table)
        batch = plan.step_input(at, False)[0].batch
        at.step += 1
        plan.advance(at, table)
        yield batch


@pytest.mark.parametrize("steps_ahead", [1, 200])
def test_resuming_at_any_step_gives_the_same_batches(new_plan, monkeypatch, steps_ahead):
    monkeypatch.setattr("dhaa_jax.training.plan.STEPS_AHEAD", steps_ahead)
    plan, at = new_plan(), TrainProgress()
    whole, saved = zip(
        *((batch, (copy(at), plan.heads, plan.table)) for batch in batches(plan, at)), strict=True
    )
    assert {table is None for *_, table in saved} == {steps_ahead == 1, False}
    for at, heads, table in saved[: len(saved) // 2]:
        resumed, done = new_plan(), at.step
        resumed.heads, resumed.table = heads, table
        assert_close(tuple(batches(resumed, at)), whole[done:], 0)


def test_a_run_saved_past_the_end_of_a_pool_that_is_now_shorter_goes_on(new_plan):
    plan, at = new_plan(), TrainProgress(step=99, batch=99)
    plan.heads = np.full(150, 4, np.int32)
    next(batches(plan, at))
    assert (at.step, at.pool, at.batch) == (100, 1, 0)


def test_the_next_pool_is_made_in_another_thread_before_this_one_ends(new_plan, monkeypatch):
    calibrate, threads, made = pools.calibrate, [], threading.Semaphore(0)

    def recording(*arguments):
        threads.append(threading.current_thread())
        made.release()
        return calibrate(*arguments)

    monkeypatch.setattr(pools, "calibrate", recording)
    plan, at = new_plan(), TrainProgress()
    next(_ for _ in batches(plan, at) if at.batch == len(plan.pool.batches) - 1)
    assert (at.pool, made.acquire(timeout=60), made.acquire(timeout=60)) == (0, True, True)
    list(batches(plan, at))
    assert len(threads) == 4  # and none for a pool past the run's end
    assert threading.current_thread() not in threads


def test_a_host_whose_heads_differ_takes_the_leader_s(new_plan, monkeypatch):
    monkeypatch.setattr(hosts, "broadcast", lambda heads: np.full_like(heads, 2))
    for batch in batches(new_plan(), TrainProgress(), 1):
        assert set(batch.heads[batch.source[:, 1, 0] > 0]) == {2}


def test_worker_processes_give_the_batches_of_a_thread_and_end_with_the_run(new_plan, monkeypatch):
    monkeypatch.setattr(workers, "CHUNK", 40)
    before, plan = set(psutil.Process().children()), new_plan(workers=2)
    with closing(plan.maker):
        found = list(batches(plan, TrainProgress()))
        started = set(psutil.Process().children()) - before
        started = [child for child in started if "spawn_main" in str(child.cmdline())]
    assert_close(found, list(batches(new_plan(workers=0), TrainProgress())), 0)
    assert len(started) > 2
    assert not any(child.is_running() for child in started)


@pytest.mark.slow
def test_a_worker_that_is_killed_stops_the_run_with_advice(new_plan):
    before, plan, at = set(psutil.Process().children()), new_plan(workers=1), TrainProgress()
    next(batches(plan, at))
    for child in set(psutil.Process().children()) - before:
        if "spawn_main" in str(child.cmdline()):
            child.kill()
    with pytest.raises(DhaaError, match=r"prepares batches died.*resume"):
        list(batches(plan, at))
