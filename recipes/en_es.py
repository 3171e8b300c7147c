"""Prepare the bundled model's corpora, and print the `--data` options that name them.

dhaa train --config en-es $(python -m recipes.en_es DATA prepared) --out runs/first
"""

import argparse
from pathlib import Path

from recipes.en_es_data import prepare


def main() -> None:
    """Read the two folders from the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds spa-eng.zip, en-es/ and en-es-prose/")
    parser.add_argument("out", type=Path, help="where the prepared corpora go")
    given = parser.parse_args()
    print(" ".join(f"--data {spec}" for spec in prepare(given.data, given.out)))


if __name__ == "__main__":
    main()
