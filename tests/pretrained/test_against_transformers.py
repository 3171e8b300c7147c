"""Imported models against transformers. `make test-pretrained` installs that, and runs these."""

import io
import json
import os
import shutil

import numpy as np
import pytest
import sentencepiece

from dhaa_jax import Translator
from dhaa_jax.data.batching.encoding import encode_pairs
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.engines.jax.forced import log_probabilities
from dhaa_jax.storage.convert.pytorch_file import read_state_dict
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.translation.pipeline import Pipeline
from tests.helpers import write_pairs

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.pretrained

AWKWARD = [
    "The  cat sees\xa0the ﬁsh.",
    "Ünknown 猫 letters, and “quotes”.",
    "x",
    " ".join(["the red cats see this apple and"] * 4),
]
SOURCES = [source for source, _ in demo_pairs(6)] + AWKWARD
TARGETS = [target for _, target in demo_pairs(10)]
EXACT = "--quantization", "float32"
TASK = "translate English to German: "


def pieces_of(side, **ids):
    proto = io.BytesIO()
    texts = (text for pair in demo_pairs(500) for text in pair[side])
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=texts, model_writer=proto, vocab_size=90, minloglevel=2, **ids
    )
    return proto.getvalue()


def disturbed(model):
    """Larger weights than fresh ones, and no norm or bias left at its start."""
    with torch.no_grad():
        for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
            if "embed_positions" not in name:
                tensor += 0.15 * torch.randn_like(tensor)
    return model.eval()


def make_t5(folder, **changes):
    proto = pieces_of(slice(2), pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    (folder / "spiece.model").write_bytes(proto)
    sizes = {"d_model": 24, "d_kv": 5, "d_ff": 40, "num_heads": 4, "num_layers": 2}
    config = transformers.T5Config(
        vocab_size=90,
        decoder_start_token_id=0,
        relative_attention_max_distance=20,
        **sizes | changes,
    )
    model = transformers.T5ForConditionalGeneration(config)
    if changes:
        model.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn(90, 24))
    return disturbed(model), transformers.T5Tokenizer.from_pretrained(folder, extra_ids=0), "the "


