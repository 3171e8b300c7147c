"""The Dynamic Head Allocation Algorithm, and a small translation model built on it.

The names in `__all__` are the public API. The modules behind them are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dhaa_jax.errors import DhaaError, DhaaWarning

if TYPE_CHECKING:
    from dhaa_jax.algorithm.allocation import allocate_heads, calibrate_thresholds
    from dhaa_jax.algorithm.attention import apply_attention
    from dhaa_jax.algorithm.complexity import assess_complexity
    from dhaa_jax.algorithm.layer import DynamicHeadAttention
    from dhaa_jax.translation.options import TranslationOptions
    from dhaa_jax.translation.translator import Translator

__version__ = "0.4.0"
__all__ = [
    "DhaaError",
    "DhaaWarning",
    "DynamicHeadAttention",
    "TranslationOptions",
    "Translator",
    "allocate_heads",
    "apply_attention",
    "assess_complexity",
    "calibrate_thresholds",
]

# Loaded on first use: importing the package, or `Translator`, imports no JAX.
_HOMES = {
    "DynamicHeadAttention": "algorithm.layer",
    "TranslationOptions": "translation.options",
    "Translator": "translation.translator",
    "allocate_heads": "algorithm.allocation",
    "apply_attention": "algorithm.attention",
    "assess_complexity": "algorithm.complexity",
    "calibrate_thresholds": "algorithm.allocation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dhaa_jax' has no attribute '{name}'")
    return getattr(import_module(f"dhaa_jax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
