import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dhaa_jax.translation.protect.spans import find_protected


@pytest.mark.parametrize(
    ("text", "spans"),
    [
        ("See (https://a.org/x_(y)), or a.org/z.", ["https://a.org/x_(y)", "a.org/z"]),
        ("a < b and c > d, <b>x</b> <br/> &amp;", ["<", ">", "<b>", "</b>", "<br/>", "&amp;"]),
        ("Use <code>a <b> c</code> or Ctrl+C in v2.1.", ["<code>a <b> c</code>", "Ctrl+C"]),
        ("我有{n}个苹果。", ["{n}"]),
        ("It is {name}'s %s-based tool.", ["{name}", "%s"]),
        ("Welcome, $1, to $2.", ["$1", "$2"]),
        ("Read the `guide <https://a.org>`_ now.", ["`", " <https://a.org>`_"]),
        ("You have ^[%lld ticket](inflect: true).", ["^[", "%lld", "](inflect: true)"]),
        ("{0} None|[1,9] Some|[10,*] Many", ["{0}", "|[1,9]", "|[10,*]"]),
    ],
)
def test_spans_end_where_a_reader_would_end_them(text, spans):
    assert [span.text for span in find_protected(text)] == spans


@pytest.mark.parametrize(
    "token",
    [
        *("%count%", "%user", ":min", "%<PRIu64>", "%#@files@", "''{0}''", "[[name]]", "@(name)"),
        *("@:terms", "[X6X]", "$1", "#{x}", "§name§", "^1", "=SUM(A1)", "~user", "*args", "yyyy"),
        *("'y'", "`text`_", "H<sub>2</sub>O", "@<span>garden</span>", "m<sup>2</sup>", "List<T>"),
        *(
            "dd-MM-yyyy",
            "MMM d, yyyy",
            "HH:mm:ss",
            "toString",
            "3fa9c21",
            "10²",
            "refs/tags/",
            "-m/-F",
        ),
        *('<script>alert("hello world")</script>', "%s:refs/tags/%s", "main.c", "[OPTIONS]"),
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
        "Well, e.g. at 5 p.m. he and/or she paid $5, 1 500 € or $318.40 USD (100%) on the 3rd.",
        "It is 25 °C ± 2 at 5 km/h [about noon], say the author(s) of iOS and a DDoS in v2.1.",
        "ארה\"ב, FBI:n, EE.UU., z.B., t.ex., т.д., %50'si, Mitarbeiter*innen, 10~20",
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
def test_spans_are_in_order_and_hold_all_that_may_be_syntax(text):
    spans = find_protected(text)
    covered = [at for span in spans for at in range(span.start, span.end)]
    assert covered == sorted(set(covered))
    assert all(span.text == text[span.start : span.end] != "" for span in spans)
    assert all(at in covered for at, character in enumerate(text) if character in "<>{}`@_")
