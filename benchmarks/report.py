"""Putting stored results into docs/performance.md and its plot."""

import json
import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from dhaa_jax.study.markdown import table

_QUALITY = {"bleu": ("BLEU", ".1f"), "same_as_first": ("same text", ".1%")}


def _spread(value: dict[str, float], form: str = ",.0f") -> str:
    return f"{value['median']:{form}} ({value['low']:{form}} to {value['high']:{form}})"


def _speeds(results: dict[str, Any], unit: str, **extra: tuple[str, str]) -> str:
    titles = [title for title, _ in extra.values()]
    rows = [
        [
            name,
            _spread(r["rate"]),
            _spread(r["speed_of_first"], ".2f") if i else "1",
            *(format(r[key], form) for key, (_, form) in extra.items()),
            f"{r['warm_up_seconds']:.0f}",
            f"{r['peak_mb']:,.0f}",
        ]
        for i, (name, r) in enumerate(results.items())
    ]
    return table(["", unit, "relative time", *titles, "warm-up (s)", "peak MB"], rows)


def _layer(results: dict[str, Any]) -> str:
    first = next(iter(results.values()))
    rows = [
        [case, f"{sides['Flax']['rate']['median']:,.0f}"]
        + [f"{r['speed_of_first']['median']:.2f}" for r in list(sides.values())[1:]]
        for case, sides in results.items()
    ]
    rows.append(["compilations for each row", *(r["compilations"] for r in first.values())])
    return table(["pass, length", "Flax (tokens/s)", *list(first)[1:]], rows)


def _processes(results: dict[str, Any], title: str) -> str:
    rows = (
        [f"{int(n):,}", f"{r['seconds']:.0f}", f"{r['peak_mb']:,.0f}"] for n, r in results.items()
    )
    return table([title, "seconds", "peak MB"], rows)


def _tables(results: dict[str, Any]) -> dict[str, str]:
    paper = dict(results["training-paper"])
    matmul = {key: value / 1e9 for key, value in paper.pop("matmul")["rate"].items()}
    share = _spread(paper["all heads"]["share_of_matmul_rate"], ".0%")
    translation = results["translation"]
    latency = (
        [name]
        + [
            _spread({k: 1000 * v / r["amount"] for k, v in r["seconds"].items()}, ".1f")
            for r in (
                translation[f"{search}, one at a time"][name] for search in ("greedy", "beam 4")
            )
        ]
        for name in translation["greedy"]
    )
    start = (
        [name, f"{r['seconds']['median'] + r['warm_up_seconds']:.1f}", _spread(r["seconds"], ".1f")]
        for name, r in results["start"].items()
    )
    return {
        "layer": _layer(results["layer"]),
        "training": _speeds(results["training"], "target tokens/s"),
        "training-paper": _speeds(paper, "target tokens/s")
        + f"\n\nThe matmul rate is {_spread(matmul)} GFLOP/s; all heads train at {share} of it.",
        "greedy": _speeds(translation["greedy"], "greedy, sentences/s", **_QUALITY),
        "beam": _speeds(translation["beam 4"], "beam 4, sentences/s", **_QUALITY),
        "latency": table(["one sentence a call", "greedy (ms)", "beam 4 (ms)"], latency),
        "translation-budget": _speeds(
            results["translation-budget"], "sentences/s", words=("words written", ",")
        ),
        "start": table(["", "first run (s)", "later runs (s)"], start),
        "pipe": _processes(results["pipe"], "lines out"),
        "preparation": _processes(results["preparation"], "pairs"),
    }


def _plot(results: dict[str, Any], file: Path) -> None:
    paper = {name: r for name, r in results["training-paper"].items() if name != "matmul"}
    panels = {
        "Training, tiny (target tokens/s)": results["training"],
        "Greedy, tiny (sentences/s)": results["translation"]["greedy"],
        "Beam 4, tiny (sentences/s)": results["translation"]["beam 4"],
        "Training, paper size (target tokens/s)": paper,
        "Greedy, paper size (sentences/s)": results["translation-budget"],
        "Layer + gradient, 64 (tokens/s)": results["layer"]["forward and backward, 64"],
    }
    figure = Figure(figsize=(13, 5.5), layout="constrained")
    for axes, (title, sides) in zip(figure.subplots(2, 3).flat, panels.items(), strict=True):
        for name, result in sides.items():
            median, low, high = (result["rate"][key] for key in ("median", "low", "high"))
            peer = name.startswith(("PyTorch", "Joey", "CTranslate2", "Flax"))
            colour = "darkgray" if peer else "tab:blue"
            axes.barh(name, median, xerr=[[median - low], [high - median]], color=colour)
        axes.set_title(title, fontsize=11)
        axes.invert_yaxis()
        axes.locator_params("x", nbins=4)
    figure.suptitle("Longer is faster. Bars are medians, lines are ranges, and peers are grey.")
    figure.savefig(file, dpi=90)


def fill_in(page: Path, tables: dict[str, str]) -> None:
    """Replace what stands between each `<!-- name -->` and `<!-- end -->`."""
    text = re.sub(
        r"<!-- ([\w-]+) -->.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{tables[found[1]]}\n<!-- end -->",
        page.read_text("utf-8"),
        flags=re.DOTALL,
    )
    page.write_text(text, "utf-8")


def write_report(folder: Path, docs: Path) -> None:
    """Rewrite the tables and the plot."""
    results = {file.stem: json.loads(file.read_text())["results"] for file in folder.glob("*.json")}
    fill_in(docs / "performance.md", _tables(results))
    _plot(results, docs / "performance.png")
