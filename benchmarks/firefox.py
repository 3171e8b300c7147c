"""Speed beside Bergamot, Firefox's engine, on one model file of Firefox's tiny shape.

Random weights never end a sentence, and the engines cut one off at different lengths. So one
attention block is set to copy the source, end marker included. Every engine then writes the same
text, with the arithmetic of a real model. The other weights are random, so that half of the ReLUs
are active and none can be skipped.
"""

import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece

from benchmarks.engine import news_pairs
from benchmarks.harness import Side, compare, fastest_of, running
from benchmarks.peer import scored
from dhaa_jax.storage.convert.hub import Repository
from dhaa_jax.storage.convert.importing import import_model
from dhaa_jax.storage.convert.marian_files import read_bytes
from dhaa_jax.storage.model_folder import export_model
from tests.convert import marian_models as marian

_WIDTH, _FF_WIDTH, _HEADS, _LAYERS = 256, 1536, 8, (6, 2)
_MODEL, _VOCABULARY, _SHORTLIST = "model.enes.intgemm.alphas.bin", "vocab.esen.spm", "lex.s2t.bin"
_MAX_FILE_BYTES = 2**26
_BATCH_PIECES = 256, 512, 1024, 2048


def _copying_tensors(pieces: int) -> dict[str, np.ndarray]:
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


def _write_model(folder: Path, vocabulary: Path, shortlist: Path, lines: list[str]) -> None:
    """Write Firefox's three files, with input scales measured on `lines`, and their import."""
    (folder / _VOCABULARY).write_bytes(proto := read_bytes(vocabulary, _MAX_FILE_BYTES))
    (folder / _SHORTLIST).write_bytes(read_bytes(shortlist, _MAX_FILE_BYTES))
    pieces = sentencepiece.SentencePieceProcessor(model_proto=proto)
    tensors, largest_inputs = _copying_tensors(len(pieces)), dict[str, float]()
    for ids in pieces.encode(lines, add_eos=True):
        marian.forward(tensors, ids, ids[:-1], largest_inputs)
    # Without a NUL after the settings, Bergamot 0.4.5 reads past their end.
    (folder / _MODEL).write_bytes(marian.int8_file(tensors, largest_inputs, b"\0"))
    export_model(import_model(Repository(str(folder)), "", None), folder / "imported")


def bergamot(options: Namespace) -> dict[str, Any]:
    """Time greedy search on news, on one core. BLEU is against the source, as the right copy."""
    python, vocabulary, shortlist = options.bergamot
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), f"{name}/imported"
        lines = [source for source, _ in news_pairs(options.model, options.news)]
        _write_model(folder, Path(vocabulary), Path(shortlist), lines[:3])

        def side(**settings: Any) -> Side:
            files = {"model": str(folder / _MODEL), "vocabulary": str(folder / _VOCABULARY)}
            return Side("bergamot_translation", python, cores=1, **files | settings)

        tuned = [{"shortlist": str(folder / _SHORTLIST), "batch": n} for n in _BATCH_PIECES]
        best = tuned[fastest_of([side(**s) for s in tuned], calls=[lines[::2]], beam=1)]
        sides = {
            "dhaa": Side("dhaa_translation", cores=1, model=model),
            "Bergamot, with Firefox's settings": side(),
            f"Bergamot, with its shortlist and batches of {best['batch']:,} pieces": side(**best),
        }
        with running(sides):
            results = compare(sides, options.rounds, calls=[lines], beam=1)
    return scored(results, [(line, line) for line in lines])
