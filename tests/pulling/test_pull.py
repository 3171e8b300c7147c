"""`dhaa pull` and `dhaa models`, against a mirror on loopback."""

import gzip
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dhaa_jax import DhaaError
from dhaa_jax.model.matrices import Int8Matrix
from dhaa_jax.storage.lookup import BUNDLED, find_model, open_model
from dhaa_jax.translation.pulling import download, installing, sources
from dhaa_jax.translation.pulling.choosing import choose_offers

MARIAN = "vocab.json", "source.spm", "target.spm", "pytorch_model.bin"
MODEL = "/de-en/tiny/model.gz"


def kept(home):
    return sorted(path.name for path in home.glob("*") if path.name != ".lock")


def test_a_model_is_pulled_listed_preferred_and_removed(dhaa, mirror, imports, home):
    mirror.publish("en-es", b"w" * 2_000_000, metrics={"flores200-plus": {"bleu": 27.4}})
    status, _, err = dhaa("pull", "EN-ES")
    assert status == 0
    assert "2 MB, licence MPL-2.0, published bleu 27.4 on flores200-plus" in err
    assert sorted(imports[0]) == ["model.enes.intgemm.alphas.bin", "vocab.enes.spm"]
    assert (find_model("en-es"), kept(home)) == (home / "en-es", ["en-es"])
    assert open_model("en-es").provenance.origin.licence == "MPL-2.0"
    assert dhaa("models")[1].splitlines()[1].split()[:2] == ["en-es", "firefox"]
    assert ("Already installed" in dhaa("pull", "en-es")[2], len(imports)) == (True, 1)
    assert dhaa("models", "--remove", "en-es")[0] == 0
    assert (find_model("en-es"), kept(home)) == (BUNDLED / "en-es", [])
    assert "is bundled" in dhaa("models", "--remove", "en-es")[2]


def test_a_pull_stores_int8_unless_it_is_asked_otherwise(dhaa, mirror, imports):
    mirror.publish("de-en")
    for flags, is_int8, downloads in (
        ((), True, 1),
        (("--quantization", "float32"), False, 2),
        ((), False, 2),
        (("--quantization", "int8"), True, 3),
    ):
        assert dhaa("pull", "de-en", *flags)[0] == 0
        stored = open_model("de-en").stored_weights.embedding
        assert (isinstance(stored, Int8Matrix), len(imports)) == (is_int8, downloads)


def test_the_best_released_model_is_taken_and_bad_entries_are_passed_over(dhaa, mirror, imports):
    two = {"srcVocab": b"s", "trgVocab": b"t"}
    mirror.publish("en-zh_hant", b"nightly", architecture="base", releaseStatus=None)
    mirror.publish("en-zh_hant", b"best", two, architecture="base-memory")
    mirror.publish("en-zh_hant", b"tiny")
    mirror.models["en-zh_hant"] += [None, {"architecture": 3}]
    mirror.publish("de-en")["sourceLanguage"] = "../../de"
    del mirror.publish("fr-en")["files"]["model"]["uncompressedHash"]
    assert [row.split()[0] for row in dhaa("models", "--available")[1].splitlines()] == [
        "pair",
        "en-zh_hant",
    ]
    assert dhaa("pull", "en-zh-Hant")[0] == 0
    assert sorted(imports[0].values()) == [b"best", b"s", b"t"]
    assert open_model("en-zh-Hant").languages.names == ("en", "zh-Hant")


def test_a_path_in_the_registry_names_no_file_here(dhaa, mirror, imports, tmp_path):
    mirror.publish("de-en")["files"]["vocab"]["path"] = "../../../out side.gz"
    mirror.files["/../../../out%20side.gz"] = gzip.compress(b"v")
    assert dhaa("pull", "de-en")[0] == 0
    assert (imports[0]["vocab.deen.spm"], kept(tmp_path)) == (b"v", ["my models"])


def test_without_a_mirror_the_registry_names_the_files_address(mirror, monkeypatch):
    monkeypatch.setattr(sources, "FIREFOX_URL", mirror.url)
    monkeypatch.delenv("DHAA_MIRROR")
    mirror.publish("de-en")
    mirror.files[f"/original{MODEL}"] = b"x"
    assert list(choose_offers(("de", "en"))[0].files[0].chunks()) == [b"x"]
    with pytest.raises(DhaaError, match="not an http or https address"):
        list(download.http_chunks(BUNDLED.as_uri()))


@pytest.mark.parametrize(
    ("path", "content", "cause"),
    [
        ("/db/models.json", 503, "503"),
        ("/db/models.json", b"<html>Sign in", "is not a registry"),
        (MODEL, 404, "404"),
        (MODEL, gzip.compress(b"Weights"), "does not have its published hash"),
        (MODEL, gzip.compress(b"weight"), "arrived cut off"),
        (MODEL, gzip.compress(b"weights")[:-9], "cut off or damaged"),
        (MODEL, gzip.compress(bytes(10**5)), "larger than the 7 bytes"),
        (MODEL, bytes(10**5), "larger than the"),
    ],
    ids=range(8),
)
def test_a_failure_gets_one_line_that_names_the_other_sources(
    dhaa, mirror, imports, home, path, content, cause
):
    mirror.publish("de-en")
    mirror.files[path] = content
    status, _, err = dhaa("pull", "de-en")
    last = err.splitlines()[-1]
    assert (status, last[:15], kept(home), imports) == (1, "error: firefox:", [], [])
    assert (cause in last, last.endswith("dhaa pull de-en --from opus-mt")) == (True, True), last


