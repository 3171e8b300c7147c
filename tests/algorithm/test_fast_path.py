"""The sorted slices against the masked form."""

import re
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dhaa_jax import DynamicHeadAttention
from dhaa_jax.algorithm.budget import tier_shares
from dhaa_jax.algorithm.layer.slices import slice_sizes
from tests.algorithm.layers import (
    KEY,
    assert_close,
    example,
    inputs,
    output_and_gradients,
    random_variables,
    takes_the_fast_path,
)

pytestmark = pytest.mark.usefixtures("small_slices", "flax_promotes_ranks")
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
        function = partial(output_and_gradients, lambda x: apply(x) / 64)
        # No bits are compared, and XLA's deterministic mode crashes on two equal cuDNN calls.
        unordered = {"xla_gpu_deterministic_ops": False}
        return jax.tree.leaves(jax.jit(function, compiler_options=unordered)(x))

    reference = layer.clone(attention_fn=None, dtype=jnp.float32, fast_path=False)
    for result, expected in zip(run(layer.clone(fast_path=True)), run(reference), strict=True):
        error = np.linalg.norm(np.asarray(result, "f") - expected)
        assert error < 0.05 * np.linalg.norm(expected)


def counting_layer(**options):
    """A layer whose kernel notes how many pairs of an example and a head it runs on."""
    computed = []

    def kernel(query, key, value):
        jax.debug.callback(lambda q: computed.append(q.shape[0] * q.shape[2]), query)
        return opaque_kernel(query, key, value)

    def count(function, *arguments):
        computed.clear()
        result = jax.block_until_ready(function(*arguments))
        jax.effects_barrier()
        return result, sum(computed)

    return DynamicHeadAttention(4, budget=0.5, attention_fn=kernel, **options), count


def test_in_training_the_kernel_runs_once_on_each_head_in_use_and_on_no_other():
    (layer, count), x = counting_layer(), inputs(16, 4, 8)
    variables = random_variables(layer, x)

    def step(layer, x):
        def loss(x):
            y, state = layer.apply(variables, x, mutable=["calibration", "intermediates"])
            return jnp.sin(y).sum(), state

        return jax.grad(loss, has_aux=True)(x)

    (gradient, state), computed = count(jax.jit(partial(step, layer)), x)
    assert computed == state["intermediates"]["heads"][0].sum() == 16 * 2
    masked = jax.jit(partial(step, layer.clone(fast_path=False)))
    assert_close((gradient, state), masked(x), 1e-4)
    assert not re.search(r"\b(while|cond)\[", str(jax.make_jaxpr(partial(step, layer))(x)))


@pytest.mark.slow
def test_only_a_slice_that_is_given_too_wide_an_example_computes_all_heads():
    (layer, count), x = counting_layer(tiers=(1, 2, 4)), inputs(64, 2, 8)
    variables, sizes = random_variables(layer, x), slice_sizes(64, 0.5, (1, 2, 4), False)
    fast, masked = (
        jax.jit(lambda heads, m=m: m.apply(variables, x, heads=heads))
        for m in (layer, layer.clone(fast_path=False))
    )
    fitting = np.repeat(list(sizes), list(sizes.values()))[::-1]
    assert 0.5 < fitting.mean() / 4 < 0.62
    one_too_wide = np.append(fitting[:-1], 2)
    for heads, expected in (
        (fitting, fitting.sum()),
        (one_too_wide, fitting.sum() + 3 * sizes[1]),
        (np.full(64, 4), 64 * 4),
    ):
        y, computed = count(fast, heads)
        assert computed == expected
        assert_close(y, masked(heads), 1e-4)


@pytest.mark.parametrize(("rows", "budget"), [(32, 0.4), (64, 0.5), (1024, 0.8)])
def test_a_batch_like_the_calibration_s_nearly_always_fits(rows, budget):
    tiers = 2, 4, 6, 8
    sizes = slice_sizes(rows, budget, tiers, False)
    drawn = np.random.default_rng(0).choice(tiers, (2000, rows), p=tier_shares(budget, tiers))
    fits = (np.sort(drawn) <= np.repeat(list(sizes), list(sizes.values()))).all(1)
    assert fits.mean() > 0.9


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

    # A bias that all heads and examples share fits any slice, and one for each head fits none.
    assert takes_the_fast_path(partial(loss, True), BIAS[:1, :1])
    with pytest.raises(TypeError, match="set fast_path=False"):
        jax.eval_shape(partial(loss, True), BIAS[:1])
    gradients = jax.jit(lambda b: [jax.grad(partial(loss, fast))(b) for fast in (True, False)])
    assert_close(*gradients(BIAS[:1, :1]), 1e-3)


@pytest.mark.slow
def test_a_kernels_dropout_differs_between_slices():
    layer = DynamicHeadAttention(
        2, budget=0.6, dropout_rate=0.5, deterministic=False, attention_fn=nn.dot_product_attention
    ).clone(fast_path=True)
    x = np.repeat(X[:1], 12, 0)
    variables = random_variables(layer.clone(dropout_rate=0), x)
    y = jax.jit(partial(layer.apply, heads=np.ones(12, int), dropout_rng=KEY))(variables, x)
    assert len(np.unique(np.asarray(y).reshape(12, -1), axis=0)) == 12


@pytest.mark.slow
@pytest.mark.parametrize("backward", [False, True])
def test_memory_is_linear_in_the_length_and_near_flaxs(backward):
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
    # One example cannot be sliced, so this is Flax's layer with a score and a mask on its heads.
    flaxs = temporary_bytes(nn.MultiHeadDotProductAttention(8, attention_fn=kernel), 8192)
    assert used <= (1.08 if backward else 1.002) * flaxs
    if not backward:
        assert temporary_bytes(ours, 16384) <= 2.05 * used
