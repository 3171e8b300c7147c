"""Each format, against a parser other than ours where there is one."""

import io
import json
import re
import shutil
import subprocess
import tracemalloc
import zipfile

import docx
import polib
import pytest
import srt
import webvtt
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from lxml import etree, html
from markdown_it import MarkdownIt

from benchmarks import documents as benchmark
from dhaa_jax import DhaaError
from dhaa_jax.translation.documents.job import Job
from dhaa_jax.translation.documents.rewriting import translate_document
from tests.documents.conftest import backwards, marked, run

MARKDOWN, NEW_MARKDOWN = marked("""---
title: «The page»
layout: stays
---
# ⟦<a id="the-big-red-code-stays-door"></a>⟧«The *big* red» `code stays` «door» #

> «Open the [small door]»(http://a.org/the_door "stays")
> «and the **old** one», or snake_case.\\
> «Then close it» &amp; \\*«wait»\\*.

1. [x] «Buy milk[^1] with [bread]».

       indented code stays

| «One name | Two» |
|---|---|
| «The cat \\| dog | See» <kbd>enter key</kbd> ![«the map»](map.png) |

```
fenced code stays
```

[bread]: http://b.org
[^1]: «The note ends here».
""")
SRT = """1
00:00:01,000 --> 00:00:02,000
{\\an8}<i>When the old man came home from the market,</i>

2
00:00:02,100 --> 00:00:04,000
his <b>small</b> dog was waiting
at the door with the children of the next village.

3
00:00:05,000 --> 00:00:06,000
- Who came?
- The man.
"""
VTT = """WEBVTT - stays here

NOTE this stays

intro
00:01.000 --> 00:02.000 align:start
<v Ann>The cats &amp; dogs
"""
HTML, NEW_HTML = marked("""<!DOCTYPE html><html lang=en>
<meta charset="utf-8"><title>«The page»</title>
<style>p { color: red }</style><script>let text = "<b>the code</b>";</script>
<p>«Open the» <a href="/the door" title='«The old door»'>«small
  door»</a> «with» <code>the key</code> &amp; «wait».<br>«The end»<img alt="«The cat»" src=cat.png>
<p translate="no">The name stays<p class=x>«The» <span translate=no>big <b>brand</b></span> «wins».
<ul><li>«The one»<li>«The two»</ul><pre>the text</pre>
""")
PO = r"""msgid ""
msgstr ""
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#: a.c:1
#, c-format
msgid "\nCannot open %s in %d tries\n"
msgstr ""

msgctxt "menu"
msgid "_Open the file"
msgstr ""

#, c-format
msgid "One cat"
msgid_plural "%d cats"
msgstr[0] ""
msgstr[1] ""

msgid "Done"
msgstr "Hecho"
"""
XLIFF_1 = """<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">
<file original="a" source-language="en" datatype="html"><body>
<trans-unit id="1"><source>Open the <g id="1">red door</g> for <x id="2"/> now.</source>
<note>n</note></trans-unit>
<trans-unit id="2"><source>The cat</source><target state="final">El gato</target></trans-unit>
<group translate="no"><trans-unit id="3"><source>The name</source></trans-unit></group>
</body></file></xliff>"""
XLIFF_2 = """<xliff version="2.0" xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en">
<file id="f"><unit id="1"><segment>
<source>Open the <pc id="1">red door</pc> for <ph id="2"/> now.</source></segment></unit>
<unit id="2">
<segment state="final"><source>The cat</source><target>El gato</target></segment></unit>
<unit id="3" translate="no"><segment><source>The name</source></segment></unit></file></xliff>"""
JSON = """{
\t"z key": "The \\"red\\" door", "list": ["The cat", 1.50, null],
\t"hi": {"message": "Say $WHO$ now", "description": "this stays"}, "@meta": {"a": "this too"}
}"""
SAMPLES = {
    "a.md": MARKDOWN,
    "a.srt": SRT,
    "a.vtt": VTT,
    "a.json": JSON,
    "a.txt": "The cat.\n\n two",
}


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_a_copying_model_changes_no_byte_and_another_keeps_the_line_ends(translate, name, saved):
    text = SAMPLES[name]
    assert translate(name, saved(text), str) == saved(text)
    assert translate(name, saved(text)) == saved(translate(name, text)) != saved(text)


