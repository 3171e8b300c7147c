"""Train the bundled model, from its corpora to its speed presets. Run it again to resume."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from random import Random

from dhaa_jax.data.corpus.readers import read_corpus
from dhaa_jax.storage.model_folder import save_measurements
from dhaa_jax.text.files.writing import atomic_write
from dhaa_jax.training.dial.run import recalibrated
from dhaa_jax.translation.pipeline import Pipeline
from recipes.en_es.corpora import prepare

_PROSE = "europarl", "globalvoices", "gutenberg-books", "labels"
_PAIRS_OF_EACH, _LONGEST = 500, 300


def _dhaa(*arguments: str | Path) -> None:
    if status := subprocess.call([sys.executable, "-m", "dhaa_jax", *arguments]):
        sys.exit(status)


def finish(run: Path, data: Path, corpora: Path, model: Path) -> None:
    """Copy a run's weights to `model`, with speed presets and calibrated confidence.

    The validation split's sentences are all short and easy, so confidence is fitted on prose too.
    """
    if not model.exists():
        _dhaa("dial", run, "--data", data / "spa-eng.zip", "--threads=1", "--out", model)
    pairs = list(read_corpus(str(run / "valid.jsonl")).pairs)
    for name in _PROSE:
        prose = [p for p in read_corpus(str(corpora / f"{name}.tsv")).pairs if len(p[0]) < _LONGEST]
        pairs += Random(0).sample(prose, _PAIRS_OF_EACH)
    save_measurements(model, recalibrated(Pipeline.load(model), pairs))


def main() -> None:
    """Read the two folders from the command line."""
    parser = argparse.ArgumentParser("python -m recipes.en_es", description=__doc__)
    parser.add_argument("data", type=Path, help="holds spa-eng.zip, en-es/ and en-es-prose/")
    parser.add_argument("out", type=Path, help="gets the corpora, the run and the model, en-es/")
    parser.add_argument("--init", metavar="MODEL", help="an earlier en-es to go on from")
    given = parser.parse_args()
    names = "corpora.json", "corpora", "run", "en-es"
    listing, corpora, run, model = (given.out / name for name in names)
    if not listing.exists():
        atomic_write(listing, json.dumps(prepare(given.data, corpora)))
    data = [f"--data={spec}" for spec in json.loads(listing.read_bytes())]
    start = ["--init", given.init] if given.init else ["--warm-start"]
    _dhaa("train", "--config", "en-es", *data, *start, "--out", run)
    finish(run, given.data, corpora, model)


if __name__ == "__main__":
    main()
