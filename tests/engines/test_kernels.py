"""Which of the native engine's kernels a processor gets, and that each of them is right."""

import os
import platform
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings

from dhaa_jax.engines.choice import make_engine
from dhaa_jax.engines.protocol import SearchOptions
from dhaa_jax.model.weights import Linear
from dhaa_jax.storage.lookup import open_model
from tests.engines import random_models

native = pytest.importorskip("_dhaa_native")

from dhaa_jax.engines.native.layout import pack_linear  # noqa: E402

KERNELS = {kernel.name: kernel for kernel in native.kernels()}
# The kernels of a family differ only in how they add integers, so they give the same bits.
FAMILIES = [
    ("avx512-winograd", "avx512-vnni"),
    ("avx-vnni", "avx2"),
    ("ssse3", "portable"),
    ("neon-i8mm", "neon-dot", "neon"),
]
PAIRS = [(name, family[-1]) for family in FAMILIES for name in family[:-1] if name in KERNELS]

# The kernels, fastest first, with the flags that each needs as Linux names them.
REQUIRED_FLAGS = {
    "avx512-winograd": "AuthenticAMD avx512f avx512bw avx512dq avx512vl avx512_vnni",
    "avx512-vnni": "avx512f avx512bw avx512dq avx512vl avx512_vnni",
    "avx-vnni": "avx2 fma avx_vnni",
    "avx2": "avx2 fma",
    "ssse3": "ssse3",
    "neon-i8mm": "asimddp i8mm",
    "neon-dot": "asimddp",
    "neon": "asimd",
    "portable": "",
}


@pytest.mark.skipif(platform.system() != "Linux", reason="reads /proc/cpuinfo")
def test_the_kernels_are_those_that_the_processor_s_flags_allow():
    """An emulator shows its host's /proc/cpuinfo, so the Makefile gives the flags in that case."""
    flags = (os.environ.get("DHAA_TEST_CPU_FLAGS") or Path("/proc/cpuinfo").read_text()).split()
    if "DHAA_TEST_AVX_VNNI_AS_EVEX" in os.environ:
        flags = [flag for flag in flags if flag != "avx_vnni"]
        flags += ["avx_vnni"] * ("avx512_vnni" in flags)
    expected = [name for name, needed in REQUIRED_FLAGS.items() if {*needed.split()} <= {*flags}]
    assert list(KERNELS) == expected


@pytest.mark.parametrize(
    ("machine", "tuned", "forced", "has_jax", "expected"),
    [
        ("ppc64le", False, "", True, "jax"),
        ("ppc64le", False, "portable", True, "native"),
        ("ppc64le", False, "", False, "native"),
        ("x86_64", False, "", True, "native"),
        ("AMD64", False, "", True, "native"),
        ("aarch64", True, "", True, "native"),
    ],
)
def test_auto_takes_the_portable_kernel_only_if_forced_or_if_jax_cannot_run(
    machine, tuned, forced, has_jax, expected, monkeypatch
):
    if not tuned:
        monkeypatch.setattr(native, "kernels", lambda: [KERNELS["portable"]])
    if not has_jax:
        monkeypatch.setitem(sys.modules, "jaxlib", None)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setenv("DHAA_KERNEL", forced)
    assert make_engine(random_models.random_model(), "auto", 1).name == expected


def assert_exact_matmul(name, rows, weights):
    """Each column of `weights` holds a 63 or a -63, so that its scale is 1."""
    linear = pack_linear(KERNELS[name], Linear(weights.T.astype("f"), np.zeros(len(weights), "f")))
    found = linear.multiply(rows.astype(np.int8), 1)
    np.testing.assert_array_equal(found[:, : len(weights)], rows @ weights.T)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("weight", [63, -63])
def test_tiles_of_every_shape_are_exact_at_the_extremes(name, weight):
    for count in range(1, 14):
        for width in range(16, 97, 16):
            assert_exact_matmul(name, np.full((count, 48), 127), np.full((width, 48), weight))


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("total", [258, 259])
def test_matmuls_are_exact_on_both_sides_of_what_16_bits_hold(name, total, sign):
    """127 * 258 fits 16 bits and 127 * 259 does not. Each matrix has one lane with such a sum."""
    rng = np.random.default_rng(total)
    for _ in range(50):
        weights = rng.integers(-20, 21, (40, 64))
        weights[:, 0] = 63
        lane = rng.choice([16, 18, 32, 34, 48, 50]) + np.array([0, 1, 4, 5, 8, 9, 12, 13])
        column = rng.integers(40)
        weights[column, lane] = sign * rng.permutation([63, 63, 63, 60, total - 249, 0, -9, -63])
        rows = rng.integers(0, 128, (rng.integers(1, 14), 64))
        rows[rng.integers(len(rows)), lane] = 127 * (sign * weights[column, lane] > 0)
        assert_exact_matmul(name, rows, weights)


def assert_same_bits(names, model, sources, heads, options):
    results = []
    for name in names:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DHAA_KERNEL", name)
            results.append(make_engine(model, "native", 1).search(sources, heads, options))
    np.testing.assert_equal(*map(tuple, results))


@pytest.mark.parametrize("names", PAIRS, ids="-".join)
def test_kernels_of_a_family_give_the_same_bits_for_any_shape(names):
    @settings(max_examples=25, phases=[Phase.generate])
    @given(random_models.models, random_models.options)
    def check(model, options):
        assert_same_bits(names, model, *random_models.random_sources(model, 5), options)

    check()


@pytest.mark.parametrize("names", PAIRS, ids="-".join)
def test_kernels_of_a_family_give_the_same_bits_for_the_bundled_model(names):
    model = open_model("en-es")
    sources = model.vocabulary.encode(["Where is the train station?", "The king is very old."])
    assert_same_bits(names, model, sources, np.full(2, 2), SearchOptions(3, attention=True))
