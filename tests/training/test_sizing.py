"""Sizing a run to its corpus, and to a number of minutes."""

import itertools
import re

import pytest

from dhaa_jax.cli.train_display import TrainDisplay
from dhaa_jax.data.batching.encoding import learn_vocabulary
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.data.corpus.splits import Part, Splits
from dhaa_jax.model.settings.loading import load_config
from dhaa_jax.storage.run_folder import RunFolder
from dhaa_jax.training import deadline
from dhaa_jax.training.hardware import Machine, parameter_count
from dhaa_jax.training.run import train
from dhaa_jax.training.sizing import CHOSEN, Sizing
from tests.helpers import At, skip_steps, small_arguments, small_config, write_pairs


def chosen(pairs, minutes, fixed=(), weight=1, **settings):
    config = load_config("minutes" if minutes else "auto", {"train.minutes": minutes} | settings)
    pairs = demo_pairs(pairs) if isinstance(pairs, int) else pairs
    splits = Splits({"train": pairs}, {}, (Part("", len(pairs), weight),))
    sizing = Sizing(config, set(fixed), splits, minutes and Machine(2e11, "float32"))
    vocabulary = learn_vocabulary(pairs[:500], sizing.choose_vocabulary_size().data)
    return sizing.choose_the_rest(vocabulary), sizing.choices


def test_more_time_buys_a_larger_model_and_less_data_more_dropout():
    (short, choices), (long, _), (scarce, _) = chosen(12000, 1), chosen(12000, 60), chosen(500, 1)
    assert {*CHOSEN} - {*choices} == {"train.embedding_rate", "allocation.fast_path"}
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


@pytest.mark.slow
def test_the_steps_are_fixed_early_and_a_resumed_run_keeps_them(tmp_path, monkeypatch):
    stepped, speeds = deadline.Deadline.stepped, itertools.chain([1.0] * 40, itertools.repeat(9.0))
    monkeypatch.setattr(deadline.Deadline, "stepped", lambda s, t, _: stepped(s, t, next(speeds)))
    monkeypatch.setattr(deadline, "time", type("Still", (), {"monotonic": staticmethod(lambda: 0)}))
    monkeypatch.setattr("dhaa_jax.training.run.Deadline", lambda _, c: deadline.Deadline(0, c))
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


def test_without_minutes_a_larger_corpus_gets_a_larger_model_and_fewer_epochs():
    (small, _), (large, _) = chosen(300, None), chosen(12000, None)
    assert parameter_count(small) < parameter_count(large)
    assert small.train.epochs > 2 * large.train.epochs > 2
    assert (small.allocation.policy, small.budget) == ("dhaa", 0.6)
    weighted, _ = chosen(12000, None, weight=4)
    assert weighted.train.epochs == pytest.approx(large.train.epochs / 4, abs=1)


def test_a_warm_start_gets_more_pieces_and_a_table_rate_that_falls_with_the_steps():
    cold, short, long = (
        chosen(500, m, warm_start=w)[0] for m, w in ((1, None), (1, "x"), (9, "x"))
    )
    assert short.data.vocab_size > 2 * cold.data.vocab_size
    assert cold.train.embedding_rate == 1 > short.train.embedding_rate > long.train.embedding_rate


def test_a_tiny_corpus_in_a_large_alphabet_gets_enough_pieces_and_not_too_many_epochs():
    lines = ["".join(chr(0x4E00 + 20 * i + j) for j in range(20)) for i in range(60)]
    assert chosen([("A line.", line) for line in lines], None)[0].data.vocab_size > 1200 + 260
    assert chosen(5, None)[0].train.epochs == 100


@pytest.mark.parametrize("limit", ["train.epochs", "train.max_steps"])
def test_a_given_length_is_kept_and_the_schedule_suits_it(limit):
    short, long = (chosen(300, None, [limit], **{limit: n})[0].train for n in (2, 5000))
    assert short.warmup_steps < long.warmup_steps
    assert long.epochs == 5000 if "epochs" in limit else long.epochs > long.max_steps == 5000


@pytest.mark.slow
@pytest.mark.parametrize("begun_with", [(), ("--config", "tiny")], ids=["auto", "a preset"])
def test_the_default_command_resumes_and_never_times_the_machine(
    dhaa, tmp_path, monkeypatch, begun_with
):
    skip_steps(monkeypatch)
    monkeypatch.setattr("dhaa_jax.training.start.measure_machine", None)
    monkeypatch.setattr(TrainDisplay, "stepped", lambda display, _: display.stop.set())
    data, run = write_pairs(tmp_path / "d.tsv", demo_pairs(300)), tmp_path / "run"
    command = "train", "--data", data, "--out", run
    status, _, err = dhaa(*command, *begun_with)
    config = RunFolder(run).config
    assert status == 143
    assert (f"train.epochs={config.train.epochs} " in err) == (not begun_with)
    monkeypatch.setattr("dhaa_jax.training.start.Sizing", None)  # A later rule must not be asked.
    assert "Resuming from step 3" in dhaa(*command)[2]
    assert RunFolder(run).config == config
