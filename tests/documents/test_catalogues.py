"""Formats with keys: what is translated, how it is spelled, and updating an earlier output."""

# Sample files keep their long lines.
# ruff: noqa: E501

import json
import re
import shutil
import subprocess

import polib
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from tests.documents.conftest import backwards, marked, run, update

FILES = {
    "a.yml": """# the header
messages:
  plain: «The door»  # the note
  'quoted': '«The door»''s'
  list: [«The one», 2, ":symbol", true]
  base: &base "«The key»"
  again: *base
  block: |
    «The one».
      «The two».

  folded: >-
    «The one»

    «The two»
  icon: home
  tagged: !ENV the name
""",
    "a.properties": "# the note\n! another\nthe.key = «The door»\nthe\\ other:«The one»\\n«two»\nempty\n",
    "strings.xml": """<?xml version="1.0" encoding="utf-8"?>
<resources xmlns:xliff="urn:oasis:names:tc:xliff:document:1.2">
    <!-- the note -->
    <string name='door'>«The door»\\'s &amp; \\"«key»\\"\\n«The end»</string>
    <string name="name" translatable="false">The name</string>
    <string name="alias">@string/door</string>
    <string name="tags">«The» <b>«red»</b> <xliff:g id="the">%1$s</xliff:g></string>
    <string name="html"><![CDATA[«The» <b>«door»</b>]]></string>
    <string-array name="all"><item>«The one»</item></string-array>
    <plurals name="cats"><item quantity="one">%d «cat»</item><item quantity="other">%d «cats»</item></plurals>
    <color name="red">the red</color>
</resources>""",
    "a.po": r"""msgid ""
msgstr "Language: es\nContent-Type: text/plain; charset=utf-8\n"

#: a.c:1
msgid   "\033[1mError\a"
msgstr "\033[1m"   "Fallo\a"

#~| msgid "Old"
#~ msgid "Older"
#~ msgstr "Viejo"
""",
    "a.xlf": """<?xml version='1.0'?><!-- the note -->
<xliff version='1.2'><file source-language='en' target-language='es-MX'><body>
  <trans-unit id='1' ><source>The d&#111;or</source><target>La p&#117;erta</target ></trans-unit>
  <trans-unit id='2'><source>Radio</source><target state='translated'>Radio</target></trans-unit>
</body></file></xliff>""",
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_messages_are_translated_and_all_else_keeps_its_bytes(name, end):
    source, expected = (text.replace("\n", end) for text in marked(FILES[name]))
    translated, job = run(name, source)
    assert (translated, job.flagged) == (expected, [])
    assert update(name, source, translated)[0] == translated


def test_the_language_key_and_locale_become_the_targets():
    assert run("a.yml", "# en\nen:\n  en: Hi", str)[0] == "# en\nes:\n  en: Hi"
    assert yaml.safe_load(run("a.yml", "en:\n  a: Hi", str, "no")[0]) == {"no": {"a": "Hi"}}
    assert run("a.yml", "app:\n  a: Hi", str)[0] == "app:\n  a: Hi"
    assert run("a.arb", '{"@@locale": "en_US"}', str, "pt-BR")[0] == '{"@@locale": "pt_BR"}'


def test_plurals_get_the_targets_categories():
    root = etree.fromstring(run("a.xml", marked(FILES["strings.xml"])[0], target="ru")[0].encode())
    assert sorted(root.xpath("//@quantity")) == ["few", "many", "one", "other"]
    forms = {"one": "A tac", "few": "Eht stac", "many": "Eht stac", "other": "Eht stac"}
    for group in (
        "\n  one: A cat\n  # the other\n  other: The cats\n",
        " {one: A cat, other: The cats}\n",
    ):
        translated, _ = run("a.yml", f"a:{group}b:\n  other: Dogs", target="pl")
        assert yaml.safe_load(translated) == {"a": forms, "b": {"other": "Sgod"}}
    translated, _ = run("a.json", '{"other_one": "A cat", "other_other": "The cats"}', target="ru")
    assert json.loads(translated) == {f"other_{name}": text for name, text in forms.items()}


def android_text(xml):
    """A string as aapt reads it."""
    raw = re.sub(" +", " ", etree.fromstring(xml.encode())[0].text.strip(" "))
    assert not re.search(r"""^[@?]|['"\n]""", re.sub(r"\\.", "x", raw))
    return re.sub(r"\\(u0020|.)", lambda m: {"n": "\n", "u0020": " "}.get(m[1], m[1]), raw)


def java_text(text):
    [line] = text.splitlines()
    return (
        re.sub(r"\\([ =:]|\\)", lambda m: m[0][m[1] != "\\" :], line[2:])
        .encode()
        .decode("unicode_escape")
    )


ORACLES = {
    "a.json": ('{"a": "The cat"}', lambda text: json.loads(text)["a"]),
    "a.xml": ('<resources><string name="a">The cat</string></resources>', android_text),
    "a.properties": ("a=The cat", java_text),
    "a.po": ('msgid "The cat"\nmsgstr ""', lambda text: polib.pofile(text)[0].msgstr),
    **{
        f"{number}.yml": (f"b:\n  a: {value}\n  c: 1", lambda text: yaml.safe_load(text)["b"]["a"])
        for number, value in enumerate(
            ["The cat", "'The cat'", "|-\n    The cat", ">-\n    The cat"]
        )
    },
}
NOISE = [*"'\"\\#@?&<>:=-*[,! ñ", "\n", ": ", " #", "yes", "12", "]]>"]


@pytest.mark.parametrize("name", ORACLES)
@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(NOISE), min_size=1, max_size=5)
    .map("".join)
    .map(str.strip)
    .filter(bool)
)
def test_whatever_the_model_writes_is_read_back_by_another_parser(name, noise):
    source, parse = ORACLES[name]
    assert parse(run(name, source, lambda _: noise)[0]) == noise


