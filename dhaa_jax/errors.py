"""The package's error and warning, and the error for a missing optional dependency."""

import sys
import warnings
from importlib import import_module
from typing import Any


class DhaaError(ValueError):
    """Input that cannot be used. The message names the place and the cause."""


class DhaaWarning(UserWarning):
    """Input that was used, but may not give what the user expects."""


def warn(message: str) -> None:
    """Issue a `DhaaWarning`, attributed to the nearest caller outside this package."""
    frame, level = sys._getframe(), 1  # noqa: SLF001 (`inspect` is slow to import)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("dhaa_jax."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DhaaWarning, stacklevel=level)


def extra(module: str, name: str, purpose: str) -> Any:
    """Import a module that the extra `name` installs, or say how to install it."""
    try:
        return import_module(module)
    except ImportError:
        raise DhaaError(f"{purpose} needs {module}: pip install 'dhaa-jax[{name}]'") from None
