"""The shell examples of docs/documents.md do what the page says."""

import json
import shlex
import subprocess

import polib

from tests.helpers import ROOT
from tests.stubs import bundled
from tests.test_docs import blocks

JSON_EXAMPLE, PO_EXAMPLE = blocks(ROOT / "docs" / "documents.md", "sh")


def follow(example, dhaa):
    """Run each line, with `dhaa` in this process, and give all that `dhaa` said."""
    said = ""
    for line in example.splitlines():
        if line.startswith("dhaa "):
            status, _, errors = dhaa(*shlex.split(line)[1:])
            assert status == 0, errors
            said += errors
        else:
            subprocess.run(["bash", "-c", line], check=True)
    return said


def test_the_opening_example_keeps_one_correction_and_saves_the_other(dhaa, files, tmp_path):
    said = follow(JSON_EXAMPLE, dhaa)
    bye, thanks = bundled().translate(["See you on Monday.", "Thank you."])
    expected = {"hello": "¡Muy buenos días!", "bye": bye, "thanks": thanks}
    assert json.loads(files()["es.json"]) == expected
    assert "Hasta mañana, pues." in said
    assert "Hasta mañana, pues." in (tmp_path / ".dhaa/es.json.replaced.txt").read_text("utf-8")


def test_a_template_is_merged_into_a_catalogue(dhaa, files):
    follow(PO_EXAMPLE, dhaa)
    entries = {e.msgid: (e.msgstr, e.fuzzy, bool(e.obsolete)) for e in polib.pofile("es.po")}
    assert entries == {
        "Open the file": ("Abre el fichero", False, False),
        "Close the window": (*bundled().translate(["Close the window"]), True, False),
        "Quit": ("Salir", False, True),
    }