def test_markdown(translate):
    expected = NEW_MARKDOWN
    expected = expected.replace('"stays")\n> ', '"stays") ')
    assert translate("a.md", MARKDOWN) == expected.replace("[daerb].", "[daerb][bread].")


SYNTAX = [
    "*",
    "_",
    "`",
    "[a](b)",
    "<i>",
    "&amp;",
    "|",
    "# ",
    "1. ",
    "- ",
    "> ",
    "\\",
    "-->",
    '"',
    "\x01",
    "sí ",
]


@settings(
    max_examples=25,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.sampled_from(SYNTAX), min_size=1, max_size=5).map("".join))
def test_whatever_the_model_writes_stays_text(translate, noise):
    def write(_):
        return f"{noise}a{noise}"

    def tags(markup):
        """Each element's path. Inline siblings follow their words, so their order is free."""
        elements = (e for e in html.fromstring(markup).iter() if not e.get("id"))
        return sorted([str(e.tag), *(a.tag for a in e.iterancestors())] for e in elements)

    render, text = MarkdownIt().enable("table").render, "# The cat\n\nThe dog.\n\n|The one|\n|-|\n"
    assert tags(render(translate("a.md", text, write))) == tags(render(text))
    assert tags(translate("a.html", HTML, write)) == tags(HTML)
    assert len(list(srt.parse(translate("a.srt", SRT, write)))) == 3
    assert list(json.loads(translate("a.json", JSON, write))) == list(json.loads(JSON))
    assert (
        len(etree.fromstring(translate("a.xlf", XLIFF_1, write).encode()).findall(".//{*}g")) == 2
    )


def test_a_sentence_over_two_cues_is_translated_whole_and_shared_back(translate):
    before, after = list(srt.parse(SRT)), list(srt.parse(translate("a.srt", SRT)))
    assert any(text.startswith("When") and text.endswith("village.") for text in translate.seen)
    for old, new in zip(before, after, strict=True):
        assert (new.index, new.start, new.end) == (old.index, old.start, old.end)
        assert new.content.split() == backwards(old.content).split()
    assert after[2].content == "- Ohw emac?\n- Eht nam."
    lines = [
        line for cue in after for line in html.fromstring(cue.content).text_content().splitlines()
    ]
    assert max(len(line.removeprefix("{\\an8}")) for line in lines) <= 42


def test_webvtt(translate):
    text = translate("a.vtt", VTT)
    assert text == VTT.replace("The cats", "Eht stac").replace("dogs", "sgod")
    assert webvtt.from_string(text)[0].voice == "Ann"


def test_html(translate):
    expected = NEW_HTML.replace("lang=en", 'lang="es"')
    assert translate("a.html", HTML).split() == expected.split()
    latin = '<meta charset="iso-8859-1"><p>Un café</p>'
    assert translate("a.html", latin.encode("latin-1")).decode() == latin.replace(
        "iso-8859-1", "utf-8"
    )


def test_po(translate, tmp_path):
    catalogue = polib.pofile(translate("a.pot", PO))
    opened, label, cats, done = catalogue
    assert (opened.msgstr, opened.flags) == (
        "\nTonnac nepo %s in %d seirt\n",
        ["fuzzy", "c-format"],
    )
    assert (label.msgctxt, label.msgstr) == ("menu", "Nep_o eht elif")
    assert (cats.msgstr_plural, done.msgstr, done.flags) == (
        {0: "Eno tac", 1: "%d stac"},
        "Hecho",
        [],
    )
    assert catalogue.metadata["Language"] == "es"
    dropping = polib.pofile(translate("a.pot", PO, lambda _: "Nada."))
    assert "repaired" in dropping[0].tcomment
    assert dropping[1].msgstr == "_Nada"
    if not shutil.which("msgfmt"):
        pytest.skip("gettext is not installed")
    subprocess.run(
        ["msgfmt", "--check", "--use-fuzzy", "-o", "/dev/null", tmp_path / "out-a.pot"], check=True
    )


