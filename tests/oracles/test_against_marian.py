"""Toy models that Marian trains, as Marian and Firefox's engine run them and as we do."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import sentencepiece as spm
import yaml

from dhaa_jax.data.batching.encoding import EncodedPairs
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.engines.choice import make_engine
from dhaa_jax.engines.jax.forced import log_probabilities
from dhaa_jax.engines.protocol import SearchOptions
from dhaa_jax.storage.convert.hub import Repository
from dhaa_jax.storage.convert.importing import import_model
from dhaa_jax.text.tokens import TokenIds
from tests.convert import marian_models as marian

pytestmark = pytest.mark.oracle

PAIRS = demo_pairs()
HELD_OUT = [source for source, _ in PAIRS[:1000]]
TRAINING = """--type transformer --dim-emb 64 --transformer-dim-ffn 128 --transformer-heads 4
--enc-depth 2 --dec-depth 2 --transformer-decoder-autoreg rnn --dec-cell ssru
--transformer-ffn-activation relu --transformer-postprocess dan --cpu-threads 1 --workspace 128
--mini-batch 32 --after 800u --learn-rate 0.005 --lr-warmup 60 --lr-decay-inv-sqrt 100
--optimizer-params 0.9 0.98 1e-9 --cost-type ce-mean-words --seed 1 --shuffle-in-ram --overwrite
--exponential-smoothing 0.02 --model model.npz --train-sets train.en train.es""".replace("\n", " ")


def run_oracle(folder, *arguments, lines=()):
    """Run engines.py, with no network at all where the system allows that."""
    isolate = ["unshare", "--map-root-user", "--net"]
    isolated = shutil.which("unshare") and subprocess.run([*isolate, "true"]).returncode == 0
    script = [
        Path(os.environ["DHAA_ORACLE_PYTHON"]).absolute(),
        Path(__file__).with_name("engines.py"),
    ]
    command = [*(isolate if isolated else []), *script, *arguments]
    done = subprocess.run(
        command, cwd=folder, input=json.dumps(lines), capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout or "null")


def vocabulary_names(folder):
    names = sorted(file.name for file in folder.glob("*.spm"))
    return [names[0], names[-1]]


@pytest.fixture(
    scope="module",
    params=[pytest.param(n, marks=pytest.mark.xdist_group(n)) for n in ("shared", "separate")],
)
def toy(request, tmp_path_factory):
    """A folder with a model that Marian trained, with one vocabulary or two."""
    folder, shared = tmp_path_factory.mktemp("toy"), request.param == "shared"
    for side, language in enumerate(("en", "es")):
        text = "".join(f"{pair[side]}\n" for pair in PAIRS[len(HELD_OUT) :])
        (folder / f"train.{language}").write_text(text, "utf-8")
    # Bergamot needs a multiple of 8 pieces.
    for name, sides in (
        {"vocab": [0, 1]} if shared else {"srcvocab": [0], "trgvocab": [1]}
    ).items():
        (folder / f"{name}.spm").write_bytes(marian.vocabulary(sides, 248 + 8 * sides[-1]))
    tied = "--tied-embeddings-all" if shared else "--tied-embeddings"
    run_oracle(folder, "train", f"{TRAINING} {tied} --vocabs {' '.join(vocabulary_names(folder))}")
    return folder


def translate(folder, engine, beam=1):
    model = import_model(Repository(str(folder)), "", None)
    sources, options = model.vocabulary.encode(HELD_OUT), SearchOptions(beam, 0.0, attention=True)
    found = make_engine(model, engine, 1).search(sources, np.full(len(sources), 4), options)
    return model, found, model.vocabulary.decode([best for (best,) in found.tokens])


def equal_lines(ours, theirs):
    """The indices of the equal lines, which must be 99% of all."""
    equal = [i for i, (a, b) in enumerate(zip(ours, theirs, strict=True)) if a == b]
    print(f"{len(equal)} of {len(ours)} lines are equal")
    assert len(equal) >= 0.99 * len(ours)
    return equal


@pytest.mark.parametrize("beam", [1, 4])
def test_texts_scores_and_alignments_are_marian_s(toy, beam):
    options = f"--models model.npz --vocabs {' '.join(vocabulary_names(toy))} --beam-size {beam}"
    options += " --cpu-threads 1 --workspace 128 --n-best --alignment soft --quiet"
    lists = run_oracle(toy, "marian", options, lines=HELD_OUT)
    rows = [line.split(" ||| ") for entry in lists for line in entry.splitlines()]
    best = [row for i, row in enumerate(rows) if i == 0 or row[0] != rows[i - 1][0]]
    _, texts, alignments, _, scores = zip(*best, strict=True)
    correct = np.mean([text == pair[1] for text, pair in zip(texts, PAIRS, strict=False)])
    print(f"Marian translates {correct:.0%} of lines correctly")
    assert correct > 0.8
    scores = np.array(scores, float)
    equal_lines(translate(toy, "native", beam)[2], texts)
    model, found, ours = translate(toy, "jax", beam)
    equal = equal_lines(ours, texts)
    print(f"Scores differ by up to {np.abs(found.scores[equal, 0] - scores[equal]).max():.1e}")
    np.testing.assert_allclose(found.scores[equal, 0], scores[equal], rtol=0, atol=1e-3)
    for i in equal:
        expected = np.array([step.split(",") for step in alignments[i].split()], float)
        np.testing.assert_allclose(found.attention[i][0], expected, atol=1e-3)
    targets = TokenIds.of([[*tokens, model.spec.special_ids.eos] for (tokens,) in found.tokens])
    pairs = EncodedPairs(model.vocabulary.encode(HELD_OUT), targets)
    forced = log_probabilities(model, pairs, np.full(len(pairs), 4))
    np.testing.assert_allclose(forced[equal], scores[equal], rtol=0, atol=1e-3)


def test_an_int8_file_translates_as_in_firefox_s_engine(toy, tmp_path):
    name = "model.enes.intgemm.alphas.bin"
    with np.load(toy / "model.npz") as archive:
        tensors, largest_inputs = dict(archive), {}
    source, target = (spm.SentencePieceProcessor(str(toy / n)) for n in vocabulary_names(toy))
    for line, translation in PAIRS[-100:]:
        ids = source.encode(line, add_eos=True), target.encode(translation)
        marian.forward(tensors, *ids, largest_inputs)
    # Without a NUL after the settings, Bergamot 0.4.5 reads past their end and sometimes aborts.
    (tmp_path / name).write_bytes(marian.int8_file(tensors, largest_inputs, b"\0"))
    for file in toy.glob("*.spm"):
        shutil.copy(file, tmp_path)
    config = {
        "models": [str(tmp_path / name)],
        "vocabs": [str(tmp_path / file) for file in vocabulary_names(toy)],
        "beam-size": 1,
        "skip-cost": True,
        "mini-batch-words": 1024,
        "max-length-break": 128,
        "max-length-factor": 2.0,
        "workspace": 128,
        "ssplit-mode": "sentence",
        "gemm-precision": "int8shiftAlphaAll",
    }
    (tmp_path / "config.yml").write_text(yaml.dump(config))
    theirs = run_oracle(tmp_path, "bergamot", tmp_path / "config.yml", lines=HELD_OUT)
    for engine in ("native", "jax"):
        equal_lines(translate(tmp_path, engine)[2], theirs)
