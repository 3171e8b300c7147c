"""Writing report.md, its figures and the raw tables, from stored results alone."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dhaa_jax.experiments.bench.harness import spread, spread_text
from dhaa_jax.experiments.study.design import BASELINE, Study
from dhaa_jax.experiments.study.figures import draw_figures
from dhaa_jax.experiments.study.findings import (
    ALPHA,
    PUBLISHED,
    Comparison,
    bootstrap,
    compare,
    verdicts,
)
from dhaa_jax.experiments.study.results import Block, Dial, load_blocks, mean_dial
from dhaa_jax.experiments.study.statistics import p_text, repeated_anova
from dhaa_jax.text.files.writing import atomic_write

_PAPER_SCORES = {"bleu": "BLEU", "f1": "F1", "precision": "precision", "recall": "recall"}
_QUALITY = _PAPER_SCORES | {"accuracy": "accuracy", "chrf": "chrF"}
_COST = {
    "steps": ("steps", ",.0f"),
    "head_share": ("heads", ".1%"),
    "flop_share": ("FLOPs", ".1%"),
    "mflops_per_sentence": ("MFLOPs a sentence", ".1f"),
    "train_seconds": ("training (s)", ",.0f"),
    "cpu_seconds": ("CPU (s)", ",.0f"),
    "translate_seconds": ("translating (s)", ".2f"),
    "peak_mb": ("peak MB", ",.0f"),
}
_TIMED = {"seconds": "training", "cpu_seconds": "training, CPU", "translate_seconds": "translating"}
_SUMMARY = """\
The first table has the form of the paper's Table 2, with means over the finished runs. The paper
defines neither its time nor its resource use. Here they are the seconds to train, with compiling,
and to translate the held-out split, and the FLOPs as a share of those with all heads."""
_METHOD = f"""\
Scores are on the test split, from the checkpoint that did best on the validation split. A claim
is *reproduced* if DHAA differs from the baseline in the paper's direction with p < {ALPHA}, after
Holm's correction over the comparisons of its table. Otherwise it is *not reproduced*, which
with few runs is weak evidence against it: see the intervals.

The published figures come from another protocol, so compare differences and not levels. Here
text is cut into subwords, no source sentence is in two splits, and no score counts padding.
Folds share most of their training data, which makes their p-values somewhat too small.

Seconds in the cost tables were taken as each run happened, perhaps beside other runs, and
training's include compiling. Compare arms by the side-by-side tables, which time them in turn."""


