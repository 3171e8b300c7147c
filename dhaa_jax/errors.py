"""The two ways in which the package tells a user that something is wrong."""

from importlib import import_module
from typing import Any


class DhaaError(ValueError):
    """Input that cannot be used. The message names the place and the cause."""


class DhaaWarning(UserWarning):
    """Input that was used, but may not give what the user expects."""


def extra(module: str, name: str, purpose: str) -> Any:
    """Import a module that the extra of that `name` installs."""
    try:
        return import_module(module)
    except ImportError:
        raise DhaaError(f"{purpose} needs {module}: pip install 'dhaa-jax[{name}]'") from None
