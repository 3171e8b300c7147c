"""Allocation policies: their interface, the scores that we ship, and users' own. No JAX.

A policy is a pure function `policy(tokens, embeddings, mask) -> scores` over a padded batch:

- `tokens`: ids, [batch, length]. In the layer they are None unless its caller gives them.
- `embeddings`: [batch, length, features], with zeros at padding.
- `mask`: true at real tokens, [batch, length].
- `scores`: one for each row, [batch], which depends on that row alone. A higher score gets more
  heads. Only their order matters, since calibration sets the thresholds.

The translator passes NumPy arrays, and the layer passes JAX's.
"""

import re
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

from dhaa_jax.algorithm.complexity import assess_complexity
from dhaa_jax.errors import DhaaError

Policy: TypeAlias = Callable[[Any, Any, Any], Any]

_USER_POLICY = re.compile(r"(\w+\.)*\w+:\w+")
_allowed: dict[str, Policy] = {}


def complexity(tokens: Any, embeddings: Any, mask: Any, scale: Any = (1.0, 1.0)) -> Any:
    """The paper's C as a policy, with V and L first divided by `scale`."""
    return assess_complexity(embeddings.astype(float), mask, scale)


def novelty(tokens: Any, embeddings: Any, mask: Any) -> Any:
    """mean_d (x_Ld - x_(L-1)d)^2: how far the last real token is from the one before it.

    This is a score for causal masks. There the paper's V and L both grow with a query's position,
    while a step between neighbours does not, even with sinusoidal positions. A lone token scores 0.
    """
    xp = embeddings.__array_namespace__()
    places = xp.where(mask, xp.arange(mask.shape[1])[None], -1)
    last = places.max(1)
    previous = xp.where(places < last[:, None], places, -1).max(1)
    both = xp.stack([last, xp.where(previous < 0, last, previous)], 1)
    pair = xp.take_along_axis(embeddings, both[:, :, None], 1)
    return xp.square(pair[:, 0] - pair[:, 1]).mean(1)


def is_user_policy(name: object) -> bool:
    """Whether a policy's name has the form `module:function`."""
    return isinstance(name, str) and bool(_USER_POLICY.fullmatch(name))


def import_policy(name: str) -> Policy:
    """Import `module:function`. As under `python -m`, the current folder is searched first."""
    if not is_user_policy(name):
        raise DhaaError(f"expected a policy as MODULE:FUNCTION, such as mine:entropy; got {name!r}")
    module, _, attribute = name.partition(":")
    folder = str(Path.cwd())
    sys.path.insert(0, folder)
    try:
        function = getattr(import_module(module), attribute, None)
    except ImportError as error:
        raise DhaaError(f"the policy {name} cannot be imported: {error}") from None
    finally:
        sys.path.remove(folder)
    if not callable(function):
        raise DhaaError(f"the policy {name} cannot be imported: {module} has no such function")
    return function


def allow_policy(policy: str | Policy) -> None:
    """Let this process's models use a policy that the user gave, by name or as a function.

    Never call this with a name that was read from a stored model, run or study.
    """
    if callable(policy):
        _allowed[f"{policy.__module__}:{getattr(policy, '__name__', '')}"] = policy
    else:
        _allowed[policy] = import_policy(policy)


def allowed_policies() -> dict[str, Policy]:
    """The policies that the user has given so far, by name."""
    return dict(_allowed)


def require_policy(name: str) -> None:
    """Refuse the name of a user's policy, unless the user has given that policy."""
    if is_user_policy(name) and name not in _allowed:
        raise DhaaError(
            f"this needs the policy {name}, and code is never imported on a stored file's word. If "
            f'you trust it, name it yourself: --policy {name}, or policy="{name}" in Python'
        )
