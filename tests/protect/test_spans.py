import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from dhaa_jax.protect.spans import _PATTERN, find_protected


@pytest.mark.parametrize(
    ("text", "spans"),
    [
        ("See (https://a.org/x_(y)), or a.org/z.", ["https://a.org/x_(y)", "a.org/z"]),
        ("Well, e.g. at 5 p.m. he and/or she left the U.S. - so-so.", ["5"]),
        ("100% sure, 50%off, the 3rd of the 1990s, 10km", ["100%", "50%", "3", "1990", "10km"]),
        ("a < b and c > d, <b>x</b> <br/> &amp;", ["<b>", "</b>", "<br/>", "&amp;"]),
        ("Use <code>a <b> c</code> or Ctrl+C in v2.1.", ["<code>a <b> c</code>", "Ctrl+C", "v2.1"]),
        ("我有3个苹果。", ["3"]),
    ],
)
def test_spans_end_where_a_reader_would_end_them(text, spans):
    assert [span.text for span in find_protected(text)] == spans


@settings(max_examples=1000)
@given(
    st.text(
        st.sampled_from("aaxB ,;:'?!.()-“’é   1/<>{}`@") | st.characters(codec="utf-8"), max_size=20
    )
)
def test_passing_over_ordinary_words_misses_no_span(text):
    everywhere = regex.finditer(_PATTERN, text, regex.VERBOSE)
    assert [span[:2] for span in find_protected(text)] == [m.span() for m in everywhere]
