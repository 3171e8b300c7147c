"""The loop over tiles against the masked form."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dhaa_jax import DynamicHeadAttention
from tests.algorithm.layers import (
    KEY,
    assert_close,
    example,
    inputs,
    output_and_gradients,
    random_variables,
    takes_the_fast_path,
)

pytestmark = pytest.mark.usefixtures("small_tiles", "flax_promotes_ranks")
X, MEMORY = inputs(11, 8, 16), inputs(11, 6, 12, seed=1)
RNG = np.random.default_rng(2)
COUNTS, LENGTHS = RNG.integers(0, 9, 11), RNG.integers(0, 9, 11)
BIAS = RNG.standard_normal((11, 8, 8, 8), "f")
slow = partial(pytest.param, marks=pytest.mark.slow)


@jax.custom_vjp
def opaque_kernel(query, key, value):
    """Like a fused kernel, it has a backward pass of its own and no forward mode."""
    return jax.nn.dot_product_attention(query, key, value)


opaque_kernel.defvjp(lambda *qkv: jax.vjp(jax.nn.dot_product_attention, *qkv), lambda f, g: f(g))


def both_forms(layer, *others, **options):
    """Return the fast and the masked form as functions of parameters and inputs, and those."""
    variables = random_variables(layer, X, *others, **options)

    def form(fast_path):
        module = layer.clone(fast_path=fast_path)
        return lambda params, *x: module.apply(variables | {"params": params}, *x, **options)

    operands = variables["params"], X, *others
    assert takes_the_fast_path(form(True), *operands)
    assert not takes_the_fast_path(form(False), *operands)
    return form(True), form(False), operands


@pytest.mark.parametrize(
    ("settings", "others", "options"),
    [
        (
            {"num_kv_heads": 2, "normalize_qk": True, "attention_fn": jax.nn.dot_product_attention},
            (),
            {"heads": COUNTS, "bias": BIAS, "is_causal": True, "key_value_seq_lengths": LENGTHS},
        ),
        slow(
            {"position_fn": example("blockwise_attention")["rotary"], "num_kv_heads": 4},
            (),
            {"heads": RNG.integers(1, 6, (11, 8)), "mask": BIAS[:1] > -1, "bias": BIAS[:, :1]},
        ),
        slow({"tiers": (4, 8), "budget": 0.7, "use_bias": False}, (MEMORY,), {}),
    ],
)
def test_outputs_and_gradients_are_the_masked_forms(settings, others, options):
    *forms, operands = both_forms(DynamicHeadAttention(8, **settings), *others, **options)
    fast, masked = jax.jit(lambda *a: [output_and_gradients(f, *a) for f in forms])(*operands)
    assert_close(fast, masked, 1e-3)


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="cuDNN needs a GPU")
def test_cudnn_on_the_fast_path_gives_the_masked_forms_results():
    cudnn = partial(jax.nn.dot_product_attention, implementation="cudnn")
    layer = DynamicHeadAttention(8, 512, num_kv_heads=2, dtype=jnp.bfloat16, attention_fn=cudnn)
    x, lengths = inputs(11, 64, 16), 8 * LENGTHS
    options = {"heads": COUNTS, "query_seq_lengths": lengths, "key_value_seq_lengths": lengths}
    variables = random_variables(layer.clone(attention_fn=None), x)

    def run(layer):
        apply = partial(layer.apply, variables, is_causal=True, **options)
        return jax.tree.leaves(jax.jit(partial(output_and_gradients, lambda x: apply(x) / 64))(x))

    reference = layer.clone(attention_fn=None, dtype=jnp.float32, fast_path=False)
    for result, expected in zip(run(layer.clone(fast_path=True)), run(reference), strict=True):
        error = np.linalg.norm(np.asarray(result, "f") - expected)
        assert error < 0.05 * np.linalg.norm(expected)


def test_the_kernel_runs_once_on_each_band_in_use_and_on_no_other():
    computed = []

    def kernel(query, key, value):
        jax.debug.callback(lambda q: computed.append(q.shape[0] * q.shape[2]), query)
        return opaque_kernel(query, key, value)

    layer, x = DynamicHeadAttention(8, attention_fn=kernel, fast_path=True), inputs(8, 12, 16)
    variables = random_variables(layer, x)
    gradient = jax.jit(jax.grad(lambda x, heads: layer.apply(variables, x, heads=heads).sum()))
    for heads in ([8, 2, 4, 2, 8, 2, 4, 2], [2] * 8, [0] * 8):
        computed.clear()
        result = gradient(x, np.array(heads)).block_until_ready()
        jax.effects_barrier()
        assert sum(computed) == sum(heads)
        assert result.any() == any(heads)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("transform", "kernel"),
    [
        (lambda f: jax.grad(lambda x: jnp.sum(jax.grad(f)(x) ** 2)), None),
        (lambda f: jax.grad(lambda x: jax.vmap(f)(jnp.stack([x, 2 * x])).sum()), opaque_kernel),
    ],
    ids=["second derivative", "gradient of vmap"],
)
def test_other_transformations_give_the_masked_forms_results(transform, kernel):
    *forms, (params, x) = both_forms(DynamicHeadAttention(2, budget=0.7, attention_fn=kernel))
    losses = [lambda x, f=f: jnp.sin(f(params, x)).sum() for f in forms]
    assert_close(*jax.jit(lambda x: [transform(loss)(x) for loss in losses])(x), 2e-3)


@pytest.mark.slow
def test_a_kernel_may_close_over_what_is_learned():
    def loss(fast_path, bias):
        def kernel(query, key, value):
            return nn.dot_product_attention(query, key, value, bias)

        layer = DynamicHeadAttention(8, attention_fn=kernel, fast_path=fast_path)
        variables = random_variables(DynamicHeadAttention(8), X)
        return jnp.sin(layer.apply(variables, X)).sum()

    # A bias that all heads and examples share fits any tile, and one for each head fits none.
    assert takes_the_fast_path(partial(loss, True), BIAS[:1, :1])
    assert not takes_the_fast_path(partial(loss, True), BIAS[:1])
    gradients = jax.jit(lambda b: [jax.grad(partial(loss, fast))(b) for fast in (True, False)])
    assert_close(*gradients(BIAS[:1, :1]), 1e-3)


@pytest.mark.slow
def test_a_kernels_dropout_differs_between_tiles():
    layer = DynamicHeadAttention(
        2, dropout_rate=0.5, deterministic=False, attention_fn=nn.dot_product_attention
    ).clone(fast_path=True)
    x = np.repeat(X[:1], 12, 0)
    variables = random_variables(layer.clone(dropout_rate=0), x)
    y = jax.jit(partial(layer.apply, heads=np.ones(12, int), dropout_rng=KEY))(variables, x)
    assert len(np.unique(np.asarray(y).reshape(12, -1), axis=0)) == 12


@pytest.mark.slow
@pytest.mark.parametrize("backward", [False, True])
def test_memory_is_linear_in_the_length_and_within_flaxs(backward):
    kernel = partial(example("blockwise_attention")["blockwise_attention"], is_causal=True)

    def temporary_bytes(layer, length):
        def loss(params, calibration, x):
            return jnp.square(layer.apply({"params": params, "calibration": calibration}, x)).sum()

        x = jax.ShapeDtypeStruct((1, length, 512), "f")
        variables = jax.eval_shape(DynamicHeadAttention(8).init, KEY, x)
        function = jax.jit(jax.grad(loss, (0, 2)) if backward else loss)
        compiled = function.lower(variables["params"], variables["calibration"], x).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    ours = DynamicHeadAttention(8, budget=0.5, attention_fn=kernel, fast_path=True)
    used = temporary_bytes(ours, 8192)
    assert used <= temporary_bytes(nn.MultiHeadDotProductAttention(8, attention_fn=kernel), 8192)
    if not backward:
        assert temporary_bytes(ours, 16384) <= 2.05 * used
