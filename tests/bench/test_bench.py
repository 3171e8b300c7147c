"""`dhaa bench`, at sizes that measure nothing."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest

from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.experiments.bench import estimate, layer, samples
from dhaa_jax.experiments.bench.harness import speeds
from dhaa_jax.experiments.bench.report import Report
from dhaa_jax.experiments.bench.train import arms
from dhaa_jax.model.model import Languages
from dhaa_jax.model.settings.loading import load_config
from dhaa_jax.runtime import silent
from dhaa_jax.storage.model_folder import export_model
from dhaa_jax.training.stepper import lower_step, network_of
from tests.helpers import assert_close, small_arguments, small_config, write_pairs

SMALL = "--config", "demo", *small_arguments("")[5:]


def test_the_first_call_is_kept_apart_and_contenders_are_compared_round_by_round():
    def taking(*seconds):
        rest = iter(seconds)
        return lambda: {"amount": 12, "seconds": next(rest)}

    results = speeds({"a": taking(9, 1, 2, 4), "b": taking(3, 2, 6, 4)}, 3)
    assert results["a"]["rate"] == {"median": 6, "low": 3, "high": 12}
    assert results["b"]["speed_of_first"] == {"median": 2, "low": 1, "high": 3}
    assert [result["warm_up_seconds"] for result in results.values()] == [7, 0]


def test_a_report_shows_ranges_calls_an_estimate_so_and_keeps_text_as_text():
    rate = {"median": 2e3, "low": 1, "high": 3e3}
    rows = [{"name": r"$\no$", "tokens_per_second": rate, "fits": False}]
    report = Report(r"$\bad$", rows, "tokens_per_second", "", estimated_for="8 x H100")
    assert report.lines()[3] == "| name  | estimated tokens/s | fits |"
    assert report.lines()[5] == r"| $\no$ | 2,000 (1 to 3,000) |   no |"
    assert "estimate for 8 x H100" in report.lines()[1]
    assert json.loads(report.json())["rows"] == rows
    assert report.png().startswith(b"\x89PNG")


def test_made_up_steps_hold_every_pair_and_keep_the_budget():
    config = small_config()
    sample = samples.made_up(config)
    steps = samples.one_pool(config, sample, devices=8)
    assert sum(counts.corpus_tokens for _, counts in steps) == len(sample.pairs.targets.ids)
    assert {len(work.batch.labels) % 8 for work, _ in steps} == {0}
    assert max(work.batch.labels.max() for work, _ in steps) == config.data.vocab_size - 1
    heads = sum(c.heads for _, c in steps) / sum(c.source_tokens for _, c in steps)
    assert heads == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize("settings", [{}, {"train.sampled_softmax": 300, "train.elastic": True}])
def test_a_step_s_model_flops_are_a_little_under_those_of_its_program(settings):
    config = small_config(settings | {"allocation.scope": "blocks"})
    work, counts = samples.one_pool(config, samples.made_up(config))[0]
    lowered = lower_step(config.train, network_of(config, 520), work, tuple(jax.devices()))
    kernels = estimate.Program(lowered.compile().as_text(), estimate.kernel_seconds).kernels()
    real = np.mean(work.batch.target[:, 1] > 0)
    assert 0.7 * real < counts.flops / sum(kernel.flops for kernel in kernels) < 1


def test_the_arms_are_static_attention_and_each_budget_in_each_scope():
    found = arms(load_config("minutes"), [0.25, 0.5], ["encoder", "all"])
    settings = [(c.allocation.policy, c.allocation.scope, c.budget) for c in found.values()]
    assert settings[:3] == [
        ("static", "encoder", 1),
        ("dhaa", "encoder", 0.25),
        ("dhaa", "encoder", 0.5),
    ]
    assert list(found)[-1] == "DHAA, all, budget 0.5"
    assert list(arms(load_config("en-es"), [], [])) == ["static", "DHAA, blocks, elastic"]


@pytest.mark.slow
@pytest.mark.parametrize("data", [(), ("--data", "demo:")])
def test_training_is_timed_with_static_attention_and_with_dhaa(dhaa, tmp_path, data):
    flags = "--rounds", 2, "--steps", 4, "--json", "--png", tmp_path / "a.png"
    status, out, _ = dhaa("bench", "train", *SMALL, *data, *flags)
    static, dynamic = json.loads(out)["rows"]
    assert (status, static["compilations"], dynamic["compilations"]) == (0, 1, 2)
    assert (static["head_share"], dynamic["head_share"]) == pytest.approx((1, 0.75), abs=0.1)
    for row in static, dynamic:
        assert min(row["tokens_per_second"]["low"], row["mfu"], row["peak_gigabytes"]) > 0
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_layer_has_a_row_for_each_case_pass_and_form(dhaa, tmp_path):
    sizes = "--width", 16, "--heads", 4, "--length", 8, "--batch", 32, "--budget", "0.25,0.5"
    status, out, _ = dhaa("bench", "layer", *sizes, "--json", "--png", tmp_path / "a.png")
    rows = json.loads(out)["rows"]
    assert [(row["budget"], row["pass"], row["layer"]) for row in rows] == [
        (budget, direction, layer)
        for budget in (0.25, 0.5)
        for direction in ("forward", "forward and backward")
        for layer in ("Flax", "narrow", "masked", "fast path")
    ]
    assert (status, {row["relative_time"]["median"] for row in rows[::4]}) == (0, {1})
    assert min(min(row["milliseconds"], row["peak_gigabytes"]) for row in rows) > 0


@pytest.mark.slow
@pytest.mark.usefixtures("on_a_gpu")
@pytest.mark.parametrize("causal", [False, True])
def test_at_budget_one_every_form_of_the_layer_computes_the_same(causal, monkeypatch):
    monkeypatch.setattr(layer, "cudnn_attention", jax.nn.dot_product_attention)
    case = layer.Case(16, 2, 4, 8, 1.0, "bfloat16", causal)
    found = layer.programs(case, jax.devices(), True, silent)
    outputs = [run(*given[0])[0] for row, run, given in found if row["pass"] == "forward"]
    assert len(outputs) == 8
    assert_close([y.astype(float) for y in outputs], [outputs[0].astype(float)] * 8, 0.05)


@pytest.mark.slow
def test_the_host_s_batches_are_timed_for_each_number_of_workers(dhaa, tmp_path):
    data = write_pairs(tmp_path / "d.tsv", demo_pairs(200))
    report = json.loads(dhaa("bench", "data", data, "--workers", "1,2", "--rounds", 1, "--json")[1])
    assert "200 pairs" in report["title"]
    assert [row["workers"] for row in report["rows"]] == [1, 2]
    assert min(row["tokens_per_second"]["low"] for row in report["rows"]) > 0


def test_translation_has_a_row_for_each_beam_and_budget(dhaa, trained, tmp_path):
    def run(model, *flags):
        return dhaa("bench", "translate", model, *flags, "--engine", "native", "--rounds", 1)[1]

    sweep = "--beam", "1,2", "--budget", 0.5, "--budget", 1, "--lines", 5, "--json"
    report = json.loads(run("en-es", *sweep))
    settings = [(row["beam"], row["budget"]) for row in report["rows"]]
    assert settings == [(1, 0.5), (1, 1), (2, 0.5), (2, 1)]
    assert "40 lines of its test split" in run(trained)
    assert "7 lines of p.tsv" in run(trained, write_pairs(tmp_path / "p.tsv", demo_pairs(7)))
    (tmp_path / "text").write_text("The cat.\n\nThe red dog.\n")
    assert "2 lines of text" in run(trained, tmp_path / "text")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --compile-for a100:8", "expected h100:N"),
        ("train --compile-for h100:0", "expected h100:N"),
        ("train --compile-for h100:8", "pip install 'dhaa-jax[estimate]'"),
        ("train --budget 0.1", "budget must be from 0.25"),
        ("train --budget half", "not a valid float"),
        ("train --png notes.txt", "ends in .png"),
        ("train --set train.batch_tokens=1000000000", "GB of memory"),
        ("layer --width 100", "does not divide into 8 heads"),
        ("layer --budget 0.5,nan", "--budget must be from 0.25"),
        ("layer --length 1000000", "lower --batch"),
        ("layer --batch 0", "not in the range"),
        ("translate en-es --beam 0", "beam must be"),
        ("translate en-es missing.txt", "missing.txt"),
        ("translate SPANISH", "does not read English"),
    ],
)
def test_bad_input_is_refused(dhaa, model, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setattr(estimate, "find_spec", lambda _: None)
    export_model(replace(model, languages=Languages(("es", "en"), "es")), tmp_path / "SPANISH")
    monkeypatch.chdir(tmp_path)
    status, out, err = dhaa("bench", *arguments.split())
    assert (status > 0, out) == (True, "")
    assert message in err
