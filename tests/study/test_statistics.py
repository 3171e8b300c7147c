import numpy as np
import pytest
from sacrebleu.metrics import BLEU
from sacrebleu.significance import PairedTest

from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.experiments.study.statistics import (
    holm,
    p_text,
    paired_bootstrap,
    paired_t,
    repeated_anova,
)
from dhaa_jax.training.evaluation.scores import sentence_statistics

# Cushny and Peebles's hours of extra sleep, on which Student first used his test.
FIRST = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
SECOND = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]


def test_the_paired_t_test_on_student_s_data():
    expected = 1.58, 0.7001, 2.4599, 1.2846, 4.0621, 0.00283
    assert paired_t(SECOND, FIRST) == pytest.approx(expected, rel=2e-3)


def test_anova_by_a_worked_example():
    # Arm means 2, 4, 6 give 3 * 8 = 24; the total is 34, the units take 6, and 4 is left.
    # On 2 and 4 degrees of freedom, P(F > f) = (1 + f / 2) ** -2.
    result = repeated_anova([[1, 2, 3], [4, 3, 5], [4, 7, 7]])
    assert result == pytest.approx((12, 2, 4, 1 / 49, 24 / 28))


def test_anova_of_two_arms_is_the_t_test():
    anova, test = repeated_anova([FIRST, SECOND]), paired_t(FIRST, SECOND)
    assert (anova.f, anova.p) == pytest.approx((test.t**2, test.p))


def test_holm_by_a_worked_example():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.9, 0.8]) == [1, 1]
    assert holm([]) == []


def test_too_few_runs_or_no_variation_give_no_test():
    assert paired_t([1], [2]) is paired_t([1, 2], [2, 3]) is None
    assert repeated_anova([[1], [2]]) is repeated_anova([[1, 2]]) is None
    assert repeated_anova([[1, 2], [2, 3]]) is None


def test_the_bootstrap_on_counts_equals_sacrebleu_on_text():
    references, rng = [target for _, target in demo_pairs(80)], np.random.default_rng(0)
    ours, theirs = (
        [" ".join(word for word in text.split() if rng.random() > loss) for text in references]
        for loss in (0.15, 0.17)
    )
    test = PairedTest([("a", theirs), ("b", ours)], {"BLEU": BLEU()}, [references], "bs")
    baseline, system = test()[1]["BLEU"]
    ours, theirs = (
        [" ".join(map(str, row)) for row in sentence_statistics(texts, references)]
        for texts in (ours, theirs)
    )
    assert paired_bootstrap(ours, theirs) == pytest.approx(
        (system.score - baseline.score, system.p_value)
    )
    assert paired_bootstrap(ours, ours) == (0, 1)


def test_a_small_p_value_is_never_shown_as_zero():
    assert [p_text(p) for p in (1e-9, 0.0009, 0.001, 0.0564, 1)] == [
        "p < 0.001",
        "p < 0.001",
        "p = 0.001",
        "p = 0.056",
        "p = 1.000",
    ]