@pytest.mark.parametrize("text", [XLIFF_1, XLIFF_2])
def test_xliff(translate, text):
    root = etree.fromstring(translate("a.xlf", text).encode())
    new, old = root.iter("{*}target")
    assert (new.text, new[0].text, new[0].tail, new[1].tail) == (
        "Nepo eht ",
        "der rood",
        " rof ",
        " won.",
    )
    assert [child.attrib for child in new] == [child.attrib for child in new.getprevious()]
    assert "needs-review" in (new.get("state") or new.getparent().get("subState"))
    assert (old.text, root.get("trgLang") or root[0].get("target-language")) == ("El gato", "es")
    assert "Check this machine translation: repaired" in translate("a.xlf", text, lambda _: "Nada.")


def test_json(translate):
    expected = re.sub(r"The|red|door|cat|Say|now", lambda word: backwards(word[0]), JSON)
    assert translate("a.json", JSON) == expected


def word_file():
    document, data, picture = docx.Document(), io.BytesIO(), io.BytesIO()
    paragraph = document.add_paragraph("Open th", "List Bullet")
    paragraph.add_run("e ")
    paragraph.add_run("red door").bold = True
    paragraph.add_run(" and ")
    run, qualified = paragraph.add_run("this link").element, docx.oxml.ns.qn
    etree.SubElement(
        run.getparent(), qualified("w:hyperlink"), {qualified("w:anchor"): "top"}
    ).append(run)
    paragraph.add_run(".\tThe end")
    pytest.importorskip("PIL.Image").new("RGB", (1, 1)).save(picture, "PNG")
    paragraph.add_run().add_picture(picture)
    document.add_table(1, 1).cell(0, 0).text = "The cell"
    document.sections[0].header.paragraphs[0].text = "The head"
    document.save(data)
    return data.getvalue()


def test_docx(translate):
    document = docx.Document(io.BytesIO(translate("a.docx", word_file())))
    [paragraph] = document.paragraphs
    assert (paragraph.text, paragraph.style.name) == (
        "Nepo eht der rood dna siht knil.\tEht dne",
        "List Bullet",
    )
    assert [run.text for run in paragraph.runs if run.bold] == ["der rood"]
    assert [(link.text, link.fragment) for link in paragraph.hyperlinks] == [("siht knil", "top")]
    assert (len(document.inline_shapes), document.tables[0].cell(0, 0).text) == (1, "Eht llec")
    assert document.sections[0].header.paragraphs[0].text == "Eht daeh"


def bomb():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", bytes(40_000_000))
    return data.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.srt", SRT.replace("00:00:05,000 -->", "5 -->"), "line 11: expected times"),
        ("a.srt", "Just some text.\n", "line 1: expected a cue's times"),
        ("a.json", '{\n"a": "b",}', "line 2: bad JSON"),
        ("a.json", "[" * 100_000, "nested past the limit of 100 levels"),
        ("a.po", 'msgid "a"\nmsgstr "b"\noops', "line 3: bad PO"),
        ("a.po", 'msgid ""\nmsgstr "Language: de\\n"', "for the language de"),
        ("a.xlf", XLIFF_1.replace("</g>", ""), "line 3: bad XML"),
        ("a.xlf", '<!DOCTYPE xliff [<!ENTITY a "b">]><xliff>&a;</xliff>', "entity declarations"),
        ("a.md", "café\ncaf".encode() + b"\xe9", "line 2: not utf-8"),
        ("a.md", "ok\n".encode("utf-16-le"), "line 1: holds a NUL"),
        ("a.md", ">" * 101 + " The cat", "nested past the limit of 100 levels"),
        ("a.md", "The cat. " * 250_000, "over the limit of 2 MiB"),
        ("a.yml", "a: b\nc: [d", "line .: bad YAML"),
        ("a.yml", "[" * 200 + "]" * 200, "nested past the limit of 100 levels"),
        ("a.yml", "fr:\n  a: Le chat", "for the language fr"),
        ("a.xml", "<html/>", "not Android's strings"),
        ("a.xml", "<resources>" + "<a>" * 200, "nested past the limit of 100 levels"),
        ("a.arb", '{"@@locale": "de"}', "for the language de"),
        ("a.po", 'msgid "a"\nmsgstr ""\n\nmsgid "The dog sle', "line 4: bad PO: a quote"),
        ("a.json", " \n", "bad JSON: the file is empty"),
        ("a.po", 'msgid "a"\nmsgstr ""\n\nmsgid "b"\n', "line 4: bad PO: .* cut off"),
        *(
            ("a.po", f'msgid ""\nmsgstr "Language: {tag}\\n"', f"for the language {tag}")
            for tag in ("be", "ka", "sr@latin", "kab")
        ),
        ("a.xlf", XLIFF_1.replace('"en"', '"de"'), "its source language is de"),
        ("a.rst", "The cat", ".rst is not translated"),
        ("a.docx", b"PK", "not DOCX"),
        ("a.docx", bomb(), "200 times its packed size"),
        ("a.pdf", b"%PDF", ".pdf is not translated"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",  # A zip holds the time.
)
def test_a_bad_file_gets_its_line_and_cause_and_nothing_is_written(
    translate, tmp_path, name, content, cause
):
    with pytest.raises(DhaaError, match=cause):
        translate(name, content)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_the_command(dhaa, tmp_path):
    (source := tmp_path / "in.txt").write_text("# Где вокзал?\n\n`code`\n", "utf-8")
    (tmp_path / "link.txt").symlink_to(source)
    assert (
        "is the file to translate"
        in dhaa("translate", "en-es", source, "--out", tmp_path / "link.txt")[2]
    )
    assert "keeps its format" in dhaa("translate", "en-es", "a.srt", "--out", "b.vtt")[2]
    status, _, err = dhaa("translate", "en-es", source, "--out", tmp_path / "new" / "out.md")
    assert (status, err.startswith("line 1: "), "language" in err) == (0, True, True)
    written = (tmp_path / "new" / "out.md").read_text("utf-8")
    assert dhaa("translate", "en-es", source, "--format", "md")[1] == written


