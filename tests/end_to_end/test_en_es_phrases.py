import re
from itertools import combinations
from pathlib import Path

from recipes.en_es.everyday import USAGE, read_rows, split_rows

GATE = Path(__file__).parents[1] / "translation" / "quality_gate.tsv"
CONTRACTIONS = {"can't": "can not", "won't": "will not", "n't": " not", "'m": " am", "'re": " are"}
CONTRACTIONS |= {"'s": " is", "'ll": " will", "'ve": " have", "'d": " would"}


def words(text):
    """The text without its case, punctuation and contractions."""
    text = text.casefold()
    for short, full in CONTRACTIONS.items():
        text = text.replace(short, full)
    return " ".join(re.findall(r"\w+", text))


def test_the_phrases_are_well_formed_and_none_is_in_two_sets():
    rows = read_rows()
    assert len({row.source for row in rows}) == len(rows) >= 5000
    assert {row.phrase for row in rows} == {row.source for row in rows if row.source == row.phrase}
    for row in rows:
        marks = re.sub("[^¿?¡!]", "", row.target)
        assert re.fullmatch(r"(¿\?|¡!)*", marks), row

    phrase_of = {words(row.source): row.phrase for row in rows}
    assert [row for row in rows if phrase_of[words(row.source)] != row.phrase] == []
    gate = {words(line.split("\t")[0]) for line in GATE.read_text("utf-8").splitlines()}
    assert not gate & phrase_of.keys()

    training, held_out = split_rows(rows)
    assert sorted(training + held_out) == sorted(rows)
    assert not {row.phrase for row in training} & {row.phrase for row in held_out}
    assert 0.08 < len(held_out) / len(rows) < 0.12
    assert set(split_rows(rows[::-2])[1]) == set(held_out) & set(rows[::-2])


def test_no_example_sentence_holds_a_source_that_is_scored():
    held_out = {words(row.source) for row in split_rows(read_rows())[1]}
    gate = {words(line.split("\t")[0]) for line in GATE.read_text("utf-8").splitlines()}
    sources = {words(row.source) for row in read_rows(USAGE)}
    assert len(sources) >= 10_000
    assert not sources & (held_out | gate)
    for source in map(str.split, sources):
        spans = combinations(range(len(source) + 1), 2)
        assert not held_out & {" ".join(source[i:j]) for i, j in spans if j - i >= 3}, source
