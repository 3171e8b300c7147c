"""An imported model that `dhaa dial` has pruned: its speed in each engine, and its budgets."""

from argparse import Namespace
from typing import Any

import numpy as np

from benchmarks.engine import whole_sentences
from benchmarks.harness import Side, compare, running
from benchmarks.peer import one_call, scored
from dhaa_jax.algorithm.allocation import allocate_heads, weighted_quantiles
from dhaa_jax.algorithm.budget import thresholds_for
from dhaa_jax.data.batching.encoding import encode_pairs
from dhaa_jax.data.corpus.pair_file import Pair
from dhaa_jax.model.allocation import complexities, variances
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.training.evaluation.scores import bleu_of_each
from dhaa_jax.translation.translator import Translator

_TIMED, _DRAWS = 200, 5
_BUDGETS = 0.5, 0.625, 0.75, 0.875


def _engines(name: str, pairs: list[Pair]) -> dict[str, Any]:
    """Time greedy search. transformers is first, so that it is the reference for agreement."""
    model = open_model(name)
    assert model.provenance.origin
    sides = {
        "transformers": Side(
            "transformers_translation",
            model=model.provenance.origin.source,
            revision=model.provenance.origin.revision,
            prefix="".join(model.vocabulary.pieces()[i] for i in model.spec.prefix)
            .replace("▁", " ")
            .strip(),
            length_ratio=model.limits.length_ratio,
        ),
        "JAX": Side("dhaa_translation", model=name, engine="jax"),
        "native": Side("dhaa_translation", model=name),
    }
    with running(sides):
        return scored(compare(sides, 1, calls=one_call(pairs), beam=1), pairs)


def _budgets(name: str, pairs: list[Pair], rounds: int) -> dict[str, Any]:
    sides = {
        f"{budget:g}": Side("dhaa_translation", model=name, budget=budget)
        for budget in (1, *reversed(_BUDGETS))
    }
    with running(sides):
        calls = one_call(pairs)
        return scored(compare(sides, rounds, calls=calls, beam=1), pairs)


def _allocations(name: str, pairs: list[Pair]) -> dict[str, dict[str, float]]:
    """Score each budget when the larger tier is given by complexity, by length or by chance."""
    translator, (lines, references) = Translator.load(name), zip(*pairs, strict=True)
    tiers = (model := open_model(name)).spec.tiers
    texts = {heads: translator.translate(lines, beam=1, heads=heads, plain=True) for heads in tiers}
    sources = encode_pairs(pairs, model.vocabulary).sources
    orders = {
        "complexity": [complexities(model, variances(model, sources), sources)],
        "length": [sources.lengths + sources.hashes(0)],
        "chance": [sources.hashes(seed) for seed in range(_DRAWS)],
    }

    def chosen(scores: np.ndarray, budget: float) -> list[str]:
        thresholds = thresholds_for(
            weighted_quantiles(scores, sources.lengths), budget, tiers, True
        )
        heads = np.asarray(allocate_heads(scores, thresholds, tiers)).tolist()
        return [texts[count][i] for i, count in enumerate(heads)]

    return {
        f"{budget:g}": {
            way: float(np.mean(bleu_of_each([chosen(s, budget) for s in draws], list(references))))
            for way, draws in orders.items()
        }
        for budget in (1, *reversed(_BUDGETS))
    }


def pretrained(options: Namespace) -> dict[str, Any]:
    """Measure speeds on the first 200 sentences, and each budget's BLEU on all sentences."""
    name, data = options.pretrained
    pairs = whole_sentences(name, data)
    timed = pairs[:_TIMED]
    return {
        "sentences": len(pairs),
        "engines": _engines(name, timed),
        # More rounds, since neighbouring budgets differ in speed by less than the machine drifts.
        "budgets": _budgets(name, timed, 3 * options.rounds),
        "allocations": _allocations(name, pairs),
    }
