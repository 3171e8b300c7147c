"""Sharing a long input between processes, so that Python's part of the work uses every core.

The engine runs without Python's global lock, but text handling and quality estimation need it, and
so threads gain little beyond a few cores. Forked processes have a lock each, and share the weights.
"""

import sys
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import BrokenExecutor
from functools import partial
from typing import Any, TypeAlias, TypeVar

from dhaa_jax.engines.protocol import Engine
from dhaa_jax.errors import DhaaError, DhaaWarning
from dhaa_jax.translation.streaming import LineFeed

T = TypeVar("T")
Work: TypeAlias = Callable[[list[str]], T]

_LARGEST_BLOCK, _SMALLEST_BLOCK = 1024, 64  # lines
# In a worker, the work to do. It is inherited, and so is never pickled.
_inherited: list[Any] = []


def _start_worker(work: Work[T], engine: Engine) -> None:
    warnings.simplefilter("ignore", DhaaWarning)  # The parent has already warned of the options.
    engine.concurrency = 1
    _inherited.append(work)


def _work_on(lines: list[str]) -> Any:
    return _inherited[0](lines)


def _in_processes(work: Work[T], feed: LineFeed, engine: Engine) -> Iterator[T]:
    from dhaa_jax.processes import ProcessPool  # slow to import

    count, pending = engine.concurrency, deque[Any]()
    pool = ProcessPool(count, "fork", partial(_start_worker, work, engine))
    try:
        # Blocks shrink towards the end of the input, so that the workers end together.
        while lines := feed.take(min(_LARGEST_BLOCK, max(_SMALLEST_BLOCK, feed.waiting // count))):
            pending.append(pool.submit(_work_on, lines))
            # Whoever writes the input may be waiting for the output before it writes more.
            while pending and (len(pending) >= 2 * count or not feed.waiting):
                yield pending.popleft().result()
    except BrokenExecutor:
        raise DhaaError(
            "a process that was translating was killed; if memory ran out, give fewer --threads"
        ) from None
    finally:
        pool.shutdown()


def map_blocks(work: Work[T], feed: LineFeed, engine: Engine | None) -> Generator[T, None, None]:
    """Yield the result of `work` on each block of a feed's lines, in order.

    `engine` is the one that `work` uses, if it uses just one.
    """
    # Forking is unsafe on other systems, and beside JAX's threads.
    can_fork = sys.platform == "linux" and "jax" not in sys.modules
    if not (can_fork and engine and engine.name == "native" and engine.concurrency > 1):
        yield from (work(lines) for lines in feed)
        return
    # Threads translate the first block, which packs the weights and loads whatever else the text
    # needs. The workers then inherit all that, and a short input starts no process at all.
    done = 0
    while min(done, feed.waiting) < _LARGEST_BLOCK:
        if not (lines := feed.take(_LARGEST_BLOCK)):
            return
        yield work(lines)
        done += len(lines)
    yield from _in_processes(work, feed, engine)
