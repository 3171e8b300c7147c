"""The native engine's ways of doing less work, each held to the plain way."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from dhaa_jax.engines.protocol import SearchOptions
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.matrices import Int8Matrix, quantised
from dhaa_jax.model.model import LazyModel
from dhaa_jax.model.spec import Norm
from dhaa_jax.model.weights import Linear, assemble, named_arrays
from dhaa_jax.storage.lookup import open_model
from tests.engines import reference
from tests.engines.random_models import random_model, random_sources

native = pytest.importorskip("_dhaa_native")

from dhaa_jax.engines.native.engine import NativeEngine  # noqa: E402
from dhaa_jax.engines.native.layout import pack_linear  # noqa: E402


@pytest.fixture(autouse=True)
def _use_kernel(request, monkeypatch):
    if "kernel" in request.fixturenames:
        monkeypatch.setenv("DHAA_KERNEL", request.getfixturevalue("kernel"))


def wide_model(vocab_size=3000, width=150, sharpness=3):
    """A model with far more pieces than a shortlist holds, and sizes that need padding."""
    model = random_model(
        vocab_size=vocab_size, width=width, tied=False, output_bias=True, decoder_layers=1
    )
    model.weights.output[:] *= sharpness
    return model


@pytest.mark.parametrize("beam", [1, 3])
def test_a_sketched_output_layer_conforms_to_the_reference(kernel, beam):
    """Random weights are the hard case: no piece stands out, and most of the sum is in the tail."""
    model, options = wide_model(sharpness=1), SearchOptions(beam)
    sources, heads = random_sources(model, 6)
    found = NativeEngine(model, 1, sketched=True).search(sources, heads, options)
    reference.assert_conforms(model, sources, heads, options, found, 0.06)


def test_a_sketch_s_softmax_allows_for_a_direction_that_all_rows_share():
    """Signs understate such a direction, along which a barely trained model's logits mostly lie."""
    model, rng = wide_model(vocab_size=8000, sharpness=1), np.random.default_rng(0)
    direction = model.weights.decoder.layers[0].feed_forward.down.bias
    direction[:] = 3 * rng.standard_normal(150)
    model.weights.output[:] += np.outer(rng.standard_normal(8000), direction / 250)
    model.weights.output_bias[:] = 0
    inputs = *random_sources(model, 6), SearchOptions(1)
    sketched, whole = (NativeEngine(model, 1, flag).search(*inputs) for flag in (True, False))
    assert abs(np.mean(sketched.scores - whole.scores)) < 0.06


@pytest.mark.parametrize("shift", [np.full(150, 4), 40 * (np.arange(150) % 70 == 0)])
def test_a_sketch_finds_the_best_piece_for_a_state_that_leans_or_has_outliers(kernel, shift):
    """A sketch ranks a state's features, which says little of such a state unless it takes care."""
    model, options = wide_model(), SearchOptions(1)
    model.weights.decoder.layers[0].feed_forward.down.bias[:] = shift
    inputs = *random_sources(model, 6), options
    sketched, whole = (NativeEngine(model, 1, flag).search(*inputs) for flag in (True, False))
    assert np.abs(sketched.scores - whole.scores).mean() < 0.06


@pytest.mark.parametrize("heads", [8, 4])
def test_a_sketch_keeps_the_bundled_model_s_translations_and_scores(kernel, heads):
    """Each kernel rounds in its own way, so a near tie may fall either way, but only seldom."""
    model = open_model("en-es")
    people = "The minister", "My neighbour", "Mr Kowalczyk", "Nobody", "Her youngest brother"
    deeds = (
        *("sold the house", "has forgotten the password", "plays the violin"),
        *("opened a bakery", "will repair the bridge", "refused to sign"),
    )
    times = "today", "in the winter", "after the storm", "for no reason"
    sources = model.vocabulary.encode([" ".join(w) + "." for w in product(people, deeds, times)])
    inputs = sources, np.full(len(sources), heads), SearchOptions(2)
    whole = NativeEngine(model, 1, False).search(*inputs)

    def is_close(model):
        found = NativeEngine(model, 1, True).search(*inputs)
        same = np.mean([a == b for a, b in zip(found.tokens, whole.tokens, strict=True)])
        return same >= 0.95 and np.abs(found.scores - whole.scores).mean() < 0.01

    assert is_close(model)
    # The measure does catch a shortlist that overlooks one piece in twenty.
    bias = model.weights.output_bias
    bias = np.zeros(model.spec.output_size, "f") if bias is None else bias.copy()
    bias[10::20] = -30
    assert not is_close(replace(model, weights=model.weights._replace(output_bias=bias)))


@pytest.mark.parametrize("sketched", [True, False])
def test_a_shortlist_depends_neither_on_the_batch_nor_on_scoring(kernel, sketched):
    model, options = wide_model(), SearchOptions(1)
    engine, (sources, heads) = NativeEngine(model, 1, sketched), random_sources(model, 21)
    whole = engine.search(sources, heads, options)
    assert engine.search(sources, heads, options._replace(scored=False)).tokens == whole.tokens
    for i in range(0, 21, 5):
        alone = engine.search(sources.take(np.array([i])), heads[i : i + 1], options)
        assert (alone.tokens[0], alone.scores[0, 0]) == (whole.tokens[i], whole.scores[i, 0])


