import json
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
from safetensors.numpy import save_file

from dhaa_jax import DhaaError
from dhaa_jax.cli.train import DEFAULT_WARM_START
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.model.model import Origin
from dhaa_jax.model.settings.loading import load_config
from dhaa_jax.storage.convert.embeddings import read_embeddings
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.text.tokens import SLOT_PIECES
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.training.fine_tuning import fine_tuning_config
from dhaa_jax.training.run import train
from dhaa_jax.training.warm_start import project, trim_vocabulary, warm_start
from tests.helpers import At, assert_close, skip_steps, small_arguments, small_config

TEXTS = [text for pair in demo_pairs(300) for text in pair]
WORDS = sorted({word for text in TEXTS for word in text.strip(".").split()})
UNUSED = ["▁zebra", "▁кошка", "▁2024"]


def encoder(folder, kind="unigram", width=24):
    """Write a made-up encoder, and return each piece's row."""
    pieces = ["<s>", "</s>", *"▁.aeos", *(f"▁{word}" for word in WORDS), *UNUSED]
    model = {"vocab": [[piece, -5.0] for piece in pieces]}
    if kind == "wordpiece":
        names = [p[1:] if p[0] == "▁" and p[1:] else f"##{p}" for p in pieces]
        model = {"vocab": {n: i for i, n in enumerate(names)}, "continuing_subword_prefix": "##"}
    folder.mkdir()
    tokenizer = {"model": model, "added_tokens": [{"content": "<s>"}, {"content": "</s>"}]}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "README.md").write_text("---\nlicense: apache-2.0\n---\n")
    table = np.random.default_rng(0).standard_normal((len(pieces), width), "f")
    table[pieces.index("▁gato")] = table[pieces.index("▁cat")]
    save_file({"embeddings.word_embeddings.weight": table}, folder / "model.safetensors")
    return dict(zip(pieces, table, strict=True))


@pytest.mark.parametrize("kind", ["unigram", "wordpiece"])
def test_the_vocabulary_is_trimmed_to_the_corpus_and_still_spells_everything(tmp_path, kind):
    rows = encoder(tmp_path / "encoder", kind)
    embeddings = read_embeddings(str(tmp_path / "encoder"))
    vocabulary = trim_vocabulary(embeddings, [*TEXTS, "in 2024"], 340, slots=True)
    pieces = vocabulary.pieces()
    assert len(pieces) == 340
    assert {*SLOT_PIECES, "▁the", "▁el"} <= set(pieces)
    assert not set(UNUSED) & set(pieces)
    odd = ["  ﬁve ①\tкошка 😀 ", f"<s>{SLOT_PIECES[3]}</s>", *TEXTS[:20]]
    assert vocabulary.decode(vocabulary.encode(odd).lists()) == odd
    found = warm_start(embeddings, vocabulary).rows
    for piece, row in zip(pieces, found, strict=True):
        assert_close(row, rows[piece] if piece in rows and "s>" not in piece else 0 * row)
    with pytest.raises(DhaaError, match=r"too small for this text's alphabet; 3\d\d is enough"):
        trim_vocabulary(embeddings, TEXTS, 280, slots=True)


def test_a_table_that_lacks_one_side_s_script_is_refused(tmp_path):
    encoder(tmp_path / "encoder")
    embeddings, greek = read_embeddings(str(tmp_path / "encoder")), ["Η γάτα βλέπει τον σκύλο."]
    assert "γ" in trim_vocabulary(embeddings, TEXTS + greek * 10, 400, slots=False).pieces()
    with pytest.raises(DhaaError, match=r"encoder has no pieces for \d\d% of this corpus"):
        trim_vocabulary(embeddings, TEXTS + greek * len(TEXTS), 400, slots=False)


