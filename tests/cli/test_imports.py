"""What a new process loads, and what importing leaves alone."""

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
dhaa_jax.corpus.readers.read_corpus(sys.argv[1])
assert before[0] == dict(os.environ)
assert all(jax.config.values[key] == value for key, value in before[1].items())
print(sorted({"tensorflow", "tensorflow_datasets"} & set(sys.modules)))
"""
    assert finish(spawn(["-c", script, trained / "test.jsonl"]))[0] == "[]\n"
