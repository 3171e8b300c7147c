"""Running the same command again: the lock, adoption, `--check`, and a memory that is certain."""

# Sample files keep their long lines.
# ruff: noqa: E501

import io
import json
import shutil
import subprocess
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import docx
import polib
import pytest
from lxml import etree

from dhaa_jax import DhaaError, DhaaWarning
from dhaa_jax.translation import outputs
from tests.documents.conftest import backwards, update
from tests.documents.test_catalogues import targets, xliff

FIXTURE = Path(__file__).parents[1] / "fixtures" / "lock-1"


@pytest.fixture
def release(files, translator):
    def release(name, source, *corrections):
        """Correct the output, and translate a new source. It gives the output and the flags."""
        for old, new in corrections:
            assert old in files()[f"out/{name}"]
            files({f"out/{name}": files()[f"out/{name}"].replace(old, new)})
        files({name: source})
        flagged = translator.translate_file(name, f"out/{name}")
        return files()[f"out/{name}"], [(*u["flags"], u.get("earlier")) for u in flagged]

    return release


def test_a_changed_source_is_translated_anew_and_a_correction_is_kept_aside(release):
    release("a.json", '{"a": "Keep it", "b": "For {name}", "c": "Cats", "d": "Dogs", "e": "Tea"}')
    source = '{"a": "Delete it", "b": "For {user}", "c": {"one": "Cat", "other": "Cats"}}'
    text, flags = release("a.json", source, ("Peek it", "Guardar"), ("Sgod", "Perros"))
    assert text == backwards(source).replace("eno", "one").replace("rehto", "other")
    assert sorted(flags) == [("removed", "Perros"), ("replaced", "Guardar")]
    kept, lock = (Path(f"out/.dhaa/a.json.{end}").read_text() for end in ("replaced.txt", "lock"))
    assert ("Guardar" in kept, "Perros" in kept, "Delete" in lock) == (True, True, False)


def test_a_comment_goes_aside_with_its_entry_and_a_group_stays_for_an_added_key(release):
    release("a.yml", "top:\n  a: The cat\n  b: The dog\ngone:\n  c: The end\n")
    edits = ("  b:", "  # ask Ana\n  b:"), ("  c:", "  mine: Mío\n  c:")
    text, flags = release("a.yml", "top:\n  a: The cat\n", *edits)
    assert text == "top:\n  a: Eht tac\ngone:\n  mine: Mío\n"
    assert flags == [("removed", "# ask Ana\n  b: Eht god")]


def test_a_page_keeps_corrections_to_its_code_and_markup_and_what_people_add(release):
    page = "# The start\n\nOpen the door.\n\n```sh\nrun  # now\n```\n\n| Name | Use |\n|---|---|\n| Cat | Pet |\n"
    release("a.md", page)
    edits = (
        ("# now", "# ya"),
        ("Nepo eht rood.", "Abre la puerta.\n\n![foto](es.png)"),
        ("| Tep |\n", "| Mascota |\n| Lince | Raro |\n"),
    )
    release("a.md", page, *edits[::2], ("Nepo eht rood.", "Abre la puerta."))
    new = page.replace("Open", "The news.\n\n> Open").replace("Cat", "Dog")
    assert release("a.md", new, ("puerta.", "puerta.\n\n![foto](es.png)")) == (
        '# <a id="the-start"></a>Eht trats\n\nEht swen.\n\n> Abre la puerta.\n\n![foto](es.png)\n\n'
        "```sh\nrun  # ya\n```\n\n| Eman | Esu |\n|---|---|\n| God | Mascota |\n| Lince | Raro |\n",
        [],
    )


@pytest.mark.parametrize("spell", [json.dumps, "\n\n".join])
def test_a_rewrite_beside_an_addition_is_flagged_once_its_source_changes(files, release, spell):
    name = "a.json" if spell is json.dumps else "a.md"
    release(name, spell(["The cat.", "The dog.", "The end."]))
    files({f"out/{name}": spell(["Eht tac.", "Una nota.", "Un perro.", "Eht dne."])})
    assert release(name, spell(["The cat.", "The dog.", "The end."]))[1] == []
    changed = spell(["The cat.", "The fox.", "The end."])
    assert sorted(release(name, changed)[1]) == [("outdated", None), ("replaced", "Una nota.")]
    assert release(name, changed)[1] == [("outdated", None)]
    lock = Path(f"out/.dhaa/{name}.lock")
    lock.write_text(lock.read_text().replace("outdated", "person"))
    assert release(name, changed) == (spell(["Eht tac.", "Eht xof.", "Un perro.", "Eht dne."]), [])


