import math
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from dhaa_jax import DhaaError, DhaaWarning, Translator
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.translation.options import make_request
from dhaa_jax.translation.pipeline import Pipeline
from tests.helpers import variant

SOURCES = [source for source, _ in demo_pairs(2000)]


@pytest.fixture(scope="module", params=["native", "jax"])
def pipeline(trained, request):
    if request.param == "native":
        pytest.importorskip("_dhaa_native")
    return Pipeline.load(trained, engine=request.param)


@pytest.fixture(scope="module")
def translator(pipeline):
    return Translator(pipeline)


def with_embedding(pipeline, table):
    model = pipeline.model
    changed = replace(model, weights=model.weights._replace(embedding=table))
    return Translator(Pipeline(changed, pipeline.engine.name))


@pytest.mark.parametrize("beam", [1, 4])
@pytest.mark.slow
def test_a_sentence_does_not_depend_on_its_batch(translator, beam):
    run, lines = partial(translator.records, beam=beam), SOURCES[:1100]
    together, turned = run(lines), run(lines[::-1])[::-1]
    alone = [run([line])[0] for line in lines[:25]]
    assert {record["heads"] for record in alone} == {2, 4}
    for others in (turned, alone):
        for a, b in zip(together, others, strict=False):
            assert all(a[key] == b[key] for key in ("text", "heads", "complexity"))
            assert a["score"] == pytest.approx(b["score"], abs=1e-4)
    assert translator.translate(lines, beam=beam) == [record["text"] for record in together]


def test_threads_that_share_a_new_translator_get_what_one_gets_alone(trained, pipeline, translator):
    calls = [(SOURCES[30 * i : 30 * i + 30], 1 + 3 * (i % 2)) for i in range(12)]
    shared, start = Translator.load(trained, engine=pipeline.engine.name), threading.Barrier(6)

    def call(arguments):
        start.wait()
        return shared.records(arguments[0], beam=arguments[1])

    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(call, calls))
    assert found == [translator.records(lines, beam=beam) for lines, beam in calls]


def test_blank_lines_stay_blank_and_no_plain_output_holds_a_line_break(trained):
    out = Translator.load(trained).translate(
        [SOURCES[0], "", "   ", "Zoë\npaid\u2028 5 €"], beam=1, plain=True
    )
    assert [bool(text) for text in out] == [True, False, False, True]
    assert all(len(text.splitlines()) <= 1 and "<0x" not in text for text in out)
    assert Translator.load(trained).translate([]) == []


def test_a_model_that_writes_line_feeds_still_gives_one_line(pipeline, translator, model):
    table, pieces = model.weights.embedding.copy(), model.vocabulary.pieces()
    table[pieces.index("<0x0A>")] = 1.5 * table[pieces.index("▁en")]
    texts = with_embedding(pipeline, table).translate(SOURCES[:30], beam=1)
    assert texts != translator.translate(SOURCES[:30], beam=1)
    assert not any("\n" in text for text in texts)


def test_an_over_long_line_is_translated_in_parts_with_a_notice(translator, recwarn):
    lines = [SOURCES[0], " Zoë 猫 " + " ".join(s[:-1] for s in SOURCES[:20]), SOURCES[1]]
    before, long, after = translator.records(lines, beam=1, plain=True)
    assert not [w for w in recwarn if w.category is DhaaWarning]
    assert [before, after] == translator.records(SOURCES[:2], beam=1, plain=True)
    assert (before["notices"], len(long["notices"])) == ([], 1)
    parts = [lines[1][part["start"] : part["end"]] for part in long["sentences"]]
    assert " ".join(parts) == lines[1].strip()
    assert long["notices"][0].endswith(f"translated in {len(parts)} parts")
    assert len(long["text"].split()) > 20
    with pytest.warns(DhaaWarning, match=f"line 2 {long['notices'][0]}") as warned:
        assert translator.translate(lines, beam=1, plain=True)[1] == long["text"]
    assert warned[0].filename == __file__
    assert len(translator.records(lines, beam=1)[1]["notices"]) == 1


def test_a_line_of_several_sentences_is_their_translations_on_one_line(pipeline, translator, model):
    line = "\t" + "  ".join(SOURCES[:20])
    apart, (whole,) = translator.records(SOURCES[:20], beam=1), translator.records([line], beam=1)
    assert whole["text"] == "\t" + "  ".join(record["text"] for record in apart)
    assert whole["score"] == pytest.approx(np.mean([r["score"] for r in apart]), abs=1e-4)
    assert [line[s["start"] : s["end"]] for s in whole["sentences"]] == SOURCES[:20]
    assert [s["heads"] for s in whole["sentences"]] == [record["heads"] for record in apart]
    unsplit = variant(model, {"search.split_sentences": False})
    [record] = Pipeline(unsplit).records([" Go. Run. "])
    assert [(s["start"], s["end"]) for s in record["sentences"]] == [(1, 9)]


