"""Importing Firefox's and Marian's files. tests/oracles holds the imports to their own engines."""

import gzip
import os
import struct
import tracemalloc
from functools import cache

import numpy as np
import pytest
import sentencepiece as spm
from hypothesis import given, settings
from hypothesis import strategies as st

from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.weights import named_arrays
from dhaa_jax.storage.convert import marian_files
from dhaa_jax.storage.convert.hub import Repository
from dhaa_jax.storage.convert.importing import import_model
from dhaa_jax.storage.model_folder import load_model, save_model
from dhaa_jax.text.vocabulary import Vocabulary
from tests.convert import marian_models as marian
from tests.engines import reference

BIN, SHARED = "model.enes.intgemm.alphas.bin", "vocab.enes.spm"
PAIRS = demo_pairs(3)


@cache
def vocabularies(two=False):
    sides = {f"src{SHARED}": [0], f"trg{SHARED}": [1]} if two else {SHARED: [0, 1]}
    return {
        name: marian.vocabulary(side, 120 + 8 * side[-1], normalization_rule_name="identity")
        for name, side in sides.items()
    }


def processors(two=False):
    return [spm.SentencePieceProcessor(model_proto=p) for p in vocabularies(two).values()]


def tensors_for(two=False, **changes):
    return marian.random_tensors([len(side) for side in processors(two)], **changes)


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, data in files.items():
        if data is not None:
            (folder / name).write_bytes(gzip.compress(data, 1) if name.endswith(".gz") else data)
    return folder


def imported(folder):
    return import_model(Repository(str(folder)), "", None)


@pytest.mark.parametrize("two", [False, True])
@pytest.mark.parametrize(
    ("name", "ssru"), [(BIN, True), (f"{BIN}.gz", True), ("a.npz", True), ("a.npz.gz", False)]
)
def test_an_import_computes_marian_s_network_and_is_stored_exactly(tmp_path, name, ssru, two):
    tensors, int8 = tensors_for(two, ssru=ssru), ".bin" in name
    files = {name: (marian.int8_file if int8 else marian.npz_file)(tensors), "lex.s2t.bin": b"x"}
    files |= {k + ".gz" * name.endswith(".gz"): v for k, v in vocabularies(two).items()}
    first = imported(write(tmp_path / "files", files))
    save_model(first, write(tmp_path / "model", {}), "int8" if int8 else "float32")
    model = load_model(tmp_path / "model")
    np.testing.assert_equal(*(dict(named_arrays(m.weights)) for m in (first, model)))
    assert model.languages.names == (("en", "es") if int8 else None)
    np.testing.assert_array_equal(model.vocabulary.blank(), Vocabulary.blank(model.vocabulary))
    sides = processors(two)
    for source, target in PAIRS:
        theirs = sides[0].encode(source, add_eos=True), sides[-1].encode(target)
        expected, alignment = marian.forward(marian.rounded(tensors) if int8 else tensors, *theirs)
        ids = model.vocabulary.encode([source]).ids
        *written, _ = model.vocabulary.encode([target], target=True).ids.tolist()
        assert model.vocabulary.decode([ids.tolist(), written]) == [source, target]
        assert model.vocabulary.spell(ids.tolist())[0].strip() == source
        np.testing.assert_allclose(reference.scorer(model, ids, 4)(written), expected, atol=1e-3)
        np.testing.assert_allclose(
            reference.attention(model, ids, 4, written), alignment, atol=1e-3
        )


def test_two_copies_of_a_shared_vocabulary_and_a_file_beside_its_archive_are_read(tmp_path):
    data, proto = marian.int8_file(tensors_for()), vocabularies()[SHARED]
    files = {BIN: data, f"{BIN}.gz": b"", f"src{SHARED}": proto, f"trg{SHARED}": proto}
    assert imported(write(tmp_path, files)).spec.vocab_size == len(processors()[0]) + 1


def with_field(offset, form, value):
    data = bytearray(marian.int8_file(tensors_for()))
    struct.pack_into(form, data, offset, value)
    return {BIN: bytes(data)}


def with_tensors(**changes):
    tensors = {k: x for k, x in (tensors_for() | changes).items() if x is not None}
    return {BIN: None, "a.npz": marian.npz_file(tensors)}


def with_settings(**changes):
    return {BIN: marian.int8_file(tensors_for(**changes))}