def test_cues_take_new_times_and_a_sentence_changes_whole(release):
    cues = "1\n00:00:0{0},000 --> 00:00:0{0},900\n{1}\n\n2\n00:00:0{0},900 --> 00:00:09,000\n{2}\n"
    release("a.srt", cues.format(1, "She said", "that she left."))
    moved = release("a.srt", cues.format(5, "She said", "that she left."), ("Ehs dias", "Dijo"))
    assert moved == (cues.format(5, "Dijo", "taht ehs tfel."), [])
    text, [(flag, earlier)] = release("a.srt", cues.format(5, "She said", "that she came."))
    assert ("Dijo" in text, flag, earlier.endswith("\nDijo")) == (False, "replaced", True)


def test_a_word_file_with_other_changes_is_copied_before_it_is_updated(files, translator):
    document = docx.Document()
    document.add_paragraph("The cat.")
    for text in ("The dog.", "The fox."):
        document.add_paragraph(text)
        document.save("a.docx")
        translator.translate_file("a.docx", "b.docx")
        output = docx.Document("b.docx")
        output.paragraphs[0].text, output.core_properties.author = "El gato.", "Ana"
        output.save("b.docx")
    assert [p.text for p in output.paragraphs] == ["El gato.", "Eht god.", "Eht xof."]
    [copy] = Path(".dhaa").glob("*.docx")
    assert docx.Document(io.BytesIO(copy.read_bytes())).core_properties.author == "Ana"


ADOPTED = {
    "placeholder": ("a.json", '{"a": "For {user}"}', '{"a": "Para {name}"}', ("name", "user")),
    "printf": ("a.properties", "a=From %s to %s", "a=De %s", ("%s", "%s a %s")),
    "digits": ("a.yml", "a: Take 50 mg", "a: Toma 5 mg", ("5", "50")),
    "plural": ("a.json", '{"a": {"one": "Cat", "other": "Cats"}}', '{"a": "Gato"}', ('"Gato"', '{"one": "Gato", "other": "Gatos"}')),
    "icu": ("a.json", '["{n, plural, other {# cats}}"]', '["{n} gatos"]', ("{n} gatos", "{n, plural, other {# gatos}}")),
    "list": ("a.json", '["One", "Two", "End"]', '["Uno", "Fin"]', ('"Fin', '"Dos", "Fin')),
    "prose": ("a.md", "# Dose\n\nTake 50 mg.\n", "# Dosis\n\nToma 5 mg.\n", ("5", "50")),
}  # fmt: skip


@pytest.mark.parametrize("case", ADOPTED)
def test_an_output_without_a_lock_is_adopted_and_flagged_until_it_is_mended(files, release, case):
    name, source, existing, mend = ADOPTED[case]
    files({f"out/{name}": existing})
    for _ in range(2):
        assert release(name, source) == (existing, [("outdated", None)])
    assert release(name, source, mend) == (existing.replace(*mend), [])


def test_check_writes_nothing_and_fails_until_all_is_there(files, dhaa, tmp_path):
    command = "translate", "en-es", "docs", "--out", "es", "--beam", "1"
    for change in (
        {"docs/a.md": "I like tea.\n"},
        {"docs/a.md": "I run.\n"},
        {"docs/b.svg": "<a/>"},
    ):
        files(change)
        before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
        assert dhaa(*command, "--check")[0] == 1
        assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before
        assert (dhaa(*command)[0], dhaa(*command, "--check")[0]) == (0, 0)
    files({"docs/c.json": '["Take 50 mg"]', "es/c.json": '["Toma 5 mg"]'})
    assert (dhaa(*command)[0], dhaa(*command, "--check")[0]) == (0, 1)


@pytest.mark.parametrize("renames", [0, 1])
def test_a_run_that_is_killed_leaves_an_output_and_a_lock_that_agree(release, monkeypatch, renames):
    def rename(source, target, left=[renames]):  # noqa: B006
        if not left[0]:
            raise KeyboardInterrupt  # which nothing cleans up after
        left[0] -= 1
        source.replace(target)

    release("a.json", '{"a": "The cat", "b": "The dog"}')
    with monkeypatch.context() as patch:
        patch.setattr(outputs, "rename", rename)
        with pytest.raises(KeyboardInterrupt):
            release("a.json", '{"a": "The fox", "b": "The dog"}')
    found = release("a.json", '{"a": "The cat", "b": "The dog"}', ("Eht god", "Perro"))
    assert found == ('{"a": "Eht tac", "b": "Perro"}', [])
    assert sorted(path.name for path in Path("out").rglob("*.*")) == [
        ".dhaa",
        "a.json",
        "a.json.lock",
    ]


