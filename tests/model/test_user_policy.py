"""A user's own policy: it works wherever the user names it, and is imported nowhere else."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from msgspec import structs

from dhaa_jax import DhaaError, Translator
from dhaa_jax.algorithm import policies
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.experiments.study.design import load_study
from dhaa_jax.model.allocation import head_counts, policy_scores
from dhaa_jax.model.settings.loading import dump_config, policies_named
from dhaa_jax.storage.model_folder import export_model
from dhaa_jax.training.calibration import calibrate
from tests.helpers import small_arguments, small_config, variant, write_pairs

NAME, SOURCES = "mine:shortness", [source for source, _ in demo_pairs(400)]
CODE = """
open("imported", "w").close()
def shortness(tokens, embeddings, mask): return -mask.sum(1)
def flat(tokens, embeddings, mask): return 0 * tokens[:, 0]
def wide(tokens, embeddings, mask): return embeddings.sum(2)
def undefined(tokens, embeddings, mask): return mask.sum(1) * float("nan")
"""


@pytest.fixture(autouse=True)
def mine(tmp_path, monkeypatch):
    """A module in the current folder, which leaves a file behind if it is imported."""
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(CODE)
    monkeypatch.setattr(policies, "_allowed", {})
    yield
    sys.modules.pop("mine", None)


def calibrated(model, name):
    """The model with thresholds for that policy, and the heads that training would give."""
    settings, sources = {"allocation.policy": name}, model.vocabulary.encode(SOURCES)
    calibration, heads = calibrate(small_config(settings), model.weights.embedding, sources)
    provenance = structs.replace(model.provenance, settings=model.provenance.settings | settings)
    return replace(variant(model, settings), calibration=calibration, provenance=provenance), heads


@pytest.fixture
def stored(model, mine, monkeypatch):
    """The heads of `SOURCES` under a model in the folder `theirs`. Its policy is not named yet."""
    policies.allow_policy(NAME)
    theirs, heads = calibrated(model, NAME)
    export_model(theirs, Path("theirs"))
    monkeypatch.setattr(policies, "_allowed", {})
    del sys.modules["mine"]
    Path("imported").unlink()
    return heads


@pytest.mark.parametrize("name", [NAME, "mine:flat"])
def test_scores_that_tie_meet_the_budget_and_translate_with_the_heads_of_training(model, name):
    policies.allow_policy(name)
    (model, heads), sources = calibrated(model, name), model.vocabulary.encode(SOURCES)
    assert np.average(heads, weights=sources.lengths) / 4 == pytest.approx(0.75, abs=0.005)
    np.testing.assert_array_equal(head_counts(model, sources, 0.75), heads)
    alone = [policy_scores(model, sources.take(np.array([i])))[0] for i in range(9)]
    assert alone == policy_scores(model, sources)[:9].tolist()
    if name == NAME:
        assert sources.lengths[heads == 4].max() <= sources.lengths[heads == 2].min()


def test_a_stored_model_runs_its_policy_only_once_the_user_names_it(stored, dhaa):
    data = write_pairs(Path("p.tsv"), demo_pairs(60))
    with pytest.raises(DhaaError, match=f"--policy {NAME}"):
        Translator.load("theirs")
    for command in (
        ["translate", "theirs", data],
        ["explain", "theirs", "Go."],
        ["serve", "theirs", "--port", 0],
        ["dial", "theirs", "--data", data],
        ["eval", "theirs", "--data", data],
        ["score", "theirs", "--data", data],
        ["train", "--init", "theirs", "--data", data, "--out", "tuned"],
    ):
        status, _, err = dhaa(*command)
        assert (status, f"--policy {NAME}" in err) == (1, True)
        assert "--policy MODULE:FUNCTION" in dhaa(command[0], "--help")[1]
    assert dhaa("export", "theirs", "--format", "dhaa", "--out", "copy")[0] == 0
    assert not Path("imported").exists()
    assert not Path("tuned").exists()
    Path("in.txt").write_text("\n".join(SOURCES[:20]), "utf-8")
    out = dhaa("translate", "theirs", "in.txt", "--plain", "--json", "--policy", NAME)[1]
    assert [json.loads(line)["heads"] for line in out.splitlines()] == stored[:20].tolist()


def test_the_library_takes_the_function_itself_and_no_other_in_its_place(stored):
    with pytest.raises(DhaaError, match=f"needs the policy {NAME}"):
        Translator.load("theirs", policy="mine:flat")
    translator = Translator.load("theirs", policy=sys.modules["mine"].shortness)
    records = translator.records(SOURCES[:20], plain=True)
    assert [record["heads"] for record in records] == stored[:20].tolist()


def test_a_stored_run_or_study_imports_nothing(trained, dhaa):
    shutil.copytree(trained, "run")
    Path("run/config.yaml").write_text(dump_config(small_config({"allocation.policy": NAME})))
    arm = {"arms.short": {"allocation.policy": NAME}, "experiments.folds.arms": ["short"]}
    Path("study/results").mkdir(parents=True)
    Path("study/study.yaml").write_text(dump_config(load_study("study-demo", arm)))
    for command in (
        ["train", "--continue-from", "run", "--out", "further"],
        ["train", "--config", "run/config.yaml", "--out", "again"],
        ["study", "--out", "study"],
        ["study", "--config", "study/study.yaml", "--out", "study"],
    ):
        status, _, err = dhaa(*command)
        assert (status, f"--policy {NAME}" in err) == (1, True)
    assert dhaa("study", "--out", "study", "--report-only")[0] == 0
    assert not Path("imported").exists()


def test_the_user_s_own_files_and_overrides_name_a_policy():
    Path("run.yaml").write_text("allocation: &a {policy: 'one:f', loop: *a}\nconfig: run.yaml")
    study = {
        "experiments": {"e": {"config": "run.yaml"}},
        "arms": {"a": {"allocation.policy": "b:f"}},
    }
    Path("study.yaml").write_text(json.dumps(study))
    found = policies_named("study.yaml", {"arms.c.allocation.policy": "c.d:f", "init": "e:f"})
    assert found == ["one:f", "b:f", "c.d:f"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mine.py", "as MODULE:FUNCTION"),
        ("absent:f", "No module named 'absent'"),
        ("mine:absent", "mine has no such function"),
        ("mine:wide", "one score for each sentence"),
        ("mine:undefined", "not a finite"),
    ],
)
def test_a_faulty_policy_is_refused_by_name(model, name, message):
    def use():
        policies.allow_policy(name)
        calibrated(model, name)

    path = list(sys.path)
    with pytest.raises(DhaaError, match=message):
        use()
    assert sys.path == path


@pytest.mark.slow
def test_it_trains_and_is_explained(dhaa):
    assert dhaa(*small_arguments("run", {"allocation.policy": NAME, "train.epochs": 1}))[0] == 0
    longest = max(SOURCES, key=len)
    out = dhaa("explain", "run", longest, "--beam", 1, "--policy", NAME)[1]
    assert f"by {NAME}, which gives -" in out
    assert "2 of 4, at budget 0.75" in out
