"""`dhaa bench translate`: a model's speed with each engine, beam and budget."""

import warnings
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from itertools import islice, product
from pathlib import Path

from dhaa_jax.data.corpus.readers import read_corpus, source_lines
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.errors import DhaaError, DhaaWarning
from dhaa_jax.experiments.bench.harness import speeds, timed
from dhaa_jax.experiments.bench.report import Report
from dhaa_jax.model.model import Model
from dhaa_jax.runtime import Progress
from dhaa_jax.storage.lookup import find_model, is_run, open_model
from dhaa_jax.storage.run_folder import RunFolder
from dhaa_jax.translation.options import Request, make_request
from dhaa_jax.translation.pipeline import Pipeline


def _text(name: str, model: Model, file: str | None, most: int) -> tuple[str, list[str]]:
    """The lines to translate, and what they are."""
    if file:
        lines = source_lines(file, "utf-8", most)
        if lines is None:
            corpus = read_corpus(file)
            corpus.orient(model.languages.names)
            lines = [source for source, _ in islice(corpus.pairs, most)]
        return Path(file).name, lines
    if is_run(folder := find_model(name)) and RunFolder(folder).held_out("test").exists():
        return "its test split", [s for s, _ in RunFolder(folder).held_out_pairs("test")[:most]]
    if model.languages.source not in (None, "en"):
        raise DhaaError(f"{name} does not read English, so give it a FILE of its source language")
    return "made-up English", [source for source, _ in demo_pairs(most)]


def _translate(pipeline: Pipeline, lines: list[str], request: Request) -> list[str]:
    return pipeline.run(lines, request).texts()


def measure(
    name: str,
    file: str | None,
    engine: Sequence[str],
    beam: Sequence[int],
    budget: Sequence[float],
    lines: int,
    threads: int | None,
    rounds: int,
    progress: Progress,
) -> Report:
    """Time one call that translates the first `lines` lines, for each combination of settings.

    The defaults are every engine that can run the model, greedy search and the model's beam, and
    the model's budget, with half the heads as well if it was trained for several budgets.
    """
    model = open_model(name)
    native = ["native"] if find_spec("_dhaa_native") and not model.spec.router else []
    half = [max(0.5, model.spec.lowest_budget)] if model.allocation.elastic else []
    beams = beam or sorted({1, model.search.beam})
    budgets = budget or [model.allocation.budget, *half]
    with warnings.catch_warnings(action="ignore", category=DhaaWarning):  # They are about quality.
        requests = {
            (width, share): make_request(model, beam=width, budget=share)
            for width, share in product(beams, budgets)
        }
    source, text = _text(name, model, file, lines)
    pipelines = {each: Pipeline(model, each, threads) for each in engine or [*native, "jax"]}
    contenders = {
        (each, *search): timed(partial(_translate, pipeline, text, request), len(text))
        for each, pipeline in pipelines.items()
        for search, request in requests.items()
    }
    rows = [
        dict(zip(("engine", "beam", "budget"), settings, strict=True))
        | {"sentences_per_second": result["rate"], "relative_time": result["speed_of_first"]}
        | {"compile_seconds": result["warm_up_seconds"]}
        for settings, result in speeds(contenders, rounds, progress).items()
    ]
    words = sum(len(line.split()) for line in text) / len(text)
    title = f"Translating {len(text):,} lines of {source} with {name}; {words:.1f} words a line"
    note = (
        f"Medians and ranges of {rounds} rounds, in which a line counts as a sentence. Compiling "
        "is the time by which the first call was longer, and is left out of the rest."
    )
    return Report(title, rows, "sentences_per_second", note)
