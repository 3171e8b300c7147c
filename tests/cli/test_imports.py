"""What a new process loads, and what importing leaves alone."""

import sys

import pytest

from tests.helpers import finish, spawn

LOADED = """
import runpy, sys
code, *sys.argv = sys.argv[1:]
try:
    exec(code)
except SystemExit as ended:
    assert not ended.code
print(sorted({"jax", "flax", "orbax"} & set(sys.modules)))
"""
OPEN = "from dhaa_jax.storage.lookup import open_model; open_model(sys.argv[0])"
COMMAND = "runpy.run_module('dhaa_jax')"


@pytest.mark.parametrize(
    "arguments",
    [
        ["from dhaa_jax import Translator", ""],
        [OPEN, "en-es"],
        [OPEN, "RUN"],
        [COMMAND, "dhaa", "--help"],
        [COMMAND, "dhaa", "translate", "RUN", "--json", "--engine", "native"],
        ["from dhaa_jax import Translator; Translator.load('en-es').translate(['Go.'])", ""],
        [COMMAND, "dhaa", "data", "demo:"],
        [COMMAND, "dhaa", "export", "RUN", "--format", "dhaa", "--out", "new"],
    ],
)
def test_no_jax_is_imported(arguments, trained, tmp_path):
    arguments = [trained if word == "RUN" else word for word in arguments]
    out, _ = finish(spawn(["-c", LOADED, *arguments], cwd=tmp_path))
    assert out.splitlines()[-1] == "[]"


@pytest.mark.slow
def test_importing_changes_no_setting_and_reading_a_file_loads_no_tfds(trained):
    script = """
import os, sys, jax
before = dict(os.environ), dict(jax.config.values)
from dhaa_jax import *
import dhaa_jax.cli.main, dhaa_jax.training.run
dhaa_jax.data.corpus.readers.read_corpus(sys.argv[1])
assert before[0] == dict(os.environ)
assert all(jax.config.values[key] == value for key, value in before[1].items())
print(sorted({"tensorflow", "tensorflow_datasets"} & set(sys.modules)))
"""
    assert finish(spawn(["-c", script, trained / "test.jsonl"]))[0] == "[]\n"


# All that a line of text may load beyond the standard library. Each costs time at every start.
NEEDED = (
    "_dhaa_native click dhaa_jax msgspec numpy platformdirs safetensors sentencepiece sentencex"
)
IMPORTED = """
import sys
before = set(sys.modules)
from dhaa_jax.cli.main import main
try:
    main(["translate", "en-es"])
finally:
    print(*(name for name in sys.modules.keys() - before if hasattr(sys.modules[name], "__file__")))
"""


def test_translating_a_line_loads_only_what_it_needs():
    process = spawn(["-c", IMPORTED])
    process.stdin.write("Tom has 3 cats, and I like the <b>red</b> house.\n")
    modules = set(finish(process)[0].splitlines()[-1].split())
    packages = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    assert packages - {"typing_extensions"} == set(NEEDED.split())
    unneeded = "config", "convert", "corpus", "documents", "evaluation", "pulling", "server"
    assert not modules & {"asyncio", "ssl", *(f"dhaa_jax.{name}" for name in unneeded)}
