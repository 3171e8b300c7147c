import csv
import json
import re
import shutil
import signal
import threading
import time
import warnings
from collections import Counter
from functools import partial

import numpy as np
import pytest

from dhaa_jax import DhaaError
from dhaa_jax.data.batching.batches import BatchPlan
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.experiments.study.design import load_study, runs_of
from dhaa_jax.experiments.study.findings import bootstrap, verdicts
from dhaa_jax.experiments.study.measure import measure_dial, time_arms, time_dial
from dhaa_jax.experiments.study.own_corpus import with_corpus
from dhaa_jax.experiments.study.report import dial_table, table
from dhaa_jax.experiments.study.results import Block
from dhaa_jax.model.settings.loading import dump_config
from dhaa_jax.model.settings.schema import flatten
from dhaa_jax.training.callbacks import Callbacks
from dhaa_jax.training.evaluation.scores import score_text, sentence_statistics
from dhaa_jax.training.evaluation.timing import Stopped, time_alternately
from dhaa_jax.translation.pipeline import Pipeline
from tests.helpers import SMALL, contents, finish, small_config, spawn, variant, write_pairs


def test_the_preset_holds_its_experiments_and_arms_differ_in_allocation_alone():
    runs = list(runs_of(load_study("study")))
    sizes = {"paper": 4, "folds": 20, "arms": 24, "raw-score": 12}
    assert Counter(run.experiment for run in runs) == sizes
    assert len({run.name for run in runs}) == 60
    raw = {run.experiment for run in runs if not run.config.allocation.normalise}
    assert raw == {"paper", "raw-score"}
    shared = {}
    for run in runs:
        rest = {
            k: v
            for k, v in flatten(run.config).items()
            if not k.startswith(("allocation", "train.elastic"))
        }
        assert shared.setdefault((run.experiment, run.corpus, run.unit), rest) == rest
    budgets = {run.arm: run.config.budget for run in runs if run.experiment == "arms"}
    assert (budgets.pop("static"), set(budgets.values())) == (1, {0.5})
    assert {run.arm for run in runs if run.config.train.elastic} == {"elastic-blocks"}
    narrow = next(run.config for run in runs if run.arm == "narrow-all")
    assert narrow.tiers == (4, 8)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"experiments.arms.arms": ["best"]}, "experiments.arms.arms.0"),
        ({"experiments.arms.seeds": [1, 1]}, "twice"),
        ({"experiments.arms.corpora": ["Klingon"]}, "not among the corpora"),
        ({"corpora": {"../up": "demo:"}}, "corpora"),
        ({"experiments.arms.set": {"allocation.budget": 0.6}}, "whole number"),
        ({"experiments.arms.set": {"train.patience": 2}}, "unequal steps"),
    ],
)
def test_a_bad_study_is_refused_by_name(overrides, message):
    with pytest.raises(DhaaError, match=message):
        list(runs_of(load_study("study-demo", overrides)))


@pytest.mark.parametrize(
    ("gains", "verdict", "on_loss"),
    [
        ([3.0, 3.2, 2.9], "reproduced", "not reproduced"),
        ([-3.0, -3.2, -2.9], "not reproduced", "reproduced"),
        ([3.0, -1.0, 2.0], "not reproduced", "not reproduced"),
        ([3.0], "too few runs for a test", "too few runs for a test"),
    ],
)
def test_verdicts_follow_the_results(gains, verdict, on_loss):
    metrics = "bleu", "f1", "precision", "recall", "accuracy", "loss", "flop_share"
    results = {
        arm: {
            f"seed{i}": {"scores": dict.fromkeys(metrics, 30 + i + share * gain)}
            for i, gain in enumerate(gains)
        }
        for arm, share in (("static", 0), ("dhaa-encoder", 1))
    }
    times = {"static": {"seconds": [1.0, 1.1, 1.2]}, "dhaa-encoder": {"seconds": [0.8, 0.9, 0.95]}}
    block = Block(list(runs_of(load_study("study-demo"))), results, {"times": times})
    found = {claim: verdict for _, claim, verdict, _ in verdicts(block, bootstrap(block))}
    assert (found["higher BLEU"], found["lower loss"]) == (verdict, on_loss)
    assert found["less processing time"] == "reproduced"
    assert found["lower resource use"] == "not testable as stated"


