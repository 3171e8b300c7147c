"""The manual's code runs, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import dhaa_jax
from tests.helpers import ROOT

PAGES = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^ *```(?:{language})\n(.*?)```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


def test_the_manual_names_the_public_api():
    manual = (ROOT / "docs" / "library.md").read_text("utf-8")
    methods = [name for name in vars(dhaa_jax.Translator) if not name.startswith("_")]
    for name in (*dhaa_jax.__all__, *methods):
        assert f"`{name}" in manual


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "py|python")], ids=lambda p: p.name)
@pytest.mark.slow
def test_every_python_example_runs_and_prints_what_it_says(
    page, dhaa, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks(page, "py|python"))
    if "ctranslate2" in code:
        assert dhaa("export", "en-es", "--out", "DIR")[0] == 0
    exec(code, {})
    promised = re.findall(r"print\(.*\)  # (.*)", code)
    assert capfd.readouterr().out.splitlines() == promised != []


@pytest.mark.slow
def test_the_tutorial_s_commands_lead_to_a_shared_model(tmp_path):
    script = "\n".join(blocks(ROOT / "docs" / "tutorial.md", "sh"))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    (promised,) = blocks(ROOT / "docs" / "tutorial.md", "text")
    assert done.stdout.endswith(promised)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
