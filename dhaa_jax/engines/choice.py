"""Choosing between the native engine and the JAX engine."""

import os
import platform
import warnings
from importlib.util import find_spec
from numbers import Integral

from dhaa_jax.engines.protocol import Engine
from dhaa_jax.errors import DhaaError, DhaaWarning
from dhaa_jax.model.model import Model
from dhaa_jax.runtime import cores

ENGINES = "auto", "native", "jax"
MAX_THREADS = 1024
_NOT_BUILT = "the native engine is not built, which takes GCC or Clang when dhaa-jax is installed"


def _has_accelerator() -> bool:
    """Whether JAX has a GPU or TPU. JAX is slow to import, so its plug-ins are looked for first."""
    has_plugin = find_spec("jax_plugins") or find_spec("libtpu")
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not has_plugin:
        return False
    import jax

    return jax.default_backend() != "cpu"


def _lacks_tuned_kernel() -> bool:
    """Whether this processor gets only the portable kernel, which JAX outruns, and can run JAX.

    An x86 processor that is too old for every tuned kernel is too old for JAX as well.
    """
    if os.environ.get("DHAA_KERNEL") or not find_spec("_dhaa_native"):
        return False
    import _dhaa_native

    return (
        _dhaa_native.kernels()[0].name == "portable"
        and platform.machine().lower() not in ("x86_64", "amd64")
        and find_spec("jaxlib") is not None
    )


def make_engine(model: Model, name: str, threads: int | None) -> Engine:
    """Make the named engine, by default on every core.

    `auto` is JAX for a routed model, with an accelerator, or on a processor with no tuned kernel.
    """
    if name not in ENGINES:
        raise DhaaError(f"engine must be one of {', '.join(ENGINES)}")
    if threads is not None and not (isinstance(threads, Integral) and 1 <= threads <= MAX_THREADS):
        raise DhaaError(f"threads must be a whole number from 1 to {MAX_THREADS:,}")
    threads = cores() if threads is None else int(threads)
    if name == "native" and model.spec.router:
        raise DhaaError("the native engine cannot run a routed model; use the engine jax or auto")
    if name == "auto" and (model.spec.router or _has_accelerator() or _lacks_tuned_kernel()):
        name = "jax"
    if name != "jax":
        if find_spec("_dhaa_native"):
            from dhaa_jax.engines.native.engine import NativeEngine

            return NativeEngine(model, threads)
        if name == "native":
            raise DhaaError(f"{_NOT_BUILT}; install it again with one, or use the engine jax")
        warnings.warn(f"{_NOT_BUILT}; using the slower JAX engine", DhaaWarning, stacklevel=4)
    from dhaa_jax.engines.jax.engine import JaxEngine

    return JaxEngine(model, threads)
