import json
import math
import shutil
from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import imread

from dhaa_jax import DhaaWarning, Translator
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.engines.protocol import SearchOptions
from dhaa_jax.model.model import SpeedPreset
from dhaa_jax.storage.lookup import BUNDLED, open_model
from dhaa_jax.training.dial import presets
from dhaa_jax.training.dial.presets import (
    MIN_STEP,
    choose_presets,
    pareto_front,
    with_consistent_speeds,
)
from dhaa_jax.translation.options import make_request
from tests.helpers import contents, variant, write_pairs

settings_tried = st.builds(
    SpeedPreset, st.integers(1, 4), st.none(), st.just(1.0), st.integers(0, 9), st.integers(1, 9)
)


@given(st.lists(settings_tried, min_size=1))
def test_the_pareto_front_holds_just_the_settings_that_no_other_beats(measured):
    points = {(preset.speed, preset.bleu) for preset in measured}
    best = [
        p
        for p in sorted(points)
        if not any(q != p and q[0] >= p[0] and q[1] >= p[1] for q in points)
    ]
    assert [(preset.speed, preset.bleu) for preset in pareto_front(measured)] == best


@given(st.integers(0, 10**6))
def test_presets_are_distinct_and_in_order_of_work_whatever_the_noise(seed):
    rng, measured = np.random.default_rng(seed), []
    for beam, budget in product((4, 2, 1), (1, 0.875, 0.75, 0.625, 0.5)):
        speed = (4 / beam) ** 0.4 / budget**0.3 * (rng.lognormal(0, 0.1) if measured else 1)
        bleu = 40 + beam / 2 + 4 * budget + rng.normal(0, 0.5)
        measured.append(SpeedPreset(beam, 1.0 if beam > 1 else None, budget, bleu, speed))
    chosen = choose_presets(with_consistent_speeds(measured))
    for slower, faster in pairwise(chosen):
        assert faster.speed >= MIN_STEP * slower.speed
        assert faster.bleu < slower.bleu
        assert faster.beam < slower.beam or faster.budget < slower.budget
    for preset in chosen:
        assert (preset.beam, preset.budget, preset.speed) == (4, 1, 1) or preset.speed >= MIN_STEP


def test_speeds_that_agree_with_the_work_are_left_as_measured():
    measured = [
        SpeedPreset(4, 2.0, 1.0, 50, 1.0),
        SpeedPreset(4, None, 1.0, 50, 0.6),
        SpeedPreset(2, 0.5, 0.5, 45, 1.9),
        SpeedPreset(1, None, 1.0, 48, 1.7),
    ]
    assert with_consistent_speeds(measured) == measured


def test_a_speed_takes_the_best_preset_that_is_fast_enough(model):
    front = (
        SpeedPreset(4, None, 1.0, 50, 0.6),
        SpeedPreset(2, 0.5, 1.0, 49, 1.4, recombine=2),
        SpeedPreset(1, None, 0.5, 40, 3.0),
    )
    model = replace(variant(model, {"train.elastic": True}), speed_presets=front)
    for speed, settings in (
        (0.5, (4, 1.0, None, math.inf)),
        (1.4, (2, 1.0, None, 0.5)),
        (1.5, (1, 0.5)),
    ):
        assert make_request(model, speed=speed) == make_request(
            model, **dict(zip(("beam", "budget", "heads", "margin"), settings, strict=False))
        )
    with pytest.warns(DhaaWarning, match="slower"):
        assert make_request(model, speed=3, n_best=3).search.beam == 3
    with pytest.warns(DhaaWarning, match="fastest preset is used, which has a speed of 3"):
        assert make_request(model, speed=3.1) == make_request(model, speed=3)


def test_a_preset_that_was_measured_without_recombination_searches_without_it(model):
    model = replace(model, speed_presets=(SpeedPreset(3, 1.5, model.allocation.budget, 49, 1.2),))
    assert make_request(model, speed=1).search == SearchOptions(3, margin=1.5, recombine=0)


def test_a_run_s_presets_are_stored_in_place_and_travel_with_its_export(dhaa, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    status, out, _ = dhaa("dial", run)
    front = open_model(run).speed_presets
    assert (status, len(out.splitlines())) == (0, 1 + len(front))
    assert {preset.budget for preset in front} == {0.75}
    assert imread(run / "ladder.png").std() > 0
    assert dhaa("export", run, "--format", "dhaa", "--out", tmp_path / "copy")[0] == 0
    assert open_model(tmp_path / "copy").speed_presets == front


@pytest.mark.slow
def test_each_preset_s_bleu_is_what_eval_gives_at_its_speed(dhaa, tmp_path, monkeypatch):
    monkeypatch.setattr(presets, "_THOROUGH_COST", 2 * 10**9)  # try few settings
    data, before = write_pairs(tmp_path / "d.tsv", demo_pairs(16)), contents(BUNDLED)
    assert dhaa("dial", "en-es", "--data", data, "--out", tmp_path / "m")[0] == 0
    assert contents(BUNDLED) == before
    front = open_model(tmp_path / "m").speed_presets
    assert min(preset.budget for preset in front) < 1
    for preset in front[0], front[-1]:
        report = json.loads(
            dhaa("eval", tmp_path / "m", "--data", data, "--speed", preset.speed, "--json")[1]
        )
        assert (round(report["bleu"], 2), report["beam"]) == (preset.bleu, preset.beam)


@pytest.mark.filterwarnings("ignore:this model's fastest preset")
def test_the_bundled_model_has_speed_presets():
    assert Translator.load("en-es").translate(["I like tea."], speed=2) == ["Me gusta el té."]
