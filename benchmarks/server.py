"""`dhaa serve` on loopback against the library.

The clients share the machine's cores with the server, and their time counts against it.
"""

import asyncio
import json
import re
import subprocess
import sys
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import psutil

from dhaa_jax import Translator
from dhaa_jax.data.corpus.readers import read_corpus
from dhaa_jax.training.evaluation.timing import time_alternately

_SECONDS, _CLIENTS, _SENTENCES, _LATENCY = 5, 32, 16, 200


@contextmanager
def _serving(*arguments: str) -> Iterator[tuple[int, psutil.Process]]:
    command = [sys.executable, "-m", "dhaa_jax", "serve", *arguments, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            yield (
                int(re.findall(r":(\d+)/", server.stderr.readline())[0]),
                psutil.Process(server.pid),
            )
        finally:
            server.terminate()


class _Client:
    """A minimal HTTP client with one keep-alive connection."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._streams: Any = None

    async def send(self, body: bytes, declared: int | None = None) -> None:
        self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port)
        head = "POST /translate HTTP/1.1\r\nHost: localhost\r\n"
        head += f"Content-Length: {declared or len(body)}\r\n\r\n"
        self._streams[1].write(head.encode() + body)

    async def ask(self, body: bytes, declared: int | None = None) -> tuple[int, Any]:
        await self.send(body, declared)
        head = await self._streams[0].readuntil(b"\r\n\r\n")
        size = int(re.findall(rb"content-length: (\d+)", head)[0])
        return int(head[9:12]), json.loads(await self._streams[0].readexactly(size))

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()


def _body(texts: Any) -> bytes:
    return json.dumps({"q": texts, "source": "en", "target": "es"}).encode()


async def _closed_loop(port: int, bodies: list[bytes], clients: int) -> None:
    rest = iter(bodies)

    async def one() -> None:
        client = _Client(port)
        for body in rest:
            assert (await client.ask(body))[0] == 200
        client.close()

    await asyncio.gather(*(one() for _ in range(clients)))


async def _open_loop(
    port: int, groups: list[list[str]], rate: float, with_faults: bool
) -> list[Any]:
    """Send requests at Poisson-distributed times, and time each from when it was due.

    `with_faults` makes 15% of the requests abandoned, oversized or malformed.
    """
    dues = np.cumsum(np.random.default_rng(0).exponential(1 / rate, int(rate * _SECONDS)))
    idle: list[_Client] = []
    results, tasks, started = [], [], time.perf_counter()

    async def one(i: int, due: float) -> None:
        client, body = idle.pop() if idle else _Client(port), _body(groups[i % len(groups)])
        if with_faults and i % 20 == 0:
            await client.send(body)
            return client.close()
        declared = 10**9 if with_faults and i % 20 == 1 else None
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            status, answer = await client.ask(
                body[:-9] if with_faults and i % 20 == 2 else body, declared
            )
            results.append((i % len(groups), status, answer, time.perf_counter() - started - due))
        return client.close() if declared else idle.append(client)

    for i, due in enumerate(dues):
        await asyncio.sleep(max(0, started + due - time.perf_counter()))
        tasks.append(asyncio.create_task(one(i, due)))
    await asyncio.gather(*tasks)
    for client in idle:
        client.close()
    return results


def _medians(tasks: dict[str, Any], rounds: int) -> list[float]:
    return [
        float(np.median(times["seconds"])) for times in time_alternately(tasks, rounds).values()
    ]


def server(options: Namespace) -> dict[str, Any]:
    """Latency, throughput, the dial under load, and overload."""
    sources = list(dict.fromkeys(source for source, _ in read_corpus(options.data).pairs))
    np.random.default_rng(0).shuffle(sources)
    translator, lines = Translator.load(options.model), sources[:4000]
    groups = [lines[at : at + _SENTENCES] for at in range(0, len(lines), _SENTENCES)]
    expected = [translator.translate(group) for group in groups]
    with _serving(options.model) as (port, process):

        def served(bodies: list[bytes], clients: int) -> Any:
            return lambda: asyncio.run(_closed_loop(port, bodies, clients))

        singly = {"library": lambda: [translator.translate([s]) for s in lines[:200]]}
        alone, one = _medians(
            singly | {"server": served(list(map(_body, lines[:200])), 1)}, options.rounds
        )
        bulk = {
            "library": partial(translator.translate, lines),
            "server": served(list(map(_body, groups)), _CLIENTS),
        }
        library, many = _medians(bulk, options.rounds)
        capacity, memory, flooded = len(groups) / many, [], []
        for _ in range(3):
            flooded += asyncio.run(_open_loop(port, groups, 10 * capacity, with_faults=True))
            memory.append(round(process.memory_info().rss / 2**20))
        with _serving(options.model, "--latency", str(_LATENCY)) as (latency_port, process):
            loaded = []
            for _ in range(options.rounds):  # speed drifts, so each round measures the capacity
                started = time.perf_counter()
                bulk["server"]()
                rate = 1.5 * len(groups) / (time.perf_counter() - started)
                loaded += asyncio.run(_open_loop(latency_port, groups, rate, with_faults=False))
    return {
        "seconds": many,
        "added_ms": 1000 * (one - alone) / len(lines[:200]),
        "throughput": library / many,
        "within_latency": np.mean(
            [status == 200 and s <= _LATENCY / 1000 for _, status, _, s in loaded]
        ),
        "refused": sum(status != 200 for _, status, *_ in loaded),
        "mean_speed": np.mean([answer.get("speed", 1) for _, _, answer, _ in loaded]),
        "statuses": dict(sorted(Counter(status for _, status, *_ in flooded).items())),
        "wrong": sum(s == 200 and a["translatedText"] != expected[i] for i, s, a, _ in flooded),
        "memory_mb": memory,
    }