def test_an_arm_with_one_run_is_judged_by_the_bootstrap_while_others_have_more():
    metrics = "bleu", "f1", "precision", "recall", "accuracy", "loss", "flop_share"
    references = [target for _, target in demo_pairs(30)]

    def run(texts, score):
        rows = sentence_statistics(texts, references)
        counts = ";".join(" ".join(map(str, row)) for row in rows)
        return {"scores": dict.fromkeys(metrics, score), "sentences": counts}

    bad = references[::-1]
    results = {
        "static": {"seed0": run(bad, 1), "seed1": run(bad, 2)},
        "dhaa-encoder": {"seed0": run(references, 100)},
        "dhaa-all": {"seed0": run(bad, 1), "seed1": run(bad, 3)},
    }
    block = Block(list(runs_of(load_study("study-demo"))), results, None)
    found = {
        arm: rest
        for arm, claim, *rest in verdicts(block, bootstrap(block))
        if claim == "higher BLEU"
    }
    assert found["dhaa-encoder"][0] == "reproduced"
    assert "bootstrap" in found["dhaa-encoder"][1]
    assert "t-test" in found["dhaa-all"][1]


@pytest.mark.slow
def test_the_dial_is_scored_at_each_budget_beside_one_head_count(model):
    elastic = Pipeline(variant(model, {"train.elastic": True, "search.beam": 1}), "jax")
    pairs = demo_pairs(40)
    dial = measure_dial(elastic, pairs, rounds=1)
    assert [point["budget"] for point in dial] == [0.5, 0.75, 1]
    sources, references = map(list, zip(*pairs, strict=True))
    for heads, point in enumerate(dial, 2):
        for way, options in (("allocated", {"budget": heads / 4}), ("uniform", {"heads": heads})):
            with warnings.catch_warnings(action="ignore"):
                records = elastic.records(sources, plain=True, **options)
            sentences = [record["sentences"][0] for record in records]
            used = np.average(
                [s["heads"] for s in sentences], weights=[s["tokens"] for s in sentences]
            )
            assert point[way]["head_share"] == pytest.approx(used / 4)
            assert (
                point[way]["chrf"] == score_text([r["text"] for r in records], references)["chrf"]
            )
    assert dial[1]["allocated"]["head_share"] != dial[1]["uniform"]["head_share"]
    assert f"| 0.75 | {dial[1]['allocated']['bleu']:.2f} |" in dial_table([dial, dial])


def test_a_time_share_is_the_median_of_each_round_s_own_ratio(model, monkeypatch):
    seconds = {0.5: [1, 6, 2], 0.75: [3, 3, 3], 1: [2, 8, 10]}

    def clock(tasks, *_):
        return {request: {"seconds": seconds[request.budget]} for request in tasks}

    monkeypatch.setattr("dhaa_jax.experiments.study.measure.time_alternately", clock)
    times = time_dial(Pipeline(model, "jax"), [], 3)
    assert [point["allocated"]["time_share"] for point in times] == [0.5, 0.375, 1]


def test_the_timing_jobs_times_replace_those_of_the_runs():
    def point(seconds, **scores):
        return {way: {"seconds": seconds, **scores} for way in ("allocated", "uniform")}

    units = {f"seed{i}": {"dial": [{"budget": 1} | point(9, bleu=i)]} for i in range(2)}
    results = {"static": {"seed0": {}}, "elastic-all": units}
    assert Block([], results, None).dials == {"elastic-all": [u["dial"] for u in units.values()]}
    timed = Block([], results, {"dials": {"elastic-all": [point(2)]}})
    assert timed.dials == {"elastic-all": [[{"budget": 1} | point(2, bleu=i)] for i in range(2)]}


def test_tasks_run_in_alternating_order_and_can_be_stopped():
    calls, stop = [], threading.Event()
    times = time_alternately({name: partial(calls.append, name) for name in "ab"}, 2)
    assert ("".join(calls), len(times["a"]["seconds"])) == ("abbaab", 2)
    with pytest.raises(Stopped):
        time_alternately({"a": stop.set, "b": partial(calls.append, "late")}, 1, stop)
    assert "late" not in calls


