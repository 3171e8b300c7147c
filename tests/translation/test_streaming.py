import itertools
import threading

import pytest

from dhaa_jax.translation.streaming import LineFeed


def test_chunks_come_in_order_and_then_the_error():
    def lines():
        yield from map(str, range(1000))
        raise ValueError("line 1001")

    seen = []
    with pytest.raises(ValueError, match="line 1001"):
        seen.extend(itertools.chain.from_iterable(LineFeed(lines(), 16)))
    assert seen == list(map(str, range(1000)))


def test_a_chunk_does_not_wait_for_more_input():
    answered = threading.Event()

    def lines():
        yield "first"
        yield "second" if answered.wait(30) else "gave up"

    feed = LineFeed(lines(), 16)
    assert feed.take() == ["first"]
    answered.set()
    assert list(feed) == [["second"]]


def test_reading_ahead_is_bounded():
    read, done = itertools.count(), 0
    for chunk in LineFeed((str(next(read)) for _ in range(20_000)), 10):
        done += len(chunk)
        if done > 500:
            break
    assert next(read) <= done + 11


def test_a_block_has_at_most_the_lines_asked_for():
    feed = LineFeed(map(str, range(100)), 1000)
    blocks = list(iter(lambda: feed.take(7), []))
    assert max(map(len, blocks)) <= 7
    assert list(itertools.chain(*blocks)) == list(map(str, range(100)))
