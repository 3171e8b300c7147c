import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dhaa_jax import DynamicHeadAttention, apply_attention
from dhaa_jax.model.network.folded import folded_attention
from dhaa_jax.model.weights import Attention, Linear
from tests.algorithm.layers import assert_close

RNG = np.random.default_rng(0)
Q, K, V = (RNG.standard_normal((3, n, 4, 5), np.float32) for n in (6, 7, 7))
MASK = (RNG.random((3, 4, 6, 7)) < 0.6) | (np.arange(7) == 0)
X = RNG.standard_normal((256, 12, 16), np.float32)
REAL = np.arange(12)[None] < RNG.integers(2, 13, (256, 1))
KEY = jax.random.key(0)


def with_gradients(function, *arguments):
    def run(*arguments):
        out, pull_back = jax.vjp(function, *arguments)
        return out, pull_back(jnp.cos(jnp.arange(out.size, dtype=float)).reshape(out.shape))

    return jax.jit(run)(*arguments)


def test_all_heads_equal_flax_in_value_and_gradient():
    ours = with_gradients(lambda *qkv: apply_attention(*qkv, np.full(3, 4), MASK), Q, K, V)
    assert_close(ours, with_gradients(lambda *x: nn.dot_product_attention(*x, mask=MASK), Q, K, V))


def test_masked_heads_give_no_output_and_get_no_gradient():
    heads = np.array([1, 4, 2])
    arrays = with_gradients(lambda *qkv: apply_attention(*qkv, heads, MASK), Q, K, V)
    for array in jax.tree.leaves(arrays):
        np.testing.assert_array_equal(array.any((1, 3)), np.arange(4)[None] < heads[:, None])


def test_new_head_counts_cause_no_recompilation():
    traces = []

    @jax.jit
    def attend(heads):
        traces.append(None)
        return apply_attention(Q, K, V, heads)

    totals = {float(attend(np.array(heads)).sum()) for heads in ([1, 2, 3], [4, 4, 4], [2, 1, 1])}
    assert (len(traces), len(totals)) == (1, 3)


def test_the_fast_path_equals_the_masked_form():
    fast, masked = (
        with_gradients(lambda *qkv, heads=heads: apply_attention(*qkv, heads, MASK), Q, K, V)
        for heads in (3, np.full(3, 3))
    )
    assert_close(fast, masked)


@pytest.mark.parametrize("heads", [3, np.array([1, 4, 2])])
def test_folded_projections_equal_flax_in_value_and_gradient(heads):
    x, memory, mask = Q[:, :, 0], K[:, :, 0], MASK[:, :1]
    rng = np.random.default_rng(1)

    def attend(*qkv, mask, **_):
        active = np.arange(4) < np.reshape(heads, (-1, 1))
        return nn.dot_product_attention(*qkv, mask=mask) * active[:, None, :, None]

    layer = nn.MultiHeadDotProductAttention(4, qkv_features=4 * 8, attention_fn=attend)
    shapes = jax.eval_shape(layer.init, KEY, x, memory)["params"]
    inputs = jax.tree.map(lambda s: 0.3 * rng.standard_normal(s.shape, "f"), shapes), x, memory

    def folded(params, x, memory):
        linears = [
            Linear(params[name]["kernel"].reshape(5, 32), params[name]["bias"].ravel())
            for name in ("query", "key", "value")
        ]
        out = Linear(params["out"]["kernel"].reshape(32, 5), params["out"]["bias"])

        def attend(*qkv):
            return apply_attention(*qkv, qkv[0].shape[2], mask), {}

        return folded_attention(Attention(None, *linears, out), x, memory, heads, attend, 8)

    assert_close(
        with_gradients(folded, *inputs),
        with_gradients(lambda p, *a: layer.apply({"params": p}, *a, mask=mask), *inputs),
        1e-4,
    )


def test_a_query_that_sees_nothing_gives_zero():
    arrays = with_gradients(lambda *qkv: apply_attention(*qkv, 4, MASK & False), Q, K, V)
    assert not any(array.any() for array in jax.tree.leaves(arrays))


