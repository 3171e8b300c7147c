"""Significance tests. The t-test and ANOVA give None if the runs are too few or do not vary."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sacrebleu.metrics import BLEU
from scipy import stats

from dhaa_jax.training.evaluation.scores import paired_test

_NO_VARIATION = 1e-18


class Paired(NamedTuple):
    """The mean difference, its 95% interval, Cohen's d of the differences, and the t-test."""

    difference: float
    low: float
    high: float
    effect: float
    t: float
    p: float


class Anova(NamedTuple):
    """An F statistic with its degrees of freedom, p-value and partial eta squared."""

    f: float
    between: int
    error: int
    p: float
    effect: float


def paired_t(first: Sequence[float], second: Sequence[float]) -> Paired | None:
    """The two-sided paired t-test of `first - second`."""
    differences = np.subtract(first, second)
    if len(differences) < 2 or differences.var() < _NO_VARIATION:
        return None
    test, mean = stats.ttest_rel(first, second), differences.mean()
    low, high = test.confidence_interval()
    return Paired(mean, low, high, mean / differences.std(ddof=1), test.statistic, test.pvalue)


def repeated_anova(values: Sequence[Sequence[float]]) -> Anova | None:
    """Whether arms (rows) differ, with each seed or fold (column) as a block."""
    grid = np.array(values, float)
    arms, units = grid.shape
    if min(arms, units) < 2:
        return None
    effects = grid.mean(1, keepdims=True) - grid.mean()
    between = units * np.square(effects).sum()
    error = np.square(grid - grid.mean(0) - effects).sum()
    if error < _NO_VARIATION:
        return None
    freedom = arms - 1, (arms - 1) * (units - 1)
    f = (between / freedom[0]) / (error / freedom[1])
    return Anova(f, *freedom, stats.f.sf(f, *freedom), between / (between + error))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction, which bounds the chance of any false finding in the family."""
    order = np.argsort(p_values)
    scaled = np.array(p_values, float)[order] * np.arange(len(order), 0, -1)
    return list(np.minimum(1, np.maximum.accumulate(scaled))[np.argsort(order)].tolist())


class _CountedBleu(BLEU):
    """BLEU from each sentence's n-gram counts, since stored results hold no text."""

    def _extract_corpus_statistics(self, hypotheses: Any, references: Any) -> Any:
        self.num_refs = 1
        return [list(map(int, counts.split())) for counts in hypotheses]


def paired_bootstrap(first: Sequence[str], second: Sequence[str]) -> tuple[float, float]:
    """The difference in BLEU, and its p-value by sacreBLEU's paired bootstrap over sentences."""
    return paired_test(_CountedBleu(), [second, first], second)[0]


def p_text(p: float | None) -> str:
    """A p-value as it is reported: to three places, and never as zero. None gives no text."""
    if p is None:
        return ""
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
