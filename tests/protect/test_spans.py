import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dhaa_jax.protect.spans import find_protected


@pytest.mark.parametrize(
    ("text", "spans"),
    [
        ("See (https://a.org/x_(y)), or a.org/z.", ["(https://a.org/x_(y))", "a.org/z"]),
        ("Well, e.g. at 5 p.m. he and/or she left the U.S. - so-so.", ["5 p.m.", "and/or"]),
        ("100% sure, 50%off, the 3rd of the 1990s, 10km", ["100%", "50%off", "3", "1990", "10km"]),
        ("a < b and c > d, <b>x</b> <br/> &amp;", ["<", ">", "<b>", "</b>", "<br/>", "&amp;"]),
        ("Use <code>a <b> c</code> or Ctrl+C in v2.1.", ["<code>a <b> c</code>", "Ctrl+C", "v2.1"]),
        ("我有3个苹果。", ["3"]),
    ],
)
def test_spans_end_where_a_reader_would_end_them(text, spans):
    assert [span.text for span in find_protected(text)] == spans


@pytest.mark.parametrize(
    "token",
    [
        *("%count%", "%user", ":min", "%<PRIu64>", "%#@files@", "''{0}''", "[[name]]", "@(name)"),
        *("@:terms", "[X6X]", "$1", "#{x}", "§name§", "^1", "=SUM(A1)", "~user", "*args", "yyyy"),
        *("€", "°", "±", "'y'", "`text <url>`_", "H<sub>2</sub>O", "@<span>garden</span>", "iOS"),
        *("$318.40 USD", "25 °C", "20 m<sup>2</sup>", "6 p.m.", "1 500 €", "5 km/h", "List<T>"),
    ],
)
def test_a_token_that_is_no_word_is_one_span(token):
    for line in (f"Open {token} now.", f"Well, {token}, then", f"{token} is here"):
        assert [span.text for span in find_protected(line)] == [token]


@pytest.mark.parametrize(
    "line",
    [
        "\"I've (really) seen O'Brien's well-known dogs' home,\" he said - didn't he?!",
        "¿Qué pasó… «ayer» — aquí? Pre- and post-war...then",
        "नमस्ते दुनिया। Привет, мир! 你好，世界。 مرحبا، بالعالم؟",
        "-Hello, the U.S. is big, e.g. CAFE\u0301",
    ],
)
def test_words_and_ordinary_punctuation_are_not_protected(line):
    assert find_protected(line) == []


@settings(max_examples=1000)
@given(
    st.text(
        st.sampled_from([*"aaxB ,;:'?!.()-“’é   1/<>{}`@*_[]%&€"]) | st.characters(codec="utf-8"),
        max_size=20,
    )
)
def test_every_symbol_and_digit_lies_in_exactly_one_span(text):
    spans = find_protected(text)
    covered = [at for span in spans for at in range(span.start, span.end)]
    assert covered == sorted(set(covered))
    assert all(span.text == text[span.start : span.end] != "" for span in spans)
    for at, character in enumerate(text):
        is_cjk = "\u3000" <= character <= "\u9fff" or "\u0e00" <= character <= "\uabff"
        if unicodedata.category(character) in ("Nd", "Sc", "Sm", "So") and not is_cjk:
            assert at in covered or character == "−"
