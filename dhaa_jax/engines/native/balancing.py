"""Sharing out the output layer's range between its inputs and its table, before both are rounded.

In T5 a few features of the decoder's output are a hundred times the others, and add the same to
every logit. Rounded as they are, they leave the others a bit or two.
"""

import numpy as np

from dhaa_jax.model.weights import Stack, Weights

# A model whose factors stay within this of their median has nothing to gain from a second table.
_EVEN_ENOUGH = 2.0


def _last_norm(decoder: Stack) -> np.ndarray:
    return decoder.layers[-1].feed_forward.norm if decoder.norm is None else decoder.norm


def _floored(sizes: np.ndarray) -> np.ndarray:
    return np.maximum(sizes, max(1e-3 * sizes.max(), 1e-12))


def balanced_table(weights: Weights) -> tuple[np.ndarray, np.ndarray]:
    """A table, and factors by which to divide its inputs. The probabilities stay the same.

    The mean row is taken away, and each feature is then as large on one side as on the other.
    """
    gains = np.linalg.norm(np.atleast_2d(_last_norm(weights.decoder)), axis=0)
    some = weights.table[:: max(1, len(weights.table) // 1000)]
    factors = np.sqrt(_floored(gains) / _floored(some.std(0)))
    factors /= np.median(factors)
    if not factors.max() > _EVEN_ENOUGH:
        return weights.table, np.ones_like(factors)
    table = weights.table - some.mean(0)
    table *= factors
    return table, factors


def with_output_divided(decoder: Stack, factors: np.ndarray) -> Stack:
    """Through its last norm."""
    norm = _last_norm(decoder) / factors
    if decoder.norm is not None:
        return decoder._replace(norm=norm)
    *first, last = decoder.layers
    last = last._replace(feed_forward=last.feed_forward._replace(norm=norm))
    return decoder._replace(layers=[*first, last])
