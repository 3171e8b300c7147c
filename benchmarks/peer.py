"""A model's pairs, its CTranslate2 twin at that library's fastest settings, and scoring sides."""

import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.harness import Side, compare, running
from dhaa_jax.convert.to_ctranslate2 import export_ctranslate2
from dhaa_jax.corpus.pair_file import Pair
from dhaa_jax.evaluation.pairs import pairs_to_score
from dhaa_jax.evaluation.scores import score_text
from dhaa_jax.storage.lookup import find_model, open_model

BATCHES = 16, 32, 64, 128


def held_out(options: Namespace, split: str) -> list[Pair]:
    """A split of the corpus that the model trained on."""
    model = options.model
    return pairs_to_score(find_model(model), open_model(model), {"source": options.data}, split)[1]


@contextmanager
def exported(name: str) -> Iterator[dict[str, Any]]:
    """What a CTranslate2 side needs to run the model with all heads."""
    model = open_model(name)
    with tempfile.TemporaryDirectory() as folder:
        export_ctranslate2(model, model.spec.heads, Path(folder), "int8")
        yield {"model": folder, "length_ratio": model.limits.length_ratio}


def fastest(
    export: dict[str, Any], cores: int, calls: list[list[str]], beam: int
) -> dict[str, Any]:
    """`export` with the batch size, products and use of cores that do these calls soonest."""
    # A third of the text tells them apart.
    calls = [calls[0][::3]] if len(calls) == 1 else calls[::3]

    def best(candidates: list[dict[str, Any]]) -> dict[str, Any]:
        sides = {
            str(i): Side("ctranslate2_translation", cores=cores, **c)
            for i, c in enumerate(candidates)
        }
        with running(sides):
            trial = compare(sides, 1, calls=calls, beam=beam)
        return candidates[int(max(trial, key=lambda i: trial[i]["rate"]["median"]))]

    ways = product((False, True), {False, cores > 1})
    way = best([export | {"batch": 64, "mkl": mkl, "split": split} for mkl, split in ways])
    return way if len(calls[0]) == 1 else best([way | {"batch": batch} for batch in BATCHES])


def scored(results: dict[str, dict[str, Any]], pairs: list[Pair]) -> dict[str, Any]:
    """Swap each side's texts for their BLEU, their length, and how many equal the first side's."""
    texts = {name: result.pop("texts")[: len(pairs)] for name, result in results.items()}
    first = next(iter(texts.values()))
    for name, own in texts.items():
        results[name] |= {
            "bleu": score_text(own, [target for _, target in pairs])["bleu"],
            "words": sum(len(text.split()) for text in own),
            "same_as_first": sum(map(str.__eq__, own, first)) / len(own),
        }
    return results
