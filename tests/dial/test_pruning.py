from dataclasses import replace

import jax
import numpy as np
import pytest

from dhaa_jax import Translator
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.model.spec import Block
from dhaa_jax.model.weights import select_units
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.storage.model_folder import export_model
from dhaa_jax.training.compiled.step import batch_loss
from dhaa_jax.training.dial import presets
from dhaa_jax.training.dial.pruning import batch_importance
from dhaa_jax.training.evaluation.scores import score_text
from tests.helpers import assert_close, variant
from tests.network import toy

SOURCES = [source for source, _ in demo_pairs(60)]


@pytest.mark.slow
def test_a_unit_s_importance_is_its_squared_gradient_summed_over_the_sentences():
    network, weights = toy.network(), toy.weights()
    alive = {b: np.ones(20 if b.is_feed_forward else 4, "f") for b in network.spec.blocks}
    found = batch_importance(network, weights, alive, toy.batch([0, 0, 1, 1], [4] * 4))
    gradient = jax.jit(jax.grad(batch_loss, has_aux=True), static_argnums=(1, 3, 4, 5))
    alone = [
        gradient(weights, network, toy.batch([0], [4], members=[i]), 4, 0.0, False)[0]
        for i in range(4)
    ]
    # A gate on a unit or a head scales the rows of the map that follows it.
    for block, last in (
        (Block("encoder", "feed", 0), "down"),
        (Block("decoder", "cross", 1), "out"),
    ):
        kernel, *gradients = (
            getattr(dict(w.blocks())[block], last).kernel for w in (weights, *alone)
        )
        gates = [(g * kernel).reshape(len(alive[block]), -1).sum(1) for g in gradients]
        assert_close(found[block], np.square(gates).sum(0), 1e-3)


def test_plain_text_gives_a_static_model_a_dial_and_leaves_budget_one(
    dhaa, model, tmp_path, monkeypatch
):
    monkeypatch.setattr(presets, "_THOROUGH_COST", 10**7)
    static = variant(model, {"allocation.policy": "static", "allocation.scope": "blocks"})
    backwards = {
        name: select_units(
            stack, static.spec, lambda b: np.arange(96 if b.is_feed_forward else 4)[::-1]
        )
        for name, stack in (
            ("encoder", static.weights.encoder),
            ("decoder", static.weights.decoder),
        )
    }
    export_model(replace(static, weights=static.weights._replace(**backwards)), tmp_path / "static")
    (tmp_path / "text.txt").write_text("\n\n".join(SOURCES))
    arguments = "dial", tmp_path / "static", "--data", tmp_path / "text.txt"
    status, _, err = dhaa(*arguments, "--out", tmp_path / "dial")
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
    assert "With --out" in dhaa(*arguments)[2]
