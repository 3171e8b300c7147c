"""A server of all the installed models, which loads each on first use."""

import shutil

import pytest
import requests

from dhaa_jax import DhaaError
from dhaa_jax.server.models import InstalledModels, open_served
from dhaa_jax.storage.lookup import BUNDLED, user_folder
from dhaa_jax.translation.pipeline import Pipeline
from dhaa_jax.translation.pool import PipelinePool
from tests.stubs import install_stubs

GERMAN = "Wir trinken heute viel, weil es regnet."


@pytest.fixture
def loads(tmp_path, monkeypatch):
    writers = {"de-en": lambda _: "I like tea.", "en-de": str, "zh_hant-en": str}
    return install_stubs(tmp_path, monkeypatch, writers)


def test_pivoted_pairs_are_listed_and_models_load_when_they_are_asked_for(loads, serve):
    server = serve(installed=InstalledModels(PipelinePool("auto", 1, memory=1)))
    listed = {
        found["code"]: found["targets"] for found in requests.get(server.url + "languages").json()
    }
    assert listed == {
        "de": ["en", "es"],
        "en": ["de", "es"],
        "es": [],
        "zh-Hant": ["en", "de", "es"],
    }
    assert (len(requests.get(server.url + "frontend/settings").json()["models"]), loads) == (7, [])
    answer = server.post(q=GERMAN, source="auto", sentences=True, alternatives=1).json()
    assert (answer["translatedText"], loads) == ("Me gusta el té.", ["de-en", "en-es"])
    assert (answer["sentences"][0]["end"], len(answer["alternatives"])) == (len(GERMAN), 1)
    link = server.upload("a.de.html", f"<p>{GERMAN}</p>", source="de").json()["translatedFileUrl"]
    assert (link[-9:], requests.get(link).text) == ("a.es.html", "<p>Me gusta el té.</p>")
    assert "no speed presets" in server.post(q=GERMAN, source="de", speed=2).json()["error"]
    assert 1.2 <= server.post(q="Go.", speed=1.2).json()["speed"] < 9
    assert 1.2 < server.post(q="Go.", speed=9).json()["speed"] < 9


def test_a_model_that_cannot_be_loaded_fails_alone_and_shows_no_path(loads, serve, monkeypatch):
    def fail(folder, **_):
        raise DhaaError(f"{folder} is damaged")

    server = serve(installed=InstalledModels(PipelinePool("auto", 1)))
    assert server.post(q="Go.").ok
    monkeypatch.setattr(Pipeline, "load", fail)
    answer = server.post(q=GERMAN, source="de")
    assert (answer.status_code, answer.json()) == (500, {"error": "the model could not be loaded"})
    assert server.post(q="Go.").ok


def test_a_named_pair_may_go_through_english(loads, serve):
    server = serve(open_served("de-es", "auto"))
    assert server.post(q=GERMAN, source="de").json()["translatedText"] == "Me gusta el té."


def test_removing_and_pulling_need_no_restart_and_leave_the_others_loaded(loads, serve):
    server = serve(installed=InstalledModels(PipelinePool("auto", 1)))

    def sources():
        settings = requests.get(server.url + "frontend/settings").json()
        listed = {x["code"] for x in requests.get(server.url + "languages").json() if x["targets"]}
        assert listed == {model["source"] for model in settings["models"]}
        return listed

    assert server.post(q="Go.").ok
    (user_folder() / "de-en").unlink()
    answer = server.post(q=GERMAN, source="de")
    assert (answer.status_code, "not served" in answer.json()["error"]) == (400, True)
    assert sources() == {"en", "zh-Hant"}
    (user_folder() / "de-en").symlink_to(BUNDLED / "en-es")
    assert server.post(q=GERMAN, source="de").json()["translatedText"] == "Me gusta el té."
    assert (sources(), loads) == ({"de", "en", "zh-Hant"}, ["en-es", "de-en"])


@pytest.mark.parametrize("kind", ["text", "html", "file", "pivot"])
def test_a_request_that_waits_while_its_model_is_removed_is_refused_like_a_later_one(
    loads, serve, monkeypatch, kind
):
    load = Pipeline.load

    def remove_and_load(folder, **options):
        (user_folder() / "de-en").unlink(missing_ok=True)
        return load(folder, **options)

    monkeypatch.setattr(Pipeline, "load", remove_and_load)
    server = serve(installed=InstalledModels(PipelinePool("auto", 1)))
    fields = {"source": "de", "target": "es" if kind == "pivot" else "en"}
    if kind == "file":
        answer = server.upload("a.txt", GERMAN, **fields)
    else:
        answer = server.post(q=GERMAN, format="html" if kind == "html" else "text", **fields)
    assert (answer.status_code, answer.json()) == (400, server.post(q=GERMAN, **fields).json())
    assert "not served" in answer.json()["error"]


def test_a_request_that_waits_while_its_model_is_replaced_gets_the_new_one(
    loads, serve, monkeypatch
):
    load, link = Pipeline.load, user_folder() / "de-en"

    def replace_while_loading(folder, **options):
        if not link.is_symlink():
            return load(folder, **options)
        link.unlink()
        shutil.copytree(BUNDLED / "en-es", link)
        raise DhaaError(f"{folder} is damaged")

    monkeypatch.setattr(Pipeline, "load", replace_while_loading)
    server = serve(installed=InstalledModels(PipelinePool("auto", 1)))
    assert server.post(q=GERMAN, source="de", target="en").json()["translatedText"] == "I like tea."
