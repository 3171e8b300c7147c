"""Using, pruning and training SSRU models. The fixture is a toy that Marian trained, in int8."""

from dataclasses import replace

import numpy as np
import pytest

from dhaa_jax import Translator
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.storage.model_folder import WEIGHTS, export_model
from dhaa_jax.training.augmentation.pool import piece_halves, sampled
from dhaa_jax.training.dial.pruning import prune
from dhaa_jax.training.evaluation.scores import score_text
from dhaa_jax.translation.pipeline import Pipeline
from tests.helpers import ROOT, small_arguments, write_pairs

IMPORTED = ROOT / "tests" / "fixtures" / "format-4-model"
SOURCES, TARGETS = map(list, zip(*demo_pairs(100), strict=True))


@pytest.mark.parametrize(("engine", "beam"), [("auto", 1), ("auto", 4), ("jax", 4)])
def test_a_stored_format_4_model_translates_its_grammar(engine, beam):
    texts = Translator.load(IMPORTED, engine=engine).translate(SOURCES, beam=beam)
    assert score_text(texts, TARGETS)["bleu"] > 95


def test_an_export_stays_in_int8_and_ctranslate2_is_refused(dhaa, tmp_path):
    assert dhaa("export", IMPORTED, "--format", "dhaa", "--out", tmp_path / "copy")[0] == 0
    assert (tmp_path / "copy" / WEIGHTS).stat().st_size < (IMPORTED / WEIGHTS).stat().st_size
    embeddings = (open_model(folder).weights.embedding for folder in (IMPORTED, tmp_path / "copy"))
    np.testing.assert_array_equal(*embeddings)
    status, _, err = dhaa("export", IMPORTED, "--out", tmp_path / "ct2")
    assert (status, "CTranslate2 cannot run" in err) == (1, True)


@pytest.mark.slow
def test_pruning_keeps_the_alignment_head_though_it_adds_nothing(tmp_path):
    model = replace(open_model(IMPORTED))  # with weights that can be written
    before = model.weights.decoder.layers[-1].cross_attention
    before.out.kernel[: model.spec.head_width] = 0
    pruned = prune(Pipeline(model, "auto", 1), SOURCES)
    after = pruned.weights.decoder.layers[-1].cross_attention
    first_head = np.s_[:, : model.spec.head_width]
    np.testing.assert_array_equal(after.query.kernel[first_head], before.query.kernel[first_head])
    export_model(pruned.changed(adapters={}), tmp_path / "pruned")
    assert (tmp_path / "pruned" / WEIGHTS).stat().st_size < 1.2 * (
        IMPORTED / WEIGHTS
    ).stat().st_size
    full = [Translator(Pipeline(m, "auto", 1)).translate(SOURCES) for m in (model, pruned)]
    assert full[0] == full[1]


@pytest.mark.slow
def test_an_import_is_fine_tuned_to_a_new_word_and_keeps_its_architecture(dhaa, tmp_path):
    pairs = [(source, target.replace("gato", "perro")) for source, target in demo_pairs(1000)]
    data = write_pairs(tmp_path / "pairs.tsv", pairs)
    command = "train", "--init", IMPORTED, "--data", data, "--set", "data.held_out=40"
    status, _, err = dhaa(*command, "--set", "model.decoder=attention", "--out", tmp_path / "no")
    assert (status, "model.decoder is ssru" in err) == (1, True)
    assert dhaa(*command, "--set", "train.orthogonal=false", "--out", tmp_path / "run")[0] == 0
    assert open_model(tmp_path / "run").spec == open_model(IMPORTED).spec
    texts = Translator.load(tmp_path / "run").translate(["The red cat sees these books."])
    assert texts == ["El perro rojo ve estos libros."]


@pytest.mark.slow
def test_a_new_model_with_an_ssru_learns_the_demo(dhaa, tmp_path):
    settings = {"model.decoder": "ssru", "data.sample": 3000, "train.epochs": 2}
    assert dhaa(*small_arguments(tmp_path, settings | {"allocation.policy": "static"}))[0] == 0
    assert open_model(tmp_path).spec.decoder == "ssru"
    assert score_text(Translator.load(tmp_path).translate(SOURCES), TARGETS)["bleu"] > 85


@pytest.mark.parametrize(("texts", "target"), [(SOURCES, False), (TARGETS, True)])
def test_subword_sampling_keeps_each_language_to_its_own_ids(texts, target):
    model = open_model(IMPORTED)
    whole = model.vocabulary.encode(texts, target)
    split = sampled(whole, piece_halves(model.vocabulary), 1.0, np.random.RandomState(0))
    assert len(split.ids) > len(whole.ids)
    assert ((split.ids < model.spec.output_size) == target).all()
    assert model.vocabulary.decode(split.lists()) == texts