def test_silence_slowness_and_a_huge_size_are_refused(dhaa, mirror, monkeypatch):
    entry, ended = mirror.publish("de-en"), threading.Event()
    mirror.files[MODEL] = lambda _: ended.wait(30)
    offers = choose_offers(("de", "en"))
    with monkeypatch.context() as patch:
        patch.setattr(download, "TIMEOUT", 0.05)
        with pytest.raises(DhaaError, match="timed out"):
            installing.install(offers, print)
        ended.set()
        patch.setattr(download, "TIMEOUT", -1)
        with pytest.raises(DhaaError, match="too slowly"):
            list(download.bounded(iter([b"x"]), "it", 9))
    entry["files"]["model"]["uncompressedSize"] = 2**40
    assert "over the limit" in dhaa("pull", "de-en")[2]
    assert mirror.asked.count(MODEL) <= 1


def test_a_newer_or_damaged_model_is_replaced_but_only_by_a_whole_one(dhaa, mirror, imports, home):
    mirror.publish("de-en")
    dhaa("pull", "de-en")
    before = open_model("de-en").provenance.origin
    mirror.publish("de-en", b"newer", architecture="base")
    vocabulary = mirror.files.pop("/de-en/base/vocab.gz")
    assert (dhaa("pull", "de-en")[0], open_model("de-en").provenance.origin) == (1, before)
    mirror.files["/de-en/base/vocab.gz"] = vocabulary
    for _ in range(2):
        assert "Installed in" in dhaa("pull", "de-en")[2]
        assert open_model("de-en").provenance.origin != before
        (home / "de-en" / "vocab.model").write_text("damaged")


def test_a_folder_that_was_not_pulled_is_never_replaced_or_removed(dhaa, mirror, imports, home):
    mirror.publish("de-en")
    assert dhaa("export", "en-es", "--format", "dhaa", "--out", home / "de-en")[0] == 0
    for arguments in ("pull de-en", "models --remove de-en"):
        assert "was not pulled" in dhaa(*arguments.split())[2]
    for name in ("..", ".", "", "../my models/de-en"):
        assert "is not installed" in dhaa("models", "--remove", name)[2]
    assert (kept(home), imports) == (["de-en"], [])


def test_of_two_pulls_at_once_one_downloads_and_leftovers_are_removed(mirror, imports, home):
    mirror.publish("de-en")
    (home / ".pulling-killed" / "de-en").mkdir(parents=True)
    offers, waiting = choose_offers(("de", "en")), threading.Event()

    def report(message):
        if "Waiting" in message:
            waiting.set()
        assert waiting.wait(30)

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: installing.install(offers, report), range(2)))
    assert (sorted(map(len, results)), kept(home), len(imports)) == ([0, 1], ["de-en"], 1)


def test_a_pair_with_no_model_is_pulled_as_two_or_not_at_all(dhaa, mirror, imports, home):
    mirror.publish("de-en")
    assert "no model for de-fr, nor en-fr" in dhaa("pull", "de-fr")[2]
    mirror.publish("en-fr")
    vocabulary = mirror.files.pop("/en-fr/tiny/vocab.gz")
    assert (dhaa("pull", "de-fr")[0], kept(home)) == (1, [])
    mirror.files["/en-fr/tiny/vocab.gz"] = vocabulary
    mirror.files["/Helsinki-NLP/opus-mt-de-fr/resolve/main/config.json"] = 403
    status, _, err = dhaa("pull", "de-fr")
    assert (status, kept(home), "failure of opus-mt" in err) == (0, ["de-en", "en-fr"], True)
    assert dhaa("pull", "de-es")[2].startswith("Already installed. Translate through English")


def test_the_hub_s_sources_follow_in_order_and_are_hashed(dhaa, mirror, imports):
    card = b"---\nlicense: cc-by-4.0\n---\n| a | 2.1 | 0.5 |\n| Tatoeba.en.de \t| 47.3 \t| 0.6 |"
    for size in ("small", "base"):
        mirror.publish_on_hub(f"google-t5/t5-{size}", "spiece.model", "model.safetensors")
    [offer] = choose_offers(("en", "de"))
    assert (offer.source, offer.prefix) == ("t5-base", "translate English to German: ")
    assert choose_offers(("en", "de"), "t5-small")[0].origin.source == "google-t5/t5-small"
    mirror.publish_on_hub("Helsinki-NLP/opus-mt-en-de", *MARIAN, card=card)
    mirror.etag = "0" * 64
    assert "published hash" in dhaa("pull", "en-de")[2]
    mirror.etag = None
    assert "cc-by-4.0, published BLEU 47.3 on Tatoeba.en.de" in dhaa("pull", "en-de")[2]
    assert imports == [dict.fromkeys(("config.json", *MARIAN), b"{}")]


@pytest.mark.parametrize("pair", ["de", "de-de", "../de-en", "de-en/..", "auto-en", "dé-en"])
def test_what_is_not_a_pair_is_refused_without_the_network(dhaa, mirror, pair):
    assert ("is not a pair" in dhaa("pull", pair)[2], mirror.asked) == (True, [])
