"""An ordinary causal language model in Flax NNX, trained with Flax's attention and then with ours.

    python examples/character_model.py

It learns to reverse strings of digits. Nothing but the `attention` argument differs.
"""

from functools import partial

import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from dhaa_jax.nnx import DynamicHeadAttention

DIGITS, WIDTH, EQUALS = 5, 64, 10


class Model(nnx.Module):
    """One pre-norm block."""

    def __init__(self, attention, rngs):
        self.tokens = nnx.Embed(EQUALS + 1, WIDTH, rngs=rngs)
        self.positions = nnx.Embed(2 * DIGITS, WIDTH, rngs=rngs)
        self.norm = nnx.LayerNorm(WIDTH, rngs=rngs)
        self.attention = attention(8, WIDTH, decode=False, rngs=rngs)
        self.logits = nnx.Linear(WIDTH, EQUALS, rngs=rngs)

    def __call__(self, text):
        """The logits of each next character."""
        x = self.tokens(text) + self.positions(jnp.arange(text.shape[1])[None])
        x += self.attention(self.norm(x), mask=nnx.make_causal_mask(text))
        return self.logits(x)


def examples(rng):
    """Return a batch of inputs such as 12345=5432, and their answers such as 54321."""
    digits = rng.integers(0, 10, (64, DIGITS))
    return np.c_[digits, np.full(64, EQUALS), digits[:, :0:-1]], digits[:, ::-1]


@nnx.jit
def step(model, optimizer, text, answer):
    """Take one optimiser step."""

    def loss(model):
        logits = model(text)[:, DIGITS:]
        return optax.softmax_cross_entropy_with_integer_labels(logits, answer).mean()

    optimizer.update(model, nnx.grad(loss)(model))


def accuracy(attention):
    """The share of digits that are right after training."""
    model, rng = Model(attention, nnx.Rngs(0)), np.random.default_rng(0)
    optimizer = nnx.Optimizer(model, optax.adam(3e-3), wrt=nnx.Param)
    for _ in range(200):
        step(model, optimizer, *examples(rng))
    model.eval()
    text, answer = examples(rng)
    return float((nnx.jit(Model.__call__)(model, text)[:, DIGITS:].argmax(-1) == answer).mean())


if __name__ == "__main__":
    print(f"Flax's attention: {accuracy(nnx.MultiHeadAttention):.0%}")
    print(f"half the heads: {accuracy(partial(DynamicHeadAttention, budget=0.5)):.0%}")
