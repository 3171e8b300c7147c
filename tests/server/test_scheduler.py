import threading
from types import SimpleNamespace

import pytest

from dhaa_jax import DhaaError
from dhaa_jax.server.models import ServedModel
from dhaa_jax.server.protocol import Refusal
from dhaa_jax.server.scheduler import BatchQueue, Settings


class Held:
    """A model whose first call waits, so that a queue builds up behind it."""

    speeds, seconds = (2, 4), 1e-3

    def __init__(self):
        self.calls, self.begun, self.free = [], threading.Event(), threading.Event()
        self.route = SimpleNamespace(records=self.records)

    def speed_of(self, asked):
        return asked or 1

    def note_time(self, *_):
        pass

    def records(self, texts, stop, **_):
        self.calls.append(texts)
        self.stop = stop
        self.begun.set()
        assert self.free.wait(30)
        if "bad" in texts:
            raise DhaaError("bad")
        return texts


def behind_one(queue, model, *requests):
    queue.submit(Settings(model), ["first"])
    assert model.begun.wait(30)
    return [queue.submit(Settings(model), texts) for texts in requests]


def test_waiting_requests_share_a_batch_but_for_those_that_left_or_fail():
    model = Held()
    one, left, two, bad = behind_one(BatchQueue(1, 999), model, ["a"], ["b"], ["c", "d"], ["bad"])
    left.cancel()
    model.free.set()
    assert (one.result(30).records, two.result(30).records) == (["a"], ["c", "d"])
    assert isinstance(bad.exception(30), DhaaError)
    assert model.calls[1] == ["a", "c", "d", "bad"]


def test_an_empty_request_is_answered_and_the_queue_goes_on():
    queue, model = BatchQueue(1, 100), Held()
    model.free.set()
    assert queue.submit(Settings(model), []).result(30).records == []
    assert queue.submit(Settings(model), ["a"]).result(30).records == ["a"]


def test_a_batch_is_stopped_only_once_all_its_requests_have_left():
    queue, model = BatchQueue(1, 999), Held()
    other = Held()
    queue.submit(Settings(other), ["first"])
    assert other.begun.wait(30)
    one, two = (queue.submit(Settings(model), [text]) for text in "ab")
    other.free.set()
    assert model.begun.wait(30)
    assert (one.cancel(), model.stop.is_set()) == (True, False)
    assert (two.cancel(), model.stop.is_set()) == (True, True)
    model.free.set()
    assert queue.submit(Settings(model), ["c"]).result(30).records == ["c"]


def test_a_full_queue_refuses_at_once():
    queue, model = BatchQueue(1, 100), Held()
    behind_one(queue, model, ["a" * 80])
    with pytest.raises(Refusal, match="queue is full"):
        queue.submit(Settings(model), ["b" * 20])
    model.free.set()


@pytest.mark.parametrize(("latency", "loaded"), [(None, 1), (28, 2)])
def test_the_dial_turns_with_the_queue_only_given_a_latency(latency, loaded):
    queue, model = BatchQueue(1, 10**6, latency), Held()
    futures = behind_one(queue, model, *[["a" * 4000]] * 3)
    model.free.set()
    assert [futures[i].result(30).speed for i in (0, -1)] == [loaded, 1]


def test_the_first_time_replaces_the_guess_and_later_ones_follow_a_change():
    model = ServedModel(None, "en", "es")
    model.note_time(1.0, 100)
    assert model.seconds == pytest.approx(0.01)
    for _ in range(50):
        model.note_time(2.0, 4000)
    assert model.seconds == pytest.approx(0.0005)
