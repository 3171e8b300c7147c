import os
import signal
import threading
from concurrent.futures import BrokenExecutor

import psutil
import pytest

from dhaa_jax.processes import ProcessPool


def die_while_replying():
    threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGKILL)).start()
    return bytes(2**26)


@pytest.fixture
def pool():
    pool = ProcessPool(2, "spawn", int)
    yield pool
    pool.shutdown()


def test_results_come_in_order_and_an_error_comes_back(pool):
    assert list(pool.map(pow, range(20), [2] * 20)) == [n * n for n in range(20)]
    with pytest.raises(ZeroDivisionError):
        pool.submit(divmod, 1, 0).result()
    assert pool.submit(abs, -1).result() == 1


def test_a_worker_that_dies_in_its_reply_is_reported(pool):
    with pytest.raises(BrokenExecutor):
        [pool.submit(die_while_replying).result() for _ in range(100)]


def test_shutting_down_ends_a_busy_worker(pool):
    worker = psutil.Process(pool.submit(os.getpid).result())
    pool.submit(signal.pause)
    pool.shutdown()
    assert not worker.is_running()
