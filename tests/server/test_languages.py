"""Which model a request gets. Each stub model writes its own languages."""

import re

import pytest
import requests

from dhaa_jax import DhaaError
from dhaa_jax.server.models import Models
from tests.server.conftest import Server, stub_model

ENGLISH = "The children are playing in the garden."
SPANISH = "Los niños están jugando en el jardín."
FRENCH = "Les enfants jouent dans le jardin."
GERMAN = "Wir spielen heute nicht draußen, weil es regnet."


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    targets = ["pt-br", "pt", "zh", "zh-TW", "az", "nb", "es-MX", "tl"]
    models = [stub_model("en", target) for target in targets]
    models += [stub_model("de", "en"), stub_model("fr", "en")]
    running = Server(tmp_path_factory.mktemp("files"), models).start()
    yield running
    running.stop()


def test_languages_are_listed_under_libretranslates_codes(many):
    english, *others = requests.get(many.url + "languages").json()
    assert english["targets"] == ["pt-BR", "pt", "zh-Hans", "zh-Hant", "az", "nb", "es-MX", "tl"]
    assert [other["name"] for other in others[:2]] == ["Portuguese (Brazil)", "Portuguese"]


@pytest.mark.parametrize(
    ("codes", "model"),
    [
        ("pt pt-PT Portuguese", "pt"),
        ("pt-BR pt_br pb", "pt-br"),
        ("zh zh-Hans zh-CN zh_hans", "zh"),
        ("zh-Hant zh-TW zh-HK zt", "zh-tw"),
        ("az AZ", "az"),
        ("nb no nb_NO", "nb"),
        ("es es-ES spa", "es-mx"),
        ("tl fil", "tl"),
    ],
)
def test_a_code_gets_the_closest_model(many, codes, model):
    for code in codes.split():
        answer = many.post(q=ENGLISH, source="en-GB", target=code).json()
        assert answer["translatedText"] == f"From en to {model}."


def test_another_script_or_an_unknown_code_gets_no_model(serve):
    simplified = serve(stub_model("en", "zh"))
    for target in ("zh-Hant", "zt", "auto", "xx", "x-private", "und", "-", "../en"):
        assert simplified.post(q=ENGLISH, target=target).status_code == 400


def test_two_models_for_one_direction_are_refused():
    with pytest.raises(DhaaError, match="same languages"):
        Models([stub_model("en", "zh"), stub_model("en", "zh-CN")])


@pytest.mark.parametrize("wrap", ["{}", '<p class="the first one of these">{}</p>'])
def test_each_text_goes_to_the_model_for_its_language(many, wrap):
    texts = [wrap.format(text) for text in (FRENCH, GERMAN, ENGLISH, SPANISH, FRENCH)]
    format = "text" if wrap == "{}" else "html"
    answer = many.post(q=texts, source="auto", target="en", format=format).json()
    languages = [found["language"] for found in answer["detectedLanguage"]]
    assert languages == ["fr", "de", "en", "es-MX", "fr"]
    written = [re.findall(r"(\w+) to en\b", text) for text in answer["translatedText"]]
    assert written == [["fr"], ["de"], [], [], ["fr"]]
    assert answer["translatedText"][2:4] == texts[2:4]
    assert "target language" in answer["flags"][2]
    assert "untranslated" in answer["flags"][3]


def test_a_file_goes_to_the_model_for_its_text_and_not_its_markup(many):
    page = f"<style>/* {GERMAN * 200} */</style><p>{FRENCH}</p>"
    link = many.upload("a.fr.html", page, source="auto", target="en").json()["translatedFileUrl"]
    assert link.endswith("/a.en.html")
    assert requests.get(link).text.endswith("<p>From fr to en.</p>")
    for text, cause in ((ENGLISH, "in English already"), ("Дети играют в саду.", "in Russian")):
        assert cause in many.upload("a.txt", text, source="auto", target="en").json()["error"]


@pytest.mark.parametrize("source", ["auto", "es", "en"])
def test_text_in_the_target_language_is_copied_and_flagged(server, source):
    answer = server.post(q=SPANISH, source=source).json()
    assert (answer["translatedText"], "target language" in answer["flags"]) == (SPANISH, True)


def test_a_language_that_is_not_served_is_named_and_its_text_copied(server):
    answer = server.post(q=GERMAN, source="auto").json()
    assert (answer["translatedText"], answer["detectedLanguage"]["language"]) == (GERMAN, "de")
    ranked = server.post("detect", q=GERMAN).json()
    assert (ranked[0], {found["language"] for found in ranked}) == (
        answer["detectedLanguage"],
        {"de", "en", "es"},
    )
    assert 50 < sum(found["confidence"] for found in ranked) < 100.2


def test_a_word_or_two_are_taken_for_the_language_that_can_be_translated(server):
    labels = ["Hello", "OK", "Next", "Print", "Error", "Log in", "Video editor", "123", "😀"]
    answer = server.post(q=labels, source="auto").json()
    assert {found["language"] for found in answer["detectedLanguage"]} == {"en"}


def test_a_source_that_the_identifier_does_not_know_still_gets_its_texts(serve):
    maori = serve(stub_model("mi", "en"))
    answer = maori.post(q=["Kei te tākaro ngā tamariki.", ENGLISH], source="auto", target="en")
    assert [found["language"] for found in answer.json()["detectedLanguage"]] == ["mi", "en"]
