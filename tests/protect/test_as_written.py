"""A good translation reaches the user untouched, and a faulty one is tried again or flagged."""

import re
import subprocess
import sys

import numpy as np
import pytest
from msgspec.structs import replace as with_fields

from dhaa_jax.engines.protocol import Hypotheses
from dhaa_jax.text.lost_letters import with_lost_letters
from dhaa_jax.text.vocabulary import Vocabulary
from tests.helpers import ROOT
from tests.stubs import Writer, bundled_pipeline, pulled, writing

GOOD = [
    ("zh-en", "房子很小。", "The house is small."),
    ("ar-en", "البيت صغير.", "The house is small."),
    ("de-en", "Bitte geben Sie Ihr Passwort ein.", "Please enter your password."),
    ("en-fr", "The buyer pays the Purchase Price.", "L'acheteur paie le prix d'achat."),
    ("en-ja", "He came in August.", "彼は8月に来た。"),
    ("ja-en", "FBIは8月に3人を逮捕した。", "The FBI arrested three people in August."),
    ("en-he", "He lives in the US.", 'הוא גר בארה"ב.'),
    ("fi-en", "Se on FBI:n auto.", "It is the FBI's car."),
    ("en-fi", "It is the FBI's car.", "Se on FBI:n auto."),
    ("en-fa", "He is 64.", "او ۶۴ ساله است."),
    ("en-es", "It dates from the 1800s.", "Es del siglo XIX."),
    ("en-de", "We close at 6:30 p.m.", "Wir schließen um 18.30 Uhr."),
    ("en-fr", "She finished 2nd.", "Elle est arrivée deuxième."),
    ("en-fr", "I need 1 ticket.", "Il me faut un billet."),
    ("en-fr", "It holds $40 million.", "Il détient 40 millions de dollars."),
    ("en-ru", "It rose by 5% to -4 °C.", "Рост на пять процентов до минус 4 градусов."),
    (
        "en-es",
        "Install version 1.100 at 40.416, -3.703.",
        "Pon la versión 1.100 en 40.416, -3.703.",
    ),
    ("en-es", "The limit is 1,500 files.", "El límite es de 1,500 archivos."),
    ("en-es", "Size (optional)", "Tamaño (opcional)"),
    ("en-de", "Ask your mother/father [or aunt].", "Frag deine Mutter/deinen Vater [oder Tante]."),
    ("en-de", "The author(s) may change it.", "Die Autor(en) dürfen es ändern."),
    ("en-de", "AM", "vorm."),
    ("en-fr", "Home", "Accueil"),
    ("en-fr", "User Guide", "Guide de l'utilisateur"),
    ("en-es", "Made in the USA", "Hecho en EE. UU."),
    ("en-de", "“NATO outlived the USSR.”", "„Die NATO überlebte die UdSSR.“"),
    ("en-es", "NATO blocked a DDoS attack.", "La OTAN bloqueó un ataque DDoS."),
    ("en-de", "Sales fell in Q3.", "Der Umsatz fiel im 3. Quartal."),
    ("en-de", "the door is open", "Die Tür ist offen."),
]


@pytest.mark.parametrize(("pair", "source", "output"), GOOD)
def test_the_model_gets_the_source_and_the_user_gets_its_output(pair, source, output):
    model = pulled(lambda _: output, pair, [source, output, source.lower()])
    [record] = model.records([source])
    assert (model.seen, record["text"], record["flags"]) == ([source], output, [])


def test_what_the_normaliser_can_read_goes_to_the_model():
    source, vocabulary = "Ｈi to the ﬁnal ofﬁce", bundled_pipeline().model.vocabulary
    assert not vocabulary.has_pieces_for(source)
    model = pulled(str.upper)
    model.translate([source])
    assert model.seen == ["Hi to the final office"]


