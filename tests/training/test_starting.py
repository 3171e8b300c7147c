"""Other ways to begin: for some minutes, from a run's optimiser, with one's own vocabulary."""

import io
import itertools
import re

import numpy as np
import pytest
import sentencepiece

from dhaa_jax import Translator
from dhaa_jax.batching.encoding import learn_vocabulary
from dhaa_jax.config.loading import load_config
from dhaa_jax.corpus.readers.demo import demo_pairs
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.storage.run_folder import RunFolder
from dhaa_jax.training import sizing
from dhaa_jax.training.hardware import Machine, parameter_count
from dhaa_jax.training.run import train
from dhaa_jax.training.sizing import CHOSEN, Sizing
from tests.helpers import At, assert_close, newest, small_arguments, small_config


def chosen(pairs, minutes, fixed=(), **settings):
    config = load_config("minutes", {"train.minutes": minutes} | settings)
    pairs = demo_pairs(pairs) if isinstance(pairs, int) else pairs
    sizing = Sizing(config, set(fixed), pairs, Machine(2e11, "float32"))
    vocabulary = learn_vocabulary(pairs[:500], sizing.choose_vocabulary_size().data)
    return sizing.choose_the_rest(vocabulary), sizing.choices


def test_more_time_buys_a_larger_model_and_less_data_more_dropout():
    (short, choices), (long, _), (scarce, _) = chosen(12000, 1), chosen(12000, 60), chosen(500, 1)
    assert tuple(choices) == CHOSEN
    assert parameter_count(short) < parameter_count(long)
    assert short.model.dropout < scarce.model.dropout
    assert short.train.weight_decay < scarce.train.weight_decay


def test_the_other_choices_suit_those_that_were_given():
    given = {"model.width": 40, "allocation.tiers": [4, 8], "data.max_length": 30}
    config, choices = chosen(500, 1, given, **given)
    assert not {*given} & {*choices}
    model = config.model
    assert (model.width, model.ff_width, model.heads, model.head_width) == (40, 80, 8, 5)
    assert config.train.row_length == 30


def test_longer_sentences_get_longer_rows_and_a_stray_one_does_not():
    pairs = list(demo_pairs(2000))
    joined = [tuple(map(" ".join, zip(*pairs[i : i + 6], strict=True))) for i in range(600)]
    stray, long = (chosen(corpus, 1)[0] for corpus in (pairs + joined[:1], joined))
    assert stray.data.max_length == stray.train.row_length == 40
    assert long.data.max_length == long.train.row_length > 40


def test_the_steps_are_fixed_early_and_a_resumed_run_keeps_them(tmp_path, monkeypatch):
    stepped, speeds = sizing.Deadline.stepped, itertools.chain([1.0] * 40, itertools.repeat(9.0))
    monkeypatch.setattr(sizing.Deadline, "stepped", lambda s, t, _: stepped(s, t, next(speeds)))
    monkeypatch.setattr(sizing, "time", type("Still", (), {"monotonic": staticmethod(lambda: 0)}))
    monkeypatch.setattr(
        sizing.Deadline, "__init__", lambda s, _: vars(s).update(_started=0, _seconds=[])
    )
    config = small_config({"train.minutes": 0.5, "train.epochs": 99, "train.validate_every": 999})
    planned = train(config, tmp_path, At(22)).planned_steps
    assert 43 <= planned <= 46  # the warm-up's 20, and 26 seconds at a second each
    assert train(config, tmp_path).step == planned


@pytest.mark.slow
def test_the_command_says_what_it_chose_and_resumes_with_that(dhaa, tmp_path):
    arguments = small_arguments(tmp_path, {"train.max_steps": 2})
    status, _, err = dhaa(*arguments, "--minutes", 1)
    assert (status, "model.width" in err) == (0, False)
    every = int(re.search(r"Chosen: .*train.validate_every=(\d+)", err)[1])
    assert RunFolder(tmp_path).config.train.validate_every == every
    assert "already finished" in dhaa(*arguments, "--minutes", 1)[2]
    assert "train.minutes was 1.0" in dhaa(*arguments, "--minutes", 2)[2]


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
