"""The study's figures, with a column of panels for each experiment and corpus."""

from collections.abc import Callable
from itertools import cycle
from typing import TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dhaa_jax.experiments.study.design import ARMS
from dhaa_jax.experiments.study.results import Block, mean_dial
from dhaa_jax.training.evaluation.figures import as_png

Panel: TypeAlias = Callable[[Axes, Block], None]
_PALETTE = *(f"C{i}" for i in range(10)), "black", "navy", "gold", "teal", "lime", "magenta"
_PALETTE += "salmon", "tan", "indigo"


def _colours(block: Block) -> dict[str, str]:
    """A built-in arm has one colour in every panel, and other arms take those that are free."""
    fixed = {arm: _PALETTE[ARMS.index(arm)] for arm in block.results if arm in ARMS}
    free = cycle([colour for colour in _PALETTE if colour not in fixed.values()] or _PALETTE)
    return {arm: fixed.get(arm) or next(free) for arm in block.results}


def _bleu_label(block: Block) -> str:
    return "test BLEU" if block.runs[0].split == "test" else "validation BLEU"


def _has_curves(block: Block) -> bool:
    """Whether any run was validated more than once, so that there is a line to draw."""
    return any(len(u["curve"]) > 1 for units in block.results.values() for u in units.values())


def _curves(name: str) -> Panel:
    def draw(axes: Axes, block: Block) -> None:
        for arm, units in block.results.items():
            for split, style, label in (("train", ":", None), ("valid", ".-", arm)):
                points = [
                    [(p["epoch"], p[f"{split}_{name}"]) for p in u["curve"]] for u in units.values()
                ]
                axes.plot(*np.mean(points, 0).T, style, color=_colours(block)[arm], label=label)
        axes.locator_params("x", integer=True)
        axes.set(xlabel="epoch", ylabel=f"{name} (dotted: training; solid: validation)")

    return draw


def _folds(axes: Axes, block: Block) -> None:
    for arm, units in block.results.items():
        done = [run for run in block.runs if run.arm == arm and run.unit in units]
        folds = sorted({run.fold or 0 for run in done})
        accuracy = [(run.fold, units[run.unit]["scores"]["accuracy"]) for run in done]
        means = [np.mean([value for fold, value in accuracy if fold == f]) for f in folds]
        axes.plot(np.add(folds, 1), means, "o-", color=_colours(block)[arm], label=arm)
    axes.locator_params("x", integer=True)
    axes.set(xlabel="fold", ylabel="token accuracy on the fold (%)")


def _compute(axes: Axes, block: Block) -> None:
    for arm in block.results:
        (cost,), (bleu,) = (block.paired(m, arm) for m in ("mflops_per_sentence", "bleu"))
        axes.plot(cost, bleu, ".", color=_colours(block)[arm], alpha=0.5)
        axes.plot(np.mean(cost), np.mean(bleu), "D", color=_colours(block)[arm], label=arm)
    axes.set(xlabel="MFLOPs per sentence (dots: runs; diamonds: means)", ylabel=_bleu_label(block))


def _heads(axes: Axes, block: Block) -> None:
    for arm, units in block.results.items():
        by_length = next(iter(units.values()))["heads_by_length"]
        axes.plot(*zip(*by_length, strict=True), ".-", color=_colours(block)[arm], label=arm)
    axes.locator_params("x", integer=True)
    axes.set(xlabel="source length (tokens)", ylabel="mean heads", ylim=(0, None))


def _dial(axes: Axes, block: Block) -> None:
    """Plot BLEU against measured time, averaged over runs, with each budget beside its point."""
    for arm, dials in block.dials.items():
        for mode, style, label in (
            ("uniform", "s:", "one width for every sentence"),
            ("allocated", "o-", "heads by complexity, at each budget"),
        ):
            time, bleu = (mean_dial(dials, mode, name) for name in ("time_share", "bleu"))
            axes.plot(time, bleu, style, markersize=5, label=f"{arm}: {label}")
        for point, x, y in zip(dials[0], time, bleu, strict=True):
            budget = f"{point['budget']:g}"
            axes.annotate(budget, (x, y), (5, -11), textcoords="offset points", fontsize=8)
    axes.margins(0.12, 0.08)
    axes.set(xlabel="time to translate, against budget 1", ylabel=_bleu_label(block))


def _grid(blocks: list[Block], *rows: Panel) -> bytes:
    figure = Figure(figsize=(5.2 * len(blocks), 4.2 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(blocks), squeeze=False)
    for draw, panels in zip(rows, grid, strict=True):
        for block, axes in zip(blocks, panels, strict=True):
            draw(axes, block)
            axes.set_title(block.title, parse_math=False)
            axes.grid(alpha=0.3)
            axes.legend(fontsize=8)
    return as_png(figure)


def draw_figures(blocks: list[Block]) -> dict[str, tuple[str, bytes]]:
    """Draw the figures, and return each one's caption and PNG by file name."""
    unfolded = [block for block in blocks if block.results and block.runs[0].fold is None]
    folded = [block for block in blocks if block.results and block.runs[0].fold is not None]
    covered = {block.runs[0].corpus for block in unfolded}
    either = unfolded + [block for block in folded if block.runs[0].corpus not in covered]
    curved = [block for block in either if _has_curves(block)]
    plans: dict[str, tuple[str, list[Block], list[Panel]]] = {
        "curves.png": ("Figure 1: learning curves", curved, [_curves("accuracy"), _curves("loss")]),
        "folds.png": ("Figure 2: cross-validation", folded, [_folds]),
        "compute.png": ("BLEU against compute", either, [_compute]),
        "heads.png": ("Heads against sentence length", either, [_heads]),
        "dial.png": ("The elastic model's dial", [b for b in blocks if b.dials], [_dial]),
    }
    return {name: (title, _grid(on, *rows)) for name, (title, on, rows) in plans.items() if on}
