"""Loss and accuracy given the reference so far, from the JAX network."""

import jax
import numpy as np

from dhaa_jax.config.model_settings import config_of
from dhaa_jax.data.batches import plan_batches
from dhaa_jax.data.prepare import EncodedPairs
from dhaa_jax.model.model import Model
from dhaa_jax.network.parallel import parallel_eval_step, replicate, shard
from dhaa_jax.network.params import to_params
from dhaa_jax.network.transformer import Transformer


def teacher_forced(model: Model, pairs: EncodedPairs, heads: np.ndarray) -> dict[str, float | None]:
    """Loss and accuracy per real target token, over the pairs within the model's length."""
    fitting = pairs.no_longer_than(model.limits.max_length)
    if not len(fitting):
        return {"loss": None, "accuracy": None}
    pairs, heads = pairs.take(fitting).prefixed(model.spec.prefix), heads[fitting]
    train = config_of(model).train
    size = train.batch_tokens // train.accumulate
    step = parallel_eval_step(Transformer(model.spec))
    devices, bos = jax.local_device_count(), model.spec.special_ids.bos
    totals = np.zeros(3)
    for weights, members in model.weights_for(heads):
        params, own = replicate(to_params(model.spec, weights)), pairs.take(members)
        lengths = own.sources.lengths, own.targets.lengths
        for plan in plan_batches(*lengths, heads[members], size, False, np.random.RandomState(0)):
            batch = plan.build(own.sources, own.targets, devices, 0, bos)
            totals += np.sum(jax.device_get(step(params, shard(batch))), axis=1)
    nll, correct, tokens = totals.tolist()
    return {"loss": nll / tokens, "accuracy": 100 * correct / tokens}
