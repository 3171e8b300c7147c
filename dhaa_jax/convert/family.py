"""What the importers of all families of pretrained models share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dhaa_jax.errors import DhaaError
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.text.vocabulary import Vocabulary

ACTIVATIONS = {
    **{name: name for name in ("relu", "gelu", "swish")},
    "silu": "swish",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}


class Family(NamedTuple):
    """A model as we see it. `fetch` gives an array by our path for it, from their tensors."""

    spec: ModelSpec
    vocabulary: Vocabulary
    fetch: Callable[[str, tuple[int, ...]], np.ndarray]


def activation(name: str) -> str:
    """Ours for transformers' name."""
    if name not in ACTIVATIONS:
        raise DhaaError(f"its activation, {name}, is not supported")
    return ACTIVATIONS[name]
