"""Helpers for comparing with CTranslate2: exporting a model, tuning the peer, and scoring."""

import tempfile
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import Any

from benchmarks.harness import Side, fastest_of, running
from dhaa_jax.data.corpus.pair_file import Pair
from dhaa_jax.experiments.bench.harness import speeds
from dhaa_jax.storage.convert.to_ctranslate2 import export_ctranslate2
from dhaa_jax.storage.lookup import find_model, open_model
from dhaa_jax.training.evaluation.report import pairs_to_score
from dhaa_jax.training.evaluation.scores import score_text

BATCHES = 16, 32, 64, 128


def held_out(options: Namespace, split: str) -> list[Pair]:
    """A split of the corpus that the model trained on."""
    model = options.model
    return pairs_to_score(find_model(model), open_model(model), {"source": options.data}, split)[1]


def one_call(pairs: list[Pair]) -> list[list[str]]:
    """The `calls` of a side that translates all the sources at once."""
    return [[source for source, _ in pairs]]


@contextmanager
def exported(name: str) -> Iterator[dict[str, Any]]:
    """Export a model with all its heads, and yield the settings of a CTranslate2 side."""
    model = open_model(name)
    with tempfile.TemporaryDirectory() as folder:
        export_ctranslate2(model, model.spec.heads, Path(folder), "int8")
        yield {"model": folder, "length_ratio": model.limits.length_ratio}


def fastest(
    export: dict[str, Any], cores: int, calls: list[list[str]], beam: int
) -> dict[str, Any]:
    """Add to `export` the batch size, matmul backend and threading that run `calls` fastest."""
    # A third of the text is enough to tell the candidates apart.
    calls = [calls[0][::3]] if len(calls) == 1 else calls[::3]

    def best(candidates: list[dict[str, Any]]) -> dict[str, Any]:
        sides = [Side("ctranslate2_translation", cores=cores, **c) for c in candidates]
        return candidates[fastest_of(sides, calls=calls, beam=beam)]

    ways = product((False, True), {False, cores > 1})
    way = best([export | {"batch": 64, "mkl": mkl, "split": split} for mkl, split in ways])
    return way if len(calls[0]) == 1 else best([way | {"batch": batch} for batch in BATCHES])


def scored(results: dict[str, dict[str, Any]], pairs: list[Pair]) -> dict[str, Any]:
    """Replace each side's texts with their BLEU, word count and agreement with the first side."""
    texts = {name: result.pop("texts")[: len(pairs)] for name, result in results.items()}
    first = next(iter(texts.values()))
    for name, lines in texts.items():
        results[name] |= {
            "bleu": score_text(lines, [target for _, target in pairs])["bleu"],
            "words": sum(len(text.split()) for text in lines),
            "same_as_first": sum(map(str.__eq__, lines, first)) / len(lines),
        }
    return results


def compare_on_new_text(
    sides: Mapping[str, Side], rounds: int, pairs: list[Pair], singly: bool = False, **request: Any
) -> dict[str, Any]:
    """Time and score the sides. Each round has its own share of the pairs, so no cache has seen it.

    A round is one call or, if `singly`, one call for each sentence.
    """
    shares = [pairs[start :: rounds + 1] for start in range(rounds + 1)]
    texts: dict[str, list[str]] = {name: [] for name in sides}

    def translate(name: str, remaining: Iterator[list[Pair]]) -> dict[str, Any]:
        sources = [source for source, _ in next(remaining)]
        result = sides[name].run(calls=[[s] for s in sources] if singly else [sources], **request)
        texts[name] += result["texts"]
        return result | {"texts": texts[name], "versions": sides[name].versions}

    with running(sides):
        results = speeds({name: partial(translate, name, iter(shares)) for name in sides}, rounds)
    return scored(results, list(chain(*shares)))
