"""A random two-layer Transformer and random pairs for it."""

from functools import cache
from types import SimpleNamespace

import jax
import numpy as np

from dhaa_jax.data.batching.batches import BatchPlan
from dhaa_jax.model.network.params import to_params, to_weights
from dhaa_jax.model.network.transformer import Transformer
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.text.tokens import EOS, TokenIds
from dhaa_jax.training.compiled.initial_weights import initial_weights

VOCAB = 37
SIZES = {"width": 12, "ff_width": 20, "heads": 4, "head_width": 5, "decoder_layers": 2}


def spec(scope="all", **changes):
    return ModelSpec(VOCAB, encoder_layers=1, tiers=(2, 4), scope=scope, **SIZES | changes)


def network(scope="all", dropout=0.2, **changes):
    return Transformer(spec(scope, **changes), dropout)


@cache
def weights():
    """Disturbed, so that no bias is 0 and no scale is 1."""
    rng = np.random.default_rng(0)
    fresh = to_params(spec(), initial_weights(spec(), 0))
    params = jax.tree.map(lambda x: x + 0.1 * rng.standard_normal(x.shape, np.float32), fresh)
    return to_weights(spec(), params)


def sentences(lengths, seed):
    rng = np.random.default_rng(seed)
    return TokenIds.of([[*rng.integers(4, VOCAB, n - 1), EOS] for n in lengths])


SOURCES, TARGETS = sentences([3, 5, 2, 7], 1), sentences([4, 2, 6, 5], 2)


def batch(rows, heads, height=4, width=16, members=(0, 1, 2, 3)):
    """Those pairs in the given rows, with the given head counts."""
    plan = BatchPlan(np.array(members), np.array(rows), np.array(heads), None, height, width)
    return plan.build(SOURCES, TARGETS, 1, seed=0)


def work(batch, tier):
    """A batch as the input of a `Stepper`."""
    return SimpleNamespace(batch=batch, tier=tier, two_passes=False, candidates=None)
