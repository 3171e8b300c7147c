"""Elastic training and fine-tuning."""

import json
import shutil
from dataclasses import replace

import pytest

from dhaa_jax import DhaaError, DhaaWarning
from dhaa_jax.data.batching.encoding import encode_pairs
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.model.model import SpeedPreset
from dhaa_jax.model.settings.loading import load_config
from dhaa_jax.model.settings.model_settings import allocation_of
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.storage.model_folder import export_model
from dhaa_jax.storage.run_folder import RunFolder
from dhaa_jax.training import run as training
from dhaa_jax.training.evaluation.report import Evaluation
from dhaa_jax.training.fine_tuning import fine_tuning_config, inherited_speed_presets
from dhaa_jax.training.run import train
from dhaa_jax.training.trainer import Trainer
from dhaa_jax.translation.options import make_request
from tests.helpers import At, assert_close, contents, newest, skip_steps, small_config


def test_after_a_plain_start_steps_draw_lower_tiers_and_every_pair_meets_each(model, monkeypatch):
    seen = skip_steps(monkeypatch)
    config = small_config(
        {"train.elastic": True, "train.elastic_from": 0.5, "allocation.tiers": [1, 2, 3, 4]}
    )
    vocabulary = model.vocabulary
    trainer = Trainer(config, vocabulary, encode_pairs(demo_pairs(100), vocabulary), model)
    for _ in range(30):
        trainer.run_epoch()
    met, kinds = {}, [(work.two_passes, work.tier == 4) for work, _ in seen]
    for (batch, tier, *_), _ in seen:
        assert set(batch.heads[batch.source[:, 1, 0] > 0]) == {tier}
        for row, numbers in zip(batch.source[:, 0], batch.source[:, 1], strict=True):
            for number in range(1, numbers.max() + 1):
                met.setdefault(tuple(row[numbers == number]), set()).add(tier)
    assert len(met) == 100
    assert all(tiers == {1, 2, 3, 4} for tiers in met.values())
    epoch = len(kinds) // 30
    assert (set(kinds[:epoch]), set(kinds[epoch + 1 :])) == ({(False, True)}, {(True, False)})


def test_with_a_full_share_each_step_makes_one_pass_at_any_tier(model, monkeypatch):
    seen = skip_steps(monkeypatch)
    config = small_config({"train.elastic": True, "train.full_share": 0.7})
    trainer = Trainer(
        config, model.vocabulary, encode_pairs(demo_pairs(100), model.vocabulary), model
    )
    for _ in range(100):
        trainer.step()
    steps = [(work.two_passes, work.tier) for work, _ in seen]
    assert set(steps) == {(False, 2), (False, 4)}
    assert 55 < steps.count((False, 4)) < 85


def test_a_model_from_before_the_elastic_part_is_never_the_best(trained, tmp_path, monkeypatch):
    falling = iter(range(9, 0, -1))
    scores = dict.fromkeys(("loss", "accuracy", "chrf", "head_share"), 1.0)
    monkeypatch.setattr(
        training,
        "evaluate",
        lambda *_: Evaluation(scores | {"bleu": float(next(falling))}, [], [], [], None),
    )
    monkeypatch.setattr(training, "calibrate_confidence", lambda *_: None)
    skip_steps(monkeypatch)
    settings = {"elastic": True, "elastic_from": 0.5, "max_steps": 8, "validate_every": 1}
    overrides = {f"train.{key}": value for key, value in settings.items()}
    config = small_config(overrides | {"init": str(trained), "train.patience": 2})
    train(config, tmp_path, At(1))
    with pytest.warns(DhaaWarning, match="trained with all its heads"):
        make_request(RunFolder(tmp_path).load_model(), budget=0.5)
    progress = train(config, tmp_path)
    assert open_model(tmp_path).allocation == allocation_of(config)
    assert (progress.best_step, progress.step) == (5, 7)


def test_a_fine_tuned_model_keeps_the_speed_presets_that_suit_it(model, tmp_path, monkeypatch):
    skip_steps(monkeypatch)
    presets = greedy, _ = SpeedPreset(1, None, 0.75, 90, 2), SpeedPreset(1, None, 0.5, 80, 3)
    start, run = replace(model, speed_presets=presets), tmp_path / "run"
    export_model(start, tmp_path / "start")
    config = small_config({"init": str(tmp_path / "start"), "train.max_steps": 4})
    train(config, run, At(1))
    shutil.rmtree(tmp_path / "start")
    train(config, run)
    assert open_model(run).speed_presets == (greedy,)
    assert make_request(open_model(run), speed=2).search.beam == 1
    assert inherited_speed_presets(start, small_config({"train.elastic": True})) == presets
    assert inherited_speed_presets(start, small_config({"search.beam": 1})) == ()


def test_fine_tuning_the_bundled_model_is_elastic_from_its_first_step():
    config = fine_tuning_config("en-es", "fine-tune", {})
    assert (config.train.elastic, config.train.elastic_from) == (True, 0)
    assert config.allocation == load_config("en-es").allocation


@pytest.mark.parametrize("overrides", [{"allocation.policy": "static"}, {"allocation.tiers": [4]}])
def test_elastic_training_needs_something_to_allocate(overrides):
    with pytest.raises(DhaaError, match=r"train\.elastic needs"):
        small_config({"train.elastic": True, "allocation.budget": 1} | overrides)


@pytest.mark.slow
def test_fine_tuning_learns_new_pairs_keeps_the_rest_and_resumes_alone(dhaa, trained, tmp_path):
    def bleu(model, *options):
        test = tmp_path / "new" / "test.jsonl"
        _, out, _ = dhaa("eval", model, "--data", test, "--beam", 1, "--json", *options)
        return json.loads(out)["bleu"]

    # A house style, in a file whose columns are the other way round.
    rows = [f"{target[:-1]} en en.\t{source}\n" for source, target in demo_pairs(400)]
    (tmp_path / "d.tsv").write_text("".join(["es\ten\n", *rows]), "utf-8")
    assert dhaa("export", trained, "--format", "dhaa", "--out", tmp_path / "old")[0] == 0
    before = contents(tmp_path / "old")
    settings = {
        "train.elastic": True,
        "train.momentum": 0.9,
        "train.orthogonal": True,
        "train.learning_rate": 0.004,
        "train.epochs": 4,
    }
    flags = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    command = "train", "--init", tmp_path / "old", "--data", tmp_path / "d.tsv", *flags
    assert dhaa(*command, "--out", tmp_path / "new")[0] == 0
    assert contents(tmp_path / "old") == before
    assert "holds an exported model" in dhaa(*command, "--out", tmp_path / "old")[2]

    old, new = RunFolder(trained), RunFolder(tmp_path / "new")
    assert new.load_model().vocabulary.proto == old.load_model().vocabulary.proto
    assert (new.config.model, new.config.tiers) == (old.config.model, old.config.tiers)
    assert min(bleu(new.path, "--budget", b) for b in (0.5, 1)) > bleu(trained) + 5

    assert not train(new.config, tmp_path / "again", At(9)).finished
    (tmp_path / "old").rename(tmp_path / "gone")
    assert train(new.config, tmp_path / "again").finished
    assert_close(newest(tmp_path / "again")[0], newest(new.path)[0], 0)
