"""Putting stored results into the manual and its plots."""

import json
import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.accelerator import REPORT
from benchmarks.presets import draw
from benchmarks.tables import headlines, tables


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
        r"<!-- (?!end )([\w-]+) -->.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{named[found[1]]}\n<!-- end -->",
        page.read_text("utf-8"),
        flags=re.DOTALL,
    )
    page.write_text(text, "utf-8")


def pages_of(root: Path) -> list[Path]:
    """The pages of a checkout that may hold tables."""
    return [root / "README.md", *sorted(root.glob("docs/*.md"))]


def write_report(folder: Path, root: Path) -> None:
    """Rewrite a checkout's tables and plots, from the results in `folder`."""
    results = {file.stem: json.loads(file.read_text())["results"] for file in folder.glob("*.json")}
    results["accelerator"] = json.loads(REPORT.read_text()) if REPORT.exists() else None
    for page in pages_of(root):
        fill_in(page, tables(results))
    _plot(results, root / "docs" / "performance.png")
    draw(results["ladder"], root / "docs" / "ladder.png")
