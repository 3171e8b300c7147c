"""What goes wrong in importing. tests/pretrained holds good imports to transformers."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.helpers import finish, spawn
from tests.training.test_starting import sentencepiece_file

CONFIG = {"model_type": "t5", "d_model": 8, "d_ff": 8, "num_heads": 2, "d_kv": 4, "num_layers": 1}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"config.json": None}, "has no config.json"),
        ({"config.json": '{"model_type": "bart"}'}, "a bart model; only Marian and T5"),
        ({"config.json": '{"model_'}, "config.json is cut off"),
        ({"spiece.model": None}, "has no spiece.model"),
        ({}, "has no model.safetensors or pytorch_model.bin"),
        ({"model.safetensors": "\x40\0\0\0\0\0\0\0{"}, "model.safetensors is cut off"),
        ({"model.safetensors": "\x02\0\0\0\0\0\0\0{}"}, "weights lack 'shared.weight'"),
        ({"pytorch_model.bin": "x"}, "pip install 'dhaa-jax[torch]'"),
        ({"model.safetensors.index.json": '{"weight_map": {"a": "../b"}}'}, "not a file's name"),
    ],
)
def test_a_bad_folder_gets_one_line_and_leaves_nothing(dhaa, tmp_path, monkeypatch, files, cause):
    monkeypatch.setitem(sys.modules, "torch", None)
    (folder := tmp_path / "model").mkdir()
    sentencepiece_file(folder / "spiece.model")
    for name, text in ({"config.json": json.dumps(CONFIG)} | files).items():
        (folder / name).unlink(missing_ok=True) if text is None else (folder / name).write_text(
            text
        )
    status, _, err = dhaa("import", folder, "--prefix", "x", "--out", tmp_path / "out")
    assert (status, err.count("\n"), cause in err) == (1, 1, True), err
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize("status", [404, 200])
def test_a_missing_model_or_a_cut_off_download_gets_one_line(tmp_path, monkeypatch, status):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            headers = {"X-Repo-Commit": "a" * 40, "ETag": '"e"', "Content-Length": "999"}
            for header in (headers if status == 200 else {"X-Error-Code": "RepoNotFound"}).items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"{}")

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        _, err = finish(spawn(["-m", "dhaa_jax", "import", "a/b", "--out", tmp_path / "out"]), 1)
        server.shutdown()
    assert err.startswith("error: a/b: could not ")
    assert (err.count("\n"), (tmp_path / "out").exists()) == (1, False)
