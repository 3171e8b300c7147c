"""Process-wide settings of the command. The library never touches these."""

import atexit
import ctypes
import gc
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from traceback import walk_tb
from typing import Any

from platformdirs import user_cache_path

from dhaa_jax.runtime import cores

# From glibc's malloc.h.
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_MAX, _ARENA_MAX = -1, -2, -4, -8
_NO_TRIMMING = -1  # as mallopt(3) defines it
# By default XLA builds and times many Triton kernels for each matmul, for minutes a program.
_CUBLAS_ONLY = "--xla_gpu_enable_triton_gemm=false"
# XLA aborts on a flag that it does not know, so only these versions of jaxlib are given it.
_VERSIONS_WITH_FLAG = "0.10.", "0.11.", "0.12."
_BAD_ENTRY = "Error reading persistent compilation cache entry for '(.*?)'"


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's buffers to the kernel and faulting them in again."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        settings = {_TRIM_THRESHOLD: _NO_TRIMMING, _TOP_PAD: 2**24, _MMAP_MAX: 0, _ARENA_MAX: 1}
        for option, value in settings.items():
            libc.mallopt(option, value)


def return_freed_memory() -> None:
    """Make glibc give the kernel its free pages, which JAX's aligned buffers fail to reuse."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def share_cores_with_gloo() -> None:
    """Stop new threads from pre-empting others, or Gloo's thread spins on the locks they hold."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _report_unraisable(fault: Any) -> None:
    """Report an exception that could not be raised, unless it is from a closed event loop.

    When one array of a checkpoint fails to load, Orbax closes its loop. Each read that is still
    under way then fails in asyncio, and their tracebacks would bury our one-line error.
    """
    modules = [frame.f_globals.get("__name__") for frame, _ in walk_tb(fault.exc_traceback)]
    if fault.exc_type is not RuntimeError or modules[-1:] != ["asyncio.base_events"]:
        sys.__unraisablehook__(fault)


def _repairing_the_cache(show: Callable[..., None], message: Any, *rest: Any, **more: Any) -> None:
    """Show a warning, unless it reports a damaged compilation cache entry: then delete the entry.

    JAX never replaces an entry that was cut short by a kill, and this warning's text is the only
    public report of which program it was. If the wording changes, the warning is simply shown.
    """
    if not (found := re.match(_BAD_ENTRY, str(message))):
        show(message, *rest, **more)
        return
    with suppress(OSError):
        for entry in Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).iterdir():
            if entry.name.startswith(f"{found[1]}-"):
                entry.unlink()


def _compile_quickly_for_gpus() -> None:
    """Leave a GPU's matmuls to cuBLAS. The user's own flags come later, and so override that."""
    if find_spec("jax_plugins"):  # The package of JAX's GPU back ends.
        from importlib.metadata import version  # slow to import

        if version("jaxlib").startswith(_VERSIONS_WITH_FLAG):
            os.environ["XLA_FLAGS"] = f"{_CUBLAS_ONLY} {os.environ.get('XLA_FLAGS', '')}"


def tune(threads: int | None = None, cache: bool = True, preallocate: bool = False) -> None:
    """Set the allocator, the collector, and JAX's cache, flags and threads, before JAX loads."""
    if threads is not None and threads >= 1:
        os.environ["PJRT_NPROC"] = str(min(threads, cores()))
    keep_freed_memory()
    _compile_quickly_for_gpus()
    # Importing and tracing create many long-lived objects, so frequent collection is wasted.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    sys.unraisablehook = _report_unraisable
    os.environ.setdefault("JAX_ENABLE_COMPILATION_CACHE", str(cache))
    folder = user_cache_path("dhaa-jax") / "compiled"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # JAX's default is to take three quarters of a GPU's memory at its start. That suits training,
    # whose large buffers would not fit in memory that had been taken piece by piece.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", str(preallocate).lower())
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
    warnings.filterwarnings("always", _BAD_ENTRY)
    warnings.showwarning = partial(_repairing_the_cache, warnings.showwarning)


def quieten_hub() -> None:
    """Turn off the telemetry and warnings of Hugging Face's client, before it is imported."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")


@contextmanager
def handling_signals(handler: Callable[[int, object], None]) -> Iterator[None]:
    """Pass Ctrl-C and SIGTERM to `handler` for a while."""
    before = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
