"""Prepare the bundled model's corpora, and print the `--data` options that name and weight them.

dhaa train --config en-es $(python -m recipes.en_es DATA prepared) --out runs/first
"""

import argparse
import re
from collections import Counter, defaultdict
from pathlib import Path

from dhaa_jax.corpus.corpus import Pair
from dhaa_jax.corpus.readers import read_corpus
from dhaa_jax.text.words import LETTERS

TATOEBA_WEIGHT = 2.5
# General prose counts for more than textbooks, loosely translated novels and software text.
WEIGHTS = {
    "en-es/tatoeba-new": 2,
    "en-es/oldi-seed": 2,
    "en-es/geneval": 2,
    "en-es/tico19": 1.5,
    "en-es/libreoffice-ui": 0.8,
    "en-es/libreoffice-help": 0.25,
    "en-es/python-docs": 0.15,
    "en-es-prose/europarl": 1,
    "en-es-prose/un": 1,
    "en-es-prose/globalvoices": 2,
    "en-es-prose/ud-pud": 2,
    "en-es-prose/xquad": 2,
    "en-es-prose/us-medlineplus": 0.7,
    "en-es-prose/us-healthcare-gov": 1,
    "en-es-prose/openstax-physics": 0.3,
    "en-es-prose/openstax-chemistry": 0.35,
    "en-es-prose/openstax-statistics": 0.45,
    "en-es-prose/gutenberg-books": 0.45,
    "en-es-prose/opensource-guide": 1,
    "en-es-prose/mozilla-www": 1,
    "en-es-prose/storybooks": 1,
    "en-es-prose/dict-cldr-names": 2,
}
DICTIONARIES = "en-es-prose/dict-wikdict", "en-es-prose/dict-wiktionary"
DICTIONARY_WEIGHT = 1.2

_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("“”«»", '"') | dict.fromkeys("‘’", "'") | {"\xa0": " ", "\u202f": " ", "…": "..."}
)
_ACCELERATOR = re.compile(r"[~_](?=[^\W\d_])")
_ENTRY = re.compile(r"[^\W\d_]+(?:[ -][^\W\d_]+){0,3}")


def _normalised(text: str) -> str:
    """Straighten quotes and drop the space before a percent sign, as translation does."""
    return re.sub(r"(?<=\d) %", "%", " ".join(text.translate(_TYPOGRAPHY).split()))


def _read(folder: Path, name: str) -> list[Pair]:
    pairs = list(read_corpus(str(folder / f"{name}.tsv.gz")).pairs)
    if name.endswith("-ui"):
        pairs = [(_ACCELERATOR.sub("", s), _ACCELERATOR.sub("", t)) for s, t in pairs]
    return [(_normalised(source), _normalised(target)) for source, target in pairs]


def best_senses(dictionaries: list[list[Pair]], prose: list[Pair]) -> list[Pair]:
    """Choose one translation for each headword that is in the prose or in both dictionaries.

    The best translation is the one that co-occurs most with the headword in the prose. Ties go to
    the one that more dictionaries give, and then to the commonest in the prose.
    """
    places: list[dict[str, set[int]]] = [defaultdict(set), defaultdict(set)]
    for i, pair in enumerate(prose):
        for indices, text in zip(places, pair, strict=True):
            for word in LETTERS.findall(text.lower()):
                indices[word].add(i)

    def pairs_with(side: int, entry: str) -> set[int]:
        first, *rest = sorted((places[side][w] for w in LETTERS.findall(entry.lower())), key=len)
        return first.intersection(*rest) if rest else first

    senses: dict[str, Counter[str]] = defaultdict(Counter)
    listed = Counter[str]()
    for dictionary in dictionaries:
        entries = [pair for pair in dict.fromkeys(dictionary) if all(map(_ENTRY.fullmatch, pair))]
        listed.update({source for source, _ in entries})
        for source, target in entries:
            senses[source][target] += 1
    chosen = []
    for source, targets in senses.items():
        seen = pairs_with(0, source)
        if listed[source] > 1 or (seen and " " not in source):
            found = {target: pairs_with(1, target) for target in targets}
            ranks = {
                t: (len(seen & indices), targets[t], len(indices)) for t, indices in found.items()
            }
            chosen.append((source, max(ranks, key=ranks.__getitem__)))
    return chosen


def prepare(folder: Path, out: Path) -> list[str]:
    """Write the corpora into `out`, and return each one's `--data` value, with Tatoeba first."""
    corpora = {"tatoeba": list(read_corpus(str(folder / "spa-eng.zip")).pairs)}
    corpora |= {name: _read(folder, name) for name in WEIGHTS}
    prose = [pair for pairs in corpora.values() for pair in pairs]
    corpora["dictionary"] = best_senses([_read(folder, name) for name in DICTIONARIES], prose)
    out.mkdir(parents=True, exist_ok=True)
    specs, weights = [], WEIGHTS | {"tatoeba": TATOEBA_WEIGHT, "dictionary": DICTIONARY_WEIGHT}
    for name, pairs in corpora.items():
        file = out / f"{Path(name).name}.tsv"
        file.write_text("en\tes\n" + "".join(f"{s}\t{t}\n" for s, t in pairs), "utf-8")
        specs.append(f"{file}@{weights[name]}")
    return specs


def main() -> None:
    """Read the two folders from the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds spa-eng.zip, en-es/ and en-es-prose/")
    parser.add_argument("out", type=Path, help="where the prepared corpora go")
    given = parser.parse_args()
    print(" ".join(f"--data {spec}" for spec in prepare(given.data, given.out)))


if __name__ == "__main__":
    main()
