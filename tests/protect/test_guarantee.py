"""What holds with any model: one that writes nonsense, one that copies, and the bundled one."""

import random
import re
import warnings
from collections import Counter
from functools import cache
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dhaa_jax import DhaaError
from tests.stubs import bundled, pulled, writing

NUMBERS = ["7", "30", "20", "2.5", "1,340,500", "-4", "15%", "$30", "10:30", "2024-01-05", "٣٤"]
LITERALS = [
    "https://example.org/a_(b)?x=1&y=2",
    "www.example.com/help",
    "info@example.org",
    "/usr/local/bin",
    "~/.bashrc",
    "C:\\Users\\me.txt",
    "src/main.py",
    "`ls -l`",
    "--dry-run",
    "snake_case",
    "os.getcwd()",
    "H<sub>2</sub>O",
]
PLACEHOLDERS = [
    "%s",
    "%d",
    "%1$s",
    "%(user)s",
    "%.2f",
    "{}",
    "{name}",
    "{{ item }}",
    "${HOME}",
    "$PATH",
    "%count%",
    ":min",
    "%<PRIu64>",
    "%#@files@",
    "''{0}''",
    "[[name]]",
    "@(name)",
    "@:terms",
    "[X6X]",
    "{n, number, integer}",
]
SYMBOLS = ["€", "25 °C", "20 m²", "C++"]
EMOJI = ["🐱", "👍🏽", "👩\u200d💻", "🇪🇸", "❤\ufe0f"]
SPANS = LITERALS + PLACEHOLDERS + EMOJI
WORDS = ["the", "red", "door", "Tom", "is", "OPEN", "here,", "now.", "Why?", "and", "\n", "\t"]
BABBLE = [
    # Joined to a word, these three are ordinary punctuation.
    *(f" {span}" if span in (":min", "--dry-run", "/usr/local/bin") else span for span in SPANS),
    *NUMBERS,
    *SYMBOLS,
    "Tom",
    "Mary",
    "Boston",
    "30",
    "20",
    "50",
    "el",
    "el el el el",
    "casa",
    "<b>",
    "</i>",
    *'{}<>%$.,/@`-_₼→\ufffd"()',
]


@cache
def _models():
    return writing(str), pulled(str)


def nonsense(seed):
    """Every other one has no word lists."""
    rng, model = random.Random(seed), _models()[seed % 2]
    model.engine.write = lambda _: "".join(
        rng.choice(BABBLE) + rng.choice(["", " ", " "]) for _ in range(rng.randint(1, 9))
    )
    return model


def counts(text):
    """How often each span stands in a text, by a search that knows them and nothing else."""
    known = "|".join(map(re.escape, sorted(SPANS, key=len, reverse=True)))
    return Counter(re.findall(known, re.sub("</?[abi](?: [^<>]*)?>", " ", text)))


def syntax(text):
    """The characters that a program would take for a part of a placeholder or a tag."""
    return Counter(re.findall(r"[{}<>`_@\\]", text))


def nesting(text):
    """The tree of a text's tags, without the order of siblings, which follows their words."""

    def tree(element):
        return element.tag, sorted(map(tree, element))

    escaped = text.replace("&", "&amp;").replace("%<P", "%&lt;P")
    return tree(ElementTree.fromstring(f"<p>{escaped}</p>"))


def tagged(children):
    tags = st.sampled_from([("<b>", "</b>"), ("<i>", "</i>"), ('<a href="x">', "</a>"), ("", "")])
    return st.builds(
        lambda tag, inner: tag[0] + " ".join(inner) + tag[1],
        tags,
        st.lists(children, min_size=1, max_size=6),
    )


texts = st.recursive(
    st.sampled_from(SPANS) | st.sampled_from(WORDS + NUMBERS + SYMBOLS), tagged, max_leaves=25
)


@settings(max_examples=250)
@given(texts, st.integers(0, 999))
def test_spans_tags_and_layout_survive_a_model_that_writes_nonsense(text, seed):
    text = f"Open {text} {seed % 2 * 'now '}7 times"
    for found, _ in nonsense(seed).n_best([text], 2)[0]:
        assert counts(found) == counts(text)
        for kept in (r"[\n\t]", r"%s|%d|%\.2f|\{\}"):
            assert re.findall(kept, found) == re.findall(kept, text)
        assert nesting(found) == nesting(text)
        assert syntax(found) == syntax(text)


@settings(max_examples=200)
@given(
    st.text(
        st.sampled_from("aB1 .<>{}%`*_[]()/:\n\xad“”’\U000f0000\0🐱中。")
        | st.characters(codec="utf-8")
    ),
    st.integers(0, 99),
)
def test_any_text_is_translated_and_its_records_fit_it(text, seed):
    [record] = nonsense(seed).records([text], glossary={"a": "b", "中": "c"})
    assert 0 <= record["confidence"] <= 1
    offsets = [
        at for sentence in record["sentences"] for at in (sentence["start"], sentence["end"])
    ]
    assert offsets == sorted(offsets)
    assert record["text"].count("\n") == text.count("\n") * bool(text.strip())


