"""What every engine must do. A `backend` is JAX, or one of the native engine's kernels."""

import os
from dataclasses import replace
from functools import cache
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
from hypothesis import Phase, given, settings

from dhaa_jax.engines.choice import make_engine
from dhaa_jax.engines.protocol import SearchOptions, alignment_layer
from dhaa_jax.model.model import Allocation
from dhaa_jax.model.spec import Norm, Positions
from dhaa_jax.model.weights import assemble, named_arrays
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.text.tokens import TokenIds
from tests.engines import random_models, reference
from tests.engines.random_models import random_model, random_sources

SENTENCES = [
    f"{who} {what}."
    for who in ("My father", "My mother", "The king", "The dog")
    for what in ("is dead", "is very old", "has a house", "is here", "was born in Madrid")
]
FIREFOX = {"decoder": "ssru", "norm": Norm("layer"), "output_bias": True}
FIREFOX |= {"vocab_size": 20, "target_vocab_size": 12, "guided_layer": 1}
BEAMS = [
    SearchOptions(3, num_hypotheses=2),
    SearchOptions(4, margin=0.7),
    SearchOptions(3, 0.5, margin=0.3),
]
RECOMBINING = [
    SearchOptions(4, margin=2.0, recombine=2),
    pytest.param(SearchOptions(5, 0.5, 2, recombine=1), marks=pytest.mark.slow),
]


@cache
def bundled_model():
    return open_model("en-es")


@cache
def plain_search(options):
    model = bundled_model()
    arrays = dict(named_arrays(model.weights))  # cast once, where NumPy would at every step
    model = replace(model, weights=assemble(model.spec, lambda name, _: arrays[name].astype(float)))
    return [
        reference.search(model, model.vocabulary.encode([s]).ids, 2, options) for s in SENTENCES
    ]


def engine_for(model, backend):
    with mock.patch.dict(os.environ, {"DHAA_KERNEL": backend}):
        return make_engine(model, "jax" if backend == "jax" else "native", 1)


def tolerance(backend):
    """In log-probability per token; seven bits round a random model coarsely."""
    return 1e-4 if backend == "jax" else 0.06


def test_scores_and_greedy_choices_are_the_reference_s_for_any_shape(backend):
    compiles = backend == "jax"

    @settings(max_examples=4 if compiles else 40, phases=[Phase.generate])
    @given(random_models.models, random_models.options)
    def check(model, options):
        sources, heads = random_sources(model, 5)
        if compiles:
            heads[:] = heads[0]
        found = engine_for(model, backend).search(sources, heads, options)
        reference.assert_conforms(model, sources, heads, options, found, tolerance(backend))

    check()


@pytest.mark.parametrize(
    "family",
    [
        {"norm": Norm("layer"), "activation": "swish", "output_bias": True},
        {"positions": Positions("relative", buckets=8), "gated": True, "tied": False},
        FIREFOX,
        {"decoder": "ssru", "guided_layer": 0, "heads": 19},
    ],
)
def test_each_family_conforms_with_layers_of_different_widths(backend, family):
    model, options = random_model(ranked=True, **family), SearchOptions(2, attention=True)
    sources, heads = random_sources(model, 6)[0], np.full(6, 2)
    found = engine_for(model, backend).search(sources, heads, options)
    reference.assert_conforms(model, sources, heads, options, found, tolerance(backend))


@pytest.mark.parametrize("kind", ["rms", "layer"])
def test_a_huge_feature_that_adds_the_same_to_every_logit_drowns_no_other(kernel, kind):
    model, options = random_model(tied=False, norm=Norm(kind)), SearchOptions(2)
    decoder = model.weights.decoder
    (decoder.norm if kind == "rms" else decoder.layers[-1].feed_forward.norm)[..., 0] = 100
    model.weights.output[:, 0] = 0.3 + model.weights.output[:, 0] / 100
    sources, heads = random_sources(model, 12)
    found = engine_for(model, kernel).search(sources, heads, options)
    reference.assert_conforms(model, sources, heads, options, found, tolerance(kernel))


@pytest.mark.parametrize("fast_path", [True, False])
def test_a_distilled_tier_runs_with_its_adapters_and_no_other_does(backend, fast_path):
    model, options = random_model(ranked=True), SearchOptions(2, attention=True)
    model = replace(model, allocation=Allocation("dhaa", 1.0, True, 0, fast_path))
    distilled, merged = random_models.with_corrections(model, 2)
    engine, sources = engine_for(distilled, backend), random_sources(model, 6)[0]
    for count, expected in ((2, merged), (3, model)):
        heads = np.full(6, count)
        found = engine.search(sources, heads, options)
        reference.assert_conforms(expected, sources, heads, options, found, tolerance(backend))


def bigrams(tokens):
    """All that a bigram model's score depends on. Rounding alone ranks paths that share them."""
    return sorted(pairwise([-1, *tokens]))


@pytest.mark.parametrize("options", BEAMS + RECOMBINING)
def test_beam_search_is_exactly_a_plain_one_where_nothing_is_rounded(backend, options):
    for seed in range(20):
        model, source = random_models.bigram_model(seed), np.arange(3)
        found = engine_for(model, backend).search(TokenIds.of([source]), np.full(1, 2), options)
        scores, tokens, gap = reference.search(model, source, 2, options)
        assert list(map(bigrams, found.tokens[0])) == list(map(bigrams, tokens))
        np.testing.assert_allclose(found.scores[0, : len(scores)], scores, atol=1e-4)
        assert gap is None or found.gap[0] == pytest.approx(gap, abs=1e-4)


