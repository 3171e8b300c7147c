"""Calibrating the tier thresholds on training sentences, with the reference JAX functions."""

from functools import partial

import jax
import numpy as np
from jax import Array

from dhaa_jax.algorithm.allocation import allocate_heads, weighted_quantiles
from dhaa_jax.algorithm.budget import thresholds_for
from dhaa_jax.algorithm.complexity import complexity_of, mean_scale, variance_and_length
from dhaa_jax.data.batching.packing import bucket_length, fill_rows
from dhaa_jax.model.allocation import apply_policy, policy_of, ranks_by_complexity
from dhaa_jax.model.model import Calibration
from dhaa_jax.model.network.blocks import embed
from dhaa_jax.model.settings.model_settings import allocation_of, spec_of
from dhaa_jax.model.settings.schema import Config
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.text.tokens import TokenIds, group_by

_TOKENS_PER_CALL = 1024
_TOKENS_PER_ACCELERATOR_CALL = 32_768


@partial(jax.jit, static_argnums=0)
def _variance(spec: ModelSpec, table: Array, rows: Array) -> Array:
    tokens, segments, positions = rows
    x = embed(spec, table, tokens, positions, tokens.shape[1])
    return variance_and_length(x, segments > 0)[0]


def _variances(spec: ModelSpec, table: Array, sources: TokenIds) -> np.ndarray:
    """Each sentence's variance V. Shapes depend on length alone, so batching cannot change it."""
    result = np.zeros(len(sources))
    tokens = _TOKENS_PER_CALL if jax.default_backend() == "cpu" else _TOKENS_PER_ACCELERATOR_CALL
    for (length,), members in group_by(bucket_length(sources.lengths, 16, 2)):
        per_call = max(1, tokens // length)
        calls, indices = -(-len(members) // per_call), np.arange(len(members))
        rows, _ = fill_rows(sources.take(members), indices, calls * per_call, length)
        parts = [_variance(spec, table, part) for part in np.split(rows, calls, axis=1)]
        result[members] = np.concatenate(jax.device_get(parts))[: len(members)]
    return result


def calibrate(
    config: Config, table: np.ndarray, sources: TokenIds
) -> tuple[Calibration, np.ndarray]:
    """Calibrate on training sentences; also return their head counts at the config's budget."""
    spec, allocation = spec_of(config, len(table)), allocation_of(config)
    variance = _variances(spec, jax.device_put(table), sources)
    means = mean_scale(variance, sources.lengths, np.ones(len(sources)))
    scale = np.array(means if config.allocation.normalise else (1.0, 1.0))
    if ranks_by_complexity(allocation):
        scores = complexity_of(variance, sources.lengths, scale)
    else:
        scores = apply_policy(policy_of(allocation, scale), spec, table, sources)
    quantiles = weighted_quantiles(scores, sources.lengths)
    thresholds = thresholds_for(quantiles, config.budget, config.tiers, config.train.elastic)
    return Calibration(scale, quantiles), allocate_heads(scores, thresholds, config.tiers)
