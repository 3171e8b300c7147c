import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dhaa_jax.data.batching import encoding
from dhaa_jax.data.corpus import pair_file
from dhaa_jax.data.corpus.pair_file import PairFile, pairs_at
from dhaa_jax.text.tokens import TokenIds

texts = st.text(st.characters(codec="utf-8", exclude_characters="\t\n"), max_size=9)


@given(st.lists(st.tuples(texts, texts), min_size=1), st.data())
def test_a_pair_file_reads_as_the_list_that_filled_it(pairs, data):
    index = data.draw(st.lists(st.integers(0, len(pairs) - 1), min_size=1))
    stored = PairFile(pairs)
    assert (list(stored), stored[-1], list(stored[1:3])) == (pairs, pairs[-1], pairs[1:3])
    assert list(pairs_at(stored, np.array(index))) == [pairs[i] for i in sorted(index)]


def test_two_readers_of_a_file_on_disk_do_not_disturb_each_other(monkeypatch):
    monkeypatch.setattr(pair_file, "IN_MEMORY", 100)
    monkeypatch.setattr(pair_file, "BLOCK", 50)
    pairs = [(f"é{i}", f"{i}") for i in range(5000)]
    stored = PairFile(pairs)
    assert list(zip(stored, stored, strict=True)) == list(zip(pairs, pairs, strict=True))


def test_mapped_ids_give_what_ids_in_memory_give(monkeypatch):
    monkeypatch.setattr(encoding, "WINDOW", 64)
    rng, writer = np.random.default_rng(0), encoding.IdWriter()
    parts = [TokenIds.of([rng.integers(0, 99, n) for n in range(1, 20)]) for _ in range(3)]
    for part in parts:
        writer.add(part)
    index = rng.integers(0, 57, 100)
    assert writer.finish().take(index).lists() == TokenIds.joined(parts).take(index).lists()
