"""The library and the command as guests of a process and of a machine."""

import asyncio
import os

import pytest

from dhaa_jax import Translator
from dhaa_jax.training.evaluation.scores import tokeniser_for
from tests.helpers import ROOT, finish, spawn


@pytest.mark.slow
def test_a_forked_child_is_advised_to_spawn(trained):
    script = """
import os, sys, warnings
from dhaa_jax import DhaaError, Translator
warnings.simplefilter("ignore")
translator = Translator.load(sys.argv[1], engine="jax")
if os.fork():
    sys.exit(os.wait()[1])
for use in (lambda: translator.translate(["Hi."]), lambda: Translator.load("en-es", engine="jax")):
    try:
        use()
    except DhaaError as error:
        print(error, flush=True)
os._exit(0)
"""
    assert finish(spawn(["-c", script, trained]))[0].count("'spawn'") == 2


def test_opening_an_orbax_model_leaves_the_callers_event_loop():
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    try:
        Translator.load(ROOT / "tests" / "fixtures" / "format-2")
        assert asyncio.get_event_loop() is loop
    finally:
        asyncio.set_event_loop(None)
        loop.close()


@pytest.mark.slow
def test_a_cut_off_entry_in_the_compilation_cache_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    script = "from dhaa_jax.cli.process import tune; tune(); import jax; jax.jit(abs)(-1)"
    finish(spawn(["-c", script]))
    [entry] = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:50])
    assert "cache" not in finish(spawn(["-c", script]))[1]
    assert entry.stat().st_size > 50


@pytest.mark.parametrize("has_gpu_back_end", [True, False])
def test_xla_knows_the_flag_for_gpus_and_a_user_s_own_flags_come_last(
    has_gpu_back_end, monkeypatch
):
    own = "--xla_gpu_enable_triton_gemm=true"
    monkeypatch.setenv("XLA_FLAGS", own)
    script = f"""
import os
from dhaa_jax.cli import process
process.find_spec = lambda name: {has_gpu_back_end}
process.tune(cache=False)
import jax
print(jax.jit(abs)(-1), os.environ["XLA_FLAGS"])"""
    result, *flags = finish(spawn(["-c", script]))[0].split()
    assert (result, flags[-1], len(flags)) == ("1", own, 1 + has_gpu_back_end)


@pytest.mark.parametrize(
    ("texts", "options", "kind", "message"),
    [
        (["Hi.", None], {}, TypeError, r"texts\[1\] is a NoneType"),
        (["Hi.", "", "\ud800"], {}, UnicodeError, r"texts\[2\] holds half of a surrogate"),
        (["Hi."], {"budget": "0.5"}, TypeError, "budget must be a number, not a str"),
    ],
)
def test_a_bad_item_is_named(translator, texts, options, kind, message):
    with pytest.raises(kind, match=message):
        translator.translate(texts, **options)


def test_tibetan_is_scored_by_characters():
    assert tokeniser_for(["ང་ཁྱེད་རང་ལ་དགའ་པོ་ཡོད།"]) == "char"
