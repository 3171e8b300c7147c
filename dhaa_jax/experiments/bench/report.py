"""A benchmark's results as a table, as JSON and as a bar chart."""

import json
import textwrap
from collections.abc import Collection
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from matplotlib.figure import Figure

from dhaa_jax.experiments.bench.harness import machine, machine_in_words, spread_text
from dhaa_jax.training.evaluation.figures import as_png

# Each measure's heading and format. Any other key of a row is a setting, and names the row.
_MEASURES = {
    "head_share": ("heads", ".0%"),
    "tokens_per_second": ("tokens/s", ",.0f"),
    "sentences_per_second": ("sentences/s", ",.1f"),
    "relative_time": ("relative time", ".2f"),
    "milliseconds": ("ms", ",.2f"),
    "mfu": ("MFU", ".1%"),
    "kernels": ("kernels", ",.0f"),
    "gigabytes_moved": ("GB moved", ",.1f"),
    "teraflops": ("TFLOP", ",.2f"),
    "peak_gigabytes": ("peak GB", ",.2f"),
    "fits": ("fits", ""),
    "compilations": ("programs", "d"),
    "compile_seconds": ("compile s", ".1f"),
    "start_seconds": ("start s", ".1f"),
}
_ESTIMATED = "tokens_per_second", "milliseconds", "mfu"


def _cell(key: str, value: Any) -> str:
    _, form = _MEASURES.get(key, (key, ""))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return spread_text(value, form) if isinstance(value, dict) else format(value, form)


@dataclass
class Report:
    """Rows of results, which all have the same keys.

    Attributes:
        chart: the measure to draw.
        note: the method, which follows the table.
        estimated_for: the devices that the rows are estimates for, or None if they are measured.
        in_title: the settings that the title gives, and so the table does not.
    """

    title: str
    rows: list[dict[str, Any]]
    chart: str
    note: str
    estimated_for: str | None = None
    in_title: Collection[str] = ()

    @property
    def _source(self) -> str:
        if self.estimated_for:
            return f"An estimate for {self.estimated_for}, not a measurement; JAX {version('jax')}"
        return f"Measured on {machine_in_words()}"

    @property
    def _settings(self) -> list[str]:
        return [key for key in self.rows[0] if key not in _MEASURES and key not in self.in_title]

    def _heading(self, key: str) -> str:
        heading, _ = _MEASURES.get(key, (key, ""))
        return f"estimated {heading}" if self.estimated_for and key in _ESTIMATED else heading

    def lines(self) -> list[str]:
        """The title, the table and the note. The table is also valid Markdown."""
        columns = []
        for key in [*self._settings, *(key for key in _MEASURES if key in self.rows[0])]:
            cells = [self._heading(key), *(_cell(key, row[key]) for row in self.rows)]
            width, align = max(3, *map(len, cells)), str.rjust if key in _MEASURES else str.ljust
            columns.append([align(text, width) for text in (cells[0], "-" * width, *cells[1:])])
        table = [f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True)]
        return [self.title, self._source, "", *table, "", *textwrap.wrap(self.note, 100)]

    def json(self) -> str:
        """One JSON object, which has the rows unrounded."""
        about = {"title": self.title, "estimated_for": self.estimated_for, "machine": machine()}
        return json.dumps(about | {"rows": self.rows, "notes": [self.note]})

    def png(self) -> bytes:
        """A bar for each row, with a line for its range, named by the settings that differ."""
        varying = [key for key in self._settings if len({row[key] for row in self.rows}) > 1]
        figure = Figure(figsize=(10, 1.6 + 0.35 * len(self.rows)), layout="constrained")
        axes, labels = figure.subplots(), []
        for place, row in enumerate(self.rows):
            value = row[self.chart]
            median, low, high = value.values() if isinstance(value, dict) else [value] * 3
            axes.barh(place, median, xerr=[[median - low], [high - median]], color="tab:blue")
            axes.text(high, place, f"  {_cell(self.chart, median)}", verticalalignment="center")
            parts = [(key, row[key]) for key in varying or self._settings]
            labels.append(", ".join(x if isinstance(x, str) else f"{key} {x}" for key, x in parts))
        axes.set_yticks(range(len(self.rows)), labels, parse_math=False)
        axes.invert_yaxis()
        axes.margins(x=0.15)
        heading = self._heading(self.chart)
        axes.set_xlabel(heading if self.estimated_for else f"{heading} (median and range)")
        title = "\n".join([*textwrap.wrap(self.title, 110), self._source])
        figure.suptitle(title, fontsize=10, parse_math=False)
        return as_png(figure)
