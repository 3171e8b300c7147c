"""Arms as any settings, the pairs that are tested, and the routing experiment's design."""

import json
from collections import Counter

import pytest

from dhaa_jax import DhaaError
from dhaa_jax.experiments.study.design import default_comparisons, jobs_of, load_study, runs_of
from dhaa_jax.experiments.study.findings import compare
from dhaa_jax.experiments.study.results import load_blocks, store, stored
from dhaa_jax.model.settings.schema import flatten
from tests.helpers import ROOT, SMALL

ARMS = {
    "adam": {"train.optimiser": "adamw", "allocation.policy": "static", "train.batch_pairs": 9},
    "rising": {"allocation": {"scope": "blocks", "layer_budgets": [0.5, 1.0]}},
}


def demo_study(arms=ARMS, **experiment):
    names = {"arms": ["static", "shuffled-blocks", "dhaa-all", *arms]}
    overrides = {f"experiments.arms.{key}": value for key, value in (names | experiment).items()}
    return load_study("study-demo", {"arms": arms} | overrides)


def test_an_arm_changes_its_settings_and_no_others():
    runs = [run for run in runs_of(demo_study()) if run.experiment == "arms" and run.seed == 0]
    configs = {run.arm: flatten(run.config) for run in runs}
    changes = {key: x for key, x in configs["adam"].items() if x != configs["static"][key]}
    assert changes == {"train.optimiser": "adamw", "train.batch_pairs": 9}
    assert configs["rising"]["allocation.layer_budgets"] == [0.5, 1.0]
    pairs = default_comparisons(runs, list(configs))
    assert set(pairs) == {
        ("rising", "shuffled-blocks"),
        *((arm, "static") for arm in list(configs)[1:]),
    }


def test_only_the_listed_pairs_are_tested_and_a_result_keeps_its_split(tmp_path):
    study = demo_study(compare=[["adam", "rising"]], split="valid")
    jobs = [job for job in jobs_of(study) if job.name.startswith("arms") and not job.is_timing]
    for job in jobs:
        [run] = job.runs
        store(tmp_path, job, {"data": {}, "scores": {"bleu": len(run.arm) * (1 + run.seed)}})
    [found] = compare(next(load_blocks(study, tmp_path)), "bleu")
    assert found[:4] == ("adam", "rising", 2, -3)
    with pytest.raises(DhaaError, match="another split"):
        stored(tmp_path, next(jobs_of(demo_study())))


@pytest.mark.parametrize(
    ("arms", "experiment", "message"),
    [
        ({"mine": {"seed": 7}}, {}, "none may set seed"),
        ({"mine": {"data.sample": 500}}, {}, "none may set data.sample"),
        ({"mine": {"train.epoch": 1}}, {}, "arm mine: train: unknown key 'epoch'"),
        ({"narrow-all": {}}, {}, "built-in arm"),
        ({"Static": {}}, {}, "only in case"),
        ({"mine": {}}, {"compare": [["mine", "other"]]}, "not two of its arms"),
    ],
)
def test_an_arm_that_cannot_be_compared_is_refused(arms, experiment, message):
    with pytest.raises(DhaaError, match=message):
        list(runs_of(demo_study(arms, **experiment)))


def test_the_routing_experiment_s_arms_differ_in_allocation_alone():
    runs, shared = list(runs_of(load_study("study-routing"))), {}
    assert Counter(run.experiment for run in runs) == {
        "pilot": 6,
        "half": 21,
        "french": 9,
        "encoder": 12,
    }
    for run in runs:
        allocating = "allocation", "train.balance_loss"
        rest = {k: v for k, v in flatten(run.config).items() if not k.startswith(allocating)}
        assert shared.setdefault((run.corpus, run.unit, run.split), rest) == rest
        assert set(run.config.layer_budgets) == {1 if run.arm == "static" else 0.5}


@pytest.mark.slow
def test_the_example_policy_is_an_arm_of_a_study(dhaa, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr("dhaa_jax.algorithm.policies._allowed", {})
    monkeypatch.setattr(
        "dhaa_jax.experiments.study.runner.jobs_of", lambda study: [next(jobs_of(study))]
    )
    settings = SMALL | {"data.sample": 200, "train.batch_pairs": 6, "search.beam": 1}
    study = {
        "corpora": {"demo": "demo:"},
        "arms": {"entropy": {"allocation.policy": "examples.entropy_policy:entropy"}},
        "experiments": {"mine": {"config": "demo", "arms": ["entropy"], "set": settings}},
    }
    (tmp_path / "mine.yaml").write_text(json.dumps(study))
    assert dhaa("study", "--config", tmp_path / "mine.yaml", "--out", tmp_path / "out")[0] == 0
    [row] = json.loads((tmp_path / "out" / "results.json").read_text())
    assert (row["arm"], row["head_share"]) == ("entropy", pytest.approx(0.75, abs=0.15))
    assert "| entropy | 1 |" in (tmp_path / "out" / "report.md").read_text("utf-8")