@pytest.mark.parametrize("beam", [64, 200])
def test_a_shortlist_fills_a_wide_beam(beam):
    model = wide_model(vocab_size=700)
    sources, options = random_sources(model, 1), SearchOptions(beam, num_hypotheses=beam)
    model.weights.output_bias[model.spec.special_ids.eos] = 30
    assert len(NativeEngine(model, 1, True).search(*sources, options).tokens[0]) == beam


def test_a_visible_piece_is_found_behind_hundreds_of_blank_ones():
    model = wide_model(vocab_size=700)
    blank = model.vocabulary.blank()
    blank[:400], model.weights.output_bias[:400] = True, 50
    found = NativeEngine(model, 1, True).search(*random_sources(model, 3), SearchOptions(1))
    assert all(not blank[tokens[1]] for (tokens,) in found.tokens)


@pytest.mark.parametrize("value", [np.nan, np.inf, -3e38, 0.0])
@pytest.mark.parametrize("name", ["output", "output_bias", "decoder.norm"])
def test_a_sketch_of_any_weights_gives_known_ids_or_an_overflow_error(name, value):
    for count in (1, None):
        model = wide_model(vocab_size=300, width=20)
        dict(named_arrays(model.weights))[name].flat[:count] = value
        try:
            with np.errstate(all="ignore"):
                engine = NativeEngine(model, 1, True)
                found = engine.search(*random_sources(model, 2), SearchOptions(2))
        except DhaaError as error:
            assert value != 0 and "arithmetic overflows" in str(error)  # noqa: PT017, PT018
        else:
            assert all(0 <= token < 300 for (tokens,) in found.tokens for token in tokens)


@pytest.mark.parametrize("bias", [-0.1, -0.5, -1.0, -1.2, -1.5, -2.5])
def test_skipping_inactive_units_changes_no_bit(kernel, bias):
    """Near the limit of sparseness, a sentence takes one path alone and the other in a batch."""
    model, options = random_model(width=70, ff_width=200), SearchOptions(2)
    for name, array in named_arrays(model.weights):
        if name.endswith("up.bias"):
            array[:] = bias
    engine, sources = NativeEngine(model, 1), random_sources(model, 8)[0]
    heads = np.full(8, 3)
    whole = engine.search(sources, heads, options)
    reference.assert_conforms(model, sources, heads, options, whole, 0.06)
    for i in range(8):
        alone = engine.search(sources.take(np.array([i])), heads[:1], options)
        assert alone.scores[0, 0] == whole.scores[i, 0]


def in_int8(matrix):
    steps = np.abs(matrix).max(1) / 127
    return Int8Matrix(np.rint(matrix / steps[:, None]).astype(np.int8), steps)


@pytest.mark.parametrize(
    "stored_as", [in_int8, quantised, lambda matrix: matrix.astype(np.float16)]
)
@pytest.mark.parametrize("sketched", [True, False])
def test_stored_matrices_are_packed_as_their_float32_values_are(stored_as, sketched):
    model = random_model(ranked=True, gated=True, norm=Norm("layer"), output_bias=True)
    arrays = dict(named_arrays(model.weights))
    arrays["embedding"][0, :2] = 3e-7, -0.0  # the first is subnormal in float16

    def fetch(name, _):
        return stored_as(arrays[name]) if name.endswith(("kernel", "embedding")) else arrays[name]

    stored = LazyModel(**vars(model) | {"weights": assemble(model.spec, fetch)})
    inputs = *random_sources(model, 9), SearchOptions(2, attention=True)
    direct = NativeEngine(stored, 1, sketched).search(*inputs)
    assert getattr(stored.stored_weights.embedding, "dtype", None) != np.float32
    assert {array.dtype for _, array in named_arrays(stored.weights)} == {np.dtype("f")}
    widened = NativeEngine(replace(model, weights=stored.weights), 1, sketched).search(*inputs)
    np.testing.assert_equal(tuple(direct), tuple(widened))


@pytest.mark.parametrize(
    ("values", "steps", "message"),
    [
        (np.ones((2, 3)), None, "must be float32"),
        (np.ones((2, 3), ">f4"), None, "must be float32"),
        (np.ones((2, 3), "i1"), None, "a step for each row"),
        (np.ones((2, 3), "i1"), np.ones(1, "f"), "a step for each row"),
        (np.ones((2, 3), "f"), np.ones(2, "f"), "a step for each row"),
        (np.ones((2, 3), "f").T, None, "contiguous"),
        (np.ones((2, 3), "f")[::-1], None, "contiguous"),
    ],
)
def test_a_matrix_that_cannot_be_read_in_place_is_refused(values, steps, message):
    with pytest.raises(ValueError, match=message):
        native.Matrix(values, steps)


@pytest.mark.parametrize("order", [[0, 3], [-2]])
@pytest.mark.parametrize("side", ["input_order", "output_order"])
def test_an_order_outside_its_matrix_is_refused(order, side):
    linear = Linear(np.ones((3, 3), "f"), np.ones(3, "f"))
    with pytest.raises(ValueError, match="outside its matrix"):
        pack_linear(native.kernels()[0], linear, **{side: order})
