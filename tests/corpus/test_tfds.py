import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec

import pytest
import tensorflow_datasets as tfds

from dhaa_jax import DhaaError, DhaaWarning
from dhaa_jax.data.corpus.readers import read_corpus, tatoeba
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.data.corpus.splits import split_corpus
from dhaa_jax.model.settings.schema import DataConfig
from tests.helpers import finish, spawn

PAIRS = demo_pairs(30)
PARTS = {"train": PAIRS[:20], "validation": PAIRS[20:24], "test": PAIRS[24:]}


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    return tmp_path / "tfds"


class ToyTranslate(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = tfds.features.Translation(["en", "es"])
        return tfds.core.DatasetInfo(builder=self, features=features, supervised_keys=("es", "en"))

    def _split_generators(self, dl_manager):
        return {name: self._generate_examples(pairs) for name, pairs in PARTS.items()}

    def _generate_examples(self, pairs):
        return enumerate({"en": source, "es": target} for source, target in pairs)


class ToyTalks(ToyTranslate):
    def _info(self):
        texts = tfds.features.TranslationVariableLanguages(["en", "es", "fr"])
        features = tfds.features.FeaturesDict({"translations": texts})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _generate_examples(self, pairs):
        return enumerate({"translations": {"en": s, "es": t, "fr": "Oui."}} for s, t in pairs)


@pytest.mark.parametrize("name", ["toy_translate", "toy_talks"])
def test_a_set_is_prepared_and_keeps_its_own_splits(name):
    splits = split_corpus(read_corpus(f"tfds:{name}", ("en", "es")), DataConfig()).pairs
    assert [sorted(part) for part in splits.values()] == [sorted(p) for p in PARTS.values()]


def test_a_prepared_set_is_read_without_its_code_or_tensorflow():
    ToyTranslate(file_format="array_record").download_and_prepare()
    assert find_spec("tensorflow") is None
    out, _ = finish(spawn(["-m", "dhaa_jax", "data", "tfds:toy_translate", "--print"]))
    assert sorted(out.splitlines()) == sorted(f"{target}\t{source}" for source, target in PAIRS)


@pytest.mark.parametrize(
    ("spec", "message"),
    [("tfds:no_such_set", "no such data set"), ("tfds:a:b", "remote index"), ("tatoeba:x", "spa")],
)
def test_an_unknown_name_is_refused_with_no_look_up(spec, message):
    with pytest.raises(DhaaError, match=message):
        read_corpus(spec)


def archive():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as file:
        file.writestr("spa-eng/_about.txt", "About")
        file.writestr("spa-eng/spa.txt", "".join(f"{s}\t{t}\n" for s, t in PAIRS))
    return data.getvalue()


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.asked.append(self.path)
            status, body = self.server.reply
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.reply = [], (200, archive())
        monkeypatch.setenv("DHAA_TATOEBA_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setitem(tatoeba.CORPORA, "spa", ("es", len(PAIRS)))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_tatoeba_is_downloaded_once_with_progress_and_keeps_its_order(server, capsys):
    seen = []
    assert read_corpus("tatoeba:spa", progress=lambda *call: seen.append(call)).pairs == PAIRS
    assert ("downloading bytes", len(archive()), len(archive())) in seen
    assert read_corpus("tatoeba:spa", ("es", "en")).pairs == [(t, s) for s, t in PAIRS]
    assert server.asked == ["/spa-eng.zip"]
    assert capsys.readouterr().out == ""


def test_a_wrong_pair_count_is_reported(server):
    with pytest.warns(DhaaWarning, match="30 pairs, not the 167,130"):
        read_corpus("tatoeba:fra")


@pytest.mark.parametrize(
    "reply",
    [(404, b""), (200, b"<html>Sign in</html>"), (200, archive().replace(b"The", b"Thy"))],
    ids=["missing", "page", "damaged"],
)
def test_a_dead_download_names_the_local_route_and_leaves_no_cache(server, reply, data_dir):
    server.reply = reply
    with pytest.raises(DhaaError, match=r"spa-eng\.zip.*give its path as --data"):
        read_corpus("tatoeba:spa")
    assert not list(data_dir.glob("dhaa_tatoeba/spa/*"))
    server.reply = 200, archive()
    assert read_corpus("tatoeba:spa").pairs == PAIRS


def test_a_catalogued_set_is_refused_before_its_download_with_the_steps():
    with pytest.raises(DhaaError, match=r"pip install tensorflow .*apache-beam.*tfds build wmt17"):
        read_corpus("tfds:wmt17_translate/de-en")


def test_tatoeba_needs_no_array_record(server):
    script = """
import sys
sys.modules["array_record"] = None
from dhaa_jax.data.corpus.readers import read_corpus
print(list(read_corpus("tatoeba:spa").pairs))
"""
    assert finish(spawn(["-X", "utf8", "-c", script]))[0] == f"{PAIRS}\n"
