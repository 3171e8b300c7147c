"""Each kind of text whose meaning was changed in silence, with the bundled model."""

import re

import pytest

from dhaa_jax.model.model import Languages
from dhaa_jax.translation.protect.checks import find_faults
from tests.stubs import Writer, bundled, writing


def translated(text):
    return bundled().translate([text])[0]


@pytest.mark.parametrize(
    ("text", "emphasised"),
    [
        ("You should NOT drink the water.", ["NO"]),
        ("You must NEVER open the door.", ["NUNCA"]),
        ("DON'T touch that!", ["NO"]),
        ("This is VERY important.", ["MUY"]),
        ("Press the RED button.", ["ROJO"]),
    ],
)
def test_a_word_in_capitals_is_the_same_word_with_emphasis(text, emphasised):
    found = translated(text)
    assert found.lower() == translated(text.capitalize()).lower()
    assert re.findall(r"\b[A-Z]{2,}\b", found) == emphasised


@pytest.mark.parametrize("word", ["dog", "milk", "bread", "cheese", "hour", "window", "eggs"])
def test_a_lone_word_is_the_one_that_the_model_knows(word):
    [known] = bundled().translate([word], plain=True)
    forms = [word, word.title(), word.upper(), f"({word})", f"“{word.title()}”", f"{word.title()}:"]
    expected = [form.replace(word, known).replace(word.title(), known.title()) for form in forms]
    expected[2] = known.upper()
    assert bundled().translate(forms) == expected != forms


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(He laughs)", "ríe)"),
        ("He said “the red car”.", " rojo”."),
        ("The house (my old school) is very big.", " escuela) es muy grande."),
        ("Cost (€)", " (€)"),
        ("Go back ←", " ←"),
        ("Home › Books › History", " › Libros › Historia"),
        ("no books | one book | {count} books", " | un libro | {count} "),
        ("It is 25 °C today.", " 25 °C"),
        ("2 billion trees", "2 mil millones de árboles"),
        ("We planted two billion trees.", "dos mil millones de árboles"),
        ("The debt is $4 trillion.", "4 billones"),
        ("Ask your mother/father to sign.", "madre/padre"),
        ("Enter your phone number (optional)", " (opcional)"),
        ("We sold it for ₹2.5bn today.", " ₹2.5bn"),
        ("The ﬁnal ofﬁce", "oficina"),
        ("I like😀tea.", " té"),
        ("Check the HTTP headers.", " HTTP"),
        ("CHECK THE HTTP HEADERS", " HTTP"),
        ("Dr. Green is here.", "Green está aquí."),
        ("Welcome to Green Leaf.", " a Green Leaf."),
        ("Prof. White met Mrs. Brown at Green Leaf.", " en Green Leaf."),
        ("John Smith", "John Smith"),
        ("Where in Turkey do you live?", "Turquía"),
        ("I live in the United States.", "Estados Unidos"),
        ("He works for the EU.", " UE"),
        ("I live at 12 Green Park Road.", " 12 Green Park Road."),
        ("42 Main Street, Apt. 5", "42 Main Street, Apt. 5"),
        ("Mr. Smith will drive.", "Sr. Smith "),
        ("Type 'y' or 'n'.", " 'y' o 'n'."),
        ("You should 'close the door' now.", " la puerta'"),
        ("MMM d, yyyy", "MMM d, yyyy"),
        ("I like the music of Dvořák.", " Dvořák."),
        ("Terms of Use", "Términos de uso"),
        ("&Save the file", "&Guarda"),
    ],
)
def test_what_must_come_through_does(text, expected):
    assert expected in translated(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It is a <a>cheap</a> <b>book</b>.", "Es un <b>libro</b> <a>barato</a>."),
        ("<b>Small</b> cars are fast.", " <b>pequeños</b> "),
        (
            "Publish your page with [Leafhost](https://a.org) today.",
            "con [Leafhost](https://a.org)",
        ),
        (
            "See <a>our <b>privacy</b> policy</a> now.",
            "<a>nuestra política de <b>privacidad</b></a>",
        ),
        ("Read <b>the book (page 5)</b> today.", "página 5)</b> hoy."),
        ("Never share your *secret key* with anyone.", " secreta* "),
        ("%1$sRead the book%2$s today.", "el libro%2$s"),
        ("The world<sup>1</sup> is big.", "mundo<sup>1</sup> es"),
    ],
)
def test_a_tag_follows_its_words(text, expected):
    assert expected in translated(text)


