"""The C++ engine's own arithmetic, and its boundary. `make sanitize` runs these too."""

import re
from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dhaa_jax.engines.protocol import SearchOptions
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.spec import Positions
from dhaa_jax.model.weights import Linear, named_arrays
from tests.engines.random_models import random_model, random_sources

native = pytest.importorskip("_dhaa_native")

from dhaa_jax.engines.native.engine import NativeEngine  # noqa: E402
from dhaa_jax.engines.native.layout import as_matrix, pack_linear, pack_stack  # noqa: E402


def named(kernel):
    return next(k for k in native.kernels() if k.name == kernel)


@given(st.integers(1, 20), st.integers(1, 700), st.integers(1, 150), st.booleans())
def test_integer_matmuls_are_exact_also_at_the_extremes(kernel, rows, depth, width, extreme):
    rng = np.random.default_rng(depth)
    x = np.full((rows, depth), 127) if extreme else rng.integers(0, 128, (rows, depth))
    weights = rng.integers(-63, 64, (width, depth))
    weights[:, : depth if extreme else 1] = rng.choice([-63, 63], (width, 1))  # so each scale is 1
    linear = pack_linear(named(kernel), Linear(weights.T.astype("f"), np.zeros(width, "f")))
    found = linear.multiply(np.pad(x, ((0, 0), (0, -depth % native.PAD))).astype(np.int8), 1)
    np.testing.assert_array_equal(found[:, :width], x @ weights.T)


def test_a_setting_forces_a_kernel_or_is_refused(kernel, monkeypatch):
    monkeypatch.setenv("DHAA_KERNEL", kernel)
    assert NativeEngine(random_model(), 1).kernel.name == kernel
    monkeypatch.setenv("DHAA_KERNEL", "mmx")
    with pytest.raises(DhaaError, match=f"DHAA_KERNEL=mmx: .*{kernel}"):
        NativeEngine(random_model(), 1)


def test_heads_and_units_that_a_sentence_lacks_are_never_read(kernel, monkeypatch):
    monkeypatch.setenv("DHAA_KERNEL", kernel)
    model, spoilt = random_model(), random_model()
    for name, array in named_arrays(spoilt.weights):
        used = 20 if "feed_forward" in name else 14
        if name.endswith(("out.kernel", "down.kernel")):
            array[used:] = np.nan
        elif re.search(r"(query|key|value|up)\.", name):
            array[..., used:] = np.nan
    inputs = random_sources(model, 9)[0], np.full(9, 2), SearchOptions(2)
    assert (
        NativeEngine(spoilt, 1).search(*inputs).tokens
        == NativeEngine(model, 1).search(*inputs).tokens
    )


def search_with_spoilt_weight(name, value, whole):
    model = random_model()
    dict(named_arrays(model.weights))[name].flat[: None if whole else 1] = value
    options = SearchOptions(3, num_hypotheses=2, attention=True)
    with np.errstate(all="ignore"):
        return NativeEngine(model, 1).search(*random_sources(model, 4), options)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38, -3e38, 0.0, 1e-44])
def test_any_weights_give_known_ids_or_an_overflow_error(kernel, value, monkeypatch):
    monkeypatch.setenv("DHAA_KERNEL", kernel)
    errors, names = [], [name for name, _ in named_arrays(random_model().weights)]
    for i, name in enumerate(names):
        try:
            found = search_with_spoilt_weight(name, value, whole=i % 3 == 0)
        except DhaaError as error:
            errors.append(str(error))
        else:
            assert set(chain.from_iterable(chain(*found.tokens))) <= set(range(14))
            assert np.isfinite(found.scores[:, 0]).all()
    assert all("arithmetic overflows" in error for error in errors)
    assert len(errors) <= (0 if abs(value) < 1 else len(names) - 1)


def test_an_embedding_of_nans_is_an_overflow_error(kernel, monkeypatch):
    monkeypatch.setenv("DHAA_KERNEL", kernel)
    with pytest.raises(DhaaError, match="arithmetic overflows"):
        search_with_spoilt_weight("embedding", np.nan, whole=True)


def stack(name, kernel=0, reach=9, **changes):
    model = random_model(**changes)
    return pack_stack(native.kernels()[kernel], model.spec, getattr(model.weights, name), 2, reach)


def run(searcher=None, **changes):
    arguments = {
        "encoder": stack("encoder"),
        "decoder": stack("decoder"),
        "ids": np.array([5, 6, 7], "i"),
        "lengths": np.array([1, 2], "i"),
        "max_lengths": np.array([4, 4], "i"),
    }
    arguments |= SearchOptions(2)._asdict()
    arguments |= {"alignment_layer": 1, "guided": False, "coarse_estimates": False}
    arguments |= {"prefix": 0, "attend": None} | changes
    return (searcher or make_searcher()).run(*arguments.values())


def make_searcher(table=(14, 20), positions=(9, 20), bos=2, eos=3, banned=(0,), blank=(4,)):
    ones = np.ones((14, 20), "f")
    output = native.OutputLayer(native.kernels()[0], as_matrix(ones), ones[:, 0], *ones[:2], False)
    return native.Searcher(
        as_matrix(np.ones(table, "f")),
        np.ones(positions, "f"),
        output,
        1,
        native.Activation.relu,
        1e-6,
        bos,
        eos,
        banned,
        blank,
    )


