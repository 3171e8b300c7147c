import json

import numpy as np
import pytest
from matplotlib.image import imread

from dhaa_jax import DhaaError
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.training.evaluation.explanation import AttentionMap, draw_attention, explain
from dhaa_jax.translation.options import make_request

SOURCE = min((source for source, _ in demo_pairs(50)), key=len)


def test_it_agrees_with_translating_and_overwrites_nothing(
    dhaa, trained, translator, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "attention.png").write_text("mine")
    found = json.loads(dhaa("explain", trained, SOURCE, "--beam", 1, "--json")[1])
    (result,) = translator.records([SOURCE], beam=1)
    assert "".join(found["pieces"][:-1]).replace("▁", " ").strip() == SOURCE
    v, length = np.divide([found["variance"], len(found["pieces"])], found["scale"])
    assert found["complexity"] == pytest.approx(2 / (1 / v + 1 / length)) == result["complexity"]
    assert found["rank"] < 0.5
    narrow, full = found["tiers"]
    assert found["heads"] == narrow["heads"] == result["heads"]
    assert (narrow["text"], narrow["score"]) == (result["text"], result["score"])
    assert narrow["flop_share"] < full["flop_share"] == 1
    assert (tmp_path / "attention.png").read_text() == "mine"
    assert imread(tmp_path / "attention-2.png").std() > 0

    status, out, _ = dhaa("explain", trained, "[b] $\\x$ \x1b 猫", "--beam", 1, "--png", "a/b.png")
    assert status == 0
    assert "\x1b" not in out
    assert "of 4, at budget 0.75" in out


def test_the_maps_hold_the_heads_in_use_and_each_row_is_a_distribution(pipeline):
    explanation, (encoder, cross) = explain(
        pipeline, SOURCE, make_request(pipeline.model, beam=1, detailed=True)
    )
    assert encoder.weights.shape == (2, explanation.length, explanation.length)
    assert cross.weights.shape == (4, len(cross.queries), explanation.length)
    for block in (encoder, cross):
        np.testing.assert_allclose(block.weights.sum(-1), 1, atol=1e-5)


def test_pieces_are_drawn_as_text_and_unused_heads_differ_from_idle_ones():
    pieces = ["$\\bad{$", "猫"]
    used, unused = ([AttentionMap("", pieces, pieces, np.zeros((n, 2, 2)))] for n in (2, 1))
    assert draw_attention(used, 2) != draw_attention(unused, 2)


@pytest.mark.parametrize(
    ("text", "message"), [(" ", "has 0"), ("Go home. Run away!", "has 2"), ("a " * 200, "of up to")]
)
def test_anything_but_one_sentence_is_refused(pipeline, text, message):
    with pytest.raises(DhaaError, match=message):
        explain(pipeline, text, make_request(pipeline.model))
