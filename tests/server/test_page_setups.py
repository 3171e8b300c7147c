"""The page with several models, with a busy server, and with replicas behind the manual's nginx."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import requests

from dhaa_jax.server.models import InstalledModels
from dhaa_jax.storage.lookup import user_folder
from dhaa_jax.translation.pool import PipelinePool
from tests.helpers import ROOT
from tests.server.browsing import STATION, TEA, expect, translated
from tests.server.conftest import PATIENCE, eventually, serving, stub_model
from tests.server.test_files import numbered
from tests.stubs import install_stubs
from tests.test_docs import blocks

pytestmark = pytest.mark.browser

MANUAL = ROOT / "docs" / "server.md"
GERMAN, ENGLISH = "Wir trinken heute viel Tee.", "I really like tea."


def test_swapping_a_pair_through_english_and_a_model_that_is_removed(
    serve, visit, tmp_path, monkeypatch
):
    writers = {
        "de-en": lambda _: TEA,
        "es-en": lambda _: ENGLISH,
        "en-de": lambda _: "Ich mag Tee.",
    }
    install_stubs(tmp_path, monkeypatch, writers)
    page = visit(serve(installed=InstalledModels(PipelinePool("auto", 1))))
    page.choose("de", "es")
    page.source.fill(GERMAN)
    expect(page.translation).to_have_text(translated(TEA))
    expect(page.tab.get_by_label("Speed")).to_be_hidden()
    page.translation.locator(".sentence").click()
    option = page.tab.locator("#alternatives button").nth(1)
    wording = option.text_content()
    page.screenshot("pivot")
    option.click()

    page.button("Swap languages").click()
    expect(page.source).to_have_value(wording)
    expect(page.translation).to_have_text("Ich mag Tee.")
    page.tab.reload()
    expect(page.tab.get_by_label("Translate from")).to_have_value("es")
    page.button("Swap languages").click()
    expect(page.source).to_have_value(GERMAN)
    expect(page.translation).to_have_text(wording)

    (user_folder() / "de-en").rename(tmp_path / "removed")
    page.source.fill(f"{GERMAN} ")
    expect(page.alert("no longer translates German into Spanish")).to_be_visible()
    expect(page.tab.get_by_label("Translate from")).not_to_contain_text("German")
    expect(page.translation).not_to_be_empty()
    page.screenshot("removed")
    (tmp_path / "removed").rename(user_folder() / "de-en")
    page.tab.evaluate("dispatchEvent(new Event('focus'))")
    expect(page.translation).to_have_text(wording)
    expect(page.tab.get_by_role("alert")).to_have_count(0)


def test_a_busy_server_is_waited_for(serve, visit):
    begun, go_on = threading.Event(), threading.Event()
    model = stub_model("en", "es", lambda _: (begun.set(), go_on.wait(PATIENCE), "Hola.")[-1])
    page = visit(server := serve(model, capacity=1))
    with ThreadPoolExecutor() as others:
        try:
            others.submit(server.post, q="First.")
            assert begun.wait(PATIENCE)
            others.submit(server.post, q="Second.")
            eventually(lambda: server.service.short.queued)
            page.source.fill("Hello.")
            page.pick("a.txt", "Hello.")
            expect(page.alert("The server is busy")).to_be_in_viewport()
            expect(page.files).to_contain_text("Waiting for the server")
            expect(page.status).to_contain_text("Waiting for the server")
            page.screenshot("busy")
        finally:
            go_on.set()
    expect(page.translation).to_have_text("Hola.")
    assert page.download(page.files) == ("a.es.txt", "Hola.")
    expect(page.tab.get_by_role("alert")).to_have_count(0)


def test_a_file_is_done_again_if_the_server_is_stopped_meanwhile(visit):
    with serving() as (process, url):
        page = visit(SimpleNamespace(url=url))
        held = page.hold("translate_file")
        page.pick("a.txt", TEA)
        # As after any SIGTERM, the server answers, and has gone when the translation is fetched.
        answer = held(0).fetch()
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE) == 0
        held(0).fulfill(response=answer)
        expect(page.files).to_contain_text("Waiting for the server")
    with serving("--port", urlsplit(url).port):
        page.retry()
        held(1).continue_()
        assert page.download(page.files) == ("a.es.txt", translated(TEA))


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def nginx(folder, site, port):
    """nginx in one process that writes only to `folder`, with `site` inside its `http` block."""
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    paths = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    (config := folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}}"
        f"http {{ access_log off; {paths} {site} }}"
    )
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "this test needs nginx"
    with subprocess.Popen([program, "-p", folder, "-e", "stderr", "-c", config]) as process:
        try:
            eventually(lambda: is_listening(port) or process.poll() is not None)
            yield
        finally:
            process.terminate()


def test_the_manual_s_two_replicas_behind_nginx(visit, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    [site] = blocks(MANUAL, "nginx")
    site = site.replace("listen 8080", f"listen 127.0.0.1:{port}")
    commands = re.findall(r"dhaa serve en-es --port (\d+) (.*) &", MANUAL.read_text("utf-8"))
    with ExitStack() as stack:
        replicas = []
        for own_port, flags in commands:
            flags = flags.replace(":8080", f":{port}").replace("/var/tmp/dhaa", f"{tmp_path}/files")
            replicas.append(stack.enter_context(serving(*shlex.split(flags))))
            site = site.replace(f"127.0.0.1:{own_port};", f"{urlsplit(replicas[-1][1]).netloc};")
        stack.enter_context(nginx(tmp_path, site, port))
        page = visit(SimpleNamespace(url=f"http://mt.example:{port}/"))
        page.translate(TEA)
        # Requests go to the replicas in turn, so one fetches what the other has translated.
        page.pick("a.txt", STATION)
        assert page.download(page.files) == ("a.es.txt", translated(STATION))
        counts = [
            [
                f'dhaa_requests_total{{route="/{route}",status="200"}}' in metrics
                for route in ("translate_file", "download_file/{token}/{name}")
            ]
            for metrics in (requests.get(url + "metrics").text for _, url in replicas)
        ]
        assert sorted(counts) == [[False, True], [True, False]]

        page.pick("large.txt", numbered(40_000))  # which is over nginx's default limit of 1 MB
        expect(page.files.first).to_contain_text("%")
        page.screenshot("nginx")
        page.button("Remove large.txt").click()
        replicas[0][0].kill()
        page.translate(STATION)
        page.translate(TEA)
        replicas[1][0].kill()
        page.source.fill(STATION)
        expect(page.alert("The server is not answering")).to_be_visible()