@pytest.mark.parametrize(
    "text",
    [
        "¿Dónde está la estación?",
        "Gracias por las flores.",
        "No se pudo guardar el <b>archivo</b>.",
    ],
)
def test_a_sentence_in_the_target_language_is_copied_and_flagged(text):
    [record] = bundled().records([f"I like tea. {text}"])
    assert record["text"] == f"Me gusta el té. {text}"
    assert ["target language" in s["flags"] for s in record["sentences"]] == [False, True]


def test_a_time_that_ends_a_sentence_comes_through_and_ends_it():
    [record] = bundled().records(["It closes at 6 p.m. Then we go home."])
    first, second = (sentence["text"] for sentence in record["sentences"])
    assert re.search(r" 6 p\. ?m\.$", first)
    assert record["text"] == f"{first} {second}"


@pytest.mark.parametrize("quotes", ['""', "“”", "''", "«»"])
def test_quotes_that_the_model_drops_are_put_back(quotes):
    model = writing(lambda source: source.replace('"', "").replace("close", "cierra"))
    [text] = model.translate(["Now {}close it{} please.".format(*quotes)])
    assert re.findall(r"[^\w .]", text) == list(quotes)


@pytest.mark.parametrize("source", ['Он работает в "Ромашке".', 'وصل "سامي" أمس.'])
def test_a_name_may_lose_the_quotes_that_its_language_gives_it(source):
    assert not find_faults(source, source, "It is about Sami and Romashka.", ("ru", "en"))


def test_english_that_looks_a_little_spanish_is_translated():
    lines = ["No", "Error", "Los Angeles", "Real estate", "Sierra Nevada hotel", "Total: no data"]
    assert not any("target language" in record["flags"] for record in bundled().records(lines))


def test_a_sentence_that_is_translated_in_parts_leaves_its_neighbours_their_own_records():
    lines = ["The dog sleeps.", "word " * 400, "Me gusta mucho la comida de mi abuela.", "Go {0}."]
    together = bundled().records(lines)
    alone = [bundled().records([line])[0] for line in lines]
    for found, expected in zip(together, alone, strict=True):
        assert (found["text"], found["flags"]) == (expected["text"], expected["flags"])
        assert found["confidence"] == pytest.approx(expected["confidence"], abs=1e-3)


def test_a_heading_keeps_the_stop_of_its_last_abbreviation():
    model = writing(lambda _: "Hecho en EE. UU.")
    assert model.translate(["Made in the USA"]) == ["Hecho en EE. UU."]


def test_a_model_with_word_lists_gets_german_nouns():
    model = writing(str.upper, languages=Languages(("de", "en"), "de"))
    model.translate(["Bitte geben Sie Ihr Passwort ein."])
    assert model.seen[0].lower() == "bitte geben sie ihr passwort ein."


@pytest.mark.parametrize(
    "text", ["Nearly everyone drinks tea.", "Terms of service", "Fear and concern grew."]
)
def test_a_first_word_that_its_capital_breaks_into_pieces_is_not_copied_as_a_name(text):
    assert text.split()[0] not in translated(text)


@pytest.mark.parametrize("text", ["Brown rice", "Ban user", "Final sale"])
def test_a_first_word_that_the_corpus_seldom_has_with_a_capital_goes_in_lower_case(text):
    model = writing(str)
    model.translate([text])
    assert model.seen[0] == f"{text.lower()}."


@pytest.mark.parametrize("text", ["Hi!", "Help!", "Where?"])
def test_a_lone_word_with_a_stop_is_a_sentence_and_keeps_its_capital(text):
    model = writing(str)
    model.translate([text])
    assert model.seen[0] == text


def test_no_space_follows_an_opening_question_mark():
    assert re.match(r"¿\w", translated("Forgot your password?"))


@pytest.mark.parametrize("chunks", [2, 3, 7])
@pytest.mark.parametrize("longest", [3, 8, 60])
def test_lines_keep_their_order_however_they_are_dealt_out(chunks, longest, monkeypatch):
    translator = writing(str)
    monkeypatch.setattr(Writer, "chunk_count", lambda *_: chunks)
    lines = ["a dog", "cat " * longest + "food", "two old birds", "tea"]
    assert translator.translate(lines, plain=True) == lines
