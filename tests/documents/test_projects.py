"""Folders, memories and existing outputs: nothing that a person wrote is lost."""

# Sample files keep their long lines.
# ruff: noqa: E501

import itertools
import json
import os
import socket
import subprocess
import sys
import threading

import polib
import pytest
from langcodes import Language

from dhaa_jax import DhaaError, DhaaWarning
from dhaa_jax.text.files.writing import atomic_write
from dhaa_jax.text.languages import same_language
from dhaa_jax.translation.documents.formats import format_of
from dhaa_jax.translation.documents.naming import translated_name
from tests.stubs import writing


def test_an_output_without_keys_is_replaced_only_on_request(files, translator, tmp_path):
    unrelated = "El gato.\n\nEl perro.\n\nEl pan.\n"
    files({"a.md": "The cat.\n", "b.md": unrelated, "empty.md": ""})
    with pytest.raises(DhaaError, match=r"b\.md: .*left alone; --overwrite"):
        translator.translate_file("a.md", "b.md")
    assert files()["b.md"] == unrelated
    for out, overwrite in (("b.md", True), ("b.md", False), ("empty.md", False)):
        translator.translate_file("a.md", out, overwrite=overwrite)
        assert files()[out] == "Eht tac.\n"
    assert [path.read_text() for path in tmp_path.glob(".dhaa/*.md")] == [unrelated]


def test_an_output_with_keys_is_updated_even_with_overwrite_and_a_broken_one_is_left(
    files, translator
):
    files(
        {"en.json": '{"a": "The cat", "b": "The dog"}', "es.json": '{"a": "Gato"}', "b.json": "{"}
    )
    translator.translate_file("en.json", "es.json", overwrite=True)
    assert json.loads(files()["es.json"]) == {"a": "Gato", "b": "Eht god"}
    with pytest.raises(DhaaError, match=r"b\.json, line 1: bad JSON"):
        translator.translate_file("en.json", "b.json", overwrite=True)
    assert files()["b.json"] == "{"


def test_a_catalogue_is_updated_in_place_but_no_other_input_is_written(files, translator):
    po = 'msgid "The cat"\nmsgstr "Gato"\n\nmsgid "The dog"\nmsgstr ""\n'
    before = files(
        {"a.po": po, "a.json": '["The cat"]', "a.txt": "The cat", "terms.txt": "cat\tgato"}
    )
    for out, options in (
        ("a.txt", {}),
        ("terms.txt", {"glossary": "terms.txt"}),
        ("terms.txt", {"memory": "terms.txt"}),
    ):
        with pytest.raises(DhaaError, match="give another name"):
            translator.translate_file("a.txt", out, overwrite=True, **options)
    with pytest.raises(DhaaError, match="give another name"):
        translator.translate_file("a.json", "a.json")
    assert files() == before
    translator.translate_file("a.po", "a.po")
    assert [entry.msgstr for entry in polib.pofile("a.po")] == ["Gato", "Eht god"]


def test_writing_keeps_the_mode_follows_a_link_and_spares_other_files(files, translator, tmp_path):
    files({"b.txt.partial": "The cat", "real.txt": "old", "locked.txt": "old"})
    (tmp_path / "real.txt").chmod(0o600)
    (tmp_path / "locked.txt").chmod(0o444)
    (tmp_path / "b.txt").symlink_to("real.txt")
    translator.translate_file("b.txt.partial", "b.txt", format="text", overwrite=True)
    with pytest.raises(DhaaError, match="read-only"):
        translator.translate_file("b.txt.partial", "locked.txt", format="text", overwrite=True)
    assert files() == {
        "b.txt.partial": "The cat",
        "b.txt": "Eht tac",
        "real.txt": "Eht tac",
        "locked.txt": "old",
    }
    assert ((tmp_path / "b.txt").is_symlink(), (tmp_path / "real.txt").stat().st_mode & 0o777) == (
        True,
        0o600,
    )


def test_two_writers_leave_one_whole_file(tmp_path, monkeypatch):
    both_written = threading.Barrier(2, timeout=30)
    monkeypatch.setattr(os, "fsync", lambda _: both_written.wait())
    texts = "a" * 1000, "b" * 10
    writers = [
        threading.Thread(target=atomic_write, args=(tmp_path / "out", text)) for text in texts
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, writers))
    [file] = tmp_path.iterdir()
    assert file.read_text() in texts


def test_a_correction_made_during_the_run_is_not_overwritten(files):
    files({"en.json": '{"a": "The cat", "b": "The dog"}', "es.json": '{"a": "Gato"}'})
    translator = writing(lambda text: files({"es.json": '{"a": "El gato"}'}) and text)
    with pytest.raises(DhaaError, match="was changed while"):
        translator.translate_file("en.json", "es.json")
    assert files()["es.json"] == '{"a": "El gato"}'