def with_huge_npy():
    files = with_tensors()
    old = f"({len(processors()[0])}, 16), }}".encode()
    return files | {"a.npz": files["a.npz"].replace(old + b" " * 9, old.replace(b"16", b"1" * 11))}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (lambda: {BIN: b""}, "is not a Marian model"),
        (lambda: {BIN: b"version https://git-lfs"}, "is not a Marian model"),
        (lambda: {BIN: marian.int8_file(tensors_for())[:-1]}, "is cut off"),
        (lambda: {BIN: gzip.compress(marian.int8_file(tensors_for()))[:-9]}, "is cut off"),
        (lambda: {BIN: marian.npz_file(tensors_for())[:-30]}, "is cut off"),
        (lambda: with_field(8, "<Q", 2**60), "limit is 10,000"),
        (lambda: with_field(16, "<Q", 2**60), "header is damaged"),
        (lambda: with_field(24, "<Q", 0x10801), "packed as 0x10801"),
        (lambda: with_field(32, "<Q", 2**60), "header is damaged"),
        (lambda: with_field(40, "<Q", 2**60), "is cut off"),
        (lambda: with_field(40, "<Q", 0), "does not fit its data"),
        (with_huge_npy, "a.npz: "),
        (lambda: with_tensors(Wemb=np.array([None])), "does not fit its data"),
        (lambda: with_tensors(Wemb=np.float32(1)), "no matrix"),
        (lambda: with_tensors(decoder_l1_rnn_Wf=None), "lack 'decoder_l1_rnn_Wf'"),
        (lambda: with_tensors(decoder_l1_rnn_Wf=np.ones((16, 3))), "do not fit"),
        (lambda: with_tensors(decoder_l1_rnn_bf=np.full((1, 16), np.nan)), "not finite"),
        (lambda: with_tensors(**{marian.CONFIG: None}), "missing or damaged"),
        (lambda: with_settings(**{"dec-cell": "gru"}), "dec-cell, 'gru', is not supported"),
        (lambda: with_settings(**{"transformer-preprocess": "n"}), "preprocess, 'n', is not"),
        (lambda: with_settings(**{"tied-embeddings-all": False}), "not tied"),
        (lambda: with_settings(**{"dec-depth": 1}), "have no place"),
        (lambda: with_settings(**{"dec-depth": 2**30}), "lack 'decoder_l3"),
        (lambda: with_settings(heads=2**30), "cannot be divided"),
        (lambda: {"other.npz": b""}, "keep one"),
        (lambda: {SHARED: None}, "needs one vocab.spm"),
        (lambda: {SHARED: b"text"}, "is not a SentencePiece model"),
        (lambda: {SHARED: b""}, "is not a SentencePiece model"),
        (lambda: {SHARED: vocabularies(True)[f"src{SHARED}"]}, "but its vocabulary has"),
        (lambda: {SHARED: None, **vocabularies(True)}, "two that differ"),
    ],
)
def test_a_bad_folder_gets_one_line_and_leaves_nothing(dhaa, tmp_path, changes, cause):
    write(tmp_path / "files", with_settings() | vocabularies() | changes())
    status, _, err = dhaa("import", tmp_path / "files", "--out", tmp_path / "out")
    assert (status, err.count("\n"), cause in err) == (1, 1, True), err
    assert [path.name for path in tmp_path.iterdir()] == ["files"]


@pytest.mark.parametrize("name", [f"{BIN}.gz", "a.npz"])
def test_a_file_that_unpacks_beyond_the_limit_is_not_held_in_memory(tmp_path, monkeypatch, name):
    monkeypatch.setattr(marian_files, "MAX_BYTES", 2**22)
    write(tmp_path, {f"{BIN}.gz": struct.pack("<Q", 1) + bytes(2**23)})
    np.savez_compressed(tmp_path / "a.npz", Wemb=np.zeros(2**23, np.int8))
    tracemalloc.start()
    try:
        with pytest.raises(DhaaError, match="over the limit of 4,194,304 bytes"):
            marian_files.read_tensors(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("encode", [marian.int8_file, marian.npz_file])
@pytest.mark.filterwarnings("error")
def test_any_damage_gives_a_finite_model_or_one_line_and_takes_little_memory(tmp_path, encode):
    whole = encode(tensors_for(width=4, ff_width=4, heads=2, layers=(1, 1)))
    # Most edits fall on the headers at the start, and on the settings or index at the end.
    places = st.integers(0, len(whole)) | st.integers(0, 3500) | st.integers(-250, -1)
    numbers = st.sampled_from([0, 1, 255, 2**31 - 1, 2**32 - 1, 2**40, 2**64 - 1])
    patches = st.binary(min_size=1, max_size=4) | numbers.map(lambda n: n.to_bytes(8, "little"))
    write(tmp_path, vocabularies())

    @settings(max_examples=int(os.environ.get("DHAA_FUZZ_EXAMPLES", 120)))
    @given(st.lists(st.tuples(places, patches), max_size=3), st.none() | st.none() | places)
    def check(edits, end):
        data = bytearray(whole)
        for at, patch in edits:
            data[at : at + len(patch)] = patch
        write(tmp_path, {BIN: data[:end]})
        tracemalloc.start()
        try:
            arrays, message = named_arrays(imported(tmp_path).weights), ""
        except DhaaError as error:
            arrays, message = [], str(error)
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < 2**23
        assert message.isprintable()
        assert all(np.isfinite(array).all() for _, array in arrays)

    check()
