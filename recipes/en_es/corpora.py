"""The bundled model's corpora: which they are, how much each counts, and how they are prepared."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from random import Random

from dhaa_jax.data.corpus.corpus import Pair
from dhaa_jax.data.corpus.readers import read_corpus
from dhaa_jax.text.words import LETTERS
from recipes.en_es.address import Address
from recipes.en_es.everyday import USAGE, read_rows, split_rows
from recipes.en_es.labels import browser_labels, debian_labels, without_accelerators
from recipes.en_es.substitutions import has_false_billion, substituted, with_names_kept

# How often an epoch sees each pair. General prose counts for more than textbooks, loosely
# translated novels and software text.
FILES = {
    "en-es/tatoeba-new": 3,
    "en-es/oldi-seed": 2,
    "en-es/geneval": 2,
    "en-es/tico19": 1.5,
    "en-es/libreoffice-ui": 0.6,
    "en-es/libreoffice-help": 0.2,
    "en-es/python-docs": 0.12,
    "en-es-prose/europarl": 1,
    "en-es-prose/un": 0.8,
    "en-es-prose/globalvoices": 2.5,
    "en-es-prose/ud-pud": 2.5,
    "en-es-prose/xquad": 2,
    "en-es-prose/us-medlineplus": 0.7,
    "en-es-prose/us-healthcare-gov": 1,
    "en-es-prose/openstax-physics": 0.25,
    "en-es-prose/openstax-chemistry": 0.3,
    "en-es-prose/openstax-statistics": 0.45,
    "en-es-prose/gutenberg-books": 0.35,
    "en-es-prose/opensource-guide": 1.5,
    "en-es-prose/mozilla-www": 1.5,
    "en-es-prose/storybooks": 1,
    "en-es-prose/dict-cldr-names": 2,
}
DERIVED = {
    "tatoeba": 0.01,
    "tatoeba-familiar": 4,
    "labels": 0.8,
    "browser-labels": 1.5,
    "phrases": 5,
    "usage": 4,
    "reports": 4,
    "substituted": 0.5,
    "dictionary": 1.2,
    "common-words": 3,
}
DICTIONARIES = "en-es-prose/dict-wikdict", "en-es-prose/dict-wiktionary"
_REPORTS = Path(__file__).with_name("reports.tsv")
_COMMON_WORDS = 4000

_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("“”«»", '"') | dict.fromkeys("‘’", "'") | {"\xa0": " ", "\u202f": " ", "…": "..."}
)
_ENTRY = re.compile(r"[^\W\d_]+(?:[ -][^\W\d_]+){0,3}")


def _normalised(pairs: Iterable[Pair]) -> list[Pair]:
    """Straighten quotes and drop the space before a percent sign, as translation does."""

    def side(text: str) -> str:
        return re.sub(r"(?<=\d) %", "%", " ".join(text.translate(_TYPOGRAPHY).split()))

    return [(side(source), side(target)) for source, target in pairs]


def _read(folder: Path, name: str) -> list[Pair]:
    pairs = read_corpus(str(folder / f"{name}.tsv.gz")).pairs
    return _normalised(map(without_accelerators, pairs) if name.endswith("-ui") else pairs)


def _write(file: Path, pairs: Iterable[Pair]) -> None:
    file.write_text("en\tes\n" + "".join(f"{s}\t{t}\n" for s, t in pairs), "utf-8")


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
            if source.istitle():  # a name, which the prose may keep, as it does Paul
                senses[source][source] += 0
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


def _common_words(entries: list[Pair], prose: list[Pair]) -> list[Pair]:
    """The dictionary entries of the prose's commonest source words."""
    counts = Counter(word for source, _ in prose for word in LETTERS.findall(source))
    return sorted(entries, key=lambda entry: -counts[entry[0]])[:_COMMON_WORDS]


def prepare(folder: Path, out: Path) -> list[str]:
    """Write the corpora into `out`, and return each one's `--data` value, with Tatoeba first.

    A run holds out its validation and test sources from the first corpus, and removes them from all
    the others. So Tatoeba is whole there, and keeps the splits that any run on it has.
    """
    tatoeba = list(read_corpus(str(folder / "spa-eng.zip")).pairs)
    corpora = {"tatoeba-familiar": tatoeba} | {name: _read(folder, name) for name in FILES}
    corpora["labels"] = _normalised(debian_labels(out / "debian"))
    corpora["browser-labels"] = _normalised(browser_labels(out / "debian"))
    prose = [pair for pairs in corpora.values() for pair in pairs]
    dictionaries = [_read(folder, name) for name in DICTIONARIES]
    address = Address(chain(*dictionaries))
    for name, pairs in corpora.items():
        corpora[name] = [p for p in map(address.familiar, pairs) if p and not has_false_billion(p)]
    for name in ("tatoeba-familiar", "en-es/tatoeba-new"):
        corpora[name] = list(map(with_names_kept, corpora[name]))
    corpora["phrases"] = _normalised(row[:2] for row in split_rows(read_rows())[0])
    corpora["usage"] = _normalised(row[:2] for row in read_rows(USAGE))
    corpora["reports"] = _normalised(read_corpus(str(_REPORTS)).pairs)
    corpora["substituted"] = list(substituted(chain(*corpora.values()), Random(0)))
    corpora["dictionary"] = best_senses(dictionaries, prose)
    corpora["common-words"] = _common_words(corpora["dictionary"], prose)
    specs = []
    for name, pairs in ({"tatoeba": tatoeba} | corpora).items():
        file = out / f"{Path(name).name}.tsv"
        _write(file, pairs)
        specs.append(f"{file}@{(FILES | DERIVED)[name]}")
    return specs
