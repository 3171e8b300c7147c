"""A loopback server in the shapes of Firefox's bucket and of the Hub, and a folder for models."""

import gzip
import hashlib
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

from dhaa_jax.translation.pulling import installing
from tests.engines.random_models import random_model
from tests.stubs import bundled_pipeline

COMMIT = "c" * 40


class Handler(BaseHTTPRequestHandler):
    """A file's content is bytes, a status, or a function that answers in any other way."""

    def do_GET(self):
        self.server.asked.append(self.path)
        content = self.server.files.get(self.path.replace(COMMIT, "main"), 404)
        if callable(content):
            content(self)
            return
        status, body = (content, b"") if isinstance(content, int) else (200, content)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", self.server.etag or hashlib.sha256(body).hexdigest())
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Mirror(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.asked, self.etag = f"http://127.0.0.1:{self.server_port}", [], None
        self.models = {}
        self.files = {"/db/models.json": self._send_registry}

    def _send_registry(self, handler):
        handler.send_response(200)
        handler.end_headers()
        registry = {"baseUrl": f"{self.url}/original", "models": self.models}
        handler.wfile.write(json.dumps(registry).encode())

    def publish(self, pair, model=b"weights", vocabularies=None, **fields):
        """Add a model to the registry, and return its entry."""
        source, target = pair.split("-")
        entry = {"architecture": "tiny", "releaseStatus": "Release", "files": {}} | fields
        entry |= {"sourceLanguage": source, "targetLanguage": target}
        for role, content in {"model": model, **(vocabularies or {"vocab": b"pieces"})}.items():
            entry["files"][role] = {"path": (path := f"{pair}/{entry['architecture']}/{role}.gz")}
            self.files[f"/{path}"] = gzip.compress(content, 1)
        sha256 = hashlib.sha256(model).hexdigest()
        entry["files"]["model"] |= {"uncompressedSize": len(model), "uncompressedHash": sha256}
        self.models.setdefault(pair, []).append(entry)
        return entry

    def publish_on_hub(self, repository, *names, card=b""):
        files = dict.fromkeys(("config.json", *names), b"{}") | {"README.md": card}
        self.files |= {f"/{repository}/resolve/main/{name}": data for name, data in files.items()}


@pytest.fixture(autouse=True)
def mirror(monkeypatch):
    with Mirror() as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        monkeypatch.setenv("DHAA_MIRROR", server.url + "/")
        # The Hub's client reads its environment once, when it is imported.
        address = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The folder of the user's models."""
    monkeypatch.setenv("DHAA_MODELS", str(tmp_path / "my models"))
    return tmp_path / "my models"


@pytest.fixture
def imports(monkeypatch):
    """Make any files import as one small model, and pass the probes. Lists those files."""
    seen, bundled = [], bundled_pipeline().model
    small = random_model(vocab_size=bundled.spec.vocab_size)
    model = replace(small, vocabulary=bundled.vocabulary, provenance=bundled.provenance)

    def import_model(repository, prefix, languages):
        folder = Path(repository.name)
        seen.append({file.name: file.read_bytes() for file in folder.iterdir()})
        return replace(model, languages=type(model.languages)(languages, languages[0]))

    monkeypatch.setattr(installing, "import_model", import_model)
    monkeypatch.setattr(installing, "check_translates", lambda *_: None)
    return seen
