"""CTranslate2 is an independent implementation, so these also check our decoder."""

import sys
from dataclasses import replace

import ctranslate2
import msgspec
import pytest
import sentencepiece

from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.engines.protocol import SearchOptions
from dhaa_jax.model.spec import Norm, Positions
from dhaa_jax.storage.convert.to_ctranslate2 import export_ctranslate2
from dhaa_jax.translation.options import Request
from dhaa_jax.translation.pipeline import Pipeline
from tests.helpers import contents, variant

SOURCES = [source for source, _ in demo_pairs(200)]


def translate(folder):
    vocabulary = sentencepiece.SentencePieceProcessor(str(folder / "sentencepiece.model"))
    translator = ctranslate2.Translator(str(folder))
    results = [
        translator.translate_batch(
            [pieces],
            beam_size=1,
            max_decoding_length=-(-3 * (len(pieces) + 1) // 2) + 10,
            suppress_sequences=[["<s>"], ["<pad>"], ["<unk>"]],  # as our search does
        )[0]
        for pieces in vocabulary.encode(SOURCES, out_type=str)
    ]
    return [vocabulary.decode(r.hypotheses[0]) for r in results]


def agreement(model, heads, folder):
    request = Request(SearchOptions(1), 1.0, heads)
    ours = Pipeline(model, "jax").run(SOURCES, request).texts()
    return sum(map(str.__eq__, ours, translate(folder)))


@pytest.mark.parametrize(("scope", "heads"), [("encoder", 4), ("encoder", 2), ("blocks", 2)])
def test_greedy_output_equals_ours(model, tmp_path, scope, heads):
    model = variant(model, {"allocation.scope": scope})
    export_ctranslate2(model, heads, tmp_path, "float32")
    assert agreement(model, heads, tmp_path) >= 198


def test_both_read_the_activation_norm_and_positions_from_the_spec(model, tmp_path):
    changes = {"activation": "swish", "norm": Norm(epsilon=0.3), "positions": Positions(base=500.0)}
    other = replace(model, spec=msgspec.structs.replace(model.spec, **changes))
    export_ctranslate2(other, 4, tmp_path, "float32")
    assert agreement(model, 4, tmp_path) < 150 < 198 <= agreement(other, 4, tmp_path)


def test_the_command_writes_int8_and_overwrites_nothing(dhaa, trained, model, tmp_path):
    command = "export", trained, "--format", "ctranslate2", "--heads", 4, "--out", tmp_path / "m"
    assert dhaa(*command, "--quantization", "int8")[0] == 0
    assert ctranslate2.Translator(str(tmp_path / "m")).compute_type.startswith("int8")
    assert agreement(model, 4, tmp_path / "m") >= 180
    before = contents(tmp_path)
    assert "already holds other files" in dhaa(*command)[2]
    assert contents(tmp_path) == before


def test_a_missing_extra_and_an_impossible_width_are_explained(
    dhaa, trained, tmp_path, monkeypatch
):
    assert "from 1 to 4" in dhaa("export", trained, "--heads", 9, "--out", tmp_path / "m")[2]
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    assert "[ctranslate2]" in dhaa("export", trained, "--out", tmp_path / "m")[2]
    assert not list(tmp_path.iterdir())
