"""Firefox's three architectures at full size, with random weights."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from dhaa_jax import Translator
from dhaa_jax.engines.choice import make_engine
from dhaa_jax.engines.protocol import SearchOptions
from dhaa_jax.storage.convert.marian_files import read_bytes
from dhaa_jax.storage.model_folder import load_model
from tests.convert import marian_models as marian
from tests.engines import reference

pytestmark = pytest.mark.oracle


@cache
def full_size_vocabulary():
    """Firefox's own vocab.esen.spm if DHAA_FIREFOX_VOCABULARY names it, or one of its size."""
    if file := os.environ.get("DHAA_FIREFOX_VOCABULARY"):
        return read_bytes(Path(file), 2**22)
    return marian.vocabulary([0, 1], 32_000)


@pytest.mark.parametrize(
    ("width", "ff_width", "depth", "parameters"),
    [(256, 1536, 2, 16_907_008), (384, 1536, 4, 31_248_896), (512, 2048, 2, 42_686_720)],
    ids=["tiny", "base-memory", "base"],
)
def test_each_published_shape_keeps_its_size_and_runs(
    dhaa, tmp_path, width, ff_width, depth, parameters
):
    """`parameters` is the published count, less the input scales that it includes."""
    tensors = marian.random_tensors([32_000], width, ff_width, (6, depth), heads=8)
    assert sum(x.size for name, x in tensors.items() if name != marian.CONFIG) == parameters
    files = {
        "model.enes.intgemm.alphas.bin": marian.int8_file(tensors),
        "vocab.esen.spm": full_size_vocabulary(),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    assert dhaa("import", tmp_path, "--out", tmp_path / "model")[0] == 0
    stored = sum(file.stat().st_size for file in (tmp_path / "model").iterdir())
    assert stored < 1.02 * sum(map(len, files.values()))
    model = load_model(tmp_path / "model")
    source = model.vocabulary.encode(["The cat."])
    found = make_engine(model, "native", 1).search(source, np.array([8]), SearchOptions(1))
    tokens = found.tokens[0][0]
    expected, _ = marian.forward(marian.rounded(tensors), source.ids, tokens)
    np.testing.assert_allclose(reference.scorer(model, source.ids, 8)(tokens), expected, atol=2e-3)
    # Random weights repeat one token, so the engine's rounding to seven bits does not average out.
    chosen = expected[np.arange(len(tokens)), tokens]
    assert found.scores[0, 0] == pytest.approx(chosen.mean(), rel=0.06)
    assert Translator.load(tmp_path / "model").translate(["Where is the station?"]) != [""]
