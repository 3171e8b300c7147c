"""JAX's threads do not survive a fork, and a child that uses it hangs."""

import os

from dhaa_jax.errors import DhaaError

_first_user: list[int] = []


def require_unforked() -> None:
    """Call before each use of JAX that a library's caller can reach."""
    if not _first_user:
        _first_user.append(os.getpid())
    if _first_user[0] != os.getpid():
        raise DhaaError(
            "JAX was used before this process was forked, and would hang here; start processes "
            "with multiprocessing's 'spawn' method, or use the native engine"
        )
