import json

import pytest

from dhaa_jax import DhaaError
from dhaa_jax.model.settings.loading import (
    dump_config,
    load_config,
    parse_overrides,
    shipped_presets,
)
from dhaa_jax.model.settings.schema import flatten
from tests.helpers import ROOT


@pytest.mark.parametrize("name", ["auto", "base", "demo", "en-es", "fine-tune", "paper", "tiny"])
def test_a_preset_survives_being_stored(name, tmp_path):
    assert name in shipped_presets()
    (tmp_path / "c.yaml").write_text(dump_config(load_config(name)))
    assert load_config(tmp_path / "c.yaml") == load_config(name)


def test_the_paper_preset_has_the_published_settings():
    c = load_config("paper")
    assert (c.train.learning_rate, c.train.epochs) == (0.001, 20)
    published = json.loads(next(ROOT.glob("study/results/paper/*/static*")).read_bytes())
    assert c.train.epsilon == published["configs"][0]["train"]["epsilon"]
    assert (c.model.width, c.model.ff_width, c.allocation.normalise) == (128, 512, False)


def test_overrides_are_read_as_people_type_them():
    typed = [
        "train.learning_rate=1e-3",
        "allocation.tiers=[4, 8]",
        "data.langs=[en,no]",
        "seed = 3",
    ]
    c = load_config("tiny", parse_overrides(typed))
    assert (c.train.learning_rate, c.tiers, c.data.langs, c.seed) == (1e-3, (4, 8), ("en", "no"), 3)


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("train.clip_norm=5e-1", 0.5),
        ("train.clip_norm=null", None),
        ("train.minutes=2", 2.0),
        ("data.clean=1", True),
        ("data.clean=y", True),
        ("search.split_sentences='False'", False),
        ("data.source=[a, b]", ["a", "b"]),
        ("data.langs=en, es", ["en", "es"]),
    ],
)
def test_a_value_may_be_spelled_loosely(typed, value):
    found = flatten(load_config("tiny", parse_overrides([typed])))[typed.partition("=")[0]]
    assert (found, type(found)) == (value, type(value))


def test_all_bad_values_are_named_at_once():
    with pytest.raises(DhaaError, match=r"seed: .*; model.heads: .*; model.dropout: "):
        load_config("tiny", {"seed": -1, "model.heads": 0, "model.dropout": 1})


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.epoch=3", "train: unknown key 'epoch'; did you mean 'epochs'"),
        ("colour=red", "unknown key 'colour'; the keys here are seed, init, warm_start, data"),
        ("train.epochs=0", r"train.epochs: .* greater than or equal to 1 \(got 0\)"),
        ("train.epochs=yes", "train.epochs: .* integer"),
        ("train.learning_rate=.nan", "train.learning_rate"),
        ("allocation.budget=0.1", "allocation.budget must be from 0.25 to 1"),
        ("allocation.tiers=[2,4]", r"allocation.tiers must rise and end at model.heads \(8\)"),
        ("allocation.policy=best", "allocation.policy: .*'shuffled'"),
        ("data.langs=en", "data.langs: expected two"),
        ("train.epochs='3'", r"train.epochs: expected an integer .* \(got '3'\)"),
        (
            "train.clip_norm=inf",
            "train.clip_norm: expected a finite number greater than 0, or null",
        ),
        ("train.elastic=maybe", "train.elastic: expected true or false"),
        ("search.beam=65", "search.beam: .* at most 64"),
        ("data.source=[]", "data.source: expected text, or a list of length at least 1"),
        ("data.fold=1", "data: fold counts from 0"),
        ("model.inherited=x", "model.inherited: expected a section"),
        ("model=3", "model: expected a section"),
        ("train.epochs", "expected key=value"),
        ("seed=[", "--set seed, line 1: bad YAML"),
    ],
)
def test_a_bad_setting_is_refused_by_name(setting, message):
    with pytest.raises(DhaaError, match=message):
        load_config("tiny", parse_overrides([setting]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"seed: 1\nseed: 2\n", "line 2: .*'seed' is given twice"),
        (b"train:\n\tepochs: 1\n", "line 2: bad YAML"),
        (b"- 1\n", "expected settings"),
        (b"seed: !!python/object/apply:os.getpid []\n", "bad YAML"),
        (b"# caf\xe9\nseed: 1\n", "bad YAML"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(text, message, tmp_path):
    (tmp_path / "c.yaml").write_bytes(text)
    with pytest.raises(DhaaError, match=f"c.yaml.*{message}"):
        load_config(tmp_path / "c.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(encoding, tmp_path):
    (tmp_path / "c.yaml").write_bytes("train:\r\n  epochs: 9\r\n".encode(encoding))
    assert load_config(tmp_path / "c.yaml").train.epochs == 9
