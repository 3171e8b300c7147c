"""The shell examples that open the manual's pages on the layer and on the study."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.helpers import ROOT
from tests.test_docs import blocks


@pytest.mark.slow
def test_the_layer_s_benchmark_has_the_rows_that_the_page_explains(dhaa):
    page = ROOT / "docs" / "library.md"
    status, out, _ = dhaa(*shlex.split(blocks(page, "sh")[0])[1:])
    header, _, *rows = (re.split(r" *\| *", row) for row in re.findall(r"^\|.*", out, re.MULTILINE))
    assert (status, len(rows), "relative time" in header) == (0, 8, True)
    for row in rows:
        assert f"\n| {row[header.index('layer')]} | " in page.read_text("utf-8")


@pytest.mark.slow
def test_the_small_study_judges_the_paper_s_claims(dhaa, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = blocks(ROOT / "docs" / "results.md", "sh")[0]
    file, text, command = re.fullmatch(r"cat > (\S+) <<'END'\n(.*)END\n(.*)", script, re.S).groups()
    Path(file).write_text(text)
    assert dhaa(*shlex.split(command)[1:])[0] == 0
    static, dynamic = json.loads(Path("runs/small/results.json").read_text())
    assert dynamic["head_share"] < static["head_share"] == 1
    assert "| dhaa-encoder | higher BLEU |" in Path("runs/small/report.md").read_text("utf-8")
