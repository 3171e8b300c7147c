import errno
import json
import os
import shutil
import struct

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import portalocker
import pytest
from tensorboardX.proto.event_pb2 import Event

from dhaa_jax import DhaaError, DhaaWarning, Translator
from dhaa_jax.data.batching.encoding import encode_pairs
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.model.network.params import to_params
from dhaa_jax.model.settings.loading import dump_config, load_config
from dhaa_jax.storage.checkpoint_dir import saved_steps
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.text.files.writing import locked
from dhaa_jax.training.callbacks import Callbacks
from dhaa_jax.training.compiled import parallel
from dhaa_jax.training.run import train
from dhaa_jax.training.stepper import Stepper
from dhaa_jax.training.trainer import Trainer
from tests.helpers import (
    At,
    assert_close,
    contents,
    metrics,
    newest,
    skip_steps,
    small_config,
    write_pairs,
)


@pytest.fixture(scope="module")
def _stopped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopped")
    assert not train(small_config(), folder, At(26)).finished
    return folder


@pytest.fixture
def stopped(_stopped, tmp_path):
    """A run stopped in its second epoch, copied to another place."""
    return shutil.copytree(_stopped, tmp_path / "run")


def trainer_for(model, overrides=None):
    vocabulary = model.vocabulary
    return Trainer(small_config(overrides), vocabulary, encode_pairs(demo_pairs(300), vocabulary))


def test_the_folder_holds_the_metrics_as_json_events_and_a_picture(trained):
    rows = metrics(trained)
    assert [row["step"] for row in rows] == sorted({row["step"] for row in rows})
    assert [row["epoch"] for row in rows if "valid_bleu" in row] == [1, 2, 3]
    assert np.mean([row["train_heads"] for row in rows]) == pytest.approx(3, abs=0.15)
    assert (trained / "curves.png").read_bytes().startswith(b"\x89PNG")
    (file,) = (trained / "tensorboard").iterdir()
    data, losses = file.read_bytes(), {}
    while data:
        (size,) = struct.unpack("<Q", data[:8])
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        for value in event.summary.value:
            if value.tag == "train/loss":
                losses[event.step] = value.simple_value
    assert losses == pytest.approx({row["step"]: row["train_loss"] for row in rows})


def test_the_last_step_of_a_short_run_on_twenty_pairs_is_validated_and_saved(tmp_path):
    short = {
        "data.sample": 20,
        "train.epochs": 9,
        "train.max_steps": 5,
        "train.validate_every": 1000,
    }
    progress = train(small_config(short), tmp_path)
    assert (progress.step, progress.best_step, progress.finished) == (5, 5, True)
    best = open_model(tmp_path)
    assert_close(to_params(best.spec, best.weights), newest(tmp_path)[0]["params"], 0)


def test_the_vocabulary_sees_training_text_only(tmp_path):
    class Started(Callbacks):
        def started(self, trainer, *_):
            raise InterruptedError(trainer.vocabulary.pieces())

    (tmp_path / "v.tsv").write_text("qqq qqq\tqqq qqq\n" * 500)
    with pytest.raises(InterruptedError) as seen:
        train(small_config({"data.valid": str(tmp_path / "v.tsv")}), tmp_path / "run", Started())
    assert "▁the" in seen.value.args[0]
    assert not any("qq" in piece for piece in seen.value.args[0])


@pytest.mark.slow
def test_patience_carries_over_a_stop(tmp_path, monkeypatch):
    scores = iter([1.0, 3.0, 2.0, 2.5, 9.0])
    monkeypatch.setattr(
        "dhaa_jax.training.evaluation.report.score_text",
        lambda *_: {"bleu": next(scores), "chrf": 0.0},
    )
    config = small_config({"train.validate_every": 4, "train.patience": 2, "train.warmup_steps": 4})
    assert train(config, tmp_path, At(12)).stale == 1
    progress = train(config, tmp_path)
    assert (progress.step, progress.best_step, progress.finished) == (16, 8, True)
    assert [path.name for path in (tmp_path / "checkpoints" / "best").iterdir()] == ["8"]


