"""What a narrow tier has learned, kept beside the weights so that the full model is unchanged."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.model.weights import Weights, assemble


class Correction(NamedTuple):
    """A kernel becomes scale * kernel + left @ right, with a scale for each input."""

    scale: np.ndarray
    left: np.ndarray
    right: np.ndarray


Corrections: TypeAlias = dict[str, Correction]  # by the kernel's path


def corrected(spec: ModelSpec, arrays: Mapping[str, Any], corrections: Corrections) -> Weights:
    """The weights whose `named_arrays` these are, corrected. The arrays may be JAX's."""

    def fetch(name: str, _: tuple[int, ...]) -> Any:
        if name not in corrections:
            return arrays[name]
        scale, left, right = corrections[name]
        return scale[:, None] * arrays[name] + left @ right

    return assemble(spec, fetch)
