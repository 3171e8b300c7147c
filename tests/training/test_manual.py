"""The shell examples in the pages on training and speed run, or at least have real flags."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from dhaa_jax.model.settings.loading import load_config, parse_overrides
from tests.cli.flag_tables import commands
from tests.helpers import ROOT

# Each page, with something that its first example prints.
PAGES = {
    "training.md": "chrf",
    "corpora.md": "Gracias.\tThank you.",
    "accelerators.md": "tokens/s",
    "performance.md": "sentences/s",
    "reference.md": "--minutes",
}
# Training takes a few steps only. With ample minutes, a slow machine is not refused.
SHORTENED = """
dhaa() {
    case "$*" in
        train*--minutes*) command dhaa "$@" --set train.max_steps=3 --minutes 60 \\
            --set model.width=48 --set model.encoder_layers=1 --set model.decoder_layers=1 ;;
        train*) command dhaa "$@" --set train.max_steps=3 ;;
        *) command dhaa "$@" ;;
    esac
}
"""


def examples(page):
    text = (ROOT / "docs" / page).read_text("utf-8")
    return re.findall(r"^```sh\n(.*?)```", text, re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_a_page_s_first_example_runs(page, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", SHORTENED + examples(page)[0]],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    assert PAGES[page].lower() in done.stdout.lower()


@pytest.mark.parametrize("page", PAGES)
def test_every_example_has_real_flags_and_settings(page):
    script, known = "".join(examples(page)).replace("\\\n", " "), commands()
    lines = re.findall(r"\b(dhaa (?:bench )?\w+)([^|<>'#\n]*)", script)
    assert lines
    for name, rest in lines:
        words = shlex.split(rest)
        flags = {"--help", *(flag for parameter in known[name].params for flag in parameter.opts)}
        assert {word for word in words if word.startswith("--")} <= flags
        if name == "dhaa train":
            load_config("tiny", parse_overrides(re.findall(r"--set (\S+)", rest)))