def test_a_message_format_pattern_doubles_its_apostrophes():
    translated, job = run(
        "a.properties", "a=The file ''{0}'' \\\n   isn''t here\nb=It's", lambda t: f"{t} l'é"
    )
    assert job.seen == ["The file '{0}' isn't here", "It's"]
    assert translated == "a=The file ''{0}'' isn''t here l''\\u00e9\nb=It's l'\\u00e9"


UPDATES = {
    "a.json": (
        '{\n  "new": "The cat",\n  "a": {"b": "The one", "c": "The two", "d": ["The end"]},\n'
        '  "e": {"f": "The dog"}, "g": "The key"\n}',
        '{\n\t"a": {"b": "Uno", "c": ""},\n\t"gone": "Viejo",\n\t"e": {},\n\t"g": null\n}',
        '{\n\t"new": "Eht tac",\n\t"a": {"b": "Uno", "c": "Eht owt", "d": ["Eht dne"]},\n'
        '\t"gone": "Viejo",\n\t"e": {"f": "Eht god"},\n\t"g": "Eht yek"\n}',
    ),
    "a.yml": (
        "en:\n  a: The one\n  # the note\n  b:\n    c: |\n      The two\n  d: The end\n  e:\n  - The one\n  - The two\n",
        "es-MX:\n    a: Uno # mine\n    d:\n    e:\n    - Uno\n    - Dos\n",
        "es-MX:\n    a: Uno # mine\n    # the note\n    b:\n      c: |\n        Eht owt\n    d: Eht dne\n    e:\n    - Uno\n    - Dos\n",
    ),
    "a.properties": (
        "a=The one\n\n# the note\nb=The two\nc=The end\n",
        "# mine\na = Uno\nc=\n",
        "# mine\na = Uno\n\n# the note\nb=Eht owt\nc=Eht dne\n",
    ),
    "a.xml": (
        '<resources>\n <string name="a">The one</string>\n <!-- the note -->\n <string name="b">The two</string>\n</resources>',
        '<resources>\n  <string name="a">Uno</string>\n</resources>',
        '<resources>\n  <string name="a">Uno</string>\n  <!-- the note -->\n  <string name="b">Eht owt</string>\n</resources>',
    ),
    "a.po": (
        'msgid "One"\nmsgstr ""\n\n#: a.c\nmsgid "Two"\nmsgstr ""\n\nmsgid "Back"\nmsgstr ""\n',
        (HEAD := 'msgid ""\nmsgstr "Language: es\\nContent-Type: text/plain; charset=UTF-8\\n"\n\n')
        + '#, fuzzy\nmsgid "One"\nmsgstr "Uno"\n\n#~ msgid "Back"\n#~ msgstr "Atrás"\n',
        HEAD
        + '#, fuzzy\nmsgid "One"\nmsgstr "Uno"\n\n#: a.c\n#, fuzzy\nmsgid "Two"\nmsgstr "Owt"\n\n'
        'msgid "Back"\nmsgstr "Atrás"\n',
    ),
}


@pytest.mark.parametrize("name", UPDATES)
def test_an_earlier_output_keeps_its_bytes_and_gets_what_it_lacks(name):
    source, existing, expected = UPDATES[name]
    translated, job = update(name, source, existing)
    assert (translated, job.flagged) == (expected, [])
    assert not {"Uno", "The one", "One"} & set(job.seen)


