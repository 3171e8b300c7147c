"""The steps lower for accelerators, which takes none to be present."""

import jax
import numpy as np
import pytest

from dhaa_jax.data.batching.batches import Candidates
from dhaa_jax.engines.jax import programs
from dhaa_jax.engines.jax.decoding import Sources, decoder_weights, empty_cache
from dhaa_jax.engines.protocol import SearchOptions
from dhaa_jax.model.settings.schema import TrainConfig
from dhaa_jax.training.compiled import parallel
from tests.network import toy

pytestmark = pytest.mark.parametrize(
    ("platform", "dtype"), [("cuda", "float32"), ("cuda", "bfloat16"), ("tpu", "bfloat16")]
)


def lower(function, platform, dtype, *arguments):
    module = jax.export.export(jax.jit(function), platforms=[platform])(*arguments).mlir_module()
    assert ("bf16" in module) == (dtype == "bfloat16")
    assert "callback" not in module
    return module


def test_the_train_step(platform, dtype):
    extras = {"elastic": True, "orthogonal": True, "momentum": 0.9} if dtype == "bfloat16" else {}
    drawn = [Candidates(np.arange(9, dtype="i"), np.zeros(9, "f"))] if extras else []
    config = TrainConfig(accumulate=2, sampled_softmax=9 if drawn else None, **extras)
    devices = jax.local_device_count()
    step = parallel.parallel_train_step(toy.network(dtype=dtype), config, 2)
    state = parallel.state_shapes(toy.spec(), config, devices)
    batch = parallel.shard(toy.batch([0, 0, 1, 1], [2] * 4, height=2 * devices))
    arguments = state, np.float32(0.1), batch, np.zeros((devices, 2), "f"), *drawn
    assert "dot_general" in lower(step, platform, dtype, *arguments)


@pytest.mark.parametrize("beam", [1, 4])
def test_encoding_and_search(platform, dtype, beam):
    spec, shape = toy.spec(dtype=dtype), programs.Shape(16, 4, 4, 2, 20)
    weights = decoder_weights(spec, toy.weights(), 2)
    fixed = {"spec": spec, "tier": 2}

    def translate(params, rows, spans, blank):
        memory = programs.encode_rows(
            params, weights, rows, empty_cache(spec, 2, 4, 16), 0, 2, **fixed
        )
        inputs = weights, params.embedding, blank, Sources(memory, *spans), spans[2], 4, 2
        options = SearchOptions(beam, attention=beam > 1)
        return programs.search_sources(*inputs, **fixed, options=options, shape=shape).finished[:3]

    arguments = np.ones((3, 4, 16), "i"), np.ones((3, 4), "i"), np.zeros(toy.VOCAB, bool)
    assert "stablehlo.while" in lower(translate, platform, dtype, toy.weights(), *arguments)