def test_a_placeholder_is_joined_as_the_model_joined_its_stand_in():
    model = pulled(lambda given: f"Das {given.split()[1]}-Team", "en-de")
    assert model.translate(["The %(name)s team"]) == ["Das %(name)s-Team"]


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("Take 2.5 pills.", "2.5", "25"),
        ("Take 1 pill.", "1 ", "2 "),
        ("Pay 1,500 now.", "1,500", "1,5"),
        ("Pay 1,250.50 now.", "1,250.50", "1,250,50"),
        ("Come at 6:30 today.", "6:30", "8:30"),
        ("It was in 1976.", "1976", ""),
        ("It is -4 today.", "-4", "4"),
        ("Take 5 mg daily.", "5 mg", "5 g"),
        ("It is 25 °C today.", "°C", "°F"),
        ("Pay $30 now.", "$30", "30 €"),
        ("Read the C++ book.", "C++", "C"),
        ("Check the HTTPS headers.", "HTTPS", "HTPS"),
        ("Use sha1 here.", "sha1", "sal 1"),
    ],
)
def test_what_the_model_mangles_gets_a_stand_in_in_a_second_attempt(source, right, wrong):
    model = pulled(
        lambda given: given.replace(right, wrong).swapcase().replace(wrong.swapcase(), wrong)
    )
    [record] = model.records([source])
    assert (model.seen[0], len(model.seen), right in model.seen[1]) == (source, 2, False)
    assert (record["text"].lower(), right in record["text"]) == (source.lower(), True)
    assert record["flags"] == []


@pytest.mark.parametrize(
    ("source", "output", "expected", "flag"),
    [
        ("It has 9400 homes.", "Tiene 940 casas.", "Tiene 9400 casas.", "repaired"),
        (
            "See 2 billion pines.",
            "Mira 2 billones de pinos.",
            "Mira 2 mil millones de pinos.",
            "repaired",
        ),
        ("See two billion pines.", "Mira dos billones.", "Mira dos mil millones.", "repaired"),
        ("See 2 billion pines.", "Mira 2 pinos.", None, "number"),
        ("Take 2.5 pills.", "El Consejo se reunió.", None, "number"),
        ("I have 7 cats.", "Tengo 8 gatos.", None, "number"),
        ("It is red.", "Es rojo desde 1987.", None, "number"),
        ("Pay five dollars.", "Paga 5 €.", None, "symbol"),
        ("It rose by 5% then.", "Subió un 5 luego.", None, "symbol"),
    ],
)
def test_what_stays_wrong_is_flagged_and_is_repaired_only_if_certain(
    source, output, expected, flag
):
    [record] = pulled(lambda _: output).records([source])
    assert (record["text"], flag in record["flags"]) == (expected or output, True)


@pytest.mark.parametrize("greedy", ["El Consejo se reunió.", "We saw 47 red cats.", "la " * 12])
def test_a_made_up_sentence_an_echo_or_a_loop_is_searched_again_more_widely(greedy, monkeypatch):
    def search(self, sources, heads, options, attend):
        [given] = self.vocabulary.decode(sources.lists())
        good = f"Vimos {re.findall('[0-9]+', given)[0]} gatos rojos."
        texts = [greedy, good][: options.num_hypotheses]
        tokens = [ids[:-1] for ids in self.vocabulary.encode(texts).lists()]
        return Hypotheses([tokens], np.zeros((1, options.num_hypotheses)))

    monkeypatch.setattr(Writer, "search", search)
    assert pulled(str).translate(["We saw 47 red cats."], beam=1) == ["Vimos 47 gatos rojos."]


def test_an_echo_is_flagged_but_a_name_or_a_lone_word_is_none():
    lines = ["Reset my password", "Hotel California", "menu", "Das ist ein kleines Haus am See."]
    flags = [record["flags"][:2] for record in pulled(str, "en-de").records(lines)]
    assert flags == [["untranslated", "low confidence"], [], [], ["language", "target language"]]


def test_capitals_that_are_only_style_are_recased_for_any_model():
    model = pulled(lambda given: given.replace("not", "no").replace("pen the door", "tra cosa"))
    found = model.translate(["DO NOT OPEN THE DOOR.", "Do NOT go.", "Ask the WHO about HTTP."])
    assert model.seen[:3] == ["Do not open the door.", "Do not go.", "Ask the WHO about HTTP."]
    assert found[:2] == ["DO NO OTRA COSA.", "Do NO go."]


def test_a_model_with_word_lists_keeps_its_capitals_for_a_source_without_case():
    source, output = "房子很小。", "The house is small."
    vocabulary = Vocabulary.train([source, output], 2000)
    assert writing(lambda _: output, vocabulary=vocabulary).translate([source]) == [output]


def test_sentences_are_spaced_as_the_target_spaces_them():
    texts = {"The house is small.": "房子很小。", "He came.": "他来了。"}
    back, everything = {zh: en for en, zh in texts.items()}, [*texts, *texts.values()]
    english, chinese = " ".join(texts), "".join(back)
    assert pulled(texts.get, "en-zh", everything).translate([english]) == [chinese]
    assert pulled(back.get, "zh-en", everything).translate([chinese]) == [english]