def test_a_copy_of_the_source_is_translated_but_one_copied_message_is_a_choice():
    source = '{"a": "The door is open", "b": "Email", "c": "The cat"}'
    assert update("a.json", source, source)[0] == backwards(source)
    existing = source.replace("The cat", "El gato")
    translated, job = update("a.json", source, existing)
    assert (translated, [unit["place"] for unit in job.flagged]) == (existing, ["a"])


def xliff(*units):
    body = "".join(f'<trans-unit id="{key}">{unit}</trans-unit>' for key, unit in units)
    return f'<xliff version="1.2"><file source-language="en"><body>{body}</body></file></xliff>'


def targets(text):
    return ["".join(e.itertext()) for e in etree.fromstring(text.encode()).iter("target")]


def test_xliff_is_updated_by_id_and_an_outdated_translation_is_kept_as_a_comment():
    source = xliff(*((key, f"<source>The {key}</source>") for key in ("one", "two", "end")))
    existing = xliff(
        ("one", "<source>The one</source><target>Uno</target>"),
        ("end", "<source>The start</source><target>Inicio</target>"),
    )
    translated, _ = update("a.xlf", source, existing)
    assert targets(translated) == ["Uno", "Eht owt", "Eht dne"]
    assert re.search("<!--.*Inicio -->", translated)


def test_xliff_segments_are_translated_alone_and_unfinished_ones_are_filled():
    def marks(*texts):
        return "<mrk mtype='protected'> </mrk>".join(
            f'<mrk mtype="seg" mid="{i}">{text}</mrk>' for i, text in enumerate(texts)
        )

    segmented = f"<source>x</source><seg-source>{marks('Our books', 'The garden')}</seg-source>"
    translated, job = run(
        "a.sdlxliff",
        xliff(
            (1, segmented),
            (2, f"{segmented}<target>{marks('Libros', '')}</target>"),
            (3, "<source>The cat</source><target>The cat</target>"),
            (4, "<source>The dog</source><target state='needs-translation'>El can</target>"),
            (5, "<source>The end</source><target/>"),
        ),
    )
    assert job.seen == ["Our books", "The garden", "The cat", "The dog", "The end"]
    assert targets(translated) == [
        "Ruo skoob Eht nedrag",
        "Libros Eht nedrag",
        "Eht tac",
        "Eht god",
        "Eht dne",
    ]
    assert "<note>Earlier translation: El can</note>" in translated


FLAGGED = {
    "c-format": r"\033[1mRead %<PRIu64> bytes from %-10s: %m\033[0m\n",
    "python-format": "Saved %(count)05.1f%% for %(name)r",
    "python-brace-format": "Hello {user.name!r:>10} and {{you}}",
    "qt-format": "There are %L1 books and %2 pens",
    "sh-format": "Cannot open $file or ${dir}",
    "java-format": "The file ''{0}'' has {1,number,integer} lines",
    "ruby-format": "Hello %<name>s and %{other}",
    "boost-format": "Copy %1% over %2%",
}
MODELS = {
    "good": backwards,
    "adds": lambda text: f"100% {{de $ l'{text}",
    "drops": lambda text: re.sub(r"%\S+|\{\S+", "", text),
    "reverses": lambda text: " ".join(reversed(text.split())),
}


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="gettext is not installed")
@pytest.mark.parametrize("model", MODELS)
def test_msgfmt_accepts_the_catalogue_whatever_the_model_does(model):
    source = "".join(f'#, {flag}\nmsgid "{text}"\nmsgstr ""\n\n' for flag, text in FLAGGED.items())
    source += (
        '#, c-format\nmsgid "One cat of %s"\nmsgid_plural "The cats of %s: %d"\nmsgstr[0] ""\n'
    )
    translated, job = run("a.pot", source, MODELS[model], "ru")
    command = ["msgfmt", "--check", "--use-fuzzy", "-o", "/dev/null", "-"]
    done = subprocess.run(command, input=translated, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert bool(job.flagged) == (model != "good")
    assert translated.count('msgstr ""\n\n') <= len(job.flagged)


def test_a_wrapped_sentence_is_translated_whole_and_columns_and_lists_are_not_joined():
    texts = [
        "The file could not be opened because\nthe disk is full.\n",
        "  add     add the files to the index\n  remove  remove the files\n",
        "apples\npears",
    ]
    translated, job = run("a.json", json.dumps(texts))
    assert json.loads(translated) == list(map(backwards, texts))
    assert "because the disk" in job.seen[0]
    assert (job.seen[1].count("<br "), job.seen[1].count("\n"), job.seen[2]) == (2, 2, texts[2])
