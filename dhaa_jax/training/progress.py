"""A run's position in its data, its metrics and its early-stopping state."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any


@dataclass
class TrainProgress:
    """All of a run's state but its arrays, stored as JSON in each `latest` checkpoint.

    The next batch is number `batch` of pool `pool` of epoch `epoch`. `window` sums metrics since
    the last row of `history`. `stale` counts validations since the best one, and `averaged` the
    steps in the weight average. `stalled_at` is the step at which patience ran out. `planned_steps`
    is how many steps fit in `train.minutes`, or are needed to average a stalled run.
    `expected_steps` is how many the epochs and `train.max_steps` allow, as estimated at the first
    step; a run that 4c8cf04 began has none, and so keeps its whole warm-up.
    """

    step: int = 0
    epoch: int = 0
    pool: int = 0
    batch: int = 0
    tokens: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    window: dict[str, float] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)
    best: list[float] | None = None
    best_step: int | None = None
    stale: int = 0
    averaged: int = 0
    planned_steps: int | None = None
    expected_steps: int | None = None
    stalled_at: int | None = None
    learning_rate: float = 0.0
    finished: bool = False

    def add(self, **sums: float) -> None:
        """Add to the running sums in `window`."""
        for key, value in sums.items():
            self.window[key] = self.window.get(key, 0.0) + float(value)

    @property
    def start_seconds(self) -> float:
        """The part of the window's seconds that went on compiling, and on the first batches."""
        return self.window.get("start_seconds", 0.0)

    def averages(self) -> dict[str, float]:
        """The mean training metrics since the last row of `history`.

        A checkpoint of an earlier release lacks some of the sums, which then count as 0.
        """
        w = defaultdict(float, self.window)
        seconds = max(1e-9, w["seconds"] - self.start_seconds)
        return {
            "train_loss": w["nll"] / w["tokens"],
            "train_accuracy": 100 * w["correct"] / w["tokens"],
            "train_heads": (w["heads"] - w["skipped_heads"]) / w["source_tokens"],
            "train_tokens_per_second": w["tokens"] / seconds,
            "train_learning_rate": self.learning_rate,
            "train_gradient_norm": w["gradient_norm"] / max(1, w["steps"]),
            "train_tflops_per_second": w["flops"] / seconds / 1e12,
            "train_data_wait_share": min(1, w["data_seconds"] / seconds),
        }

    def record_validation(self, metric: str, scores: dict[str, float]) -> bool:
        """Whether this validation is the best yet. The loss settles a tie, such as BLEU 0."""
        higher_is_better = {**scores, "loss": -scores["loss"]}
        rank = [higher_is_better[metric], higher_is_better["loss"]]
        improved = self.best is None or rank > self.best
        if improved:
            self.best, self.best_step = rank, self.step
        self.stale = 0 if improved else self.stale + 1
        return improved
