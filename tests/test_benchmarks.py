"""The benchmarks still run, at sizes that measure nothing."""

import gzip
import json
import shutil
from argparse import Namespace

import pytest

from benchmarks import commands, engine, harness, peer, presets, server
from benchmarks.__main__ import BENCHMARKS, run
from benchmarks.report import pages_of, write_report
from benchmarks.time_to_quality import until_reached
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from tests.helpers import ROOT, finish, spawn, write_pairs


@pytest.fixture
def options(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(harness, "JAX_SETTINGS", {})
    for module, name, value in (
        (commands, "_COPIES", (1,)),
        (engine, "SEARCHES", {"greedy": 1}),
        (presets, "PEER_BEAMS", (1,)),
        (peer, "BATCHES", (64,)),
        (server, "_SECONDS", 0.1),
    ):
        monkeypatch.setattr(module, name, value)
    data, model = str(write_pairs(tmp_path / "d.tsv", demo_pairs(30))), str(trained)
    with gzip.open(tmp_path / "en-es.tsv.gz", "wt", encoding="utf-8") as stream:
        stream.writelines(f"{source}\t{target}\n" for source, target in demo_pairs(30))
    return Namespace(
        rounds=1,
        cores=[1],
        dtype="float32",
        data=data,
        news=data,
        messages=None,
        dictionaries=None,
        tagged=None,
        programs=None,
        also=None,
        imported=None,
        replay=tmp_path,
        model=model,
    )


def figures(results):
    """Every time, size or BLEU."""
    for key, value in results.items():
        if key in ("seconds", "peak_mb", "handled", "lines"):
            yield value["median"] if isinstance(value, dict) else value
        elif isinstance(value, dict):
            yield from figures(value)


# Those left out need PyTorch, Bergamot or minutes of training, or repeat what is measured here or
# in tests/algorithm.
_LEFT_OUT = {
    *("layer-costs", "training", "pruned", "time-to-quality", "warm-start"),
    *("bergamot", "imported", "imported-search"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({*BENCHMARKS} - _LEFT_OUT))
def test_a_benchmark_runs(name, options):
    if name == "server":
        options.model = "en-es"  # which has speed presets
    results = json.loads(json.dumps(run(name, options)))
    assert min(figures(results)) > 0


@pytest.mark.parametrize("first", [1, 7])
def test_the_time_to_quality_is_found_from_either_side(first):
    found = until_reached(lambda minutes: {"seconds": 60 * minutes, "bleu": 10 * minutes}, first)
    assert found["seconds"] == pytest.approx(180)


def test_the_manual_s_tables_are_those_of_the_stored_results(tmp_path):
    shutil.copy(ROOT / "README.md", tmp_path)
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    write_report(ROOT / "benchmarks" / "results" / "float32", tmp_path)
    for written, kept in zip(pages_of(tmp_path), pages_of(ROOT), strict=True):
        assert written.read_bytes() == kept.read_bytes()


WITHOUT_TEST_DEPENDENCIES = """
import runpy, sys
sys.modules.update(dict.fromkeys(["polib", "pytest", "hypothesis", "tests", "docx", "starlette"]))
runpy.run_module("benchmarks", run_name="__main__")
"""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["bergamot"], "needs --bergamot and --news"), (["news", "--news", "no.tsv"], "no.tsv")],
)
def test_a_missing_input_is_named_and_starting_needs_no_test_dependency(arguments, message):
    assert message in finish(spawn(["-c", WITHOUT_TEST_DEPENDENCIES, *arguments]), 1)[1]
