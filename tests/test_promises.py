"""What must keep working in every release: stored runs, the public names and the manual's code."""

import json
import re
import shutil

import pytest

import dhaa_jax
from dhaa_jax import Translator
from tests.helpers import ROOT, newest

FIXTURES = ROOT / "tests" / "fixtures"
each_format = pytest.mark.parametrize("stored", [FIXTURES / "format-1", FIXTURES / "format-2"])


@each_format
def test_a_stored_model_translates_its_grammar(stored):
    pairs = [json.loads(line) for line in (stored / "test.jsonl").read_text("utf-8").splitlines()]
    texts = Translator.load(stored).translate([pair["source"] for pair in pairs], beam=1)
    assert texts == [pair["target"] for pair in pairs]


@each_format
def test_a_stored_run_resumes_from_its_own_config(dhaa, stored, tmp_path):
    run = shutil.copytree(stored, tmp_path / "run")
    before = newest(run)[1]["standing"]
    status, _, err = dhaa("train", "--config", run / "config.yaml", "--out", run)
    after = newest(run)[1]["standing"]
    assert (status, before["finished"], after["finished"]) == (0, False, True)
    assert f"Resuming from step {before['step']:,}" in err
    assert after["history"][: len(before["history"])] == before["history"]
    assert after["history"][-1]["valid_accuracy"] > 95


def test_a_format_1_study_still_reports(dhaa, tmp_path):
    study = shutil.copytree(FIXTURES / "study-1", tmp_path / "study")
    assert dhaa("study", "--out", study, "--report-only")[0] == 0
    assert "4 of 4 runs have finished" in (study / "report.md").read_text("utf-8")


def test_the_manual_names_the_public_api_and_its_examples_run():
    manual = (ROOT / "docs" / "library.md").read_text("utf-8")
    for name in dhaa_jax.__all__:
        assert f"`{getattr(dhaa_jax, name).__name__}" in manual
    scope = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), scope)
    assert scope["y"].shape == scope["x"].shape
