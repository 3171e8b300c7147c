"""The Dynamic Head Allocation Algorithm, and a small translation model built on it.

The names in `__all__` are the public API. The modules behind them are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dhaa_jax.errors import DhaaError, DhaaWarning

if TYPE_CHECKING:
    from dhaa_jax.core.allocation import allocate_heads, calibrate_thresholds
    from dhaa_jax.core.attention import apply_attention
    from dhaa_jax.core.complexity import assess_complexity
    from dhaa_jax.core.layer import DynamicHeadAttention
    from dhaa_jax.runtime.translator import Translator

__version__ = "0.1.0"
__all__ = [
    "DhaaError",
    "DhaaWarning",
    "DynamicHeadAttention",
    "Translator",
    "allocate_heads",
    "apply_attention",
    "assess_complexity",
    "calibrate_thresholds",
]

# Loaded on first use: the layer needs no Orbax, and `dhaa data` needs no JAX.
_HOMES = {
    "DynamicHeadAttention": "core.layer",
    "Translator": "runtime.translator",
    "allocate_heads": "core.allocation",
    "apply_attention": "core.attention",
    "assess_complexity": "core.complexity",
    "calibrate_thresholds": "core.allocation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dhaa_jax' has no attribute '{name}'")
    return getattr(import_module(f"dhaa_jax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