@pytest.mark.parametrize(
    "text",
    [
        *(f"Open {span} now." for span in SPANS + NUMBERS + SYMBOLS),
        "  - Buy milk.\tGo home.\r\n\r\n12) Sit down.   Stand up!",
        "Click the <b>red</b> button, <i>then</i> open <a href='x'>the door</a>.",
        "See [the map](https://a.org/x) for **more** help 🐱 today.",
        "WHERE IS THE {exit}?",
        "the door is open",
        "Open the door:",
        "See :func:`sys.exit` for the 50-Hz %PRODUCTNAME range.",
        "He said “thank you”, didn’t he?",
        "Save {a}/{b} as ({n}).",
        "Go, go, go, go now.",
        "Read <b>INSTALL</b> for installation instructions.",
        " ".join(f"take {n}" for n in range(40)),
    ],
)
def test_a_model_that_copies_gives_the_text_back(text):
    """The second adds a space, so that its output is restored as a translation's would be."""
    for write in (str, lambda given: given.replace(" ", "  ", 1)):
        [record] = writing(write).records([text])
        assert record["text"] == text if write is str else record["text"].split() == text.split()
        assert not {"repaired", "loop"} & set(record["flags"])


@pytest.mark.parametrize(
    "text", ["23", "***", " 👍 ", "https://example.org", "<br/>", "%s: %d", "---", "(1, 2.5)"]
)
def test_a_line_with_nothing_to_translate_is_copied(text):
    translator = writing(str.upper)
    assert (translator.translate([text]), translator.seen) == ([text], [])


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("I DON'T KNOW WHERE TOM IS.", "I don't know where Tom is."),
        ("Please Close the Window", "Please close the window."),
        ("the door is open now", "The door is open now."),
        ("no cars", "no cars"),
        ("Where is the exit", "Where is the exit?"),
        ("He said “thank you”.", 'He said " thank you".'),
        ("You should NOT drink it.", "You should not drink it."),
        ("Dog", "dog"),
        ("(He laughs)", "He laughs."),
        ("I’m\xa0at the win\xaddow, Jose\u0301.", "I'm at the window, José."),
        ("We chose plan B\xa0.", "We chose plan B ."),
        ("It takes approx. ten minutes.", "It takes approx. ten minutes."),
        ("Tom met Mary in New York.", "Tom met Mary in New York."),
    ],
)
def test_a_model_with_word_lists_gets_a_sentence_in_its_corpus_s_style(text, plain):
    translator = writing(str)
    translator.translate([text])
    translator.translate([text], plain=True)
    assert (translator.seen[0], translator.seen[-1] in text) == (plain, True)


@pytest.mark.parametrize(
    ("source", "output", "expected", "flag"),
    [
        ("It is red.", "Es %s rojo.", "Es rojo.", "repaired"),
        ("It is red.", "Es ro\ufffdjo.", "Es rojo.", "repaired"),
        ("It is not red.", "Es rojo.", "Es rojo.", "negation"),
        ("Don't go, and never call.", "No vayas y llama.", "No vayas y llama.", "negation"),
        ("Remove it.", "Ininstalar.", "Ininstalar.", "unknown word"),
        ("I like it.", "Me gusta mucho mucho mucho mucho.", "Me gusta mucho.", "loop"),
        ("I like it.", "Me gusta el té y el té y el té y.", "Me gusta el té y.", "loop"),
        ("We went there with all of our friends and their children.", "Sí.", "Sí.", "length"),
    ],
)
def test_what_is_mended_or_odd_is_flagged(source, output, expected, flag):
    [record] = writing(lambda _: output).records([source])
    assert (record["text"], flag in record["flags"]) == (expected, True)


@pytest.mark.parametrize("unit", ["a.", "1 a ", "<b>a ", "{", "🐱a"])
def test_a_long_line_of_awkward_text_comes_back_whole(unit):
    text = unit * 1500
    with warnings.catch_warnings(action="ignore"):
        [found] = writing(str).translate([text])
    assert Counter(found.replace(" ", "")) == Counter(text.replace(" ", ""))


@pytest.mark.parametrize("words", ["你好", "λόγος", "привет, мой друг", "नमस्ते", "µm", "안녕 친구"])
def test_words_in_a_script_that_the_model_lacks_are_copied(words):
    for seed in range(5):
        inside, alone = nonsense(seed).records([f"He wrote {words} on the door.", f"{words}!"])
        assert inside["text"].count(words) == 1
        assert alone["text"] == f"{words}!"


