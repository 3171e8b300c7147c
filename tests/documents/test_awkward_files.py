"""Files and folders that are to be refused, skipped or handled with care."""

# Sample files keep their long lines.
# ruff: noqa: E501

import io
import tracemalloc
from pathlib import Path

import docx
import pytest
import yaml
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from dhaa_jax import DhaaError
from dhaa_jax.translation.documents.update import update_document
from tests.documents.conftest import backwards, job_for, marked, run


@pytest.mark.parametrize(
    ("target", "text", "saved", "given", "is_kept"),
    [
        ("ru", "Привет", "cp1251", "cp1251", True),
        ("ru", "Привет", "koi8-r", "cp1251", False),
        ("ru", "Привет", "cp1251", "latin-1", False),
        ("ru", "Привет", "koi8-r", None, False),
        ("es", "Mañana", "latin-1", None, True),
    ],
)
def test_an_output_in_a_legacy_encoding_is_kept_or_refused(target, text, saved, given, is_kept):
    job = job_for("a.properties", "a=Hello\nb=The cat\n", target=target, encoding=given)
    arguments = job, "properties", "out", f"a={text}\n".encode(saved), []
    if is_kept:
        assert update_document(*arguments)[0].decode("unicode_escape") == f"a={text}\nb=Eht tac\n"
    else:
        with pytest.raises(DhaaError, match=r"^out: .*save it as UTF-8"):
            update_document(*arguments)


@pytest.mark.parametrize(
    ("name", "existing"),
    [("a.yml", "Notas de Ana.\n"), ("a.yml", "- Uno\n"), ("a.json", '"Notas"'), ("a.json", "[1]"), ("a.properties", "Notas de Ana.\nY otras cosas.\n")],
)  # fmt: skip
def test_an_output_that_is_no_catalogue_is_refused(translate, name, existing):
    with pytest.raises(DhaaError, match="left alone"):
        translate(name, "a=Cat" if "prop" in name else '{"a": "The cat"}', existing=existing)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("これは日本語です。", "cp932"), ("ファイルのテスト", "cp932"), ("Привет, как дела?", "cp1251"), ("这是中文文件。", "gbk"), ("안녕하세요 여러분", "cp949")],
)  # fmt: skip
def test_a_code_page_is_not_guessed_for_another_script(text, encoding):
    with pytest.raises(DhaaError, match="--encoding"):
        run("a.txt", text.encode(encoding))
    western = "“Café” – naïve… ½ ¿Qué?»"
    assert run("a.txt", western.encode("cp1252"), str)[0] == western


SETTINGS = {
    "keys.xml": '<resources translatable="false"><string name="sort">The name</string></resources>',
    "donottranslate.xml": '<resources><string name="mode">The dark</string></resources>',
    "strings.xml": '<resources><string name="pref_key_theme">theme</string><string name="key_title">«Your key»</string>'
    '<string-array name="theme_values"><item>dark</item></string-array><string name="dark">«dark»</string></resources>',
    "a.yml": 'round_mode: default\nvisible: "true"\ndark_mode: «Dark mode»\n"true": "«true»"\n',
}


@pytest.mark.parametrize("name", SETTINGS)
def test_values_that_are_for_the_program_are_skipped(name):
    source, expected = marked(SETTINGS[name])
    assert run(name, source)[0] == expected


@pytest.mark.parametrize("name", ["shop.fr.po", "fr/LC_MESSAGES/shop.po", "shop_de.xlf"])
def test_a_catalogue_that_is_named_for_another_language_is_refused(name):
    text = 'msgid "Cat"\nmsgstr ""\n' if name.endswith("po") else "<xliff><file/></xliff>"
    with pytest.raises(DhaaError, match="it is for the language"):
        run(name, text)


@pytest.mark.parametrize("name", ["list.csv", "keys.strings", "a.rst", "a.ipynb", "a.pdf"])
def test_an_unknown_format_is_refused_with_or_without_out(files, dhaa, name):
    files({name: "key,The cat\n"})
    status, out, err = dhaa("translate", "en-es", name)
    assert (status, out, "is not translated" in err) == (1, "", True)
    assert dhaa("translate", "en-es", name, "--out", "b")[2] == err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n// a\n"a": "b"}', "line 2: bad JSON: JSON has no comments"),
        ('{"a": "b" /* c */}', "JSON has no comments"),
        ('{"a": "b",\n}', "no comma may follow the last entry"),
        ('["a",]', "no comma may follow the last entry"),
        ("{'a': 'b'}", "double quotes"),
        ('{"a": "b"\n"c": "d"}', "a comma is missing"),
    ],
)
def test_a_slip_in_json_is_named(text, cause):
    with pytest.raises(DhaaError, match=cause):
        run("a.json", text)