def test_locks_of_format_1_are_read(files, translator):
    shutil.copytree(FIXTURE, ".", dirs_exist_ok=True)
    before = files(below="es")
    assert not translator.translate_folder("en", "es").written
    assert (files(below="es"), translator.seen) == (before, [])
    files({f"en/{name}": text.replace("The", "Our") for name, text in files(below="en").items()})
    report = translator.translate_folder("en", "es")
    assert sorted(unit["earlier"] for unit in report.flagged) == ["El gato", "El perro.", "Uno"]
    assert "Una nota." in files()["es/page.md"]
    files({"es/.dhaa/page.md.lock": "dhaa-lock 2\n"})
    with pytest.raises(DhaaError, match="has the format 2; upgrade"):
        translator.translate_file("en/page.md", "es/page.md")


def test_a_lock_with_a_conflict_from_git_serves_both_branches(files, release):
    locks = []
    for text in ("The cat", "The dog"):
        release("a.json", json.dumps({"a": text}))
        locks.append(Path("out/.dhaa/a.json.lock").read_text().partition("\n")[2])
    merged = "dhaa-lock 1\n<<<<<<< HEAD\n{}=======\n{}>>>>>>> b\n".format(*locks)
    files({"out/.dhaa/a.json.lock": merged.replace("\n", "\r\n")})
    assert release("a.json", '{"a": "The cat"}') == ('{"a": "Eht tac"}', [])


@pytest.mark.parametrize("folder", ["web/public", "app/src/main/resources"])
def test_a_lock_stays_out_of_a_folder_that_a_build_copies(files, translator, folder):
    files({"web/package.json": "{}", "a.json": '["The cat"]'})
    translator.translate_file("a.json", f"{folder}/locales/es.json")
    assert [path.name for path in Path(folder).rglob("*")] == ["locales", "es.json"]
    assert Path(folder).with_name(".dhaa").is_dir()


OLD_PO = """# Ask Ana
#: old.c:1
msgid "The cat"
msgstr "Gato"

# Short
msgid "A dog"
msgstr "Perro"

msgid "A key"
msgid_plural "Keys"
msgstr[0] "Llave"
msgstr[1] "Llaves"

#: old.c:9
msgid "The end"
msgstr "Fin"
"""
NEW_POT = """#. A label
#: new.c:2
#, c-format
msgid "The cat"
msgstr ""

msgid "A dog"
msgid_plural "Dogs"
msgstr[0] ""
msgstr[1] ""

msgid "A key"
msgid_plural "Old keys"
msgstr[0] ""
msgstr[1] ""
"""


@pytest.mark.skipif(not shutil.which("msgmerge"), reason="gettext is not installed")
def test_a_catalogue_is_merged_as_msgmerge_does_it(files):
    def summary(text):
        return [
            (e.msgid, e.msgid_plural, e.fuzzy, e.obsolete, e.occurrences, e.comment, e.msgstr)
            for e in polib.pofile(text)
        ]

    files({"old.po": OLD_PO, "new.pot": NEW_POT})
    ours, job = update("a.pot", NEW_POT, OLD_PO)
    theirs = subprocess.check_output(["msgmerge", "-qN", "old.po", "new.pot"], text=True)
    assert summary(ours) == summary(theirs)
    notes = [entry.tcomment for entry in polib.pofile(ours)[:2]]
    assert notes == ["Ask Ana", "Short\nEarlier translation: Perro"]
    assert [unit["earlier"] for unit in job.flagged] == ["Fin", "Perro", "Llave\nLlaves"]


def test_an_xliff_unit_keeps_its_notes_and_gets_new_codes_and_references():
    place = '<context-group purpose="location"><context>{}</context></context-group>'
    old = xliff(
        (1, '<source>For <x id="A"/></source><target>Para <x id="A"/></target>'),
        (2, "<source>The cat</source><target>Gato</target><note>Ask Ana</note>"),
        (3, f"<source>The dog</source><target>Perro</target>{place.format(1)}"),
        (4, "<source>The end</source><target>Fin</target>"),
    )
    new = xliff(
        (1, '<source>For <x id="B"/></source>'),
        (2, "<source>The cat.</source>"),
        (3, f"<source>The dog</source>{place.format(2)}"),
    )
    root = etree.fromstring(text := update("a.xlf", new, old)[0])
    assert targets(text) == ["Rof ", "Eht tac.", "Perro"]
    assert root.xpath("//x/@id | //note/text() | //context/text()") == ["B", "B", "Ask Ana", "2"]
    assert all(word in "".join(map(str, root.xpath("//comment()"))) for word in ("Gato", "Fin"))


SHIFTED = "The garden is green.", "The window is open.", "The kitchen is small."


