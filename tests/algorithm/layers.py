"""Inputs and helpers for the tests of the public layer."""

import runpy
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

KEY = jax.random.key(0)
EXAMPLES = Path(__file__).parents[2] / "examples"


@cache
def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def assert_close(actual, expected, tolerance=1e-5):
    def check(a, b):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=False)

    jax.tree.map(check, actual, expected)


def inputs(*shape, seed=0):
    """Random examples of different spreads, and so of different complexities."""
    rng = np.random.default_rng(seed)
    return (rng.standard_normal(shape) * rng.uniform(0.3, 2, (*shape[:-2], 1, 1))).astype("f")


def random_variables(layer, x, *others, **options):
    """Variables that cost no compilation. Their thresholds spread `inputs` over the tiers."""
    shapes = jax.eval_shape(lambda: layer.init(KEY, x, *others, **options))
    rng = np.random.default_rng(1)
    variables = jax.tree.map(lambda s: np.zeros(s.shape, s.dtype), shapes)
    variables["params"] = jax.tree.map(
        lambda s: 0.3 * rng.standard_normal(s.shape, "f"), shapes["params"]
    )
    quantiles = np.linspace(0.1, 4, 129, dtype="f")
    return variables | {"calibration": {"quantiles": quantiles, "updates": np.float32(0)}}


def output_and_gradients(function, *arguments):
    out, pull_back = jax.vjp(function, *arguments)
    return out, pull_back(jnp.cos(out))


def takes_the_fast_path(function, *arguments):
    """Tell whether the program reorders the batch, as the slices do."""
    return "custom_linear_solve" in str(jax.make_jaxpr(function)(*arguments))