def escape(text: object) -> str:
    """Text that Markdown shows as it is, on one line."""
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(str(text).split()))


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """A table of escaped cells."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(escape, line))} |" for line in lines)


def _quality(block: Block) -> Iterator[str]:
    def summary(values: list[float]) -> str:
        mean = f"{np.mean(values):.2f}"
        return f"{mean} ± {np.std(values, ddof=1):.2f}" if len(values) > 1 else mean

    rows = [
        [arm, len(units), *(summary(*block.paired(metric, arm)) for metric in _QUALITY)]
        for arm, units in block.results.items()
    ]
    yield table(["arm", "runs", *_QUALITY.values()], rows)
    corpus = block.runs[0].corpus
    published = [[arm, *row] for (name, arm), row in PUBLISHED.items() if name == corpus]
    if published:
        header = ["published", *_PAPER_SCORES.values(), "time (s)", "resource use (%)"]
        yield table(header, published)


def _cost(block: Block) -> str:
    rows = [
        [arm, *(format(block.mean(metric, arm), form) for metric, (_, form) in _COST.items())]
        for arm in block.results
    ]
    return table(["arm", *(title for title, _ in _COST.values())], rows)


def _routing(block: Block) -> Iterator[str]:
    """For each routed arm, what its routers chose in its first run."""
    for arm, units in block.results.items():
        unit, result = next(iter(units.items()))
        rows = []
        for name, found in result.get("routing", {}).items():
            load = " ".join(f"{share:.0%}" for share in found["load"])
            rows.append([name, f"{found['mean']:.2f} ± {found['deviation']:.2f}", load])
        if rows:
            yield table([f"{arm}, {unit}", "heads for a token", "tokens that use each head"], rows)


def _side_by_side(block: Block) -> Iterator[str]:
    if not block.timing:
        yield "The arms have not been timed side by side."
        return
    arms = list(block.timing["times"])
    first = BASELINE if BASELINE in arms else arms[0]

    def against_first(arm: str, name: str) -> str:
        if not (times := block.times(name)):
            return "not measured"
        if arm == first:
            return f"{np.median(times[arm]):.2f} s"
        return spread_text(spread(np.divide(times[arm], times[first]).tolist()), ".2f")

    yield (
        f"Timed side by side on {escape(block.timing['machine'])}, as shares of {escape(first)}: "
        "the median and the range over the rounds."
    )
    rows = ([arm, *(against_first(arm, name) for name in _TIMED)] for arm in arms)
    yield table(["arm", *_TIMED.values()], rows)


def dial_table(dials: list[Dial]) -> str:
    """A Markdown table of scores and times at each budget, averaged over runs."""
    columns = {
        "BLEU": ("allocated", "bleu", ".2f"),
        "chrF": ("allocated", "chrf", ".2f"),
        "FLOPs": ("allocated", "flop_share", ".0%"),
        "time": ("allocated", "time_share", ".2f"),
        "BLEU at one width": ("uniform", "bleu", ".2f"),
        "time at one width": ("uniform", "time_share", ".2f"),
    }
    cells = [[format(v, f) for v in mean_dial(dials, *key)] for *key, f in columns.values()]
    budgets = [f"{point['budget']:g}" for point in dials[0]]
    return table(["budget", *columns], zip(budgets, *cells, strict=True))


def _tests(block: Block, bootstrapped: list[Comparison]) -> Iterator[str]:
    rows, lines = [], []
    for metric in ("bleu", "accuracy"):
        for c in compare(block, metric):
            cells = ["too few runs" if c.size < 2 else "no variation", "", "", ""]
            if t := c.test:
                interval = f"{t.low:+.2f} to {t.high:+.2f}"
                cells = [interval, f"{t.effect:.2f}", f"{t.t:.2f}", p_text(c.p)]
            label = f"{c.arm} less {c.other}"
            rows.append([_QUALITY[metric], label, c.size, f"{c.difference:+.2f}", *cells])
        outcome = "too few runs, or no variation"
        if a := repeated_anova(block.paired(metric, *block.results)):
            outcome = f"F({a.between}, {a.error}) = {a.f:.2f}, {p_text(a.p)}"
            outcome += f", partial η² = {a.effect:.2f}"
        lines.append(f"- Repeated-measures ANOVA of {_QUALITY[metric]} over the arms: {outcome}.")
    if rows:
        header = ["", "paired t-test", "runs", "difference", "95% interval", "d", "t"]
        yield table([*header, "corrected p"], rows)
    yield "\n".join(lines)
    if bootstrapped:
        header = [f"paired bootstrap, {block.runs[0].unit}", "sentences", "BLEU", "corrected p"]
        rows = [
            [f"{c.arm} less {c.other}", c.size, f"{c.difference:+.2f}", p_text(c.p)]
            for c in bootstrapped
        ]
        yield table(header, rows)


def _section(block: Block) -> Iterator[str]:
    results = [result for units in block.results.values() for result in units.values()]
    yield f"## {escape(block.title)}"
    yield f"{len(results)} of {len(block.runs)} runs have finished."
    if not results:
        return
    machines = "; ".join(sorted({result["machine"] for result in results}))
    yield f"Run on {escape(machines)}. A figure is the mean over runs ± their standard deviation."
    if block.runs[0].split == "valid":
        yield "This experiment is scored on the validation split, and not on the test split."
    if len({result["format_version"] == 1 for result in results}) > 1:
        yield "Some runs are of format 1, which scored a line of several sentences as one sentence."
    yield from _quality(block)
    yield _cost(block)
    yield from _routing(block)
    yield from _side_by_side(block)
    for arm, dials in block.dials.items():
        quiet = arm in (block.timing or {}).get("dials", ())
        when = "are from the side-by-side timing" if quiet else "were taken as the runs happened"
        yield (
            f"{escape(arm)} at each budget. FLOPs and times are shares of those at budget 1. "
            f"The times {when}."
        )
        yield dial_table(dials)
    bootstrapped = bootstrap(block)
    yield from _tests(block, bootstrapped)
    if found := sorted(verdicts(block, bootstrapped), key=lambda row: row[0]):
        yield table(["arm", "the paper's claim", "verdict", "evidence"], found)


def summary_rows(blocks: list[Block]) -> list[list[str]]:
    """The paper's Table 2, under its header: a row for each arm of each experiment and corpus."""
    costs = "training (s)", "translating (s)", "FLOPs (%)"
    rows = [["experiment", "corpus", "model", *_PAPER_SCORES.values(), *costs]]
    for block in blocks:
        for arm in block.results:
            row = [block.runs[0].experiment, block.runs[0].corpus, arm]
            row += [f"{block.mean(metric, arm):.1f}" for metric in _PAPER_SCORES]
            row.append(f"{block.mean('train_seconds', arm):,.0f}")
            row.append(f"{block.mean('translate_seconds', arm):.2f}")
            rows.append([*row, f"{100 * block.mean('flop_share', arm):.1f}"])
    return rows


def _raw(blocks: list[Block]) -> list[dict[str, Any]]:
    return [
        {key: getattr(run, key) for key in ("experiment", "corpus", "arm", "seed", "fold")}
        | {key: value for key, value in result["scores"].items() if isinstance(value, int | float)}
        for block in blocks
        for run in block.runs
        if (result := block.results.get(run.arm, {}).get(run.unit))
    ]


def write_report(study: Study, out: Path) -> list[list[str]]:
    """Write the report on whatever has finished, and return its `summary_rows`."""
    blocks = list(load_blocks(study, out))
    summary = summary_rows(blocks)
    parts = ["# DHAA against static attention", _SUMMARY, table(summary[0], summary[1:]), _METHOD]
    for block in blocks:
        parts += _section(block)
    for name, (caption, image) in draw_figures(blocks).items():
        atomic_write(out / name, image)
        parts += [f"## {caption}", f"![{caption}]({name})"]
    atomic_write(out / "report.md", "\n\n".join(parts) + "\n")
    rows, text = _raw(blocks), io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows(rows)
    atomic_write(out / "results.csv", text.getvalue())
    atomic_write(out / "results.json", json.dumps(rows, indent=1) + "\n")
    return summary