def test_a_script_that_needs_its_joiners_keeps_them():
    text = "می\u200cخواهم"
    assert nonsense(0).translate([text]) == [text]
    persian = pulled(lambda _: "I want", "fa-en", [text, "I want"])
    assert (persian.translate([text]), persian.seen) == (["I want"], [text])


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("I have ten cats.", "Tengo 10 gatos."),
        ("It rose by five percent.", "Subió un 5%."),
        ("It is not red - he said.", "No es rojo -dijo él."),
        ("See No. 5 now.", "Ver el número 5 ahora."),
        ("He is in the States.", "Está en EE.UU. y/o allí."),
    ],
)
def test_what_the_source_licenses_is_neither_repaired_nor_flagged(source, output):
    [record] = writing(lambda _: output).records([source])
    assert (record["text"], {"repaired", "negation"} & set(record["flags"])) == (output, set())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("%s wants to see you.", "%s quiere verte."),
        ("<b>Close the door.</b>", "<b>Cierra la puerta.</b>"),
        ("I like <i>your house</i> a lot.", "Me gusta mucho <i>tu casa</i>."),
        ("WHERE IS THE EXIT?", "¿DÓNDE ESTÁ LA SALIDA?"),
        ("The door is open", "La puerta está abierta"),
    ],
)
def test_the_bundled_model_on_real_text(text, expected):
    assert bundled().translate([text]) == [expected]


def test_other_languages_are_flagged_and_counted_by_the_command(dhaa, tmp_path):
    lines = ["¿Dónde está la estación?", "Das ist ein kleines Haus.", "Где вокзал?", "I like tea."]
    assert ["language" in r["flags"] for r in bundled().records(lines)] == [True, True, True, False]
    (tmp_path / "in.txt").write_text("\n".join(lines), "utf-8")
    _, _, err = dhaa("translate", "en-es", tmp_path / "in.txt")
    assert re.fullmatch(r"Flagged 3 of 4 lines \(.*3 language.*\n", err)


def test_terms_match_whole_words_the_longest_first_in_any_case():
    terms = {
        "train": "tren",
        "train station": "terminal",
        "station master": "jefe",
        "C++": "C++",
        "café": "bar",
    }
    lines = [
        "The TRAIN  station is a training ground.",
        "Train with c++.",
        "THE CAFE\u0301",
        "See /train/x now.",
    ]
    assert writing(str).translate(lines, glossary=terms) == [
        "The terminal is a training ground.",
        "Tren with c++.",
        "THE BAR",
        "See /train/x now.",
    ]
    assert writing(str).translate(["THE TRAIN LEFT {n}."], glossary=terms) == ["THE TREN LEFT {n}."]
    for seed in range(30):
        assert nonsense(seed).translate(lines[:1], glossary=terms)[0].lower().count("terminal") == 1


@pytest.mark.parametrize(
    ("line", "output", "expected"),
    [
        ("I live in the States.", "Vivo en §.", "Vivo en EE. UU."),
        ("I live in the States.", "Vivo en §. UU.", "Vivo en EE. UU."),
        ("My laptop is new.", "Mi § portátil es nuevo.", "Mi PC portátil es nuevo."),
        ("Iphone sales rose.", "§ subió.", "iPhone subió."),
        ("Ask IT if it works.", "Pregunta a § si va.", "Pregunta a TI si va."),
        ("The train station is near.", "§ está cerca.", "Terminal está cerca."),
        ("See the **train** station now.", "Mira § ahora.", "Mira **terminal** ahora."),
        ("See the train <b>station</b> now.", "Mira § ahora.", "Mira <b>terminal</b> ahora."),
    ],
)
def test_a_term_is_written_once_and_as_it_was_given(line, output, expected):
    terms = {"States": "EE. UU.", "laptop": "PC portátil", "iphone": "iPhone", "IT": "TI"}
    for kind in writing, pulled:
        model = kind(lambda given: output.replace("§", re.findall("[\U000f0000]|Boston", given)[0]))
        assert model.translate([line], glossary=terms | {"train station": "terminal"}) == [expected]


def test_a_glossary_file_is_read_as_a_corpus_and_again_when_it_changes(dhaa, tmp_path):
    file, translator = tmp_path / "terms.csv", writing(str)
    for target in ("can", "chucho"):
        file.write_text(f"Spanish;English\r\n{target};dog\r\n", "utf-8-sig")
        assert translator.translate(["My dog runs."], glossary=file) == [f"My {target} runs."]
    (tmp_path / "in.txt").write_text("I like my dog.")
    (tmp_path / "old.tsv").write_bytes("cafe\tcafé\n".encode("cp1252"))
    with pytest.raises(DhaaError, match=r"line 1: not utf-8 text; save a glossary as UTF-8"):
        translator.translate([], glossary=tmp_path / "old.tsv")
    assert "chucho" in dhaa("translate", "en-es", tmp_path / "in.txt", "--glossary", file)[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"glossary": {"dog": "can", "Dog": "perro"}}, "two targets for 'Dog'"),
        ({"glossary": {"dog": " "}}, "blank term"),
        ({"glossary": "none.tsv"}, "none.tsv: No such file"),
        ({"glossary": {}, "plain": True}, "plain"),
    ],
)
def test_a_bad_glossary_is_refused(options, message):
    with pytest.raises(DhaaError, match=message):
        bundled().translate([], **options)
