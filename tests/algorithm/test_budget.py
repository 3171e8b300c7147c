"""The layer's budget in training, its agreement with the translator, and older calibrations."""

from functools import partial

import jax
import numpy as np
import pytest
from flax import serialization

from dhaa_jax import DynamicHeadAttention, allocate_heads, assess_complexity
from dhaa_jax.algorithm.budget import thresholds_for
from dhaa_jax.algorithm.layer.calibration import heads_in_order
from dhaa_jax.data.batching.packing import fill_rows
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.model.network.blocks import embed
from dhaa_jax.training.calibration import calibrate
from tests.algorithm.layers import KEY, assert_close, inputs, random_variables
from tests.helpers import small_config

slow = partial(pytest.param, marks=pytest.mark.slow)
X = inputs(24, 12, 16)
REAL = np.arange(12)[None] < np.random.default_rng(0).integers(2, 13, (24, 1))
CAUSAL = np.tri(12, dtype=bool)[None, None]
MASKS = {
    "none": {},
    "tokens": {"token_mask": REAL},
    "dense padding": {"mask": REAL[:, None, None] & REAL[:, None, :, None]},
    "causal": {"is_causal": True, "token_mask": REAL},
    "dense causal": {"mask": CAUSAL & REAL[:, None, None]},
}


def training_step(layer, **options):
    """A compiled call that returns the next variables, and each query's heads."""

    @jax.jit
    def step(variables, x):
        _, state = layer.apply(variables, x, mutable=["calibration", "intermediates"], **options)
        heads = state.pop("intermediates")["query_heads"][0]
        return variables | state, jax.numpy.broadcast_to(heads, x.shape[:2])

    return step


@pytest.mark.parametrize(
    ("mask", "policy"),
    [
        *((mask, "dhaa") for mask in ("tokens", "causal")),
        *(slow(mask, "dhaa") for mask in ("none", "dense padding", "dense causal")),
        slow("causal", "novelty"),
        slow("tokens", "routed"),
    ],
)
def test_the_budget_is_kept_at_every_step_while_the_scores_drift(mask, policy):
    layer = DynamicHeadAttention(8, budget=0.5, policy=policy)
    step, variables = training_step(layer, **MASKS[mask]), random_variables(layer, X)
    real = REAL | (mask == "none")
    for x in (*(0.3**i * inputs(24, 12, 16, seed=i) for i in range(4)), 50 * X, 0 * X):
        variables, heads = step(variables, x)
        assert np.asarray(heads)[real].mean() / 8 == pytest.approx(0.5, abs=0.03)


@pytest.mark.slow
def test_in_training_heads_follow_the_score_and_a_dense_padding_mask_ranks_whole_examples():
    layer = DynamicHeadAttention(8, budget=0.5)
    variables = random_variables(layer, X)
    by_token, dense = (
        np.asarray(training_step(layer, **MASKS[mask])(variables, X)[1])
        for mask in ("tokens", "dense padding")
    )
    assert (np.diff(by_token[np.argsort(assess_complexity(X, REAL)), 0]) >= 0).all()
    np.testing.assert_array_equal(dense[REAL], by_token[REAL])


@pytest.mark.parametrize("options", [{"is_causal": True}, {"mask": CAUSAL}])
def test_in_training_no_token_learns_of_a_later_one_through_its_rank(options):
    layer = DynamicHeadAttention(8, budget=0.5)
    step, variables = training_step(layer, **options), random_variables(layer, X)
    variables, _ = step(variables, X)
    changed = np.concatenate([X[:, :5], 9 * X[::-1, 5:]], 1)
    before, after = (np.asarray(step(variables, x)[1]) for x in (X, changed))
    np.testing.assert_array_equal(before[:, :5], after[:, :5])
    assert (before[:, 5:] != after[:, 5:]).any()


@pytest.mark.parametrize("tiers", [(2, 4, 6, 8), (1, 8), (1, 2, 3, 12)])
def test_ranks_meet_any_budget_within_half_a_step_of_one_row(tiers):
    for rows in (8, 9, 50):
        for budget in np.linspace(tiers[0] / tiers[-1], 1, 17):
            heads = heads_in_order(np.ones((rows, 1)), budget, tiers)[:, 0]
            assert (np.diff(heads) >= 0).all()
            assert abs(heads.sum() - budget * rows * tiers[-1]) <= np.diff(tiers).max() / 2 + 1e-6


@pytest.mark.parametrize("normalise", [True, False])
def test_the_layer_and_the_translator_give_the_same_sentences_the_same_heads(model, normalise):
    sources = model.vocabulary.encode(sorted({source for source, _ in demo_pairs(300)}))
    (tokens, segments, positions), _ = fill_rows(sources, np.arange(len(sources)), len(sources), 32)
    x = embed(model.spec, model.weights.embedding, tokens, positions, 32)
    config = small_config({"allocation.budget": 0.75, "allocation.normalise": normalise})
    _, expected = calibrate(config, model.weights.embedding, sources)
    layer = DynamicHeadAttention(4, budget=0.75, tiers=config.tiers, normalise=normalise)
    state = jax.jit(partial(layer.init, mutable=True))(KEY, x, token_mask=segments > 0)
    np.testing.assert_array_equal(state["intermediates"]["heads"][0], expected)
    assert len(set(expected)) > 1


def test_a_stored_calibration_of_raw_scores_keeps_its_heads_until_training_replaces_it():
    layer = DynamicHeadAttention(8, budget=0.5)
    stored = random_variables(layer, X)
    stored["calibration"]["updates"] = np.float32(1000)
    fresh = jax.jit(layer.init)(KEY, X, token_mask=REAL)
    variables = serialization.from_bytes(fresh, serialization.to_bytes(stored))
    state = jax.jit(partial(layer.apply, mutable="intermediates"))(variables, X, token_mask=REAL)[1]
    thresholds = thresholds_for(stored["calibration"]["quantiles"], 0.5, (2, 4, 6, 8))
    expected = allocate_heads(assess_complexity(X, REAL), thresholds)
    np.testing.assert_array_equal(state["intermediates"]["heads"][0], expected)
    trained, _ = training_step(layer, token_mask=REAL)(variables, X)
    assert_close(trained["calibration"]["quantiles"], fresh["calibration"]["quantiles"])