def make_marian(folder):
    pieces = ["</s>", "<unk>", ">>spa<<", ">>por<<"]
    for side, name in enumerate(("source", "target")):
        (folder / f"{name}.spm").write_bytes(proto := pieces_of(slice(side, side + 1)))
        own = sentencepiece.SentencePieceProcessor(model_proto=proto)
        pieces += [own.id_to_piece(i) for i in range(len(own) - 1, 2, -1)]
    ids = {piece: i for i, piece in enumerate([*dict.fromkeys(pieces), "<pad>"])}
    (folder / "vocab.json").write_text(json.dumps(ids))
    sizes = {"layers": 2, "attention_heads": 4, "ffn_dim": 40}
    config = transformers.MarianConfig(
        vocab_size=len(ids),
        d_model=24,
        activation_function="swish",
        scale_embedding=True,
        pad_token_id=ids["<pad>"],
        decoder_start_token_id=ids["<pad>"],
        **{f"{stack}_{size}": n for stack in ("encoder", "decoder") for size, n in sizes.items()},
    )
    files = (str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    tokenizer = transformers.MarianTokenizer(*files)
    return disturbed(transformers.MarianMTModel(config)), tokenizer, ">>spa<< "


FAMILIES = {
    "t5": make_t5,
    "flan": lambda folder: make_t5(
        folder, feed_forward_proj="gated-gelu", tie_word_embeddings=False
    ),
    "marian": make_marian,
}


@pytest.fixture(params=FAMILIES)
def imported(request, dhaa, tmp_path):
    torch.manual_seed(0)
    (folder := tmp_path / "theirs").mkdir()
    model, tokenizer, prefix = FAMILIES[request.param](folder)
    model.save_pretrained(folder)
    status, _, err = dhaa("import", folder, "--prefix", prefix, *EXACT, "--out", tmp_path / "ours")
    assert status == 0, err
    return model, tokenizer, prefix, tmp_path / "ours"


def their_greedy(model, tokenizer, source, most):
    ids = torch.tensor([tokenizer(source).input_ids])
    return model.generate(
        ids,
        num_beams=1,
        max_new_tokens=most,
        min_new_tokens=1,
        bad_words_ids=[[tokenizer.pad_token_id]],
        forced_eos_token_id=None,
    )[0, 1:].tolist()


def test_tokens_and_probabilities_are_theirs(imported):
    theirs, tokenizer, prefix, folder = imported
    model = open_model(folder)
    pairs = encode_pairs(zip(SOURCES, TARGETS, strict=True), model.vocabulary)
    batch = tokenizer([prefix + source for source in SOURCES], text_target=TARGETS)
    assert pairs.sources.prefixed(model.spec.prefix).lists() == batch["input_ids"]
    assert pairs.targets.lists() == batch["labels"]
    expected = [
        -len(labels) * theirs(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item()
        for ids, labels in zip(batch["input_ids"], batch["labels"], strict=True)
    ]
    found = log_probabilities(model, pairs, np.full(len(pairs), 4))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_greedy_output_is_theirs_in_jax_and_in_ctranslate2(imported, dhaa, tmp_path):
    import ctranslate2

    from dhaa_jax.translation.options import make_request

    theirs, tokenizer, prefix, folder = imported
    pipeline = Pipeline.load(folder, engine="jax")
    request = make_request(pipeline.model, beam=1, plain=True)
    ours = [result.output_ids for result in pipeline.run(SOURCES[:6], request).sentences]
    assert dhaa("export", folder, "--out", tmp_path / "ct2")[0] == 0
    runtime, pieces = (
        ctranslate2.Translator(str(tmp_path / "ct2")),
        pipeline.model.vocabulary.pieces(),
    )
    for source, tokens in zip(SOURCES, ours, strict=False):
        expected = their_greedy(theirs, tokenizer, prefix + source, 12)
        assert [*tokens, tokenizer.eos_token_id][:12] == expected
        given = [pieces[i] for i in tokenizer(prefix + source).input_ids[:-1]]
        options = {"beam_size": 1, "max_decoding_length": 12, "suppress_sequences": [["<pad>"]]}
        [result] = runtime.translate_batch([given], **options)
        assert result.hypotheses[0] == [pieces[i] for i in tokens[:12]]


def test_every_command_works_on_it(imported, dhaa, tmp_path):
    *_, folder = imported
    data, small = write_pairs(tmp_path / "d.tsv", demo_pairs(40)), "train.batch_tokens=160"
    for arguments in (
        ("eval", folder, "--data", data, "--beam", 1),
        ("explain", folder, "The cat.", "--png", tmp_path / "a.png"),
        (
            "train",
            "--init",
            folder,
            "--data",
            data,
            "--set",
            small,
            "--set",
            "train.epochs=1",
            "--out",
            tmp_path / "run",
        ),
        ("export", tmp_path / "run", "--format", "dhaa", "--out", tmp_path / "tuned"),
    ):
        status, _, err = dhaa(*arguments)
        assert status == 0, err
    before, after = open_model(folder), open_model(tmp_path / "tuned")
    assert (after.spec, after.provenance.origin) == (before.spec, before.provenance.origin)
    [text] = Translator.load(folder).translate(
        ["See {n} cats at a@b.org, Bjørn."], glossary={"cats": "mininos"}
    )
    assert all(text.count(kept) == 1 for kept in ("{n}", "a@b.org", "mininos", "Bjørn"))


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickle_is_read_for_its_weights_alone(dhaa, tmp_path):
    model, _, prefix = make_marian(tmp_path)
    model.config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    arguments = "import", tmp_path, "--prefix", prefix, *EXACT, "--out", tmp_path / "out"
    assert dhaa(*arguments)[0] == 0
    expected = model.model.shared.weight.detach().numpy()
    np.testing.assert_array_equal(open_model(tmp_path / "out").weights.embedding, expected)
    shutil.rmtree(tmp_path / "out")
    assert ">>spa<< >>por<<" in dhaa("import", tmp_path, "--out", tmp_path / "out")[2]
    torch.save({"x": Trap(tmp_path / "sprung")}, tmp_path / "pytorch_model.bin")
    assert "holds more than weights" in dhaa(*arguments)[2]
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("zipped", [True, False])
def test_tensors_are_read_as_pytorch_reads_them(tmp_path, zipped):
    base = torch.randn(6, 8)
    tensors = torch.nn.Linear(3, 2).state_dict() | {
        "shared": base,
        "transposed": base.T,
        "slice": base[2:5, 1::3],
        "scalar": base[3, 3],
        "empty": torch.zeros(0, 4),
        "parameter": torch.nn.Parameter(base + 1),
        **{str(t): base.to(t) for t in (torch.half, torch.bfloat16, torch.double, torch.long)},
    }
    torch.save(tensors, tmp_path / "w", _use_new_zipfile_serialization=zipped)
    found = read_state_dict(tmp_path / "w")
    assert {name: x.astype(float).tolist() for name, x in found.items()} == {
        name: x.double().tolist() for name, x in tensors.items()
    }


@pytest.mark.parametrize("tied", [True, False])
def test_an_old_conversion_of_opus_mt(dhaa, tmp_path, tied):
    model, _, prefix = make_marian(tmp_path)
    model.config.tie_word_embeddings = tied
    model.config.save_pretrained(tmp_path)
    state = dict(model.state_dict())
    del state["model.shared.weight"], state["model.encoder.embed_tokens.weight"]
    state["lm_head.weight"] = head = torch.randn_like(state["lm_head.weight"])
    torch.save(state, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    (tmp_path / "tokenizer_config.json").write_text('{"source_lang": "eng", "target_lang": "es"}')
    assert dhaa("import", tmp_path, "--prefix", prefix, *EXACT, "--out", tmp_path / "out")[0] == 0
    ours = open_model(tmp_path / "out")
    assert (ours.languages.names, ours.spec.tied) == (("en", "es"), tied)
    np.testing.assert_array_equal(ours.weights.embedding, model.model.shared.weight.detach())
    if not tied:
        np.testing.assert_array_equal(ours.weights.output, head)


@pytest.mark.hub
def test_t5_small_is_pulled(dhaa, tmp_path, monkeypatch):
    monkeypatch.setenv("DHAA_MODELS", str(tmp_path))
    status, _, err = dhaa("pull", "en-fr", "--from", "t5-small")
    if "from the hub" in err:
        pytest.skip("the hub cannot be reached")
    assert (status, "243 MB, licence apache-2.0" in err) == (0, True), err
    assert Translator.load("en-fr").translate(["I like tea."]) == ["J'aime le thé."]


@pytest.mark.hub
def test_t5_small(dhaa, tmp_path):
    name, lines = "google-t5/t5-small", ["The house is small.", "Prices rose by 4.5% in São Paulo."]
    status, _, err = dhaa(
        "import", name, "--prefix", TASK, "--langs", "en,de", "--out", tmp_path / "m"
    )
    if "could not get config.json" in err:
        pytest.skip("the hub cannot be reached")
    origin = open_model(tmp_path / "m").provenance.origin
    assert (status, origin.source, origin.licence, len(origin.revision)) == (
        0,
        name,
        "apache-2.0",
        40,
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    theirs = transformers.T5ForConditionalGeneration.from_pretrained(name)
    found = (their_greedy(theirs, tokenizer, TASK + line, 60) for line in lines)
    expected = [tokenizer.decode(ids, skip_special_tokens=True) for ids in found]
    assert (
        Translator.load(tmp_path / "m", engine="jax").translate(lines, beam=1, plain=True)
        == expected
    )
    first, second = Translator.load(tmp_path / "m", engine="native").translate(lines)
    assert (first, "4,5" in second, "São Paulo" in second) == ("Das Haus ist klein.", True, True)
