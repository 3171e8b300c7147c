"""The public layers against Flax's own attention."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from dhaa_jax import DynamicHeadAttention, assess_complexity
from dhaa_jax import nnx as dhaa_nnx
from dhaa_jax.algorithm.complexity import complexity_of
from dhaa_jax.algorithm.layer.variance import masked_variance
from tests.algorithm.layers import assert_close, example, takes_the_fast_path

pytestmark = pytest.mark.usefixtures("flax_promotes_ranks")
slow = partial(pytest.param, marks=pytest.mark.slow)
KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X = (RNG.standard_normal((130, 12, 16)) * RNG.uniform(0.3, 3, (130, 1, 1))).astype("f")
REAL = np.arange(12)[None] < RNG.integers(3, 13, (130, 1))
CAUSAL = np.tri(12, dtype=bool)[None, None]


@pytest.fixture(scope="module")
def variables():
    return jax.jit(DynamicHeadAttention(4).init)(KEY, X, mask=CAUSAL)


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"use_bias": False, "normalize_qk": True}, (5, 16)),
        slow({"param_dtype": jnp.bfloat16, "qkv_features": 8, "out_features": 3}, (2, 3, 5, 16)),
        slow(
            {
                "kernel_init": nn.initializers.orthogonal(),
                "bias_init": nn.initializers.normal(),
                "out_kernel_init": nn.initializers.xavier_uniform(),
                "out_bias_init": nn.initializers.ones,
            },
            (2, 5, 16),
        ),
    ],
)
def test_at_budget_one_it_is_flaxs_layer_from_the_same_key(options, shape):
    x = np.random.default_rng(0).standard_normal(shape, "f")
    mask = nn.make_causal_mask(x[..., 0])

    @partial(jax.jit, static_argnums=0)
    def run(layer):
        y, state = layer.init_with_output(KEY, x, mask=mask, sow_weights=True, mutable=True)
        params = jax.tree.map(lambda p: p.astype(float), state["params"])
        return y, params, state["intermediates"]["attention_weights"]

    ours = run(DynamicHeadAttention(4, budget=1, **options))
    assert_close(ours, run(nn.MultiHeadDotProductAttention(4, **options)))


def test_a_querys_complexity_is_the_papers_over_the_keys_that_it_sees():
    visible = np.random.default_rng(0).random((9, 4, 12)) < 0.5
    expected = np.stack(
        [jax.jit(assess_complexity)(X[:9] + 50, visible[:, t]) for t in range(4)], 1
    )
    assert_close(complexity_of(*masked_variance(X[:9] + 50, visible)), expected, 1e-4)


def sown(layer, variables, x, **options):
    apply = jax.jit(partial(layer.apply, mutable="intermediates", **options))
    y, state = apply(variables, x)
    return np.asarray(y), {name: np.asarray(v[0]) for name, v in state["intermediates"].items()}


@pytest.mark.slow
def test_a_padding_mask_gives_each_example_the_papers_count(variables):
    layer = DynamicHeadAttention(4)
    by_token = sown(layer, variables, X, token_mask=REAL)[1]["heads"]
    by_query = sown(layer, variables, X, mask=nn.make_attention_mask(REAL, REAL))[1]
    assert len(set(by_token)) == 4
    assert (by_query["query_heads"] == by_token[:, None])[REAL].all()
    assert (by_query["heads"] == by_token).all()


def test_later_tokens_do_not_change_earlier_outputs(variables):
    changed = X.copy()
    changed[:, 6:] *= 9
    (before, first), (after, second) = (
        sown(DynamicHeadAttention(4), variables, x, mask=CAUSAL) for x in (X, changed)
    )
    assert (first["heads"] != second["heads"]).any()
    assert (first["query_heads"] == second["query_heads"])[:, :6].all()
    assert_close(before[:, :6], after[:, :6])


@pytest.mark.parametrize("budget", [0.6, slow(1)])
def test_cached_decoding_gives_the_causal_outputs(variables, budget):
    x, real = X[:6].reshape(2, 3, 12, 16), REAL[:6, ::-1].reshape(2, 3, 12)
    whole = sown(DynamicHeadAttention(4, budget=budget), variables, x, mask=CAUSAL, token_mask=real)
    layer = DynamicHeadAttention(4, budget=budget, decode=True)
    state = {"cache": jax.jit(layer.init)(KEY, x)["cache"]}
    step = jax.jit(partial(layer.apply, token_mask=real, mutable="cache"))
    for t in range(12):
        y, state = step(variables | state, x[..., t : t + 1, :])
        assert_close(y[..., 0, :], whole[0][..., t, :])


@pytest.mark.usefixtures("small_slices")
def test_sorting_by_tier_keeps_the_masked_forms_outputs_and_gradients(variables):
    @partial(jax.jit, static_argnums=0)
    def run(fast):
        layer = DynamicHeadAttention(4, tiers=(2, 4), budget=0.7, dropout_rate=0.2, fast_path=fast)

        def apply(params, x):
            options = {"token_mask": REAL, "deterministic": False, "dropout_rng": KEY}
            return layer.apply(variables | {"params": params}, x, **options)

        assert takes_the_fast_path(apply, variables["params"], X) == fast
        y, back = jax.vjp(apply, variables["params"], X)
        return y, back(jnp.cos(y)), jax.jvp(partial(apply, variables["params"]), (X,), (X,))[1]

    assert_close(run(True), run(False), 1e-3)


def test_the_nnx_layer_is_flaxs_at_budget_one_and_decodes():
    options = {"normalize_qk": True, "decode": False}
    theirs = nnx.MultiHeadAttention(4, 16, rngs=nnx.Rngs(0), **options)
    ours = dhaa_nnx.DynamicHeadAttention(4, 16, budget=1, rngs=nnx.Rngs(0), **options)
    expected = nnx.jit(lambda layer: layer(X[:3], mask=CAUSAL))(theirs)
    assert_close(nnx.jit(lambda layer: layer(X[:3], is_causal=True))(ours), expected, 1e-4)
    ours.init_cache(X[:3].shape)
    step = nnx.jit(lambda layer, x: layer(x, decode=True))
    assert_close(np.hstack([step(ours, X[:3, t : t + 1]) for t in range(12)]), expected, 1e-4)


def test_the_nnx_layers_calibration_follows_train_and_eval():
    layer = dhaa_nnx.DynamicHeadAttention(4, 16, budget=0.5, rngs=nnx.Rngs(0))

    @nnx.jit
    def mean_heads(layer, x):
        _, sown = nnx.capture(layer, nnx.Intermediate)(x, sow_weights=True)
        return jax.tree.leaves(sown["query_heads"])[0].mean()

    assert mean_heads(layer, X) == 2
    layer.eval()
    assert mean_heads(layer, X) == pytest.approx(2, abs=0.1)
    assert (frozen := mean_heads(layer, 9 * X)) == mean_heads(layer, 9 * X) > 3.5
    layer.train()
    assert mean_heads(layer, 9 * X) == 2
    layer.eval()
    assert mean_heads(layer, 9 * X) < frozen


@pytest.mark.slow
def test_the_example_learns_with_half_the_heads():
    accuracy = example("character_model")["accuracy"]
    assert accuracy(partial(dhaa_nnx.DynamicHeadAttention, budget=0.5)) > 0.95
