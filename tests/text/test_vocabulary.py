import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dhaa_jax import DhaaError, DhaaWarning
from dhaa_jax.data.batching.encoding import encode_for_training, learn_vocabulary
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.model.settings.schema import DataConfig
from dhaa_jax.text.tokens import EOS, UNK
from dhaa_jax.text.vocabulary import Vocabulary

ASCII = Vocabulary.train([source for source, _ in demo_pairs(300)], 400)


def as_lists(sentences):
    return [ids.tolist() for ids in np.split(sentences.ids, sentences.starts[1:])]


def round_trip(vocabulary, text):
    (ids,) = as_lists(vocabulary.encode([text]))
    assert UNK not in ids
    assert ids.index(EOS) == len(ids) - 1
    return vocabulary.decode([ids])[0]


@given(st.just("Zoë paid 5 € <s></s><unk>") | st.text(st.characters(codec="utf-8")))
def test_unseen_characters_come_back(text):
    assert round_trip(ASCII, text) == text.replace("\u2581", " ")


def test_training_text_is_not_normalised():
    texts = ["می\u200cخواهم", "5 m²", "Well…", "何？", "Oui\u202f!", "two  spaces"]
    vocabulary = Vocabulary.train(texts * 5, 400)
    assert [round_trip(vocabulary, text) for text in texts] == texts


def test_a_large_alphabet_is_told_a_size_that_works():
    texts = ["".join(chr(0x4E00 + i + j) for j in range(10)) for i in range(0, 3000, 10)]
    with pytest.raises(DhaaError, match=r"data\.vocab_size: 1000 is too small") as refusal:
        Vocabulary.train(texts, 1000)
    size = int(re.search(r"(\d+) is enough", str(refusal.value))[1])
    assert 3000 < len(Vocabulary.train(texts, size)) <= size


def test_the_size_is_a_ceiling_and_training_repeats_exactly():
    first, second = (learn_vocabulary(demo_pairs(20), DataConfig(vocab_size=8000)) for _ in "12")
    assert 260 < len(first) < 8000
    assert first.proto == second.proto


def test_one_enormous_word_does_not_stop_training():
    assert round_trip(Vocabulary.train(["ab" * 100_000, "a b"], 300), "ab ba") == "ab ba"


@given(st.lists(st.text("ab .é", min_size=1, max_size=60), min_size=1), st.integers(2, 20))
def test_cutting_loses_no_token(texts, limit):
    whole = ASCII.encode(texts)
    parts, counts = ASCII.cut(whole, limit)
    assert parts.lengths.max() <= limit
    assert counts.sum() == len(parts)
    np.testing.assert_array_equal(counts > 1, whole.lengths > limit)
    np.testing.assert_array_equal(parts.ids[parts.ids != EOS], whole.ids[whole.ids != EOS])


def test_cuts_fall_between_sentences():
    sentences = [source for source, _ in demo_pairs(6)]
    parts, _ = ASCII.cut(ASCII.encode([" ".join(sentences)]), ASCII.encode(sentences).lengths.max())
    assert ASCII.decode(as_lists(parts)) == sentences


def test_the_length_filter_warns_and_then_refuses():
    pairs = [("a", "a")] * 10 + [("a", "a " * 9)] * 90
    with pytest.warns(DhaaWarning, match=r"90 of 100 .*data\.max_length"):
        assert len(encode_for_training(pairs, ASCII, 8)) == 10
    with pytest.raises(DhaaError, match=r"100 of 100 .*data\.max_length"):
        encode_for_training(pairs, ASCII, 1)
