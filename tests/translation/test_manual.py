"""The example that opens docs/translating.md does what the page says."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.helpers import ROOT
from tests.stubs import bundled
from tests.test_docs import blocks


def test_the_first_example_keeps_its_placeholder_and_uses_its_glossary(tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = blocks(ROOT / "docs" / "translating.md", "sh")[0]
    out = subprocess.check_output(
        ["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, encoding="utf-8"
    )
    first, record = out.splitlines()
    assert [first] == bundled().translate(["Where is the train station?"])
    assert re.search(r"\{name\}.*<b>terminal</b>", json.loads(record)["text"])
