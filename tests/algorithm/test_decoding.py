"""Decoding against the causal pass, and the calibration that both allocate by."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dhaa_jax import DynamicHeadAttention
from dhaa_jax.algorithm.complexity import complexity_of
from dhaa_jax.algorithm.layer.variance import causal_variance, empty_sums, masked_variance
from tests.algorithm.layers import KEY, assert_close, example, inputs, random_variables

X = inputs(16, 12, 16)
WINDOW = (np.tri(12, dtype=bool) & ~np.tri(12, k=-4, dtype=bool))[None, None]
slow = partial(pytest.param, marks=pytest.mark.slow)


def decoded(layer, variables, x, mask=None, prompt=0, **options):
    """Decode `prompt` tokens in one call, and the rest one at a time."""
    layer = layer.clone(decode=True)
    cache = random_variables(layer, x)["cache"]

    def step(cache, start, size=1):
        rows = None if mask is None else jax.lax.dynamic_slice_in_dim(mask, start, size, 2)
        tokens = jax.lax.dynamic_slice_in_dim(x, start, size, 1)
        state = variables | {"cache": cache}
        y, state = layer.apply(state, tokens, mask=rows, mutable="cache", **options)
        return state["cache"], y

    @jax.jit
    def run(cache):
        cache, first = step(cache, 0, prompt) if prompt else (cache, x[:, :0])
        rest = jax.lax.scan(step, cache, jnp.arange(prompt, x.shape[1]))[1]
        return jnp.concatenate([first, rest[:, :, 0].swapaxes(0, 1)], 1)

    return np.asarray(run(cache))


def test_inputs_that_share_a_prompt_decode_as_the_batch_given_to_init_did():
    x = np.concatenate([np.repeat(X[:1, :9], 16, 0), X[:, 9:]], 1)
    layer, causal = DynamicHeadAttention(8, budget=0.5), np.tri(12, dtype=bool)[None, None]
    expected, variables = jax.jit(partial(layer.init_with_output, mask=causal))(KEY, x)
    assert_close(decoded(layer, variables, x), expected)
    # No threshold is near a score, so the rounding errors of earlier layers do no harm either.
    *quantiles, last = np.asarray(variables["calibration"]["quantiles"])
    scores = complexity_of(*masked_variance(x, np.repeat(causal[0], 16, 0)), (-last, 1))
    distances = np.abs(np.asarray(scores)[..., None] - quantiles)
    assert distances.min() > 1e-5


@pytest.mark.parametrize("kernel", [None, slow(jax.nn.dot_product_attention)])
@pytest.mark.usefixtures("flax_promotes_ranks")
def test_a_prompt_rotary_positions_grouped_keys_and_lengths_decode_exactly(kernel):
    rotary, lengths = example("blockwise_attention")["rotary"], np.arange(16, dtype=np.int32)
    layer = DynamicHeadAttention(8, num_kv_heads=2, position_fn=rotary, attention_fn=kernel)
    variables = random_variables(layer, X)
    options = {"query_seq_lengths": lengths, "key_value_seq_lengths": lengths}
    expected = jax.jit(partial(layer.apply, is_causal=True, **options))(variables, X)
    assert_close(decoded(layer, variables, X, prompt=5, **options), expected, 1e-4)


@pytest.mark.slow
def test_a_sliding_window_decodes_from_cached_inputs_and_otherwise_fails_aloud():
    layer = DynamicHeadAttention(8)
    variables = random_variables(layer, X)
    expected = jax.jit(partial(layer.apply, mask=WINDOW))(variables, X)
    assert_close(decoded(layer.clone(cache_inputs=True), variables, X, WINDOW), expected, 1e-4)
    from_sums = decoded(layer, variables, X, WINDOW)
    assert_close(from_sums[:, :4], expected[:, :4], 1e-4)
    assert np.isnan(from_sums[:, 4:]).all()


@pytest.mark.slow
def test_long_sequences_get_the_same_scores_step_by_step():
    x, real = jax.nn.standardize(inputs(2, 1999, 32)), np.ones((2, 1999), bool)

    def causal_complexity(*arguments):
        variance, length, sums = causal_variance(*arguments)
        return complexity_of(variance, length), sums

    def step(sums, token):
        return causal_complexity(token[:, None], real[:, :1], sums)[::-1]

    whole = np.asarray(jax.jit(causal_complexity)(x, real, empty_sums(x))[0])
    stepped = np.asarray(jax.lax.scan(step, empty_sums(x), x.swapaxes(0, 1))[1])[:, :, 0].T
    variance = np.var(np.asarray(x, float), 1).mean(1)
    assert_close(whole[:, -1], 2 / (1 / variance + 1 / 1999), 1e-6)
    assert_close(stepped, whole, 5e-7)
    assert (stepped == whole).mean() > 0.98


@pytest.mark.usefixtures("flax_promotes_ranks")
def test_a_step_costs_what_flaxs_does():
    def cost(layer):
        variables = jax.eval_shape(layer.init, KEY, jax.ShapeDtypeStruct((4, 128, 256), "f"))
        step = jax.jit(partial(layer.apply, mutable="cache"))
        with jax.default_device("cpu"):  # Each compiler counts FLOPs in its own way.
            compiled = step.lower(variables, jax.ShapeDtypeStruct((4, 1, 256), "f")).compile()
        size = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(variables["cache"]))
        return np.array([compiled.cost_analysis()["flops"], size])

    ours, theirs = DynamicHeadAttention(8, decode=True), nn.MultiHeadAttention(8, decode=True)
    assert (cost(ours) <= 1.05 * cost(theirs)).all()


@pytest.mark.parametrize(
    ("dummy", "is_causal"), [(np.ones_like(X), False), slow(np.repeat(X[:1], 16, 0), True)]
)
def test_the_budget_holds_after_init_on_a_dummy_batch(dummy, is_causal):
    layer = DynamicHeadAttention(8, budget=0.5, kernel_init=nn.initializers.ones)

    @jax.jit
    def heads(dummy, x):
        variables = layer.init(KEY, dummy, is_causal=is_causal)
        return layer.apply(variables, x, is_causal=is_causal, mutable="intermediates")[1]

    assert (np.asarray(heads(dummy, X)["intermediates"]["query_heads"]) == 4).all()


def test_a_batch_of_padding_or_of_nan_leaves_the_calibration_alone():
    layer = DynamicHeadAttention(8)
    variables = random_variables(layer, X)
    update = jax.jit(lambda x, m: layer.apply(variables, x, token_mask=m, mutable="calibration")[1])
    real = np.ones((16, 12), bool)
    for x, mask in ((X, ~real), (X * np.nan, real)):
        assert_close(update(x, mask)["calibration"], variables["calibration"], 0)
    assert update(X, real)["calibration"]["updates"] == 1


@pytest.mark.parametrize("settings", [{}, {"budget": 1}, {"policy": "routed"}])
@pytest.mark.parametrize(("index", "steps"), [(12, 1), (10, 3)])
def test_decoding_past_the_end_says_that_the_cache_is_full(settings, index, steps):
    layer = DynamicHeadAttention(8, decode=True, **settings)
    variables = random_variables(layer, X)
    variables["cache"]["cache_index"] = np.int32(index)
    step = partial(layer.apply, mutable="cache")
    with pytest.raises(ValueError, match="the cache is full: it holds 12 tokens"):
        step(variables, X[:, :steps])
    if not settings:
        assert np.isnan(jax.jit(step)(variables, X[:, :steps])[0]).all()


def test_an_int_as_heads_decodes_as_its_causal_pass():
    layer = DynamicHeadAttention(8, num_kv_heads=2)
    variables = random_variables(layer, X)
    expected = jax.jit(partial(layer.apply, is_causal=True, heads=5))(variables, X)
    assert_close(decoded(layer, variables, X, prompt=2, heads=5), expected, 1e-4)