@pytest.mark.parametrize(
    "options", [BEAMS[1], *(pytest.param(o, marks=pytest.mark.slow) for o in BEAMS[::2])]
)
def test_beam_search_on_clear_sentences_finds_what_a_plain_one_does(backend, options):
    """Seven-bit rounding may swap a runner-up for another of the same score, but never the best."""
    model = bundled_model()
    sources, heads = model.vocabulary.encode(SENTENCES), np.full(20, 2)
    found = engine_for(model, backend).search(sources, heads, options)
    scores, tokens, gaps = zip(*plain_search(options), strict=True)
    exact = options.num_hypotheses if backend == "jax" else 1
    assert [texts[:exact] for texts in found.tokens] == [texts[:exact] for texts in tokens]
    np.testing.assert_allclose(found.scores, scores, rtol=0, atol=2 * tolerance(backend))
    if backend == "jax":
        np.testing.assert_allclose(found.gap, gaps, atol=tolerance(backend))


@pytest.mark.parametrize("decoder", ["attention", "ssru"])
def test_a_sentence_does_not_depend_on_its_batch(backend, decoder):
    model = random_model(heads=2, decoder=decoder)
    options = SearchOptions(3, num_hypotheses=2, attention=True)
    engine, (sources, heads) = (
        engine_for(model, backend),
        random_sources(model, 12 if backend == "jax" else 150),
    )
    whole = engine.search(sources, heads, options)
    order = np.random.default_rng(0).permutation(len(heads))
    for index in (order, order[:7]):
        apart = engine.search(sources.take(index), heads[index], options)
        assert apart.tokens == [whole.tokens[i] for i in index]
        error = 1e-5 if backend == "jax" else 0
        np.testing.assert_allclose(apart.scores, whole.scores[index], rtol=error)
        np.testing.assert_allclose(apart.gap, whole.gap[index], atol=error)
        for i, arrays in zip(index, apart.attention, strict=True):
            np.testing.assert_allclose(np.vstack(arrays), np.vstack(whole.attention[i]), atol=error)


def forced_attention(model, sources, targets, heads):
    """Each pair's mean cross-attention in the alignment layer, from one teacher-forced pass."""

    def rows(sentences):
        lengths, places = np.array([len(ids) for ids in sentences])[:, None], np.arange(32)
        tokens = np.array([np.pad(ids, (0, 32 - len(ids))) for ids in sentences])
        return tokens, (places < lengths).astype(int), np.broadcast_to(places, tokens.shape)

    spec = model.spec
    targets = [[spec.special_ids.bos, *target] for target in targets]
    run = traced_attention(spec, heads)
    weights = np.asarray(run(model.weights, rows(sources), rows(targets))).mean(1)
    return [w[: len(t), : len(s)] for w, s, t in zip(weights, sources, targets, strict=True)]


@cache
def traced_attention(spec, heads):
    import jax

    from dhaa_jax.model.network.blocks import PackedRows
    from dhaa_jax.model.network.transformer import Transformer
    from dhaa_jax.model.spec import Block

    def run(weights, source, target):
        inputs = PackedRows(*source), PackedRows(*target), heads
        _, trace = Transformer(spec)(weights, *inputs)
        return trace[Block("decoder", "cross", alignment_layer(spec))].attention[
            :, : spec.decoder_heads(heads)
        ]

    return jax.jit(run)


@pytest.mark.parametrize("beam", [1, 3])
def test_attention_is_that_of_the_teacher_forced_jax_pass_and_changes_no_result(backend, beam):
    model = bundled_model()
    sources, heads = model.vocabulary.encode(SENTENCES), np.full(20, 2)
    engine, options = engine_for(model, backend), SearchOptions(beam, scored=beam > 1)
    found = engine.search(sources, heads, options._replace(attention=True))
    without = engine.search(sources, heads, options)
    assert without.attention is None
    assert (without.gap is None) == (without.least_log_probability is None) == (beam == 1)
    assert found.tokens == without.tokens
    np.testing.assert_array_equal(found.scores, without.scores)
    forced = forced_attention(model, sources.lists(), [best for (best,) in found.tokens], 2)
    for (weights,), expected in zip(found.attention, forced, strict=True):
        np.testing.assert_allclose(weights, expected, atol=2 * tolerance(backend))


@pytest.mark.parametrize("prefix", [(), (5, 6)])
def test_coverage_and_chosen_attention_are_those_of_the_full_attention(backend, prefix):
    model = random_model(prefix=prefix)
    for layer in model.weights.decoder.layers:  # Sharp attention overlooks some tokens.
        layer.cross_attention.query.kernel[:] *= 10
    options = SearchOptions(3, num_hypotheses=2, attention=True)
    engine, (sources, heads) = engine_for(model, backend), random_sources(model, 12)
    sources, attend = sources.prefixed(prefix), np.arange(12) % 3 == 0
    if backend == "jax":
        heads[:] = 2
    full = engine.search(sources, heads, options)
    chosen = engine.search(sources, heads, options._replace(coverage=True), attend)
    counted = engine.search(sources, heads, options._replace(attention=False, coverage=True))
    assert full.unattended is None
    assert counted.attention is None
    assert counted.unattended.any()
    for i, arrays in enumerate(full.attention):
        np.testing.assert_equal(chosen.attention[i], arrays if attend[i] else None)
        for k, weights in enumerate(arrays):
            totals = weights[:-1].sum(0)[len(prefix) : -1]
            assert counted.unattended[i, k] == chosen.unattended[i, k] == sum(totals < 0.3)


def test_no_sources_give_no_hypotheses(backend):
    found = engine_for(random_model(), backend).search(
        TokenIds.of([]), np.zeros(0, int), SearchOptions(2)
    )
    assert (found.tokens, found.scores.shape) == ([], (0, 1))
