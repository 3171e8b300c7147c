import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from dhaa_jax import Translator
from dhaa_jax.data.batching.encoding import encode_pairs
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.engines.jax.forced import log_probabilities
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.storage.model_folder import export_model
from dhaa_jax.training.dial import distillation, presets
from dhaa_jax.training.evaluation.likelihood import teacher_forced
from dhaa_jax.training.evaluation.scores import score_text
from tests.engines.random_models import with_corrections
from tests.helpers import assert_close, variant

PAIRS = list(demo_pairs(460))
TEXT, UNSEEN = ([source for source, _ in part] for part in (PAIRS[:400], PAIRS[400:]))


@pytest.fixture
def dial(dhaa, model, tmp_path, monkeypatch):
    """Runs the command on a static model, by a clock that gains a second at each look."""
    monkeypatch.setattr(distillation, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    monkeypatch.setattr(presets, "_THOROUGH_COST", 10**7)
    static = variant(model, {"allocation.policy": "static", "allocation.scope": "blocks"})
    export_model(static, tmp_path / "static")

    def run(*arguments, text=TEXT, name="static"):
        (tmp_path / "text.txt").write_text("\n".join(text))
        return dhaa("dial", tmp_path / name, "--data", tmp_path / "text.txt", *arguments)

    return run


@pytest.mark.slow
def test_distillation_improves_narrow_tiers_and_leaves_budget_one(dial, tmp_path):
    status, _, err = dial("--out", tmp_path / "distilled", "--minutes", 1)
    assert (status, "held out" in err, "not kept" in err) == (0, True, False), err
    distilled = open_model(tmp_path / "distilled")
    assert set(distilled.adapters) == {2}
    full = Translator.load(tmp_path / "static").translate(UNSEEN)
    assert dial("--out", tmp_path / "pruned")[0] == 0
    before, after = (Translator.load(tmp_path / name) for name in ("pruned", "distilled"))
    assert after.translate(UNSEEN) == full
    chrf = [score_text(one.translate(UNSEEN, budget=0.5), full)["chrf"] for one in (before, after)]
    assert chrf[0] + 5 < chrf[1]


@pytest.mark.slow
def test_adapters_that_do_harm_are_not_kept(dial, tmp_path, monkeypatch):
    monkeypatch.setattr(distillation, "_RATE", -0.1)
    status, _, err = dial("--out", tmp_path / "distilled", "--minutes", 0.1)
    assert (status, err.count("not kept")) == (0, 1), err
    assert dial("--out", tmp_path / "pruned")[0] == 0
    files = (tmp_path / name / "model.safetensors" for name in ("pruned", "distilled"))
    assert len({file.read_bytes() for file in files}) == 1


def test_what_cannot_be_distilled_is_refused_and_leaves_no_folder(dial, model, tmp_path):
    export_model(model, tmp_path / "dynamic")
    out = "--out", tmp_path / "distilled"
    for (status, _, err), cause in (
        (dial("--minutes", 1), "needs --out"),
        (dial(*out, "--minutes", 0), "above 0"),
        (dial(*out, "--minutes", "nan"), "above 0"),
        (dial(*out, "--minutes", 1, text=TEXT[:20] * 10), "at least 50 different"),
        (dial(*out, "--minutes", 1, name="dynamic"), "train --init"),
    ):
        assert (status != 0, cause in err, out[1].exists()) == (True, True, False), err


def test_scoring_and_an_export_use_the_adapters_of_each_pair_s_tier(model, tmp_path):
    distilled, merged = with_corrections(variant(model, {"allocation.scope": "blocks"}), 2)
    pairs, heads = encode_pairs(PAIRS[:12], model.vocabulary), np.array([2, 4, 3] * 4)
    plain = replace(distilled, adapters={})
    expected = np.where(heads == 2, *(log_probabilities(m, pairs, heads) for m in (merged, plain)))
    assert_close(log_probabilities(distilled, pairs, heads), expected, 1e-3)
    loss = -expected.sum() / pairs.targets.lengths.sum()
    assert teacher_forced(distilled, pairs, heads)["loss"] == pytest.approx(loss, 1e-3)
    export_model(distilled, tmp_path / "copy")
    np.testing.assert_equal(open_model(tmp_path / "copy").adapters, distilled.adapters)
