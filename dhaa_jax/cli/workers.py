"""Sharing a long input between processes, so that Python's part of the work uses every core.

The engine runs without Python's global lock, but text handling and quality estimation need it, and
so threads gain little beyond a few cores. Forked processes have a lock each, and share the weights.
"""

import os
import signal
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeAlias, TypeVar

from dhaa_jax.engines.protocol import Engine
from dhaa_jax.errors import DhaaError, DhaaWarning
from dhaa_jax.translation.streaming import LineFeed

T = TypeVar("T")
Work: TypeAlias = Callable[[list[str], Any], T]
"""Translates some lines, unless the event that comes with them is set."""

_LARGEST_BLOCK, _SMALLEST_BLOCK = 1024, 64  # lines
# In a worker, the work and the event that stops it. They are inherited, and so are never pickled.
_inherited: list[Any] = []


def _exit_with_parent() -> None:
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)


def _start_worker(work: Work[T], stop: Any, engine: Engine) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C, the parent sets `stop`.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    warnings.simplefilter("ignore", DhaaWarning)  # The parent has already warned of the options.
    engine.concurrency = 1
    _inherited[:] = work, stop


def _work_on(lines: list[str]) -> Any:
    work, stop = _inherited
    return work(lines, stop)


def _in_processes(work: Work[T], feed: LineFeed, engine: Engine) -> Iterator[T]:
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    count, context, pending = engine.concurrency, get_context("fork"), deque[Any]()
    stop = context.Event()
    pool = ProcessPoolExecutor(count, context, _start_worker, (work, stop, engine))
    try:
        # Blocks shrink towards the end of the input, so that the workers end together.
        while lines := feed.take(min(_LARGEST_BLOCK, max(_SMALLEST_BLOCK, feed.waiting // count))):
            pending.append(pool.submit(_work_on, lines))
            # Whoever writes the input may be waiting for the output before it writes more.
            while pending and (len(pending) >= 2 * count or not feed.waiting):
                yield pending.popleft().result()
    except BrokenProcessPool:
        raise DhaaError(
            "a process that was translating was killed; if memory ran out, give fewer --threads"
        ) from None
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def map_blocks(work: Work[T], feed: LineFeed, engine: Engine | None) -> Generator[T, None, None]:
    """Yield the result of `work` on each block of a feed's lines, in order.

    `engine` is the one that `work` uses, if it uses just one.
    """
    can_fork = sys.platform == "linux"  # It is unsafe on other systems, and with JAX.
    if not (can_fork and engine and engine.name == "native" and engine.concurrency > 1):
        yield from (work(lines, None) for lines in feed)
        return
    # Threads translate the first block, which packs the weights and loads whatever else the text
    # needs. The workers then inherit all that, and a short input starts no process at all.
    done = 0
    while min(done, feed.waiting) < _LARGEST_BLOCK:
        if not (lines := feed.take(_LARGEST_BLOCK)):
            return
        yield work(lines, None)
        done += len(lines)
    yield from _in_processes(work, feed, engine)
