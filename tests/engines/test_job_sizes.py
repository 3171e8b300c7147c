"""The JAX engine's buffers fit the device's memory."""

from types import SimpleNamespace

import jax
import msgspec
import numpy as np
import pytest

from dhaa_jax.engines.jax import programs
from dhaa_jax.engines.jax.decoding import Sources, decoder_weights, empty_cache
from dhaa_jax.engines.jax.engine import JaxEngine
from dhaa_jax.engines.protocol import SearchOptions
from dhaa_jax.text.tokens import TokenIds
from tests.engines.random_models import random_model

MODEL = random_model()
OPUS_MT = msgspec.structs.replace(
    MODEL.spec, vocab_size=65_000, width=512, ff_width=2048, head_width=512 // MODEL.spec.heads
)
OPUS_MT = msgspec.structs.replace(OPUS_MT, encoder_layers=6, decoder_layers=6)


@pytest.mark.parametrize("row_length", [16, 128, 1024])
def test_jobs_shrink_with_the_devices_memory(row_length, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    capacities = []
    for gigabytes in (3, 12, 140):
        device = SimpleNamespace(memory_stats=lambda size=gigabytes: {"bytes_limit": size * 10**9})
        allowance = programs.job_allowance(device, 1)
        shape = programs.shape_for(10**6, row_length, 4, MODEL.limits, OPUS_MT, allowance)
        assert programs.job_bytes(OPUS_MT, shape, 4) <= gigabytes * 10**9 / 4
        capacities.append(shape.capacity)
    assert capacities[0] < capacities[1] < capacities[2] == 131_072 // row_length


def test_the_estimate_covers_the_compiled_search():
    spec, shape = MODEL.spec, programs.Shape(32, 64, 4, 8, 58)
    memory = empty_cache(spec, spec.heads, shape.capacity, shape.row_length)
    spans = np.zeros((3, shape.capacity), np.int32)
    weights = decoder_weights(spec, MODEL.weights, spec.heads), MODEL.weights.embedding
    inputs = np.zeros(spec.vocab_size, bool), Sources(memory, *spans), spans[0], 1, spec.heads
    fixed = {"spec": spec, "tier": spec.heads, "shape": shape, "options": SearchOptions(4)}
    sizes = programs.search_sources.lower(*weights, *inputs, **fixed).compile().memory_analysis()
    used = sizes.temp_size_in_bytes + sizes.output_size_in_bytes
    used += sum(array.nbytes for array in jax.tree.leaves(memory))
    assert used <= programs.job_bytes(spec, shape, 4) <= 3 * used


@pytest.mark.slow
def test_with_no_memory_to_spare_the_engine_takes_one_sentence_at_a_time(monkeypatch):
    inputs = TokenIds.of([[5, 6, 7], [8, 9], [6]]), np.full(3, MODEL.spec.heads), SearchOptions(2)
    expected = JaxEngine(MODEL, 1).search(*inputs).tokens
    monkeypatch.setattr(programs, "job_allowance", lambda *_: 0)
    assert JaxEngine(MODEL, 1).search(*inputs).tokens == expected
