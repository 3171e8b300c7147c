"""What must keep working in every release: the models, runs and studies that users stored."""

import json
import shutil

import pytest

from dhaa_jax import Translator
from dhaa_jax.cli.train_display import TrainDisplay
from dhaa_jax.experiments.study.design import load_study, runs_of
from dhaa_jax.model.settings.loading import dump_config, shipped_presets
from dhaa_jax.model.settings.migration import FORMER_DEFAULTS
from dhaa_jax.model.settings.schema import flatten, override
from dhaa_jax.storage.lookup import BUNDLED, open_model
from dhaa_jax.storage.run_folder import RunFolder
from tests.helpers import ROOT, newest, small_arguments

FIXTURES = ROOT / "tests" / "fixtures"
each_format = pytest.mark.parametrize(
    "stored", [FIXTURES / "format-1", FIXTURES / "format-2", FIXTURES / "format-3"]
)


@each_format
@pytest.mark.parametrize("engine", ["auto", "jax"])
def test_a_stored_model_translates_its_grammar(stored, engine):
    pairs = [json.loads(line) for line in (stored / "test.jsonl").read_text("utf-8").splitlines()]
    texts = Translator.load(stored, engine=engine).translate(
        [pair["source"] for pair in pairs], beam=1
    )
    assert texts == [pair["target"] for pair in pairs]


@each_format
@pytest.mark.slow
def test_a_stored_run_resumes_from_its_own_config(dhaa, stored, tmp_path):
    run = shutil.copytree(stored, tmp_path / "run")
    before = newest(run)[1]["standing"]
    status, _, err = dhaa("train", "--out", run)
    after = newest(run)[1]["standing"]
    assert (status, before["finished"], after["finished"]) == (0, False, True)
    assert f"Resuming from step {before['step']:,}" in err
    assert after["history"][: len(before["history"])] == before["history"]
    assert after["history"][-1]["valid_accuracy"] > 95
    assert open_model(run).provenance.step == after["best_step"]


@pytest.mark.parametrize("stored", ["format-2-model", "format-3-model"])
def test_an_exported_model_translates_scores_and_exports_again(dhaa, stored, tmp_path):
    test = FIXTURES / stored.removesuffix("-model") / "test.jsonl"
    assert dhaa("export", FIXTURES / stored, "--format", "dhaa", "--out", tmp_path)[0] == 0
    reports = [
        json.loads(dhaa("eval", folder, "--data", test, "--beam", 1, "--json")[1]) | {"seconds": 0}
        for folder in (FIXTURES / stored, tmp_path)
    ]
    assert reports[0] == reports[1]
    assert reports[0]["bleu"] > 95


@pytest.fixture
def improve_presets(monkeypatch):
    """Call it to stand in a later release, whose every training preset is another."""
    later = {
        name: preset if "experiments" in preset else override(preset, {"train.rms_decay": 0.5})
        for name, preset in shipped_presets().items()
    }

    def improve():
        for name, preset in later.items():
            monkeypatch.setitem(shipped_presets(), name, preset)

    return improve


@pytest.mark.parametrize("fine_tuned", [True, False])
def test_a_run_resumes_when_its_preset_and_its_start_have_changed(
    dhaa, trained, tmp_path, monkeypatch, improve_presets, fine_tuned
):
    run, start = tmp_path / "run", shutil.copytree(trained, tmp_path / "start")
    command = small_arguments(run, {"train.max_steps": 6})
    if fine_tuned:
        settings = {"train.max_steps": 6, "train.batch_tokens": 480, "data.sample": 600}
        settings |= FORMER_DEFAULTS  # the other tests' optimiser, which is compiled already
        flags = [f"--set={key}={value}" for key, value in settings.items()]
        command = "train", "--init", start, "--data", "demo:", "--out", run, *flags
    with monkeypatch.context() as patch:
        patch.setattr(TrainDisplay, "stepped", lambda display, _: display.stop.set())
        assert dhaa(*command)[0] == 143
    before = RunFolder(run).config
    improve_presets()
    shutil.rmtree(start)
    shutil.copytree(BUNDLED / "en-es", start)
    assert "train.epochs was" in dhaa(*command, "--set", "train.epochs=9")[2]
    if not fine_tuned:  # The command names a preset, which now asks for another run.
        status, _, err = dhaa(*command)
        assert (status, "train.rms_decay was 0.98, is now 0.5" in err) == (1, True)
        command = err.strip().rpartition(": dhaa ")[2].split()
    status, _, err = dhaa(*command)
    assert (status, "Resuming from step 3" in err) == (0, True)
    assert RunFolder(run).info.format_version == 5
    assert RunFolder(run).config == before


def test_a_study_keeps_its_presets_and_a_new_one_takes_today_s(tmp_path, improve_presets):
    def decays(name, out):
        return {run.config.train.rms_decay for run in runs_of(load_study(name, {}, out))}

    (tmp_path / "runs").mkdir()
    (tmp_path / "study.yaml").write_text(dump_config(load_study("study-demo")))
    improve_presets()
    assert decays("study-demo", tmp_path) == decays(tmp_path / "study.yaml", tmp_path) == {0.98}
    assert decays("study-demo", FIXTURES / "study-1") == {0.98}
    assert decays("study-demo", tmp_path / "new") == {0.5}


def test_the_study_preset_repeats_the_published_runs():
    published = load_study(ROOT / "study" / "study.yaml", {}, ROOT / "study")
    for ours, theirs in zip(runs_of(load_study("study")), runs_of(published), strict=True):
        # A study is always plain, whatever its presets say. Its corpora hold no pair's reverse and
        # are not cleaned, so each version of the rules gives them the same splits.
        plain = {"search.plain": True, "data.rules_version": 1}
        assert (ours.name, flatten(ours.config) | plain) == (
            theirs.name,
            flatten(theirs.config) | plain,
        )


@pytest.mark.slow
def test_the_published_study_s_report_is_that_of_its_results(dhaa, tmp_path):
    study = shutil.copytree(
        ROOT / "study", tmp_path / "study", ignore=shutil.ignore_patterns("runs")
    )
    assert dhaa("study", "--out", study, "--report-only")[0] == 0
    assert (study / "report.md").read_bytes() == (ROOT / "study" / "report.md").read_bytes()


def test_a_format_1_study_still_reports(dhaa, tmp_path):
    study = shutil.copytree(FIXTURES / "study-1", tmp_path / "study")
    assert dhaa("study", "--out", study, "--report-only")[0] == 0
    assert "4 of 4 runs have finished" in (study / "report.md").read_text("utf-8")
