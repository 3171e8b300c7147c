"""Converting between a model's typed weights and the nested dictionaries of a checkpoint.

Both hold the same arrays. They differ in their names, and in that a checkpoint gives heads an axis.
"""

from functools import reduce
from operator import getitem
from typing import Any, TypeAlias

import numpy as np
from flax.traverse_util import unflatten_dict

from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.model.weights import Weights, assemble, named_arrays

Params: TypeAlias = dict[str, Any]


def checkpoint_keys(path: str) -> tuple[str, ...]:
    """An array's place in the tree: decoder.layers.0.cross_attention is decoder, cross_0."""
    keys = path.split(".")
    if "layers" in keys:
        stack, _, layer, block, *rest = keys
        keys = [stack, f"{block.partition('_')[0]}_{layer}", *rest]
    return (*keys, "scale") if keys[-1] == "norm" else tuple(keys)


def to_params(spec: ModelSpec, weights: Weights) -> Params:
    """The weights as a checkpoint holds them."""
    heads = spec.heads, spec.head_width

    def with_head_axis(path: str, array: np.ndarray) -> np.ndarray:
        match path.split(".")[-2:]:
            case ["query" | "key" | "value", _]:
                return array.reshape(*array.shape[:-1], *heads)
            case ["out", "kernel"]:
                return array.reshape(*heads, -1)
        return array

    return unflatten_dict(
        {checkpoint_keys(p): with_head_axis(p, x) for p, x in named_arrays(weights)}
    )


def to_weights(spec: ModelSpec, params: Params) -> Weights:
    """The inverse of `to_params`, as float32 copies on the host."""

    def fetch(path: str, shape: tuple[int, ...]) -> np.ndarray:
        array = reduce(getitem, checkpoint_keys(path), params)
        return np.array(array, np.float32, order="C").reshape(shape)

    return assemble(spec, fetch)
