import copy
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dhaa_jax import Translator
from dhaa_jax.text.sentences import Candidate, join_best, sentence_spans, spans_to_translate
from tests.stubs import Writer, bundled_pipeline


def split_sentences(line, language):
    return [line[start:end] for start, end in sentence_spans(line, language)]


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("en", ["Mr. Smith paid 3.50 for it.", "Did he?", '"Stop. Now," he said.']),
        ("de", ["Das ist z.B. ein Haus.", "Es ist alt."]),
        ("zh", ["你好。", "再见！"]),
        ("en", ["We chose plan B\xa0."]),
        ("en", []),
    ],
)
def test_a_line_splits_at_its_sentences_only(language, sentences):
    assert split_sentences(" " + " ".join(sentences), language) == sentences


@given(
    st.text(st.sampled_from('Aa1 .!?"()\n\r\t\x00\u2028\xa0。é😀') | st.characters(codec="utf-8"))
)
def test_splitting_loses_only_white_space(line):
    assert "".join("".join(split_sentences(line, "en")).split()) == "".join(line.split())


def test_the_best_joins_equal_those_of_trying_every_one():
    scores = -np.sort(np.random.default_rng(0).random((5, 3)))
    parts = [[Candidate(f"{i}{j}", s) for j, s in enumerate(row)] for i, row in enumerate(scores)]
    every = {
        " ".join(c.text for c in line): np.mean([c.score for c in line]) for line in product(*parts)
    }
    expected = sorted(every, key=every.get, reverse=True)[:3]
    assert join_best(parts, 3) == [(text, pytest.approx(every[text])) for text in expected]


def test_no_space_follows_a_full_width_stop():
    assert join_best([[Candidate("好。", 0)]] * 2, 1)[0].text == "好。好。"


def test_a_repeated_text_keeps_its_best_score():
    class Ranking(Writer):
        def search(self, *arguments):
            found = super().search(*arguments)
            return found._replace(scores=-np.cumsum(np.ones_like(found.scores), 1))

    texts, pipeline = iter(["a b", "a\nb", "c"]), copy.copy(bundled_pipeline())
    pipeline.engine = Ranking(pipeline.model.vocabulary, lambda _: next(texts, "d"))
    [found] = Translator(pipeline).n_best(["x y"], 3, beam=4, plain=True)
    assert found[:2] == [("a b", -1), ("c", -3)]


def test_a_japanese_quotation_stays_in_its_sentence():
    line = "彼は「行く。」と言った。「はい。」次だ。"
    found = [line[start:end] for start, end in spans_to_translate(line, "ja")]
    assert found == ["彼は「行く。」と言った。", "「はい。」", "次だ。"]


def test_only_a_long_thai_paragraph_is_divided_at_spaces():
    clause = "วันนี้อากาศดีมากและเราจะไปเดินเล่นที่สวน"
    assert len(spans_to_translate(f"{clause} {clause}", "th")) == 1
    line = " ".join([clause] * 20)
    parts = [line[start:end] for start, end in spans_to_translate(line, "th")]
    assert " ".join(parts) == line
    assert 80 <= min(map(len, parts)) <= max(map(len, parts)) <= 200
