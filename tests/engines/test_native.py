"""The C++ engine's own arithmetic, and its boundary. `make sanitize` runs these too."""

import re
from contextlib import suppress
from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dhaa_jax.engines.protocol import SearchOptions
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.spec import Positions
from dhaa_jax.model.weights import named_arrays
from tests.engines.random_models import random_model, random_sources

native = pytest.importorskip("_dhaa_native")

from dhaa_jax.engines.native.engine import NativeEngine  # noqa: E402
from dhaa_jax.engines.native.layout import pack_stack  # noqa: E402


def named(kernel):
    return next(k for k in native.kernels() if k.name == kernel)


@given(st.integers(1, 20), st.integers(1, 700), st.integers(1, 150), st.booleans())
def test_integer_products_are_exact_also_at_the_extremes(kernel, rows, depth, width, extreme):
    rng = np.random.default_rng(depth)
    x = np.full((rows, depth), 127) if extreme else rng.integers(0, 128, (rows, depth))
    weights = rng.integers(-63, 64, (width, depth))
    weights[:, : depth if extreme else 1] = rng.choice([-63, 63], (width, 1))  # so each scale is 1
    linear = native.Linear(named(kernel), weights.astype("f"), np.zeros(width, "f"))
    found = linear.multiply(np.pad(x, ((0, 0), (0, -depth % native.PAD))).astype(np.int8), 1)
    np.testing.assert_array_equal(found[:, :width], x @ weights.T)


def test_a_setting_forces_a_kernel_or_is_refused(kernel, monkeypatch):
    monkeypatch.setenv("DHAA_KERNEL", kernel)
    assert NativeEngine(random_model(), 1)._kernel.name == kernel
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


@given(
    st.integers(0, 99),
    st.sampled_from([np.nan, np.inf, -np.inf, 3e38, -3e38, 0.0, 1e-44]),
    st.booleans(),
)
def test_any_weights_give_known_ids_or_an_error(kernel, which, value, whole):
    model = random_model()
    arrays = [array for _, array in named_arrays(model.weights)]
    arrays[which % len(arrays)].flat[: None if whole else 1] = value
    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"), suppress(DhaaError):
        patch.setenv("DHAA_KERNEL", kernel)
        tokens, scores = NativeEngine(model, 1).search(
            *random_sources(model, 4), SearchOptions(3, num_hypotheses=2)
        )
        assert set(chain.from_iterable(chain(*tokens))) <= set(range(model.spec.vocab_size))
        assert np.isfinite(scores[:, 0]).all()


def stack(name, kernel=0, reach=9, **changes):
    model = random_model(**changes)
    return pack_stack(native.kernels()[kernel], model.spec, getattr(model.weights, name), 2, reach)


def run(searcher=None, **changes):
    arguments = {
        "encoder": stack("encoder"),
        "decoder": stack("decoder"),
        "ids": np.array([5, 6, 7], "i"),
        "lengths": np.array([1, 2], "i"),
        "caps": np.array([4, 4], "i"),
    }
    arguments |= SearchOptions(2)._asdict() | changes
    return (searcher or make_searcher()).run(*arguments.values())


def make_searcher(table=(14, 20), positions=(9, 20), bos=2, eos=3, banned=(0,), blank=(4,)):
    tables = np.ones(table, "f"), np.ones(positions, "f")
    output = native.Linear(native.kernels()[0], np.ones((14, 20), "f"), np.ones(14, "f"))
    return native.Searcher(
        native.kernels()[0],
        *tables,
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
    "changes",
    [
        {"ids": np.array([5, 6, 14], "i")},
        {"ids": np.array([5, -1, 7], "i")},
        {"ids": np.zeros((3, 1), "i")},
        {"lengths": np.array([1, 3], "i")},
        {"lengths": np.array([0, 3], "i")},
        {"lengths": np.array([-1, 3], "i")},
        {"ids": np.zeros(11, "i"), "lengths": np.array([1, 10], "i")},
        {"caps": np.array([4], "i")},
        {"caps": np.array([4, 10], "i")},
        {"caps": np.array([4, 0], "i")},
        {"caps": np.array([4, -1], "i")},
        {"beam": 0},
        {"beam": 2**40},
        {"keep": 0},
        {"keep": 2**63},
        {"margin": np.nan},
        {"scored": False},
        {"decoder": stack("encoder")},
        {"encoder": stack("decoder")},
        {"decoder": stack("decoder", width=22)},
        {"decoder": stack("decoder", reach=8, positions=Positions("relative"))},
        *[{"encoder": stack("encoder", kernel=-1)}] * (len(native.kernels()) > 1),
    ],
)
def test_a_bad_call_is_refused(changes):
    with pytest.raises(ValueError, match=r"\w+"):
        run(**changes)


@pytest.mark.parametrize(
    "changes",
    [
        {"table": (0, 20)},
        {"table": (14,)},
        {"positions": (9, 18)},
        {"bos": 14},
        {"eos": -1},
        {"banned": [99]},
        {"blank": [-5]},
    ],
)
def test_bad_tables_and_special_ids_are_refused(changes):
    with pytest.raises(ValueError, match=r"\w+"):
        run(make_searcher(**changes))


def layer_stack(
    norm=8, query=(16, 8), down=(8, 5), bias=0, groups=((2, 16),), layers=1, relative=0
):
    kernel = native.kernels()[0]

    def linear(outputs, inputs):
        return native.Linear(kernel, np.ones((outputs, inputs), "f"), np.ones(outputs + bias, "f"))

    attention = native.Attention(
        np.ones(norm, "f"),
        linear(*query),
        linear(32, 8),
        linear(8, 16),
        groups,
        np.ones(relative, "f"),
    )
    layer = native.Layer(attention, None, np.ones(8, "f"), linear(5, 8), linear(*down), None)
    return native.Stack(kernel, [layer] * layers, np.ones(8, "f"))


@pytest.mark.parametrize(
    "changes",
    [
        {"norm": 7},
        {"query": (15, 8)},
        {"query": (16, 0)},
        {"down": (8, 6)},
        {"bias": -1},
        {"groups": [(3, 16)]},
        {"groups": [(32, 16)]},
        {"groups": [(2, 8), (2, 8)]},
        {"groups": []},
        {"layers": 0},
        {"relative": 4},
    ],
)
def test_weights_whose_shapes_disagree_are_refused(changes):
    with pytest.raises(ValueError, match=r"\w+"):
        layer_stack(**changes)
