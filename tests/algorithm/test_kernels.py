"""What the layers take beside a mask: kernels, grouped keys, a bias, lengths and positions."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from dhaa_jax import DynamicHeadAttention, apply_attention
from dhaa_jax import nnx as dhaa_nnx
from tests.algorithm.layers import KEY, assert_close, example, inputs, random_variables

pytestmark = pytest.mark.usefixtures("flax_promotes_ranks")
X = inputs(5, 6, 16)
BIAS = np.random.default_rng(1).standard_normal((1, 4, 6, 6), "f")
LENGTHS = np.array([6, 1, 3, 0, 4], np.int32)
REAL = np.arange(6)[None] < LENGTHS[:, None]
CAUSAL = np.tri(6, dtype=bool)[None, None]


def test_grouped_keys_equal_jaxs_attention_at_every_count():
    rng = np.random.default_rng(0)
    query, key, value = (rng.standard_normal((2, 6, n, 5), "f") for n in (8, 2, 2))
    bias, counts = rng.standard_normal((1, 8, 6, 6), "f"), (2, 6, 8, np.array([3, 5]))

    @jax.jit
    def run(*qkv):
        ours = [apply_attention(*qkv, heads, CAUSAL, bias=bias) for heads in counts]
        return ours, jax.nn.dot_product_attention(*qkv, bias, is_causal=True)

    ours, expected = run(query, key, value)
    for heads, result in zip(counts, ours, strict=True):
        active = np.arange(8)[:, None] < np.reshape(heads, (-1, 1, 1, 1))
        assert_close(result, np.asarray(expected) * active)


@pytest.mark.parametrize("count", [99, -3, 3.5, True])
def test_counts_that_are_known_to_be_bad_are_refused(count):
    heads, layer = np.full(5, count), DynamicHeadAttention(4)
    variables, split = random_variables(layer, X), X.reshape(5, 6, 4, 4)
    with pytest.raises(ValueError, match="heads must be"):
        jax.eval_shape(lambda x: apply_attention(x, x, x, heads), split)
    with pytest.raises(ValueError, match="heads must be"):
        jax.eval_shape(lambda x: layer.apply(variables, x, heads=heads.tolist()), X)


def test_at_budget_one_a_kernel_its_dropout_and_a_bias_give_flaxs_results():
    shared = {"dropout_rate": 0.3, "deterministic": False, "precision": "highest"}
    biased = partial(nn.dot_product_attention, bias=BIAS)
    variables = random_variables(DynamicHeadAttention(4), X)

    @jax.jit
    def run(x):
        def apply(layer, **options):
            return layer.apply(variables, x, mask=CAUSAL, dropout_rng=KEY, **options)

        ours = DynamicHeadAttention(4, budget=1, broadcast_dropout=True, **shared)
        theirs = nn.MultiHeadDotProductAttention(4, attention_fn=biased, **shared)
        return apply(theirs), apply(ours.clone(attention_fn=biased)), apply(ours, bias=BIAS)

    expected, *results = run(X)
    assert_close(results, [expected] * 2, 1e-4)


def test_the_precision_reaches_every_product():
    layer = DynamicHeadAttention(4, precision="high")
    program = str(jax.make_jaxpr(layer.apply)(random_variables(layer, X), X))
    assert program.count("dot_general") == program.count("(Precision.HIGH, Precision.HIGH)") == 6


@pytest.mark.parametrize("options", [{}, {"attention_fn": jax.nn.dot_product_attention}])
def test_the_nnx_layer_takes_flaxs_grouped_keys(options):
    def build(kind, **options):
        return nnx.eval_shape(lambda: kind(4, 16, None, None, 2, rngs=nnx.Rngs(0), **options))

    def apply(layer, x):
        graph, state = nnx.split(layer)
        state = jax.tree.map(lambda s: np.sin(np.arange(s.size, dtype="f")).reshape(s.shape), state)
        return nnx.merge(graph, jax.tree.map(jnp.asarray, state))(x, is_causal=True, decode=False)

    layers = (
        partial(dhaa_nnx.DynamicHeadAttention, budget=1, use_running_average=True, **options),
        nnx.MultiHeadAttention,
    )
    assert_close(*jax.jit(lambda x: [apply(build(kind), x) for kind in layers])(X / 4), 1e-4)


@pytest.mark.parametrize(
    "kernel",
    [
        None,
        pytest.param(nn.dot_product_attention, marks=pytest.mark.slow),
        pytest.param(jax.nn.dot_product_attention, marks=pytest.mark.slow),
    ],
)
def test_is_causal_and_lengths_give_what_the_dense_mask_does(kernel):
    layer = DynamicHeadAttention(4, attention_fn=kernel)
    variables = random_variables(layer, X)
    mask = CAUSAL & REAL[:, None, None] & REAL[:, None, :, None]
    lengths = {"query_seq_lengths": LENGTHS, "key_value_seq_lengths": LENGTHS}

    @jax.jit
    def run(x):
        options = {"is_causal": True, **lengths}, {"mask": mask}
        return [layer.apply(variables, x, mutable="intermediates", **o) for o in options]

    (y, sown), (expected, expected_sown) = run(X)
    assert_close(y, expected)
    counts = [s["intermediates"]["query_heads"][0][REAL] for s in (sown, expected_sown)]
    np.testing.assert_array_equal(*counts)
    assert len(set(counts[0].tolist())) > 1
    assert (np.asarray(y)[~REAL] == variables["params"]["out"]["bias"]).all()


def test_a_kernel_that_names_them_gets_no_dense_mask():
    def kernel(query, key, value, mask=None, is_causal=False, key_value_seq_lengths=None):
        assert (mask, is_causal, key_value_seq_lengths.shape) == (None, True, (1,))
        return query

    layer, x = DynamicHeadAttention(4, attention_fn=kernel), np.zeros((1, 999, 16), "f")
    options = {"is_causal": True, "key_value_seq_lengths": LENGTHS[:1], "mutable": True}
    variables = random_variables(DynamicHeadAttention(4), X)
    assert "999,999" not in str(jax.make_jaxpr(partial(layer.apply, **options))(variables, x))


@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        (partial(jax.nn.dot_product_attention, is_causal=True), {}),
        pytest.param(None, {"bias": np.where(CAUSAL, BIAS, -1e9)}, marks=pytest.mark.slow),
    ],
)
def test_a_causal_kernel_or_bias_hides_later_tokens_from_the_counts(kernel, options):
    layer = DynamicHeadAttention(4, attention_fn=kernel)
    apply = jax.jit(partial(layer.apply, random_variables(layer, X), **options))
    changed = X * np.where(np.arange(6) < 3, 1, 9)[:, None].astype("f")
    assert_close(np.asarray(apply(changed))[:, :3], np.asarray(apply(X))[:, :3])


@pytest.mark.parametrize(
    ("options", "missing"),
    [({"is_causal": True}, "mask"), ({"bias": BIAS}, "bias"), ({"dropout_rng": KEY}, "dropout")],
)
def test_nothing_that_matters_is_withheld_from_a_kernel_in_silence(options, missing):
    layer = DynamicHeadAttention(4, dropout_rate=0.1, attention_fn=lambda q, k, v: q)
    options = options | {"deterministic": missing != "dropout"}
    with pytest.raises(TypeError, match=missing):
        jax.eval_shape(partial(layer.init, **options), KEY, X)


def test_rotary_positions_are_applied_to_queries_and_keys():
    rotary, positions = example("blockwise_attention")["rotary"], np.arange(6)[None]

    def rotating(query, key, value):
        return nn.dot_product_attention(rotary(query, positions), rotary(key, positions), value)

    ours = DynamicHeadAttention(4, budget=1, position_fn=rotary)
    variables = random_variables(ours, X)

    @jax.jit
    def run(x):
        theirs = nn.MultiHeadDotProductAttention(4, attention_fn=rotating).apply(variables, x)
        return theirs, *(ours.apply(variables, x, positions=p) for p in (None, 2 * positions))

    expected, plain, stretched = map(np.asarray, run(X))
    assert_close(plain, expected, 1e-4)
    assert np.abs(stretched - expected).max() > 0.1


@pytest.mark.parametrize("name", ["mask", "bias"])
@pytest.mark.parametrize(
    "shape", [(5, 6, 6), (2, 6, 6), (5, 1, 6), (5, 6), (3, 1, 6, 6), (5, 1, 6, 7)]
)
def test_a_mask_or_bias_that_does_not_broadcast_is_refused_as_flax_refuses_it(name, shape):
    array, layer = np.ones(shape, bool), DynamicHeadAttention(4)
    with pytest.raises((TypeError, ValueError)):
        jax.eval_shape(partial(nn.MultiHeadAttention(4).init, mask=array), KEY, X)
    for heads in (None, 2):
        with pytest.raises(ValueError, match=rf"{name} must broadcast to \(5, 4, 6, 6\)"):
            jax.eval_shape(partial(layer.init, heads=heads, **{name: array}), KEY, X)
    split = X.reshape(5, 6, 4, 4)
    with pytest.raises(ValueError, match=f"{name} must broadcast"):
        apply_attention(split, split, split, 2, **{name: array[None]})


@pytest.mark.parametrize(
    "options", [{"token_mask": REAL}, {"mask": REAL[:, None, None]}, {"bias": BIAS[:, :, :1]}]
)
def test_a_kernel_gets_its_mask_and_bias_at_both_lengths_as_cudnn_needs_them(options):
    def strict(query, key, value, mask=None, bias=None):
        assert (bias if mask is None else mask).shape[2:] == (query.shape[1], key.shape[1])
        return jax.nn.dot_product_attention(query, key, value, bias, mask)

    layer = DynamicHeadAttention(4)
    variables = random_variables(layer, X)
    layers = layer, layer.clone(attention_fn=strict)
    assert_close(
        *jax.jit(lambda x: [m.apply(variables, x[:, :3], x, **options) for m in layers])(X), 1e-4
    )


@pytest.mark.parametrize(
    ("shape", "policy", "is_causal", "mutable"),
    [
        ("b, t, 16", "dhaa", False, []),
        ("b, 6, 16", "dhaa", True, ["calibration"]),
        pytest.param("5, t, 16", "dhaa", True, [], marks=pytest.mark.slow),
        pytest.param("b, t, 16", "novelty", True, [], marks=pytest.mark.slow),
        pytest.param("b, t, 16", "routed", False, [], marks=pytest.mark.slow),
    ],
)
def test_it_exports_with_a_symbolic_batch_or_length(shape, policy, is_causal, mutable):
    layer = DynamicHeadAttention(4, policy=policy)
    variables, shape = random_variables(layer, X), jax.export.symbolic_shape(shape)

    @jax.jit
    def run(x, real):
        return layer.apply(variables, x, token_mask=real, is_causal=is_causal, mutable=mutable)

    specs = jax.ShapeDtypeStruct(shape, "f"), jax.ShapeDtypeStruct(shape[:2], bool)
    assert_close(jax.export.export(run)(*specs).call(X, REAL), run(X, REAL), 1e-4)
