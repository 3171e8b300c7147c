"""Contenders in processes of their own, timed by the harness of `dhaa bench`."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from dhaa_jax.experiments.bench.harness import speeds

ROOT = Path(__file__).parent.parent
# The allocator settings that `dhaa` makes for itself, so that the peers get them too.
ALLOCATOR = {
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_TOP_PAD_": str(2**24),
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
}
# Sides share a GPU, and their warm-up includes compiling.
JAX_SETTINGS = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_ENABLE_COMPILATION_CACHE": "false"}


def pinned(cores: int | None) -> list[str]:
    """Return the prefix that restricts a command to this many cores."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    return ["taskset", "-c", ",".join(map(str, allowed))] if cores else []


class Side:
    """A contender that waits in its own process between rounds."""

    def __init__(
        self, module: str, python: str = sys.executable, cores: int | None = None, **settings: Any
    ) -> None:
        self._module = module
        self.command = [
            *pinned(cores),
            python,
            "-m",
            f"benchmarks.sides.{module}",
            json.dumps(settings),
        ]
        self.versions: dict[str, str] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        """Start the process, and end it on leaving."""
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        env = os.environ | ALLOCATOR | JAX_SETTINGS | {"PYTHONPATH": path}
        pipe = subprocess.PIPE
        with subprocess.Popen(self.command, env=env, stdin=pipe, stdout=pipe, text=True) as process:
            self._process = process
            self.versions = self._reply()["versions"]
            yield

    def _reply(self) -> dict[str, Any]:
        assert self._process.stdout
        if line := self._process.stdout.readline():
            return dict(json.loads(line))
        raise SystemExit(f"error: {self._module} ended with status {self._process.wait()}")

    def run(self, **request: Any) -> dict[str, Any]:
        """Send the process one round's request, and return its result."""
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return self._reply()


@contextmanager
def running(sides: Mapping[str, Side]) -> Iterator[None]:
    """Keep all of these sides alive."""
    with ExitStack() as stack:
        for side in sides.values():
            stack.enter_context(side.running())
        yield


def compare(sides: Mapping[str, Side], rounds: int, **request: Any) -> dict[str, dict[str, Any]]:
    """Send the same request to each running side, and summarise their `speeds`."""
    results = speeds({name: partial(s.run, **request) for name, s in sides.items()}, rounds)
    return {name: result | {"versions": sides[name].versions} for name, result in results.items()}


def fastest_of(candidates: Sequence[Side], calls: list[list[str]], beam: int) -> int:
    """The index of the translator that is fastest in one round.

    Three texts first rule out any that is far behind, as MKL is on some of AMD's processors.
    """
    sides = {str(i): side for i, side in enumerate(candidates)}
    with running(sides):
        first = compare(sides, 1, calls=[calls[0][:3]], beam=beam)
        best = max(result["rate"]["median"] for result in first.values())
        sides = {i: side for i, side in sides.items() if first[i]["rate"]["median"] > best / 3}
        trial = compare(sides, 1, calls=calls, beam=beam) if len(sides) > 1 else first
    return int(max(trial, key=lambda i: trial[i]["rate"]["median"]))
