"""AssessComplexity: equations 5 and 6 of the paper, for NumPy and JAX arrays alike."""

from typing import Any

import numpy as np


def assess_complexity(x: Any, mask: Any, scale: Any = (1.0, 1.0)) -> Any:
    """C = 2 / (1/V + 1/L), the score of each example (equation 5).

    L is the number of real tokens. V is each feature's variance over those tokens, averaged
    over the features. Padding has no effect, and a row of fewer than two tokens scores 0.

    Args:
        x: embeddings, [batch, length, features]. NumPy arrays in give a NumPy array out.
        mask: true at real tokens, [batch, length].
        scale: what to divide V and L by first. The layer and the translator use their means.

    >>> x = np.array([[[0.0], [2.0], [99.0]]])
    >>> round(float(assess_complexity(x, np.array([[True, True, False]]))[0]), 3)
    1.333
    """
    return complexity_of(*variance_and_length(x, mask), scale)


def variance_and_length(x: Any, mask: Any) -> tuple[Any, Any]:
    """Return V = mean_d (1/L) sum_i (x_id - mean_i x_id)^2 (equation 6), and the token count L."""
    xp = namespace(x, mask)
    x, mask = xp.asarray(x), xp.asarray(mask, bool)
    if x.ndim != 3 or mask.shape != x.shape[:2]:
        raise ValueError(
            "expected x of [batch, length, features] and a mask of [batch, length], "
            f"got {x.shape} and {mask.shape}"
        )
    dtype, real = xp.promote_types(x.dtype, xp.float32), mask[:, :, None]
    length = mask.sum(1).astype(dtype)
    count = xp.maximum(length, 1)[:, None]
    # Subtracting one real token is exact for nearby floats, so a large offset costs no digits.
    first = x if x.shape[1] == 0 else xp.take_along_axis(x, mask.argmax(1)[:, None, None], 1)
    x = xp.where(real, x.astype(dtype) - first.astype(dtype), 0)
    mean, mean_square = x.sum(1) / count, (x * x).sum(1) / count
    return xp.maximum(mean_square - mean * mean, 0).mean(1), length


def complexity_of(variance: Any, length: Any, scale: Any = (1.0, 1.0)) -> Any:
    """Return C = 2 / (1/V + 1/L) (equation 5), with V and L first divided by `scale`."""
    variance, length = variance / scale[0], length / scale[1]
    total = variance + length
    return 2 * variance * (length / (total + (total == 0)))


def mean_scale(variance: Any, length: Any, weights: Any) -> tuple[Any, Any]:
    """Return the weighted means of V and L, by which `normalise` divides them."""
    return (variance * weights).sum() / weights.sum(), (length * weights).sum() / weights.sum()


def namespace(*arrays: Any) -> Any:
    """Return `jax.numpy` if any of the arrays is JAX's, and otherwise NumPy."""
    found = (x.__array_namespace__() for x in arrays if hasattr(x, "__array_namespace__"))
    return next((xp for xp in found if xp is not np), np)
