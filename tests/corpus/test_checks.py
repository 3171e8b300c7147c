"""Corpora that read well but are wrong, and pairs that are in a corpus both ways."""

import json
import warnings
from unicodedata import normalize

import pytest

from dhaa_jax import DhaaWarning
from dhaa_jax.data.corpus.checks import misalignment, warn_if_useless
from dhaa_jax.data.corpus.corpus import Corpus
from dhaa_jax.data.corpus.mixture import training_data
from dhaa_jax.data.corpus.pair_file import PairFile
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.data.corpus.splits import read_data, split_corpus
from dhaa_jax.model.settings.schema import DataConfig
from dhaa_jax.training.evaluation.scores import score_text
from tests.helpers import write_pairs

PAIRS = list(demo_pairs(300))
REVERSED = [(target, source) for source, target in PAIRS]
REAL = [
    ("The boy is in the garden.", "El niño está en el jardín."),
    ("My father has a small car.", "Mi padre tiene un coche pequeño."),
    ("I will call you tomorrow.", "Te llamaré mañana."),
    ("The train station is very far.", "La estación de tren está muy lejos."),
    ("This book is very difficult.", "Este libro es muy difícil."),
]


def warned(function, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*arguments)
    return " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (("es", "en"), "named es seems to be in en, and the side named en seems to be in es"),
        (("English", "de-AT"), ": the side named de-AT seems to be in es;"),
        (("en", "es"), None),
        (("source", "target"), None),
    ],
)
@pytest.mark.parametrize("form", ["tsv", "jsonl", "files"])
def test_names_that_the_text_contradicts_get_a_warning(tmp_path, header, message, form):
    spec = file = write_pairs(tmp_path / f"d.{form}", [header, *REAL])
    if form == "jsonl":
        file.write_text("".join(json.dumps(dict(zip(header, p, strict=True))) + "\n" for p in REAL))
    elif form == "files":
        for name, texts in zip(header, zip(*REAL, strict=True), strict=True):
            (tmp_path / f"d.{name}").write_text("\n".join(texts), "utf-8")
        spec = ",".join(str(tmp_path / f"d.{name}") for name in header)
    found = warned(read_data, DataConfig(source=str(spec)))
    assert message in found if message else not found


@pytest.mark.parametrize(
    ("shift", "message"), [(0, None), (1, "1 line earlier"), (-3, "3 lines later")]
)
def test_a_shift_is_found_with_its_size(shift, message):
    found = misalignment([(PAIRS[i][0], PAIRS[(i + shift) % 300][1]) for i in range(300)])
    assert found.endswith(message) if message else found is None
    assert misalignment(PAIRS[:1]) is misalignment([("", "?")] * 9) is None


def test_a_useless_model_s_likely_cause_is_named():
    assert "150 pairs are too few" in warned(warn_if_useless, 1, 12, PAIRS, 150, 900)
    assert "40 steps were too few" in warned(warn_if_useless, 1, 12, PAIRS, 10**5, 40)
    assert not warned(warn_if_useless, 0, 60, PAIRS, 150, 900)  # Short texts have no 4-grams.


@pytest.mark.parametrize("settings", [{}, {"folds": 3, "fold": 1}, {"held_out": 1}])
def test_a_pair_and_its_reverse_share_a_split(settings):
    synonyms = [(PAIRS[i][0], PAIRS[i + 1][1]) for i in range(0, 60, 3)]
    pairs = PAIRS + synonyms + [(t.upper(), s) for s, t in PAIRS + synonyms]
    splits = split_corpus(Corpus("d", pairs=PairFile(pairs)), DataConfig(**settings)).pairs
    split_of = {source.lower(): name for name, part in splits.items() for source, _ in part}
    assert all(split_of[s.lower()] == split_of[t.lower()] for s, t in pairs)
    assert 0 < len(splits["valid"]) <= max(2, min(60, settings.get("held_out", 60)))


@pytest.mark.filterwarnings("ignore:sources in two splits")
def test_only_a_corpus_that_holds_a_reverse_is_split_otherwise_than_by_the_first_rules():
    def fingerprints(pairs, version):
        corpus = Corpus("d", pairs=PairFile(pairs))
        return split_corpus(corpus, DataConfig(rules_version=version)).fingerprints

    assert fingerprints([*PAIRS, ("No.", "No.")], 1) == fingerprints([*PAIRS, ("No.", "No.")], 2)
    assert fingerprints(PAIRS + REVERSED, 1) != fingerprints(PAIRS + REVERSED, 2)


def test_a_held_out_pair_s_reverse_is_dropped_from_a_mixture_or_else_reported(tmp_path):
    files = [str(write_pairs(tmp_path / n, p)) for n, p in (("a", PAIRS), ("b", REVERSED))]
    config = DataConfig(source=tuple(files))
    splits = training_data(read_data(config), config).pairs
    held_out = {(t, s) for name in ("valid", "test") for s, t in splits[name]}
    assert set(REVERSED) - set(splits["train"]) == held_out
    config = DataConfig(source=files[0], test=files[1])
    with pytest.warns(DhaaWarning, match="train and test share 270"):
        split_corpus(read_data(config), config)


def test_decomposed_references_get_a_note_with_the_score_that_they_hide():
    texts = [target for _, target in REAL]
    decomposed = [normalize("NFD", text) for text in texts]
    for hypotheses, references, name in (texts, decomposed, "ref"), (decomposed, texts, "trans"):
        scores = score_text(hypotheses, references)
        assert scores["bleu"] < 90
        assert scores["note"].startswith(f"Some {name}")
        assert scores["note"].endswith("BLEU would be 100.00")
    assert "note" not in score_text(texts, texts) | score_text(decomposed, decomposed)


@pytest.mark.parametrize("form", ["files", "tsv", "jsonl"])
def test_scoring_gives_a_row_for_each_line_blank_or_not(dhaa, trained, tmp_path, form):
    pairs = [PAIRS[0], (PAIRS[1][0], ""), ("", ""), ("", PAIRS[2][1]), PAIRS[3]]
    spec = write_pairs(tmp_path / f"d.{form}", pairs)
    if form == "jsonl":
        records = ({k: v for k, v in zip(("en", "es"), p, strict=True) if v} for p in pairs)
        spec.write_text("".join(json.dumps(record) + "\n" for record in records))
    elif form == "files":
        for name, texts in zip(("en", "es"), zip(*pairs, strict=True), strict=True):
            (tmp_path / name).write_text("\n".join(texts), "utf-8")
        spec = f"{tmp_path / 'en'},{tmp_path / 'es'}"
    rows = [line.split("\t") for line in dhaa("score", trained, "--data", spec)[1].splitlines()]
    assert [row[0] == "nan" for row in rows] == [False, True, True, True, False]
    assert tuple(rows[-1][2:]) == pairs[-1]
