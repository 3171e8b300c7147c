"""Fitting a run to its devices and to its minutes."""

from types import SimpleNamespace

import numpy as np
import pytest

from dhaa_jax import DhaaError
from dhaa_jax.data.batching.batches import plan_batches
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.model.settings.loading import load_config
from dhaa_jax.storage.run_folder import RunFolder
from dhaa_jax.training import deadline, start
from dhaa_jax.training.deadline import Costs, Deadline
from dhaa_jax.training.hardware import Machine, fit_to_devices
from dhaa_jax.training.progress import TrainProgress
from dhaa_jax.training.run import train
from tests.helpers import At, skip_steps, small_config, write_pairs


def fitted(devices, gigabytes, **settings):
    config = load_config("base", {f"train.{key}": value for key, value in settings.items()})
    train = fit_to_devices(config, devices, gigabytes * 1e9).train
    return train.batch_tokens, train.accumulate


def test_the_batch_follows_the_devices_and_its_parts_follow_their_memory():
    assert [fitted(n, 64) for n in (1, 8, 64)] == [(32_768, 1), (131_072, 1), (262_144, 1)]
    assert [fitted(1, gigabytes)[1] for gigabytes in (64, 12, 6)] == [1, 2, 8]
    assert fitted(24, 64)[0] % (24 * 128) == 0
    assert fitted(8, 6, batch_tokens=4096) == (4096, 1)
    assert fitted(1, 6, accumulate=3) == (32_768, 3)


def test_base_compiles_one_program_for_each_tier_whatever_the_lengths():
    config, rng = fit_to_devices(load_config("base"), 8, 64e9), np.random.RandomState(0)
    lengths = rng.randint(1, config.data.max_length + 1, (2, 20_000))
    heads, train = rng.choice(config.tiers, 20_000), config.train
    plans = plan_batches(*lengths, heads, train.batch_tokens, True, rng, None, train.row_length)
    assert len({(plan.row_count, plan.row_length, plan.tier) for plan in plans}) == 4


def test_a_run_keeps_its_automatic_batch_on_other_devices(tmp_path, monkeypatch):
    steps = skip_steps(monkeypatch)
    train(small_config({"train.max_steps": 5}), tmp_path, At(1))  # as if `auto` had given 480
    settings = {"train.batch_tokens": "auto", "train.accumulate": "auto", "train.max_steps": 5}
    assert fit_to_devices(small_config(settings)).train.batch_tokens > 480
    train(small_config(settings), tmp_path)
    assert RunFolder(tmp_path).config.train.batch_tokens == 480
    assert (len(steps), len({work.batch.labels.shape for work, _ in steps})) == (5, 1)


def test_a_model_that_cannot_train_in_its_minutes_is_refused_at_once(
    trained, tmp_path, monkeypatch
):
    monkeypatch.setattr(start, "measure_machine", lambda: Machine(1e7, "float32"))
    config = small_config({"init": str(trained), "train.minutes": 1})
    with pytest.raises(DhaaError, match=r"cannot train in 1 min.*give --minutes \d+ or more"):
        train(config, tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == [".lock"]


def test_a_timed_fine_tuning_compiles_one_shape_and_resumes(dhaa, trained, tmp_path, monkeypatch):
    steps, pairs = skip_steps(monkeypatch), list(demo_pairs(200))
    long = [tuple(map(" ".join, zip(*pairs[i : i + 7], strict=True))) for i in range(40)]
    monkeypatch.setattr(start, "measure_machine", lambda: Machine(1e11, "float32"))
    data, run = write_pairs(tmp_path / "d.tsv", pairs + long), tmp_path / "run"
    command = "train", "--init", trained, "--data", data, "--minutes", 1, "--out", run
    assert dhaa(*command, "--set", "train.epochs=1")[0] == 0
    assert {work.batch.labels.shape[1] for work, _ in steps} == {
        RunFolder(run).config.train.row_length
    }
    assert "already finished" in dhaa(*command, "--set", "train.epochs=1")[2]


@pytest.mark.parametrize("step_seconds", [0.05, 1, 6])
def test_a_run_ends_on_time_however_slow_its_steps_are(monkeypatch, step_seconds):
    config, progress = small_config({"train.minutes": 2}), TrainProgress()
    trainer = SimpleNamespace(config=config, progress=progress, epoch_steps=1e9, before_elastic=0)
    trainer.stepper = SimpleNamespace(compilations=1)
    costs, start_seconds = Costs(step=1, validation=3, compile_seconds=4, save_seconds=5), 20

    def now():
        return start_seconds + progress.step * step_seconds

    monkeypatch.setattr(deadline, "time", SimpleNamespace(monotonic=now))
    planner = Deadline(0, costs)
    while progress.step != progress.planned_steps:
        progress.step += 1
        planner.stepped(trainer, step_seconds)
    assert 105 < now() + 3 * step_seconds + 5 <= 120
