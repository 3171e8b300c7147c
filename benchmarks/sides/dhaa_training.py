"""Our trainer, with its calibration and batching."""

import json
from pathlib import Path
from typing import Any

from benchmarks.sides.serve import Work, serve
from dhaa_jax.cli.process import tune


def prepare(folder: str, config: dict[str, Any]) -> Work:
    """Each round is an epoch of the sample."""
    tune()
    from dhaa_jax.data.batching.encoding import EncodedPairs
    from dhaa_jax.model.settings.schema import Config, validate
    from dhaa_jax.text.tokens import TokenIds
    from dhaa_jax.text.vocabulary import Vocabulary
    from dhaa_jax.training.trainer import Trainer

    pairs = [p for batch in json.loads((Path(folder) / "batches.json").read_text()) for p in batch]
    sources, targets = (TokenIds.of(side) for side in zip(*pairs, strict=True))
    encoded = EncodedPairs(sources, targets)
    vocabulary = Vocabulary((Path(folder) / "vocab.model").read_bytes())
    trainer = Trainer(validate(Config, config, "config"), vocabulary, encoded)

    def epoch() -> dict[str, Any]:
        at = trainer.progress
        step, at.window = at.step, {}
        trainer.run_epoch()
        loss = at.window["nll"] / at.window["tokens"]
        return {
            "amount": at.window["tokens"],
            "steps": at.step - step,
            "loss": loss,
            "parameters": trainer.stepper.size,
        }

    return epoch


if __name__ == "__main__":
    serve(prepare, "jax")
