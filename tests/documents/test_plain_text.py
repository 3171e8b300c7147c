"""Wrapped paragraphs in text files, and the numbers that plural forms are translated with."""

import re
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dhaa_jax.translation.documents.plain_text import paragraphs
from tests.stubs import pulled

SENTENCE = (
    "We are sorry to say that we do not want to deliver the chairs to Madrid before I return."
)


@given(st.integers(36, 80), st.sampled_from(["", "> ", ">> ", "    "]))
def test_a_wrapped_sentence_is_one_unit_and_gets_its_lines_back(width, margin):
    lines = textwrap.wrap(SENTENCE, width, initial_indent=margin, subsequent_indent=margin)
    [paragraph] = paragraphs(lines)
    assert paragraph.text == margin + SENTENCE
    written = paragraph.wrapped(margin + "uno dos " * 9 + "fin.")
    assert len(written) == len(lines)
    assert all(re.fullmatch(rf"{margin}\w.*\S", line) for line in written)
    assert " ".join(line[len(margin) :] for line in written) == "uno dos " * 9 + "fin."


@pytest.mark.parametrize(
    "lines",
    [
        ["A heading that is long enough to wrap", "The text under it is a sentence."],
        ["the first line of a corpus in lower case", "the second line of that corpus ."],
        ["Things that we still have to buy today are", "- apples and a few pears."],
        ["Please tell me when they arrive, since we", "> want to cancel the order."],
        ["Dear Mary,", "thank you for the letter that you sent."],
        ["A label that has no stop at its end", "and another label without one"],
    ],
)
def test_lines_that_were_not_wrapped_stay_apart(lines):
    assert [paragraph.text for paragraph in paragraphs(lines)] == lines


def test_a_corpus_keeps_its_lines_though_one_of_them_seems_to_run_on():
    pair = ["A family is playing on a tractor on a fine day", "An old woman is frying some fish."]
    assert len(list(paragraphs(pair))) == 1
    lines = ["Two dogs are running over a field."] * 30 + pair + ["A man is asleep."] * 30
    assert [paragraph.text for paragraph in paragraphs(lines)] == lines


@pytest.mark.parametrize(("name", "units"), [("mail.txt", 1), ("corpus.en", 2)])
def test_a_text_file_has_paragraphs_and_a_corpus_has_lines(name, units, tmp_path, dhaa):
    (source := tmp_path / name).write_text(textwrap.fill(SENTENCE, 50) + "\n")
    model = pulled(str.upper)
    model.translate_file(source, out := tmp_path / "out")
    assert (len(model.seen), out.read_text().split()) == (units, SENTENCE.upper().split())
    assert out.read_text().count("\n") == 2
    printed = dhaa("translate", "en-es", source)[1]
    dhaa("translate", "en-es", source, "--out", tmp_path / "written")
    assert (printed, printed.count("\n")) == ((tmp_path / "written").read_text(), 2)


PLURALS = {
    "a.json": '{"left_one": "{{count}} day", "left_other": "{{count}} days"}',
    "a.yml": "left:\n  one: '%{count} day'\n  other: '%{count} days'\n",
    "a.xml": '<resources><plurals name="a"><item quantity="one">%d day</item>'
    '<item quantity="other">%d days</item></plurals></resources>',
    "a.pot": '#, python-format\nmsgid "%(n)s day"\nmsgid_plural "%(n)s days"\n'
    'msgstr[0] ""\nmsgstr[1] ""\n',
    "a.xliff": '<xliff version="1.2"><file source-language="en"><body>'
    + "".join(
        f'<trans-unit id="/a:dict/{form}:dict/:string"><source>%lld days</source></trans-unit>'
        for form in ("one", "few", "many")
    )
    + "</body></file></xliff>",
}


@pytest.mark.parametrize("name", PLURALS)
def test_each_plural_form_is_translated_with_a_number_of_its_own(name, tmp_path):
    def russian(text):
        n = int(text.split()[0])
        form = "den" if n % 10 == 1 else "dnya" if 2 <= n % 10 <= 4 else "dney"
        return f"{n} {form}"

    (source := tmp_path / name).write_text(PLURALS[name])
    out = tmp_path / f"out{source.suffix.replace('pot', 'po')}"
    pulled(russian, "en-ru").translate_file(source, out)
    forms = re.findall(r"[}ds] (den|dnya|dney)\b", out.read_text())
    assert forms[:3] == ["den", "dnya", "dney"]
    assert not re.search(r"\d (den|dn)|\{\d+=", out.read_text())


def test_a_corrected_paragraph_is_reused_whole_or_not_at_all(tmp_path):
    (old := tmp_path / "old.txt").write_text(textwrap.fill(SENTENCE, 50) + "\n")
    corrected = old.read_text().upper().replace("MADRID", "la capital")
    (fixed := tmp_path / "fixed.txt").write_text(corrected)
    changed = old.read_text().replace("Madrid", "Bilbao")
    (new := tmp_path / "new.txt").write_text(f"{old.read_text()}\n{changed}")
    pulled(str.upper).translate_file(new, out := tmp_path / "out.txt", memory=(old, fixed))
    assert out.read_text().split() == f"{corrected} {changed.upper()}".split()
