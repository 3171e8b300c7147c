"""Putting stored results into the manual and its plots."""

import json
import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.accelerator import REPORT
from benchmarks.presets import draw
from benchmarks.tables import headlines, tables

PAGES = "accelerators.md", "library.md", "models.md", "performance.md", "translating.md"


def _plot(results: dict[str, Any], file: Path) -> None:
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    for work, (peer, ratio) in headlines(results).items():
        median, low, high = (ratio[key] for key in ("median", "low", "high"))
        axes.barh(work, median, xerr=[[median - low], [high - median]], color="tab:blue")
        axes.annotate(f"  {median:.1f} × {peer}", (high, work), va="center", fontsize=9)
    axes.axvline(1, color="gray", linestyle=":")
    axes.set_xlabel("times as fast as the fastest peer (median and range)")
    axes.set_xlim(0, 1.35 * axes.get_xlim()[1])
    axes.invert_yaxis()
    figure.savefig(file, dpi=100)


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
