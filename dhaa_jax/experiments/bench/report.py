"""A benchmark's results as a table, as JSON and as a bar chart."""

import io
import json
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dhaa_jax.experiments.bench.harness import machine


class Column(NamedTuple):
    """A key of the rows, its heading, and the format of its numbers.

    A column without a format says what a row measured, and so labels the row's bar in a chart.
    """

    key: str
    heading: str
    format: str = ""


def cell(value: Any, form: str) -> str:
    """A value as text. A `harness.spread` becomes its median, followed by its range."""
    if isinstance(value, dict):
        median, low, high = (format(value[key], form) for key in ("median", "low", "high"))
        return median if value["low"] == value["high"] else f"{median} ({low} to {high})"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else format(value, form)


@dataclass
class Report:
    """Rows of results. `chart` is the key of the column to draw, and `notes` follow the table.

    `estimated_for` names the devices that the rows are estimates for; otherwise they are measured.
    """

    title: str
    columns: Sequence[Column]
    rows: list[dict[str, Any]]
    chart: str
    notes: list[str] = field(default_factory=list)
    estimated_for: str | None = None

    @property
    def source(self) -> str:
        """Where the figures come from."""
        found = machine()
        if self.estimated_for:
            return f"An estimate for {self.estimated_for}, not a measurement; JAX {found['jax']}"
        devices = f"{found['devices']} x {found['device']}"
        host = f"{found['cores']} core{'s' * (found['cores'] > 1)} of {found['cpu']}"
        return f"Measured on {devices}, with {host}; JAX {found['jax']}"

    def lines(self) -> list[str]:
        """The title, the table and the notes. The table is also valid Markdown."""
        columns = []
        for key, heading, form in self.columns:
            cells = [heading, *(cell(row.get(key), form) for row in self.rows)]
            width = max(3, *map(len, cells))
            cells = [text.rjust(width) if form else text.ljust(width) for text in cells]
            columns.append([cells[0], "-" * width, *cells[1:]])
        table = [f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True)]
        notes = [line for note in self.notes for line in textwrap.wrap(note, 100)]
        return [self.title, self.source, "", *table, *(["", *notes] if notes else [])]

    def json(self) -> str:
        """One JSON object, which has the rows unrounded."""
        about = {"title": self.title, "estimated_for": self.estimated_for, "machine": machine()}
        return json.dumps(about | {"rows": self.rows, "notes": self.notes})

    def _labels(self) -> list[str]:
        """Name each row by the columns without a format in which the rows differ."""
        named = [column for column in self.columns if not column.format]
        varying = [c for c in named if len({str(row.get(c.key)) for row in self.rows}) > 1]

        def part(value: Any, heading: str) -> str:
            return value if isinstance(value, str) else f"{heading} {cell(value, '')}"

        return [
            ", ".join(
                part(row[key], heading)
                for key, heading, _ in varying or named
                if row.get(key) is not None
            )
            for row in self.rows
        ]

    def png(self) -> bytes:
        """A bar for each row, with a line for its range."""
        from matplotlib.figure import Figure

        _, heading, form = next(column for column in self.columns if column.key == self.chart)
        figure = Figure(figsize=(10, 1.6 + 0.35 * len(self.rows)), layout="constrained")
        axes = figure.subplots()
        for place, row in enumerate(self.rows):
            value = row[self.chart]
            if not isinstance(value, dict):
                value = dict.fromkeys(("median", "low", "high"), value)
            median, low, high = value["median"], value["low"], value["high"]
            axes.barh(place, median, xerr=[[median - low], [high - median]], color="tab:blue")
            axes.text(high, place, f"  {median:{form}}", verticalalignment="center")
        axes.set_yticks(range(len(self.rows)), self._labels(), parse_math=False)
        axes.invert_yaxis()
        axes.margins(x=0.15)
        axes.set_xlabel(heading if self.estimated_for else f"{heading} (median and range)")
        title = "\n".join([*textwrap.wrap(self.title, 110), self.source])
        figure.suptitle(title, fontsize=10, parse_math=False)
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=100)
        return image.getvalue()
