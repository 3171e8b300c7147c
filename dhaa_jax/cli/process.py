"""Process-wide settings of the command. The library never touches these."""

import atexit
import ctypes
import gc
import os
import platform
import re
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from dhaa_jax.runtime import cores

# From glibc's malloc.h.
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_MAX, _ARENA_MAX = -1, -2, -4, -8
_BAD_ENTRY = "Error reading persistent compilation cache entry for '(.*?)'"


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's buffers to the kernel and faulting them in again."""
    if platform.system() == "Linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        settings = {_TRIM_THRESHOLD: 2**30, _TOP_PAD: 2**24, _MMAP_MAX: 0, _ARENA_MAX: 1}
        for option, value in settings.items():
            libc.mallopt(option, value)


def share_cores_with_gloo() -> None:
    """Stop new threads from pre-empting others, since Gloo's then spins on their locks."""
    if hasattr(os, "SCHED_BATCH"):
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _report_unraisable(fault: Any) -> None:
    """After one array of a checkpoint fails, the others would bury our message in tracebacks."""
    if str(fault.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(fault)


def _repairing_the_cache(show: Callable[..., None], message: Any, *rest: Any, **more: Any) -> None:
    """JAX never replaces an entry that a kill cut short, so its warning removes that program's."""
    if not (found := re.match(_BAD_ENTRY, str(message))):
        show(message, *rest, **more)
        return
    with suppress(OSError):
        for entry in Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).iterdir():
            if entry.name.startswith(f"{found[1]}-"):
                entry.unlink()


def tune(threads: int | None = None) -> None:
    """Set the allocator, the collector, and JAX's cache and threads. Call it before JAX loads."""
    if threads is not None and threads >= 1:
        os.environ["PJRT_NPROC"] = str(min(threads, cores()))
    keep_freed_memory()
    # Importing and tracing make a great many objects that live on; collecting finds few of them.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    sys.unraisablehook = _report_unraisable
    cache = user_cache_path("dhaa-jax") / "compiled"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # By default JAX takes three quarters of a GPU's memory at its start.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
    warnings.filterwarnings("always", _BAD_ENTRY)
    warnings.showwarning = partial(_repairing_the_cache, warnings.showwarning)


@contextmanager
def handling_signals(handler: Callable[[int, object], None]) -> Iterator[None]:
    """Pass Ctrl-C and SIGTERM to `handler` for a while."""
    before = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