def test_a_folder_keeps_modes_follows_no_link_out_and_refuses_rivals(files, translator):
    rivals = ["in/en-GB.json", "in/en-US.json"]
    files(dict.fromkeys(["in/a.md", "in/run.sh", "other/b.md", *rivals], '["The cat"]'))
    Path("in/a.md").chmod(0o600), Path("in/run.sh").chmod(0o755)
    Path("in/file.md").symlink_to("../other/b.md"), Path("in/folder").symlink_to("../other")
    report = translator.translate_folder("in", "out")
    modes = {name: Path("out", name).stat().st_mode & 0o777 for name in files(below="out")}
    assert modes == {"a.md": 0o600, "run.sh": 0o755}
    assert [path.as_posix() for path in report.failed] == rivals
    assert [path.name for path in report.links] == ["file.md", "folder"]


def test_a_large_file_is_copied_as_a_stream(files, translator):
    files({"in/a.png": ""})
    translator.translate_folder("in", "out")
    Path("in/film.mp4").write_bytes(bytes(2**24))
    tracemalloc.start()
    translator.translate_folder("in", "out")
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert (Path("out/film.mp4").stat().st_size, peak < 2**23) == (2**24, True)


def test_copies_follow_their_sources_and_a_persons_picture_is_never_lost(files, translator):
    for change, expected, backups in (
        ({"in/a.png": "1"}, "1", []),
        ({"in/a.png": "2"}, "2", []),
        ({"out/a.png": "mine"}, "mine", []),
        ({"in/a.png": "3"}, "3", ["mine"]),
    ):
        files(change)
        report = translator.translate_folder("in", "out")
        assert (files()["out/a.png"], report.failed) == (expected, {})
        assert [path.read_text() for path in report.backups] == backups


def test_a_renamed_page_takes_its_corrections_along_and_a_removed_one_is_reported(
    files, translator
):
    files(
        {
            "in/a.md": "The cat.\n",
            "in/b.md": "The dog.\n",
            "in/deep/c.png": "",
            "out/mine.md": "Mío",
        }
    )
    translator.translate_folder("in", "out")
    files({"out/a.md": "El gato.\n"})
    Path("in/a.md").rename("in/deep/z.md"), Path("in/b.md").unlink()
    assert translator.translate_folder("in", "out").orphaned == [Path("out/b.md")]
    assert files(below="out") == {
        "b.md": "Eht god.\n",
        "deep/z.md": "El gato.\n",
        "deep/c.png": "",
        "mine.md": "Mío",
    }


def test_a_site_gets_its_navigation_and_a_readme_that_github_can_show(files, translator):
    settings = "site_name: Demo\nnav:\n  - «First steps»: a.md\n  - '«Guide»':\n    - b.md\n    - «Home page»: https://a.org\nplugins:\n  - search: {}\nmarkdown_extensions: [attr_list]\n"
    source, expected = marked(settings)
    files({"mk/mkdocs.yml": source, "mk/README.md": "# The cat", "mk/docs/a.md": "# The cat"})
    translator.translate_folder("mk", "mk-es")
    found = files(below="mk-es")
    assert yaml.safe_load(found.pop("mkdocs.yml")) == yaml.safe_load(expected)
    assert found == {
        "README.md": '# <a id="the-cat"></a>Eht tac',
        "docs/a.md": "# Eht tac {#the-cat}",
    }


def test_word_cannot_refill_a_control_and_tracked_deletions_are_left_and_flagged():
    document, text = docx.Document(), "<w:r><w:t>The old bridge</w:t></w:r>"
    for content in (
        f'<w:sdt><w:sdtPr><w:dataBinding w:xpath="/a"/><w:text/></w:sdtPr><w:sdtContent>{text}</w:sdtContent></w:sdt>',
        f'{text}<w:del w:id="1"><w:r><w:delText> fell</w:delText></w:r></w:del>',
    ):
        document.element.body.insert(0, parse_xml(f"<w:p {nsdecls('w')}>{content}</w:p>"))
    document.save(stream := io.BytesIO())
    data, job = run("a.docx", stream.getvalue())
    body = docx.Document(io.BytesIO(data)).element.body
    assert body.xpath("//w:t/text()") == ["The old bridge", backwards("The old bridge")]
    assert not body.xpath("//w:dataBinding")
    assert [unit["flags"] for unit in job.flagged] == [["untranslated", "tracked changes"]]


def test_a_run_for_one_format_leaves_the_translations_in_other_formats(files, translator):
    files({"in/a.md": "The cat", "in/b.txt": "The dog"})
    for format in ("text", None, "text", None):
        translator.translate_folder("in", "out", format=format)
        files({"out/a.md": files()["out/a.md"].replace("Eht tac", "Gato")})
    assert files(below="out") == {"a.md": "Gato", "b.txt": "Eht god"}
