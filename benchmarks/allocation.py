"""How much a better choice of tiers could win, on the bundled model's validation split.

python -m benchmarks.allocation spa-eng.zip
"""

import sys
from argparse import Namespace
from functools import partial
from typing import Any

import jax
import numpy as np
import optax

from benchmarks.harness import ROOT
from benchmarks.peer import held_out
from benchmarks.report import fill_in
from dhaa_jax.algorithm.allocation import allocate_heads, weighted_quantiles
from dhaa_jax.algorithm.budget import thresholds_for
from dhaa_jax.batching.batches import Batch, plan_batches
from dhaa_jax.batching.encoding import EncodedPairs, encode_pairs
from dhaa_jax.evaluation.scores import score_text
from dhaa_jax.model.allocation import complexities, variances
from dhaa_jax.model.model import Model
from dhaa_jax.network.params import to_params
from dhaa_jax.network.transformer import Params, Transformer, source_and_target
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.study.markdown import table
from dhaa_jax.translation.translator import Translator

BUDGETS = 0.375, 0.5, 0.625, 0.75
_FOLDS = 5
_RIDGE = 1000.0


@partial(jax.jit, static_argnums=0)
def _token_losses(network: Transformer, params: Params, batch: Batch) -> Any:
    source, target = source_and_target(batch)
    logits = network.apply({"params": params}, source, target, batch.heads) @ params["embedding"].T
    return optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)


def _losses(model: Model, pairs: EncodedPairs, heads: int) -> np.ndarray:
    """Each reference's summed negative log-likelihood."""
    result, lengths = np.zeros(len(pairs)), (pairs.sources.lengths, pairs.targets.lengths)
    rng = np.random.RandomState(0)
    network, params = Transformer(model.spec), to_params(model.spec, model.weights)
    for plan in plan_batches(*lengths, np.full(len(pairs), heads), 1280, False, rng):
        batch = plan.build(pairs.sources, pairs.targets, 1, 0)
        real = np.asarray(_token_losses(network, params, batch))[batch.target[:, 1] > 0]
        result[plan.members] = np.add.reduceat(real, pairs.targets.take(plan.members).starts)
    return result


def _predicted(features: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Ridge regression, with each sentence predicted from the folds that it is not in."""
    x, result = (features - features.mean(0)) / features.std(0), np.zeros_like(values)
    for fold in range(_FOLDS):
        out = np.arange(len(x)) % _FOLDS == fold
        seen, mean = x[~out], values[~out].mean(0)
        gram = seen.T @ seen + _RIDGE * np.eye(x.shape[1])
        result[out] = mean + x[out] @ np.linalg.solve(gram, seen.T @ (values[~out] - mean))
    return result


def _cheapest(losses: np.ndarray, costs: np.ndarray, budget: float) -> np.ndarray:
    """The tier of each row that gives the least loss in all, found by setting a price on cost."""
    low, high = -100.0, 100.0
    for _ in range(60):
        price = (low + high) / 2
        chosen = (losses + price * costs).argmin(1)
        spent = costs[np.arange(len(costs)), chosen].sum() / costs[:, -1].sum()
        low, high = (price, high) if spent > budget else (low, price)
    return (losses + high * costs).argmin(1)


def main() -> None:
    """Score each way of choosing at each budget, and rewrite the table in docs/dial.md."""
    translator = Translator.load("en-es", engine="jax")
    pairs = held_out(Namespace(model="en-es", data=sys.argv[1]), "valid")
    tiers = (model := open_model("en-es")).spec.tiers
    encoded, (lines, references) = encode_pairs(pairs, model.vocabulary), zip(*pairs, strict=True)
    sources = encoded.sources
    texts = [translator.translate(lines, beam=1, heads=heads, plain=True) for heads in tiers]
    losses = np.stack([_losses(model, encoded, heads) for heads in tiers], 1)
    variance, length = variances(model, sources), sources.lengths[:, None]
    complexity = complexities(model, variance, sources)
    mean = np.add.reduceat(model.weights.embedding[sources.ids], sources.starts) / length
    features = np.column_stack([variance, length, complexity, mean])
    guessed = length * _predicted(features, (losses - losses[:, -1:]) / length)

    def ranked(scores: np.ndarray, adjacent: bool, budget: float) -> np.ndarray:
        quantiles = weighted_quantiles(scores, sources.lengths)
        heads = allocate_heads(scores, thresholds_for(quantiles, budget, tiers, adjacent), tiers)
        return np.searchsorted(tiers, heads)

    def cell(chosen: np.ndarray) -> str:
        bleu = score_text([texts[t][i] for i, t in enumerate(chosen)], list(references))
        loss = losses[np.arange(len(chosen)), chosen].sum() / len(encoded.targets.ids)
        return f"{bleu['bleu']:.1f} ({loss:.3f})"

    ways = {
        "the two nearest tiers, by C": partial(ranked, complexity, True),
        "the two nearest tiers, at random": partial(ranked, sources.hashes(0), True),
        "all four tiers, by C": partial(ranked, complexity, False),
        "by predicted benefit": partial(_cheapest, guessed, length * np.array(tiers)),
        "oracle": partial(_cheapest, losses, length * np.array(tiers)),
    }
    rows = [[name, *(cell(way(budget)) for budget in BUDGETS)] for name, way in ways.items()]
    header = ["BLEU (loss) at budget", *map(str, BUDGETS)]
    fill_in(ROOT / "docs/dial.md", {"allocation": table(header, rows)})


if __name__ == "__main__":
    main()
