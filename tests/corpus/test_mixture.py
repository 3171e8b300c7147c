from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dhaa_jax import DhaaError
from dhaa_jax.data.corpus.cleaning import Cleaning, cleaned
from dhaa_jax.data.corpus.mixture import epoch_members, times_seen, training_data
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.data.corpus.splits import read_data
from dhaa_jax.model.settings.schema import DataConfig
from tests.helpers import write_pairs

GOOD = [
    ("The door is open.", "La puerta está abierta."),
    ("It costs 1,340.50 dollars.", "Cuesta 1.340,50 dólares."),
    ("It was on 5/30/2020.", "Fue el 30/5/2020."),
    ("I have 34 cats.", "Tengo ٣٤ gatos."),
    ("Hotel", "hotel"),
    ("Dr. Ruiz is here.", "La Dra. Ruiz está aquí."),
    ("Stop. Wait for me here.", "Para y espérame aquí."),
]
FAULTY = {
    "untranslated": ("Save the file", "Save the file"),
    "odd length ratio": ("Yes.", "Sí, pero antes tenemos que hablar con todos los vecinos."),
    "numbers differ": ("Take 2 pills.", "Toma 3 pastillas."),
}
PARAGRAPH = "I am cold. Close the window!", "Tengo frío. ¡Cierra la ventana!"


def mixed(*sources, **settings):
    config = DataConfig(source=tuple(map(str, sources)), held_out=20, **settings)
    return training_data(read_data(config), config)


def test_cleaning_splits_paragraphs_drops_each_fault_and_keeps_the_rest():
    account = Cleaning()
    kept = cleaned([*GOOD, *FAULTY.values(), PARAGRAPH], ("en", "es"), account)
    assert kept == [
        *GOOD,
        ("I am cold.", "Tengo frío."),
        ("Close the window!", "¡Cierra la ventana!"),
    ]
    assert account.examples == FAULTY | {"paragraphs split": PARAGRAPH}
    assert set(account.counts.values()) == {1}


def test_length_is_judged_by_the_corpuss_own_ratio():
    pairs = [
        ("We will talk to all of the neighbours before we decide anything.", "我们先和邻居谈谈。")
    ] * 9
    assert cleaned(pairs, ("en", "zh"), Cleaning()) == pairs


@given(st.lists(st.floats(0.01, 3), min_size=1, max_size=30), st.integers(1, 9))
def test_a_pair_is_seen_as_often_as_its_weight_says(weights, epochs):
    weights = np.array(weights)
    seen = Counter(i for epoch in range(epochs) for i in epoch_members(weights, epoch).tolist())
    assert [seen[i] for i in range(len(weights))] == times_seen(weights, epochs).tolist()
    assert all(abs(seen[i] - epochs * weight) < 1 + 1e-9 for i, weight in enumerate(weights))


def test_each_epoch_takes_its_share_of_a_light_corpus():
    assert all(abs(len(epoch_members(np.full(1000, 0.3), e)) - 300) < 5 for e in range(5))


def test_held_out_sources_are_the_first_corpuss_and_stay_out_of_all(tmp_path):
    pairs = demo_pairs(300)
    first = write_pairs(tmp_path / "a.tsv", [("en", "es"), *pairs])
    disguised = [(target, source.upper().rstrip(".") + "!") for source, target in pairs]
    second = write_pairs(tmp_path / "b.tsv", [("es", "en"), *disguised, ("Hola", "Hi")])
    alone, both = mixed(first), mixed(first, f"{second}@0.5")
    held = alone.pairs["valid"] + alone.pairs["test"]
    assert both.pairs["valid"] + both.pairs["test"] == held
    trained = {source.lower().strip(".!") for source, _ in both.pairs["train"]}
    assert trained.isdisjoint(source.lower().strip(".!") for source, _ in held)
    assert both.pairs["train"][-1] == ("Hi", "Hola")
    assert both.weights.tolist() == [1] * both.parts[0].size + [0.5] * both.parts[1].size
    assert both.fingerprints["train"] != mixed(first, second).fingerprints["train"]


def test_a_supplied_sets_sources_leave_the_training_pairs(tmp_path, recwarn):
    pairs = demo_pairs(300)
    test = write_pairs(tmp_path / "t.tsv", pairs[:1])
    splits = mixed(write_pairs(tmp_path / "a.tsv", pairs), test=str(test), clean=True)
    assert pairs[0] not in splits.pairs["train"]
    assert not recwarn


def test_a_weight_is_checked_and_a_files_own_name_comes_first(tmp_path):
    file = write_pairs(tmp_path / "a@2", demo_pairs(100))
    assert mixed(file).weights is None
    for weight in ("0", "-1", "1000"):
        with pytest.raises(DhaaError, match="weight must be above 0, and at most 100"):
            mixed(f"{file}@{weight}")


def test_the_command_counts_and_shows_what_cleaning_does(dhaa, tmp_path):
    first = write_pairs(tmp_path / "a.tsv", demo_pairs(100))
    second = write_pairs(tmp_path / "b.tsv", [*GOOD, *FAULTY.values(), PARAGRAPH])
    status, out, _ = dhaa("data", first, f"{second}@2", "--set", "data.clean=true")
    assert status == 0
    assert f"9 pairs at weight 2 from {second}" in out
    for rule, (source, target) in FAULTY.items():
        assert all(text in out for text in (f"1 {rule}", source, target))
    assert len(dhaa("data", first, second, "--print")[1].splitlines()) == 111


def test_numbers_are_compared_by_value_and_a_stored_run_keeps_comparing_digits():
    same = [
        ("The bus leaves on 06/03.", "El autobús sale el 6/3."),
        ("The shop closes at 8 p.m. today.", "La tienda cierra hoy a las 20:00."),
        ("It was built in the 19th century.", "Se construyó en el siglo XIX."),
        ("I have 3 cats.", "Tengo tres gatos."),
    ]
    different = [("I have 12 cats.", "Tengo 21 gatos."), ("Take 1.5 mg now.", "Toma 15 mg ya.")]
    assert cleaned(same + different, ("en", "es"), Cleaning()) == same
    assert cleaned(same + different, ("en", "es"), Cleaning(), version=1) == different
    unnamed = [*same[:3], ("It had 150 million.", "Tenía 150 millones.")]
    assert cleaned(unnamed + different, None, Cleaning()) == unnamed
