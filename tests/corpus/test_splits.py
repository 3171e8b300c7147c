import pytest

from dhaa_jax import DhaaError, DhaaWarning
from dhaa_jax.data.corpus.corpus import Corpus
from dhaa_jax.data.corpus.pair_file import PairFile
from dhaa_jax.data.corpus.splits import split_corpus
from dhaa_jax.model.settings.schema import DataConfig

PAIRS = [(f"Run {i}!", f"{word} {i}") for word in ("Corre", "Corra", "Corred") for i in range(200)]


def split(pairs=PAIRS, langs=None, **settings):
    return split_corpus(Corpus("c", pairs=PairFile(pairs), langs=langs), DataConfig(**settings))


def sources(pairs):
    return {source.casefold() for source, _ in pairs}


def test_a_source_is_in_one_split_and_is_scored_against_its_first_translation():
    train, valid, test = split(
        PAIRS + [(s.upper(), t) for s, t in PAIRS], held_out=15
    ).pairs.values()
    assert (len(train), len(valid), len(test)) == (170 * 6, 15, 15)
    assert len(sources([*train, *valid, *test])) == 200
    assert len(sources(train)) == 170
    assert set(valid + test) <= set(PAIRS[:200])


def test_splits_follow_the_seed_and_not_the_order_of_the_file():
    test = sources(split().pairs["test"])
    assert len(test) == 20
    assert sources(split(PAIRS[::-1]).pairs["test"]) == test
    assert sources(split(split_seed=1).pairs["test"]) != test


def test_a_sample_is_seeded():
    pairs = [(f"{i}", "x") for i in range(500)]
    first, again, other = (split(pairs, sample=100, split_seed=s).pairs for s in (0, 0, 1))
    assert first == again != other
    assert sum(map(len, first.values())) == 100


def test_a_supplied_set_is_kept_whole_in_the_right_direction_and_overlap_is_counted(tmp_path):
    (tmp_path / "v.tsv").write_text("es\ten\na\tRun 1!\nb\tRun 1!\nc\tWalk!\n")
    with pytest.warns(DhaaWarning, match="train and valid share 1"):
        splits = split(langs=("English", "Spanish"), valid=str(tmp_path / "v.tsv"))
    assert splits.pairs["valid"] == [("Run 1!", "a"), ("Run 1!", "b"), ("Walk!", "c")]
    assert splits.overlap == {"train and valid": 1, "train and test": 0, "valid and test": 0}


def test_too_few_sources_are_refused():
    assert [len(part) for part in split(PAIRS[:3]).pairs.values()] == [1, 1, 1]
    with pytest.raises(DhaaError, match=r"too few.*--valid and --test"):
        split(PAIRS[:2])


def test_folds_test_every_source_once_and_never_train_on_it():
    folds = [split(folds=3, fold=fold).pairs for fold in range(3)]
    assert sorted(pair for fold in folds for pair in fold["test"]) == sorted(PAIRS[:200])
    for fold in folds:
        assert not sources(fold["test"]) & sources([*fold["train"], *fold["valid"]])