def test_the_n_best_differ_and_start_with_the_translation(translator):
    lines = [*SOURCES[:9], " ".join(SOURCES[:2]), " "]
    *lists, blank = translator.n_best(lines, 3)
    assert blank == []
    assert [best[0].text for best in lists] == translator.translate(lines, margin=math.inf)[:-1]
    for best in lists:
        texts, scores = zip(*best, strict=True)
        assert len(set(texts)) == 3
        assert list(scores) == sorted(scores, reverse=True)


def test_an_untrained_head_count_is_served_with_a_warning(translator, model):
    for heads, options in ((2, {"budget": 0.5}), (4, {"heads": 4})):
        with pytest.warns(DhaaWarning, match="trained at budget 0.75"):
            records = translator.records(SOURCES[:30], beam=1, **options)
        assert {record["heads"] for record in records} == {heads}
    with pytest.warns(DhaaWarning, match="trained with all its heads"):
        make_request(variant(model, {"allocation.policy": "static"}), heads=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 0.3}, "from 0.5 to 1"),
        ({"budget": float("nan")}, "from 0.5 to 1"),
        ({"heads": 5}, "from 1 to 4"),
        ({"heads": 2, "budget": 0.5}, "not both"),
        ({"beam": 0}, "beam"),
        ({"margin": -1}, "0 or more, or inf"),
        ({"margin": math.nan}, "0 or more, or inf"),
        ({"length_penalty": math.inf}, "from 0 to 10"),
        ({"speed": 2}, "no speed presets.*dhaa dial"),
        ({"speed": 0}, "above 0"),
        ({"speed": 2, "beam": 1}, "give it or them"),
        ({"n_best": 0}, "from 1 to 64"),
        ({"n_best": 3, "beam": 2}, "a beam of at least 3"),
    ],
)
def test_impossible_requests_say_what_would_work(translator, options, message):
    with pytest.raises(DhaaError, match=message):
        translator.records([], **options)


def test_a_mistaken_argument_is_told_its_right_form(trained):
    with pytest.raises(TypeError, match=r"values\(\)"):
        Translator.load(trained).translate({"key": "Hello."})
    with pytest.raises(TypeError, match=r"Translator\.load"):
        Translator("en-es")
    with pytest.raises(TypeError, match=r"\[text\]"):
        Translator.load(trained).translate("Hello")


def test_the_length_penalty_is_the_power_of_the_length_that_divides_a_score(translator, model):
    [plain], [mean] = (translator.records(SOURCES[:1], beam=1, length_penalty=p) for p in (0, 1))
    length = model.vocabulary.encode([plain["text"]]).lengths[0]
    assert plain["score"] == pytest.approx(mean["score"] * length, rel=1e-4)


@pytest.mark.filterwarnings("ignore:this model was trained")
def test_each_text_may_have_its_own_head_count(model):
    translator = Translator(Pipeline(model, "native"))  # whose scores do not depend on the batch
    texts, counts = [source for source, _ in demo_pairs(5)], [4, 2, None, 2, 1]
    alone = [translator.records([t], heads=h)[0] for t, h in zip(texts, counts, strict=True)]
    assert translator.records(texts, heads=counts) == alone
    assert translator.translate(texts[:2], heads=np.array([4, 2])) == [r["text"] for r in alone[:2]]
    assert translator.n_best(texts[:2], 2, heads=(1, 1)) == translator.n_best(texts[:2], 2, heads=1)
    for wrong, message in (
        ([2], "each of 5 texts"),
        ([2.5] * 5, r"heads\[0\]"),
        ([9] * 5, "1 to 4"),
    ):
        with pytest.raises(DhaaError, match=message):
            translator.translate(texts, heads=wrong)


def test_a_file_refuses_the_keywords_that_lines_refuse(translator, tmp_path):
    (source := tmp_path / "a.txt").write_text(SOURCES[0])
    with pytest.raises(TypeError, match="n_best"):
        translator.translate_file(source, tmp_path / "b.txt", n_best=2)
    assert list(tmp_path.iterdir()) == [source]
