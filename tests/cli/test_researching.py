"""`dhaa score`, `--align`, and `dhaa eval` with several models."""

import json

import pytest

from dhaa_jax import Translator
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from tests.helpers import write_pairs


def test_a_pairs_score_is_the_one_that_search_gave_it(dhaa, trained, tmp_path):
    translator = Translator.load(trained, engine="jax")  # scoring is in full precision
    sources = [source for source, _ in demo_pairs(20)]
    records = translator.records(sources, beam=1, plain=True, length_penalty=0)
    pairs = [(source, record["text"]) for source, record in zip(sources, records, strict=True)]
    pairs += [(sources[0], pairs[1][1]), ("a " * 2000, "b")]
    file = write_pairs(tmp_path / "p.tsv", pairs)
    rows = list(map(json.loads, dhaa("score", trained, "--data", file, "--json")[1].splitlines()))
    *found, wrong, long = (row["log_probability"] for row in rows)
    same = [a == pytest.approx(r["score"], abs=1e-3) for a, r in zip(found, records, strict=True)]
    assert sum(same) >= 18  # search may spell a text in other pieces
    assert (wrong < found[0], long) == (True, None)
    first = dhaa("score", trained, "--data", file)[1].splitlines()[0].split("\t")
    assert first == [f"{found[0]:.4f}", f"{found[0] / rows[0]['tokens']:.4f}", *pairs[0]]


def test_alignments_link_words_that_translate_each_other():
    line = "Go! My brother bought a red car."
    records = Translator.load("en-es").records([line, "", "12"], align=True)
    sentence = records[0]["sentences"][1]
    links = {
        sentence["text"][slice(*link["target"])]: line[slice(*link["source"])]
        for link in sentence["alignment"]
    }
    assert links.items() >= {"hermano": "brother", "compró": "bought", "rojo": "red"}.items()


@pytest.mark.slow
def test_several_models_are_compared_with_the_first(dhaa, trained):
    arguments = "eval", trained, trained, "en-es", "--beam", 1
    first, same, other = map(json.loads, dhaa(*arguments, "--json")[1].splitlines())
    assert "bleu_p" not in first
    assert (same["bleu"], same["bleu_p"], same["chrf_p"]) == (first["bleu"], 1, 1)
    assert (other["model"], other["sentences"]) == ("en-es", first["sentences"])
    assert 0 < other["bleu_p"] < 1
    header, *rows = dhaa(*arguments)[1].splitlines()
    assert header.split()[:3] == ["model", "BLEU", "p"]
    assert rows[2].split()[:3] == ["en-es", f"{other['bleu']:.2f}", f"{other['bleu_p']:.3f}"]
    shown = dict(zip(header.lower().split(), rows[2].split(), strict=True))
    for name in "f1", "precision", "recall":
        assert shown[name] == f"{other[name]:.2f}"
