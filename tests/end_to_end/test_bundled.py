import pytest

from dhaa_jax import Translator
from dhaa_jax.config.loading import load_config
from dhaa_jax.config.model_settings import config_of
from dhaa_jax.config.schema import differences
from dhaa_jax.evaluation.scores import score_text
from dhaa_jax.storage.lookup import BUNDLED, find_model, open_model
from dhaa_jax.training.fine_tuning import fine_tuning_config
from tests.helpers import contents

# Written for this test, and in no corpus that the model has seen.
PAIRS = [
    (
        "My sister is cooking dinner for her friends.",
        "Mi hermana está cocinando la cena para sus amigos.",
    ),
    (
        "We want to buy a small house near the river.",
        "Queremos comprar una casa pequeña cerca del río.",
    ),
    (
        "The children are playing with the dog in the garden.",
        "Los niños están jugando con el perro en el jardín.",
    ),
    (
        "Can you open the kitchen window, please?",
        "¿Puedes abrir la ventana de la cocina, por favor?",
    ),
    ("I don't know why the shop is closed today.", "No sé por qué la tienda está cerrada hoy."),
    ("Her father works in a very big hospital.", "Su padre trabaja en un hospital muy grande."),
    ("Yesterday I lost my keys on the bus.", "Ayer perdí mis llaves en el autobús."),
    (
        "This book is more interesting than the movie.",
        "Este libro es más interesante que la película.",
    ),
    ("How many languages does your teacher speak?", "¿Cuántos idiomas habla tu profesor?"),
    ("They arrived late because it was raining.", "Llegaron tarde porque estaba lloviendo."),
    ("There is no milk in my coffee.", "No hay leche en mi café."),
    (
        "I need to talk to the doctor tomorrow morning.",
        "Necesito hablar con el médico mañana por la mañana.",
    ),
]


def test_the_bundled_model_is_small_and_is_what_its_presets_describe():
    assert sum(map(len, contents(BUNDLED / "en-es").values())) <= 20_000_000
    own = config_of(open_model("en-es"))
    assert own.model == load_config("en-es").model
    second_stage = fine_tuning_config("en-es", "en-es-elastic", {})
    assert not differences(own, second_stage.model_copy(update={"init": None}))


@pytest.mark.parametrize(("options", "bleu"), [({}, 65), ({"beam": 1, "budget": 0.5}, 50)])
def test_it_translates_new_sentences_well_and_with_no_warning(options, bleu, recwarn):
    sources, references = map(list, zip(*PAIRS, strict=True))
    texts = Translator.load("en-es").translate(sources, **options)
    assert score_text(texts, references)["bleu"] > bleu
    assert not [w for w in recwarn if w.category.__name__ == "DhaaWarning"]


def test_a_model_of_that_name_goes_first_and_another_folder_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "en-es").mkdir()
    assert find_model("en-es") == BUNDLED / "en-es"
    (tmp_path / "en-es" / "model.json").touch()
    assert find_model("en-es").resolve() == tmp_path / "en-es"