@pytest.mark.parametrize(
    ("pair", "source", "output", "is_odd"),
    [
        ("en-fr", "We will see the sea. " * 3, "Nous verrons la mer demain, je crois " * 2, False),
        (
            "en-zh",
            "The house that we saw yesterday is really very small",
            "昨天看的房子真的很小",
            False,
        ),
        ("en-fr", "The house that we saw yesterday is really very small", "La maison", True),
    ],
)
def test_a_length_is_judged_by_what_is_usual_for_the_pair(pair, source, output, is_odd):
    source = source.replace(".", ",").strip(", ")
    [record] = pulled(lambda _: output, pair, [source, output]).records([source])
    assert ("length" in record["flags"]) == is_odd


def with_gaps(text):
    """Ids in which each ? is the unknown piece."""
    vocabulary = bundled_pipeline().model.vocabulary
    mark = vocabulary.pieces().index("<0x01>")
    ids = vocabulary.encode([text.replace("?", "\x01")]).ids[:-1].tolist()
    return [vocabulary.special_ids[1] if token == mark else token for token in ids]


@pytest.mark.parametrize(
    ("language", "written", "expected"),
    [
        (
            "de",
            "Der ?lpreis in ?sterreich, die ?nderung",
            "Der Ölpreis in Österreich, die Änderung",
        ),
        ("fr", "?uvre de ma s?ur: six ?ufs pour No?l", "Œuvre de ma sœur: six œufs pour Noël"),
        ("fr", "? Paris, il est na?f", "À Paris, il est naïf"),
        ("ro", "?n sat", "În sat"),
        ("fr", "Il va ? Paris", None),
        ("de", "Herr ?irali", None),
        ("es", "el ?lpreis", None),
    ],
)
def test_a_lost_letter_is_restored_where_the_word_leaves_no_doubt(language, written, expected):
    found = with_lost_letters(bundled_pipeline().model.vocabulary, with_gaps(written), language)
    assert found == (expected or " ".join(written.replace("?", "").split()), bool(expected))


@pytest.mark.parametrize("plain", [False, True])
def test_an_unknown_piece_is_never_dropped_in_silence(plain, monkeypatch):
    spec = bundled_pipeline().model.spec
    ids = with_fields(spec.special_ids, writes_unk=True)
    model = writing(str, spec=with_fields(spec, special_ids=ids))
    found = Hypotheses([[with_gaps("El se?or vino.")]], np.zeros((1, 1)))
    monkeypatch.setattr(Writer, "search", lambda *_: found)
    [record] = model.records(["The man came."], plain=plain)
    assert (record["text"], "lost letter" in record["flags"]) == ("El seor vino.", True)


def test_a_model_without_word_lists_loads_no_identifier_and_no_locale_for_a_good_line():
    script = """
import sys
from tests.stubs import pulled
pulled(lambda _: "Tom tiene 3 gatos rojos.").records(["Tom has 3 red cats."])
print({"py3langid", "babel", "unicode_rbnf"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT) == b"set()\n"


@pytest.mark.parametrize(
    ("pair", "source", "output", "expected"),
    [
        (
            "es-en",
            "Hay dos billones de pinos.",
            "See two billion pines.",
            "See two trillion pines.",
        ),
        ("pl-en", "Ma dwa miliardy sosen.", "See two trillion pines.", "See two billion pines."),
        ("es-en", "Hay dos mil millones.", "See two billion pines.", "See two billion pines."),
    ],
)
def test_a_scale_word_is_checked_in_any_language(pair, source, output, expected):
    assert pulled(lambda _: output, pair).translate([source]) == [expected]


@pytest.mark.parametrize("threads", [1, 3])
def test_each_of_many_failures_is_retried_as_it_would_be_alone(threads):
    """The model loses 1000 and more, so every other line needs a second attempt with a stand-in."""
    translator = pulled(lambda text: re.sub(r"\d{4}", "muchos", text).replace("I saw", "Vi"))
    lines = [f"I saw {n + 1000 * (n % 2)}." for n in range(101, 190)]
    translator.engine.concurrency, translator.engine.chunk_count = threads, lambda *_: 9
    assert translator.translate(lines) == [line.replace("I saw", "Vi") for line in lines]
    assert len(translator.seen) == len(lines) + 45
