"""The kept corpus, saving in the background, the log, and the ends of a run."""

import json
import os
import shutil
import threading
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from dhaa_jax import DhaaError, DhaaWarning, Translator
from dhaa_jax.data.batching.encoding import MappedIds
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.model.network.params import to_params
from dhaa_jax.storage import checkpoint
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.training import run as training
from dhaa_jax.training import start, trainer
from dhaa_jax.training.callbacks import Callbacks
from dhaa_jax.training.plan import DataPlan
from dhaa_jax.training.run import train
from dhaa_jax.training.stepper import Stepper
from tests.helpers import (
    At,
    assert_close,
    metrics,
    newest,
    skip_steps,
    small_arguments,
    small_config,
    write_pairs,
)

SHORT = {"train.max_steps": 8, "train.validate_every": 99}


@pytest.fixture
def steps(monkeypatch):
    return skip_steps(monkeypatch)


@pytest.fixture
def reads(monkeypatch):
    """Each corpus that a run reads."""
    read, seen = start.read_data, []
    monkeypatch.setattr(start, "read_data", lambda *given: seen.append(given) or read(*given))
    return seen


@pytest.fixture
def config(tmp_path):
    data = write_pairs(tmp_path / "d.tsv", demo_pairs(200))
    settings = {"data.source": f"{data}@1.5", "augment.words": 0.3, "augment.first_words": 1}
    return small_config(SHORT | settings)


def test_a_run_resumes_from_its_kept_corpus_and_deletes_it_at_the_end(
    config, tmp_path, steps, reads
):
    train(config, tmp_path / "whole")
    train(config, tmp_path / "run", At(1))
    assert str(tmp_path) not in (tmp_path / "run" / "corpus" / "index.json").read_text()
    assert train(config, shutil.move(tmp_path / "run", tmp_path / "moved")).finished
    assert len(reads) == 2
    assert_close(*([work.batch for work, _ in part] for part in (steps[8:], steps[:8])), 0)
    assert not (tmp_path / "moved" / "corpus").exists()


@pytest.mark.usefixtures("steps")
@pytest.mark.slow
def test_a_kept_corpus_that_is_stale_or_damaged_is_made_again(config, tmp_path, reads):
    run, data = tmp_path / "run", tmp_path / "d.tsv"
    config = small_config({"data.source": str(data), "train.validate_every": 99, "train.epochs": 9})
    step = train(config, run, At(1)).step
    ids = run / "corpus" / "targets.ids"
    for spoil, count in (
        (lambda: os.utime(data, (1, 1)), 2),
        (lambda: ids.write_bytes(ids.read_bytes()[::-1]), 3),
        (ids.unlink, 4),
        (lambda: (run / "corpus" / "index.json").write_text("{"), 5),
        (lambda: None, 5),
    ):
        spoil()
        step = train(config, run, At(step + 1)).step
        assert len(reads) == count
    data.write_text(data.read_text("utf-8").replace("cat", "rat"), "utf-8")
    with pytest.raises(DhaaError, match="different data"):
        train(config, run)