@pytest.mark.slow
def test_timed_rounds_repeat_the_warm_up_and_include_translating(trained, monkeypatch):
    build, built = BatchPlan.build, []

    def watched(plan, *arguments):
        built.append((plan.tier, plan.row_count, plan.members.tolist()))
        return build(plan, *arguments)

    monkeypatch.setattr(BatchPlan, "build", watched)
    configs = {"dhaa-encoder": small_config({"train.batch_pairs": 2, "data.sample": 200})}
    times = time_arms(configs, {"dhaa-encoder": trained}, Callbacks())["times"]["dhaa-encoder"]
    assert len(times["seconds"]) == len(times["translate_seconds"]) == 5
    assert built == 6 * built[: len(built) // 6] != []


def test_text_in_a_table_stays_text():
    assert table(["a"], [["x|y\n<b>*"]]).splitlines()[-1] == r"| x\|y \<b\>\* |"


@pytest.mark.slow
def test_a_job_that_fails_ends_the_study_with_its_cause(dhaa, tmp_path):
    missing = f"corpora.synthetic={tmp_path / 'missing.tsv'}"
    status, _, err = dhaa(
        "study", "--config", "study-demo", "--out", tmp_path / "out", "--set", missing, "--jobs", 2
    )
    assert (status, "missing.tsv: No such file" in err) == (1, True)
    assert not (tmp_path / "out" / "results").exists()


@pytest.mark.slow
def test_a_study_stops_resumes_without_its_models_and_reports(dhaa, tmp_path):
    settings = SMALL | {
        "allocation.budget": 0.5,
        "data.sample": 200,
        "train.batch_pairs": 6,
        "search.beam": 1,
    }
    experiment = {"config": "demo", "arms": ["static", "dhaa-all"], "set": settings}
    study = {
        "corpora": {"English-Spanish": "demo:"},
        "experiments": {"cv": experiment | {"folds": 2}},
    }
    (tmp_path / "s.yaml").write_text(json.dumps(study))
    out = tmp_path / "out"
    command = "study", "--config", tmp_path / "s.yaml", "--out", out

    process = spawn(["-m", "dhaa_jax", *command])
    while process.poll() is None and not list(out.glob("results/*/*/*.json")):
        time.sleep(0.05)
    process.terminate()
    assert "resume" in finish(process, 128 + signal.SIGTERM)[1]
    assert re.search("[12] of 4 runs have finished", (out / "report.md").read_text("utf-8"))

    first = contents(out / "results")
    shutil.rmtree(out / "runs")
    assert dhaa(*command, "--jobs", 3)[0] == 0
    assert first.items() < contents(out / "results").items()
    rows = json.loads((out / "results.json").read_text())
    assert [(r["arm"], r["fold"], r["head_share"]) for r in rows] == [
        (arm, fold, share) for fold in (0, 1) for arm, share in (("static", 1), ("dhaa-all", 0.5))
    ]
    assert len({row["steps"] for row in rows}) == 1
    assert rows[0]["sentences"] + rows[2]["sentences"] == 200
    with (out / "results.csv").open() as file:
        assert [float(row["loss"]) for row in csv.DictReader(file)] == [r["loss"] for r in rows]
    report = (out / "report.md").read_text("utf-8")
    for part in (
        "4 of 4 runs",
        "28.3",
        "F(1, 1)",
        "of the training time",
        "not measured",
        "folds.png",
    ):
        assert part in report
    assert len(list(out.glob("*.png"))) == 4

    (out / "report.md").unlink()
    assert dhaa("study", "--out", out, "--report-only")[0] == 0
    assert (out / "report.md").read_text("utf-8") == report
    before = contents(out)
    assert "from other settings" in dhaa(*command, "--set", "experiments.cv.folds=3")[2]
    assert contents(out) == before


def test_a_study_of_a_user_s_corpus_is_sized_to_it_once(tmp_path):
    def begin(spec, overrides):
        study = with_corpus(load_study("study-table", overrides, out), str(spec), {}, out)
        return study, [run.config for run in runs_of(study)]

    data, out = write_pairs(tmp_path / "d.tsv", [("en", "es"), *demo_pairs(300)]), tmp_path / "out"
    study, (static, dynamic) = begin(data, {"experiments.table.set.model.width": 32})
    assert study.corpora == {"en-es": str(data)}
    assert (static.model, static.train) == (dynamic.model, dynamic.train)
    assert (static.model.width, static.model.ff_width) == (32, 64)
    assert (static.budget, dynamic.budget, dynamic.allocation.fast_path) == (1, 0.6, True)
    assert static.train.epochs > 20
    (out / "results").mkdir(parents=True)
    (out / "study.yaml").write_text(dump_config(study))
    data.unlink()
    assert begin(data, {})[1] == [static, dynamic]
    with pytest.raises(DhaaError, match="other data"):
        begin("demo:", {})


@pytest.mark.slow
def test_a_user_s_corpus_gets_the_paper_s_second_table(dhaa, tmp_path):
    data, out = write_pairs(tmp_path / "d.tsv", demo_pairs(100)), tmp_path / "out"
    settings = SMALL | {"allocation.budget": 0.5, "search.beam": 1, "train.epochs": 1}
    flags = [f"--set=experiments.table.set.{key}={value}" for key, value in settings.items()]
    status, table, _ = dhaa("study", "--data", data, "--out", out, "--jobs", 2, *flags)
    header, *rows = (re.split("  +", line) for line in table.splitlines())
    assert (status, header[3:7]) == (0, ["BLEU", "F1", "precision", "recall"])
    for row, result in zip(rows, json.loads((out / "results.json").read_text()), strict=True):
        scores = (f"{result[name]:.1f}" for name in ("bleu", "f1", "precision", "recall"))
        assert row[2:7] == [result["arm"], *scores]
        assert f"| {' | '.join(row)} |" in (out / "report.md").read_text("utf-8")
    assert float(rows[1][-1]) < float(rows[0][-1]) == 100
