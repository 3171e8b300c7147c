"""Placing things by alignment, with models whose word order and attention are known."""

import random
import re

from hypothesis import given
from hypothesis import strategies as st

from dhaa_jax.model.model import Languages
from dhaa_jax.translation.aids.lexicon import BloomFilter, Fact, learn_filters
from tests.stubs import writing

DICTIONARY = {
    **{"house": "casa", "green": "verde", "water": "agua", "small": "pequeño", "night": "noche"},
    **{"bread": "panes", "river": "ríos", "child": "niño", "table": "mesa", "write": "escribe"},
}
BACK = {target: source for source, target in DICTIONARY.items()}


def shuffling(seed):
    """A model that translates word for word, in a random order."""

    def write(text):
        words = [DICTIONARY[word] for word in text.lower().rstrip(".").split()]
        return " ".join(random.Random(seed).sample(words, len(words))) + "."

    return writing(write, BACK.get)


@given(
    st.permutations(list(DICTIONARY)), st.sets(st.integers(0, 9), min_size=1), st.integers(0, 99)
)
def test_each_tag_encloses_the_translation_of_its_word_in_any_order(words, tagged, seed):
    line = " ".join(f"<t{i}>{word}</t{i}>" if i in tagged else word for i, word in enumerate(words))
    [found] = shuffling(seed).translate([f"{line}."])
    enclosed = dict(re.findall(r"<t(\d)>(\w+)</t\1>", found))
    assert enclosed == {str(i): DICTIONARY[words[i]] for i in tagged}


@given(st.permutations(list(DICTIONARY)), st.integers(1, 8), st.integers(0, 99))
def test_emphasis_and_a_note_go_with_their_word(words, index, seed):
    words = [*words[:index], f"{words[index].upper()} 🐱", *words[index + 1 :]]
    [found] = shuffling(seed).translate([" ".join(words) + "."])
    assert f"{DICTIONARY[words[index].split()[0].lower()].upper()} 🐱" in found
    assert len(re.findall(r"\b[^\W\da-zñí]{2,}\b", found)) == 1


@given(st.integers(0, 99))
def test_tags_without_partners_keep_their_order_and_divide_the_pairs(seed):
    [found] = shuffling(seed).translate(["house <b>green</b> <x/>water <i>small</i> </y>night."])
    assert re.findall("<[^>]*>", found) == ["<b>", "</b>", "<x/>", "<i>", "</i>", "</y>"]


def test_the_alignment_of_a_record_is_of_the_users_own_text():
    line = "Go. <b>Green</b> house NIGHT water."
    translator = shuffling(3)
    [record] = translator.records([line[4:]], align=True)
    [sentence] = record["sentences"]
    pairs = {
        line[4:][slice(*link["source"])].lower(): sentence["text"][slice(*link["target"])].lower()
        for link in sentence["alignment"]
    }
    assert pairs.items() >= {
        (word, DICTIONARY[word]) for word in ("green", "house", "night", "water")
    }


def test_a_transliterated_stand_in_is_replaced_and_not_flagged():
    back = {"том": "tom", "видит": "sees", "дом": "house"}
    russian = writing(lambda _: "Дом видит Том.", back.get, languages=Languages(("en", "ru"), "en"))
    [record] = russian.records(["{name} sees house."])
    assert russian.seen == ["Tom sees house."]
    assert (record["text"], "repaired" in record["flags"]) == ("Дом видит {name}.", False)


def test_a_dropped_span_goes_beside_the_translations_of_its_neighbours():
    model = writing(lambda _: "Noche agua casa verde mesa.", BACK.get)
    [record] = model.records(["House --all green night water."])
    assert ("casa --all verde" in record["text"], "repaired" in record["flags"]) == (True, True)


def test_the_lexicon_holds_what_the_corpus_shows():
    pairs = [
        (
            "Ships reach the United States through NATO.",
            "Llegan barcos a Estados Unidos por la OTAN.",
        ),
        ("Ships reach Green Leaf through HTTP.", "Llegan barcos a Green Leaf por HTTP."),
        ("The ships leave Turkey with a turkey, for Turkey.", "Salen de Turquía con un pavo."),
    ]
    words, lexicon = (BloomFilter(bits).has for bits in learn_filters(pairs * 5))
    assert [words(word) for word in ("ships", "http", "barcos")] == [True, True, False]
    for fact, true, false in (
        (Fact.TRANSLATED_NAME, "United States", "Green Leaf"),
        (Fact.TRANSLATED_NAME, "NATO", "HTTP"),
        (Fact.PROPER, "turkey", "ships"),
        (Fact.CAPITALISED, "ships", "reach"),
        (Fact.LOWER_CASE, "reach", "leaf"),
        (Fact.ACRONYM, "http", "ships"),
        (Fact.TARGET_WORD, "barcos", "ships"),
    ):
        assert (lexicon(fact + true), lexicon(fact + false)) == (True, False)
