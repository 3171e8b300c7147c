"""Putting stored results into the manual and its plots."""

import json
import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.accelerator import REPORT
from benchmarks.presets import draw
from benchmarks.tables import tables

PAGES = "models.md", "performance.md", "training.md", "translating.md"


def _plot(results: dict[str, Any], file: Path) -> None:
    peers = {
        search: {f"{name} core{'s' * (name[-1] != '1')}": r for name, r in sides.items()}
        for search, sides in results["throughput"].items()
    }
    panels = {
        "Training, tiny (target tokens/s)": results["training"],
        "Greedy, en-es (sentences/s)": peers["greedy"],
        "Beam 4, en-es (sentences/s)": peers["beam 4"],
        "Greedy, en-es on news (sentences/s)": {
            f"{name} core": r for name, r in results["news"]["greedy"].items()
        },
        "Greedy, t5-small (sentences/s)": results["pretrained"]["engines"],
    }
    figure = Figure(figsize=(13, 5.5), layout="constrained")
    for place, (title, sides) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(2, 3, place)
        for name, result in sides.items():
            median, low, high = (result["rate"][key] for key in ("median", "low", "high"))
            peer = name.startswith(("PyTorch", "Joey", "CTranslate2", "Flax", "transformers"))
            colour = "darkgray" if peer else "tab:blue"
            axes.barh(name, median, xerr=[[median - low], [high - median]], color=colour)
        axes.set_title(title, fontsize=11)
        axes.invert_yaxis()
        axes.locator_params("x", nbins=4)
    figure.suptitle("Longer is faster. Bars are medians, lines are ranges, and peers are grey.")
    figure.savefig(file, dpi=90)


def fill_in(page: Path, named: dict[str, str]) -> None:
    """Replace what stands between each `<!-- name -->` and `<!-- end -->`."""
    text = re.sub(
        r"<!-- ([\w-]+) -->.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{named[found[1]]}\n<!-- end -->",
        page.read_text("utf-8"),
        flags=re.DOTALL,
    )
    page.write_text(text, "utf-8")


def write_report(folder: Path, docs: Path) -> None:
    """Rewrite the tables and the plot."""
    results = {file.stem: json.loads(file.read_text())["results"] for file in folder.glob("*.json")}
    results["accelerator"] = json.loads(REPORT.read_text()) if REPORT.exists() else None
    for page in PAGES:
        fill_in(docs / page, tables(results))
    _plot(results, docs / "performance.png")
    draw(results["ladder"], docs / "ladder.png")
