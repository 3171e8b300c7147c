"""A stored model in int8, pruned, refitted and distilled, and what users do with such a model."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from dhaa_jax import Translator
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.model.matrices import Int8Matrix
from dhaa_jax.model.weights import LoraAdapter
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.training.evaluation.scores import score_text
from tests.helpers import ROOT, write_pairs
from tests.test_docs import blocks

STORED = ROOT / "tests" / "fixtures" / "format-5-model"
TEST = (ROOT / "tests" / "fixtures" / "format-3" / "test.jsonl").read_text("utf-8").splitlines()
SOURCES, TARGETS = ([json.loads(line)[side] for line in TEST] for side in ("source", "target"))


def bleu(folder, engine="auto", **options):
    texts = Translator.load(folder, engine=engine).translate(SOURCES, beam=1, **options)
    return score_text(texts, TARGETS)["bleu"]


@pytest.mark.parametrize("engine", ["auto", pytest.param("jax", marks=pytest.mark.slow)])
@pytest.mark.parametrize("budget", [1, 0.5])
def test_a_stored_format_5_model_translates_its_grammar_at_each_budget(engine, budget):
    assert bleu(STORED, engine, budget=budget) > 90


def test_every_kind_of_correction_is_read_and_exported(dhaa, tmp_path):
    assert dhaa("export", STORED, "--format", "dhaa", "--out", tmp_path)[0] == 0
    for folder in STORED, tmp_path:
        [adapters] = open_model(folder).adapters.values()
        assert {Int8Matrix, LoraAdapter} < set(map(type, adapters.values()))
    assert bleu(tmp_path, budget=0.5) > 90


@pytest.mark.slow
def test_an_int8_model_is_fine_tuned_and_exported_to_ctranslate2(dhaa, tmp_path):
    data = write_pairs(tmp_path / "pairs.tsv", demo_pairs(200))
    settings = "--set", "train.max_steps=2", "--set", "data.held_out=20"
    status, _, err = dhaa(
        "train", "--init", STORED, "--data", data, *settings, "-o", tmp_path / "r"
    )
    assert (status, bleu(tmp_path / "r") > 90) == (0, True), err
    assert dhaa("export", STORED, "--out", tmp_path / "ct2")[0] == 0


def test_the_manual_s_first_example_runs(tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = blocks(ROOT / "docs" / "models.md", "sh")[0]
    output = subprocess.check_output(
        ["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, encoding="utf-8"
    )
    assert "bundled" in output
    assert output.splitlines()[-1:] == Translator.load("en-es").translate(["I like tea."])
