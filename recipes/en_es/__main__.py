"""Train the bundled model, from its corpora to its speed presets. Run it again to resume."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from random import Random
from typing import Any

from dhaa_jax.cli.process import keep_freed_memory
from dhaa_jax.cli.train import DEFAULT_WARM_START
from dhaa_jax.data.corpus.readers import read_corpus
from dhaa_jax.model.settings.loading import load_config
from dhaa_jax.storage.model_folder import save_measurements
from dhaa_jax.text.files.writing import atomic_write
from dhaa_jax.training.callbacks import Callbacks
from dhaa_jax.training.dial.run import recalibrated
from dhaa_jax.training.run import train
from dhaa_jax.training.trainer import Trainer
from dhaa_jax.translation.pipeline import Pipeline
from recipes.en_es.corpora import prepare

_HALF = 2400
# The schedule's second half, from the first half's weights, with a new optimiser and data order.
_SECOND_STAGE = {
    "seed": 1,
    "train.max_steps": _HALF,
    "train.learning_rate": 0.005,
    "train.warmup_steps": 40,
    "train.products": "float32",
    "train.validate_every": 1200,
}
LAST_STAGE = _SECOND_STAGE | {
    "seed": 2,
    "train.max_steps": 760,
    "train.learning_rate": 0.002,
    "train.warmup_steps": 20,
    "train.full_share": 0.75,
}
_PROSE = "europarl", "globalvoices", "gutenberg-books", "labels"
_PAIRS_OF_EACH, _LONGEST = 500, 300


def _dhaa(*arguments: str | Path) -> None:
    if status := subprocess.call([sys.executable, "-m", "dhaa_jax", *arguments]):
        sys.exit(status)


class _StopHalfway(Callbacks):
    def stepped(self, trainer: Trainer) -> None:
        if trainer.progress.step >= _HALF:
            self.stop.set()


def _train_further(start: Path, specs: list[str], settings: dict[str, Any], out: Path) -> None:
    """Train from the model in `start`, and export the result to `out`, unless that is done."""
    if not out.exists():
        flags = [f"--data={spec}" for spec in specs]
        flags += [f"--set={key}={value}" for key, value in settings.items()]
        _dhaa("train", "--init", start, "--config", "en-es", *flags, "--out", f"{out}-run")
        _dhaa("export", f"{out}-run", "--format", "dhaa", "--out", out)


def _calibrate_on_prose_too(model: Path, run: Path, corpora: Path) -> None:
    """Fit confidence on more than the validation split, whose sentences are all short and easy."""
    pairs = list(read_corpus(str(run / "valid.jsonl")).pairs)
    for name in _PROSE:
        prose = [p for p in read_corpus(str(corpora / f"{name}.tsv")).pairs if len(p[0]) < _LONGEST]
        pairs += Random(0).sample(prose, _PAIRS_OF_EACH)
    save_measurements(model, recalibrated(Pipeline.load(model), pairs))


def main() -> None:
    """Read the two folders from the command line."""
    parser = argparse.ArgumentParser("python -m recipes.en_es", description=__doc__)
    parser.add_argument("data", type=Path, help="holds spa-eng.zip, en-es/ and en-es-prose/")
    parser.add_argument("out", type=Path, help="gets the corpora, the runs and the model, en-es/")
    given = parser.parse_args()
    names = "corpora.json", "corpora", "first-run", "first", "second", "third", "en-es"
    listing, corpora, first_run, first, second, third, model = (given.out / name for name in names)
    if not listing.exists():
        atomic_write(listing, json.dumps(prepare(given.data, corpora)))
    specs = json.loads(listing.read_bytes())
    if not first.exists():
        config = load_config("en-es", {"warm_start": DEFAULT_WARM_START, "data.source": specs})
        keep_freed_memory()
        train(config, first_run, _StopHalfway())
        _dhaa("export", first_run, "--format", "dhaa", "--out", first)
    _train_further(first, specs, _SECOND_STAGE, second)
    _train_further(second, specs, LAST_STAGE, third)
    if not model.exists():
        _dhaa("dial", third, "--data", given.data / "spa-eng.zip", "--threads=1", "--out", model)
    _calibrate_on_prose_too(model, given.out / "third-run", corpora)


if __name__ == "__main__":
    main()
