"""What goes wrong in importing. tests/pretrained holds good imports to transformers."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dhaa_jax import DhaaError
from dhaa_jax.storage.convert.families import stated_languages, target_token
from dhaa_jax.storage.convert.hub import Repository
from tests.convert.test_pytorch_file import legacy_file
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
        ({"pytorch_model.bin": "x"}, "pytorch_model.bin is cut off or damaged"),
        ({"model.safetensors.index.json": '{"weight_map": {"a": "../b"}}'}, "not a file's name"),
    ],
)
def test_a_bad_folder_gets_one_line_and_leaves_nothing(dhaa, tmp_path, files, cause):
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


@pytest.mark.parametrize(
    ("source", "target", "languages"),
    [
        ("de", "en", ("de", "en")),
        ("zho", "eng", ("zh", "en")),
        ("en", "ROMANCE", None),
        ("mul", "eng", None),
        ("eng", "roa", None),
        ("fr+fr_BE+wa", "en", None),
        (None, "en", None),
    ],
)
def test_languages_come_from_the_tokeniser_s_config(tmp_path, source, target, languages):
    config = {"source_lang": source, "target_lang": target}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert stated_languages(Repository(str(tmp_path))) == languages


def test_a_model_with_several_targets_gets_the_token_for_the_one_that_is_pulled(tmp_path):
    pieces = ["</s>", ">><<", ">>cmn_Hans<<", ">>cmn_Hant<<", ">>yue<<", ">>ara<<", ">>ara_Latn<<"]
    (tmp_path / "vocab.json").write_text(json.dumps({p: i for i, p in enumerate(pieces)}))
    found = [target_token(Repository(str(tmp_path)), tag) for tag in ("zh", "zh-Hant", "ar", "de")]
    assert found == [">>cmn_Hans<<", ">>cmn_Hant<<", ">>ara<<", ""]


def test_offline_a_file_that_the_cache_lacks_is_taken_to_be_absent(tmp_path, monkeypatch):
    from huggingface_hub import constants

    cached = tmp_path / "models--a--b"
    (snapshot := cached / "snapshots" / ("c" * 40)).mkdir(parents=True)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text("c" * 40)
    (snapshot / "config.json").write_text("{}")
    (snapshot / "pytorch_model.bin").write_bytes(legacy_file())
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    repository = Repository("a/b")
    assert (repository.json("config.json"), list(repository.tensors())) == ({}, ["w"])
    assert repository.origin().revision == "c" * 40
    with pytest.raises(DhaaError, match=r"could not get vocab\.json from the hub"):
        repository.path("vocab.json")
