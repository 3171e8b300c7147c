"""The weights as training holds them: a few large arrays, which devices can share out by rows.

Kernels of one shape are stacked, with the tall ones transposed so that they join the wide ones.
All other vectors lie end to end. An optimiser then runs a few large kernels and not hundreds of
small ones.
"""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeAlias

from dhaa_jax.algorithm.complexity import namespace
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.model.weights import Weights, assemble, named_arrays

Stacks: TypeAlias = dict[str, Any]
VECTORS, KERNELS, TABLES = "vectors", "kernels", ("embedding", "output")


@cache
def layout(spec: ModelSpec) -> dict[str, dict[str, tuple[int, ...]]]:
    """The paths and shapes of the arrays in each stack, in order."""
    stacks: dict[str, dict[str, tuple[int, ...]]] = {}

    def place(path: str, shape: tuple[int, ...]) -> Any:
        name = path if path in TABLES else VECTORS
        if path.endswith(".kernel"):
            name = f"{KERNELS} {min(shape)} by {max(shape)}"
        stacks.setdefault(name, {})[path] = shape

    assemble(spec, place)
    return stacks


def stack(spec: ModelSpec, weights: Weights, multiple: int = 1) -> Stacks:
    """Stack NumPy or JAX weights, and pad each stack's first axis with zeros to a `multiple`."""
    arrays, stacks = dict(named_arrays(weights)), {}
    for name, members in layout(spec).items():
        parts = [arrays[path] for path in members]
        xp = namespace(*parts)
        if name == VECTORS:
            parts = [x.ravel() for x in parts]
        elif name not in TABLES:
            parts = [(x.T if x.shape[0] > x.shape[1] else x)[None] for x in parts]
        if padding := -sum(map(len, parts)) % multiple:
            parts.append(xp.zeros((padding, *parts[0].shape[1:]), parts[0].dtype))
        stacks[name] = xp.concatenate(parts)
    return stacks


def unstack(spec: ModelSpec, stacks: Mapping[str, Any]) -> Weights:
    """The inverse of `stack`."""
    arrays = {}
    for name, members in layout(spec).items():
        whole, start = stacks[name], 0
        for i, (path, shape) in enumerate(members.items()):
            if name == VECTORS:
                arrays[path] = whole[start : start + math.prod(shape)].reshape(shape)
                start += math.prod(shape)
            elif name in TABLES:
                arrays[path] = whole[: shape[0]]
            else:
                arrays[path] = whole[i].T if shape[0] > shape[1] else whole[i]
    return assemble(spec, lambda path, _: arrays[path])