@pytest.mark.slow
def test_the_flag_takes_a_folder_and_alone_names_the_default(dhaa, tmp_path, monkeypatch):
    skip_steps(monkeypatch)
    encoder(folder := tmp_path / "encoder")
    monkeypatch.setattr("dhaa_jax.training.start.read_embeddings", read := Mock())
    read.return_value = read_embeddings(str(folder))
    for name, flags in (DEFAULT_WARM_START, ()), (str(folder), (folder,)):
        command = small_arguments(tmp_path / str(len(flags)), {"train.max_steps": 1})
        status, _, err = dhaa("train", "--warm-start", *flags, *command[1:])
        assert (status, read.call_args.args) == (0, (name,))
        assert "embeddings of encoder, whose licence is apache-2.0" in err
    assert "is empty" in dhaa(*command, "--warm-start", "")[2]


def test_a_sentencepiece_model_s_rows_are_one_further_on_as_xlm_r_has_them(tmp_path):
    vocabulary = Vocabulary.train(TEXTS, 400)
    (tmp_path / "sentencepiece.bpe.model").write_bytes(vocabulary.proto)
    table = np.arange(401, dtype="f")[:, None].repeat(2, 1)
    save_file({"roberta.embeddings.word_embeddings.weight": table}, tmp_path / "model.safetensors")
    rows = warm_start(read_embeddings(str(tmp_path)), vocabulary).rows
    assert rows[260:, 0].tolist() == list(range(261, len(vocabulary) + 1))


@pytest.mark.parametrize("width", [6, 16, 40])
def test_projecting_keeps_each_row_nearest_to_its_twin(width):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((30, 16))
    projected = project(
        np.vstack([rows, rows + 0.01 * rng.standard_normal(rows.shape)]) + 3, width, 0
    )
    assert_close(np.linalg.norm(projected, axis=1), np.ones(60))
    assert (projected[:30] @ projected[30:].T).argmax(1).tolist() == list(range(30))


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("tokenizer.json", None, "no tokenizer.json and no SentencePiece model"),
        ("tokenizer.json", '{"model": 3}', "holds no vocabulary"),
        ("tokenizer.json", '{"model": {"vocab": {"a": 0}}}', "needs unigram or WordPiece"),
        ("tokenizer.json", json.dumps({"model": {"vocab": [["a", 0]] * 999}}), "does not fit"),
        ("model.safetensors", "{", "cut off or damaged"),
    ],
    ids=range(5),
)
def test_an_unusable_encoder_is_refused_with_the_cause(tmp_path, file, content, message):
    encoder(folder := tmp_path / "encoder")
    (folder / file).write_text(content) if content else (folder / file).unlink()
    with pytest.raises(DhaaError, match=message):
        read_embeddings(str(folder))


def test_a_warm_table_has_a_lower_rate_unless_one_is_given():
    rates = (
        load_config("tiny", settings).train.embedding_rate
        for settings in ({}, {"warm_start": "x"}, {"warm_start": "x", "train.embedding_rate": 1})
    )
    assert list(rates) == [1, 0.2, 1]


@pytest.mark.slow
def test_a_run_starts_from_the_table_and_keeps_its_origin_without_it(tmp_path, monkeypatch):
    skip_steps(monkeypatch)
    encoder(folder := tmp_path / "encoder")
    short = {"train.max_steps": 4, "train.warmup_steps": 1}
    config = small_config(short | {"warm_start": str(folder)})
    train(config, tmp_path / "run", At(1))
    shutil.rmtree(folder)
    assert train(config, tmp_path / "run").finished
    tuning = short | {"data.source": "demo:", "data.sample": 200}
    train(fine_tuning_config(str(tmp_path / "run"), "fine-tune", tuning), tmp_path / "tuned")
    for name in "run", "tuned":
        model = open_model(str(tmp_path / name))
        assert model.provenance.warm_start == Origin("encoder", None, "apache-2.0")
        assert str(tmp_path) not in str(model.provenance)
        rows = dict(zip(model.vocabulary.pieces(), model.weights.embedding, strict=True))
        assert_close(rows["▁cat"], rows["▁gato"])
        assert rows["▁cat"] @ rows["▁the"] < 0.9
