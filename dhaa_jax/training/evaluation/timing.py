"""Timing tasks in turn, so that a machine whose speed drifts favours none of them.

The dial, the study and the benchmarks all time their contenders in this way.
"""

import time
from collections.abc import Callable, Mapping
from functools import partial
from threading import Event
from typing import Any, TypeVar

Key = TypeVar("Key")
Result = TypeVar("Result")


class Stopped(Exception):
    """Raised when the caller's `stop` event is set before the rounds are complete."""


def alternate(
    tasks: Mapping[Key, Callable[[], Result]], rounds: int, stop: Event | None = None
) -> dict[Key, list[Result]]:
    """Run every task once to warm up and then `rounds` more times, and return all the results.

    Every other round runs the tasks in reverse order.
    """
    results: dict[Key, list[Result]] = {key: [] for key in tasks}
    for number in range(1 + rounds):
        for key in list(tasks)[:: -1 if number % 2 else 1]:
            if stop and stop.is_set():
                raise Stopped
            results[key].append(tasks[key]())
    return results


def _timed(task: Callable[[], Any]) -> tuple[float, float]:
    """Run a task, and return the wall-clock and CPU seconds that it took."""
    wall, cpu = time.perf_counter(), time.process_time()
    task()
    return time.perf_counter() - wall, time.process_time() - cpu


def time_alternately(
    tasks: Mapping[Key, Callable[[], Any]], rounds: int, stop: Event | None = None
) -> dict[Key, dict[str, list[float]]]:
    """Return each task's `seconds` and `cpu_seconds` for each round after the warm-up."""
    results = alternate({key: partial(_timed, task) for key, task in tasks.items()}, rounds, stop)
    return {
        key: {"seconds": [wall for wall, _ in times], "cpu_seconds": [cpu for _, cpu in times]}
        for key, (_, *times) in results.items()
    }
