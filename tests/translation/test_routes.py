"""Going through English, detecting the source, and loading installed models on first use."""

import json
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from dhaa_jax import DhaaError, DhaaWarning, Translator
from dhaa_jax.engines.segments import SentenceResult
from dhaa_jax.storage.lookup import BUNDLED
from dhaa_jax.storage.model_folder import ModelSummary
from dhaa_jax.text.identify import is_in_target_language
from dhaa_jax.text.sentences import Candidate
from dhaa_jax.translation.pipeline import Pipeline
from dhaa_jax.translation.pool import PipelinePool
from dhaa_jax.translation.results import LineResult
from dhaa_jax.translation.routes import pivot_between
from tests.stubs import install_stubs

GERMAN = "Wir spielen heute nicht mehr, weil es regnet."
FRENCH = "Les enfants jouent dans le jardin."
SPANISH = "Los niños están jugando en el jardín."
ENGLISH = "We are not playing outside today."


@pytest.fixture
def loads(tmp_path, monkeypatch):
    """Install de-en and fr-en, which replace a few phrases, beside the bundled en-es."""

    def from_german(text):
        for german, english in {
            "Ich mag": "I like",
            "Ich sehe": "I see",
            "das rote auto": "the red car",
            " und ": " and ",
            " mein ": " my ",
            "Das sind zwei.": "I like tea. I see a book.",
            "ist hier": "is here",
            "ist neu": "is new",
        }.items():
            text = text.replace(german, english)
        return ENGLISH if text.lower().startswith("wir spielen") else text

    writers = {"de-en": from_german, "fr-en": lambda _: "The children play."}
    return install_stubs(tmp_path, monkeypatch, writers)


def test_a_pivot_is_its_two_models_in_turn(loads):
    lines = [
        "  Ich mag <b>das rote auto</b> und {name}.\tDas sind zwei. Ich sehe a@b.org.",
        "",
        "42",
    ]
    first = Translator.load("de-en").records(lines)
    second = Translator.load("en-es").records([record["text"] for record in first], n_best=2)
    pivot = Translator.load("de-es")
    for both, a, b in zip(pivot.records(lines, n_best=2), first, second, strict=True):
        assert (both["text"], both.keys()) == (b["text"], b.keys())
        assert both["confidence"] == min(a["confidence"], b["confidence"])
        assert set(both["flags"]) == {*a["flags"], *b["flags"]} - {"target language"}
        assert [c["text"] for c in both["n_best"]] == [c["text"] for c in b["n_best"]]
    [record] = pivot.records(lines[:1])
    assert all(kept in record["text"] for kept in ("<b>", "</b>", "{name}", "\t", "a@b.org"))
    assert [(s["start"], s["end"]) for s in record["sentences"]] == [
        (s["start"], s["end"]) for s in first[0]["sentences"]
    ]
    assert record["sentences"][1]["text"] == "Me gusta el té. Veo un libro."
    assert pivot.translate(["Das sind zwei."]) == [pivot.n_best(["Das sind zwei."], 2)[0][0].text]


def test_terms_cross_english_without_catching_its_words(loads):
    glossary = {
        "Netz": "red",
        "Car": "Car",
        "iPhone": "iPhone",
        "AT&T Dienst": "servicio",
        "one": "x",
    }
    cases = {
        "Ich sehe mein Netz und das rote auto. Ich sehe mein AT&T Dienst.": (
            "Veo mi red y el coche rojo. Veo mi servicio."
        ),
        "iPhone ist neu.": "iPhone es nuevo.",
        "Netz ist neu.": "Red es nuevo.",
        "Car: `Netz` `zqax`": "Car: `Netz` `zqax`",
        "{n, select, one {Netz} other {{n} Netz}}": "{n, select, one {Red} other {{n} Red}}",
    }
    records = Translator.load("de-es").records(list(cases), glossary=glossary, align=True)
    assert [record["text"].lower() for record in records] == [x.lower() for x in cases.values()]
    assert [record["text"] for record in records[:4]] == list(cases.values())[:4]
    line, (first, second) = next(iter(cases)), records[0]["sentences"]
    assert line[second["start"] : second["end"]] == "Ich sehe mein AT&T Dienst."
    targets = [first["text"][slice(*pair["target"])] for pair in first["alignment"]]
    assert targets[:4] == ["Veo", "mi", "red", "y"]


def test_alignments_are_composed_through_the_english_words():
    def route(text, pairs):
        best = [Candidate(text, 0.0)]
        sentence = SentenceResult(0, 0, 7, best, [()], 1, 0, 0, 0, 0, alignment=pairs)
        line = LineResult(best, [sentence], 1, 0, 1, (), ())
        return SimpleNamespace(results=lambda *_, **__: [line])

    first = route("red car", [([4, 7], [0, 3]), ([0, 3], [4, 7])])
    second = route("coche rojo", [([4, 7], [0, 5]), ([0, 3], [6, 10])])
    [record] = pivot_between(first, second, ("vi", "es")).records(["xeh doo"], align=True)
    assert record["sentences"][0]["alignment"] == [
        {"source": [0, 3], "target": [0, 5]},
        {"source": [4, 7], "target": [6, 10]},
    ]


