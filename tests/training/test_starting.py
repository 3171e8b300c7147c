"""Other ways to begin: from a run's optimiser, and with one's own vocabulary."""

import io

import numpy as np
import pytest
import sentencepiece

from dhaa_jax import Translator
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.storage.lookup import open_model
from tests.helpers import assert_close, newest, small_arguments


@pytest.mark.slow
def test_a_run_goes_on_in_a_new_folder_with_its_optimiser(dhaa, trained, tmp_path):
    command = "train", "--continue-from", trained, "--set", "train.max_steps=1", "--out", tmp_path
    assert dhaa(*command, "--set", "train.learning_rate=1e-12")[0] == 0
    old, new = newest(trained)[0], newest(tmp_path)[0]
    assert new["optimiser"]["count"] == old["optimiser"]["count"] + 1
    assert_close(new["params"], old["params"])
    squares = (arrays["optimiser"]["nu"]["embedding"] for arrays in (new, old))
    assert (next(squares) >= 0.979 * next(squares)).all()
    assert "already finished" in dhaa(*command, "--set", "train.learning_rate=1e-12")[2]
    assert "--init" in dhaa("train", "--continue-from", "en-es", "--out", tmp_path / "b")[2]


def sentencepiece_file(path, **options):
    proto, texts = io.BytesIO(), (text for pair in demo_pairs(500) for text in pair)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=texts, model_writer=proto, vocab_size=150, minloglevel=2, **options
    )
    path.write_bytes(proto.getvalue())
    return path


@pytest.mark.slow
def test_a_users_own_vocabulary_is_used_with_its_own_ids(dhaa, tmp_path):
    file = sentencepiece_file(tmp_path / "own.model")
    settings = {"allocation.policy": "static", "data.sample": 4000, "train.validate_every": 999}
    assert dhaa(*small_arguments(tmp_path / "run", settings), "--vocabulary", file)[0] == 0
    model = open_model(tmp_path / "run")
    assert (model.vocabulary.proto, model.spec.special_ids.eos) == (file.read_bytes(), 2)
    sources, targets = zip(*demo_pairs(30), strict=True)
    found = Translator.load(tmp_path / "run").translate(sources)
    assert (
        np.mean([a.split()[0] == b.split()[0] for a, b in zip(found, targets, strict=True)]) > 0.5
    )


@pytest.mark.parametrize("cause", ["not a SentencePiece model", "no end-of-sentence piece"])
def test_a_vocabulary_that_cannot_serve_is_refused(dhaa, tmp_path, cause):
    file = sentencepiece_file(tmp_path / "own.model", eos_id=-1)
    if "not" in cause:
        file.write_text("<unk>\t0\n")
    assert cause in dhaa("train", "--vocabulary", file, "--out", tmp_path / "run")[2]
