"""A pull of real files in Firefox's format, from the mirror to a translation."""

import numpy as np
import pytest
import sentencepiece

from dhaa_jax import Translator
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.translation.pulling import installing
from tests.convert import marian_models

SIDES = {"vocab": (0, 1)}, {"srcVocab": (0,), "trgVocab": (1,)}


def publish(mirror, sides):
    vocabularies = {role: marian_models.vocabulary(side) for role, side in sides.items()}
    sizes = [
        len(sentencepiece.SentencePieceProcessor(model_proto=v)) for v in vocabularies.values()
    ]
    tensors = marian_models.random_tensors(sizes)
    mirror.publish("de-en", marian_models.int8_file(tensors), vocabularies)
    return marian_models.rounded(tensors)


@pytest.mark.parametrize("sides", SIDES)
def test_random_weights_are_refused_and_without_probes_are_kept_whole(
    dhaa, mirror, home, monkeypatch, sides
):
    tensors = publish(mirror, sides)
    status, _, err = dhaa("pull", "de-en")
    assert (status, "was not kept: it writes nonsense" in err) == (1, True), err
    assert [path.name for path in home.iterdir()] == [".lock"]
    monkeypatch.setattr(installing, "check_translates", lambda *_: None)
    assert dhaa("pull", "de-en")[0] == 0
    model = open_model("de-en")
    assert (model.languages.names, model.provenance.origin.licence) == (("de", "en"), "MPL-2.0")
    query = model.weights.encoder.layers[0].self_attention.query.kernel
    np.testing.assert_allclose(query, tensors["encoder_l1_self_Wq"], rtol=1e-5)
    [text] = Translator.load("de-es").translate(["the cats see {name}"], beam=1)
    assert text.count("{name}") == 1


def test_a_foreign_file_with_the_right_hash_is_refused(dhaa, mirror, home):
    mirror.publish("de-en", b"<html>" * 100)
    status, _, err = dhaa("pull", "de-en")
    assert (status, "de-en from firefox was not kept" in err, ".pulling" in err) == (1, True, False)
