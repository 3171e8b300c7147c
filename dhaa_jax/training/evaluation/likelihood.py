"""The likelihood of reference translations under a model, by teacher forcing."""

import jax
import numpy as np

from dhaa_jax.data.batching.batches import ROW_LENGTH, plan_batches
from dhaa_jax.data.batching.encoding import EncodedPairs, encode_pairs
from dhaa_jax.data.corpus.pair_file import Pair
from dhaa_jax.engines.jax.forced import log_probabilities
from dhaa_jax.model.allocation import head_counts
from dhaa_jax.model.model import MAX_LENGTH, Model
from dhaa_jax.model.network.transformer import Transformer
from dhaa_jax.model.settings.model_settings import config_of
from dhaa_jax.training.compiled.parallel import parallel_eval_step, replicate, shard
from dhaa_jax.translation.options import Request

# A model may have been trained on far more devices than score it.
_MAX_DEVICE_TOKENS = 4096


def score_pairs(model: Model, pairs: list[Pair], request: Request) -> tuple[np.ndarray, np.ndarray]:
    """Return each target's log-probability and its length.

    A pair with a blank side, or of over `MAX_LENGTH` tokens, gets NaN.
    """
    encoded = encode_pairs(pairs, model.vocabulary)
    totals = np.full(len(pairs), np.nan)
    whole = np.flatnonzero([all(pair) for pair in pairs])
    if len(fitting := np.intersect1d(whole, encoded.no_longer_than(MAX_LENGTH))):
        sources = (kept := encoded.take(fitting)).sources
        if request.heads:
            heads = np.full(len(kept), request.heads, np.int32)
        else:
            heads = head_counts(model, sources, request.budget)
        totals[fitting] = log_probabilities(model, kept, heads)
    return totals, encoded.targets.lengths


def teacher_forced(model: Model, pairs: EncodedPairs, heads: np.ndarray) -> dict[str, float | None]:
    """Loss and accuracy per real target token, over the pairs within the model's length."""
    fitting = pairs.no_longer_than(model.limits.max_length)
    if not len(fitting):
        return {"loss": None, "accuracy": None}
    pairs, heads = pairs.take(fitting).prefixed(model.spec.prefix), heads[fitting]
    train = config_of(model).train
    step = parallel_eval_step(Transformer(model.spec))
    devices, bos = jax.local_device_count(), model.spec.special_ids.bos
    size = min(int(train.batch_tokens) // int(train.accumulate), _MAX_DEVICE_TOKENS * devices)
    totals = np.zeros(3)
    for weights, members in model.weights_for(heads):
        weights, group = replicate(weights), pairs.take(members)
        lengths = group.sources.lengths, group.targets.lengths
        rng, shortest = np.random.RandomState(0), max(ROW_LENGTH, train.row_length)
        for plan in plan_batches(*lengths, heads[members], size, False, rng, shortest=shortest):
            batch = plan.build(group.sources, group.targets, devices, 0, bos)
            totals += np.sum(jax.device_get(step(weights, shard(batch))), axis=1)
    nll, correct, tokens = totals.tolist()
    return {"loss": nll / tokens, "accuracy": 100 * correct / tokens}
