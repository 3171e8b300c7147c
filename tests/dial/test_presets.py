import json
import math
import shutil
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import imread

from dhaa_jax import DhaaError, DhaaWarning, Translator
from dhaa_jax.dial.presets import pareto_front
from dhaa_jax.model.model import SpeedPreset
from dhaa_jax.storage.lookup import BUNDLED, open_model
from dhaa_jax.translation.options import make_request
from tests.helpers import contents, variant, write_pairs

rungs = st.builds(
    SpeedPreset, st.integers(1, 4), st.none(), st.just(1.0), st.integers(0, 9), st.integers(1, 9)
)


@given(st.lists(rungs, min_size=1))
def test_the_ladder_holds_just_the_settings_that_no_other_beats(measured):
    points = {(rung.speed, rung.bleu) for rung in measured}
    best = [
        p
        for p in sorted(points)
        if not any(q != p and q[0] >= p[0] and q[1] >= p[1] for q in points)
    ]
    assert [(rung.speed, rung.bleu) for rung in pareto_front(measured)] == best


def test_a_speed_takes_the_best_rung_that_is_fast_enough(model):
    ladder = (
        SpeedPreset(4, None, 1.0, 50, 0.6),
        SpeedPreset(2, 0.5, 1.0, 49, 1.4),
        SpeedPreset(1, None, 0.5, 40, 3.0),
    )
    model = replace(variant(model, {"train.elastic": True}), speed_presets=ladder)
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
    with pytest.raises(DhaaError, match="at most 3 for this model"):
        make_request(model, speed=3.1)


def test_a_run_s_ladder_is_stored_in_place_and_travels_with_its_export(dhaa, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    status, out, _ = dhaa("dial", run)
    ladder = open_model(run).speed_presets
    assert (status, len(out.splitlines())) == (0, 1 + len(ladder))
    assert {rung.budget for rung in ladder} == {0.75}
    assert imread(run / "ladder.png").std() > 0
    assert dhaa("export", run, "--format", "dhaa", "--out", tmp_path / "copy")[0] == 0
    assert open_model(tmp_path / "copy").speed_presets == ladder


def test_each_rung_s_bleu_is_what_eval_gives_at_its_speed(dhaa, tmp_path):
    from tests.end_to_end.test_bundled import PAIRS

    data, before = write_pairs(tmp_path / "d.tsv", PAIRS), contents(BUNDLED)
    assert dhaa("dial", "en-es", "--data", data, "--out", tmp_path / "m")[0] == 0
    assert contents(BUNDLED) == before
    ladder = open_model(tmp_path / "m").speed_presets
    assert min(rung.budget for rung in ladder) < 1
    for rung in ladder[0], ladder[-1]:
        report = json.loads(
            dhaa("eval", tmp_path / "m", "--data", data, "--speed", rung.speed, "--json")[1]
        )
        assert (round(report["bleu"], 2), report["beam"]) == (rung.bleu, rung.beam)


def test_the_bundled_model_has_a_ladder():
    assert Translator.load("en-es").translate(["I like tea."], speed=2) == ["Me gusta el té."]
