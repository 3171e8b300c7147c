"""A run's metrics on disk: JSON Lines, TensorBoard events and a picture of the curves."""

import io
import json
import time
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from dhaa_jax.text.files.writing import atomic_write

_PANELS = {
    "Loss per token": ("train_loss", "valid_loss"),
    "Token accuracy (%)": ("train_accuracy", "valid_accuracy"),
    "Validation score (greedy)": ("valid_bleu", "valid_chrf"),
    "Heads per source token": ("train_heads", "valid_heads"),
}


class History:
    """Writes a run's metrics.

    It starts again from a checkpoint's `rows`, so that steps lost in a crash are not logged twice.
    """

    def __init__(self, folder: Path, rows: list[dict[str, Any]]) -> None:
        self._folder = folder
        events = folder / "tensorboard"
        events.mkdir(exist_ok=True)
        for stale in events.glob("events.out.tfevents.*"):
            stale.unlink()
        # SummaryWriter is not used, since its background thread would hang on a full disk.
        self._events = RecordWriter(str(events / f"events.out.tfevents.{int(time.time())}.dhaa"))
        self._events.write(Event(file_version="brain.Event:2").SerializeToString())
        atomic_write(folder / "metrics.jsonl", "")
        self.append(*rows)

    def append(self, *rows: dict[str, Any]) -> None:
        """Append rows of metrics to metrics.jsonl and to the TensorBoard events."""
        with (self._folder / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)
        for row in rows:
            values = [
                Summary.Value(tag=key.replace("_", "/", 1), simple_value=value)
                for key, value in row.items()
                if key.startswith(("train_", "valid_")) and value is not None
            ]
            event = Event(wall_time=time.time(), step=row["step"], summary=Summary(value=values))
            self._events.write(event.SerializeToString())
        self._events.flush()

    def draw(self, rows: list[dict[str, Any]]) -> None:
        """Write curves.png."""
        figure = Figure(figsize=(9, 6), layout="constrained")
        for axes, (title, keys) in zip(figure.subplots(2, 2).flat, _PANELS.items(), strict=True):
            for key in keys:
                known = [row for row in rows if row.get(key) is not None]
                style = "o-" if key.startswith("valid") or len(known) < 2 else "-"
                points = [row["step"] for row in known], [row[key] for row in known]
                axes.plot(*points, style, markersize=4, label=key.replace("_", " "))
            axes.set(title=title, xlabel="step")
            axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            axes.grid(alpha=0.3)
            axes.legend()
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=100)
        atomic_write(self._folder / "curves.png", image.getvalue())

    def close(self) -> None:
        """Release the event file."""
        self._events.close()
