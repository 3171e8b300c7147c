"""The NumPy allocation of translation, against the JAX functions that training uses."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

from dhaa_jax import allocate_heads, assess_complexity
from dhaa_jax.algorithm.budget import thresholds_for
from dhaa_jax.data.batching.packing import fill_rows
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.model.allocation import complexities, head_counts, variances
from dhaa_jax.model.network.blocks import embed
from dhaa_jax.training.calibration import calibrate
from tests.helpers import small_config, variant

SOURCES = [source for source, _ in demo_pairs(2000)]


def test_complexity_is_the_public_function_of_the_first_layer_s_input(model):
    raw = replace(model, calibration=model.calibration._replace(scale=np.ones(2)))
    sources = model.vocabulary.encode(["", "猫" * 9, *SOURCES[:50]])
    (tokens, segments, positions), _ = fill_rows(sources, np.arange(52), 52, 32)
    x = embed(model.spec, model.weights.embedding, tokens, positions, 32)
    found = complexities(raw, variances(raw, sources), sources)
    np.testing.assert_allclose(found, assess_complexity(x, segments > 0), rtol=1e-6)
    tiers, quantiles = model.spec.tiers, np.quantile(found, np.linspace(0.01, 0.99, 9))
    raw = replace(raw, calibration=raw.calibration._replace(quantiles=quantiles))
    expected = allocate_heads(jnp.array(found), thresholds_for(quantiles, 0.75, tiers), tiers)
    np.testing.assert_array_equal(head_counts(raw, sources, 0.75), expected)


@pytest.mark.parametrize("policy", ["dhaa", "length", "shuffled"])
@pytest.mark.parametrize("budget", [0.55, 0.8])
def test_each_policy_meets_the_budget_and_gives_the_heads_of_training(model, policy, budget):
    settings = {"allocation.policy": policy, "allocation.budget": budget}
    sources = model.vocabulary.encode(SOURCES)
    calibration, expected = calibrate(small_config(settings), model.weights.embedding, sources)
    model = replace(variant(model, settings), calibration=calibration)
    heads = head_counts(model, sources, budget)
    np.testing.assert_array_equal(heads, expected)
    assert np.average(heads, weights=sources.lengths) / 4 == pytest.approx(budget, abs=0.003)
    follows_length = np.corrcoef(heads, sources.lengths)[0, 1]
    assert abs(follows_length) < 0.1 if policy == "shuffled" else follows_length > 0.3
