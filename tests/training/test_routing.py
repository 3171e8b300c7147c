"""A routed model from training to `explain`, and budgets for each layer."""

import json

import numpy as np
import pytest

from dhaa_jax import DhaaError
from dhaa_jax.algorithm.budget import tier_shares
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.model.settings.loading import load_config
from dhaa_jax.model.settings.model_settings import ModelExtras, config_of, model_of, spec_of
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.training.fine_tuning import fine_tuning_config
from tests.helpers import metrics, small_arguments, small_config

DEEP = {"model.encoder_layers": 2, "allocation.scope": "all"}


@pytest.mark.slow
def test_a_router_learns_keeps_its_budget_and_is_explained(dhaa, tmp_path):
    run, shared, png = tmp_path / "run", tmp_path / "shared", tmp_path / "a.png"
    settings = {"allocation.policy": "routed", "allocation.budget": 0.75, "search.beam": 1}
    settings |= {"data.sample": 4000, "train.epochs": 1, "train.learning_rate": 0.03}
    settings |= {"train.optimiser": "adamw", "train.momentum": 0.9, "train.accumulate": 2}
    assert dhaa(*small_arguments(run, settings))[0] == 0
    first, *_, last = metrics(run)
    assert last["valid_loss"] < first["train_loss"] / 2
    assert [last["train_heads"], last["valid_heads"]] == pytest.approx([3, 3], abs=0.15)

    assert dhaa("export", run, "--format", "dhaa", "--out", shared)[0] == 0
    report = json.loads(dhaa("eval", shared, "--data", run / "valid.jsonl", "--plain", "--json")[1])
    assert report["engine"] == "jax"
    assert report["head_share"] == pytest.approx(last["valid_heads"] / 4, abs=0.005)
    assert report["head_share"] < report["flop_share"] < 1

    source = max((source for source, _ in demo_pairs(9)), key=len)
    found = json.loads(dhaa("explain", shared, source, "--json", "--png", png)[1])
    [block] = found["routing"]
    assert block["pieces"] == found["pieces"]
    assert all(heads[0] == 1 for heads in block["heads"])
    assert len(set(map(len, block["heads"]))) > 1
    png.unlink()
    rows = dhaa("explain", shared, source, "--png", png)[1].splitlines()[1:]
    for row, piece, heads in zip(rows, block["pieces"], block["heads"], strict=False):
        name, marks = row.split()
        assert (name, [i for i, mark in enumerate(marks, 1) if mark == "#"]) == (piece, heads)
    with pytest.raises(DhaaError, match="neither add routers"):
        fine_tuning_config(str(shared), "fine-tune", {"allocation.policy": "dhaa"})
    assert spec_of(fine_tuning_config(str(shared), "fine-tune", {}), 520).router
    assert open_model(shared).spec.router.budgets == (0.75,)


@pytest.mark.parametrize("scope", ["all", "blocks"])
def test_each_layer_meets_its_own_budget(scope):
    budgets = [0.3, 0.45, 0.75]
    settings = DEEP | {"allocation.layer_budgets": budgets, "allocation.scope": scope}
    config = load_config("tiny", settings)
    spec, shares = spec_of(config, 300), tier_shares(0.5, config.tiers)
    assert config.budget == 0.5
    for block in spec.blocks:
        mean = shares @ spec.block_width(block, np.array(spec.tiers)) / spec.full_width(block)
        narrowed = scope == "blocks" or not block.is_feed_forward
        assert mean == pytest.approx(budgets[spec.layer_index(block)] if narrowed else 1, abs=0.03)


def test_a_narrow_model_s_layers_get_exactly_their_heads_and_so_does_a_run_that_it_starts(model):
    settings = {"allocation.layer_budgets": [0.25, 0.75], "allocation.scope": "all"}
    config = small_config(settings)
    parts = model.vocabulary, model.weights, model.calibration, ModelExtras(None, 1.0), 0
    made = model_of(config, *parts)
    assert [made.spec.block_width(block, 2) for block in made.spec.allocated_blocks] == [1, 3, 3]
    assert config_of(made).model.inherited is None
    assert spec_of(config_of(made), model.vocabulary) == made.spec


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"allocation.layer_budgets": [0.5, 0.5]}, "each of the 3 layers"),
        ({"allocation.layer_budgets": [0.1, 1, 1]}, "cannot have a budget of 0.1"),
        ({"allocation.layer_budgets": [1, 1, 1], "train.elastic": True}, "train.elastic"),
        ({"allocation.policy": "routed", "train.elastic": True}, "train.elastic"),
        ({"allocation.policy": "routed", "allocation.scope": "blocks"}, "only heads"),
        ({"allocation.policy": "routed", "allocation.shared_heads": 6}, "from 0.75 to 1"),
        ({"allocation.policy": "random_router", "model.heads": 1}, "below its 1 heads"),
        ({"allocation.policy": "mine.py:f()"}, "or MODULE:FUNCTION"),
    ],
)
def test_impossible_budgets_are_refused(settings, message):
    with pytest.raises(DhaaError, match=message):
        load_config("tiny", DEEP | settings)
