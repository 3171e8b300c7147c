"""Choosing an engine, and the native one among threads, forks and signals."""

import signal
import sys
import threading
from itertools import product

import jax
import pytest

from dhaa_jax import DhaaError, Translator
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.translation.pipeline import Pipeline
from tests.helpers import finish, spawn
from tests.translation.test_quality_gate import SOURCES as GATE

pytest.importorskip("_dhaa_native")

LINES = [f"{a} {b[: n % 40]}" for n, (a, b) in enumerate(product(GATE[:12], repeat=2))]


def test_the_result_does_not_depend_on_the_number_of_threads():
    lines = ["", *LINES, "and then " * 90, " "]
    one, *others = (
        Translator.load("en-es", threads=n).records(lines, budget=0.6) for n in (1, 2, 7)
    )
    assert others == [one, one]
    assert [i for i, record in enumerate(one) if record["notices"]] == [len(lines) - 2]


def test_int8_seldom_changes_the_bundled_model_s_translation():
    sources = GATE[:12]
    ours, reference = (
        Translator.load("en-es", engine=e).records(sources) for e in ("native", "jax")
    )
    same = [(a, b) for a, b in zip(ours, reference, strict=True) if a["text"] == b["text"]]
    assert len(same) >= len(sources) - 2
    assert all(a["score"] == pytest.approx(b["score"], abs=0.03) for a, b in same)


FORK = """
import multiprocessing, threading
from dhaa_jax import Translator
translator, lines = Translator.load("en-es", threads=2), ["Where is the train station?"] * 300
expected = translator.translate(lines)
def work(_):
    return translator.translate(lines) == expected == Translator.load("en-es").translate(lines)
busy = threading.Thread(target=translator.translate, args=(lines * 10,))
busy.start()
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(work, range(2)))
"""


def test_a_child_that_is_forked_in_the_middle_of_a_call_translates():
    assert finish(spawn(["-W", "ignore", "-c", FORK]))[0] == "[True, True]\n"


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "text",
    [" ".join(LINES * 100), "Go. " + "the cat and a dog " * 20_000],
    ids=["sentences", "one"],
)
def test_ctrl_c_waits_only_for_the_chunks_that_have_begun(threads, text, monkeypatch):
    pipeline, calls = Pipeline.load("en-es", threads=threads), []
    search = pipeline.engine.search

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 4:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return search(*arguments)

    monkeypatch.setattr(pipeline.engine, "search", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Translator(pipeline).translate([text])
    assert len(calls) <= 4 + 3 * threads


DAEMON = """
import itertools, threading, time
from dhaa_jax import Translator
calls = map(Translator.load("en-es").translate, itertools.repeat(["Where is the train station?"]))
threading.Thread(target=all, args=(calls,), daemon=True).start()
time.sleep(0.2)
"""


def test_python_exits_cleanly_while_a_daemon_thread_translates():
    assert finish(spawn(["-c", DAEMON])) == ("", "")


def test_the_command_exits_130_on_ctrl_c(tmp_path):
    (tmp_path / "in.txt").write_text("\n".join(LINES * 5000))
    process = spawn(["-m", "dhaa_jax", "translate", "en-es", tmp_path / "in.txt", "--beam", 1])
    assert process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert finish(process, 130)[0].count("\n") < 100_000


def test_without_the_extension_jax_serves_with_one_line(dhaa, trained, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "_dhaa_native", None)
    ((source, target),) = demo_pairs(1)
    (tmp_path / "in.txt").write_text(source)
    status, out, err = dhaa("translate", trained, tmp_path / "in.txt", "--beam", 1)
    assert (status, out, err.count("\n")) == (0, f"{target}\n", 1)
    assert "native engine is not built" in err
    with pytest.raises(DhaaError, match="not built"):
        Translator.load(trained, engine="native")


@pytest.mark.parametrize(("backend", "expected"), [("gpu", "jax"), ("cpu", "native")])
def test_auto_asks_jax_where_a_plug_in_is_installed(
    trained, tmp_path, monkeypatch, backend, expected
):
    jax.devices()
    (tmp_path / "jax_plugins").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("JAX_PLATFORMS")
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    assert Pipeline.load(trained).engine.name == expected


@pytest.mark.parametrize("options", [{"engine": "fast"}, {"threads": 0}, {"threads": 1.5}])
def test_an_impossible_engine_is_refused(options):
    with pytest.raises(DhaaError, match=f"{next(iter(options))} must be"):
        Translator.load("en-es", **options)