@pytest.mark.usefixtures("steps")
def test_a_run_goes_on_without_room_for_its_corpus(config, tmp_path, monkeypatch):
    def fill(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(MappedIds, "save", fill)
    with pytest.warns(DhaaWarning, match="corpus could not be written: No space"):
        assert train(config, tmp_path / "run", At(1)).step == 3
    assert not (tmp_path / "run" / "corpus").exists()


def test_steps_go_on_while_a_checkpoint_is_written_which_holds_its_own_step(tmp_path, monkeypatch):
    save, later_step, weights = checkpoint.save, threading.Event(), {}

    def slow_save(*arguments, **options):
        assert later_step.wait(60)
        save(*arguments, **options)

    class Keeping(Callbacks):
        def stepped(self, trainer):
            weights[trainer.progress.step] = trainer.stepper.params()
            if trainer.progress.step == 6:
                later_step.set()

    monkeypatch.setattr(checkpoint, "save", slow_save)
    train(small_config(SHORT | {"train.validate_every": 4}), tmp_path, Keeping())
    arrays, record = checkpoint.load(tmp_path / "checkpoints" / "latest" / "4")
    assert [row["step"] for row in record["standing"]["history"]] == [4]
    assert_close(arrays["params"], weights[4], 0)


@pytest.mark.usefixtures("steps")
def test_a_failed_checkpoint_stops_the_run_long_before_the_next_is_due(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise DhaaError("no room")

    seen = []
    callbacks = At(2, lambda trainer: trainer.requests.add("save"))
    callbacks.validated = seen.append
    monkeypatch.setattr(checkpoint, "save", fail)
    with pytest.raises(DhaaError, match="no room"):
        train(
            small_config({"train.epochs": 999, "train.validate_every": 10**6}), tmp_path, callbacks
        )
    assert not seen


def test_the_log_s_rates_leave_out_compiling_and_count_the_wait(tmp_path, monkeypatch, steps):
    clock, flops = SimpleNamespace(now=0.0), []

    def taking(seconds, function):
        def timed(*arguments):
            clock.now += seconds
            return function(*arguments)

        return timed

    def counted(*arguments, build=DataPlan.step_input):
        work, counts = build(*arguments)
        flops.append(counts.flops)
        return work, counts

    time = SimpleNamespace(perf_counter=lambda: clock.now, process_time=float, monotonic=float)
    for module in training, trainer:
        monkeypatch.setattr(module, "time", time)
    monkeypatch.setattr(training, "peak_flops", lambda: 1e9)
    monkeypatch.setattr(Stepper, "is_compiled", lambda *_: len(steps) % 4)
    monkeypatch.setattr(Stepper, "compile", taking(100, lambda *_: None))
    monkeypatch.setattr(Stepper, "step", taking(3, Stepper.step))
    monkeypatch.setattr(DataPlan, "step_input", taking(1, counted))
    train(small_config(SHORT), tmp_path)
    row = json.loads((tmp_path / "metrics.jsonl").read_text())
    seconds = 8 * 3 + 7  # The first batch is a part of starting.
    assert row["seconds"] == 232
    assert row["train_tokens_per_second"] == 8 / seconds
    assert row["train_data_wait_share"] == 7 / seconds
    assert row["train_tflops_per_second"] == pytest.approx(sum(flops) / seconds / 1e12)
    assert row["train_mfu"] == pytest.approx(sum(flops) / seconds / 1e9)
    assert row["train_learning_rate"] == steps[-1][1]


def test_tensorboard_gets_the_new_figures(trained):
    events = b"".join(file.read_bytes() for file in (trained / "tensorboard").iterdir())
    row = json.loads((trained / "metrics.jsonl").read_text().splitlines()[0])
    for name in "learning_rate", "gradient_norm", "tflops_per_second", "mfu", "memory_gb":
        assert row[f"train_{name}"] > 0
        assert f"train/{name}".encode() in events


@pytest.mark.slow
def test_profiling_writes_a_trace_and_changes_nothing(dhaa, tmp_path):
    train(small_config(SHORT), tmp_path / "plain")
    status, _, err = dhaa(*small_arguments(tmp_path / "run", SHORT), "--profile")
    [trace] = (tmp_path / "run" / "tensorboard").glob("plugins/profile/*/*.xplane.pb")
    assert (status, str(trace.parent.parent) in err) == (0, True)
    assert b"step_input" in trace.read_bytes()
    assert_close(newest(tmp_path / "run")[0], newest(tmp_path / "plain")[0], 0)


@pytest.mark.parametrize("stop_at", [None, 7])
@pytest.mark.slow
def test_a_run_that_stalls_is_averaged_before_it_ends(tmp_path, monkeypatch, stop_at):
    scores, seen = iter([3.0, 2.0, 1.0, 4.0]), []
    monkeypatch.setattr(
        "dhaa_jax.training.evaluation.report.score_text",
        lambda *_: {"bleu": next(scores), "chrf": 0.0},
    )

    class Keeping(At):
        def stepped(self, trainer):
            seen.append(trainer.stepper.params())
            super().stepped(trainer)

    settings = {"validate_every": 3, "patience": 1, "warmup_steps": 2, "average": 0.5}
    config = small_config({f"train.{key}": value for key, value in settings.items()})
    train(config, tmp_path, Keeping(stop_at))
    progress = train(config, tmp_path, Keeping(None))
    assert (progress.stalled_at, progress.step, progress.best_step) == (6, 12, 12)
    best = open_model(tmp_path)
    mean = jax.tree.map(lambda *steps: np.mean(steps, axis=0), *seen[6:])
    assert_close(to_params(best.spec, best.weights), mean)


def test_a_useless_run_says_so_and_its_lines_are_flagged(tmp_path):
    pairs = list(demo_pairs(600))
    shifted = [(a[0], b[1]) for a, b in zip(pairs[1:], pairs, strict=False)]
    data = str(write_pairs(tmp_path / "d.tsv", shifted))
    with pytest.warns(DhaaWarning) as caught:
        train(small_config(SHORT | {"data.source": data}), tmp_path / "run")
    first, *_, last = (str(warning.message) for warning in caught)
    assert "matches the target 1 line later" in first
    assert ("hardly translates" in last, "1 line later" in last) == (True, True)
    assert metrics(tmp_path / "run")[-1]["valid_chrf"] < 25
    records = Translator.load(tmp_path / "run").records([source for source, _ in pairs[:20]])
    assert all("low confidence" in record["flags"] for record in records)


@pytest.mark.parametrize("url", ["gs://bucket/run", "s3://bucket/run", "HTTPS://example.org/run"])
@pytest.mark.parametrize("command", ["train", "study --config study-demo", "export en-es"])
def test_a_url_is_refused_and_makes_no_folder(dhaa, tmp_path, monkeypatch, command, url):
    monkeypatch.chdir(tmp_path)
    status, _, err = dhaa(*command.split(), "--out", url)
    assert (status, "mount the bucket" in err, list(tmp_path.iterdir())) == (1, True, [])


@pytest.mark.parametrize("place", ["compile", "step"])
def test_a_device_that_runs_out_of_memory_gets_advice_that_works(tmp_path, monkeypatch, place):
    def exhaust(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9GiB.")

    with monkeypatch.context() as patch:
        patch.setattr(Stepper, place, exhaust)
        with pytest.raises(DhaaError, match=r"out of memory.*train\.accumulate"):
            train(small_config(SHORT), tmp_path)
    skip_steps(monkeypatch)
    assert train(small_config(SHORT | {"train.accumulate": 3}), tmp_path).finished
