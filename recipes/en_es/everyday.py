"""Score a model on the held-out tenth of the everyday phrases in `phrases/`."""

import argparse
from pathlib import Path
from typing import NamedTuple

from dhaa_jax import DhaaError, Translator
from dhaa_jax.data.corpus.splits import source_keys
from dhaa_jax.training.evaluation.scores import score_text

FOLDER = Path(__file__).with_name("phrases")
USAGE = Path(__file__).with_name("usage")  # example sentences in the same format, all trained on


class Row(NamedTuple):
    """One pair. Variants share a `phrase`, which is the English of their main row."""

    source: str
    target: str
    phrase: str
    area: str


def read_rows(folder: Path = FOLDER) -> list[Row]:
    """Read every area's file. A row with no third column is the main row of its phrase."""
    rows = []
    for file in sorted(folder.glob("*.tsv")):
        for number, line in enumerate(file.read_text("utf-8").splitlines(), 1):
            cells = line.split("\t")
            if len(cells) not in (2, 3) or not all(cells):
                raise DhaaError(f"{file}:{number}: expected two or three tab-separated texts")
            source, target, phrase = [*cells, cells[0]][:3]
            rows.append(Row(source, target, phrase, file.stem))
    return rows


def split_rows(rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """Return the rows to train on, and those of the tenth of the phrases that is held out.

    A hash of the phrase decides, so adding or reordering rows moves no other row.
    """
    keys = source_keys([(row.phrase, "") for row in rows])
    training: list[Row] = []
    held_out: list[Row] = []
    for row, key in zip(rows, keys.tolist(), strict=True):
        (training if key % 10 else held_out).append(row)
    return training, held_out


def main() -> None:
    """Print the model's chrF, after its translations if they are asked for."""
    parser = argparse.ArgumentParser("python -m recipes.en_es.everyday", description=__doc__)
    parser.add_argument("model", help="an installed model's name, a model's folder, or a run")
    parser.add_argument(
        "--show", action="store_true", help="print area, source, translation and reference as TSV"
    )
    given = parser.parse_args()
    try:
        _, rows = split_rows(read_rows())
        translations = Translator.load(given.model).translate(row.source for row in rows)
    except DhaaError as error:
        parser.error(str(error))
    if given.show:
        for row, translation in zip(rows, translations, strict=True):
            print(row.area, row.source, translation, row.target, sep="\t")
    chrf = score_text(translations, [row.target for row in rows])["chrf"]
    phrases = {row.phrase for row in rows}
    print(f"chrF {chrf:.1f} on {len(rows)} held-out pairs of {len(phrases)} phrases")


if __name__ == "__main__":
    main()
