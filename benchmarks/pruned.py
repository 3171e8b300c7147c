"""An imported model that `dhaa dial` has pruned: the speed and BLEU of its budgets."""

from argparse import Namespace
from typing import Any

import numpy as np

from benchmarks.engine import whole_sentences
from benchmarks.harness import Side
from benchmarks.peer import compare_on_new_text
from dhaa_jax.algorithm.allocation import allocate_heads, weighted_quantiles
from dhaa_jax.algorithm.budget import thresholds_for
from dhaa_jax.data.batching.encoding import encode_pairs
from dhaa_jax.data.corpus.pair_file import Pair
from dhaa_jax.model.allocation import complexities, variances
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.training.evaluation.scores import bleu_of_each
from dhaa_jax.translation.translator import Translator

_TIMED, _DRAWS = 300, 5
_BUDGETS = 1, 0.875, 0.75, 0.625, 0.5


def _allocations(name: str, pairs: list[Pair], budgets: list[float]) -> dict[str, dict[str, float]]:
    """Score each budget when the larger tier is given by complexity, by length or by chance."""
    translator, (lines, references) = Translator.load(name), zip(*pairs, strict=True)
    tiers = (model := open_model(name)).spec.tiers
    texts = {heads: translator.translate(lines, beam=1, heads=heads) for heads in tiers}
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
        for budget in budgets
    }


def pruned(options: Namespace) -> dict[str, Any]:
    """Time each budget on the first sentences, and score it on all. The search is greedy."""
    name, data = options.pruned
    pairs, spec = whole_sentences(name, data), open_model(name).spec
    budgets = [budget for budget in _BUDGETS if budget * spec.heads >= spec.tiers[0]]
    sides = {f"{b:g}": Side("dhaa_translation", cores=1, model=name, budget=b) for b in budgets}
    return {
        "sentences": len(pairs),
        "budgets": compare_on_new_text(sides, options.rounds, pairs[:_TIMED], beam=1),
        "allocations": _allocations(name, pairs, budgets),
    }
