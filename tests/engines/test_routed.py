"""Routed models: the search against NumPy, the routers' losses and FLOPs, and what refuses them."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from dhaa_jax import DhaaError
from dhaa_jax.data.batching.encoding import EncodedPairs
from dhaa_jax.engines.choice import make_engine
from dhaa_jax.engines.jax.forced import log_probabilities
from dhaa_jax.engines.protocol import SearchOptions
from dhaa_jax.model.model import TextLimits
from dhaa_jax.model.network.params import to_params
from dhaa_jax.model.network.routers import skipped_heads
from dhaa_jax.model.network.transformer import Transformer
from dhaa_jax.model.settings.schema import TrainConfig
from dhaa_jax.model.spec import RouterSpec, forward_flops
from dhaa_jax.storage.convert.to_ctranslate2 import export_ctranslate2
from dhaa_jax.text.tokens import TokenIds
from dhaa_jax.training.compiled.step import batch_loss
from dhaa_jax.training.evaluation.routing import heads_used
from dhaa_jax.training.stepper import Stepper
from dhaa_jax.translation.options import make_request
from tests import routing
from tests.engines import reference
from tests.engines.random_models import random_model, random_sources
from tests.helpers import assert_close
from tests.network import toy


def routed_model(scope="all", random=False, **changes):
    router = RouterSpec(1, (0.5, 0.75)[: 1 + (scope == "all")], random)
    return random_model(heads=4, decoder_layers=1, scope=scope, router=router, **changes)


@pytest.mark.slow
def test_auto_searches_with_jax_as_the_numpy_form_does():
    model, options = routed_model(), SearchOptions(3, num_hypotheses=2, attention=True)
    (sources, _), heads = random_sources(model, 5), np.full(5, 4)
    engine = make_engine(model, "auto", 1)
    found = engine.search(sources, heads, options)
    assert engine.name == "jax"
    reference.assert_conforms(model, sources, heads, options, found, 1e-4)


@pytest.mark.slow
def test_a_random_router_keeps_each_budget_and_chooses_alike_in_search_and_in_training():
    model = replace(routed_model(random=True, vocab_size=70), limits=TextLimits(16, 0.1))
    (sources, _), heads = random_sources(model, 60), np.full(60, 4)
    found = make_engine(model, "jax", 1).search(sources, heads, SearchOptions(1, 0.0))
    eos, limits = model.spec.special_ids.eos, model.limits.longest_output(sources.lengths)
    targets = [[*best, eos][:limit] for (best,), limit in zip(found.tokens, limits, strict=True)]
    forced = log_probabilities(model, EncodedPairs(sources, TokenIds.of(targets)), heads)
    assert_close(forced, found.scores[:, 0], 1e-3)
    used = heads_used(model, EncodedPairs(sources, sources))
    for block, share in zip(used, (1 / 3, 2 / 3, 2 / 3), strict=True):
        later = used[block][sources.positions() > 0]  # Every target starts with the same token.
        assert_close(later.mean(0), np.array([1, share, share, share]), 0.06)
    _, first, second = used.values()
    assert (first != second).any()


@pytest.mark.slow
def test_the_balance_loss_is_its_formula_and_a_threshold_finds_its_budget():
    model = routed_model("encoder", vocab_size=toy.VOCAB)
    spec, batch = model.spec, toy.batch([0, 1, 2, 3], [4] * 4)

    @jax.jit
    def loss(params, balance):
        return batch_loss(params, Transformer(spec), batch, 4, 0.0, True, balance=balance)

    block, inputs = model.weights.encoder.layers[0].self_attention, []
    for ids in toy.SOURCES.lists():
        x = model.weights.embedding[ids] * spec.width**0.5 + spec.position_table(len(ids))
        inputs.append(x / np.sqrt(np.square(x).mean(1, keepdims=True)) * block.norm)
    router = block.router.kernel, 1, block.router.threshold
    chosen = routing.gates(np.concatenate(inputs), *router)[:, 1:] > 0
    params = model.weights
    (without, (_, seen)), (total, _) = loss(params, 0.0), loss(params, 1.0)
    assert_close(total - without, sum(len(x) * routing.balance(x, *router) for x in inputs), 1e-4)
    assert skipped_heads(spec, seen) == pytest.approx((~chosen).sum())
    [used] = heads_used(model, EncodedPairs(toy.SOURCES, toy.TARGETS)).values()
    np.testing.assert_array_equal(used[:, 1:], chosen)

    params = to_params(spec, model.weights)
    params["encoder"]["self_0"]["router"]["threshold"] = np.float32([9])
    stepper = Stepper(TrainConfig(), Transformer(spec), params)
    for _ in range(100):
        totals = stepper.step(toy.work(batch, 4), 0.0, (False, False)).totals
    assert chosen.size - totals.skipped_heads == pytest.approx(chosen.size / 3, abs=1)


def test_flops_count_the_router_and_every_head_s_keys_and_values():
    spec, source, target = routed_model().spec, np.array([5]), np.array([3])
    means = dict(zip(spec.allocated_blocks, np.array([[2.0], [1.0], [3.0]]), strict=True))
    multiplications = 0
    for queries, keys, skipped in ((5, 5, 2), (3, 3, 3), (3, 5, 1)):
        query_and_output, scores_and_sum = 2 * 20 * 7, 2 * keys * 7
        multiplications += queries * (20 * 3 - skipped * (query_and_output + scores_and_sum))
    full = forward_flops(spec, source, target, 4)
    assert forward_flops(spec, source, target, 4, means) == full + 2 * multiplications


def test_what_cannot_route_says_so(tmp_path):
    model = routed_model()
    with pytest.raises(DhaaError, match="native engine cannot run a routed model"):
        make_engine(model, "native", 1)
    with pytest.raises(DhaaError, match="CTranslate2 cannot run a routed model"):
        export_ctranslate2(model, 4, tmp_path / "out", "float32")
    for options in ({"budget": 0.5}, {"heads": 2}):
        with pytest.raises(DhaaError, match="chooses its own heads"):
            make_request(model, **options)