def test_saves_come_by_the_clock_and_such_a_run_translates(tmp_path):
    def crash(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(small_config({"train.save_seconds": 1e-9}), tmp_path, At(3, crash))
    assert newest(tmp_path)[1]["standing"]["step"] == 2
    assert Translator.load(tmp_path).translate(["The cat."], beam=1) != [""]


def test_scoring_or_sharing_an_unfinished_run_says_so(dhaa, stopped, trained, tmp_path):
    note = json.loads(dhaa("eval", stopped, "--beam", 1, "--json")[1])["note"]
    assert f"{stopped} is unfinished, at step 28" in note
    assert dhaa("eval", trained, stopped, "--beam", 1)[2].count("is unfinished") == 1
    (words := tmp_path / "words.tsv").write_text("The cat\tEl gato\nThe dog\tEl perro\n")
    note = json.loads(dhaa("eval", stopped, "--data", words, "--beam", 1, "--json")[1])["note"]
    assert "is unfinished" in note
    assert "go by chrF" in note
    for run, unfinished in (stopped, True), (trained, False):
        err = dhaa("export", run, "--format", "dhaa", "--out", tmp_path / f"{unfinished}")[2]
        assert ("is unfinished" in err) == unfinished


def test_accumulation_equals_one_large_batch(model):
    whole, parts = (trainer_for(model, {"train.accumulate": n}) for n in (1, 3))
    for trainer in (whole, parts):
        trainer.step()
        trainer.wait()
    sums = (
        {k: v for k, v in t.progress.window.items() if "second" not in k} for t in (parts, whole)
    )
    assert_close(*sums, 1e-4)
    squares = (t.checkpoint(t.model())[0]["optimiser"]["nu"] for t in (whole, parts))
    assert_close(*(jax.tree.map(np.sqrt, tree) for tree in squares), 1e-5)


def test_training_compiles_once_for_each_tier(model, caplog):
    parallel.parallel_train_step.cache_clear()
    trainer = trainer_for(model)
    with jax.log_compiles():
        while trainer.done < 1:
            trainer.step()
    compiled = [r for r in caplog.records if "Compiling" in r.message and "_fun" in r.message]
    assert (len(compiled), trainer.progress.epoch) == (2, 2)


def test_a_non_finite_loss_leaves_the_last_checkpoint_whole(stopped):
    def poison(trainer):
        params = jax.tree.map(lambda x: np.full(x.shape, np.nan, "f"), trainer.stepper.params())
        trainer.stepper = Stepper(trainer.config.train, trainer.network, params)

    before = contents(stopped / "checkpoints")
    with pytest.raises(DhaaError, match="diverged at step 31"):
        train(small_config(), stopped, At(30, poison))
    assert contents(stopped / "checkpoints") == before


@pytest.mark.parametrize(
    ("name", "writer"), [("best", (os, "fsync")), ("latest", (ocp.Checkpointer, "save"))]
)
def test_a_full_disk_leaves_the_last_checkpoint_whole(stopped, monkeypatch, name, writer):
    write = getattr(*writer)

    def fill(*arguments):
        write(*arguments)
        if (stopped / "checkpoints" / name / "incomplete").exists():
            raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(stopped / "checkpoints" / name)
    with monkeypatch.context() as patch:
        patch.setattr(*writer, fill)
        with pytest.raises(DhaaError, match=r"No space left.*Earlier checkpoints are whole"):
            train(small_config(), stopped)
    assert contents(stopped / "checkpoints" / name) == before
    assert train(small_config(), stopped).finished


def refuses(folder, message, overrides=None):
    before = contents(folder)
    with pytest.raises(DhaaError, match=message):
        train(small_config(overrides), folder)
    assert contents(folder) == before


def test_a_folder_in_use_another_config_and_other_data_are_refused(stopped, tmp_path):
    with locked(stopped):
        refuses(stopped, "in use by another run")
    refuses(stopped, "train.epochs was 2, is now 3", {"train.epochs": 3})
    (tmp_path / "c.tsv").write_text("".join(f"{s}\t{t}\n" for s, t in demo_pairs(700)), "utf-8")
    refuses(stopped, "different data", {"data.source": str(tmp_path / "c.tsv")})
    refuses(tmp_path, "holds other files")


def test_the_same_pairs_in_another_place_resume(stopped, tmp_path):
    (tmp_path / "c.tsv").write_text("".join(f"{s}\t{t}\n" for s, t in demo_pairs()), "utf-8")
    assert train(small_config({"data.source": str(tmp_path / "c.tsv")}), stopped).finished


def test_a_newer_format_is_refused(stopped):
    (stopped / "run.json").write_text(json.dumps({"format_version": 99}))
    refuses(stopped, "format version 99.*upgrade")
    with pytest.raises(DhaaError, match="format version 99"):
        Translator.load(stopped)


@pytest.mark.parametrize("damage", ["flipped", "cut", "missing", "record"])
def test_a_damaged_checkpoint_is_named_with_a_way_back(stopped, damage):
    earlier, latest = saved_steps(stopped / "checkpoints" / "latest")
    file, data = max(contents(latest).items(), key=lambda item: len(item[1]))
    if damage == "record":
        file = latest / "record.json"
        file.write_text(file.read_text().replace('"stale": 0', '"stale": 1'))
    elif damage == "missing":
        file.unlink()
    else:
        half = len(data) // 2
        file.write_bytes(data[:half] + (bytes(64) + data[half + 64 :]) * (damage == "flipped"))
    refuses(stopped, f"{latest.name}: the checkpoint is damaged.*back to step {earlier.name}")


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("vocab.model", lambda data: data[:-9], "vocab.model is missing, damaged"),
        ("run.json", lambda data: data[:-9], "run.json is damaged"),
        ("run.json", lambda data: data.replace(b'"en"', b"5"), "run.json is damaged"),
        ("config.yaml", lambda data: data.replace(b" width: 48", b" width: 64"), "must be 48"),
    ],
)
def test_other_damaged_files_are_named(stopped, name, edit, message):
    (stopped / name).write_bytes(edit((stopped / name).read_bytes()))
    with pytest.raises(DhaaError, match=message):
        train(load_config(stopped / "config.yaml"), stopped)