@pytest.mark.parametrize(
    "out",
    ["fr.po", "app_pt_BR.po", "sr@latin.po", "be/LC_MESSAGES/a.po", "values-ka/a.po", "en.po"],
)
def test_an_output_named_for_another_language_is_refused(files, translator, out):
    files({"a.pot": 'msgid "The cat"\nmsgstr ""\n'})
    with pytest.raises(DhaaError, match="is named for the language"):
        translator.translate_file("a.pot", out)
    for name in ("es_MX.po", "out.po", "new.po", "app.po", "fr/es/a.po"):
        translator.translate_file("a.pot", name)


def test_names():
    names = "Tom's (2020).en.srt", "app_en_US.arb", "a.pot", "open.json", "en.yml"
    assert [translated_name(name, "en", "pt-BR") for name in names] == [
        *("Tom's (2020).pt-BR.srt", "app_pt_BR.arb", "a.po", "open.json", "pt-BR.yml")
    ]
    assert [format_of(name, "", None) for name in ("news.en", "README", "a.MDX")] == [
        "text",
        "text",
        "mdx",
    ]


def test_a_folder_gives_a_folder_and_one_bad_file_stops_nothing(files, dhaa):
    source = {
        "index.md": "The door is open.\n",
        "deep/os.md": "I like tea.\n",
        "bad.json": "{",
        "locale/en.json": '{"a": "I like tea."}',
        "logo.svg": "<svg>The door</svg>",
        "mkdocs.yml": "theme: material",
        ".git/config.json": '["The door"]',
    }
    files({f"docs/{name}": text for name, text in source.items()})
    for written, copied in ((3, 2), (0, 0)):
        status, _, err = dhaa("translate", "en-es", "docs", "--out", "docs/es", "--beam", "1")
        err = err.replace(os.sep, "/")
        assert status == 1
        assert f"Files: {written} written to docs/es, {copied} copied, 1 failed." in err
        assert "error: docs/bad.json, line 1: bad JSON" in err
    assert "Units: 0 translated, 0 reused, 3 kept, 0 skipped, 0 flagged." in err
    assert files(below="docs/es") == {
        "index.md": "La puerta está abierta.\n",
        "deep/os.md": "Me gusta el té.\n",
        "locale/es.json": '{"a": "Me gusta el té."}',
        "logo.svg": source["logo.svg"],
        "mkdocs.yml": source["mkdocs.yml"],
    }


def test_a_new_release_keeps_each_correction_whose_source_is_unchanged(files, translator):
    old = "# The start\n\nOpen [the door](a).\n\nThe key is under the stone.\n\nThe garden is green.\n"
    files(
        {
            "1/a.md": old,
            "1/b.html": "<p>The cat</p><p>The dog</p>",
            "1/en.json": '{"a": "Open", "b": "Open"}',
        }
    )
    translator.translate_folder("1", "es1")
    edited = files(below="es1")["a.md"].replace("Nepo [eht rood](a).", "Nepo\n[la *rood*](a).")
    edited = edited.replace("Eht nedrag", "Una nota nuestra, larga y sin fuente.\n\nEht ¡nedrag!")
    files(
        {
            "es1/a.md": edited,
            "es1/b.html": "<p>Eht tac!</p><p>Eht god!</p>",
            "es1/es.json": '{"a": "Abrir", "b": "Abierto"}',
        }
    )
    new = old.replace("under", "behind") + "\n- Open [the door](b).\n"
    files(
        {
            "2/a.md": new,
            "2/moved.html": "<h1>The dog</h1>",
            "2/en.json": '{"b": "Open", "a": "Open"}',
        }
    )
    with pytest.warns(DhaaWarning, match="1 of its paragraphs match none"):
        report = translator.translate_folder("2", "es2", memory=("1", "es1"))
    assert files(below="es2") == {
        "a.md": '# <a id="the-start"></a>Eht trats\n\nNepo\n[la *rood*](a).\n\n'
        "Eht yek is dniheb eht enots.\n\nEht ¡nedrag! is neerg.\n\n- Nepo [la *rood*](b).\n",
        "moved.html": "<h1>Eht god!</h1>",
        "es.json": '{"b": "Abierto", "a": "Abrir"}',
    }
    assert (report.counts, report.failed) == ({"reused": 7, "translated": 1}, {})


def test_corrected_subtitles_are_reused_when_their_times_change(files, translator):
    cues = "1\n00:00:0{0},000 --> 00:00:0{0},900\n{1}\n\n2\n00:00:0{0},900 --> 00:00:09,000\n{2}\n"
    files(
        {
            "1.srt": cues.format(1, "She said", "that she left."),
            "1.es.srt": cues.format(1, "Ehs dias.", "Ehs tfel."),
        }
    )
    files({"2.srt": cues.format(5, "She said", "that she left.")})
    translator.translate_file("2.srt", "2.es.srt", memory="1.srt,1.es.srt")
    assert files()["2.es.srt"] == cues.format(5, "Ehs dias.", "Ehs tfel.")


