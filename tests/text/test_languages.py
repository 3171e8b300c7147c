"""The standard tag for a locale or a name, and when two tags mean the same language."""

import pytest

from dhaa_jax.text.languages import language_tag, same_language


@pytest.mark.parametrize(
    ("name", "tag"),
    [
        ("pt_BR", "pt-BR"),
        ("zh-hans", "zh-Hans"),
        ("sr@latin", "sr-Latn"),
        ("de_AT.UTF-8", "de-AT"),
        ("az", "az"),
        ("nb", "nb"),
        ("spa", "es"),
        ("Spanish", "es"),
        ("src", None),
        ("auto", None),
        ("LANGUAGE", None),
        ("", None),
    ],
)
def test_any_tag_locale_or_name_gives_its_standard_tag(name, tag):
    assert language_tag(name) == tag


def test_a_language_is_the_same_in_any_region_but_not_in_another_script():
    assert all(same_language(*p) for p in [("pt", "pt_BR"), ("zh", "zh-Hans"), ("nb", "no")])
    assert not any(same_language(*p) for p in [("zh", "zh_TW"), ("sr", "sr@latin"), ("be", "es")])
