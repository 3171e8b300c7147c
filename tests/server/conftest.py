"""Servers on loopback. Most run in this process, which spares loading the model for each."""

import copy
import re
import shutil
import threading
import time
from contextlib import contextmanager

import pytest
import requests

from dhaa_jax.server.access import Access
from dhaa_jax.server.app import make_app
from dhaa_jax.server.downloads import Downloads
from dhaa_jax.server.listener import listen, make_server
from dhaa_jax.server.models import Models, ServedModel, language_code
from dhaa_jax.server.service import Service
from tests.helpers import spawn
from tests.stubs import Writer, bundled_pipeline

# Without Playwright, looking for doctests in it would leave it half imported.
collect_ignore = ["browsing.py"]

KEY = "a-key"
PATIENCE = 60  # seconds, after which a test fails rather than hangs


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def stub_model(source, target, write=None):
    """A served model whose engine calls `write`, and by default writes its two languages."""
    pipeline = copy.copy(bundled_pipeline())
    write = write or (lambda _: f"From {source.lower()} to {target.lower()}.")
    pipeline.engine = Writer(pipeline.model.vocabulary, write)
    return ServedModel(pipeline, language_code(source), language_code(target))


class Server:
    """The application and Uvicorn on a thread. After `stop`, `start` takes the same port again."""

    def __init__(self, folder, models=None, installed=None, capacity=200_000):
        self.folder, self.port, self._thread = folder, 0, None
        named = Models(models or [ServedModel(bundled_pipeline(), "en", "es")])
        self.service = Service(installed or (lambda: named), 1, capacity, latency=None)

    def start(self, keys=(), origins=()):
        listener = listen("127.0.0.1", self.port)
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/"
        app = make_app(self.service, Downloads(self.folder), Access(keys, origins))
        self.uvicorn = make_server(app)
        self._thread = threading.Thread(target=self.uvicorn.run, args=([listener],), daemon=True)
        self._thread.start()
        eventually(lambda: self.uvicorn.started)
        return self

    def stop(self):
        self.uvicorn.should_exit = True
        self._thread.join(PATIENCE)
        assert not self._thread.is_alive()

    def post(self, route="translate", headers=None, **fields):
        fields = {"source": "en", "target": "es", "api_key": KEY} | fields
        return requests.post(self.url + route, json=fields, headers=headers, timeout=PATIENCE)

    def upload(self, name, content, **fields):
        fields = {"source": "en", "target": "es", "api_key": KEY} | fields
        files = {"file": (name, content)}
        return requests.post(self.url + "translate_file", fields, files=files, timeout=PATIENCE)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The bundled model, with keys and with one other site that may call it."""
    running = Server(tmp_path_factory.mktemp("files"))
    yield running.start(["other", KEY], ["https://app.example"])
    running.stop()


@pytest.fixture
def serve(tmp_path):
    """A function that starts a server with the given models, by default the bundled one."""
    started = []

    def start(*models, installed=None, capacity=200_000, **access):
        running = Server(tmp_path / "files", list(models), installed, capacity)
        started.append(running.start(**access))
        return started[-1]

    yield start
    for running in started:
        running.stop()


@contextmanager
def serving(*arguments):
    """`dhaa serve` in a process of its own: that process, and its address with a final slash."""
    process = spawn(["-m", "dhaa_jax", "serve", "en-es", "--port", 0, *arguments])
    try:
        line = process.stderr.readline()
        yield process, re.fullmatch(r"Serving at (http://127.0.0.1:\d+/)\n", line)[1]
    finally:
        process.kill()
        process.communicate()


@pytest.fixture(scope="module")
def browser():
    from tests.server.browsing import playwright

    # No name but the proxy's resolves, so the browser reaches the tests' servers alone.
    flags = [
        "--host-resolver-rules=MAP mt.example 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--no-proxy-server",
        "--disable-background-networking",
    ]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def visit(serve, browser):
    """Opens the page, and checks at the end that it raised no error and called no other site."""
    from tests.server.browsing import Page

    pages = []

    def open_page(server, **options):
        pages.append(Page(browser, server, **options))
        return pages[-1]

    yield open_page
    for page in pages:
        page.context.close()
        assert page.faults == []
        assert all(url.removeprefix("blob:").startswith(page.url) for url in page.asked)
