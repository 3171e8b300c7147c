from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import pytest

from dhaa_jax import DhaaError, Translator
from dhaa_jax.data.batching.batches import Batch
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.model.network.transformer import Transformer, output_layer, source_and_target
from dhaa_jax.model.spec import Norm
from dhaa_jax.model.weights import assemble, named_arrays, select_units, widened, with_adapters
from dhaa_jax.runtime import silent
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.storage.model_folder import export_model
from dhaa_jax.training.compiled.initial_weights import initial_weights
from dhaa_jax.training.dial import presets, run
from dhaa_jax.training.dial.importance import batch_importance, rank_units
from dhaa_jax.training.dial.refitting import BlockwisePass, last_projection, refit
from dhaa_jax.training.evaluation.scores import score_text
from dhaa_jax.training.fine_tuning import fine_tuning_config
from tests.helpers import assert_close, variant
from tests.network import toy

SOURCES = [source for source, _ in demo_pairs(200)]


@partial(jax.jit, static_argnums=(0, 1))
def states_of(spec, heads, weights, batch):
    return Transformer(spec)(weights, *source_and_target(batch), heads)[0]


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{}, {"decoder": "ssru", "norm": Norm("layer")}])
def test_a_pass_by_blocks_is_the_network_s(changes):
    spec, batch = toy.spec("blocks", **changes), toy.batch([0, 0, 1, 1], [4] * 4)
    weights = initial_weights(spec, 0)
    network = BlockwisePass(spec, weights, 2, batch)
    for block in spec.blocks:
        network.finish(block, network.summed(block, network.features(block)))
    assert_close(network.x.reshape(4, 16, -1), states_of(spec, 2, weights, batch), 1e-4)


@pytest.mark.slow
def test_importance_is_the_squared_gradient_of_a_gate_if_no_head_is_predicted():
    spec, weights, batch = toy.spec(), toy.weights(), toy.batch([0, 0, 1, 1], [4] * 4)

    def loss(gates):
        inputs = weights, *source_and_target(batch), 4
        states, _ = Transformer(spec)(*inputs, policy=lambda block, *_: gates[block])
        states, table = output_layer(weights, states)
        chosen = jnp.take_along_axis(
            jax.nn.log_softmax(states @ table.T), batch.labels[..., None], 2
        )
        return -(chosen[..., 0] * (batch.target[:, 1] > 0)).sum()

    ones = {block: np.ones((4, 16, spec.full_width(block)), "f") for block in spec.blocks}
    expected = {b: np.square(x).sum((0, 1)) for b, x in jax.jit(jax.grad(loss))(ones).items()}
    projections = {b: getattr(w, last_projection(b)) for b, w in weights.blocks()}
    whole = {b: np.eye(21, 20, dtype="f") for b in spec.blocks if not b.is_feed_forward}
    assert_close(batch_importance(spec, weights, projections, whole, batch)[0], expected, 1e-3)


def random_rows(seed, count):
    tokens = np.random.default_rng(seed).integers(4, toy.VOCAB, (3, count, 16), np.int32)
    rest = np.ones_like(tokens[0]), np.broadcast_to(np.arange(16, dtype="i4"), (count, 16))
    source, target = (np.stack([side, *rest], 1) for side in tokens[:2])
    return Batch(source, target, tokens[2], *np.ones((2, count), np.int32))


@pytest.mark.slow
def test_half_the_heads_lose_nearly_nothing_if_each_has_a_twin():
    spec = toy.spec("blocks", ff_width=32, decoder_layers=1)
    arrays = dict(named_arrays(jax.device_get(initial_weights(spec, 0))))

    def with_twins(name, _):
        array = np.array(arrays[name])
        if name.split(".")[-2:][0] in ("query", "key", "value"):
            array[..., 5:10], array[..., 15:] = array[..., :5], array[..., 10:15]
        if name.endswith("down.kernel"):
            array[::2] = 0  # Half of the units do nothing.
        return array

    weights, batch, unseen = assemble(spec, with_twins), random_rows(0, 400), random_rows(1, 400)
    orders, widths = rank_units(spec, weights, [batch], silent)
    for block, row in zip(spec.blocks, widths, strict=True):
        kept = np.sort(orders[block][: row[1]])
        assert (kept // 2).tolist() == list(range(16 if block.is_feed_forward else 2))
    spec = msgspec.structs.replace(spec, block_widths=widths)
    weights = weights._replace(
        encoder=select_units(weights.encoder, spec, orders.get),
        decoder=select_units(weights.decoder, spec, orders.get),
    )
    adapters = refit(spec, weights, [batch], silent)[2]
    refitted = widened(spec, with_adapters(spec, dict(named_arrays(weights)), adapters))
    full = states_of(spec, 4, weights, unseen)
    before, after = (np.std(states_of(spec, 2, w, unseen) - full) for w in (weights, refitted))
    assert after < 0.1 * before


@pytest.fixture
def dial(dhaa, model, tmp_path, monkeypatch):
    """Runs the command on a static model whose most useful units are not its first."""
    monkeypatch.setattr(presets, "_THOROUGH_COST", 10**7)
    static = variant(model, {"allocation.policy": "static", "allocation.scope": "blocks"})

    def backwards(stack):
        spec = static.spec
        return select_units(stack, spec, lambda block: np.arange(spec.full_width(block))[::-1])

    weights = static.weights._replace(
        encoder=backwards(static.weights.encoder), decoder=backwards(static.weights.decoder)
    )
    export_model(replace(static, weights=weights), tmp_path / "static", "int8")
    (tmp_path / "text.txt").write_text("\n\n".join(SOURCES))
    return lambda *flags: dhaa("dial", tmp_path / "static", "--data", tmp_path / "text.txt", *flags)


def test_plain_text_gives_a_static_model_a_dial_and_leaves_budget_one(dial, tmp_path):
    status, _, err = dial("--out", tmp_path / "dial")
    assert (status, "full model's own" in err) == (0, True), err
    before, after = (Translator.load(tmp_path / name) for name in ("static", "dial"))
    full = before.translate(SOURCES)
    assert after.translate(SOURCES) == full
    spec = open_model(tmp_path / "dial").spec
    halves = {b: spec.block_width(b, 2) for b in spec.blocks}
    assert sum(n for b, n in halves.items() if not b.is_feed_forward) == 6
    assert sum(n for b, n in halves.items() if b.is_feed_forward) == 96
    with pytest.warns(UserWarning, match="dhaa dial"):
        unpruned = before.translate(SOURCES, heads=2)
    chrf = [
        score_text(found, full)["chrf"]
        for found in (unpruned, after.translate(SOURCES, budget=0.5))
    ]
    assert chrf[0] + 5 < chrf[1]
    assert "With --out" in dial()[2]
    assert fine_tuning_config(str(tmp_path / "dial"), "fine-tune", {}).tiers == (2, 4)


def test_a_tier_that_disagrees_with_the_full_model_is_not_offered(dial, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "MIN_AGREEMENT", 101)
    status, _, err = dial("--out", tmp_path / "dial")
    assert (status, "that tier is not offered" in err, "--minutes" in err) == (0, True, True), err
    copy = open_model(tmp_path / "dial")
    assert ({preset.budget for preset in copy.speed_presets}, copy.adapters) == ({1}, {})
    before, after = (Translator.load(tmp_path / name) for name in ("static", "dial"))
    assert after.translate(SOURCES) == before.translate(SOURCES)
    with pytest.raises(DhaaError, match="budget must be from 1"):
        after.translate(SOURCES, budget=0.5)
    assert fine_tuning_config(str(tmp_path / "dial"), "fine-tune", {}).tiers == (4,)
