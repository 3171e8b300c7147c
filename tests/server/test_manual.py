"""The opening example of docs/server.md does what the page says."""

import json
import shlex
import shutil
import subprocess

import pytest

from tests.helpers import ROOT
from tests.server.conftest import PATIENCE, serving
from tests.stubs import bundled
from tests.test_docs import blocks


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_opening_example_is_answered():
    start, request, *_ = blocks(ROOT / "docs" / "server.md", "sh")
    assert start == "dhaa serve en-es --port 5000\n"  # `serving` runs this, on a free port.
    with serving() as (_, url):
        command = [*shlex.split(request.replace("http://127.0.0.1:5000/", url)), "--noproxy", "*"]
        printed = subprocess.run(command, capture_output=True, check=True, timeout=PATIENCE).stdout
    answer = json.loads(printed)
    assert answer.keys() == {"translatedText", "confidence", "flags", "speed"}
    assert [answer["translatedText"]] == bundled().translate(["I like tea."])