@pytest.mark.parametrize(
    "line", [SPANISH, "¿Dónde estás?", f'<a href="/die-kinder-spielen-nicht-mehr">{SPANISH}</a>']
)
def test_a_pivot_copies_text_in_the_target_language_as_one_model_does(loads, line):
    for name in "de-es", "en-es":
        [record] = Translator.load(name).records([line])
        assert (record["text"], record["flags"][:2]) == (line, ["language", "target language"])
    assert Translator.load("de-es").records([line])[0]["flags"] == ["language", "target language"]


def test_a_pivot_judges_a_line_s_language_by_its_words_and_not_by_its_code(loads):
    [record] = Translator.load("de-es").records([f"Das sind zwei. `{SPANISH} {SPANISH}`"])
    assert "target language" not in record["flags"]
    assert not record["text"].startswith("Das")


@pytest.mark.parametrize(("source", "target"), [("nb", "da"), ("no", "da"), ("nb", "no")])
def test_a_source_is_not_taken_for_a_close_target(source, target):
    for text in "Jeg har en hund.", "Det er godt.", "Vi kommer i morgen.":
        assert not is_in_target_language(text, source, target)


def test_commands_go_through_english_or_say_what_would_help(loads, dhaa, tmp_path):
    (film := tmp_path / "film.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nDas sind zwei.\n")
    assert "Me gusta el té." in dhaa("translate", "de-es", film)[1]
    assert dhaa("translate", "de-es", film, "--out", tmp_path / "film.fr.srt")[0] == 1
    (data := tmp_path / "d.tsv").write_text(
        "es\tde\nMe gusta el té. Veo un libro.\tDas sind zwei.\n"
    )
    assert json.loads(dhaa("eval", "de-es", "--data", data, "--json")[1])["chrf"] == 100
    assert "chrF" in dhaa("eval", "de-es", "--data", data)[1]
    assert "one model: de-en or en-es" in dhaa("explain", "de-es", "Hallo")[2]
    assert "dhaa pull de-it" in dhaa("translate", "de-it", film)[2]
    assert "dhaa pull en-it" in dhaa("translate", "auto-it", film)[2]


def test_auto_gives_each_line_to_its_model_and_loads_no_other(loads):
    auto, russian = Translator.load("auto-en"), "Дети играют в саду."
    records = auto.records([GERMAN, SPANISH, ENGLISH, "", "1 2"], n_best=1)
    assert [record["language"] for record in records] == ["de", "es", "en", None, None]
    assert [record["text"] for record in records] == [ENGLISH, SPANISH, ENGLISH, "", "1 2"]
    assert ([r["flags"][-1] for r in records[1:3]], loads) == (
        ["untranslated", "target language"],
        ["de-en"],
    )
    with pytest.warns(DhaaWarning, match="line 2 seems to be in Russian.*dhaa pull ru-en"):
        assert auto.translate([FRENCH, russian]) == ["The children play.", russian]
    assert Translator.load("auto-es").translate([FRENCH]) == Translator.load("en-es").translate(
        ["The children play."]
    )


def test_auto_detects_one_language_for_each_file(loads, tmp_path):
    (source := tmp_path / "in").mkdir()
    for name, text in {"a": f"{FRENCH}\n\nDas sind zwei.", "b": GERMAN, "c": ENGLISH}.items():
        (source / f"{name}.md").write_text(text, "utf-8")
    report = Translator.load("auto-en").translate_folder(source, tmp_path / "out")
    written = [path.read_text() for path in report.written]
    assert written == ["The children play.\n\nThe children play.", ENGLISH]
    assert "in English already" in report.failed[source / "c.md"]


def test_the_pool_stays_within_its_memory_and_unloads_the_least_recent(monkeypatch):
    class Loaded(SimpleNamespace):
        __hash__ = object.__hash__

    alive, loaded = weakref.WeakSet(), []

    def load(folder, **_):
        assert len(alive) < 2
        loaded.append(folder)
        barrier = threading.Event()
        alive.add(pipeline := Loaded(results=lambda _: barrier.wait(0.002) or folder))
        return pipeline

    models = [ModelSummary(BUNDLED / "en-es") for _ in range(4)]
    for number, model in enumerate(models):
        model.folder = number
    monkeypatch.setattr(Pipeline, "load", load)
    monkeypatch.setattr("gc.collect", lambda: None)
    pool = PipelinePool("auto", 1, 2 * models[0].memory)
    for number in (0, 1, 0, 2, 0, 1):
        pool.results(models[number], [])
    assert loaded == [0, 1, 2, 1]
    with ThreadPoolExecutor(6) as threads:
        found = threads.map(lambda n: pool.results(models[n % 4], []), range(80))
        assert list(found) == [n % 4 for n in range(80)]


def test_a_damaged_model_is_left_out_of_auto(loads, tmp_path):
    (tmp_path / "models" / "it-en").mkdir()
    (tmp_path / "models" / "it-en" / "model.json").write_text("{")
    with pytest.warns(DhaaWarning, match="it-en is left out"):
        assert Translator.load("auto-en").translate([GERMAN]) == [ENGLISH]
    with pytest.raises(DhaaError, match="damaged"):
        Translator.load("it-es")
