"""Comparing the numbers of two texts, with Babel's formatting as the oracle."""

import pytest
from babel.numbers import format_compact_decimal, format_decimal
from hypothesis import given, settings
from hypothesis import strategies as st

from dhaa_jax.text.numbers import mismatches

LANGUAGES = st.sampled_from(
    ["en", "es", "de", "de-CH", "fr", "ru", "hi", "fa", "ar-EG", "ja", "bn"]
)


def written(value, language):
    text = format_decimal(value, locale=language.replace("-", "_"), numbering_system="default")
    return f"x {text} y"


@settings(max_examples=200)
@given(st.decimals(40, 10**9, places=2), st.integers(1, 9), LANGUAGES, LANGUAGES)
def test_a_value_is_found_in_any_language_s_format_and_another_is_not(value, change, a, b):
    assert mismatches(written(value, a), written(value, b), (a, b)) == []
    assert mismatches(written(value, a), written(value + change, b), (a, b)) != []


@settings(max_examples=200)
@given(
    st.integers(14, 99),
    st.integers(5, 11),
    *[st.sampled_from(["en", "es", "de", "fr", "ru", "fi", "tr", "ja", "zh", "ko"])] * 2,
)
def test_a_value_is_found_with_any_language_s_scale_word(digits, power, a, b):
    def compact(value, language):
        return format_compact_decimal(value, format_type="long", locale=language, fraction_digits=2)

    value = digits * 10**power
    assert mismatches(compact(value, a), compact(value, b), (a, b)) == []
    assert mismatches(compact(value, a), compact(value * 10, b), (a, b)) != []


@pytest.mark.parametrize(
    ("source", "target", "pair", "is_same"),
    [
        ("on 06 May", "el 6 de mayo", "en-es", True),
        ("12 cats", "21 gatos", "en-es", False),
        ("at 8 p.m.", "a las 20:00", "en-es", True),
        ("at 8:15 a.m.", "a las 20:15", "en-es", False),
        ("à 22 h 00", "at 10 p.m.", "fr-en", True),
        ("the 19th century", "1800-talet", "en-sv", True),
        ("in the 1970s", "in den 70er Jahren", "en-de", True),
        ("20世纪60年代", "in the 1960s", "zh-en", True),
        ("in 1995-96", "en 1995-1996", "en-fr", True),
        ("am 12.5.2020", "on 12 May 2020", "de-en", True),
        ("am 12.5.2020", "on 12 June 2020", "de-en", False),
        ("with 2 cats", "с двумя кошками", "en-ru", True),
        ("with 2 cats", "с тремя кошками", "en-ru", False),
        ("3万5000人", "35,000 people", "ja-en", True),
        ("2 to 3 million", "200万から300万", "en-ja", True),
        ("€37bn", "37 Mrd. €", "en-de", True),
        ("1,000,000", "1.000 000", "en-es", True),
        ("500万人", "500 million people", "ja-en", False),
        ("5 million people", "5 मिलियन लोग", "en-hi", True),
        ("1,500 on a day", "500 en un día", "en-es", False),
        ("5 mg in May", "50 mg en mayo", "en-es", False),
        ("9" * 5000, "9" * 5000 + " 1", "en-es", True),
    ],
    ids=lambda value: str(value)[:20],
)
def test_other_ways_to_say_a_number(source, target, pair, is_same):
    assert (mismatches(source, target, tuple(pair.split("-"))) == []) == is_same
