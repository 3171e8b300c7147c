"""Joey NMT's own training loop, on text that is already cut into pieces and sorted by length."""

import json
import logging
import re
from pathlib import Path
from typing import Any

from benchmarks.sides.joey import set_up
from benchmarks.sides.serve import Work, serve


def prepare(folder: str, config: dict[str, Any]) -> Work:
    """Each round is an epoch of the sample, timed by Joey's own log so that saving is left out."""
    home = Path(folder) / "joey"
    home.mkdir()
    pairs = [p for batch in json.loads((Path(folder) / "batches.json").read_text()) for p in batch]
    for side, name in enumerate(("src", "trg")):
        text = "".join(" ".join(map(str, pair[side][:-1])) + "\n" for pair in pairs)
        for split in ("train", "valid"):
            (home / f"{split}.{name}").write_text(text)
    (home / "vocab.txt").write_text("\n".join(map(str, range(4, config["data"]["vocab_size"]))))
    training = {
        "optimizer": "rmsprop",
        "learning_rate": 3e-4,
        "label_smoothing": config["train"]["label_smoothing"],
        "clip_grad_norm": config["train"]["clip_norm"],
        "batch_size": config["train"]["batch_tokens"],
        "shuffle": False,
        "epochs": 1,
    }
    trainer, train, valid = set_up(home, config["model"], {"level": "word"}, training)
    log: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        log.append(record.getMessage())
        return False

    logging.getLogger("joeynmt.training").addFilter(keep)
    logging.disable(logging.NOTSET)

    def epoch() -> dict[str, Any]:
        steps = trainer.stats.steps
        trainer.train_and_validate(train, valid)
        tokens, seconds = re.findall(r"tokens: (\d+), ([\d.]+)\[sec\]", "\n".join(log))[-1]
        return {
            "amount": int(tokens),
            "seconds": float(seconds),
            "steps": trainer.stats.steps - steps,
            "parameters": sum(p.numel() for p in trainer.model.parameters()),
        }

    return epoch


if __name__ == "__main__":
    serve(prepare, "joeynmt", "torch")
