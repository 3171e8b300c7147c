import re

import pytest

from dhaa_jax.data.batching.encoding import encode_pairs
from dhaa_jax.model.settings.schema import AugmentConfig, as_dict
from dhaa_jax.text.tokens import HINT, SLOTS
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.training.augmentation.alterations import Alterations, learn_knowledge, learn_lexicon
from dhaa_jax.training.augmentation.pool import Augmenter, knowledge_of

NOUNS = {"door": "puerta", "book": "libro", "horse": "caballo", "table": "mesa", "key": "llave"}
VERBS = {"sees": "mira", "wants": "quiere", "paints": "pinta", "sells": "vende"}
NAMES = ["Priya", "Ingrid", "Okafor", "Mateo", "Yuki", "Chidi"]
PAIRS = [
    (f"{name} {verb} a {noun}.", f"{name} {VERBS[verb]} un {NOUNS[noun]}.")
    for name in NAMES
    for verb in VERBS
    for noun in NOUNS
]


def alter(pairs, slots=True, **shares):
    config = AugmentConfig(**shares)
    return Alterations(learn_knowledge(pairs, config), slots).apply(pairs, config, 0)


def augmented(pairs, vocabulary, config, limit, seed):
    augmenter = Augmenter(vocabulary, config, knowledge_of(pairs, vocabulary, config), limit)
    return augmenter(pairs, [seed])


@pytest.fixture(scope="module")
def vocabulary():
    return Vocabulary.train([text for pair in PAIRS for text in pair], 400, slots=True)


def test_the_lexicon_finds_each_words_translation():
    assert {word: found[0] for word, found in learn_lexicon(PAIRS).items()} == NOUNS | VERBS


def test_spans_get_the_same_slot_on_both_sides_and_marks_go():
    pair = "Send <b>%s</b> to a@b.org in 5 days.", "En 5 días, a a@b.org envía <b>%s</b>."
    [(source, target)] = alter([pair], protected=1)
    first, second = SLOTS.findall(source)
    assert source == f"Send {first} to {second} in 5 days."
    assert target == f"En 5 días, a {second} envía {first}."
    assert alter([pair], slots=False, protected=1, terms=1) == [pair]


def test_a_name_is_swapped_on_both_sides_and_a_translated_one_is_not():
    inside = [(f"so {source}", f"y {target}") for source, target in PAIRS]
    pairs = [*inside, ("so London is big.", "y Londres es grande.")]
    *swapped, last = alter(pairs, names=1)
    assert last == pairs[-1]
    for old, new in zip(inside, swapped, strict=True):
        assert new[0].split()[1] == new[1].split()[1]
        assert [text.split()[2:] for text in new] == [text.split()[2:] for text in old]
    assert len({source.split()[1] for source, _ in swapped} - set(NAMES)) > 50


def test_no_invented_name_starts_a_sentence():
    firsts = {source.split()[0] for source, _ in alter(PAIRS, names=1)}
    assert {word for word in firsts if not SLOTS.match(word)} == set(NAMES)


def test_a_name_that_the_sample_lacks_is_swapped_too_unless_it_is_known_to_be_translated():
    config, london = AugmentConfig(names=1), ("London is big.", "Londres es grande.")
    alterations = Alterations(learn_knowledge([*PAIRS, london], config), False)
    pairs = [("Ask Zebedee.", "Pregunta a Zebedee."), ("See London.", "Ve London.")]
    (source, target), kept = alterations.apply(pairs, config, 0)
    assert source.split()[-1] == target.split()[-1] != "Zebedee."
    assert kept == pairs[1]


def test_a_rare_name_of_several_words_mostly_gets_one_slot_and_its_title_stays():
    pair = "Ask Senator Ana Ruiz about Senators.", "Pregunta a la senadora Ana Ruiz."
    found = [alter([*PAIRS[:n], pair], names=1)[-1] for n in range(20)]
    for source, target in found:
        name = re.fullmatch(r"Ask Senator (\S+) about Senators\.", source)[1]
        assert target == f"Pregunta a la senadora {name}."
    assert sum(bool(SLOTS.search(source)) for source, _ in found) > 10


def test_a_first_word_that_seldom_has_a_capital_loses_it_and_a_name_does_not():
    pairs = [("Paints Yuki?", "¿Pinta Yuki?"), ("Key is here.", "Key está aquí."), *PAIRS]
    assert alter(pairs, first_words=1) == [("paints Yuki?", "¿pinta Yuki?"), *pairs[1:]]


def test_a_first_word_that_often_has_a_capital_is_trained_in_both_cases():
    first, inside = ("Good dog.", "Buen perro."), ("A good dog.", "Un buen perro.")
    altered = alter([first] * 100 + [inside] * 200, first_words=1)[:100]
    assert 30 < altered.count(first) < 70
    assert set(altered) == {first, ("good dog.", "buen perro.")}


def test_a_terms_hint_is_what_its_slot_replaced():
    hinted = 0
    for (_, reference), (source, target) in zip(PAIRS, alter(PAIRS, terms=1), strict=True):
        [own] = SLOTS.findall(target)
        assert own in source
        if hint := re.search(f"{HINT} (.+){own}", source):
            hinted += 1
            assert target.replace(own, hint[1]) == reference
    assert 60 < hinted < len(PAIRS)


def test_words_phrases_stops_and_case():
    assert set(alter(PAIRS, words=1)) == set((NOUNS | VERBS).items())
    phrases = [("Not now", "Ahora no"), ("Why?", "¿Por qué?"), ("cat", "猫"), ("a cat", "un gato")]
    assert alter(phrases, phrases=1) == [("Not now.", "Ahora no."), *phrases[1:]]
    lone = alter([("Never", "Nunca"), ("never", "nunca")] * 20, phrases=1)
    assert set(lone) == {("Never", "Nunca"), ("never", "nunca")}
    assert lone.count(("never", "nunca")) > 25
    stopped = [("Go on.", "Sigue."), ("Well...", "Pues..."), ("Go.", "¡Ve!")]
    assert alter(stopped, stops=1) == [("Go on", "Sigue"), *stopped[1:]]
    cased = set(alter([("It's me.", "Soy yo.")] * 20, case=1))
    assert cased == {("IT'S ME.", "SOY YO."), ("It's Me.", "Soy Yo.")}


def test_sampled_subwords_spell_the_same_text_within_the_limit(vocabulary):
    pool = encode_pairs(PAIRS, vocabulary)
    limit = int(pool.targets.lengths.max()) + 1
    new = augmented(pool, vocabulary, AugmentConfig(subwords=0.3), limit, 0)
    texts = (vocabulary.decode(side.lists()) for side in (new.sources, new.targets))
    assert list(zip(*texts, strict=True)) == PAIRS
    assert len(new.targets.ids) > len(pool.targets.ids)
    assert len(new.no_longer_than(limit)) == len(PAIRS)


def test_the_seed_alone_decides(vocabulary):
    pool, config = encode_pairs(PAIRS, vocabulary), dict.fromkeys(as_dict(AugmentConfig()), 0.3)

    def ids(seed):
        new = augmented(pool, vocabulary, AugmentConfig(**config), 99, seed)
        return new.sources.lists(), new.targets.lists()

    assert ids(1) == ids(1) != ids(2)
