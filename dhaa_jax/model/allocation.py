"""Scoring sentences by a policy and giving them head counts, in NumPy."""

import math
from functools import partial
from typing import Any

import numpy as np

from dhaa_jax.algorithm import policies
from dhaa_jax.algorithm.allocation import allocate_heads
from dhaa_jax.algorithm.budget import thresholds_for
from dhaa_jax.algorithm.complexity import complexity_of, variance_and_length
from dhaa_jax.algorithm.policies import Policy
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import Allocation, Model
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.text.tokens import TokenIds, group_by

_TOKENS_AT_ONCE, _LENGTH_STEP = 512, 8
# A threshold is a training sentence's C, computed in float32. That sentence must still reach it.
_ROUNDING = 5e-7
_TIE_BREAK = 2.0**-25  # less than the relative step between two float32 scores


def apply_policy(
    policy: Policy, spec: ModelSpec, table: np.ndarray, sources: TokenIds
) -> np.ndarray:
    """Call a policy on the sentences' encoder inputs, and return a score for each sentence.

    A sentence's padding depends on its length alone, so its batch cannot change its score. The
    batches come in few shapes, which spares a policy written in JAX from compiling many.
    """
    result = np.zeros(len(sources))
    for (length,), members in group_by(-(-sources.lengths // _LENGTH_STEP) * _LENGTH_STEP):
        mask = np.arange(length)[None] < sources.lengths[members, None]
        tokens = np.zeros(mask.shape, np.int32)
        tokens[mask] = sources.take(members).ids
        positions, step = spec.position_table(length), _TOKENS_AT_ONCE // length + 1
        for at in range(0, len(members), step):
            count = min(step, len(members) - at)
            rows = at + np.arange(min(step, 1 << (count - 1).bit_length())) % count
            x = np.asarray(table[tokens[rows]], np.float32) * math.sqrt(spec.width) + positions
            x[~mask[rows]] = 0
            result[members[at : at + count]] = policy(tokens[rows], x, mask[rows])[:count]
    return result


def _shuffled(tokens: np.ndarray, embeddings: np.ndarray, mask: np.ndarray, seed: int) -> Any:
    """The policy that ranks sentences by chance: a hash of their tokens, from 0 to 1."""
    return TokenIds(tokens[mask], mask.sum(1)).hashes(seed)


def _length(tokens: np.ndarray, embeddings: np.ndarray, mask: np.ndarray, seed: int) -> Any:
    """The policy that ranks sentences by their number of tokens, and then by chance."""
    return mask.sum(1) + _shuffled(tokens, embeddings, mask, seed)


_CONTROLS = {"length": _length, "shuffled": _shuffled}


def _user_policy(name: str, seed: int, tokens: Any, embeddings: Any, mask: Any) -> Any:
    """A user's scores, with ties broken by chance so that a count or a flag can meet a budget."""
    chance = _shuffled(tokens, embeddings, mask, seed)
    scores = np.asarray(policies.allowed_policies()[name](tokens, embeddings, mask), np.float32)
    if scores.shape != chance.shape:
        raise DhaaError(
            f"the policy {name} must give one score for each sentence; for {len(chance)} it gave "
            f"the shape {list(scores.shape)}"
        )
    if not np.isfinite(scores).all():
        raise DhaaError(f"the policy {name} gave a score that is not a finite float32")
    return scores + np.abs(scores).clip(1e-20).astype(float) * _TIE_BREAK * chance


def policy_of(allocation: Allocation, scale: np.ndarray) -> Policy:
    """The function that an allocation names. `scale` is the calibration's, for the paper's score.

    A user's policy is looked up among those that the user gave, and is never imported here.
    """
    name, seed = allocation.policy, allocation.seed
    if policies.is_user_policy(name):
        policies.require_policy(name)
        return partial(_user_policy, name, seed)
    if name in _CONTROLS:
        return partial(_CONTROLS[name], seed=seed)
    return partial(policies.complexity, scale=scale)


def ranks_by_complexity(allocation: Allocation) -> bool:
    """Whether the allocation's score is the paper's C."""
    return allocation.policy not in _CONTROLS and not policies.is_user_policy(allocation.policy)


def policy_scores(model: Model, sources: TokenIds) -> np.ndarray:
    """The scores by which the model's policy ranks sentences."""
    policy = policy_of(model.allocation, model.calibration.scale)
    return apply_policy(policy, model.spec, model.stored_weights.embedding, sources)


def variances(model: Model, sources: TokenIds) -> np.ndarray:
    """The paper's V for each sentence's encoder input."""

    def variance(tokens: np.ndarray, embeddings: np.ndarray, mask: np.ndarray) -> Any:
        return variance_and_length(embeddings.astype(float), mask)[0]

    return apply_policy(variance, model.spec, model.stored_weights.embedding, sources)


def complexities(model: Model, variance: np.ndarray, sources: TokenIds) -> np.ndarray:
    """C = 2 / (1/V + 1/L), with V and L divided by the model's scales."""
    return np.asarray(complexity_of(variance, sources.lengths, model.calibration.scale))


def _thresholds(model: Model, budget: float) -> np.ndarray:
    """The score thresholds between tiers. An elastic model uses the two nearest the budget."""
    tiers, elastic = model.spec.tiers, model.allocation.elastic
    return np.asarray(thresholds_for(model.calibration.quantiles, budget, tiers, elastic))


def constant_tier(model: Model, budget: float) -> int | None:
    """The head count that a budget gives every sentence whatever its score, if there is one."""
    thresholds = _thresholds(model, budget).tolist()
    if any(map(math.isfinite, thresholds)):
        return None
    return model.spec.tiers[thresholds.count(-math.inf)]


def head_counts(
    model: Model, sources: TokenIds, budget: float, complexity: np.ndarray | None = None
) -> np.ndarray:
    """H = tiers[#{i : score >= t_i}], for the budget's thresholds t.

    A caller that has the sentences' `complexity` gives it, so that it is not computed again.
    """
    if tier := constant_tier(model, budget):
        return np.full(len(sources), tier, np.int32)
    if ranks_by_complexity(model.allocation):
        scores = policy_scores(model, sources) if complexity is None else complexity
        scores = scores * (1 + _ROUNDING)
    else:
        scores = policy_scores(model, sources)
    return np.asarray(allocate_heads(scores, _thresholds(model, budget), model.spec.tiers))