def test_the_arguments_that_the_next_tests_spoil_are_accepted():
    assert len(run()[0]) == 2
    assert layer_stack()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ids": np.array([5, 6, 14], "i")}, "source's id is outside"),
        ({"ids": np.array([5, -1, 7], "i")}, "source's id is outside"),
        ({"ids": np.zeros((3, 1), "i")}, "number of axes"),
        ({"lengths": np.array([1, 3], "i")}, "lengths do not fit"),
        ({"lengths": np.array([0, 3], "i")}, "source is empty"),
        ({"lengths": np.array([-1, 3], "i")}, "lengths do not fit"),
        ({"ids": np.zeros(11, "i"), "lengths": np.array([1, 10], "i")}, "too many tokens"),
        ({"max_lengths": np.array([4], "i")}, "needs a length"),
        ({"max_lengths": np.array([4, 10], "i")}, "too many tokens"),
        ({"max_lengths": np.array([4, 0], "i")}, "too many tokens"),
        ({"max_lengths": np.array([4, -1], "i")}, "too many tokens"),
        ({"beam": 0}, "from 1 to 1,024"),
        ({"beam": 2**40}, "from 1 to 1,024"),
        ({"num_hypotheses": 0}, "from 1 to 1,024"),
        ({"num_hypotheses": 2**63}, "from 1 to 1,024"),
        ({"margin": np.nan}, "may not be negative"),
        ({"scored": False}, "needs scores"),
        ({"attend": np.ones(3, bool)}, "a value for each source"),
        ({"alignment_layer": 2}, "alignment layer"),
        ({"decoder": stack("encoder")}, "have cross-attention"),
        ({"encoder": stack("decoder")}, "have cross-attention"),
        ({"decoder": stack("decoder", width=22)}, "width is not the embedding's"),
        ({"decoder": stack("decoder", reach=8, positions=Positions("relative"))}, "does not reach"),
        *[({"encoder": stack("encoder", kernel=-1)}, "different kernels")]
        * (len(native.kernels()) > 1),
    ],
)
def test_a_bad_call_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        run(**changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"table": (0, 20)}, "output layer has the wrong shape"),
        ({"table": (14,)}, "number of axes"),
        ({"positions": (9, 18)}, "positions have the wrong width"),
        ({"table": (15, 20), "eos": 14}, "special id is outside"),
        ({"table": (15, 20), "banned": [14]}, "special id is outside"),
        ({"table": (13, 20)}, "output layer has the wrong shape"),
        ({"bos": 14}, "special id is outside"),
        ({"eos": -1}, "special id is outside"),
        ({"banned": [99]}, "special id is outside"),
        ({"blank": [-5]}, "special id is outside"),
    ],
)
def test_bad_tables_and_special_ids_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        run(make_searcher(**changes))


def layer_stack(
    norm=8, query=(32, 8), down=(8, 5), bias=0, groups=((2, 32),), layers=1, relative=0
):
    kernel = native.kernels()[0]

    def linear(outputs, inputs):
        return pack_linear(
            kernel, Linear(np.ones((inputs, outputs), "f"), np.ones(outputs + bias, "f"))
        )

    attention = native.Attention(
        np.ones(norm, "f"),
        linear(*query),
        linear(32, 8),
        linear(32, 8),
        linear(8, 32),
        groups,
        np.ones(relative, "f"),
    )
    layer = native.Layer(attention, None, np.ones(8, "f"), linear(5, 8), linear(*down), None)
    return native.Stack(kernel, [layer] * layers, False, np.ones(8, "f"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"norm": 7}, "norm has the wrong width"),
        ({"query": (31, 8)}, "map has the wrong shape"),
        ({"query": (32, 0)}, "131,072 inputs"),
        ({"down": (8, 6)}, "map has the wrong shape"),
        ({"bias": -1}, "bias has the wrong length"),
        ({"groups": [(3, 32)]}, "power of two"),
        ({"groups": [(32, 32)]}, "power of two"),
        ({"groups": [(2, 16), (2, 16)]}, "multiple of 32"),
        ({"groups": []}, "map has the wrong shape"),
        ({"layers": 0}, "needs a layer"),
        ({"relative": 3}, "relative bias has the wrong size"),
    ],
)
def test_weights_whose_shapes_disagree_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        layer_stack(**changes)


@pytest.mark.parametrize(
    ("part", "message"),
    [("norm", "norm has the wrong width"), ("forget", "wrong shape"), ("cross", "only a decoder")],
)
def test_a_recurrence_that_does_not_fit_its_layer_is_refused(part, message):
    model, other = (random_model(decoder="ssru", width=width) for width in (20, 22))
    layer, wider = (m.weights.decoder.layers[0] for m in (model, other))
    if part == "cross":
        layer = layer._replace(cross_attention=None)
    else:
        spoilt = layer.self_attention._replace(**{part: getattr(wider.self_attention, part)})
        layer = layer._replace(self_attention=spoilt)
    decoder = model.weights.decoder._replace(layers=[model.weights.decoder.layers[0], layer])
    with pytest.raises(ValueError, match=message):
        pack_stack(native.kernels()[0], model.spec, decoder, 3, 9)