def test_a_run_s_model_stays_as_trained_but_for_the_search_in_its_config(stopped):
    before = open_model(stopped)
    edited = small_config({"allocation.scope": "all", "search.split_sentences": False})
    (stopped / "config.yaml").write_text(dump_config(edited))
    after = open_model(stopped)
    assert (after.spec, after.search.split_sentences) == (before.spec, False)


def test_a_folder_in_which_no_step_was_saved_is_used_again(stopped):
    shutil.rmtree(stopped / "checkpoints")
    assert train(small_config({"train.max_steps": 1, "data.sample": 500}), stopped).step == 1


@pytest.mark.parametrize("schedule", ["linear", "constant"])
def test_the_steps_get_the_schedule_s_rates(model, monkeypatch, schedule):
    seen = skip_steps(monkeypatch)
    settings = {
        "schedule": schedule,
        "learning_rate": 0.5,
        "warmup_steps": 4,
        "max_steps": 10,
        "epochs": 99,
    }
    trainer = trainer_for(model, {f"train.{key}": value for key, value in settings.items()})
    while trainer.done < 1:
        trainer.step()
    warm_up = optax.linear_schedule(0, 0.5, 4)(np.arange(1, 11))
    decay = optax.linear_schedule(1, 0, 10)(np.arange(10)) if schedule == "linear" else 1
    assert_close(np.array([rate for _, rate in seen]), warm_up * decay)


@pytest.mark.parametrize(
    "key", ["train.batch_tokens", "model.ff_width", "data.vocab_size", "model.width"]
)
def test_an_impossible_size_is_refused_before_the_data_is_read(key, tmp_path):
    refuses(tmp_path, r"needs over [\d,]+ GB", {key: 10**9, "data.source": "missing.tsv"})


def test_a_run_whose_folder_was_replaced_stops_and_leaves_the_new_one_alone(stopped):
    after = {}

    def replace(_):
        shutil.move(stopped, stopped.with_name("old"))
        shutil.copytree(stopped.with_name("old"), stopped)
        after.update(contents(stopped))

    with pytest.raises(DhaaError, match="was removed or replaced"):
        train(small_config(), stopped, At(30, replace))
    assert contents(stopped) == after


def test_a_missing_checkpoint_is_named_and_nothing_is_overwritten(stopped):
    shutil.move(stopped / "checkpoints" / "latest", stopped.with_name("latest"))
    refuses(stopped, "latest is missing or empty.*--init")
    shutil.move(stopped.with_name("latest"), stopped / "checkpoints" / "latest")
    [best] = saved_steps(stopped / "checkpoints" / "best")
    (best / "model.safetensors").write_bytes(b"")
    refuses(stopped, "model.safetensors")
    shutil.rmtree(best)
    with pytest.warns(DhaaWarning, match="missing its model of step"):
        assert train(small_config(), stopped).finished
    shutil.rmtree(stopped / "checkpoints" / "best")
    refuses(stopped, "best is missing its model")


def test_an_edited_scope_is_refused_and_a_cut_test_set_is_named(stopped, dhaa):
    lines = (stopped / "test.jsonl").read_bytes().splitlines(keepends=True)
    (stopped / "test.jsonl").write_bytes(b"".join(lines[:10]))
    assert "test.jsonl is damaged" in dhaa("eval", stopped)[2]
    (stopped / "config.yaml").write_text(dump_config(small_config({"allocation.scope": "all"})))
    refuses(stopped, "allocation.scope must be encoder", {"allocation.scope": "all"})


def test_a_failed_save_gives_the_systems_cause(stopped, monkeypatch):
    resource = pytest.importorskip("resource")
    limits, save = resource.getrlimit(resource.RLIMIT_FSIZE), ocp.Checkpointer.save

    def fail(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
        save(*arguments)

    monkeypatch.setattr(ocp.Checkpointer, "save", fail)
    try:
        with pytest.raises(DhaaError, match=r"could not save step \d+: File too large\. Earlier"):
            train(small_config(), stopped, At(27))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_file_system_without_locks_gets_a_warning(tmp_path, monkeypatch):
    def fail(*_):
        raise portalocker.LockException

    monkeypatch.setattr(portalocker, "lock", fail)
    with pytest.warns(DhaaWarning, match="cannot be locked"), locked(tmp_path) as check_lock:
        check_lock()


def test_with_short_references_chrf_picks_the_best_model(tmp_path, monkeypatch):
    scores = iter([{"bleu": 9.0, "chrf": 70.0}, {"bleu": 0.0, "chrf": 100.0}])
    monkeypatch.setattr("dhaa_jax.training.evaluation.report.score_text", lambda *_: next(scores))
    valid = write_pairs(tmp_path / "v.tsv", [("red cat", "gato rojo")] * 3)
    settings = {"data.valid": str(valid), "train.validate_every": 1, "train.max_steps": 2}
    assert train(small_config(settings), tmp_path / "run").best_step == 2