MEMORIES = {
    "m.tsv": "es\ten\nGato de %s\tThe cat of %s\nPerro\tThe dog of %s\n",
    "m.po": 'msgid "The cat of %s"\nmsgstr "Gato de %s"\n\n#, fuzzy\nmsgid "The dog of %s"\nmsgstr "Can %s"\n',
    "m.tmx": '<tmx><tu><tuv lang="fr"><seg>Chat</seg></tuv><tuv lang="es"><seg>Gato de %s</seg></tuv>'
    '<tuv lang="en"><seg>The cat of %s</seg></tuv></tu></tmx>',
    "m.xlf": '<xliff><file source-language="en" target-language="es"><trans-unit>'
    "<source>The cat of %s</source><target>Gato de %s</target></trans-unit></file></xliff>",
}


@pytest.mark.parametrize("name", MEMORIES)
def test_a_corpus_gives_finished_translations_that_suit_their_place(files, translator, name):
    entries = (f'#, c-format\nmsgid "The {pet} of %s\\n"\nmsgstr ""\n\n' for pet in ("cat", "dog"))
    files({name: MEMORIES[name], "a.pot": "".join(entries)})
    translator.translate_file("a.pot", "a.po", memory=name)
    assert [(entry.msgstr, entry.fuzzy) for entry in polib.pofile("a.po")] == [
        ("Gato de %s\n", False),
        ("Eht god of %s\n", True),
    ]
    assert not any("cat" in text for text in translator.seen)


def test_a_memory_for_another_language_is_refused(files, translator):
    files({"m.tsv": "en\tfr\nThe cat\tLe chat\n", "a.txt": "The cat"})
    with pytest.raises(DhaaError, match=r"m\.tsv: it is for the language fr"):
        translator.translate_file("a.txt", "b.txt", memory="m.tsv")


def test_the_suffix_picks_the_format_without_out(files, dhaa):
    files({"a.pot": 'msgid "I like tea."\nmsgstr ""\n', "a.ftl": "I like tea.\n"})
    assert 'msgid "I like tea."\nmsgstr "Me gusta el té."' in dhaa("translate", "en-es", "a.pot")[1]
    assert dhaa("translate", "en-es", "a.ftl", "--format", "text")[1] == "Me gusta el té.\n"
    assert "--format" in dhaa("translate", "en-es", "a.ftl", "--out", "b.ftl")[2]
    assert "--format text" in dhaa("translate", "en-es", "a.pot", "--json")[2]


def test_standard_input_may_be_a_socket():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b'["I like tea."]')
        ours.shutdown(socket.SHUT_WR)
        command = [sys.executable, "-m", "dhaa_jax", "translate", "en-es", "--format", "json"]
        assert json.loads(subprocess.check_output(command, stdin=theirs)) == ["Me gusta el té."]


def test_a_folder_of_locales_is_updated_in_place_and_other_languages_are_refused(files, translator):
    strings = '<resources><string name="a">The cat</string></resources>'
    before = files(
        {
            "en/a.json": '{"a": "The cat", "b": "The dog"}',
            "es/a.json": '{"a": "Gato"}',
            "fr/a.json": '{"a": "Chat"}',
            "values/strings.xml": strings,
            "layout/main.xml": "<view>The cat</view>",
            "index.md": "The cat",
        }
    )
    report = translator.translate_folder(".", ".")
    assert files() == before | {
        "es/a.json": '{"a": "Gato", "b": "Eht god"}',
        "values-es/strings.xml": strings.replace("The cat", "Eht tac"),
    }
    assert [path.as_posix() for path in report.failed] == ["fr/a.json", "index.md"]


@pytest.mark.parametrize(
    ("settings", "heading"),
    [
        ("markdown_extensions: [attr_list]", "# Eht a & b {#the-a-b}"),
        ("# attr_list", '# <a id="the-a--b"></a><a id="the-a-b"></a>Eht a & b'),
    ],
)
def test_a_heading_keeps_its_anchor_in_a_form_that_its_site_reads(
    files, translator, settings, heading
):
    files({"mkdocs.yml": settings, "docs/a.md": "# The a & b"})
    translator.translate_folder("docs", "es")
    assert files()["es/a.md"] == heading


def test_an_update_flags_a_key_whose_source_has_changed(files, translator):
    spanish = '{"a": "Gato", "b": "Perro"}'
    files({"old.json": '{"a": "The cat", "b": "The dog"}', "es.json": spanish})
    files({"en.json": '{"a": "The cat", "b": "The fox"}'})
    flagged = translator.translate_file("en.json", "es.json", memory=("old.json", "es.json"))
    assert [(unit["place"], unit["flags"]) for unit in flagged] == [("b", ["outdated"])]
    assert files()["es.json"] == spanish


def test_languages_that_are_compared_without_langcodes_agree_with_it():
    tags = "en en-US en_gb es-MX pt-BR pt de-CH zh zh-TW zh-CN sr sr-ME".split()  # noqa: SIM905
    full = {tag: Language.get(tag).maximize() for tag in tags}
    for first, second in itertools.product(tags, repeat=2):
        one, other = full[first], full[second]
        is_same = (one.language, one.script) == (other.language, other.script)
        assert same_language(first, second) == is_same
