"""Train a model of Firefox's tiny shape for a few minutes, and write it in Firefox's files.

It starts from random weights, but for one attention block that copies the source. After training,
its ReLUs leave zeros to skip, as a real model's do.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import sentencepiece

from dhaa_jax.data.corpus.pair_file import Pair
from dhaa_jax.data.corpus.readers import read_corpus
from dhaa_jax.model.model import Model
from dhaa_jax.model.weights import named_arrays
from dhaa_jax.storage.convert.firefox import tensor_names
from dhaa_jax.storage.convert.marian_files import read_bytes
from dhaa_jax.storage.lookup import open_model
from tests.convert import marian_models as marian

MODEL, VOCABULARY, SHORTLIST = "model.enes.intgemm.alphas.bin", "vocab.esen.spm", "lex.s2t.bin"
_WIDTH, _FF_WIDTH, _HEADS, _LAYERS = 256, 1536, 8, (6, 2)
_MAX_FILE_BYTES = 2**26
_CALIBRATION_PAIRS = 30
_SETTINGS = {
    "data.held_out": 100,
    "data.max_length": 64,
    "model.dropout": 0.0,
    "search.beam": 1,
    "train.max_steps": 600,
    "train.batch_tokens": 1920,
    "train.row_length": 64,
    "train.learning_rate": 0.004,
    "train.warmup_steps": 30,
    "train.sampled_softmax": 1024,
    "train.products": "bfloat16",
}


def copying_tensors(pieces: int) -> dict[str, np.ndarray]:
    """Tensors whose last cross-attention finds the source's piece at the target's position."""
    settings = {
        "dim-emb": _WIDTH,
        "dim-vocabs": [pieces, pieces],
        "transformer-dim-ffn": _FF_WIDTH,
        "transformer-ffn-activation": "relu",
        "transformer-postprocess": "dan",
    }
    tensors = marian.random_tensors([pieces], _WIDTH, _FF_WIDTH, _LAYERS, _HEADS, **settings)
    for name, array in tensors.items():
        if name.endswith(("_Wo", "_W2", "_rnn_W")):
            array *= 0.01  # so that each block leaves the residual stream nearly as it is
        elif name != marian.CONFIG and len(array) == 1:
            array[:] = name.endswith("_ln_scale")
    # The embeddings leave free the 16 fastest sines and cosines of the position code, and its
    # slowest sine. That one is zero, so it shows what a layer norm has subtracted from the others.
    half = _WIDTH // 2
    fastest, slowest = [*range(16), *range(half, half + 16)], half - 1
    table = tensors["Wemb"]
    table[:, [*fastest, slowest]] = 0
    table *= 2 / np.linalg.norm(table, axis=1, keepdims=True)
    positions = np.eye(_WIDTH, dtype="f")[:, fastest]
    positions[slowest] = -1
    block = f"decoder_l{_LAYERS[1]}_context"
    tensors[f"{block}_Wq"] = tensors[f"{block}_Wk"] = 10 * np.tile(positions, _HEADS)
    tensors[f"{block}_Wv"] = tensors[f"{block}_Wo"] = 2 * np.eye(_WIDTH, dtype="f")
    return dict(tensors)


def _with_weights_of(model: Model, tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Marian's tensors, with the values that they have in an imported and trained model."""
    arrays = {path: np.asarray(array, "f") for path, array in named_arrays(model.weights)}
    trained = {"Wemb": arrays.pop("embedding")[: len(tensors["Wemb"])]}
    for path, array in arrays.items():
        if names := tensor_names(model.spec, path):
            trained |= zip(names, np.split(np.atleast_2d(array), len(names)), strict=True)
    return tensors | {name: array[:, : tensors[name].shape[1]] for name, array in trained.items()}


def write_files(
    folder: Path, tensors: dict[str, np.ndarray], proto: bytes, shortlist: bytes, pairs: list[Pair]
) -> None:
    """Write Firefox's three files. They hold a scale for each matrix's input, from the `pairs`."""
    pieces = sentencepiece.SentencePieceProcessor(model_proto=proto)
    largest_inputs: dict[str, float] = {}
    for source, target in pairs:
        ids = pieces.encode(source, add_eos=True), pieces.encode(target)
        marian.forward(tensors, *ids, largest_inputs)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / VOCABULARY).write_bytes(proto)
    (folder / SHORTLIST).write_bytes(shortlist)
    # Without a NUL after the settings, Bergamot 0.4.5 reads past their end.
    (folder / MODEL).write_bytes(marian.int8_file(tensors, largest_inputs, b"\0"))


def run_dhaa(*arguments: str | Path) -> None:
    """Run the `dhaa` command in a process of its own."""
    subprocess.run([sys.executable, "-m", "dhaa_jax", *arguments], check=True)


def main() -> None:
    """Read the inputs and the output folder from the command line."""
    parser = argparse.ArgumentParser("python -m benchmarks.firefox_model", description=__doc__)
    parser.add_argument("vocabulary", type=Path, help="Firefox's English-Spanish vocabulary")
    parser.add_argument("shortlist", type=Path, help="its lexical shortlist")
    parser.add_argument("data", help="English-Spanish pairs, as for `dhaa train --data`")
    parser.add_argument("out", type=Path)
    given = parser.parse_args()
    proto = read_bytes(given.vocabulary, _MAX_FILE_BYTES)
    shortlist = read_bytes(given.shortlist, _MAX_FILE_BYTES)
    pairs = list(read_corpus(given.data).pairs[:_CALIBRATION_PAIRS])
    tensors = copying_tensors(len(sentencepiece.SentencePieceProcessor(model_proto=proto)))
    with tempfile.TemporaryDirectory() as name:
        start, imported, run = Path(name), f"{name}/imported", f"{name}/run"
        (start / VOCABULARY).write_bytes(proto)
        (start / "model.npz").write_bytes(marian.npz_file(tensors))
        run_dhaa("import", start, "--langs", "en,es", "--out", imported)
        settings = (f"--set={key}={value}" for key, value in _SETTINGS.items())
        run_dhaa("train", "--init", imported, "--data", given.data, *settings, "--out", run)
        tensors = _with_weights_of(open_model(run), tensors)
    write_files(given.out, tensors, proto, shortlist, pairs)


if __name__ == "__main__":
    main()
