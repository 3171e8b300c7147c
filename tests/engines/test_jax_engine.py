import re
from dataclasses import replace

import jax
import msgspec
import numpy as np
import pytest
from scipy.special import log_softmax

from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.engines.jax.engine import JaxEngine
from dhaa_jax.engines.protocol import SearchOptions
from dhaa_jax.model.network.blocks import PackedRows
from dhaa_jax.model.network.transformer import Transformer
from dhaa_jax.model.spec import Positions
from tests.engines.random_models import random_model
from tests.engines.reference import assert_conforms, scorer
from tests.helpers import assert_close, variant

SOURCES = [source for source, _ in demo_pairs(30)]


def test_the_numpy_reference_is_the_network():
    model, source, target = random_model(activation="gelu"), [5, 6, 7, 8], [9, 4]
    rows = (
        PackedRows(np.array([ids]), np.ones((1, len(ids)), int), np.arange(len(ids))[None])
        for ids in (source, [model.spec.special_ids.bos, *target])
    )
    states, _ = jax.jit(Transformer(model.spec))(model.weights, *rows, np.array([2]))
    assert_close(
        scorer(model, source, 2)(target), log_softmax(states[0] @ model.weights.embedding.T, 1)
    )


@pytest.mark.parametrize(
    ("beam", "overrides", "tolerance"),
    [
        (1, {}, 1e-4),
        (4, {}, 1e-4),
        (1, {"allocation.scope": "blocks", "allocation.fast_path": False}, 1e-4),
        pytest.param(2, {"model.dtype": "bfloat16"}, 0.02, marks=pytest.mark.slow),
    ],
)
def test_cached_search_equals_the_reference(model, beam, overrides, tolerance):
    model = variant(model, overrides)
    inputs = (
        model.vocabulary.encode(SOURCES),
        np.tile([2, 4], 15),
        SearchOptions(beam, attention=True),
    )
    found = JaxEngine(model, 1).search(*inputs)
    assert_conforms(model, *inputs, found, tolerance)
    if model.spec.dtype == "bfloat16":
        exact = JaxEngine(variant(model, {}), 1).search(*inputs)
        assert (found.scores != exact.scores).all()
        assert sum(map(list.__eq__, found.tokens, exact.tokens)) >= 27


def test_every_length_compiles_a_bounded_number_of_shapes_once(model, caplog):
    def compiled():
        return len(re.findall(r"Compiling jit\((encode_rows|search_sources)\)", caplog.text))

    def search_each():
        sources = (model.vocabulary.encode([" ".join(["the"] * n)]) for n in range(1, 32))
        return [
            engine.search(s, np.array([2 + i % 2 * 2]), SearchOptions(1)).tokens
            for i, s in enumerate(sources)
        ]

    # No other test has this spec, so none has compiled for it.
    spec = msgspec.structs.replace(model.spec, positions=Positions(buckets=4))
    engine = JaxEngine(replace(model, spec=spec), 1)
    with jax.log_compiles():
        first = search_each()
        assert compiled() == 2 * 3  # two row lengths, each with two encoders and one search
        assert search_each() == first
        assert compiled() == 2 * 3