@pytest.fixture(scope="module")
def variables():
    return jax.jit(DynamicHeadAttention(8).init)(KEY, X, token_mask=REAL)


def run_layer(layer, variables, x, real, mutable=()):
    def run(variables, x, real):
        return layer.apply(variables, x, token_mask=real, mutable=["intermediates", *mutable])

    out, state = jax.jit(run)(variables, x, real)
    return out, np.asarray(state.pop("intermediates")["heads"][0]), state


@pytest.mark.slow
def test_the_layer_takes_the_weights_and_mask_of_flax_attention(variables):
    flax_layer, memory = nn.MultiHeadDotProductAttention(8), X[::-1]
    mask = nn.make_attention_mask(np.ones((256, 5)), REAL)
    with jax.numpy_rank_promotion("allow"):
        params = jax.jit(flax_layer.init)(KEY, X[:, :5], memory)["params"]
        params = jax.tree.map(lambda w: w + 0.1, params)
        expected = flax_layer.apply({"params": params}, X[:, :5], memory, mask=mask)
    ours = jax.jit(DynamicHeadAttention(8, budget=1.0).apply)
    assert_close(ours(variables | {"params": params}, X[:, :5], memory, mask=mask), expected, 1e-4)


@pytest.mark.slow
def test_calibration_forgets_a_dummy_batch_and_follows_drift():
    layer = DynamicHeadAttention(8, budget=0.5, momentum=0.0)
    variables = jax.jit(layer.init)(KEY, np.ones((1, 12, 16), np.float32))
    for x in (X, 3 * X):
        variables |= run_layer(layer, variables, x, REAL, ["calibration"])[2]
        heads = run_layer(layer, variables, x, REAL)[1]
        assert np.average(heads, weights=REAL.sum(1)) == pytest.approx(4, abs=0.1)


def test_an_example_does_not_depend_on_its_batch_while_the_calibration_is_frozen(variables):
    layer = DynamicHeadAttention(8)
    out, heads, _ = run_layer(layer, variables, X, REAL)
    few, few_heads, _ = run_layer(layer, variables, X[:9], REAL[:9])
    assert len(set(few_heads)) > 1
    np.testing.assert_array_equal(few_heads, heads[:9])
    assert_close(few, out[:9])


@pytest.mark.slow
def test_calibration_is_pooled_over_a_mapped_axis(variables):
    def update(layer):
        return lambda x, real: layer.apply(variables, x, token_mask=real, mutable="calibration")[1]

    mapped = jax.vmap(update(DynamicHeadAttention(8, axis_name="i")), axis_name="i")
    pooled = jax.jit(mapped)(2 * X.reshape(2, 128, 12, 16), REAL.reshape(2, 128, 12))
    whole = jax.jit(update(DynamicHeadAttention(8)))(2 * X, REAL)
    assert_close(jax.tree.map(lambda x: x[1], pooled), whole)


def test_the_layer_s_fast_path_equals_its_masked_form(variables):
    def at(heads):
        def run(params):
            return DynamicHeadAttention(8).apply({"params": params}, X[:4], heads=heads)

        return with_gradients(run, variables["params"])

    fast = at(2)
    assert_close(fast, at(np.full(4, 2)), 1e-4)
    assert not fast[1][0]["value"]["kernel"][:, 2:].any()


@pytest.mark.slow
def test_dropout_and_bfloat16(variables):
    layer = DynamicHeadAttention(8, dropout_rate=0.5, dtype=jnp.bfloat16)
    apply = jax.jit(layer.apply, static_argnames="deterministic")
    calm, noisy = (
        apply(variables, X[:4], heads=np.full(4, 8), deterministic=flag, rngs={"dropout": KEY})
        for flag in (True, False)
    )
    exact = DynamicHeadAttention(8).apply(variables, X[:4], heads=8)
    assert calm.dtype == jnp.bfloat16
    assert_close(calm.astype(float), exact, 0.05)
    assert np.abs(noisy.astype(float) - exact).max() > 0.2


def test_a_missing_calibration_is_explained(variables):
    with pytest.raises(ValueError, match="'calibration' collection"):
        DynamicHeadAttention(8).apply({"params": variables["params"]}, X)