@pytest.mark.parametrize("name", ["a.md", "a.json"])
def test_a_memory_gives_no_paragraph_the_translation_of_another(files, translator, name):
    spell = partial(json.dumps, ensure_ascii=False) if name == "a.json" else "\n\n".join
    garden, window, kitchen = (backwards(text).replace(" is", " está") for text in SHIFTED)
    files({name: spell(SHIFTED), f"old-{name}": spell([kitchen, garden, "Traducido por Ana."])})
    with pytest.warns(DhaaWarning, match="1 of its") if name == "a.md" else nullcontext():
        translator.translate_file(name, f"new-{name}", memory=(name, f"old-{name}"))
    assert files()[f"new-{name}"] == spell([garden, window.replace("está", "is"), kitchen])


@pytest.mark.filterwarnings("ignore::dhaa_jax.DhaaWarning")
@pytest.mark.parametrize("name", ["a.md", "a.properties"])
@pytest.mark.parametrize(
    ("old", "new", "locked"),
    [("5 mg", "50 mg", False), ("{a}", "{b}", False), ("tea", "gin", True)],
)
def test_a_memory_gives_nothing_for_a_source_that_was_edited(
    files, translator, name, old, new, locked
):
    files({name: f"a = Take {old} every morning"})
    translator.translate_file(name, f"old/{name}")
    if not locked:
        shutil.rmtree("old/.dhaa")
    files({name: f"a = Take {new} every morning"})
    translator.translate_file(name, f"new/{name}", memory=(name, f"old/{name}"))
    assert files()[f"new/{name}"] == backwards(files()[name])


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("a.json", '{"a": ["Cat"], "n": 1, "m": [1, 2], "u": null}', '{"a": [], "n": 2, "m": [3, 1, 2]}'),
        ("a.json", '[{"id": 1, "a": "Cat"}]', '[{"id": 0, "a": "Dog"}, {"id": 7, "a": "Cat"}]'),
        ("a.json", '{"a": "Cat", "a": "Dog"}', '{"a": "Cat", "a": "Fox"}'),
        ("a.yml", "a: &x Cat\nb: *x\nc: true\nd: 1\n", "c: false\nd: Dog\n"),
        ("a.xml", '<resources><integer name="a">1</integer></resources>', '<resources><integer name="a">2</integer></resources>'),
    ],
)  # fmt: skip
def test_values_that_are_no_text_follow_their_source_too(release, name, old, new):
    release(name, old)
    assert release(name, new) == release(f"fresh-{name}", new)


def test_a_line_that_a_correction_added_to_a_paragraph_goes_with_it(release):
    text = "We would like to cancel the order that we\nmade last week for the chairs.\n"
    release("a.txt", text)
    changed = text.replace("week", "year")
    updated, flags = release("a.txt", changed, ("sriahc.", "sillas de\nla oficina."))
    assert (updated, flags[-1]) == (release("b.txt", changed)[0], ("replaced", "la oficina."))


def test_half_of_a_paragraph_that_was_split_is_flagged_once_its_source_changes(release):
    text = "Please water the flowers every morning. Guests often leave windows open.\n"
    release("a.md", text)
    assert release("a.md", text, (". ", ".\n\n"))[1] == []
    flags = release("a.md", text.replace("open", "shut"))[1]
    assert sorted(flag for flag, _ in flags) == ["outdated", "replaced"]


def test_a_comment_on_a_group_goes_aside_with_it(release):
    release("a.yml", "top:\n  a: The cat\ngone:\n  b: The dog\n")
    found = release("a.yml", "top:\n  a: The cat\n", ("gone:", "# ask Ana\ngone:"))
    assert found == ("top:\n  a: Eht tac\n", [("removed", "# ask Ana")])


def test_a_word_file_is_left_alone_until_its_source_changes_if_only_in_a_link(files, translator):
    source = docx.Document()
    source.add_paragraph("The cat.")
    source.save("a.docx")
    translator.translate_file("a.docx", "b.docx")
    output = docx.Document("b.docx")
    output.add_table(1, 1).cell(0, 0).text = "Una nota."
    output.sections[0].header.paragraphs[0].text = "Borrador"
    output.save("b.docx")
    edited = Path("b.docx").read_bytes()
    for _ in range(2):
        assert translator.translate_file("a.docx", "b.docx") == []
        assert Path("b.docx").read_bytes() == edited
    source.part.relate_to("https://example.org", "link", is_external=True)
    source.save("a.docx")
    translator.translate_file("a.docx", "b.docx")
    assert "link" in [link.reltype for link in docx.Document("b.docx").part.rels.values()]
    assert [path.read_bytes() for path in Path(".dhaa").glob("*.docx")] == [edited]
