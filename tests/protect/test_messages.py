"""ICU messages, against each language's plural rule."""

import re

import pytest
from babel import Locale

from dhaa_jax.model.model import Languages
from tests.stubs import bundled, pulled, writing


@pytest.mark.parametrize("language", ["es", "ru", "ar", "ja", "pl", "cy"])
def test_a_plural_gets_each_of_the_targets_categories_from_a_number_of_its_own(language):
    rule = Locale.parse(language).plural_form
    model = pulled(
        lambda text: text.upper() + "".join(f" {rule(int(n))}" for n in re.findall(r"\d+", text)),
        f"en-{language}",
    )
    [found] = model.translate(["{n, plural, =0 {none} one {# seed} other {# seeds}}"])
    branches = dict(re.findall(r" (\S+) \{([^{}]*)\}", found.lower()))
    assert branches.pop("=0") == "none"
    assert branches.keys() == {*rule.tags, "other"}
    for category, text in branches.items():
        is_fractions_only = category == "other" and language in ("ru", "pl")
        assert text.startswith("# seed" if category == "one" else "# seeds")
        assert text.endswith(category) or is_fractions_only


def test_messages_are_translated_branch_by_branch_at_any_depth():
    message = "{g, select, male {He has {n, plural, one {# dog} other {# dogs}}.} other {Hello}}"
    assert bundled().translate([message]) == [
        "{g, select, male {Él tiene {n, plural, one {# perro} many {# perros} other {# perros}}.}"
        " other {Hola}}"
    ]


def test_a_term_in_a_branch_keeps_its_digits():
    message = "{n, plural, one {# PC has Windows 11} other {# PCs have Windows 30}}"
    [found] = pulled(str.upper, "en-de").translate([message], glossary={"Windows 11": "Windows 11"})
    assert found == "{n, plural, one {# PC HAS Windows 11} other {# PCS HAVE WINDOWS 30}}"


def test_a_count_that_the_model_spells_out_is_still_the_count():
    model = pulled(lambda text: text.replace("1 day", "un jour").replace("days", "jours"), "en-fr")
    [record] = model.records(["{n, plural, one {in # day} other {in # days}}"])
    assert record["text"] == "{n, plural, one {in # jour} many {in # jours} other {in # jours}}"
    assert "repaired" not in record["flags"]


def test_a_message_has_the_confidence_and_the_flags_of_its_worst_branch():
    model = pulled(lambda text: "Sí" if "not" in text else text.upper())
    [worst, whole] = model.records(["We do not go", "{g, select, a {We do not go} other {We go}}"])
    assert whole["confidence"] == worst["confidence"] < 0.8
    assert "negation" in whole["flags"]


def test_the_branches_of_a_choice_are_translated():
    message = "See {0,choice,0#no books|1#one book|1<{0} books} now."
    assert pulled(str.upper).translate([message]) == [
        "SEE {0,choice,0#NO BOOKS|1#ONE BOOK|1<{0} BOOKS} NOW."
    ]


@pytest.mark.parametrize(
    ("ending", "expected"),
    [("e", "{n, selectordinal, one {#e} other {#e}}"), ("", None), (None, None)],
)
def test_an_ordinal_is_translated_or_else_left_and_flagged(ending, expected):
    message = "{n, selectordinal, one {#st} two {#nd} few {#rd} other {#th}}"
    model = pulled(str if ending is None else lambda text: re.sub("[a-z]+", ending, text), "en-fr")
    [record] = model.records([message])
    assert record["text"] == (expected or message)
    assert ("untranslated" in record["flags"]) == (not expected)


def test_an_apostrophe_never_quotes_a_messages_syntax():
    french = writing(
        lambda text: text.replace("of ", "d'"), languages=Languages(("en", "fr"), "en")
    )
    assert french.translate(["{g, select, other {a friend of {name}}}"]) == [
        "{g, select, other {a friend d''{name}}}"
    ]


@pytest.mark.parametrize(
    "message", ["{n, plural, one {# seed}}", "{n, plural, other # seeds}", "{n, select, a {b} c}"]
)
def test_a_malformed_message_is_copied_and_flagged(message):
    [record] = bundled().records([f"Open {message} now."])
    assert (message in record["text"], "untranslated" in record["flags"]) == (True, True)
