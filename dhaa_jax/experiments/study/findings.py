"""Comparing arms, and judging the paper's claims by those comparisons."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dhaa_jax.experiments.study.design import ARMS, BASELINE, default_comparisons
from dhaa_jax.experiments.study.results import Block
from dhaa_jax.experiments.study.statistics import Paired, holm, p_text, paired_bootstrap, paired_t

ALPHA = 0.05
PAPER_ARM = "dhaa-encoder"
# Table 2 of the paper: BLEU, F1, precision, recall, processing time (s), resource use (%).
PUBLISHED = {
    ("English-Spanish", BASELINE): (28.3, 81.2, 80.5, 81.9, 115.0, 70.0),
    ("English-Spanish", PAPER_ARM): (31.7, 84.5, 83.8, 85.2, 90.0, 55.0),
    ("English-French", BASELINE): (29.6, 82.1, 81.4, 82.8, 118.0, 73.0),
    ("English-French", PAPER_ARM): (32.5, 86.3, 85.6, 87.0, 92.0, 58.0),
}
# Each claim's metric, and the sign that the paper's claim gives to DHAA minus the baseline.
_CLAIMS = {
    "higher BLEU": ("bleu", 1),
    "higher F1": ("f1", 1),
    "higher precision": ("precision", 1),
    "higher recall": ("recall", 1),
    "higher accuracy": ("accuracy", 1),
    "lower loss": ("loss", -1),
    "less processing time": ("log_seconds", -1),
    "less time to translate": ("log_translate_seconds", -1),
}
# The metrics that come from the timing job: the measure whose logarithm each is, and its name.
_TIMED = {
    "log_seconds": ("seconds", "training time"),
    "log_translate_seconds": ("translate_seconds", "translating time"),
}


class Comparison(NamedTuple):
    """The difference `arm` minus `other`. `p` is Holm-corrected within the block and metric."""

    arm: str
    other: str
    size: int
    difference: float
    test: Paired | None
    p: float | None


def _pairs(block: Block, arms: list[str]) -> list[tuple[str, str]]:
    """The block's comparisons that are between two of these arms."""
    if block.compare is None:
        return default_comparisons(block.runs, arms)
    return [pair for pair in block.compare if set(pair) <= set(arms)]


def _corrected(found: list[Comparison]) -> list[Comparison]:
    adjusted = iter(holm([c.p for c in found if c.p is not None]))
    return [c if c.p is None else c._replace(p=next(adjusted)) for c in found]


def compare(block: Block, metric: str) -> list[Comparison]:
    """Paired t-tests over seeds or folds; for a time, over the rounds of the timing job."""
    times = block.times(_TIMED[metric][0]) if metric in _TIMED else {}
    found = []
    for arm, other in _pairs(block, list(times if metric in _TIMED else block.results)):
        if metric in _TIMED:
            values, other_values = (np.log(times[name]).tolist() for name in (arm, other))
        else:
            values, other_values = block.paired(metric, arm, other)
        if values:
            test = paired_t(values, other_values)
            difference, p = float(np.mean(values) - np.mean(other_values)), test.p if test else None
            found.append(Comparison(arm, other, len(values), difference, test, p))
    return _corrected(found)


def bootstrap(block: Block) -> list[Comparison]:
    """Compare BLEU by a paired bootstrap over test sentences, in the first seed and fold."""
    unit = block.runs[0].unit
    counts = {
        arm: units[unit]["sentences"].split(";")
        for arm, units in block.results.items()
        if "sentences" in units.get(unit, ())
    }
    found = []
    for arm, other in _pairs(block, list(counts)):
        difference, p = paired_bootstrap(counts[arm], counts[other])
        found.append(Comparison(arm, other, len(counts[arm]), difference, None, p))
    return _corrected(found)


def verdicts(block: Block, bootstrapped: list[Comparison]) -> Iterator[tuple[str, str, str, str]]:
    """For each DHAA arm and claim: the arm, the claim, the verdict and its evidence.

    `bootstrapped` is the block's `bootstrap`, which judges BLEU where there is one run.
    """
    judged = [arm for arm in block.results if arm in ARMS and arm.startswith("dhaa-")]
    of_one_run = {c.arm: c for c in bootstrapped if c.other == BASELINE}
    for claim, (metric, sign) in _CLAIMS.items():
        for c in compare(block, metric):
            if c.arm not in judged or c.other != BASELINE:
                continue
            how = "t-test"
            if metric == "bleu" and c.size == 1 and c.arm in of_one_run:
                c, how = of_one_run[c.arm], "bootstrap of one run"
            evidence = f"{c.difference:+.2f}"
            if metric in _TIMED:
                evidence = f"{np.exp(c.difference):.2f} of the {_TIMED[metric][1]}"
            if c.p is None:
                why = "too few runs for a test" if c.size < 2 else "no variation to test"
                yield c.arm, claim, why, evidence
            else:
                held = sign * c.difference > 0 and c.p < ALPHA
                verdict = "reproduced" if held else "not reproduced"
                yield c.arm, claim, verdict, f"{evidence}, {p_text(c.p)} ({how})"
    for arm in judged:
        share = block.mean("flop_share", arm)
        evidence = f"the paper does not define it; {share:.1%} of the baseline's FLOPs"
        yield arm, "lower resource use", "not testable as stated", evidence
