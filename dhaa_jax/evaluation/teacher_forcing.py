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
    pairs = pairs.take(fitting).prefixed(model.spec.prefix)
    lengths = pairs.sources.lengths, pairs.targets.lengths
    train = config_of(model).train
    size = train.batch_tokens // train.accumulate
    plans = plan_batches(*lengths, heads[fitting], size, False, np.random.RandomState(0))
    step = parallel_eval_step(Transformer(model.spec))
    params = replicate(to_params(model.spec, model.weights))
    devices, bos = jax.local_device_count(), model.spec.special_ids.bos
    totals = np.zeros(3)
    for plan in plans:
        batch = plan.build(pairs.sources, pairs.targets, devices, 0, bos)
        totals += np.sum(jax.device_get(step(params, shard(batch))), axis=1)
    nll, correct, tokens = totals.tolist()
    return {"loss": nll / tokens, "accuracy": 100 * correct / tokens}
