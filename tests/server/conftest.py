"""Servers on loopback. Most run in this process, which spares loading the model for each."""

import copy
import re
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

    def __init__(self, folder, models=None):
        self.folder, self.port, self._thread = folder, 0, None
        served = models or [ServedModel(bundled_pipeline(), "en", "es")]
        self.service = Service(Models(served), threads=1, capacity=200_000, latency=None)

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

    def start(*models, **access):
        started.append(Server(tmp_path / "files", list(models)).start(**access))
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
