"""A run's position in its data, its metrics and its early-stopping state."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any


@dataclass
class TrainProgress:
    """All of a run's state but its arrays, stored as JSON in each `latest` checkpoint.

    The names of the fields are stored keys. A field that an older checkpoint lacks has its default.
    """

    step: int = 0
    # The next batch is number `batch` of pool number `pool` of this epoch.
    epoch: int = 0
    pool: int = 0
    batch: int = 0
    tokens: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    window: dict[str, float] = field(default_factory=dict)  # sums since the last row of `history`
    history: list[dict[str, Any]] = field(default_factory=list)
    best: list[float] | None = None  # the best validation's metric, and its negated loss
    best_step: int | None = None
    stale: int = 0  # the number of validations since the best one
    averaged: int = 0  # the number of steps in the average of the weights
    # The last step, if `train.minutes` has set it, or if a stalled run goes on only to average.
    planned_steps: int | None = None
    # The steps that the epochs and `train.max_steps` allow, as estimated at the first step.
    expected_steps: int | None = None
    stalled_at: int | None = None  # the step at which `train.patience` ran out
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
        """The mean training metrics since the last row of `history`. A missing sum counts as 0."""
        sums = defaultdict(float, self.window)
        seconds = max(1e-9, sums["seconds"] - self.start_seconds)
        return {
            "train_loss": sums["nll"] / sums["tokens"],
            "train_accuracy": 100 * sums["correct"] / sums["tokens"],
            "train_heads": (sums["heads"] - sums["skipped_heads"]) / sums["source_tokens"],
            "train_tokens_per_second": sums["tokens"] / seconds,
            "train_learning_rate": self.learning_rate,
            "train_gradient_norm": sums["gradient_norm"] / max(1, sums["steps"]),
            "train_tflops_per_second": sums["flops"] / seconds / 1e12,
            "train_data_wait_share": min(1, sums["data_seconds"] / seconds),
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
