"""Timing contenders in turn, and summing up their speeds and the machine."""

import platform
import re
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from dhaa_jax import __version__
from dhaa_jax.runtime import Progress, cores, silent
from dhaa_jax.training.evaluation.timing import alternate

Key = TypeVar("Key")
Contender: TypeAlias = Callable[[], dict[str, Any]]
"""Does one round's work, and returns at least its `amount` and the `seconds` that it took."""

_CPU_FEATURES = "avx2", "avx512f", "avx512_vnni", "avx512_bf16"


def spread(values: Sequence[float]) -> dict[str, float]:
    """The median and the range."""
    return {"median": statistics.median(values), "low": min(values), "high": max(values)}


def spread_text(found: Mapping[str, float], form: str) -> str:
    """A `spread` as its median, followed by its range if it has one."""
    median, low, high = (format(found[key], form) for key in ("median", "low", "high"))
    return median if found["low"] == found["high"] else f"{median} ({low} to {high})"


def timed(work: Callable[[], Any], amount: float) -> Contender:
    """A contender that does `amount` of work in each call. `work` must wait for its result."""

    def contender() -> dict[str, Any]:
        started = time.perf_counter()
        work()
        return {"amount": amount, "seconds": time.perf_counter() - started}

    return contender


def speeds(
    contenders: Mapping[Key, Contender], rounds: int, progress: Progress = silent
) -> dict[Key, dict[str, Any]]:
    """Run the contenders in turn, once to warm up and then `rounds` times.

    Each result has the `spread` of its `seconds` and its `rate`. `speed_of_first` compares the
    first contender with this one round by round, so a machine's changing speed cancels out.
    `warm_up_seconds` is how much longer the first call took, which is mostly compiling.
    """
    calls = count()

    def shown(contender: Contender) -> dict[str, Any]:
        done = next(calls)
        task = "warming up" if done < len(contenders) else "timing"
        progress(task, done, (1 + rounds) * len(contenders))
        return contender()

    results = alternate({name: partial(shown, each) for name, each in contenders.items()}, rounds)
    warm = {name: runs.pop(0) for name, runs in results.items()}
    rates = {name: [r["amount"] / r["seconds"] for r in runs] for name, runs in results.items()}
    first = next(iter(rates.values()))
    return {
        name: runs[-1]
        | {
            "seconds": (seconds := spread([r["seconds"] for r in runs])),
            "rate": spread(rates[name]),
            "rates": rates[name],
            "speed_of_first": spread([a / b for a, b in zip(first, rates[name], strict=True)]),
            "warm_up_seconds": max(0.0, warm[name]["seconds"] - seconds["median"]),
        }
        for name, runs in results.items()
    }


def peak_gigabytes(compiled: Any) -> float:
    """The most memory that a compiled program needs on one device, with its inputs and outputs."""
    memory = compiled.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return float(held + memory.temp_size_in_bytes) / 1e9


def machine() -> dict[str, Any]:
    """Describe the hardware and the library versions."""
    import jax

    cpuinfo = Path("/proc/cpuinfo")
    info = cpuinfo.read_text() if cpuinfo.exists() else ""
    cpu = re.search(r"model name\s*: (.*)", info)
    return {
        "cpu": cpu[1] if cpu else platform.machine(),
        "cpu_features": [name for name in _CPU_FEATURES if name in info],
        "cores": cores(),
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "python": platform.python_version(),
        "dhaa-jax": __version__,
        **{name: version(name) for name in ("jax", "flax")},
    }


def machine_in_words() -> str:
    """Describe the hardware and JAX's version in a phrase."""
    found = machine()
    host = "1 core" if found["cores"] == 1 else f"{found['cores']} cores"
    devices = f"{found['devices']} x {found['device']}"
    return f"{devices}, with {host} of {found['cpu']}; JAX {found['jax']}"