def test_a_word_field_stays_whole_and_the_spelling_language_is_the_targets():
    document, data, qualified = docx.Document(), io.BytesIO(), docx.oxml.ns.qn
    paragraph = document.add_paragraph("The ")
    for stage in ("begin", "MERGEFIELD Colour", "separate", "red", "end"):
        element = paragraph.add_run(stage * (stage == "red")).element
        if stage.startswith("MERGE"):
            etree.SubElement(element, qualified("w:instrText")).text = stage
        elif stage != "red":
            etree.SubElement(element, qualified("w:fldChar"), {qualified("w:fldCharType"): stage})
    paragraph.add_run(" car")
    document.save(data)
    translated, job = run("a.docx", data.getvalue(), lambda _: "El coche {q0x0}")
    new = docx.Document(io.BytesIO(translated))
    assert job.seen == ["The {q0x0} car"]
    assert [run.text for run in new.paragraphs[0].runs] == ["El coche ", "", "", "", "red", ""]
    assert new.styles.element.xpath("//w:rPrDefault//w:lang/@w:val") == ["es-ES"]
    with zipfile.ZipFile(data) as before, zipfile.ZipFile(io.BytesIO(translated)) as after:
        changed = {name for name in before.namelist() if before.read(name) != after.read(name)}
    assert changed == {"word/document.xml", "word/styles.xml", "word/settings.xml"}
    assert run("a.docx", data.getvalue(), lambda _: "El coche {q0x0}")[0] == translated


@pytest.mark.parametrize("format", benchmark.SAMPLES)
def test_memory_grows_linearly_and_would_fit_in_2_gb_at_the_limit(format):
    peaks = []
    for share in (0.0001, 0.0002, 0.002):  # The first one loads the format's module.
        job = Job("a", benchmark.sample(format, share), benchmark.records, "es")
        tracemalloc.start()
        try:
            translate_document(job, format)
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
        assert list(job.counts) == ["translated"]
    assert peaks[2] < 15 * peaks[1]
    assert peaks[2] / 0.002 < 2e9


@pytest.mark.parametrize(
    ("name", "text", "limit"),
    [
        ("a.txt", "cat\n" * 200_001, "200,000 paragraphs"),
        ("a.po", 'msgid "a"\nmsgstr ""\n' * 200_001, "200,000 paragraphs"),
        ("a.xml", "<a/>" * 600_001, "600,000 tags"),
    ],
    ids=["text", "po", "xml"],
)
def test_a_file_with_too_many_units_or_tags_is_refused(name, text, limit):
    with pytest.raises(DhaaError, match=f"over the limit of {limit}"):
        run(name, text)
